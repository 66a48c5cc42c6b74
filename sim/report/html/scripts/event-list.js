// Lists of events. Choosing an item calls `onSelect(run, index)`.

const EVENT_PAGE_SIZE = 100;
const WARNING_SHAPES = ["fault", "problem", "lost", "down"];

/** Return a paginated list of the events `indices` of `run`, open at the page that contains `current`. */
function createEventList(run, indices, onSelect, { current, withSubjects } = {}) {
  const list = createHtml("ol");
  let first = Math.max(0, Math.floor(indices.indexOf(current) / EVENT_PAGE_SIZE) * EVENT_PAGE_SIZE);
  let last = first;
  const createItems = (from) => indices.slice(from, from + EVENT_PAGE_SIZE).map((index) => {
    const subjects = withSubjects && createHtml("span", { class: "subjects" }, truncateText(run.events[index].subjects.join(", "), 60));
    const item = createEventItem(run, index, onSelect, run.events[index], subjects);
    item.firstChild.setAttribute("aria-current", index === current);
    return item;
  });
  function updateButtons() {
    for (const [button, remainingCount, direction] of [[earlier, first, "earlier"], [later, indices.length - last, "later"]]) {
      button.hidden = remainingCount <= 0;
      button.textContent = `Show more (${formatCount(remainingCount)} ${direction})`;
    }
  }
  function showEarlier() {
    first -= EVENT_PAGE_SIZE;
    list.prepend(...createItems(first));
    updateButtons();
  }
  function showLater() {
    list.append(...createItems(last));
    last += EVENT_PAGE_SIZE;
    updateButtons();
  }
  const earlier = createHtml("button", { class: "more", click: showEarlier });
  const later = createHtml("button", { class: "more", click: showLater });
  showLater();
  return createHtml("div", {}, earlier, list, later);
}

function createEventItem(run, index, onSelect, { time, text }, tag) {
  const isWarning = WARNING_SHAPES.includes(run.markByEvent.get(index)?.shape);
  const attributes = { class: isWarning ? "step warning" : "step", click: () => index < run.events.length && onSelect(run, index) };
  return createHtml("li", {}, createHtml("button", attributes, createHtml("time", {}, formatTime(time)), createHtml("span", {}, text), tag));
}

// Two calls side by side. Each is a `run` and the index of its start `event`.

const CALL_FIGURES = {
  call: ({ start }) => start.text,
  about: ({ start }) => start.subjects.join(", "),
  started: ({ start }) => formatTime(start.time),
  duration: ({ start, end }) => (end ? formatTime(end.time - start.time) : ""),
  result: ({ end }) => end?.text ?? "it never ended",
  faults: ({ faults }) => faults.map(({ text }) => text).join("; "),
  cost: ({ start }) => start.cost ?? "",
};

function createComparison(sectionTable, sides) {
  const calls = sides.map(({ run, event }) => run.getCall(event));
  const getIds = (category) => calls.map(({ start }) => sectionTable.getIds(start, category));
  const getEditIds = ({ run, event }) => run.findEdits(run.byCall.get(event)).edits.flatMap((edit) => run.events[edit].sections);
  const [requestTitle, replyTitle] = getPaneTitles(calls[0].start);
  const parts = [
    [requestTitle, getIds("prompt")],
    [calls.some(({ faults }) => faults.length) ? `${replyTitle} as recorded, without faults` : replyTitle, getIds("reply")],
    ["File diff", sides.map(getEditIds)],
    ["Settings", getIds("settings")],
  ];
  return [
    createFigureTable(sides.map(({ run }) => run.name), calls),
    parts.filter(([, ids]) => ids.flat().length).map(([title, ids]) => {
      const [left, right] = ids.map((each) => sectionTable.joinTexts(each));
      const content = left === right ? createDisclosure("identical", false, () => createHtml("pre", {}, left)) : createTextDiff(left, right);
      return createHtml("div", {}, createHtml("h4", {}, title), content);
    }),
  ];
}

function createFigureTable(names, calls) {
  const rows = Object.entries(CALL_FIGURES).map(([label, format]) => [label, calls.map(format)]);
  const createRow = ([label, values]) => createHtml("tr", { class: values[0] !== values[1] && "changed" },
    createHtml("th", { scope: "row" }, label), values.map((value) => createHtml("td", {}, value)));
  return createHtml("table", { class: "figures comparison" },
    createHtml("thead", {}, createHtml("tr", {}, createHtml("td"), names.map((name) => createHtml("th", { scope: "col" }, name)))),
    createHtml("tbody", {}, rows.filter(([, values]) => values.some(Boolean)).map(createRow)));
}

const getPaneTitles = (start) => (start.kind === "CallStarted" ? ["Prompt", "Reply"] : ["Request", "Response"]);

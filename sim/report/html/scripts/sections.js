// The page's texts, which all runs share, and their display. See `section_table.py` for the format.

const MAX_OPEN_SECTION_COUNT = 3;
const MAX_LISTED_SECTION_COUNT = 60;

class SectionTable {
  constructor({ sections, prompts }) {
    this.rows = sections;
    this.prompts = prompts;
  }

  getText(id) {
    let text = "";
    for (let length = Infinity; length > 0; ) {
      const [, , suffix, baseId, prefixLength = 0] = this.rows[id];
      if (length > prefixLength) text = suffix.slice(0, length - prefixLength) + text;
      [id, length] = [baseId, Math.min(length, prefixLength)];
    }
    return text;
  }

  /** Return the ids of the `category` sections of `event`. A prompt includes the system prompt. */
  getIds(event, category) {
    if (category !== "prompt") return event.sections.filter((id) => this.rows[id][0] === category);
    const ids = [];
    for (let node = event.prompt ?? null; node !== null; node = this.prompts[node][0]) ids.push(this.prompts[node][1]);
    return [...this.getIds(event, "system"), ...ids.reverse()];
  }

  /** Return the sections `ids` as one text, each under its title. */
  joinTexts(ids) {
    return ids.map((id) => `[${this.rows[id][1]}]\n${this.getText(id)}`).join("\n");
  }

  /** Return the elements of the `category` sections of `event`. Of a long prompt, only the last ones are expanded. */
  createElements(event, category) {
    const ids = this.getIds(event, category);
    const openCount = { prompt: MAX_OPEN_SECTION_COUNT, settings: 0 }[category] ?? ids.length;
    const earlierIds = category === "prompt" ? ids.splice(0, ids.length - MAX_LISTED_SECTION_COUNT) : [];
    const createEarlier = () => earlierIds.map((id) => this.createElement(id, false));
    return [
      ...(earlierIds.length ? [createDisclosure(formatQuantity(earlierIds.length, "earlier part"), false, createEarlier)] : []),
      ...ids.map((id, position) => this.createElement(id, position >= ids.length - openCount)),
    ];
  }

  createElement(id, isOpen) {
    const [category, title] = this.rows[id];
    const createLines = (text) => (category === "diff" ? text.split("\n").map(createDiffLine) : text);
    return createDisclosure(title, isOpen, () => createHtml("pre", {}, createLines(this.getText(id))));
  }
}

/** Return a collapsible element with `title`. `createContent` is called when it first opens. */
function createDisclosure(title, isOpen, createContent) {
  const element = createHtml("details", { class: "section", open: isOpen }, createHtml("summary", {}, title));
  const addContent = () => populateElement(element, {}, [createContent()]);
  if (isOpen) addContent();
  else element.addEventListener("toggle", addContent, { once: true });
  return element;
}

function createDiffLine(text) {
  const tag = { "+": "ins", "-": "del" }[text[0]];
  return tag ? createHtml(tag, {}, text) : `${text}\n`;
}

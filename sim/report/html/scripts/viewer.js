// Shows the runs of one view as the router's parameters say, in the timeline, the trees and the details panel.
// A selection has a `run`, and an `event`, a `finding` or a `node`. A call may have another one as `compared`.

const MIN_COLUMN_WIDTH = 300;
const MAX_COLUMN_COUNT = 4;
const MIN_DETAILS_HEIGHT = 240;

class Viewer {
  constructor(sectionTable) {
    this.timeline = new Timeline((found) => (found ? this.select(found) : router.navigate(NO_SELECTION)));
    this.inspector = new Inspector(sectionTable, (run, event, compared) => this.select({ run, event, compared }));
  }

  /** Show `view`, or nothing if it is null. */
  async render(view) {
    getById("viewer").hidden = view === null;
    if (view === null) return;
    if (view !== this.view) {
      this.view = view;
      this.runs = null;
      await this.load(view);
    }
    if (!this.runs) return;
    this.selection = this.readSelection();
    this.showRuns(this.readShownRuns());
    this.showMode(router.get("mode") === "tree" && this.runs.some((run) => run.nodes.length));
    this.showSelection();
    requestAnimationFrame(() => (getById("viewer").ariaBusy = !this.runs));
  }

  async load(view) {
    getById("viewer").ariaBusy = true;
    const heads = document.querySelectorAll(`[data-view="${view}"] [data-column]`);
    const loadRun = async ({ dataset }) => new Run(dataset.column, dataset.name, await unpackBlock(`run-${dataset.column}`));
    const runs = await Promise.all([...heads].map(loadRun));
    if (this.view !== view || this.runs) return;
    for (const part of document.querySelectorAll("[data-view]")) part.hidden = part.dataset.view !== String(view);
    const initialRun = runs[[...heads].findIndex(({ dataset }) => "initial" in dataset)];
    Object.assign(this, { runs, initialRun, shown: [], trees: new Map(), detailsKey: null });
    const createToggle = (run) => createHtml("button", { click: () => this.toggleRun(run) }, run.name);
    getById("variants").replaceChildren(...(runs.length > 1 ? runs.map(createToggle) : []));
    getById("modes").hidden = !runs.some((run) => run.nodes.length);
  }

  findRun(block) {
    return this.runs.find((run) => run.block === block);
  }

  readSelection() {
    const run = this.findRun(router.get("run"));
    if (!run) return null;
    const [finding, node, event] = [["finding", run.findings], ["node", run.nodes], ["event", run.events]].map((each) => router.getIndex(...each));
    if (finding !== undefined) {
      const { lines, subject } = run.findings[finding];
      const [index] = lines.find(([, , , mark]) => mark === "first_problem") ?? lines[0] ?? [];
      return { run, finding, event: run.events[index] && index, subjects: [subject] };
    }
    if (node !== undefined) return { run, node, event: run.nodes[node].events[0], subjects: [] };
    if (event === undefined) return null;
    const [block, index] = router.get("compare")?.split(".") ?? [];
    const compared = { run: this.findRun(block), event: Number(index) };
    const isComparable = "call" in run.events[event] && compared.run?.byCall.has(compared.event);
    return { run, event, subjects: run.events[event].subjects, compared: isComparable ? compared : undefined };
  }

  /** A link from a wider window may name more runs than fit. The selected one is then kept. */
  readShownRuns() {
    const blocks = router.get("show")?.split("-") ?? [];
    const named = this.runs.filter((run) => blocks.includes(run.block));
    const fitting = (named.length ? named : this.runs).slice(0, this.maxColumnCount);
    if (fitting.length === named.length) return fitting;
    return this.includeRun(fitting, this.selection?.run ?? named[0] ?? this.initialRun);
  }

  get maxColumnCount() {
    return clamp(Math.floor(getById("viewer").clientWidth / MIN_COLUMN_WIDTH), 1, MAX_COLUMN_COUNT);
  }

  /** Return `runs` with `run`, which replaces the last one at the maximum column count. */
  includeRun(runs, run) {
    const kept = runs.includes(run) ? runs : [...runs.slice(0, this.maxColumnCount - 1), run];
    return this.runs.filter((other) => kept.includes(other));
  }

  toggleRun(run) {
    const runs = this.shown.includes(run) ? this.shown.filter((other) => other !== run) : this.includeRun(this.shown, run);
    if (runs.length) router.navigate({ show: formatBlocks(runs) });
  }

  /** Go to `selection`, and show its run. `series` is as for `Router.navigate`. */
  select({ run, event, finding, node, compared }, series) {
    const runs = this.includeRun(this.shown, run);
    const isDefault = runs.length === this.runs.length && !router.get("show");
    const show = isDefault ? undefined : formatBlocks(runs);
    router.navigate({ run: run.block, event, finding, node, compare: compared && `${compared.run.block}.${compared.event}`, show }, series);
  }

  showRuns(runs) {
    if (formatBlocks(runs) === formatBlocks(this.shown)) return;
    const keepsRange = this.shown.length > 0;
    this.shown = runs;
    [...getById("variants").children].forEach((button, index) => (button.ariaPressed = runs.includes(this.runs[index])));
    getById("column-heads").replaceChildren(...runs.map((run) => createHtml("div", {},
      createHtml("h3", {}, run.name),
      createHtml("p", { title: run.summary }, run.summary),
      createHtml("p", { class: "totals", title: run.totals.join(", ") }, run.totals.join(" · ")),
    )));
    this.timeline.show(runs, keepsRange);
  }

  showMode(isTree) {
    for (const part of document.querySelectorAll("[data-mode]")) part.hidden = (part.dataset.mode === "tree") !== isTree;
    for (const button of getById("modes").children) button.ariaPressed = (button.value === "tree") === isTree;
    if (!isTree) return;
    for (const run of this.shown) {
      if (!this.trees.has(run)) this.trees.set(run, new Tree(run, (node) => this.select({ run, node })));
      this.trees.get(run).select(this.selection?.run === run ? this.selection.node : undefined);
    }
    const elements = this.shown.map((run) => this.trees.get(run).element);
    const { children } = getById("trees");
    if (elements.length !== children.length || elements.some((each, index) => each !== children[index])) getById("trees").replaceChildren(...elements);
  }

  showSelection() {
    const { selection } = this;
    const search = router.get("search") ?? "";
    if (getById("find").value !== search) getById("find").value = search;
    const key = JSON.stringify(selection ? Object.keys(NO_SELECTION).map((name) => router.get(name)) : [search, formatBlocks(this.shown)]);
    const hasChanged = key !== this.detailsKey;
    this.detailsKey = key;
    if (hasChanged) {
      this.description = selection ? this.inspector.describe(selection, this.runs) : { content: this.inspector.createJournal(this.shown, search.trim()) };
      this.showDetails(this.description);
    }
    this.timeline.select(selection && { ...selection, highlighted: new Map(this.shown.map((run) => [run, this.collectHighlights(run)])) }, hasChanged);
    if (hasChanged && selection) this.revealSelection();
  }

  /** Return the highlighted events of `run`. In the other runs, they are the matching call and those with the same subjects. */
  collectHighlights(run) {
    const { run: selectedRun, event, subjects, compared } = this.selection;
    const { call } = selectedRun.events[event] ?? {};
    const events = run === selectedRun ? [...this.description.highlighted] : [...run.findBySubjects(subjects)];
    if (run === compared?.run) events.push(compared.event);
    else if (run !== selectedRun && call !== undefined) events.push(findMatchingCall(selectedRun, call, run));
    return new Set(events.flatMap((index) => [index, run.events[index]?.call]));
  }

  showDetails({ content, announcement }) {
    const details = getById("details");
    const { activeElement } = document;
    const hadFocus = details.contains(activeElement);
    details.replaceChildren(createHtml("div", {}, ...content));
    details.scrollTop = 0;
    const sameAction = [...details.querySelectorAll(".action")].find(({ dataset }) => dataset.action === activeElement.dataset.action);
    if (hadFocus) (sameAction ?? details).focus({ preventScroll: true });
    getById("details-card").classList.toggle("has-selection", Boolean(this.selection));
    getById("announcement").textContent = announcement ?? "";
    document.querySelector(".finding[aria-current]")?.removeAttribute("aria-current");
    const { run, finding } = this.selection ?? {};
    document.querySelector(`.finding[data-block="${run?.block}"][data-finding="${finding}"]`)?.setAttribute("aria-current", true);
  }

  /** Scroll so that both the selection and its details are visible, as far as the window allows. */
  revealSelection() {
    const detailsTop = getById("details-card").getBoundingClientRect().top;
    const isSheet = getComputedStyle(getById("details-card")).position === "fixed";
    const item = findSelectedItem();
    item?.scrollIntoView({ block: "nearest" });
    if (!isSheet && this.selection.compared) {
      getById("details-card").scrollIntoView({ block: "nearest" });
    } else if (!isSheet) {
      const requiredScroll = getById("details").getBoundingClientRect().top + MIN_DETAILS_HEIGHT - innerHeight;
      const maxScroll = (item ?? getById("canvas")).getBoundingClientRect().top;
      scrollBy(0, Math.max(0, Math.min(requiredScroll, maxScroll)));
    } else if (!item) {
      const y = this.timeline.getSelectionY();
      if (y < LANE_HEIGHT || y > detailsTop - LANE_HEIGHT) scrollBy(0, y - detailsTop / 2);
    }
  }
}

/** Return the element of the selected finding or tree node. */
const findSelectedItem = () => document.querySelector('.finding[aria-current], [data-mode]:not([hidden]) [aria-selected="true"]');

const formatBlocks = (runs) => runs.map((run) => run.block).join("-");

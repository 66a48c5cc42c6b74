// The failures and the coverage grids of a hunt. A failure opens beside its baseline, and a cell lists its cases.

const OUTCOME_CLASSES = { failed: "tag bad", passed: "tag good" };

class HuntPage {
  constructor({ cells, viewTitles, initialView }) {
    Object.assign(this, { cells, viewTitles, initialView });
    this.grids = [...document.querySelectorAll(".coverage")].map((table) => new Grid(table));
    for (const button of document.querySelectorAll("[data-cell]")) {
      button.addEventListener("click", async () => {
        await router.navigate({ cell: button.dataset.cell });
        this.getCasePanel(button).scrollIntoView({ block: "nearest" });
      });
    }
    for (const button of document.querySelectorAll("[data-link]")) button.addEventListener("click", () => this.open(JSON.parse(button.dataset.link)));
    getById("back").addEventListener("click", () => (this.opener?.isConnected ? this.opener : document.querySelector("main button")).focus());
  }

  /** Go to `link`, which has the parameters of a view and its selection. */
  async open(link) {
    this.opener = document.activeElement;
    getById("view-heading").focus({ preventScroll: true });
    await router.navigate({ ...NO_VIEW_STATE, ...link });
    if (link.event === undefined) getById("view-header").scrollIntoView();
  }

  getCasePanel(button) {
    return button.closest("section").querySelector(".cases");
  }

  /** Show the cell that the router names, and return its view. */
  render() {
    const cell = router.getIndex("cell", this.cells);
    for (const grid of this.grids) {
      const button = grid.buttons.find(({ dataset }) => dataset.cell === String(cell));
      if (!grid.setCurrent(button)) continue;
      if (button) grid.centerCell(button);
      this.getCasePanel(grid.table).replaceChildren(...(button ? this.createCases(this.cells[cell]) : []));
    }
    const view = router.getIndex("view", this.viewTitles) ?? this.initialView;
    getById("view-heading").textContent = this.viewTitles[view] ?? "";
    getById("view-header").hidden = view === null;
    return view;
  }

  revealInitialState() {
    if (router.get("view")) getById("view-header").scrollIntoView();
    else this.grids.find((grid) => grid.current)?.current.scrollIntoView({ block: "center" });
  }

  createCases([title, cases, links]) {
    const createCase = ([settings, outcome, label]) => createHtml("li", {},
      createHtml("span", { class: OUTCOME_CLASSES[outcome] ?? "tag" }, label), createHtml("code", {}, settings));
    const createLink = ([label, link]) => createHtml("button", { class: "action", click: () => this.open(link) }, label);
    return [createHtml("h3", {}, title), createHtml("div", { class: "actions" }, links.map(createLink)), createHtml("ul", {}, cases.map(createCase))];
  }
}

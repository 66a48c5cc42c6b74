// The heat map and the chart of a sweep. Selecting a cell in either opens its worst run in the viewer.

class SweepPage {
  constructor({ heatMaps, worstRuns, initialCell }) {
    Object.assign(this, { heatMaps, worstRuns, initialCell });
    this.grid = new Grid(getById("heat-map"));
    this.points = new Map([...document.querySelectorAll("#cost-chart .marker")].map((point) => [Number(point.dataset.cell), point]));
    this.headline = getById("measure").querySelector("[data-headline]");
    this.grid.buttons.forEach((button, cell) => button.addEventListener("click", () => this.openCell(cell)));
    for (const [cell, point] of this.points) {
      populateElement(point, { click: () => this.openCell(cell) }, [createSvg("title", {}, this.getCellName(cell))]);
    }
    getById("back").addEventListener("click", () => this.grid.current.focus());
    getById("measure").addEventListener("change", ({ target }) => router.navigate({ measure: target.value }));
  }

  getCellName(cell) {
    const { cellIndex, parentElement: row } = this.grid.buttons[cell].parentElement;
    return `${this.grid.table.rows[0].cells[cellIndex].textContent} with ${row.cells[0].textContent}`;
  }

  async openCell(cell) {
    await router.navigate({ ...NO_VIEW_STATE, cell });
    getById("worst-heading").focus({ preventScroll: true });
    getById("worst").scrollIntoView();
  }

  /** Show the measure and the cell that the router names, and return the cell's view. */
  render() {
    const options = [...getById("measure").options];
    this.showMeasure(options.find(({ value }) => value === router.get("measure")) ?? this.headline);
    const cell = router.getIndex("cell", this.worstRuns) ?? this.initialCell;
    const [view, note, command] = this.worstRuns[cell];
    if (this.grid.setCurrent(this.grid.buttons[cell])) {
      this.grid.centerCell(this.grid.current);
      for (const [index, point] of this.points) point.classList.toggle("current", index === cell);
      getById("worst-heading").textContent = `Worst run of ${this.getCellName(cell)}`;
      getById("worst-note").textContent = note;
      getById("worst-command").textContent = command;
    }
    return view;
  }

  /** Scroll to the run of a linked cell, or else to the worst cell. */
  revealInitialState() {
    if (router.get("cell")) getById("worst").scrollIntoView();
    else this.grid.current.scrollIntoView({ block: "nearest", inline: "nearest" });
  }

  showMeasure(option) {
    if (!option || option === this.option) return;
    this.option = option;
    option.selected = true;
    const hasDirection = this.grid.table.dataset.directional === "yes" && option === this.headline;
    this.grid.table.classList.toggle("directional", hasDirection);
    getById("shade-meaning").textContent = hasDirection ? "worse" : "higher";
    this.heatMaps[option.index].forEach(([mean, interval, shade], cell) => {
      const button = this.grid.buttons[cell];
      button.children[0].textContent = mean;
      button.children[1].textContent = interval;
      button.style.setProperty("--shade", shade);
    });
  }
}

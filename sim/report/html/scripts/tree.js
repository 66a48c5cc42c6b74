// One run's tree of work, with the keys of an ARIA tree. Only expanded nodes have elements.

const INITIAL_ROW_COUNT = 40;
const CHILD_PAGE_SIZE = 100;
const MAX_INDENT_LEVEL = 8;

class Tree {
  /** `onSelect(index)` selects a node of `run`. */
  constructor(run, onSelect) {
    this.run = run;
    this.onSelect = onSelect;
    this.root = { children: run.nodes.filter((node) => !node.parent) };
    this.shownCounts = new Map([[this.root, CHILD_PAGE_SIZE]]); // of the children of each expanded node
    this.expandInitially();
    this.list = createHtml("div", { role: "tree", "aria-label": `Tree of ${run.name}`, keydown: (keyEvent) => this.handleKey(keyEvent) });
    this.element = createHtml("div", {},
      createHtml("h3", {}, run.name),
      run.nodes.length ? this.list : createHint("No agent gave work to another."));
    this.draw();
  }

  /** Expand whole levels while they fit, and then whole subtrees, the failed ones first. */
  expandInitially() {
    let level = this.root.children;
    let rowCount = level.length;
    const expand = (node) => {
      this.shownCounts.set(node, CHILD_PAGE_SIZE);
      rowCount += node.children.length;
      return node.children;
    };
    do level = level.flatMap(expand);
    while (level.length && rowCount + level.flatMap((node) => node.children).length <= INITIAL_ROW_COUNT / 2);
    const expandSubtree = (node) => rowCount < INITIAL_ROW_COUNT && expand(node).forEach(expandSubtree);
    level.toSorted((a, b) => b.hasFailed - a.hasFailed).forEach(expandSubtree);
  }

  /** Mark the node `index` as selected, or none if it is undefined, and expand its ancestors. */
  select(index) {
    const selected = this.run.nodes[index];
    if (selected === this.selected) return;
    this.selected = selected;
    for (let node = selected; node; node = node.parent) {
      const parent = node.parent ?? this.root;
      this.shownCounts.set(parent, Math.max(this.shownCounts.get(parent) ?? CHILD_PAGE_SIZE, parent.children.indexOf(node) + 1));
    }
    this.draw(selected ?? this.focused);
  }

  /** Redraw, with the row of `focused` as the tab stop. */
  draw(focused) {
    const hadFocus = this.list.contains(document.activeElement);
    this.rows = [...this.iterRows(this.root, 1)];
    this.list.replaceChildren(...this.rows.map((row) => this.createRow(row)));
    this.moveFocus(Math.max(0, this.rows.findIndex((row) => row.node === focused)), hadFocus);
  }

  /** Yield the visible rows under `parent`. The first child that is not shown becomes a row that shows more. */
  *iterRows(parent, level) {
    const shownCount = this.shownCounts.get(parent);
    if (shownCount === undefined) return;
    for (const node of parent.children.slice(0, shownCount)) {
      yield { node, level };
      yield* this.iterRows(node, level + 1);
    }
    const hiddenCount = parent.children.length - shownCount;
    if (hiddenCount > 0) yield { node: parent.children[shownCount], level, hiddenCount };
  }

  createRow(row) {
    const { node, level, hiddenCount } = row;
    const attributes = {
      role: "treeitem",
      "aria-level": level,
      tabindex: -1,
      style: `--level: ${Math.min(level, MAX_INDENT_LEVEL) - 1}`,
      click: ({ target }) => (target.closest(".toggle") ? this.toggle(node) : this.activate(row)),
    };
    if (hiddenCount) return createHtml("div", attributes, createHtml("span", { class: "hint" }, `Show more (${formatCount(hiddenCount)})`));
    const isExpandable = node.children.length > 0;
    return createHtml("div",
      { ...attributes, "aria-selected": String(node === this.selected), "aria-expanded": isExpandable && String(this.shownCounts.has(node)) },
      createHtml("span", { class: isExpandable ? "toggle" : "leaf", "aria-hidden": true }),
      createHtml("span", { class: "name" },
        createHtml("b", {}, node.agent), ` ${node.label} `,
        createHtml("span", { class: node.hasFailed ? "tag state bad" : "tag state" }, node.state),
        " ", createHtml("span", { class: "incident" }, node.incidents.join(", "))),
      createHtml("span", { class: "cost" }, node.cost));
  }

  activate({ node, hiddenCount }) {
    if (!hiddenCount) return this.onSelect(node.index);
    const parent = node.parent ?? this.root;
    this.shownCounts.set(parent, this.shownCounts.get(parent) + CHILD_PAGE_SIZE);
    this.draw(node);
  }

  toggle(node) {
    if (!this.shownCounts.delete(node)) this.shownCounts.set(node, CHILD_PAGE_SIZE);
    this.draw(node);
  }

  moveFocus(position, takesFocus = true) {
    const element = this.list.children[position];
    if (!element) return;
    this.list.querySelector('[tabindex="0"]')?.setAttribute("tabindex", -1);
    element.tabIndex = 0;
    this.focused = this.rows[position].node;
    if (takesFocus) element.focus();
  }

  handleKey(keyEvent) {
    const position = [...this.list.children].indexOf(keyEvent.target);
    const row = this.rows[position];
    const { ariaExpanded } = keyEvent.target;
    const moveToParent = () => this.moveFocus(this.rows.findIndex(({ node }) => node === row.node.parent));
    dispatchKey(keyEvent, {
      ArrowDown: () => this.moveFocus(position + 1),
      ArrowUp: () => this.moveFocus(position - 1),
      ArrowRight: () => (ariaExpanded === "false" ? this.toggle(row.node) : ariaExpanded && this.moveFocus(position + 1)),
      ArrowLeft: () => (ariaExpanded === "true" ? this.toggle(row.node) : moveToParent()),
      Home: () => this.moveFocus(0),
      End: () => this.moveFocus(this.rows.length - 1),
      Enter: () => this.activate(row),
      Escape: () => router.navigate(NO_SELECTION),
    });
  }
}

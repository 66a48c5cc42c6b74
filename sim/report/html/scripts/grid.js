// A table whose cells have buttons. It is one stop for Tab, and the arrow keys move within it.

class Grid {
  constructor(table) {
    this.table = table;
    this.buttons = [...table.querySelectorAll("button")];
    if (this.buttons.length) this.buttons[0].tabIndex = 0;
    table.addEventListener("keydown", (keyEvent) => dispatchKey(keyEvent, {
      ArrowLeft: () => this.moveFocus(keyEvent.target, 0, -1),
      ArrowRight: () => this.moveFocus(keyEvent.target, 0, 1),
      ArrowUp: () => this.moveFocus(keyEvent.target, -1, 0),
      ArrowDown: () => this.moveFocus(keyEvent.target, 1, 0),
    }));
  }

  /** Focus the next button after `button`, in steps of `rowStep` rows and `columnStep` columns. */
  moveFocus(button, rowStep, columnStep) {
    let [row, column] = [button.closest("tr").rowIndex, button.parentElement.cellIndex];
    for (let cell; (cell = this.table.rows[(row += rowStep)]?.cells[(column += columnStep)]); ) {
      const next = cell.querySelector("button");
      if (next) return this.setTabStop(next).focus();
    }
  }

  setTabStop(button) {
    this.table.querySelector('[tabindex="0"]').tabIndex = -1;
    button.tabIndex = 0;
    return button;
  }

  /** Mark `button` as current, or none if it is undefined. Return whether that is a change. */
  setCurrent(button) {
    if (button === this.current) return false;
    if (this.current) this.current.ariaCurrent = null;
    this.current = button;
    if (button) this.setTabStop(button).ariaCurrent = true;
    return true;
  }

  /** Scroll the table's own container, and not the window, so that `button` is at its centre. */
  centerCell(button) {
    const scroller = this.table.parentElement;
    const [inner, outer] = [button, scroller].map((element) => element.getBoundingClientRect());
    const headerWidth = button.closest("tr").cells[0].offsetWidth;
    const isVisible = inner.top > outer.top + this.table.tHead.offsetHeight && inner.bottom <= outer.bottom
      && inner.left >= outer.left + headerWidth && inner.right <= outer.right;
    if (!isVisible) scroller.scrollBy((inner.left + inner.right - outer.left - outer.right - headerWidth) / 2, (inner.top + inner.bottom - outer.top - outer.bottom) / 2);
  }
}

// The URL fragment holds all of the page's state, so that links, reloads, Back and Forward restore it.

const REPLACE_DELAY_MS = 150; // browsers limit the rate of history updates
const NO_SELECTION = { run: undefined, event: undefined, finding: undefined, node: undefined, compare: undefined };
const NO_VIEW_STATE = { ...NO_SELECTION, show: undefined, search: undefined };

class Router {
  /** Call `render` now, and after each change of the parameters. */
  start(render) {
    this.render = render;
    addEventListener("hashchange", () => this.readLocation());
    return this.readLocation();
  }

  readLocation() {
    clearTimeout(this.timer);
    this.series = undefined;
    this.parameters = new URLSearchParams(location.hash.slice(1));
    return this.render();
  }

  get(name) {
    return this.parameters.get(name) ?? undefined;
  }

  /** Return the parameter `name` if it is an index of `items`. The fragment may have been edited. */
  getIndex(name, items) {
    const value = this.get(name);
    return /^\d+$/.test(value) && value < items.length ? Number(value) : undefined;
  }

  /** Apply `changes`, where undefined removes a parameter. Consecutive changes of one `series` share a history entry. */
  navigate(changes, series) {
    const previousUrl = this.buildUrl();
    for (const [name, value] of Object.entries(changes)) {
      if (value === undefined) this.parameters.delete(name);
      else this.parameters.set(name, value);
    }
    const url = this.buildUrl();
    if (url !== previousUrl) {
      clearTimeout(this.timer);
      if (series && series === this.series) {
        this.timer = setTimeout(() => history.replaceState(null, "", url), REPLACE_DELAY_MS);
      } else {
        if (this.series) history.replaceState(null, "", previousUrl);
        history.pushState(null, "", url);
      }
      this.series = series;
    }
    return this.render();
  }

  buildUrl() {
    return location.href.split("#")[0] + (this.parameters.size ? `#${this.parameters}` : "");
  }
}

const router = new Router();

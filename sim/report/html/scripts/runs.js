// The page of a cassette, which has a menu if it has several views.

class RunsPage {
  constructor() {
    this.menu = getById("view-choice");
    this.menu?.addEventListener("change", () => router.navigate({ ...NO_VIEW_STATE, view: this.menu.selectedIndex || undefined }));
  }

  /** Return the view that the router names. */
  render() {
    return this.menu ? (this.menu.selectedIndex = router.getIndex("view", this.menu.options) ?? 0) : 0;
  }
}

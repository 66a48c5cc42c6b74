async function createPage() {
  if (getById("sweep")) return new SweepPage(await unpackBlock("sweep"));
  return getById("hunt") ? new HuntPage(await unpackBlock("hunt")) : new RunsPage();
}

const viewer = new Viewer(new SectionTable(await unpackBlock("sections")));
const page = await createPage();
addViewerControls(viewer);
addCopyButtons();
await router.start(() => viewer.render(page.render()));
if (!viewer.selection) page.revealInitialState?.();

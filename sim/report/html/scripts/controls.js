// The viewer's keys and buttons.

function addViewerControls(viewer) {
  const { timeline } = viewer;
  const isWarning = (mark) => mark.shape === "fault" || mark.shape === "problem";
  const getPosition = () => viewer.selection ?? { run: viewer.shown[0] };

  /** Return a key handler that selects the event which `findEvent(run, event)` returns. */
  const createStep = (findEvent) => () => {
    const { run, event } = getPosition();
    const next = findEvent(run, event);
    if (next !== undefined) viewer.select({ run, event: next }, "step");
  };
  const createTurnStep = (field) => createStep((run, event) => run.events[run.events[event]?.call]?.[field]);

  /** Go to the next run. A call goes to the next run that has a matching call, and is compared with it. */
  function selectNextVariant() {
    const { run, event } = viewer.selection ?? { run: viewer.shown.at(-1) };
    const position = viewer.runs.indexOf(run);
    const others = [...viewer.runs.slice(position + 1), ...viewer.runs.slice(0, position)];
    const { call } = run.events[event] ?? {};
    for (const other of others) {
      const match = call === undefined ? findSimilarMark(run, event, other) : findMatchingCall(run, call, other);
      if (match !== undefined) return viewer.select({ run: other, event: match, compared: call === undefined ? undefined : { run, event: call } });
    }
    getById("announcement").textContent = "No other run has a matching event.";
  }

  function leaveDetails() {
    (findSelectedItem() ?? document.querySelector('[data-mode]:not([hidden]) [tabindex="0"]'))?.focus();
  }

  function closeDetails() {
    leaveDetails();
    router.navigate(NO_SELECTION);
  }

  const selectionKeys = { v: selectNextVariant, n: createTurnStep("nextTurn"), p: createTurnStep("previousTurn") };
  const timelineKeys = {
    ...selectionKeys,
    ArrowRight: createStep((run, event) => findNextMark(run, event, 1)),
    ArrowLeft: createStep((run, event) => findNextMark(run, event, -1)),
    ArrowDown: createStep((run, event) => findMarkInNextLane(run, event, 1, timeline.lanes)),
    ArrowUp: createStep((run, event) => findMarkInNextLane(run, event, -1, timeline.lanes)),
    f: createStep((run, event) => findNextMark(run, event, 1, isWarning)),
    F: createStep((run, event) => findNextMark(run, event, -1, isWarning)),
    Home: createStep((run) => findNextMark(run, undefined, 1)),
    End: createStep((run) => findNextMark(run, undefined, -1)),
    "+": () => timeline.zoom(2),
    "=": () => timeline.zoom(2),
    "-": () => timeline.zoom(1 / 2),
    0: () => timeline.setViewport(0, 1),
    Enter: () => getById("details").focus(),
    Escape: () => router.navigate(NO_SELECTION),
  };
  const listeners = [
    ["lanes", "keydown", (keyEvent) => dispatchKey(keyEvent, timelineKeys)],
    ["details", "keydown", (keyEvent) => dispatchKey(keyEvent, { ...selectionKeys, Escape: leaveDetails })],
    ["close-details", "click", closeDetails],
    ["zoom-in", "click", timelineKeys["+"]],
    ["zoom-out", "click", timelineKeys["-"]],
    ["zoom-all", "click", timelineKeys[0]],
    ["find", "input", ({ target }) => router.navigate({ ...NO_SELECTION, search: target.value || undefined }, "search")],
    ["nonlinear", "change", () => timeline.show(viewer.shown, true)],
    ["modes", "click", ({ target }) => target.matches("button") && router.navigate({ mode: target.value || undefined })],
    ["findings", "click", ({ target }) => {
      const { block, finding } = target.closest(".finding")?.dataset ?? {};
      if (block) viewer.select({ run: viewer.findRun(block), finding });
    }],
  ];
  // Input is ignored while a view loads.
  for (const [id, type, listener] of listeners) getById(id).addEventListener(type, (event) => viewer.runs && listener(event));
  addEventListener("resize", () => router.render());
}

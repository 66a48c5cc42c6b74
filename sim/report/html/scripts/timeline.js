// The swimlanes: one column for each run, with one row of lanes and one range of time for all of them.

const MARGIN = 16;
const TICK_SPACING = 72;
const CLICK_RADIUS = 7;
const MIN_RANGE = 1e-9;
const STACK_OFFSETS = [0, 12, -12];
const POINT_WIDTH = 12;

class Timeline {
  constructor(onPick) {
    this.scroller = getById("lanes");
    this.runs = [];
    this.columns = [];
    this.selection = null;
    this.onPick = onPick;
    this.addListeners();
  }

  /** Show `runs`. If `keepsRange`, a zoomed timeline stays on the same range of time. */
  show(runs, keepsRange) {
    const times = keepsRange && this.range < 1 && [this.from, this.from + this.range].map((position) => this.scale.getTime(position));
    this.runs = runs;
    this.columns = [];
    this.scale = new Scale(runs, getById("nonlinear").checked);
    this.lanes = buildLanes(runs);
    this.maxNameWidth = [...this.lanes.keys()].reduce((maximum, name) => Math.max(maximum, measureText(name, LANE_FONT)), 40);
    const shapes = new Set();
    for (const run of runs) {
      for (const mark of run.marks) {
        shapes.add(mark.shape);
        mark.from = this.scale.getPosition(mark.start);
        mark.to = this.scale.getPosition(mark.end);
        mark.y = this.lanes.get(mark.lane).middle + (mark.row % MAX_ROW_COUNT) * ROW_HEIGHT - (SHAPES[mark.shape].yOffset ?? 0);
        mark.y0 = mark.fromLane ? this.lanes.get(mark.fromLane).middle : mark.y;
        // An arrow stops at the edge of the bar that it starts.
        if (mark.fromLane) mark.y += (Math.sign(mark.y0 - mark.y) || -1) * BAR_HEIGHT / 2;
      }
    }
    getById("legend").replaceChildren(...Object.keys(SHAPES).filter((shape) => shapes.has(shape)).map(createLegendItem));
    getById("drawing").setAttribute("height", [...this.lanes.values()].at(-1)?.bottom ?? 0);
    getById("empty-run").hidden = this.lanes.size > 0;
    const [from, to] = times ? times.map((time) => this.scale.getPosition(time)) : [0, 1];
    this.setViewport(from, to - from);
  }

  /** `selection` has a `run`, an `event` or none, and `highlighted`: for each run, a set of events. */
  select(selection, shouldReveal) {
    this.selection = selection;
    const event = selection?.run.events[selection.event];
    if (event && shouldReveal) {
      const position = this.scale.getPosition(event.time);
      if (position < this.from || position > this.from + this.range) this.setViewport(position - this.range / 2, this.range);
      const lane = this.getSelectedLane();
      const { scrollTop, clientHeight } = this.scroller;
      if (lane && (lane.top < scrollTop || lane.bottom > scrollTop + clientHeight)) {
        this.scroller.scrollTop = lane.middle - clientHeight / 2;
      }
    }
    this.redraw();
  }

  getSelectedLane() {
    const { run, event } = this.selection;
    return run.events[event] && this.lanes.get(run.getLane(event));
  }

  /** Return the window's y coordinate of the selected lane. */
  getSelectionY() {
    return getById("drawing").getBoundingClientRect().top + (this.getSelectedLane()?.middle ?? 0);
  }

  setViewport(from, range) {
    this.range = clamp(range, MIN_RANGE, 1);
    this.from = clamp(from, 0, 1 - this.range);
    this.redraw();
  }

  /** Zoom by `factor` around `center`, which defaults to the selection if it is visible, or else the middle. */
  zoom(factor, center = this.getZoomCenter()) {
    const range = clamp(this.range / factor, MIN_RANGE, 1);
    this.setViewport(center - ((center - this.from) * range) / this.range, range);
  }

  getZoomCenter() {
    const event = this.selection?.run.events[this.selection.event];
    const position = event ? this.scale.getPosition(event.time) : -1;
    return position >= this.from && position <= this.from + this.range ? position : this.from + this.range / 2;
  }

  getX(position) {
    return MARGIN + ((position - this.from) / this.range) * (this.width - 2 * MARGIN);
  }

  redraw() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      if (this.runs.length && this.scroller.clientWidth) this.draw();
    });
  }

  draw() {
    const { clientWidth, clientHeight, scrollTop } = this.scroller;
    this.gutter = Math.ceil(Math.min(this.maxNameWidth + 26, 230, clientWidth / 3));
    this.width = Math.floor((clientWidth - this.gutter) / this.runs.length);
    // A little beyond the view is drawn too, so that scrolling shows no gap before the next frame.
    const [top, bottom] = [scrollTop - 100, scrollTop + clientHeight + 100];
    const ticks = this.scale.computeTicks(this.from, this.from + this.range, Math.max(1, Math.floor(this.width / TICK_SPACING)));
    const laneBackgrounds = [...this.lanes.values()].filter((lane) => lane.bottom > top && lane.top < bottom).map((lane) => [
      lane.index % 2 === 1 && createSvg("rect", { class: "stripe", y: lane.top, width: clientWidth, height: lane.bottom - lane.top }),
      createSvg("text", { class: lane.isHost ? "lane-name host" : "lane-name", x: 16, y: lane.middle + 4 },
        fitLaneName(lane.name, this.gutter - 20), createSvg("title", {}, lane.isHost ? `${lane.name} (external)` : lane.name)),
    ]);
    this.columns = this.runs.map((run) => this.computeBoxes(run, top, bottom));
    const createColumn = (index, children) => createSvg("svg", { x: this.gutter + index * this.width, width: this.width }, children);
    const columns = this.runs.map((run, index) => createColumn(index, this.drawColumn(run, this.columns[index], ticks, top, bottom)));
    const drawTickLabels = () => [
      createSvg("path", { class: "grid", d: "M0.5 0v30" }),
      ticks.map(({ position, label }) => {
        const half = measureText(label, LABEL_FONT) / 2 + 3;
        return createSvg("text", { class: "tick", x: clamp(this.getX(position), half, this.width - half), y: 16, "text-anchor": "middle" }, label);
      }),
    ];
    getById("drawing").setAttribute("width", clientWidth);
    getById("drawing").replaceChildren(createSvg("g", {}, laneBackgrounds), ...columns);
    getById("axis").replaceChildren(...this.runs.map((_, index) => createColumn(index, drawTickLabels())));
    getById("sampled").hidden = !getById("drawing").querySelector(".sampled");
    const below = [...this.lanes.values()].filter((lane) => lane.middle > scrollTop + clientHeight).length;
    getById("more-lanes").hidden = !below;
    getById("more-lanes").textContent = `↓ ${formatCount(below)} more`;
    getById("column-heads").style.paddingLeft = `${this.gutter}px`;
    for (const head of getById("column-heads").children) head.style.width = `${this.width}px`;
  }

  /** Return the pixel coordinates of each mark of `run` between `top` and `bottom`. */
  computeBoxes(run, top, bottom) {
    const boxes = [];
    const stacks = new Map();
    const maxOffset = 20 * this.width;
    for (const mark of run.marks) {
      if (Math.max(mark.y, mark.y0) < top || Math.min(mark.y, mark.y0) > bottom) continue;
      const [x0, x] = [Math.round(this.getX(mark.from)), Math.round(this.getX(mark.to))];
      if (x < -MARGIN || x0 > this.width + MARGIN) continue;
      let { y } = mark;
      // Overlapping marks are offset vertically, because a horizontal offset would show a wrong time.
      if (SHAPES[mark.shape].isStacked) {
        if (!(x < stacks.get(y)?.end)) stacks.set(y, { end: x + POINT_WIDTH, size: 0 });
        y += STACK_OFFSETS[stacks.get(y).size++ % STACK_OFFSETS.length];
      }
      boxes.push({ mark, x0: Math.max(x0, -maxOffset), y0: mark.y0, x: Math.min(x, maxOffset), y });
    }
    return boxes;
  }

  drawColumn(run, boxes, ticks, top, bottom) {
    const buildRulePath = (x) => `M${Math.round(x) + 0.5} ${top}V${bottom}`;
    const end = clamp(this.getX(this.scale.getPosition(run.end)) + MARGIN, 0, this.width);
    const highlighted = this.selection?.highlighted.get(run);
    const event = this.selection?.run === run ? this.selection.event : undefined;
    const { compared } = this.selection ?? {};
    const findBox = (index) => boxes.find((box) => box.mark === run.getMark(index));
    const selectedBox = event !== undefined && findBox(event);
    const comparedBox = compared?.run === run && findBox(compared.event);
    return [
      createSvg("rect", { class: "ended", x: end, y: top, width: this.width - end, height: bottom - top }),
      createSvg("path", { class: "grid", d: buildRulePath(0) }),
      createSvg("path", { class: "grid", opacity: 0.5, d: ticks.map(({ position }) => buildRulePath(this.getX(position))).join("") }),
      drawBoxes(highlighted ? boxes.filter((box) => !highlighted.has(box.mark.event)) : boxes, highlighted ? "faded" : "marks", this.width),
      highlighted && drawBoxes(boxes.filter((box) => highlighted.has(box.mark.event)), "highlighted", this.width),
      ...[selectedBox, comparedBox].filter(Boolean).map(drawSelectionRing),
      !selectedBox && run.events[event] && createSvg("path", { class: "cursor", d: buildRulePath(this.getX(this.scale.getPosition(run.events[event].time))) }),
    ];
  }

  /** Return the index of the column under `pointer`, and the pointer's coordinates in that column. */
  locate(pointer) {
    const corner = getById("drawing").getBoundingClientRect();
    const offsetX = pointer.clientX - corner.left - this.gutter;
    const index = clamp(Math.floor(offsetX / this.width), 0, this.runs.length - 1);
    return { index, x: offsetX - index * this.width, y: pointer.clientY - corner.top };
  }

  findMark(pointer) {
    const { index, x, y } = this.locate(pointer);
    let [nearest, minDistance] = [null, CLICK_RADIUS];
    let testedArrowCount = 0;
    for (const box of this.columns[index] ?? []) {
      if (y < Math.min(box.y0, box.y) - 24 || y > Math.max(box.y0, box.y) + 24) continue;
      if (box.mark.fromLane && x >= box.x0 - 8 && x <= box.x + 8 && ++testedArrowCount > MAX_ARROW_COUNT) continue;
      const distance = computeDistance(box, x, y);
      if (distance < minDistance) [nearest, minDistance] = [box.mark, distance];
    }
    return nearest && { run: this.runs[index], event: nearest.event };
  }

  hover(pointer) {
    const found = pointer && this.findMark(pointer);
    const tooltip = getById("tooltip");
    tooltip.hidden = !found;
    this.scroller.classList.toggle("over-mark", Boolean(found));
    if (!found) return;
    const { time, text, subjects } = found.run.events[found.event];
    tooltip.textContent = truncateText(`${formatTime(time)}: ${text}\n${subjects.join(", ")}`, 300);
    tooltip.style.left = `${clamp(pointer.clientX + 12, 0, innerWidth - 360)}px`;
    tooltip.style.top = `${pointer.clientY + 16}px`;
  }

  addListeners() {
    let drag = null;
    const pan = (from, pixels) => this.setViewport(from + (pixels / (this.width - 2 * MARGIN)) * this.range, this.range);
    const drawing = getById("drawing");
    new ResizeObserver(() => this.redraw()).observe(this.scroller);
    this.scroller.addEventListener("scroll", () => this.redraw());
    getById("more-lanes").addEventListener("click", () => this.scroller.scrollBy(0, this.scroller.clientHeight - LANE_HEIGHT));
    populateElement(drawing, {
      pointerdown: (pointer) => {
        if (pointer.button !== 0) return;
        drag = { x: pointer.clientX, from: this.from, moved: false };
        drawing.setPointerCapture(pointer.pointerId);
      },
      pointermove: (pointer) => {
        this.hover(drag ? null : pointer);
        if (drag && (drag.moved ||= Math.abs(pointer.clientX - drag.x) > 4)) pan(drag.from, drag.x - pointer.clientX);
      },
      pointerup: (pointer) => {
        if (drag && !drag.moved) this.onPick(this.findMark(pointer));
        drag = null;
      },
      pointercancel: () => (drag = null),
      pointerleave: () => this.hover(null),
      wheel: (wheel) => {
        const center = this.from + ((this.locate(wheel).x - MARGIN) / (this.width - 2 * MARGIN)) * this.range;
        if (wheel.ctrlKey || wheel.metaKey) this.zoom(2 ** (-clamp(wheel.deltaY, -50, 50) / 80), center);
        else if (Math.abs(wheel.deltaX) > Math.abs(wheel.deltaY)) pan(this.from, wheel.deltaX);
        else return;
        wheel.preventDefault();
      },
    }, []);
  }
}

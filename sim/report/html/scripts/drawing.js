// Draws marks as SVG. All marks of one shape use one path, and marks on the same pixels are drawn once,
// so the cost of a frame is bounded by the viewport and not by the run.

const BAR_HEIGHT = 16;
const LABEL_FONT = "11px";
const MIN_LABEL_WIDTH = 24;
const MAX_ARROW_COUNT = 700;
const GOLDEN_RATIO = (1 + Math.sqrt(5)) / 2;

const buildCirclePath = (x, y, r) => `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;
const buildLinePath = ({ x0, x, y }) => `M${x0} ${y}H${Math.max(x, x0 + 2)}`;
const buildBarPath = ({ x0, x, y }) => `M${x0} ${y - BAR_HEIGHT / 2}H${Math.max(x - 1, x0 + 2)}v${BAR_HEIGHT}H${x0}z`;
const buildArrowPath = (box) => `M${box.x0} ${box.y0}Q${getControlPoint(box).join(" ")} ${box.x} ${box.y}`;

/**
 * In drawing order. `yOffset` moves a small mark up from the bars. Overlapping `isStacked` marks are offset vertically.
 * An `isAuxiliary` mark accompanies another mark of the same event.
 */
const SHAPES = {
  message: { name: "message", form: "arrow", path: buildArrowPath },
  resent: { name: "sent again", form: "arrow", path: buildArrowPath },
  request: { name: "request or response", form: "arrow", path: buildArrowPath, isAuxiliary: true },
  unacked: { name: "unacknowledged message", form: "interval", path: buildLinePath, yOffset: -11, isAuxiliary: true },
  down: { name: "agent down", form: "interval", path: buildLinePath },
  call: { name: "model call", form: "bar", path: buildBarPath },
  exchange: { name: "other call", form: "bar", path: buildBarPath },
  failed_call: { name: "failed or abandoned call", form: "bar", path: buildBarPath },
  note: { name: "note", form: "point", yOffset: -12, path: ({ x, y }) => `M${x} ${y - 3}v6` },
  edit: { name: "file edit", form: "point", yOffset: 10, path: ({ x, y }) => `M${x - 4} ${y - 4}h8v8h-8z` },
  tool_call: { name: "tool call", form: "point", yOffset: 10, path: ({ x, y }) => buildCirclePath(x, y, 4) },
  returned: { name: "returned or deduplicated", form: "point", isStacked: true, path: ({ x, y }) => buildCirclePath(x, y, 4) },
  lost: { name: "not handled", form: "point", isStacked: true, path: ({ x, y }) => `M${x - 4} ${y - 4}l8 8m0 -8l-8 8` },
  problem: { name: "problem", form: "point", isStacked: true, path: ({ x, y }) => `M${x} ${y - 6}l6 11h-12z` },
  fault: { name: "fault", form: "point", isStacked: true, path: ({ x, y }) => `M${x} ${y - 7}l7 7l-7 7l-7 -7z` },
};

/** Return an arrow's Bézier control point: it starts along the sender's lane, and ends across the receiver's. */
function getControlPoint({ x0, y0, x, y }) {
  return y0 === y ? [(x0 + x) / 2, y - 22] : [x, y0 + (y - y0) * 0.2];
}

function buildArrowHeadPath(box) {
  const [fromX, fromY] = getControlPoint(box);
  const length = Math.hypot(box.x - fromX, box.y - fromY) || 1;
  const [dx, dy] = [(box.x - fromX) / length, (box.y - fromY) / length];
  const formatCorner = (side) => `${(box.x - 6 * dx + 3 * side * dy).toFixed(1)} ${(box.y - 6 * dy - 3 * side * dx).toFixed(1)}`;
  return `M${box.x} ${box.y}L${formatCorner(1)}L${formatCorner(-1)}z`;
}

/** Return one of each group of `boxes` that cover the same pixels. */
function deduplicateBoxes(boxes) {
  const seen = new Map();
  for (const box of boxes) {
    const key = (((box.x0 >> 1) * 4099 + (box.x >> 1)) * 4099 + (box.y0 >> 1)) * 4099 + (box.y >> 1);
    if (!seen.has(key)) seen.set(key, box);
  }
  return [...seen.values()];
}

/** Return about `MAX_ARROW_COUNT` of `boxes`, selected by event index so that the sample is stable while panning. */
function sampleArrows(boxes) {
  return boxes.filter(({ mark }) => (mark.event * GOLDEN_RATIO) % 1 < MAX_ARROW_COUNT / boxes.length);
}

/** Return a group of class `className` with `boxes`, and the labels that fit in `width`. */
function drawBoxes(boxes, className, width) {
  const byShape = new Map();
  for (const box of boxes) appendToGroup(byShape, box.mark.shape, box);
  const group = createSvg("g", { class: className });
  const [heads, labels] = [[], []];
  for (const [shape, { form, path }] of Object.entries(SHAPES)) {
    if (!byShape.has(shape)) continue;
    const all = deduplicateBoxes(byShape.get(shape));
    const shown = form === "arrow" ? sampleArrows(all) : all;
    if (shown.length < all.length) group.classList.add("sampled");
    // Dense arrows are thinner, so that the marks under them stay visible.
    const style = form === "arrow" && shown.length > 100 && `stroke-width: ${Math.max(0.25, 100 / shown.length)}`;
    group.append(createSvg("path", { class: shape, style, d: shown.map(path).join("") }));
    if (form === "arrow") heads.push(createSvg("path", { class: `${shape}-head`, d: shown.map(buildArrowHeadPath).join("") }));
    if (form === "bar") labels.push(shown.map((box) => drawBarLabel(box, width)));
  }
  const labelledBoxes = ["fault", "problem", "tool_call"].flatMap((shape) => byShape.get(shape) ?? []);
  return populateElement(group, {}, [heads, labels, className !== "faded" && drawPointLabels(labelledBoxes, width)]);
}

function drawBarLabel({ mark, x0, x, y }, width) {
  const visibleWidth = Math.min(x, width) - Math.max(x0, 0);
  if (visibleWidth < MIN_LABEL_WIDTH) return false;
  const padding = visibleWidth < 3 * MIN_LABEL_WIDTH ? 2 : 7;
  const left = Math.max(x0, 0) + padding;
  const [firstWord] = mark.label.split(/[\s_/.-]/);
  const label = fitText(mark.label, LABEL_FONT, visibleWidth - padding - 3) || fitText(firstWord, LABEL_FONT, visibleWidth - padding - 1);
  return label && createSvg("text", { class: "bar-label", x: left, y: y + 4 }, label);
}

function drawPointLabels(boxes, width) {
  const labelEnds = new Map();
  return boxes.sort((a, b) => a.x - b.x).map(({ mark, x, y0: y }) => {
    const isFree = (baseline, left) => (labelEnds.get(baseline) ?? 0) <= left;
    const baseline = [y - 8, y + 16].find((candidate) => isFree(candidate, Math.max(x + 8, 2)));
    if (baseline === undefined || x < 0 || x > width) return false;
    const label = truncateText(mark.label, 24);
    const length = measureText(label, `600 ${LABEL_FONT}`);
    const left = clamp(x + 8, 2, width - length - 2);
    if (!isFree(baseline, left)) return false;
    labelEnds.set(baseline, left + length + 6);
    return createSvg("text", { class: `point-label ${mark.shape}-label`, x: left, y: baseline }, label);
  });
}

function drawSelectionRing(box) {
  const { form, path } = SHAPES[box.mark.shape];
  const d = form === "point" ? buildCirclePath(box.x, box.y, 10) : form === "interval" ? buildBarPath(box) : path(box);
  return createSvg("path", { class: "ring", d });
}

/** Return the distance from (`x`, `y`) to `box`, biased so that points take priority over bars and arrows. */
function computeDistance(box, x, y) {
  const { form } = SHAPES[box.mark.shape];
  if (form === "point") return Math.hypot(box.x - x, box.y - y) - 5;
  if (x < box.x0 - 8 || x > box.x + 8) return Infinity;
  if (form !== "arrow") {
    const beyond = Math.abs(box.y - y) - (box.mark.shape === "unacked" ? 0 : BAR_HEIGHT / 2);
    return 1 + Math.max(0, box.x0 - x, x - box.x, beyond);
  }
  const [bendX, bendY] = getControlPoint(box);
  const segmentCount = clamp(Math.ceil(Math.hypot(box.x - box.x0, box.y - box.y0) / 3), 8, 1000);
  let nearest = Infinity;
  for (let segment = 0; segment <= segmentCount; segment++) {
    const [t, u] = [segment / segmentCount, 1 - segment / segmentCount];
    const dx = u * u * box.x0 + 2 * u * t * bendX + t * t * box.x - x;
    const dy = u * u * box.y0 + 2 * u * t * bendY + t * t * box.y - y;
    nearest = Math.min(nearest, dx * dx + dy * dy);
  }
  return 1.5 + Math.sqrt(nearest);
}

function createLegendItem(shape) {
  const { name, form, path } = SHAPES[shape];
  const box = form === "point" ? { x: 9, y: 9 } : { x0: 1, x: 19, y: 9 };
  const icon = createSvg("path", { class: shape, d: form === "arrow" ? buildLinePath(box) : path(box) });
  return createHtml("li", {}, createSvg("svg", { width: 20, height: 18, "aria-hidden": true }, icon), name);
}

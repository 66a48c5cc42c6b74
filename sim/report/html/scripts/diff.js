// The difference between two texts, side by side: by line, and by word within changed lines.

const MAX_DIFF_CELL_COUNT = 4_000_000; // a larger change is shown as one replacement
const CONTEXT_LINE_COUNT = 3;

/** Return the blocks that turn the items `left` into `right`. Each has `isEqual`, and its `left` and `right` items. */
function diffItems(left, right) {
  let [start, leftEnd, rightEnd] = [0, left.length, right.length];
  while (start < Math.min(leftEnd, rightEnd) && left[start] === right[start]) start++;
  while (Math.min(leftEnd, rightEnd) > start && left[leftEnd - 1] === right[rightEnd - 1]) [leftEnd, rightEnd] = [leftEnd - 1, rightEnd - 1];
  const getCommonLength = computeCommonLengths(left.slice(start, leftEnd), right.slice(start, rightEnd));
  const blocks = [];
  for (let [i, j] = [0, 0]; i < left.length || j < right.length; ) {
    const isEqual = i < start || (i >= leftEnd && j >= rightEnd) || (i < leftEnd && j < rightEnd && left[i] === right[j]);
    const isRemoved = !isEqual && i < leftEnd
      && (j >= rightEnd || getCommonLength(i + 1 - start, j - start) >= getCommonLength(i - start, j + 1 - start));
    if (blocks.at(-1)?.isEqual !== isEqual) blocks.push({ isEqual, left: [], right: [] });
    if (isEqual || isRemoved) blocks.at(-1).left.push(left[i++]);
    if (!isRemoved) blocks.at(-1).right.push(right[j++]);
  }
  return blocks;
}

/** Return a function of two offsets: the length of the longest common subsequence of `left` and `right` from there. */
function computeCommonLengths(left, right) {
  const width = right.length + 1;
  if ((left.length + 1) * width > MAX_DIFF_CELL_COUNT) return () => 0;
  const lengths = new Uint16Array((left.length + 1) * width);
  for (let i = left.length - 1; i >= 0; i--) {
    for (let j = right.length - 1; j >= 0; j--) {
      const cell = i * width + j;
      lengths[cell] = left[i] === right[j] ? lengths[cell + width + 1] + 1 : Math.max(lengths[cell + width], lengths[cell + 1]);
    }
  }
  return (i, j) => lengths[i * width + j];
}

/** Return an element with `leftText` beside `rightText`. Long unchanged parts are collapsed. */
function createTextDiff(leftText, rightText) {
  const blocks = diffItems(...[leftText, rightText].map((text) => (text ? text.split("\n") : [])));
  return createHtml("div", { class: "diff" }, blocks.flatMap((block) => (block.isEqual ? createEqualRows(block.left) : createChangedRow(block))));
}

function createEqualRows(lines) {
  const createRow = (part) => createHtml("div", { class: "pair equal" }, [0, 1].map(() => createHtml("pre", {}, part.join("\n"))));
  if (lines.length <= 3 * CONTEXT_LINE_COUNT) return createRow(lines);
  const hiddenLines = lines.slice(CONTEXT_LINE_COUNT, -CONTEXT_LINE_COUNT);
  return [
    createRow(lines.slice(0, CONTEXT_LINE_COUNT)),
    createDisclosure(formatQuantity(hiddenLines.length, "equal line"), false, () => createRow(hiddenLines)),
    createRow(lines.slice(-CONTEXT_LINE_COUNT)),
  ];
}

function createChangedRow({ left, right }) {
  const blocks = diffItems(...[left, right].map((lines) => lines.join("\n").match(/[\p{L}\p{N}_]+|\s+|./gu) ?? []));
  const createSide = (side, tag) => createHtml("pre", { class: side }, blocks.map((block) =>
    block[side].length > 0 && (block.isEqual ? block[side].join("") : createHtml(tag, {}, block[side].join("")))));
  return createHtml("div", { class: "pair" }, createSide("left", "del"), createSide("right", "ins"));
}

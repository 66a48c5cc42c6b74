// DOM and text helpers. Strings are inserted as text nodes: the page never parses HTML.

const getById = (id) => document.getElementById(id);

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false) element.setAttribute(name, value);
  }
  for (const child of children.flat(2)) if (child) element.append(child);
  return element;
}

const createHtml = (tag, attributes = {}, ...children) => populateElement(document.createElement(tag), attributes, children);

const createSvg = (tag, attributes = {}, ...children) =>
  populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

const formatCount = (number) => number.toLocaleString("en");

const formatQuantity = (number, noun) => `${formatCount(number)} ${noun}${number === 1 ? "" : "s"}`;

const formatTime = (seconds) =>
  `${seconds.toLocaleString("en", { minimumFractionDigits: 3, maximumFractionDigits: 3 })} s`;

const measureContext = new OffscreenCanvas(1, 1).getContext("2d");
const FONT_FAMILY = getComputedStyle(document.body).fontFamily;

function measureText(text, font) {
  measureContext.font = `${font} ${FONT_FAMILY}`;
  return measureContext.measureText(text).width;
}

function truncateText(text, maxLength) {
  return text.length <= maxLength ? text : `${text.slice(0, maxLength - 1)}…`;
}

/** Return `text` truncated to `width` pixels in `font`, or "" if fewer than 5 characters fit. */
function fitText(text, font, width) {
  const limit = Math.min(text.length, 200);
  const maxLength = bisect(limit, (length) => measureText(truncateText(text, length + 1), font) > width);
  return maxLength >= Math.min(text.length, 5) ? truncateText(text, maxLength) : "";
}

function appendToGroup(lists, key, item) {
  if (lists.has(key)) lists.get(key).push(item);
  else lists.set(key, [item]);
}

/** Return the first index below `length` for which `isPast` is true, or `length`. */
function bisect(length, isPast) {
  let [low, high] = [0, length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (isPast(middle)) high = middle;
    else low = middle + 1;
  }
  return low;
}

/** Call the function in `handlers` that is named by the key of `keyEvent`, unless a modifier is held. */
function dispatchKey(keyEvent, handlers) {
  if (!Object.hasOwn(handlers, keyEvent.key) || keyEvent.ctrlKey || keyEvent.metaKey || keyEvent.altKey) return;
  keyEvent.preventDefault();
  handlers[keyEvent.key]();
}

async function unpackBlock(id) {
  const packed = atob(getById(id).textContent);
  const bytes = new Uint8Array(packed.length);
  for (let index = 0; index < packed.length; index++) bytes[index] = packed.charCodeAt(index);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

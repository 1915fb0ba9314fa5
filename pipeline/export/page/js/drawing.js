// What the map and the charts share. They are SVG, so that they print sharply.

import { fill } from "../../../web/console/js/dom.js";

/** Less would leave no room inside the margins. A narrower picture is scaled down. */
const LEAST_WIDTH = 160;

export function svg(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return fill(element, children);
}

/** Calls `draw(width)` now, and when the width changes, so that text keeps its size on a phone. */
export function fitWidth(element, draw) {
  let drawn = Math.max(Math.min(document.querySelector("main").clientWidth, 640), LEAST_WIDTH);
  new ResizeObserver(() => {
    const width = Math.round(element.getBoundingClientRect().width);
    if (width < LEAST_WIDTH || width === drawn) return;
    drawn = width;
    requestAnimationFrame(() => draw(width));
  }).observe(element);
  draw(drawn);
}

/** Path data for straight pieces, each a pair of points. Pieces that meet are joined. */
export function pathOf(pieces) {
  let [data, last] = ["", ""];
  for (const piece of pieces) {
    const [from, to] = piece.map(([x, y]) => `${x.toFixed(1)} ${y.toFixed(1)}`);
    if (from !== last) data += `M${from}L${to}`;
    else if (to !== last) data += `L${to}`;
    last = to;
  }
  return data;
}

/** The largest of 1, 2 or 5 times a power of ten that is at most `value`. */
export function roundNumber(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return Number((([5, 2].find((step) => step * power <= value) ?? 1) * power).toPrecision(1));
}

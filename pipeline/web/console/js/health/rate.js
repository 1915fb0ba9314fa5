// Observations a second, from the growth of the store's count while the page is open.

import { h } from "../dom.js";
import { MINUTE, number, SECOND } from "../format.js";
import { layer } from "../map/canvas.js";
import { roundStep } from "../map/projection.js";
import { colour } from "../theme.js";

const SHOWN_MS = 3 * MINUTE;
const counts = [];

export function rateChart(signal) {
  const { canvas, repaint } = layer(paint, signal);
  Object.assign(canvas, {
    role: "img",
    ariaLabel: "Observations a second over the last three minutes",
  });
  /** Notes the store's count. Gives the latest rate, or null while there is none. */
  function add(total) {
    const at = performance.now();
    while (counts[0]?.at < at - SHOWN_MS) counts.shift();
    const before = counts.at(-1);
    if (!before || at - before.at > SECOND) {
      // An erasure lowers the count, which is no negative rate.
      counts.push({
        at,
        total,
        rate: before ? (Math.max(0, total - before.total) / (at - before.at)) * SECOND : null,
      });
    }
    repaint();
    return counts.at(-1).rate;
  }
  const heading = h(
    "header.row",
    h("h2.grow", "Observations a second"),
    h("small", "While this page is open, up to 3 min"),
  );
  return { add, element: h("section.card.rate", heading, canvas) };
}

function paint(pen, width, height) {
  const step = roundStep(Math.max(1, ...counts.map(({ rate }) => rate)));
  const top = step * Math.ceil(Math.max(1, ...counts.map(({ rate }) => rate)) / step);
  const py = (rate) => height - 6 - (rate / top) * (height - 14);
  const left = pen.measureText(number(top)).width + 10;
  const px = (at) => width - ((counts.at(-1).at - at) / SHOWN_MS) * (width - left);
  for (let rate = 0; rate <= top; rate += step) {
    pen.fillStyle = colour("muted");
    pen.fillText(number(rate), 0, py(rate) + 4);
    pen.fillStyle = colour("sunken");
    pen.fillRect(left, Math.round(py(rate)), width, 1);
  }
  pen.fillStyle = colour("accent");
  counts.slice(1).forEach(({ at, rate }, i) => {
    pen.fillRect(
      px(counts[i].at) + 1,
      py(0) + 1,
      px(at) - px(counts[i].at) - 1,
      py(rate) - py(0) - 2,
    );
  });
}

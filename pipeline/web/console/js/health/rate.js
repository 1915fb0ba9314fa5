// Observations a second, from the growth of the store's count while the page is open.
//
// Writers send in batches, so most readings of the count show no growth and a few show a lot. The
// rate is therefore measured from one rise of the count to a later one.

import { h } from "../dom.js";
import { MINUTE, number, SECOND } from "../format.js";
import { layer } from "../map/canvas.js";
import { roundStep } from "../map/projection.js";
import { colour } from "../theme.js";

const SHOWN_MS = 3 * MINUTE;
const WINDOW_MS = 30 * SECOND;
/** No rise for this long, and for three of its usual intervals, is a rate of 0. */
const QUIET_MS = 10 * SECOND;

/** @typedef {{at: number, total: number, rate?: number | null}} Reading */

/**
 * Null until there is enough to tell.
 * @param {Reading[]} counts
 */
function rateOf(counts) {
  const [first, latest] = [counts[0], counts.at(-1)];
  const between = (a, b) => ((b.total - a.total) / (b.at - a.at)) * SECOND;
  const rises = counts.filter(({ total }, i) => i > 0 && total > counts[i - 1].total);
  if (rises.length < 2) return latest.at - first.at < QUIET_MS ? null : between(first, latest);
  const used = rises.filter(({ at }, i) => at > latest.at - WINDOW_MS || i >= rises.length - 2);
  const [from, to] = [used[0], used.at(-1)];
  const interval = (to.at - from.at) / (used.length - 1);
  return latest.at - to.at > Math.max(QUIET_MS, 3 * interval) ? 0 : between(from, to);
}

export function rateChart(signal) {
  /** @type {Reading[]} */
  let counts = [];
  const { canvas, repaint } = layer(
    (pen, width, height) => paint(pen, width, height, counts),
    signal,
  );
  Object.assign(canvas, {
    role: "img",
    ariaLabel: "Observations a second over the last three minutes",
  });
  /** Notes the store's count. Gives the latest rate, or null while there is none. */
  function add(total) {
    const at = Date.now();
    // An erasure lowers the count, which is no negative rate.
    const fall = Math.max(0, (counts.at(-1)?.total ?? 0) - total);
    counts = counts
      .filter((reading) => reading.at > at - SHOWN_MS && reading.at <= at)
      .map((reading) => ({ ...reading, total: reading.total - fall }));
    if (!counts.length || at - counts.at(-1).at >= SECOND) {
      counts.push({ at, total });
      counts.at(-1).rate = rateOf(counts);
    }
    repaint();
    return counts.at(-1).rate;
  }
  const heading = h(
    "header.row.wraps",
    h("h2", "Observations a second"),
    h("small", "While this page is open, up to 3 min"),
  );
  return { add, element: h("section.card.rate", heading, canvas) };
}

function paint(pen, width, height, counts) {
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
    if (rate === null) return;
    pen.fillRect(
      px(counts[i].at) + 1,
      py(0) + 1,
      px(at) - px(counts[i].at) - 1,
      py(rate) - py(0) - 2,
    );
  });
}

// A stretch is one track's unbroken line: {track, t, x, y, errorM}, with t in milliseconds.
// Nothing is ever interpolated from one stretch to the next.

import { get } from "../data.js";
import { iso } from "../format.js";

/** GET /v1/scene for whole milliseconds [from, to]. */
export const readScene = (frame, from, to, filter = {}) =>
  get("scene", { frame, from: iso(from), to: iso(to), ...filter });

export const fetchScene = (frame, from, to, filter = {}) =>
  readScene(frame, from, to, filter).then(toScene);

/** The reply with its stretches listed by track. */
export function toScene(reply) {
  const [from, to] = [reply.from, reply.to].map(Date.parse);
  const stretches = reply.lines.map(({ track, t_s, x, y, error_m }) => ({
    track,
    t: Float64Array.from(t_s, (seconds) => from + seconds * 1000),
    x: Float64Array.from(x),
    y: Float64Array.from(y),
    errorM: error_m,
    exactTime: (index) => epochSeconds(from, t_s[index]),
  }));
  const points = stretches.reduce((sum, { t }) => sum + t.length, 0);
  return {
    from,
    to,
    stretches,
    points,
    tracks: Map.groupBy(stretches, ({ track }) => track),
    leftOut: Object.keys(reply.left_out),
    frame: reply.frame,
  };
}

// A double can't hold nanoseconds since 1970, but it holds those since the scene's start.
function epochSeconds(fromMs, offsetS) {
  const ns = BigInt(fromMs) * 1_000_000n + BigInt(Math.round(offsetS * 1e9));
  const digits = String(ns < 0 ? -ns : ns).padStart(10, "0");
  return `${ns < 0 ? "-" : ""}${digits.slice(0, -9)}.${digits.slice(-9)}`;
}

/** How many of the stretch's points are at or before `time`. */
function pointsUntil({ t }, time) {
  let [low, high] = [0, t.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (t[middle] <= time) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** The point at `time`, which is within the stretch. */
function pointAt(stretch, time) {
  const { t, x, y } = stretch;
  const before = pointsUntil(stretch, time) - 1;
  if (t[before] === time) return { t: time, x: x[before], y: y[before], index: before };
  const share = (time - t[before]) / (t[before + 1] - t[before]);
  const between = (values) => values[before] + share * (values[before + 1] - values[before]);
  return { t: time, x: between(x), y: between(y) };
}

/** The stretch's points within [from, to]. Those with an `index` are real; cut ends have none. */
function clip(stretch, from, to) {
  const { t, x, y } = stretch;
  const [start, end] = [Math.max(from, t[0]), Math.min(to, t.at(-1))];
  if (start > end) return [];
  const points = [pointAt(stretch, start)];
  for (let index = pointsUntil(stretch, start); t[index] < end; index++) {
    points.push({ t: t[index], x: x[index], y: y[index], index });
  }
  return end > start ? [...points, pointAt(stretch, end)] : points;
}

/** The scene's stretches, cut to [from, to]. */
export function lines(scene, from = scene.from, to = scene.to) {
  const [start, end] = [Math.max(from, scene.from), Math.min(to, scene.to)];
  return scene.stretches
    .map((stretch) => ({ stretch, points: clip(stretch, start, end), start, end }))
    .filter(({ points }) => points.length);
}

/** Where one track's stretches put it: `present` at `time`, or else as last seen. Null before. */
export function whereabouts(stretches, time) {
  let found = null;
  for (const stretch of stretches) {
    const end = stretch.t.at(-1);
    if (stretch.t[0] > time || (found && end < found.t)) continue;
    found = {
      ...pointAt(stretch, Math.min(end, time)),
      stretch,
      track: stretch.track,
      present: end >= time,
    };
  }
  return found;
}

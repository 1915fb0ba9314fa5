// A stretch is one track's unbroken line: {track, t, x, y, errorM}, with t in milliseconds.
// Nothing is ever interpolated from one stretch to the next.

import { get } from "../data.js";
import { iso } from "../format.js";

/** As in the server's scenes. */
const DEPARTED_TRACKS = 500;

/** GET /v1/scene for whole milliseconds [from, to]. */
export const readScene = (frame, from, to, filter = {}) =>
  get("scene", { frame, from: iso(from), to: iso(to), ...filter });

/** The same as a scene, sent in binary, which takes no parsing. */
export async function fetchScene(frame, from, to, filter = {}) {
  const query = { frame, from: iso(from), to: iso(to), ...filter, binary: true };
  const buffer = await get("scene", query, { bytes: true });
  const size = new DataView(buffer).getUint32(0, true);
  const reply = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 8, size)));
  const numbers = new Float64Array(buffer, 8 + size);
  let used = 0;
  for (const line of reply.lines) {
    for (const column of ["t_s", "x", "y"]) {
      line[column] = numbers.subarray(used, used + line.points);
      used += line.points;
    }
  }
  return toScene(reply);
}

/** The reply with its stretches listed by track. */
export function toScene(reply) {
  const [from, to] = [reply.from, reply.to].map(Date.parse);
  const floats = (values) => (Array.isArray(values) ? new Float64Array(values) : values);
  const stretches = reply.lines.map(({ track, t_s, x, y, error_m }) => {
    const t = new Float64Array(t_s);
    for (let index = 0; index < t.length; index++) t[index] = from + t[index] * 1000;
    const exactTime = (index) => epochSeconds(from, t_s[index]);
    return { track, t, x: floats(x), y: floats(y), errorM: error_m, exactTime };
  });
  return sceneOf({ from, to, leftOut: Object.keys(reply.left_out), frame: reply.frame }, stretches);
}

function sceneOf(about, stretches) {
  const points = stretches.reduce((sum, { t }) => sum + t.length, 0);
  return { ...about, stretches, points, tracks: Map.groupBy(stretches, ({ track }) => track) };
}

/**
 * The scene that the server would give for [from, to], which lies within `scene`.
 * @param {(track: string) => boolean} departed Whether a track is never seen from `from` on.
 */
export function partOf(scene, from, to, departed) {
  const [stretches, gone] = [[], []];
  for (const [track, own] of scene.tracks) {
    const within = own
      .filter(({ t }) => t[0] <= to && t.at(-1) >= from)
      .map((stretch) => {
        const until = pointsUntil(stretch, to);
        const end = stretch.t[until - 1] < to ? until + 1 : until;
        return slice(stretch, Math.max(pointsUntil(stretch, from) - 1, 0), end);
      });
    const seen = within.every(({ t }) => t[0] > from) && whereabouts(own, from);
    if (seen) {
      const list = !within.length && departed(track) ? gone : stretches;
      list.push(slice(seen.stretch, seen.index, seen.index + 1));
    }
    for (const stretch of within) stretches.push(stretch);
  }
  const latest = gone.sort((a, b) => a.t[0] - b.t[0]).slice(-DEPARTED_TRACKS);
  return sceneOf({ ...scene, from, to }, stretches.concat(latest));
}

function slice(stretch, start, end) {
  const [t, x, y] = [stretch.t, stretch.x, stretch.y].map((values) => values.subarray(start, end));
  return { ...stretch, t, x, y, exactTime: (index) => stretch.exactTime(start + index) };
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

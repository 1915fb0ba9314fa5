// What the page shows, worked out from checked segments: lines, gaps, state and approaches.
//
// Times are seconds from the scene's `origin`, and a line is a list of straight edges. The unsigned
// details can place a frame and cut a line, but add no position.

import { compare, leading } from "./verifier/bytes.js";
import { STRAY } from "./verifier/segment.js";
import { hasMarker } from "./verifier/source.js";

const LOOKBACK_NS = 15n * 60n * 10n ** 9n;
const STEADY_S = 1;

/**
 * @typedef {object} Edge
 * @property {number} t0
 * @property {number} t1
 * @property {number[]} p0
 * @property {number[]} p1
 * @property {number} error How far an observation may lie from it.
 * @property {number | null} speed
 * @property {any} placement
 */

export function buildScene(segments, given) {
  const details = given ?? detailsOfBundle(segments);
  const origin = BigInt(details.at_ns);
  const seconds = (t) => Number(BigInt(t) - origin) / 1e9;
  const period = [seconds(details.from_ns), seconds(details.to_ns)];
  const byTrack = Map.groupBy(segments, ({ track }) => track);
  const gaps = Map.groupBy(details.gaps, ({ track }) => track);
  const tracks = details.tracks.map(({ name, label }, index) => {
    const own = (byTrack.get(name) ?? []).sort((a, b) => compare(a.lastOffset, b.lastOffset));
    return {
      name,
      label,
      index,
      segments: own,
      gaps: gaps.get(name) ?? [],
      states: statesOf(own, seconds),
    };
  });
  const scene = { details, origin, seconds, period, tracks, bare: !given };
  const places = details.places.map((place) => {
    const lines = tracks
      .map((track) => lineOf(scene, track, place))
      .filter((line) => line.edges.length);
    return { ...place, lines, approaches: approachesAmong(lines, details.links) };
  });
  return { ...scene, places: places.filter(({ lines }) => lines.length) };
}

/** The first and last time that a segment tells of. */
export function periodOf({ times, markers, changes }) {
  const all = BigInt64Array.from([...times, ...markers, ...changes.map(({ t }) => t)]).sort();
  return [all[0], all.at(-1)];
}

/** A bundle by itself: all of its time, and each frame apart. */
function detailsOfBundle(segments) {
  const times = BigInt64Array.from(segments.flatMap(periodOf)).sort();
  const [from, to] = [times[0] ?? 0n, times.at(-1) ?? 0n];
  const distinct = (names) => [...new Set(names)].sort();
  const places = distinct(segments.flatMap(({ layout }) => layout.frames)).map((frame) => ({
    frame,
    placements: [{ frame, affine: [1, 0, 0, 1, 0, 0], error_m: 0, transforms: [] }],
    zones: [],
  }));
  const tracks = distinct(segments.map(({ track }) => track)).map((name) => ({ name }));
  return {
    at_ns: from,
    from_ns: from,
    to_ns: to,
    tracks,
    places,
    gaps: [],
    alerts: [],
    captions: [],
  };
}

/** A track in one place. In two frames at once, it counts in the first of the placements. */
function lineOf(scene, track, place, exact = false) {
  let [edges, spans] = [[], []];
  for (const placement of place.placements) {
    const gaps = track.gaps
      .filter(({ frame }) => frame === placement.frame)
      .map((gap) => [scene.seconds(gap.from_ns), scene.seconds(gap.to_ns)]);
    const seen = within(edgesOf(scene, track, placement, exact), outside(gaps, scene.period));
    edges = edges.concat(spans.length ? within(seen, lasting(outside(spans, scene.period))) : seen);
    edges.sort((a, b) => a.t0 - b.t0 || a.t1 - b.t1);
    spans = spansOf(edges);
  }
  const gaps = lasting(outside(spans, scene.period));
  return { track, edges, spans, gaps, lanes: lanesOf(edges) };
}

/** @returns {Edge[]} Between anchors or, if `exact`, between the observations themselves. */
function edgesOf(scene, { segments }, placement, exact) {
  const [a, b, c, d, e, f] = placement.affine;
  const runs = segments.flatMap((segment) =>
    segment.runs.flatMap((run, i) => {
      if (segment.layout.frames[run.frame] !== placement.frame) return [];
      const dense = exact && segment.source;
      const {
        times,
        columns: [x, y],
      } = dense || segment;
      const rows = dense
        ? dense.members[i]
        : Array.from({ length: run.anchors }, (_, k) => run.first + k);
      const points = rows.map((row) => ({
        ns: times[row],
        p: [a * x[row] + c * y[row] + e, b * x[row] + d * y[row] + f],
      }));
      return {
        points,
        error: dense ? 0 : run.errorM,
        stray: run.flags === STRAY,
        gap: segment.policy.maxGapNs,
      };
    }),
  );
  runs.sort(
    (one, other) => compare(one.points[0].ns, other.points[0].ns) || one.stray - other.stray,
  );
  const markers = BigInt64Array.from(segments.flatMap((segment) => [...segment.markers])).sort();
  const edges = [];
  const add = (from, to, error) => {
    const speed = to.ns > from.ns ? (distance(from.p, to.p) / Number(to.ns - from.ns)) * 1e9 : null;
    edges.push({
      t0: scene.seconds(from.ns),
      t1: scene.seconds(to.ns),
      p0: from.p,
      p1: to.p,
      error,
      speed,
      placement,
    });
  };
  let leader = runs[0];
  for (const run of runs) {
    const [last, first] = [leader.points.at(-1), run.points[0]];
    const apart = first.ns - last.ns;
    if (
      apart > 0 &&
      apart <= run.gap &&
      apart <= leader.gap &&
      !hasMarker(markers, last.ns, first.ns)
    )
      add(last, first, Math.max(leader.error, run.error));
    if (run.points.length === 1) add(first, first, run.error);
    for (let i = 1; i < run.points.length; i++) add(run.points[i - 1], run.points[i], run.error);
    if (run.points.at(-1).ns > last.ns) leader = run;
  }
  return edges;
}

export const distance = (p, q) => Math.hypot(p[0] - q[0], p[1] - q[1]);
const lasting = (spans) => spans.filter(([from, to]) => from < to);

/** @param {Edge} edge */
export function pointOn({ t0, t1, p0, p1 }, t) {
  const u = t1 > t0 ? (t - t0) / (t1 - t0) : 0;
  return p0.map((value, axis) => value + (p1[axis] - value) * u);
}

/** What the sorted `spans` leave of a period, their own ends included. */
function outside(spans, [from, to]) {
  const starts = [from, ...spans.map(([, end]) => Math.max(end, from))];
  return starts
    .map((start, i) => [start, Math.min(spans[i]?.[0] ?? to, to)])
    .filter(([start, end]) => start <= end);
}

/** The parts of `edges` that lie in the sorted `spans`. */
function within(edges, spans) {
  return edges.flatMap((edge) =>
    spans
      .slice(
        leading(spans, ([, to]) => to < edge.t0),
        leading(spans, ([from]) => from <= edge.t1),
      )
      .map(([from, to]) => {
        const [t0, t1] = [Math.max(from, edge.t0), Math.min(to, edge.t1)];
        return {
          ...edge,
          t0,
          t1,
          p0: pointOn(edge, t0),
          p1: pointOn(edge, t1),
          speed: t0 < t1 ? edge.speed : null,
        };
      }),
  );
}

function spansOf(edges) {
  const spans = [];
  for (const { t0, t1 } of edges) {
    const last = spans.at(-1);
    if (last?.[1] >= t0) last[1] = Math.max(last[1], t1);
    else spans.push([t0, t1]);
  }
  return spans;
}

/** Late rows, or two objects under one name, overlap in time. Within a lane, no two edges do. */
function lanesOf(edges) {
  const lanes = [];
  for (const edge of edges) {
    const free = lanes.find((lane) => lane.at(-1).t1 <= edge.t0);
    if (free) free.push(edge);
    else lanes.push([edge]);
  }
  return lanes;
}

/** Where a line is at a time: nowhere in a gap, and in several places where its runs overlap. */
export function positionsAt({ lanes }, t) {
  return lanes.flatMap((lane) => {
    const edge = lane[leading(lane, ({ t0 }) => t0 <= t) - 1];
    if (!(edge?.t1 >= t)) return [];
    return { p: pointOn(edge, t), error: edge.error + edge.placement.error_m, edge };
  });
}

/**
 * The speed of the edge at a time, but the straight way over a second where noise makes a zigzag:
 * two turns of over 45 degrees in that second. `steady_speeds` in tracks/edges.py has the same rule.
 */
export function speedAt(line, t, edge = positionsAt(line, t)[0].edge) {
  if (edge.speed === null) return null;
  const [first, last] = line.spans[leading(line.spans, ([start]) => start <= t) - 1];
  const [from, to] = [Math.max(t - STEADY_S / 2, first), Math.min(t + STEADY_S / 2, last)];
  const [lane] = line.lanes;
  let turns = 0;
  for (let i = leading(lane, ({ t0 }) => t0 <= from); turns < 2 && lane[i]?.t0 < to; i++) {
    if (i > 0 && isSharp(lane[i - 1], lane[i])) turns++;
  }
  if (turns < 2) return edge.speed;
  return distance(positionsAt(line, from)[0].p, positionsAt(line, to)[0].p) / (to - from);
}

function isSharp(...edges) {
  const [u, v] = edges.map(({ p0, p1 }) => [p1[0] - p0[0], p1[1] - p0[1]]);
  return u[0] * v[0] + u[1] * v[1] < Math.SQRT1_2 * Math.hypot(...u) * Math.hypot(...v);
}

/** Calls `visit` with each two edges that share some time, and the period that they share. */
export function together(line, other, visit) {
  for (const lane of other.lanes) {
    for (const a of line.edges) {
      for (let i = leading(lane, ({ t1 }) => t1 < a.t0); lane[i]?.t0 <= a.t1; i++) {
        const b = lane[i];
        visit(a, b, Math.max(a.t0, b.t0), Math.min(a.t1, b.t1));
      }
    }
  }
}

/** The time in the period at which two edges are nearest. */
export function nearestTime(a, b, from, to) {
  const [start, end] = [from, to].map((t) => {
    const [p, q] = [pointOn(a, t), pointOn(b, t)];
    return [p[0] - q[0], p[1] - q[1]];
  });
  const [dx, dy] = [end[0] - start[0], end[1] - start[1]];
  const u = -(start[0] * dx + start[1] * dy) / (dx * dx + dy * dy);
  return u >= 1 ? to : u > 0 ? Math.min(from + (to - from) * u, to) : from;
}

/** The least distance between the observations is within `error` of `metres`. */
function approachOf(line, other) {
  let [best, least] = [null, Infinity];
  together(line, other, (a, b, from, to) => {
    const t = nearestTime(a, b, from, to);
    const metres = distance(pointOn(a, t), pointOn(b, t));
    // One transform moves both alike.
    const placing = a.placement === b.placement ? 0 : a.placement.error_m + b.placement.error_m;
    const error = a.error + b.error + placing;
    least = Math.min(least, metres - error);
    if (!best || metres < best.metres) best = { t, metres, error, placing };
  });
  if (!best) return null;
  const speeds = [line, other].map((each) => speedAt(each, best.t));
  return {
    ...best,
    error: Math.max(best.error, best.metres - least),
    speeds,
    lines: [line, other],
  };
}

/** The furthest that it got in one second of a period, which an outlier hardly inflates. */
export function topSpeed(line, from, to) {
  const speeds = [];
  for (let end = to; end - 1 >= from; end -= 0.25) {
    if (line.spans.some(([first, last]) => first <= end - 1 && end <= last))
      speeds.push(distance(positionsAt(line, end - 1)[0].p, positionsAt(line, end)[0].p));
  }
  return speeds.length ? Math.max(...speeds) : null;
}

/** Two tracks of one link are the same thing, and so no pair. */
function approachesAmong(lines, links = []) {
  const linked = (...pair) =>
    links.some((names) => pair.every(({ track }) => names.includes(track.name)));
  const pairs = lines.flatMap((line, i) =>
    lines.slice(i + 1).map((other) => !linked(line, other) && approachOf(line, other)),
  );
  return pairs.filter(Boolean).sort((a, b) => a.metres - b.metres);
}

/** The same from the observations, or null if the file lacks any of them. */
export function exactApproach(scene, place, { lines }) {
  if (!lines.every(({ track }) => track.segments.every(({ source }) => source))) return null;
  const [line, other] = lines.map(({ track }) => lineOf(scene, track, place, true));
  return approachOf(line, other);
}

/** A track's changes of state in time order. A break counts from just after its own time. */
function statesOf(segments, seconds) {
  const changes = segments.flatMap((segment) => segment.changes);
  return changes
    .map(({ t, field, value }) => ({ ns: field ? t : t + 1n, field, value }))
    .sort((a, b) => compare(a.ns, b.ns) || compare(Boolean(a.field), Boolean(b.field)))
    .map((change) => ({ ...change, t: seconds(change.ns) }));
}

/** The fields at a time, and when the last of them was stored. */
export function stateAt({ states }, t) {
  const end = leading(states, (change) => change.t <= t);
  const values = new Map();
  for (let i = end - 1; states[i]?.field && states[i].ns >= states[end - 1].ns - LOOKBACK_NS; i--) {
    if (!values.has(states[i].field)) values.set(states[i].field, states[i].value);
  }
  const fields = [...values]
    .filter(([, value]) => value !== null)
    .sort(([a], [b]) => compare(a, b));
  return { fields, stated: states[end - 1]?.t };
}

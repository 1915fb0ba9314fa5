// What the map shows at the cursor, how it is painted, and what lies under the pointer.

import { ago } from "../format.js";
import { boxZone, paintGrid, paintPlan, paintScale, paintZone } from "../map/ground.js";
import {
  paintBreak,
  paintLabels,
  paintLine,
  paintPin,
  paintPosition,
  paintSource,
} from "../map/marks.js";
import { lines, whereabouts } from "../map/stretch.js";
import { withoutEarlierMembers } from "./members.js";

const CROWD = 30;
const REACH_PX = 14;

/** The positions and trails at the cursor, or null while its scene is on the way. */
export function compose({ time, trail, tracks }, scenes) {
  const scene = scenes.at(time);
  if (!scene) return null;
  const positions = [...scene.tracks.values()]
    .map((stretches) => whereabouts(stretches, time))
    .filter(Boolean);
  const trails = scenes
    .within(time - trail, time)
    .flatMap((part) => lines(part, time - trail, time));
  return { time, positions: withoutEarlierMembers(positions, tracks), trails };
}

/** The part that stays the same while the cursor moves. */
export function paintGround(pen, map, state, { plan, zones }) {
  for (const line of state.paths ? lines(state.paths) : [])
    paintLine(pen, map, line, { detail: false });
  // Faded afterwards, as a faint line would darken wherever the track passed many times.
  Object.assign(pen, { globalCompositeOperation: "destination-out", globalAlpha: 0.7 });
  if (state.paths) pen.fillRect(0, 0, map.width, map.height);
  Object.assign(pen, { globalCompositeOperation: "destination-over", globalAlpha: 1 });
  if (plan) paintPlan(pen, map, plan);
  paintGrid(pen, map);
  pen.globalCompositeOperation = "source-over";
  for (const zone of zones) paintZone(pen, map, zone, zone.name === state.zone);
  paintScale(pen, map);
}

export function paintPicture(pen, map, state, { time, positions, trails }, hovered) {
  const { selected, answer } = state;
  const chosen = (track) => selected.includes(track) || track === hovered;
  const alpha = (track) => (!selected.length || chosen(track) ? 1 : 0.45);
  const inView = positions.filter(({ x, y }) => map.shows(x, y));
  const crowded = inView.length > CROWD;
  if (state.box) paintZone(pen, map, boxZone(state.box), true);
  for (const line of trails) {
    const { track, t } = line.stretch;
    const detail = chosen(track) || !crowded;
    paintLine(pen, map, line, {
      alpha: alpha(track) * (detail ? 1 : 0.6),
      detail,
      width: chosen(track) ? 2 : 1.5,
    });
    if (detail && t[0] > line.start) paintBreak(pen, map, track, line.points[0]);
    if (detail && t.at(-1) < line.end) paintBreak(pen, map, track, line.points.at(-1));
  }
  for (const stretch of state.exact?.stretches ?? []) paintSource(pen, map, stretch);
  const rank = ({ track, present }) => 2 * chosen(track) + present;
  inView.sort((a, b) => rank(a) - rank(b));
  for (const position of inView)
    paintPosition(
      pen,
      map,
      position,
      crowded && !chosen(position.track) ? 5 : 7,
      alpha(position.track),
    );
  if (state.pickTime && answer?.frame === state.frame && answer.x !== null)
    paintPin(pen, map, answer);
  const named = inView.filter(({ track }) => !crowded || chosen(track)).reverse();
  const text = ({ track, present, t }) =>
    shortened(track) + (present ? "" : ` · last seen ${ago(time - t)}`);
  paintLabels(
    pen,
    map,
    named.map((position) => ({ ...position, text: text(position) })),
  );
}

const shortened = (name) => (name.length > 32 ? `${name.slice(0, 12)}…${name.slice(-18)}` : name);

/** The track and time under a pixel: a position's mark first, or else the nearest of `among`. */
export function under(map, [px, py], positions, among) {
  const away = ({ x, y }) => Math.hypot(map.px(x) - px, map.py(y) - py);
  const mark = positions
    .filter((position) => away(position) < REACH_PX)
    .sort((a, b) => away(a) - away(b))[0];
  if (mark) return { track: mark.track, time: null };
  const [x, y] = map.metres(px, py);
  let best = { distance: REACH_PX };
  for (const { stretch, points } of among) {
    points.forEach((point, i) => {
      const on = nearestBetween(point, points[i + 1] ?? point, x, y);
      // An anchor wins over the line beside it.
      if (point.index !== undefined && away(point) - 6 < best.distance)
        best = { distance: away(point) - 6, stretch, ...point };
      if (away(on) < best.distance) best = { distance: away(on), stretch, ...on };
    });
  }
  if (!best.stretch) return null;
  return {
    track: best.stretch.track,
    time:
      best.index === undefined ? (best.t / 1000).toFixed(3) : best.stretch.exactTime(best.index),
  };
}

function nearestBetween(a, b, x, y) {
  const [dx, dy] = [b.x - a.x, b.y - a.y];
  const share = Math.min(
    Math.max(((x - a.x) * dx + (y - a.y) * dy) / (dx * dx + dy * dy) || 0, 0),
    1,
  );
  return { t: a.t + share * (b.t - a.t), x: a.x + share * dx, y: a.y + share * dy };
}

// How tracks are drawn: lines with their error band and anchors, and a mark for each position.

import { colour } from "../theme.js";
import { FONT } from "./canvas.js";

const HUES = 10;
// Labels keep off this many positions, so that a large fleet stays quick to draw.
const AVOIDED = 100;
const hues = new Map();

/**
 * The name of the track's colour in theme.css. It depends on the name alone, so it is the same in
 * every tab and for every token. Tracks that are numbered in a row get different colours.
 * @param {string} track
 */
export function hue(track) {
  if (!hues.has(track)) {
    const digit = track.search(/\d\D*$/);
    const rest =
      digit < 0 ? track : track.slice(0, digit).replace(/\d+$/, "") + track.slice(digit + 1);
    const start = [...rest].reduce((sum, char) => (sum * 31 + char.codePointAt(0)) % 1009, 0);
    hues.set(track, `track-${(start + Number(track[digit] ?? 0)) % HUES}`);
  }
  return hues.get(track);
}

function disc(pen, px, py, radius) {
  pen.moveTo(px + radius, py);
  pen.arc(px, py, radius, 0, 2 * Math.PI);
}

function stroke(pen, lineWidth, globalAlpha) {
  Object.assign(pen, { lineWidth, globalAlpha });
  pen.stroke();
}

/** A line comes from lines(). `detail` adds the band and the anchors. */
export function paintLine(
  pen,
  map,
  { stretch, points },
  { alpha = 1, detail = true, width = 1.5 } = {},
) {
  pen.strokeStyle = pen.fillStyle = colour(hue(stretch.track));
  pen.beginPath();
  for (const { x, y } of points) pen.lineTo(map.px(x), map.py(y));
  if (points.length === 1) pen.lineTo(map.px(points[0].x), map.py(points[0].y));
  const band = 2 * stretch.errorM * map.scale;
  if (detail && band > width + 1) stroke(pen, band, 0.18 * alpha);
  // A line of one pixel is several times cheaper to draw, which a whole fleet needs.
  stroke(pen, detail ? width : 1, alpha);
  if (detail) {
    pen.beginPath();
    for (const { x, y, index } of points)
      if (index !== undefined) disc(pen, map.px(x), map.py(y), width + 0.7);
    pen.fill();
  }
  pen.globalAlpha = 1;
}

/** A cross where a gap begins or ends. */
export function paintBreak(pen, map, track, { x, y }) {
  const [px, py] = [map.px(x), map.py(y)];
  pen.strokeStyle = colour(hue(track));
  pen.beginPath();
  for (const side of [-4, 4]) {
    pen.moveTo(px - 4, py - side);
    pen.lineTo(px + 4, py + side);
  }
  stroke(pen, 1.5, 1);
}

export function paintSource(pen, map, { x, y }) {
  Object.assign(pen, { fillStyle: colour("text"), globalAlpha: 0.6 });
  for (let i = 0; i < x.length; i++) pen.fillRect(map.px(x[i]) - 1, map.py(y[i]) - 1, 2, 2);
  pen.globalAlpha = 1;
}

/** A present track is a solid disc. A last-seen one is a hollow, dashed, grey ring. */
export function paintPosition(pen, map, { track, x, y, present }, radius, alpha) {
  pen.beginPath();
  disc(pen, map.px(x), map.py(y), radius);
  pen.globalAlpha = alpha;
  pen.fillStyle = colour(present ? hue(track) : "map");
  pen.strokeStyle = colour(present ? "map" : "muted");
  pen.fill();
  pen.setLineDash(present ? [] : [1.5, 3.2]);
  stroke(pen, 1.5, alpha);
  pen.setLineDash([]);
  pen.globalAlpha = 1;
}

export function paintPin(pen, map, { x, y }) {
  pen.strokeStyle = colour("text");
  pen.beginPath();
  disc(pen, map.px(x), map.py(y), 11);
  stroke(pen, 1.5, 1);
}

/**
 * Labels ({x, y, text, present}) in order of importance. One that would cover another is left out.
 * It goes on the side where it covers no other position, whose name it would seem to be.
 */
export function paintLabels(pen, map, labels) {
  const taken = [];
  const marks = labels.slice(0, AVOIDED).map(({ x, y }) => [map.px(x), map.py(y) + 4]);
  Object.assign(pen, { strokeStyle: colour("map"), lineWidth: 4 });
  for (const { x, y, text, present } of labels) {
    pen.font = `${present ? "600" : "italic"} 12px ${FONT}`;
    const width = pen.measureText(text).width;
    const [px, top] = [map.px(x), map.py(y) + 4];
    const free = (left) =>
      !taken.some((t) => Math.abs(t.top - top) < 14 && left < t.right && t.left < left + width);
    const clear = (left) =>
      !marks.some(([mx, my]) => Math.abs(my - top) < 12 && left < mx + 6 && mx - 6 < left + width);
    const sides = [px + 14, px - 14 - width].filter(
      (left) => left > 0 && left + width < map.width && free(left),
    );
    const left = sides.find(clear) ?? sides[0];
    if (left === undefined) continue;
    taken.push({ left, top, right: left + width + 6 });
    pen.fillStyle = colour(present ? "text" : "muted");
    pen.strokeText(text, left, top);
    pen.fillText(text, left, top);
  }
}

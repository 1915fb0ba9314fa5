// What lies under the tracks: the floor plan, the grid, the zones and the scale.

import { metres, number } from "../format.js";
import { colour } from "../theme.js";
import { roundStep } from "./projection.js";

export function paintPlan(pen, map, { affine: [a, b, c, d, e, f], bitmap }) {
  const { scale } = map;
  pen.save();
  pen.transform(a * scale, -b * scale, c * scale, -d * scale, map.px(e), map.py(f));
  Object.assign(pen, {
    globalAlpha: 0.5,
    // Close up, a cell of an occupancy grid keeps its edges.
    imageSmoothingEnabled: Math.hypot(a, b) * scale < 2,
    imageSmoothingQuality: "high",
    filter:
      document.documentElement.dataset.theme === "dark" ? "invert(1) hue-rotate(180deg)" : "none",
  });
  pen.drawImage(bitmap, 0, 0);
  pen.restore();
}

export function paintGrid(pen, map, { numbered = true } = {}) {
  const step = roundStep(130 / map.scale);
  const [left, top] = map.metres(0, 0);
  const [right, bottom] = map.metres(map.width, map.height);
  Object.assign(pen, { strokeStyle: colour("grid"), fillStyle: colour("faint"), lineWidth: 1 });
  pen.beginPath();
  for (let i = Math.ceil(left / step); i * step < right; i++) {
    const px = Math.round(map.px(i * step)) + 0.5;
    pen.moveTo(px, 0);
    pen.lineTo(px, map.height);
    if (numbered && px > 40) pen.fillText(number(i * step + 0, 3), px + 4, map.height - 5);
  }
  for (let i = Math.ceil(bottom / step); i * step < top; i++) {
    const py = Math.round(map.py(i * step)) + 0.5;
    pen.moveTo(0, py);
    pen.lineTo(map.width, py);
    if (numbered && py > 70 && py < map.height - 60)
      pen.fillText(number(i * step + 0, 3), 5, py - 4);
  }
  pen.stroke();
}

export function paintScale(pen, map, inset = 14) {
  const length = roundStep(Math.min(140, map.width / 3) / map.scale);
  const [right, y] = [map.width - inset, map.height - inset - 12];
  const left = right - length * map.scale;
  Object.assign(pen, {
    strokeStyle: colour("muted"),
    fillStyle: colour("muted"),
    lineWidth: 1.5,
    textAlign: "center",
  });
  pen.beginPath();
  for (const point of [
    [left, y - 5],
    [left, y],
    [right, y],
    [right, y - 5],
  ])
    pen.lineTo(...point);
  pen.stroke();
  pen.fillText(metres(length), (left + right) / 2, y - 6);
  pen.textAlign = "left";
}

/** A zone is {name, rings}, and each ring {x: [...], y: [...]}. */
function zoneOutline(map, { rings }) {
  const outline = new Path2D();
  for (const { x, y } of rings) {
    for (const i of x.keys()) outline[i ? "lineTo" : "moveTo"](map.px(x[i]), map.py(y[i]));
    outline.closePath();
  }
  return outline;
}

export function paintZone(pen, map, zone, chosen) {
  const outline = zoneOutline(map, zone);
  pen.fillStyle = colour(chosen ? "accent-wash" : "zone");
  pen.strokeStyle = colour(chosen ? "accent" : "zone-line");
  pen.lineWidth = chosen ? 1.5 : 1;
  pen.fill(outline, "evenodd");
  pen.stroke(outline);
  if (!zone.name) return;
  const { x, y } = zone.rings[0];
  const [left, right] = [Math.min(...x), Math.max(...x)].map((value) => map.px(value));
  const width = pen.measureText(zone.name).width;
  if (width > 2 * (right - left) && !chosen) return;
  pen.fillStyle = colour(chosen ? "accent" : "muted");
  pen.fillText(zone.name, (left + right - width) / 2, map.py(Math.max(...y)) - 4);
}

export const boxZone = ([x0, y0, x1, y1]) => ({
  rings: [{ x: [x0, x1, x1, x0], y: [y0, y0, y1, y1] }],
});

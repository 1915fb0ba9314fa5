// Alerts on the timeline: a triangle at each start, and a bar for as long as it lasted.

import { colour } from "../theme.js";

/** `px` places a time, and `base` is the height that the marks stand on. */
export function paintAlerts(pen, px, base, { alerts, range }) {
  pen.fillStyle = colour("alert");
  for (const { t, ended } of alerts) {
    const [start, end] = [Date.parse(t), ended ? Date.parse(ended) : range[1]];
    if (start > range[1] || end < range[0]) continue;
    const [left, right] = [Math.max(start, range[0]), Math.min(end, range[1])].map(px);
    pen.fillRect(left, base - 3, right - left, 3);
    if (start < range[0]) continue;
    pen.beginPath();
    pen.moveTo(left - 5, base);
    pen.lineTo(left, base - 11);
    pen.lineTo(left + 5, base);
    pen.fill();
  }
}

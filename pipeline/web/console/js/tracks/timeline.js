// The timeline: how many tracks were in view, the selected ones' gaps, visits, alerts and the cursor.

import { paintAlerts } from "../alerts/marks.js";
import { h } from "../dom.js";
import { DAY, HOUR, MINUTE, SECOND, wallClock, zonedTime, zoneOffset } from "../format.js";
import { layer } from "../map/canvas.js";
import { wheelFactor } from "../map/gestures.js";
import { hue } from "../map/marks.js";
import { colour } from "../theme.js";
import { throttled } from "../timing.js";
import { linksOf, shortened } from "./members.js";
import { seek, zoomRange } from "./moves.js";

const AXIS_PX = 18;
const LANES = 4;
const STEPS = [
  ...[0.1, 0.5, 1, 2, 5, 10, 30].map((n) => n * SECOND),
  ...[1, 2, 5, 10, 30].map((n) => n * MINUTE),
  ...[1, 2, 3, 6, 12].map((n) => n * HOUR),
  ...[1, 2, 7, 30, 91, 365, 1826, 7305].map((n) => n * DAY),
];

/** @param {import("./state.js").TracksState} state */
export function timeline(state, scenes, signal) {
  const { canvas, repaint } = layer((pen, width, height) => {
    const [from, to] = state.range;
    const px = (time) => ((time - from) / (to - from)) * width;
    paintPresence(pen, px, width, height - AXIS_PX, scenes.within(from, to));
    paintLanes(pen, px, state);
    paintAlerts(pen, px, height - AXIS_PX, state);
    paintAxis(pen, px, [from, to], width, height);
    canvas.parentElement.ariaBusy = String(scenes.fetching);
    canvas.parentElement.classList.toggle("following", state.live && state.tracks.length > 0);
  }, signal);
  state.watch("range paths selected visits alerts live change", repaint);
  state.watch("arrivals", throttled(150, signal, repaint));

  // A real slider brings touch and assistive technology with it. The cursor is its thumb.
  const slider = h("input", { type: "range", min: 0, step: 1, "aria-label": "Timeline" });
  slider.addEventListener("input", () => seek(state, state.range[0] + slider.valueAsNumber));
  state.watch("time range", () => {
    slider.max = String(state.range[1] - state.range[0]);
    slider.valueAsNumber = Math.round(state.time - state.range[0]);
    slider.ariaValueText = zonedTime(state.time);
  });
  const onwheel = (event) => {
    event.preventDefault();
    const [from, to] = state.range;
    zoomRange(state, wheelFactor(event), from + (event.offsetX / slider.clientWidth) * (to - from));
  };
  slider.addEventListener("wheel", onwheel, { passive: false });
  return h("div.timeline", canvas, slider);
}

function paintPresence(pen, px, width, height, scenes) {
  const counts = new Float32Array(Math.ceil(width));
  pen.fillStyle = colour("sunken");
  for (const { from, to, stretches } of scenes) {
    pen.fillRect(Math.floor(px(from)), 0, Math.ceil(px(to)) - Math.floor(px(from)), height);
    for (const { t } of stretches) {
      const [left, right] = [
        Math.max(px(Math.max(t[0], from)), 0),
        Math.min(px(Math.min(t.at(-1), to)), width),
      ];
      for (let x = Math.floor(left); x < right; x++)
        counts[x] += Math.min(right, x + 1) - Math.max(left, x);
    }
  }
  const most = Math.max(1, ...counts);
  pen.fillStyle = colour("presence");
  for (const [x, count] of counts.entries())
    if (count > 0) pen.fillRect(x, height, 1, -Math.max(2, (count / most) * height * 0.45));
}

function paintLanes(pen, px, { paths, selected, tracks, visits }) {
  const bar = (from, to, top, size) =>
    pen.fillRect(px(from), top, Math.max(px(to) - px(from), 1.5), size);
  const [lanes, links] = [shortened(tracks, selected).slice(0, LANES), linksOf(tracks)];
  const pitch = Math.min(9, 20 / lanes.length);
  lanes.forEach((name, lane) => {
    for (const track of links.get(name)?.map((member) => member.name) ?? [name]) {
      pen.fillStyle = colour(hue(track));
      for (const { t } of paths?.tracks.get(track) ?? [])
        bar(t[0], t.at(-1), 7 + lane * pitch, pitch - 2);
    }
  });
  pen.fillStyle = colour("accent");
  for (const { enter, exit } of visits) bar(Date.parse(enter), Date.parse(exit), 0, 4);
}

function paintAxis(pen, px, [from, to], width, height) {
  const step = STEPS.find((step) => (step / (to - from)) * width > 84) ?? STEPS.at(-1);
  const offset = zoneOffset(from);
  for (let wall = Math.ceil((from + offset) / step) * step; wall <= to + offset; wall += step) {
    // A day's tick stays at midnight when the clocks change.
    const time = wall - (step < DAY ? offset : zoneOffset(wall - offset));
    const end = step < SECOND ? 21 : step < MINUTE ? 19 : 16;
    const clock = wallClock(time);
    const text = clock.endsWith("00:00:00.000") ? clock.slice(0, 10) : clock.slice(11, end);
    const x = Math.round(px(time));
    pen.fillStyle = colour("line-strong");
    pen.fillRect(x, height - AXIS_PX, 1, 6);
    pen.fillStyle = colour("muted");
    if (x + pen.measureText(text).width + 4 < width) pen.fillText(text, x + 4, height - 4);
  }
}

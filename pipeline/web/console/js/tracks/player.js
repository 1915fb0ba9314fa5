// Moves the cursor: play at a speed, or follow the clock. Also the controls for both.

import { now } from "../data.js";
import { fill, h, onShortcuts, setText } from "../dom.js";
import { duration, MINUTE, SECOND, wallClock, zoneName } from "../format.js";
import { icon } from "../icons.js";
import { choice, field, iconButton, toast } from "../widgets.js";
import { extent, inFrame, LIVE_RANGE_MS } from "./fleet.js";
import { TRAILS } from "./linked.js";
import { seek, zoomRange } from "./moves.js";
import { parseTime } from "./parse.js";

// The cursor runs behind the clock, so that a track that is reporting has a point on either side.
const LIVE_DELAY_MS = 2.5 * SECOND;
const LIVE_STEP_MS = 100;
const SPEEDS = [1, 10, 60, 600];

/** @param {import("./state.js").TracksState} state */
export function player(state, scenes, signal) {
  run(state, scenes, signal);
  const togglePlay = () => {
    const atEnd = state.range[1] - state.time <= (state.range[1] - state.range[0]) / 100;
    if (state.live || state.playing) state.set({ live: false, playing: false });
    else state.set({ playing: true, pickTime: null, time: atEnd ? state.range[0] : state.time });
  };
  const toggleLive = () => {
    const end = Math.round(now());
    if (state.live) state.set({ live: false });
    else
      state.set({
        live: true,
        playing: false,
        pickTime: null,
        time: end - LIVE_DELAY_MS,
        range: [end - LIVE_RANGE_MS, end],
      });
  };
  const step = (sign) => (event) =>
    seek(state, state.time + sign * (event.shiftKey ? MINUTE : SECOND));
  onShortcuts({ " ": togglePlay, l: toggleLive, ArrowLeft: step(-1), ArrowRight: step(1) }, signal);

  const play = h("button.icon.primary", { onclick: togglePlay });
  const live = h("button.live", { onclick: toggleLive, title: "Follow live data (L)" }, "Live");
  state.watch("playing live", () => {
    const label = state.playing || state.live ? "Pause" : "Play";
    fill(play, icon(label.toLowerCase()));
    Object.assign(play, { ariaLabel: label, title: `${label} (Space)` });
    live.ariaPressed = String(state.live);
  });
  const whole = () => {
    const [from, to] = extent(inFrame(state.tracks, state.frame));
    seek(state, Math.min(Math.max(state.time, from), to), { range: [from, to] });
  };
  return h(
    "div.row.player",
    play,
    choice(
      "Speed",
      SPEEDS.map((speed) => [speed, `${speed}×`]),
      state.speed,
      (speed) => state.set({ speed: +speed }),
    ),
    timeInput(state),
    live,
    h("span.grow"),
    field(
      "Trail",
      choice(
        "Trail",
        TRAILS.map((ms) => [ms, duration(ms)]),
        state.trail,
        (ms) => state.set({ trail: +ms }),
      ),
    ),
    h(
      "div.joined",
      iconButton("minus", "Show more time", () => zoomRange(state, 1 / 3)),
      iconButton("plus", "Show less time", () => zoomRange(state, 3)),
      iconButton("span", "Show all time", whole),
    ),
  );
}

/** @param {import("./state.js").TracksState} state */
function timeInput(state) {
  const [input, zone] = [h("input.time", { spellcheck: "false" }), h("span")];
  const show = () => {
    const fine = !state.live && !state.playing && state.range[1] - state.range[0] < 10 * MINUTE;
    input.value = wallClock(state.time).slice(0, fine ? 23 : 19);
    input.ariaLabel = `Time (${zoneName(state.time)})`;
    setText(zone, zoneName(state.time));
  };
  input.addEventListener("change", () => {
    try {
      seek(state, parseTime(input.value, state.time));
    } catch (error) {
      toast(error.message, "bad");
    }
    show();
  });
  input.addEventListener("blur", show);
  state.watch("time range live playing", () => document.activeElement === input || show());
  return h("label.unit", input, zone);
}

/** @param {import("./state.js").TracksState} state */
function run(state, scenes, signal) {
  let running = false;
  let before;
  function tick(stamp) {
    running = state.live || state.playing;
    if (signal.aborted || !running) return;
    const elapsed = Math.min(stamp - (before ?? stamp), 250);
    before = stamp;
    const [from, to] = state.range;
    if (state.live) {
      const time = Math.round(now() - LIVE_DELAY_MS);
      if (Math.abs(time - state.time) >= (state.tracks.length ? LIVE_STEP_MS : SECOND))
        state.set({ time, range: [time + LIVE_DELAY_MS - (to - from), time + LIVE_DELAY_MS] });
    } else if (scenes.at(state.time)) {
      const time = Math.min(state.time + elapsed * state.speed, to);
      state.set({ time, playing: time < to });
    }
    requestAnimationFrame(tick);
  }
  state.watch("live playing", () => {
    if (running) return;
    [running, before] = [true, undefined];
    requestAnimationFrame(tick);
  });
}

// The changes of state that several parts of the page make.

import { areJoined } from "../map/site.js";
import { extent, opening } from "./fleet.js";

/** What changes with the frame. A view, a box and a zone mean nothing in another one. */
export const changeFrame = (frame) => ({ frame, view: null, fitting: true, box: null, zone: null });

/** Stops, and puts the cursor at `time`. The range moves only if it doesn't hold that time. */
export function seek(state, time, also = {}) {
  const [from, to] = state.range;
  const range =
    time < from || time > to
      ? [time - (to - from) / 2, time + (to - from) / 2].map(Math.round)
      : state.range;
  state.set({ time, range, live: false, playing: false, pickTime: null, ...also });
}

/** Shows a track at a time, such as a search hit or a visit. */
export function jump(state, name, time, also = {}) {
  const { frames = [state.frame] } = state.tracks.find((track) => track.name === name) ?? {};
  const own = also.frame ?? (frames.includes(state.frame) ? state.frame : frames[0]);
  const frame = areJoined(own, state.frame) ? state.frame : own;
  const outside = time < state.range[0] || time > state.range[1];
  seek(state, time, {
    ...(outside &&
      opening(
        state.tracks.filter((track) => track.name === name),
        time,
      )),
    ...(frame !== state.frame && changeFrame(frame)),
    selected: state.selected.includes(name) ? state.selected : [name],
    pick: name,
    reveal: {},
    ...also,
    frame,
  });
}

/** A click in the list: select the track, and go to its data if the timeline has none of it. */
export function choose(state, track, adding) {
  const { selected, range, frame } = state;
  if (selected.includes(track.name) && (adding || selected.length === 1)) {
    return state.set({
      selected: selected.filter((name) => name !== track.name),
      pick: null,
      pickTime: null,
    });
  }
  const chosen = {
    selected: [...(adding ? selected : []), track.name],
    pick: track.name,
    pickTime: null,
    reveal: {},
  };
  const [first, last] = extent([track]);
  if (!track.frames.includes(frame) || last < range[0] || first > range[1])
    return jump(state, track.name, last, chosen);
  return state.live || state.time >= track.first
    ? state.set(chosen)
    : seek(state, track.first, chosen);
}

export function zoomRange(state, factor, around = state.time) {
  const [from, to] = state.range;
  const ratio = Math.min(Math.max((to - from) / factor, 1000), 3e12) / (to - from);
  const range = [from, to].map((edge) => Math.round(around + (edge - around) * ratio));
  state.set({ range, time: Math.min(Math.max(state.time, range[0]), range[1]) });
}

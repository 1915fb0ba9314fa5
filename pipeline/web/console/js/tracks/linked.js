// The part of the Tracks page's state that the link restores.

import { iso, MINUTE } from "../format.js";
import { shortened } from "./members.js";

export const LINKED =
  "frame time live range view fitting trail selected pick pickTime source box zone meeting words";
export const TRAILS = [MINUTE / 6, MINUTE, 5 * MINUTE, 15 * MINUTE];

function numbers(text, length) {
  const values = (text ?? "").split(",").map((part) => (part.trim() ? Number(part) : NaN));
  return values.length === length && values.every(Number.isFinite) ? values : null;
}

/** @param {URLSearchParams} query */
export function fromLink(query) {
  const time = (name) => {
    const ms = Date.parse(query.get(name));
    return Number.isNaN(ms) ? null : ms;
  };
  const [x, y, span] = numbers(query.get("view"), 3) ?? [];
  const [[track, other], [within]] = [query.getAll("meet"), numbers(query.get("within"), 1) ?? []];
  return {
    frame: query.get("frame"),
    time: time("t"),
    live: query.has("live"),
    range: time("from") !== null && time("from") < time("to") ? [time("from"), time("to")] : null,
    view: span > 0 ? { x, y, span } : null,
    trail: TRAILS.find((ms) => ms === Number(query.get("trail")) * 1000) ?? MINUTE,
    selected: query.getAll("track"),
    pick: query.get("pick"),
    pickTime: query.get("at"),
    source: query.has("source"),
    box: numbers(query.get("box"), 4),
    zone: query.get("zone"),
    meeting: track && other && within >= 0 ? { track, other, within } : null,
    words: query.get("q") ?? "",
  };
}

/** @param {import("./state.js").TracksState} state */
export function toLink(state) {
  const { view, range, live } = state;
  return {
    frame: state.frame,
    t: !live && state.time !== null && iso(state.time),
    live: live && 1,
    from: !live && range && iso(range[0]),
    to: !live && range && iso(range[1]),
    // A live map that is fitting itself should do so wherever the link is opened.
    view:
      !(live && state.fitting) &&
      view &&
      [view.x, view.y, view.span].map((value) => +value.toFixed(3)).join(),
    trail: state.trail !== MINUTE && state.trail / 1000,
    track: shortened(state.tracks, state.selected),
    pick: state.pick,
    at: state.pickTime,
    source: state.source && 1,
    box: state.box?.join(),
    zone: state.zone,
    meet: state.meeting && [state.meeting.track, state.meeting.other],
    within: state.meeting?.within,
    q: state.words,
  };
}

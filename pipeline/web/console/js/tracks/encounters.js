// When tracks came close to each other during the timeline's range.

import { get, subscribe } from "../data.js";
import { fill, fillChanged, h, setText } from "../dom.js";
import {
  atOrAfter,
  bound,
  count,
  dateTime,
  exactTime,
  iso,
  MINUTE,
  metres,
  number,
} from "../format.js";
import { throttled } from "../timing.js";
import { badge, failure, field, iconButton, loading } from "../widgets.js";
import { jump } from "./moves.js";
import { onDataChange } from "./state.js";

/** @typedef {import("./state.js").TracksState} TracksState */

const MOST = 500;
const GAPS_LISTED = 50;

/**
 * Opens and closes the panel.
 * @param {TracksState} state
 */
export function encountersButton(state) {
  const open = () => ({ track: state.selected[0] ?? "*", other: "*", within: 1 });
  const onclick = () => state.set({ meeting: state.meeting ? null : open() });
  const button = h("button", { onclick, title: "Find when tracks came close" }, "Encounters");
  state.watch("meeting", () => (button.ariaPressed = String(Boolean(state.meeting))));
  return button;
}

/** @param {TracksState} state */
export function encountersPanel(state, signal) {
  const close = iconButton("close", "Close the encounters", () => state.set({ meeting: null }));
  const results = h("div.stack");
  const element = h(
    "section.panel.stack.encounters",
    { "aria-label": "Encounters" },
    h("header.row", h("h2.grow", "Encounters"), close),
    questionForm(state),
    results,
  );
  let [list, questions] = [encounterList(state), 0];
  const refresh = subscribe(signal, {
    async load() {
      const [{ meeting, frame, range }, question] = [state, questions];
      if (!meeting) return { question };
      const { track, other, within } = meeting;
      // The range is in whole milliseconds, and a track's last position may lie just past it.
      const asked = { track, other, frame, from: iso(range[0]), to: iso(range[1] + 1) };
      const [found, gaps] = await Promise.all([
        get("encounters", { ...asked, within_m: within, limit: MOST + 1 }),
        get("encounters/unobserved", { ...asked, to: iso(range[1]) }),
      ]);
      return { question, range, within, found, gaps };
    },
    show({ range, within, found, gaps }) {
      if (found) fillChanged(results, list({ range, within, found, gaps }));
    },
    fail: (error) => fill(results, failure(error, refresh)),
    everyMs: MINUTE,
  });
  state.watch("meeting frame", () => {
    element.hidden = !state.meeting;
    [list, questions] = [encounterList(state), questions + 1];
    fill(results, loading("Finding encounters…"));
    refresh();
  });
  const [soon, whileLive] = [300, 5000].map((ms) => throttled(ms, signal, refresh));
  state.watch("range", () => state.meeting && (state.live ? whileLive : soon)());
  onDataChange(state, signal, async () => state.live || refresh());
  return element;
}

/** @param {TracksState} state */
function questionForm(state) {
  const [track, other] = [0, 1].map(() =>
    h("input", { required: true, maxlength: 256, placeholder: "robot-*" }),
  );
  const within = h("input", { required: true, type: "number", min: 0, max: 1e9, step: "any" });
  state.watch("meeting", () => {
    if (!state.meeting) return;
    [track.value, other.value] = [state.meeting.track, state.meeting.other];
    within.valueAsNumber = state.meeting.within;
  });
  function onsubmit(event) {
    event.preventDefault();
    state.set({
      meeting: { track: track.value, other: other.value, within: within.valueAsNumber },
    });
  }
  return h(
    "form",
    { onsubmit },
    field("Tracks", track),
    field("And", other),
    field("Within (m)", within),
    h("button.primary", "Find"),
  );
}

/** Gives the function that updates the list. Rows stay in place, so a click or focus isn't lost. */
function encounterList(state) {
  const [total, period, cut, unplaced] = [h("strong"), h("p.hint"), h("p.hint"), h("p.hint")];
  const list = h("ul.rows", { "aria-label": "Encounters found" });
  const [summary, silences] = [h("summary"), h("ul.hint")];
  const unobserved = h("details", summary, silences);
  const parts = [h("div", total, period, cut, unplaced, unobserved), list];
  let rows = new Map();
  return ({ range, within, found, gaps }) => {
    rows = new Map(
      found.slice(0, MOST).map((encounter) => {
        const key = JSON.stringify([encounter.track, encounter.other, encounter.earliest]);
        const row = rows.get(key) ?? encounterRow(state, list);
        row.update(encounter, within);
        return [key, row];
      }),
    );
    fillChanged(
      list,
      [...rows.values()].map(({ element }) => element),
    );
    const more = found.length > MOST;
    setText(total, rows.size ? `${more ? "The first " : ""}${count(rows.size, "encounter")}` : "");
    if (!rows.size) setText(total, "No encounters while both were observed");
    setText(period, range.map(dateTime).join(" to "));
    setText(cut, more ? "Zoom the timeline, or choose fewer tracks, for the others." : "");
    const absent = gaps.filter(({ from, to }) => !from && !to).map(({ track }) => track);
    setText(unplaced, absent.length ? `Not compared in this frame: ${listed(absent)}.` : "");
    const unseen = gaps.filter(({ from, to }) => from || to);
    unobserved.hidden = !unseen.length;
    setText(summary, `Can't rule out ${count(unseen.length, "unobserved period")}`);
    fill(
      silences,
      unseen.slice(0, GAPS_LISTED).map(silence),
      unseen.length > GAPS_LISTED && h("li", `And ${number(unseen.length - GAPS_LISTED)} more`),
    );
    return parts;
  };
}

const listed = (names) =>
  names.slice(0, 5).join(", ") + (names.length > 5 ? ` and ${number(names.length - 5)} more` : "");

function silence({ track, from, to }) {
  const [start, end] = [from, to].map((time) => time && dateTime(Date.parse(time)));
  const when = start && end ? `${start} to ${end}` : start ? `after ${start}` : `before ${end}`;
  return h("li", h("bdi", track), `: ${when}`);
}

function encounterRow(state, list) {
  const [names, when, speeds] = [h("span.name"), h("small.when"), h("small.when")];
  const sureness = h("span");
  let shown;
  function onclick() {
    const { track, other, frame, closest, x, y } = shown;
    list.querySelector("[aria-current]")?.removeAttribute("aria-current");
    button.ariaCurrent = "true";
    jump(state, track, atOrAfter(closest), {
      frame,
      selected: [track, other],
      pickTime: closest,
      view: { x, y, span: Math.max(12, 6 * shown.distance_m) },
      fitting: false,
    });
    // The position has opened below, and left this panel less room.
    button.scrollIntoView({ block: "nearest" });
  }
  const button = h("button.item", { onclick }, h("span.grow", names, when, speeds), sureness);
  function update(encounter, within) {
    if (!shown) fill(names, h("bdi", encounter.track), " and ", h("bdi", encounter.other));
    shown = encounter;
    const { earliest, latest, closest, distance_m, error_m, certain, transforms } = encounter;
    button.title =
      `No earlier than ${exactTime(earliest)}, no later than ${exactTime(latest)}` +
      (transforms.length ? `. Placed by ${transforms.join(", ")}` : "");
    setText(when, dateTime(Date.parse(closest)));
    const moving = [encounter.speed_m_per_s, encounter.other_speed_m_per_s]
      .map((speed) => (speed === null ? "unknown" : number(speed, 1)))
      .join(" and ");
    const error = error_m ? ` ± ${bound(error_m)}` : "";
    setText(speeds, `${metres(distance_m)}${error} · ${moving} m/s`);
    const word = certain ? "certain" : distance_m <= within ? "likely" : "possible";
    if (sureness.textContent !== word) fill(sureness, badge(word, certain ? "good" : "warn"));
  }
  return { element: h("li", button), update };
}

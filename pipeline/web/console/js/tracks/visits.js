// Who was in a box or a zone during the timeline's range.

import { get, subscribe } from "../data.js";
import { fill, fillChanged, h, setText } from "../dom.js";
import { atOrAfter, count, dateTime, duration, exactTime, iso, MINUTE } from "../format.js";
import { throttled } from "../timing.js";
import { badge, failure, iconButton, loading } from "../widgets.js";
import { areaControls } from "./area.js";
import { jump } from "./moves.js";
import { onDataChange } from "./state.js";

const PAGE = 100;

/** @param {import("./state.js").TracksState} state */
export function visitsPanel(state, session, signal) {
  const close = iconButton("close", "Close the visits", () =>
    state.set({ box: null, zone: null, boxing: false }),
  );
  const results = h("div.stack");
  const element = h(
    "section.panel.stack",
    { "aria-label": "Visits" },
    h("header.row", h("h2.grow", "Visits"), close),
    areaControls(state, session),
    results,
  );
  let [list, areas] = [visitList(state), 0];
  const refresh = subscribe(signal, {
    async load() {
      const [{ box, zone, frame, range, drawing }, question] = [state, areas];
      if (drawing || !(box || zone)) return { question };
      const [from, to] = range.map(iso);
      const visits = await get("visits", { box: box?.join(), zone, frame, from, to });
      return { question, range, visits };
    },
    show({ range, visits }) {
      state.set({ visits: visits ?? [] });
      if (visits) fillChanged(results, list(visits, range));
      else fill(results, h("p.hint", "Drag a box on the map, or choose a zone."));
    },
    fail(error) {
      state.set({ visits: [] });
      fill(results, failure(error, refresh));
    },
    everyMs: MINUTE,
  });
  // Opening the panel in the middle of a drag would move the map under the pointer.
  state.watch("box zone boxing drawing", () => {
    if (!state.drawing) element.hidden = !(state.box || state.zone || state.boxing);
  });
  state.watch("box zone frame drawing", () => {
    [list, areas] = [visitList(state), areas + 1];
    fill(results, loading("Finding visits…"));
    refresh();
  });
  const [soon, whileLive] = [150, 1500].map((ms) => throttled(ms, signal, refresh));
  state.watch("range zones", () => (state.box || state.zone) && (state.live ? whileLive : soon)());
  onDataChange(state, signal, async () => state.live || refresh());
  return element;
}

/** Gives the function that updates the list. Rows stay in place, so a click or focus isn't lost. */
function visitList(state) {
  const [total, period, list] = [h("strong"), h("p.hint"), h("ul.rows")];
  const heading = h("div", total, period);
  const hint = h("p.hint", "Draw a larger box, or show more time.");
  const more = h("button", { onclick: () => drawRows(length + PAGE) }, "Show more");
  let [rows, all, length] = [new Map(), [], PAGE];

  function drawRows(wanted) {
    length = wanted;
    rows = new Map(
      all.slice(0, length).map((visit) => {
        const key = JSON.stringify([visit.track, visit.enter]);
        const row = rows.get(key) ?? visitRow(state, list, visit);
        row.update(visit);
        return [key, row];
      }),
    );
    fillChanged(
      list,
      [...rows.values()].map(({ element }) => element),
    );
    more.hidden = all.length <= length;
  }
  return (visits, range) => {
    const [from, to] = range;
    all = visits;
    drawRows(length);
    const tracks = count(new Set(visits.map(({ track }) => track)).size, "track");
    setText(total, visits.length ? `${count(visits.length, "visit")} by ${tracks}` : "No visits");
    setText(period, `${dateTime(from)} to ${dateTime(to)}`);
    return visits.length ? [heading, list, more] : [heading, hint];
  };
}

function visitRow(state, list, { track, enter }) {
  const [when, sureness] = [h("small.when"), h("span")];
  function onclick() {
    list.querySelector("[aria-current]")?.removeAttribute("aria-current");
    button.ariaCurrent = "true";
    jump(state, track, atOrAfter(enter));
    // The position has opened below, and left this panel less room.
    button.scrollIntoView({ block: "nearest" });
  }
  const button = h(
    "button.item",
    { onclick },
    h("span.grow", h("bdi.name", track), when),
    sureness,
  );
  function update({ exit, earliest, latest, certain, inside_s }) {
    const [from, to] = [enter, exit].map(Date.parse);
    button.title = `No earlier than ${exactTime(earliest)}, no later than ${exactTime(latest)}`;
    setText(when, `${dateTime(from)} · ${duration(to - from)}`);
    const word = certain ? "certain" : inside_s > 0 ? "likely" : "near miss";
    if (sureness.textContent !== word) fill(sureness, badge(word, certain ? "good" : "warn"));
  }
  return { element: h("li", button), update };
}

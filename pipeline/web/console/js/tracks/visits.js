// Who was in a box or a zone during the timeline's range, and saving a box as a zone.

import { get, post, remove } from "../data.js";
import { fill, h } from "../dom.js";
import { atOrAfter, count, dateTime, duration, iso } from "../format.js";
import { fetchZones } from "../map/zones.js";
import { throttled } from "../timing.js";
import { badge, choice, confirmed, field, iconButton, reporting, slot, toast } from "../widgets.js";
import { numbers } from "./linked.js";
import { jump } from "./moves.js";
import { zonesHere } from "./picture.js";

const PAGE = 100;

export function visitsPanel(state, session, signal) {
  const close = iconButton("close", "Close the visits", () =>
    state.set({ box: null, zone: null, boxing: false }),
  );
  const [zones, upkeep, results] = [h("div"), h("div.stack"), h("div.stack")];
  const element = h(
    "section.panel.stack",
    { "aria-label": "Visits" },
    h("header.row", h("h2.grow", "Visits"), close),
    zones,
    boxInput(state),
    upkeep,
    results,
  );
  const show = slot(results);

  async function find() {
    const { box, zone, frame, range } = state;
    const visits =
      box || zone
        ? await get("visits", {
            box: box?.join(),
            zone,
            frame,
            from: iso(range[0]),
            to: iso(range[1]),
          })
        : [];
    if (box === state.box && zone === state.zone) state.set({ visits });
    return box || zone
      ? listed(state, visits, range)
      : h("p.hint", "Drag a box on the map, or choose a zone.");
  }
  // Opening the panel in the middle of a drag would move the map under the pointer.
  state.watch("box zone boxing drawing", () => {
    if (!state.drawing) element.hidden = !(state.box || state.zone || state.boxing);
  });
  const update = throttled(150, signal, () => state.drawing || show(find, "Finding visits…"));
  state.watch("box zone drawing", update);
  state.watch("range", () => !state.live && (state.box || state.zone) && update());
  state.watch("zones zone frame", () => {
    const options = [["", "None"], ...zonesHere(state).map(({ name }) => [name, name])];
    const change = (zone) => state.set({ zone: zone || null, box: null, boxing: !zone });
    const focused = zones.contains(document.activeElement);
    fill(
      zones,
      options.length > 1 && field("Zone", choice("Zone", options, state.zone ?? "", change)),
    );
    if (focused) zones.querySelector("select")?.focus();
  });
  if (session.can("operate") && session.tracks.includes("*")) {
    state.watch("box zone", () =>
      fill(upkeep, state.box ? zoneSaver(state) : state.zone && zoneRemover(state)),
    );
  }
  return element;
}

function boxInput(state) {
  const input = h("input", { placeholder: "x0, y0, x1, y1" });
  input.addEventListener("change", () => {
    const [x0, y0, x1, y1] = numbers(input.value, 4) ?? [];
    if (x0 === undefined) toast("Give four numbers in metres: x0, y0, x1, y1.", "bad");
    else
      state.set({
        box: [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)],
        zone: null,
        boxing: false,
      });
  });
  state.watch("box", () => (input.value = state.box?.join(", ") ?? ""));
  return h("div", field("Box", input));
}

function zoneSaver(state) {
  const input = h("input.grow", {
    "aria-label": "Zone name",
    placeholder: "Zone name",
    required: true,
    maxlength: 100,
  });
  async function save() {
    const name = input.value.trim();
    const taken = zonesHere(state).some((zone) => zone.name === name);
    if (
      taken &&
      !(await confirmed(`Replace the zone “${name}”?`, "Its outline becomes this box.", "Replace"))
    )
      return;
    await post("zones", { name, frame: state.frame, box: state.box });
    state.set({ zones: await fetchZones(), zone: name, box: null });
    toast(`Saved the zone “${name}”.`);
  }
  return h("form.row", { onsubmit: reporting(save) }, input, h("button", "Save as zone"));
}

function zoneRemover(state) {
  async function drop() {
    const { zone: name, frame } = state;
    if (
      !(await confirmed(
        `Remove the zone “${name}”?`,
        "Captions stop naming it. No position changes.",
        "Remove",
      ))
    )
      return;
    await remove("zones", { name, frame });
    state.set({ zones: await fetchZones(), zone: null, boxing: true });
  }
  return h("div", h("button.danger", { onclick: reporting(drop) }, "Remove zone"));
}

function listed(state, visits, [from, to]) {
  const period = h("p.hint", `${dateTime(from)} to ${dateTime(to)}`);
  if (!visits.length)
    return h(
      "div",
      h("strong", "No visits"),
      period,
      h("p.hint", "Draw a larger box, or show more time."),
    );
  const list = h("ul.rows");
  const more = h("button", { onclick: extend }, "Show more");
  function extend() {
    list.append(
      ...visits
        .slice(list.children.length, list.children.length + PAGE)
        .map((visit) => visitRow(state, visit)),
    );
    more.hidden = list.children.length === visits.length;
  }
  extend();
  const tracks = new Set(visits.map(({ track }) => track)).size;
  return [
    h("div", h("strong", `${count(visits.length, "visit")} by ${count(tracks, "track")}`), period),
    list,
    more,
  ];
}

function visitRow(state, { track, enter, exit, earliest, latest, certain, inside_s }) {
  const title = `No earlier than ${earliest}, no later than ${latest}`;
  const when = `${dateTime(Date.parse(enter))} · ${duration(Date.parse(exit) - Date.parse(enter))}`;
  const onclick = () => jump(state, track, atOrAfter(enter));
  const sureness = certain
    ? badge("certain", "good")
    : badge(inside_s > 0 ? "likely" : "near miss", "warn");
  return h(
    "li",
    h(
      "button.item",
      { onclick, title },
      h("span.grow", h("bdi.name", track), h("small", when)),
      sureness,
    ),
  );
}

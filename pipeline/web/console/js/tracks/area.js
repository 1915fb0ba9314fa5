// Choosing the area whose visits are listed, and saving or removing it as a zone.

import { post, remove } from "../data.js";
import { fill, h } from "../dom.js";
import { zonesHere } from "../map/site.js";
import { fetchZones } from "../map/zones.js";
import { choice, confirmed, field, reporting, toast } from "../widgets.js";
import { parseBox } from "./parse.js";

/** @typedef {import("./state.js").TracksState} TracksState */

/**
 * @param {TracksState} state
 * @param {import("../data.js").Session} session
 */
export function areaControls(state, session) {
  const upkeep = h("div.stack");
  if (session.can("operate") && session.tracks.includes("*")) {
    state.watch("box zone", () =>
      fill(upkeep, state.box ? zoneSaver(state) : state.zone && zoneRemover(state)),
    );
  }
  return [zoneChoice(state), boxInput(state), upkeep];
}

/** @param {TracksState} state */
function zoneChoice(state) {
  const element = h("div");
  state.watch("zones zone frame", () => {
    const options = [["", "None"], ...zonesHere(state).map(({ name }) => [name, name])];
    const change = (zone) => state.set({ zone: zone || null, box: null, boxing: !zone });
    const focused = element.contains(document.activeElement);
    element.hidden = options.length === 1;
    fill(element, field("Zone", choice("Zone", options, state.zone ?? "", change)));
    if (focused) element.querySelector("select").focus();
  });
  return element;
}

/** @param {TracksState} state */
function boxInput(state) {
  const input = h("input", { placeholder: "x0, y0, x1, y1" });
  const show = () => (input.value = state.box?.join(", ") ?? "");
  input.addEventListener("change", () => {
    try {
      state.set({ box: parseBox(input.value), zone: null, boxing: false });
    } catch (error) {
      toast(error.message, "bad");
      // Else the list and “Save as zone” would be of a box that is not the one shown.
      const typed = input.value;
      state.set({ box: null, zone: null, boxing: true });
      input.value = typed;
    }
  });
  state.watch("box", show);
  return h("div", field("Box", input));
}

/** @param {TracksState} state */
function zoneSaver(state) {
  const { frame, box } = state;
  const input = h("input.grow", {
    "aria-label": "Zone name",
    placeholder: "Zone name",
    required: true,
    maxlength: 100,
  });
  const button = h("button", "Save as zone");
  async function save(name) {
    try {
      await post("zones", { name, frame, box, replace: false });
    } catch (error) {
      if (error.code !== "stale") throw error;
      const detail = "This frame has a zone of that name. Its outline would become this box.";
      if (!(await confirmed(`Replace the zone “${name}”?`, detail, "Replace"))) return;
      await post("zones", { name, frame, box });
    }
    const zones = await fetchZones();
    state.set({ zones, ...(state.box === box && { zone: name, box: null }) });
    toast(`Saved the zone “${name}”.`);
  }
  const onsubmit = reporting(() => {
    button.disabled = true;
    return save(input.value.trim()).finally(() => (button.disabled = false));
  });
  return h("form.row", { onsubmit }, input, button);
}

/** @param {TracksState} state */
function zoneRemover(state) {
  const name = state.zone;
  async function drop() {
    const { frame } = zonesHere(state).find((zone) => zone.name === name) ?? state;
    const detail = "Captions stop naming it. No position changes.";
    if (!(await confirmed(`Remove the zone “${name}”?`, detail, "Remove"))) return;
    await remove("zones", { name, frame });
    state.set({ zone: null, boxing: true });
  }
  return h("div", h("button.danger", { onclick: reporting(drop) }, "Remove zone"));
}

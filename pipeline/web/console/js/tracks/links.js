// Links above the list of tracks, and the dialog in which an operator makes and undoes them.

import { get, post, remove } from "../data.js";
import { fill, fillChanged, h, setText } from "../dom.js";
import { count, dateTime, iso, MINUTE, metres, number } from "../format.js";
import { badge, confirmed, field, iconButton, loading, panel, showDialog } from "../widgets.js";
import { linksOf, memberAt } from "./members.js";
import { choose } from "./moves.js";

/** @typedef {import("./state.js").TracksState} TracksState */

const SHOWN = 50;

/** @param {TracksState} state */
export function linkList(state) {
  const [heading, list] = [h("h2"), h("ul.rows", { "aria-label": "Links" })];
  const element = h("div", h("header.caption", heading), list);
  let rows = new Map();
  state.watch("tracks words selected", () => {
    const words = state.words.trim().toLowerCase();
    const links = [...linksOf(state.tracks)].filter(([name]) => name.toLowerCase().includes(words));
    const shown = links.sort(([a], [b]) => a.localeCompare(b)).slice(0, SHOWN);
    rows = new Map(shown.map(([name]) => [name, rows.get(name) ?? linkRow(state, name)]));
    for (const [name, members] of shown) rows.get(name).update(members);
    fillChanged(
      list,
      [...rows.values()].map((row) => row.element),
    );
    setText(heading, `${links.length > SHOWN ? `${SHOWN} of ` : ""}${count(links.length, "link")}`);
    element.hidden = !links.length;
  });
  return element;
}

/** @param {TracksState} state */
function linkRow(state, link) {
  const detail = h("small");
  let members = [];
  function onclick() {
    const pressed = button.ariaPressed === "true";
    state.set({ selected: [], pick: null, pickTime: null });
    if (pressed) return;
    choose(state, memberAt(members, state.time), false);
    state.set({ selected: members.map(({ name }) => name) });
  }
  const words = h("span.grow", h("bdi.name", link), detail);
  const button = h("button.item", { onclick, title: link }, words);
  function update(current) {
    members = current;
    const selected = new Set(state.selected);
    button.ariaPressed = String(members.every(({ name }) => selected.has(name)));
    setText(detail, count(members.length, "track"));
  }
  return { element: h("li", button), update };
}

/**
 * @param {TracksState} state
 * @param {AbortSignal} pageSignal
 */
export function openLinks(state, pageSignal) {
  const closing = new AbortController();
  const [links, suggestions, outcome] = [h("div"), h("div"), h("div.stack", { role: "status" })];
  const close = iconButton("close", "Close the links", () => dialog.close());
  const dialog = h(
    "dialog.rules",
    { "aria-label": "Links" },
    h("header.row", h("h2.grow", "Links"), close),
  );

  /** Shows what `action` gives, or its failure. */
  async function run(button, action) {
    button.disabled = true;
    fill(outcome, loading("Working…"));
    fill(outcome, await action().catch((error) => h("p.problem", error.message)));
    button.disabled = false;
    outcome.scrollIntoView({ block: "nearest" });
  }
  const form = linkForm(state, run);
  const listing = (label, rows, none) =>
    rows.length ? h("ul.stack", { "aria-label": label }, rows) : h("p.hint", none);
  panel(links, closing.signal, {
    load: () => get("links"),
    draw: (found) =>
      listing(
        "Links",
        found.map((link) => undoRow(link, run)),
        "No tracks are linked.",
      ),
  });
  const [from, to] = state.range;
  panel(suggestions, closing.signal, {
    load: () => get("links/suggestions", { from: iso(from - 1), to: iso(to + 1) }),
    draw: (found) => [
      listing(
        "Suggestions",
        found.slice(0, SHOWN).map((pair) => suggestionRow(pair, form.offer)),
        "No track starts soon after another ends nearby.",
      ),
      found.length > SHOWN && h("p.hint", `The first ${SHOWN} of ${number(found.length)}.`),
    ],
    everyMs: MINUTE,
  });
  dialog.append(links, h("h3", "Suggested in the period shown"), suggestions);
  dialog.append(form.element, outcome);
  showDialog(dialog, closing, pageSignal);
}

function undoRow({ name, members }, run) {
  async function undo() {
    const detail = "Its tracks stay as they are. Tokens that saw them through it no longer do.";
    if (!(await confirmed(`Undo the link “${name}”?`, detail, "Undo"))) return null;
    await remove("links", { track: name });
    return h("p", `Undid the link “${name}”.`);
  }
  const button = h("button.danger", { onclick: () => run(button, undo) }, "Undo");
  const more = members.length > SHOWN && ` and ${number(members.length - SHOWN)} more`;
  const listed = h("p.hint", members.slice(0, SHOWN).join(", "), more);
  return h("li.row", h("div.grow", h("strong", h("bdi", name)), listed), button);
}

function suggestionRow({ track, other, ended, gap_s, distance_m, ambiguous, rivals }, offer) {
  const step = `${number(gap_s, 1)} s later and ${metres(distance_m)} away`;
  const words = h(
    "div.grow",
    h("strong", h("bdi", track), " then ", h("bdi", other)),
    h("p.hint", `${dateTime(Date.parse(ended))}, ${step}.`),
    rivals.length > 0 && h("p.hint", `Also fits ${rivals.join(", ")}.`),
  );
  const use = h("button", { onclick: () => offer([track, other]) }, "Use");
  return h("li.row", words, ambiguous && badge("Ambiguous", "warn"), use);
}

/** @param {TracksState} state */
function linkForm(state, run) {
  const name = h("input", { required: true, maxlength: 200 });
  const tracks = h("textarea", {
    rows: 3,
    required: true,
    placeholder: "A name or pattern a line",
  });
  const add = h("button.primary", "Link");

  /** Tracks of which one is linked already are offered to its link. */
  function offer(names) {
    tracks.value = names.join("\n");
    name.value = state.tracks.find((each) => each.link && names.includes(each.name))?.link ?? "";
    name.focus();
  }
  async function link() {
    const lines = tracks.value.split("\n").map((line) => line.trim());
    const made = await post("links", { name: name.value.trim(), tracks: lines.filter(Boolean) });
    return [
      h("p", `“${made.name}” links ${count(made.members.length, "track")}.`),
      made.warnings.map((warning) => h("p.callout", warning)),
    ];
  }
  function onsubmit(event) {
    event.preventDefault();
    run(add, link);
  }
  offer(state.selected);
  const element = h(
    "form.stack",
    { onsubmit, "aria-label": "New link" },
    h("h3", "Link tracks"),
    field("Name", name),
    field("Tracks", tracks),
    h("div.row.end", add),
  );
  return { element, offer };
}

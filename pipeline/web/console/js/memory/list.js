// A robot's notes by layer, narrowed by words or to those in doubt.

import { get } from "../data.js";
import { fill, h } from "../dom.js";
import { number, SECOND } from "../format.js";
import { throttled } from "../timing.js";
import { choice, field, panel, searchInput } from "../widgets.js";
import { LAYERS, marks } from "./note.js";
import { robotRoute } from "./routes.js";

const LISTED = 300;
const FOUND = 100;
const FETCHED = 20_000;
const ALWAYS_LISTED = ["global", "task-family", "task-specific"];
export const FILTERS = {
  "": ["All notes", () => true],
  contradicted: ["Contradicted", (note) => note.contradictions > 0 && !note.retracted],
  retracted: ["Retracted", (note) => note.retracted],
};

export function noteList(state, { session, signal }, open) {
  const operates = session.can("operate");
  const [list, robots] = [h("div.scrolls"), h("div")];

  async function load() {
    const [text, only] = [state.words.trim(), state.only];
    const limit = text ? FOUND : FETCHED;
    const route = `${robotRoute(state.robot)}/${text ? "search" : "notes"}`;
    const notes = await get(route, { text, limit, retracted: operates });
    const cut = notes.length === limit && limit;
    return { text, only, cut, notes: notes.filter(FILTERS[only][1]) };
  }

  function row(note) {
    const { path, title, applies_when } = note;
    const button = h(
      "button.item",
      { value: path, "aria-current": path === state.path, onclick: () => open({ note: path }) },
      h("span.grow", h("span.text", title || path), h("small", applies_when || path)),
      h("span.marks", marks(note)),
    );
    return h("li", button);
  }

  function section(title, notes) {
    const rest = notes.length - LISTED;
    return h(
      "section",
      { "aria-label": title },
      h("header.row.caption", h("h2.grow", title), number(notes.length)),
      h("ul.rows", notes.slice(0, LISTED).map(row)),
      rest > 0 && h("p.hint", `${number(rest)} more. Search to find them.`),
      !notes.length && h("p.hint", "Nothing published."),
    );
  }

  function draw({ text, only, cut, notes }) {
    const groups = Map.groupBy(notes, ({ layer, retracted }) => (retracted ? "retracted" : layer));
    const narrowed = text || only;
    const shown = Object.entries({ ...LAYERS, retracted: "Retracted" }).filter(
      ([key]) => groups.has(key) || (!narrowed && ALWAYS_LISTED.includes(key)),
    );
    const none = text ? `No ${only} note has these words. Try others.` : `No note is ${only}.`;
    return [
      !shown.length && h("p.hint", none),
      shown.map(([key, title]) => section(title, groups.get(key) ?? [])),
      cut && h("p.hint", `Only the first ${number(cut)} were looked at. Search more narrowly.`),
    ];
  }

  const ask = panel(list, signal, { load, draw, everyMs: 10 * SECOND });
  state.watch("robot only", () => ask("Loading…"));
  state.watch("words", throttled(100, signal, ask));
  state.watch("path", () => {
    for (const button of list.querySelectorAll("button"))
      button.ariaCurrent = String(button.value === state.path);
  });
  state.watch("robots", () => {
    const names = state.robots.map((name) => [name, name]);
    const pick = (robot) => open({ robot, note: null });
    fill(robots, field("Robot", choice("Robot", names, state.robot, pick)));
  });
  const filters = Object.entries(FILTERS)
    .filter(([key]) => operates || key !== "retracted")
    .map(([key, [label]]) => [key, label]);
  const filter = choice("Show", filters, state.only, (only) => state.set({ only }));
  return h(
    "aside.side",
    { "aria-label": "Notes" },
    h("div.search", robots, field("Show", filter), searchInput("Search notes", state, signal)),
    list,
  );
}

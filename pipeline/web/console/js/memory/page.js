// The Memory page: one robot's published notes by layer, and the chosen note.

import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { number } from "../format.js";
import { writeLink } from "../link.js";
import { State } from "../state.js";
import { throttled } from "../timing.js";
import { choice, empty, field, loading, searchInput, slot } from "../widgets.js";
import { recentDecisions } from "./history.js";
import { LAYERS, confidenceBadge, noteView, robotRoute } from "./note.js";

const LISTED = 300;

export async function memoryPage(element, { session, query, signal }) {
  fill(element, loading("Loading the memory…"));
  const robots = (await get("robots")).map(({ robot }) => robot);
  if (!robots.length) {
    return fill(
      element,
      empty(
        "No robot has a memory yet",
        "Approve a draft in the inbox, or bring a corpus in with ",
        h("code", "trackseal memory import"),
        ".",
      ),
    );
  }
  const robot = robots.includes(query.get("robot")) ? query.get("robot") : robots[0];
  const state = new State({
    robot,
    note: query.get("note"),
    words: query.get("q") ?? "",
    changes: 0,
  });
  state.watch(
    "robot note words",
    throttled(100, signal, () =>
      writeLink("memory", { robot: state.robot, note: state.note, q: state.words }),
    ),
  );

  const pane = h("div.scrolls.grow", { tabindex: 0 });
  const show = slot(pane);
  const unchosen = async () =>
    session.can("operate")
      ? recentDecisions(state)
      : empty(
          "Choose a note",
          "These are the lessons and recipes that this robot's planners read.",
        );
  state.watch("robot note changes", () =>
    show(() => (state.note ? noteView(state, session) : unchosen()), "Loading…"),
  );
  fill(element, index(state, robots, signal), h("section.pane", { "aria-label": "Note" }, pane));
}

function index(state, robots, signal) {
  const search = searchInput("Search notes", state, signal);
  const robot = choice(
    "Robot",
    robots.map((name) => [name, name]),
    state.robot,
    (robot) => state.set({ robot, note: null }),
  );
  const list = h("div.scrolls");
  const show = slot(list);
  const buttons = new Map();

  function row(note) {
    const text = h(
      "span.grow",
      h("span.text", note.title || note.path),
      h("small", note.applies_when || note.path.split("/").at(-1)),
    );
    const button = h(
      "button.item",
      { "aria-current": note.path === state.note, onclick: () => state.set({ note: note.path }) },
      text,
      confidenceBadge(note),
    );
    buttons.set(note.path, button);
    return h("li", button);
  }

  async function layers() {
    const words = state.words.trim();
    const notes = await get(
      `${robotRoute(state.robot)}/${words ? "search" : "notes"}`,
      words ? { text: words, limit: 100 } : { limit: 20_000 },
    );
    const byLayer = Map.groupBy(notes, ({ layer }) => layer);
    buttons.clear();
    if (words && !notes.length) return h("p.hint", "No note has these words. Try others.");
    return Object.entries(LAYERS).map(([layer, title]) => {
      const some = byLayer.get(layer) ?? [];
      if (!some.length && (words || layer === "root")) return null;
      const hint =
        some.length > LISTED
          ? `${number(some.length - LISTED)} more. Search to find them.`
          : !some.length && "Nothing published.";
      const heading = h("header.row.caption", h("h2.grow", title), number(some.length));
      return h(
        "section",
        { "aria-label": title },
        heading,
        h("ul.rows", some.slice(0, LISTED).map(row)),
        h("p.hint", hint),
      );
    });
  }
  state.watch(
    "robot words changes",
    throttled(100, signal, () => show(layers)),
  );
  state.watch("note", () =>
    buttons.forEach((button, path) => (button.ariaCurrent = path === state.note)),
  );
  return h(
    "aside.side",
    { "aria-label": "Notes" },
    h("div.search", field("Robot", robot), search),
    list,
  );
}

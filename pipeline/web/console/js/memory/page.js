// The Memory page: one robot's notes, and the chosen one.

import { get, subscribe } from "../data.js";
import { fill, h } from "../dom.js";
import { href, writeLink } from "../link.js";
import { State } from "../state.js";
import { throttled } from "../timing.js";
import { empty, failure, loading, panel } from "../widgets.js";
import { recentDecisions } from "./history.js";
import { FILTERS, noteList } from "./list.js";
import { loadNote, noteView } from "./note.js";
import { retractionForm } from "./retraction.js";
import { robotRoute } from "./routes.js";

/** @param {import("../main.js").Visit} visit */
export function memoryPage(element, visit) {
  const { session, query, signal } = visit;
  const only = query.get("only");
  const allowed = Object.hasOwn(FILTERS, only) && (only !== "retracted" || session.can("operate"));
  // `note` is the path or id that was asked for, and `path` that of the note on screen.
  const state = new State({
    robots: [],
    robot: query.get("robot"),
    note: query.get("note"),
    path: null,
    retractable: null,
    words: query.get("q") ?? "",
    only: allowed ? only : "",
  });
  fill(element, loading("Loading the memory…"));
  subscribe(signal, {
    load: async () => (await get("robots")).map(({ robot }) => robot),
    show(robots) {
      if (state.robots.length) return state.set({ robots });
      if (!robots.length) return fill(element, noMemory());
      // A note of the same name is another note under another robot.
      if (state.robot && !robots.includes(state.robot)) state.set({ robot: null, note: null });
      state.set({ robots, robot: state.robot || robots[0] });
      fill(element, browser(state, visit));
    },
    fail: (error) => state.robots.length || fill(element, failure(error)),
  });
}

function browser(state, visit) {
  const { session, signal } = visit;
  const view = () => ({ robot: state.robot, note: state.note, q: state.words, only: state.only });
  const saveView = () => writeLink("memory", view());
  state.watch("words only", throttled(100, signal, saveView));

  /** Each note and robot gets an entry in the history, so that Back returns to the last. */
  function open(changes) {
    if (Object.keys(changes).every((key) => state[key] === changes[key])) return;
    saveView();
    history.pushState(null, "", location.href);
    state.set(changes);
    saveView();
  }

  function link(note) {
    function onclick(event) {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      open({ note });
    }
    return h("a", { href: href("memory", { robot: state.robot, note }), onclick });
  }

  function load() {
    if (state.note) return loadNote(state.robot, state.note, session);
    return session.can("operate") && get(`${robotRoute(state.robot)}/decisions`, { limit: 30 });
  }

  function draw(loaded) {
    if (!loaded)
      return empty("Choose a note", "These are the lessons and recipes that planners read.");
    if (Array.isArray(loaded)) return recentDecisions(state.robot, loaded, link);
    const { name, note, revisions } = loaded;
    state.set({ path: note?.path ?? name, retractable: revisions && note?.revision ? note : null });
    return noteView(loaded, link);
  }

  const content = h("div.content");
  const pane = h("div.scrolls.grow", { tabindex: 0 }, content, retractionForm(state));
  const ask = panel(content, signal, { load, draw });
  state.watch("robot note", () => {
    state.set({ path: state.note, retractable: null });
    ask("Loading…");
  });
  return [noteList(state, visit, open), h("section.pane", { "aria-label": "Note" }, pane)];
}

function noMemory() {
  return empty(
    "No robot has a memory yet",
    "Approve a draft in the inbox, or bring a corpus in with ",
    h("code", "trackseal memory import"),
    ".",
  );
}

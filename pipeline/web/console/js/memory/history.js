// Who decided what, when and why: for one note, and lately for a robot.

import { get } from "../api.js";
import { h } from "../dom.js";
import { dateTime } from "../format.js";
import { badge, empty } from "../widgets.js";

const DONE = {
  approve: "approved",
  edit: "edited",
  reject: "rejected a draft",
  agrees: "found that a draft agrees",
  replaces: "replaced the text",
  contradicts: "recorded a contradiction",
  retract: "retracted",
  import: "imported",
};
const LINKS = 6;

function entry({ actor, t, via, reason }, what, ...more) {
  const when = [t && `${dateTime(Date.parse(t))} UTC`, via === "auto-merge" && "auto-merge"]
    .filter(Boolean)
    .join(" · ");
  return h(
    "li",
    h("div", h("strong", actor), " ", what),
    h("small", when),
    reason && h("blockquote", reason),
    more,
  );
}

export function historyOf(revisions) {
  const entries = revisions.map((each) => {
    const cells = each.drafts.map(({ cell }) => cell).join(", ");
    const text =
      each.text !== null &&
      each.action !== "reject" &&
      h(
        "details",
        h("summary", `Revision ${each.revision}`, each.confidence && `, ${each.confidence}`),
        h("pre", each.text),
      );
    return entry(each, `${DONE[each.action] ?? each.action}${cells && ` (${cells})`}`, text);
  });
  return h(
    "section.card",
    { "aria-label": "History" },
    h("h2", "History"),
    h("ol.history", entries),
  );
}

export async function recentDecisions(state) {
  const decisions = await get(`robots/${encodeURIComponent(state.robot)}/decisions`, { limit: 30 });
  if (!decisions.length)
    return empty("Nothing is decided yet", "This robot's drafts are waiting in the inbox.");
  const link = (path, effect) =>
    h(
      "div",
      h("button.link", { onclick: () => state.set({ note: path }) }, path),
      " ",
      badge(effect),
    );
  const entries = decisions.map((each) => {
    const effects = new Map([
      ...Object.keys(each.changed).map((path) => [path, "changed"]),
      ...each.results.map(({ path, effect }) => [path, effect]),
    ]);
    const verdicts = each.verdicts.map(({ cell, solved, source }) =>
      h(
        "div",
        `${cell}: ${source === "claim" ? "reported " : ""}${solved ? "solved" : "not solved"}`,
      ),
    );
    const links = [...effects].slice(0, LINKS).map(([path, effect]) => link(path, effect));
    const rest = effects.size > LINKS && h("small", `and ${effects.size - LINKS} more`);
    return entry(
      each,
      each.refusal ? `was refused: ${each.message}` : "decided",
      verdicts,
      links,
      rest,
    );
  });
  return h(
    "article.stack",
    h("h1", `Recent decisions for ${state.robot}`),
    h("section.card", h("ol.history", entries)),
  );
}

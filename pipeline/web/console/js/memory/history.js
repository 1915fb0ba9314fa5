// Who decided what, when and why: for one note, and lately for a robot.

import { fill, h } from "../dom.js";
import { zonedTime } from "../format.js";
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
  undo: "took a decision back",
};
const LINES = 6;

function entry({ actor, t, via, reason, undone_by }, what, ...more) {
  const when = [t && zonedTime(Date.parse(t)), via === "auto-merge" && "auto-merge"];
  return h(
    "li",
    h("div", h("strong", actor), " ", what, " ", undone_by !== null && badge("taken back", "warn")),
    h("small", when.filter(Boolean).join(" · ")),
    reason && h("blockquote", reason),
    more,
  );
}

const hasText = ({ text, action }) => text !== null && action !== "reject";
const bodyOf = ({ text }) => text.replace(/^---\r?\n.*?\n---/s, "").trim();

/** Agreeing may come with new words, which only the revision before it shows. */
function rewords(revisions, index) {
  const each = revisions[index];
  if (each.action !== "agrees" || !hasText(each)) return false;
  const before = revisions.find((other, at) => at > index && hasText(other));
  return before !== undefined && bodyOf(before) !== bodyOf(each);
}

/** @param {any[]} revisions Newest first. */
export function historyOf(revisions) {
  const entries = revisions.map((each, index) => {
    const cells = each.drafts.map(({ cell }) => cell).join(", ");
    const ended = each.solved_runs + each.failed_runs > 0;
    const runs = ended && `, ${each.solved_runs} solved, ${each.failed_runs} failed`;
    const text =
      hasText(each) &&
      h(
        "details",
        h("summary", `Revision ${each.revision}`, each.confidence && `, ${each.confidence}`, runs),
        h("pre", each.text),
      );
    const done = rewords(revisions, index)
      ? "reworded it and kept the evidence"
      : (DONE[each.action] ?? each.action);
    return entry(each, `${done}${cells && ` (${cells})`}`, text);
  });
  return h(
    "section.card",
    { "aria-label": "History" },
    h("h2", "History"),
    h("ol.history", entries),
  );
}

/** @param {(path: string) => HTMLElement} link An empty link to a note. */
export function recentDecisions(robot, decisions, link) {
  if (!decisions.length)
    return empty("Nothing is decided yet", "This robot's drafts are waiting in the inbox.");
  const entries = decisions.map((each) => {
    const verdicts = each.verdicts.map(({ cell, solved, source }) =>
      h(
        "div",
        `${cell}: ${source === "claim" ? "reported " : ""}${solved ? "solved" : "not solved"}`,
      ),
    );
    const lines = effectsOf(each, link);
    const rest = lines.length > LINES && h("small", `and ${lines.length - LINES} more`);
    const what = each.undoes ? "took a decision back" : "decided";
    const said = each.refusal ? `was refused: ${each.message}` : what;
    return entry(each, said, verdicts, lines.slice(0, LINES), rest);
  });
  return h(
    "article.stack",
    h("h1", `Recent decisions for ${robot}`),
    h("section.card", h("ol.history", entries)),
  );
}

/** A line for each draft or, with no drafts, for each file. Waiting is a draft's, not its note's. */
function effectsOf({ results, changed, via, undoes }, link) {
  const named = (path) => fill(link(path), path);
  if (!results.length) {
    const effect = undoes ? "put back as it was" : via === "import" ? "imported" : "retracted";
    return Object.keys(changed).map((path) => h("div", named(path), " ", badge(effect)));
  }
  const { decided = [], waiting = [] } = Object.groupBy(results, ({ effect }) =>
    effect === "held" ? "waiting" : "decided",
  );
  return [
    ...decided.map(({ path, cell, effect }) =>
      h("div", named(path), " ", badge(effect), " ", h("small", `from ${cell}`)),
    ),
    ...waiting.map(({ path, cell }) =>
      h("div.hint", `A draft from ${cell} for ${path} was left in the inbox.`),
    ),
  ];
}

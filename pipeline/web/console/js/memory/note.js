// One note: its text and its history.

import { get } from "../data.js";
import { h } from "../dom.js";
import { count, zonedTime } from "../format.js";
import { markdown } from "../markdown.js";
import { badge } from "../widgets.js";
import { historyOf } from "./history.js";
import { orNull, robotRoute } from "./routes.js";

export const LAYERS = {
  root: "Top level",
  global: "Global",
  "task-family": "Task family",
  "task-specific": "Task-specific",
  task_card: "Task cards",
  flash: "Flash plans",
};
const TONES = { verified: "good", probable: "accent" };
const INDEX_MARKER = /^<!-- generated index \w+: write above this line -->$/m;

/** How far a note can be trusted. */
export function marks({ confidence, contradictions, retracted, solved_runs, failed_runs }) {
  if (retracted) return [badge("retracted", "bad")];
  const tone = Object.hasOwn(TONES, confidence) ? TONES[confidence] : "plain";
  const mostlyFailed = failed_runs > solved_runs;
  return [
    confidence && badge(confidence, mostlyFailed ? "plain" : tone),
    solved_runs + failed_runs > 0 &&
      badge(`${solved_runs} solved, ${failed_runs} failed`, mostlyFailed ? "warn" : "plain"),
    contradictions > 0 && badge("contradicted", "warn"),
  ];
}

/** Confidence counts cells, however their runs ended. */
export function sentBy({ solved_runs, failed_runs }, cells) {
  const unknown = cells - solved_runs - failed_runs;
  const rest = unknown > 0 ? `, ${unknown} with no known outcome` : "";
  return `Runs that sent it: ${solved_runs} solved, ${failed_runs} failed${rest}.`;
}

/** `name` is a path or an id. Only operators get `revisions`. */
export async function loadNote(robot, name, session) {
  const read = (kind) => get(`${robotRoute(robot)}/${kind}/${encodeURIComponent(name)}`);
  const [note, revisions] = await Promise.all([
    read("notes").catch(orNull),
    session.can("operate") ? read("history").catch(orNull) : null,
  ]);
  return { name, note, revisions };
}

/** `link(name)` gives an empty link to a note. */
export function noteView({ name, note, revisions }, link) {
  return h(
    "article.stack",
    note ? published(note, link) : unpublished(name, revisions ?? []),
    revisions?.length > 0 && historyOf(revisions),
  );
}

function published(note, link) {
  const { path, title, layer, kind, cells, revision, changed, applies_when, text, body } = note;
  const about = [
    LAYERS[layer],
    kind,
    cells > 0 && count(cells, "cell"),
    revision > 0 && `revision ${revision}`,
    changed && zonedTime(Date.parse(changed)),
  ];
  const linkFrom = ({ file = "", id = "" }) => link(id || resolved(file, path));
  return [
    h(
      "header",
      h("div.row.wraps", h("h1", title || path), marks(note)),
      h("p.hint", about.filter(Boolean).join(" · ")),
    ),
    note.contradictions > 0 &&
      h(
        "p.callout",
        `Contradicted by ${count(note.contradictions, "cell")}. It is still published.`,
      ),
    cells > 0 && h("p.hint", sentBy(note, cells)),
    applies_when && h("p", h("strong", "Applies when: "), applies_when),
    path.endsWith(".md")
      ? [
          h("div.card", markdown(prose(body, title), linkFrom)),
          h("details", h("summary", `The whole file, ${path}`), h("pre", text)),
        ]
      : h("section.text", h("h2", path), h("pre", text)),
  ];
}

/** Without a first heading that only repeats the title. */
function prose(body, title) {
  const text = body.replace(INDEX_MARKER, "");
  const [heading, words] = text.match(/^\s*# +(.+)/) ?? [];
  return words?.trim() === title ? text.slice(heading.length) : text;
}

/** The path that a link in the note at `from` leads to. */
function resolved(file, from) {
  const parts = from.split("/").slice(0, -1);
  for (const part of file.split("/")) {
    if (part === "..") parts.pop();
    else if (part !== ".") parts.push(part);
  }
  return parts.join("/");
}

function unpublished(name, revisions) {
  const at = revisions.findIndex(({ action }) => action === "retract");
  if (at < 0)
    return [h("h1", name), h("p.callout", "This note is not published, so no planner reads it.")];
  const { actor, reason } = revisions[at];
  const last = revisions.slice(at).find(({ text }) => text !== null);
  return [
    h("div.row.wraps", h("h1", name), badge("retracted", "bad")),
    h("p.callout", `Retracted by ${actor}, so no planner reads it: ${reason}`),
    last &&
      h("section.text", h("h2", `As it was at revision ${last.revision}`), h("pre", last.text)),
  ];
}

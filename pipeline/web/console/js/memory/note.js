// One note: its text, its history, and its retraction.

import { get, post } from "../api.js";
import { h } from "../dom.js";
import { count, dateTime } from "../format.js";
import { markdown } from "../markdown.js";
import { badge, confirmed, reporting, toast } from "../widgets.js";
import { historyOf } from "./history.js";

export const LAYERS = {
  global: "Global",
  "task-family": "Task family",
  "task-specific": "Task-specific",
  root: "Index",
};
const TONES = { verified: "good", probable: "accent" };

export const robotRoute = (robot) => `robots/${encodeURIComponent(robot)}`;
export const confidenceBadge = ({ confidence }) =>
  confidence && badge(confidence, Object.hasOwn(TONES, confidence) ? TONES[confidence] : "plain");

export async function noteView(state, session) {
  const [route, path] = [robotRoute(state.robot), encodeURIComponent(state.note)];
  const orNull = (error) => (error.code === "not_found" ? null : Promise.reject(error));
  const [note, revisions] = await Promise.all([
    get(`${route}/notes/${path}`).catch(orNull),
    session.can("operate") ? get(`${route}/history/${path}`).catch(orNull) : null,
  ]);
  return h(
    "article.stack",
    note
      ? published(note)
      : [
          h("h1", state.note),
          h("p.callout", "This note is not published, so no planner reads it."),
        ],
    revisions?.length > 0 && historyOf(revisions),
    note && revisions && retraction(state, note),
  );
}

function published(note) {
  const { path, title, layer, kind, cells, revision, changed, applies_when, text, body } = note;
  const about = [
    LAYERS[layer],
    kind,
    cells > 0 && count(cells, "cell"),
    revision > 0 && `revision ${revision}`,
    changed && `${dateTime(Date.parse(changed))} UTC`,
  ];
  return [
    h(
      "header",
      h("div.row", h("h1", title || path), confidenceBadge(note)),
      h("p.hint", about.filter(Boolean).join(" · ")),
    ),
    applies_when && h("p", h("strong", "Applies when: "), applies_when),
    path.endsWith(".md")
      ? h("div.card", markdown(body))
      : h("section.text", h("h2", path), h("pre", text)),
    path.endsWith(".md") && h("details", h("summary", `The whole file, ${path}`), h("pre", text)),
  ];
}

function retraction(state, { path, revision }) {
  const reason = h("input.grow", {
    "aria-label": "Reason for retracting",
    placeholder: "Why should planners stop reading it?",
    required: true,
    maxlength: 2000,
  });
  async function retract() {
    if (
      !(await confirmed(
        "Retract this note?",
        `Planners stop reading ${path}. Its history stays.`,
        "Retract",
      ))
    )
      return;
    await post(`${robotRoute(state.robot)}/retractions`, {
      note: path,
      revision,
      reason: reason.value,
    });
    toast("The note is retracted.");
    state.set({ changes: state.changes + 1 });
  }
  return h("form.row", { onsubmit: reporting(retract) }, reason, h("button.danger", "Retract"));
}

// One draft: what it says beside what is published, its evidence, and the tracks that it cites.

import { get } from "../api.js";
import { h } from "../dom.js";
import { dateTime } from "../format.js";
import { href } from "../link.js";
import { badge, slot, table } from "../widgets.js";
import { citedTracks } from "./cited.js";
import { compare } from "./diff.js";
import { isRun, standingBadge } from "./queue.js";
import { keepTyped, typed } from "./typed.js";

export function reviewOf(state, signal) {
  const { review } = state;
  const { robot, cell, path, model, attempt } = review;
  const waiting = review.state === "pending";
  const origin = [
    robot,
    cell,
    attempt !== null && `attempt ${attempt}`,
    model,
    `${dateTime(Date.parse(review.submitted))} UTC`,
  ];
  const more = h("div.stack");
  if (review.tracks.length || isRun(review))
    slot(more)(() => inFull(review, signal), "Checking the evidence…");
  return h(
    "article.stack",
    h(
      "header",
      h("div.row", h("h1", review.title), waiting ? standingBadge(review) : badge(review.state)),
      h("p.hint", origin.filter(Boolean).join(" · ")),
    ),
    h(
      "p",
      waiting ? sentence(review.explanation) : "This draft is no longer waiting.",
      " ",
      review.revision > 0 &&
        h("a", { href: href("memory", { robot, note: path }) }, "See the note's history"),
    ),
    isRun(review) && h("p", verdictText(review)),
    texts(review),
    review.declared && evidence(review),
    more,
    !isRun(review) && h("details", h("summary", "The draft's whole file"), h("pre", review.text)),
  );
}

const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;

function verdictText({ solved, claimed }) {
  const word = (value) => (value ? "solved" : "not solved");
  if (solved !== null) return ["Verdict: ", h("strong", word(solved)), "."];
  return (
    claimed !== null && [
      "The environment reported ",
      h("strong", word(claimed)),
      ", but only an operator's verdict counts for this robot.",
    ]
  );
}

/** Without the evidence, which always differs and has its own table. */
function wording(text) {
  const [, front, body] = text.match(/^\ufeff?---\r?\n([^]*?)\n---\r?\n([^]*)$/) ?? [];
  if (front === undefined) return text.trim();
  const entries = front
    .split(/\n(?=[^\s-])/)
    .filter((entry) => !/^(id|evidence|confidence):/.test(entry));
  return `${entries.join("\n")}\n\n${body.trim()}`;
}

function texts(review) {
  const side = (title, content) =>
    h("section.text", { "aria-label": title }, h("h2", title), content);
  const published = review.published_text === null ? null : wording(review.published_text);
  const [before, after] =
    published === null ? [null, wording(review.text)] : compare(published, wording(review.text));
  const { text } = typed(review.id);
  const editor = h("textarea", {
    "aria-label": "Edited draft",
    rows: 16,
    oninput: () => keepTyped(review.id, { text: editor.value }),
  });
  editor.value = text ?? "";
  return h(
    "div.texts",
    before && side(`Published, revision ${review.revision}`, h("pre", before)),
    text === undefined
      ? side(isRun(review) ? "Audit" : "Draft", h("pre", after))
      : side("Your edit", editor),
  );
}

function evidence({ declared, published, cell }) {
  const names = {
    cells: "Cells",
    attempts: "Attempts",
    solved_seeds: "Solved seeds",
    failed_seeds: "Failed seeds",
    contradicted_by: "Contradicted by",
    confidence: "Confidence",
  };
  const sides = [published, declared].filter(Boolean);
  const rows = Object.entries(names).map(([key, name]) => [
    name,
    ...sides.map((side) => [side[key]].flat().join(", ")),
  ]);
  const overclaims =
    declared.cells.some((other) => other !== cell) || declared.confidence !== "single-shot";
  return h(
    "section.card",
    h("h2", "Evidence"),
    table(
      ["", ...(published ? ["Published"] : []), "The draft claims"],
      rows.filter((row) => row.slice(1).some(Boolean)),
    ),
    overclaims &&
      h(
        "p.hint",
        `Only ${cell} is credited, and confidence is computed: the draft's own claims count for nothing.`,
      ),
  );
}

async function inFull(review, signal) {
  const full = await get(`robots/${encodeURIComponent(review.robot)}/drafts/${review.id}`);
  const card = (title, text) => h("section.text", h("h2", title), h("pre", text));
  return [
    full.recipe && card("Recipe", full.recipe),
    full.recipe &&
      full.published_text !== null &&
      card("Changes to the published pair", full.diff || "None."),
    full.tracks.length > 0 && (await citedTracks(full.tracks, signal)),
  ];
}

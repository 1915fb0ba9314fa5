// One draft: what it says beside what is published, its evidence, and the tracks that it cites.

import { fill, h } from "../dom.js";
import { MINUTE, zonedTime } from "../format.js";
import { href } from "../link.js";
import { sentBy } from "../memory/note.js";
import { badge, loading, panel, table } from "../widgets.js";
import { citedTracks, loadCited } from "./cited.js";
import { compare } from "./diff.js";
import { fetchReview } from "./inbox.js";
import { isRun, standingBadge } from "./queue.js";
import { typed } from "./typed.js";

/** @param {import("./inbox.js").Inbox} inbox */
export function reviewOf(inbox, signal) {
  const { review } = inbox.state;
  const { robot, cell, path, model, attempt } = review;
  const waiting = review.state === "pending";
  const origin = [
    robot,
    cell,
    attempt !== null && `attempt ${attempt}`,
    model,
    zonedTime(Date.parse(review.submitted)),
  ];
  const more = h("div.stack");
  if (review.tracks.length || isRun(review)) fill(more, loading("Checking the evidence…"));
  const [load, draw] = [() => loadRest(review), (rest) => restOf(rest, signal)];
  panel(more, signal, { load, draw, everyMs: MINUTE });
  return h(
    "article.stack",
    h(
      "header",
      h(
        "div.row.wraps",
        h("h1", review.title),
        waiting ? standingBadge(review) : badge(review.state),
      ),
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
    texts(review, (text) => inbox.edit(text)),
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
  const [, front, body] = text.match(/^\ufeff?---\r?\n(.*?)\n---\r?\n(.*)$/s) ?? [];
  if (front === undefined) return text.trim();
  const entries = front
    .split(/\n(?=[^\s-])/)
    .filter((entry) => !/^(id|evidence|confidence):/.test(entry));
  return `${entries.join("\n")}\n\n${body.trim()}`;
}

function texts(review, edit) {
  const side = (title, content) =>
    h("section.text", { "aria-label": title }, h("h2", title), content);
  const published = review.published_text === null ? null : wording(review.published_text);
  const [before, after] =
    published === null ? [null, wording(review.text)] : compare(published, wording(review.text));
  const { text } = typed(review.id);
  const editor = h("textarea", {
    "aria-label": "Edited draft",
    rows: 16,
    oninput: () => edit(editor.value),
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

/** What a listing leaves out. */
async function loadRest({ robot, id }) {
  const review = await fetchReview(robot, id);
  const { recipe, diff, published_text, tracks } = review;
  const cited = tracks.length > 0 && (await loadCited(tracks));
  const changes = recipe && published_text !== null && (diff || "None.");
  return { recipe, changes, cited, runs: isRun(review) ? "" : runsText(review) };
}

function runsText(review) {
  const { solved, claimed, reported, published } = review;
  const outcome = solved ?? claimed ?? reported;
  const word = solved === null && claimed === null ? ", its planner says" : "";
  return [
    outcome !== null && `This cell's run ${outcome ? "was solved" : "failed"}${word}.`,
    published && `The published note is ${published.confidence}.`,
    published && sentBy(review, published.cells.length),
  ]
    .filter(Boolean)
    .join(" ");
}

function restOf({ recipe, changes, cited, runs }, signal) {
  const card = (title, text) => h("section.text", h("h2", title), h("pre", text));
  return [
    runs && h("p", runs),
    recipe && card("Recipe", recipe),
    changes && card("Changes to the published pair", changes),
    cited && citedTracks(cited, signal),
  ];
}

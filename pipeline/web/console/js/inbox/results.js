// What an offer would do, asked of the server and put into words. No merge rule is repeated here.

import { ask } from "../data.js";
import { count } from "../format.js";
import { robotRoute } from "../memory/routes.js";

/**
 * @typedef {object} Result
 * @property {string} text
 * @property {boolean} [loses] Evidence would be dropped.
 * @property {boolean} [stale] Something has changed since it was shown.
 * @property {boolean} [barred] It can't be done as it stands.
 */

/**
 * @param {import("./offers.js").Offer} offer
 * @returns {Promise<Result>}
 */
export async function resultOf(offer) {
  const refusal = (error) =>
    [400, 404, 409, 413].includes(error.status) ? { error } : Promise.reject(error);
  const replies = await Promise.all(
    offer.requests.map(({ robot, body }) =>
      ask(`${robotRoute(robot)}/decisions/preview`, body).catch(refusal),
    ),
  );
  const errors = replies.flatMap(({ error }) => error ?? []);
  const barring = errors.find(({ code }) => code !== "stale");
  if (barring) return { text: barring.message, barred: true };

  const results = replies.flatMap((reply) => reply.results ?? []);
  const changes = replies.flatMap((reply) => reply.changes ?? []);
  const paths = new Map(offer.drafts.map(({ id, path }) => [id, path]));
  const moved = results.filter(({ draft, path }) => paths.get(draft) !== path);
  const unseen = moved.find(({ effect }) => effect !== "published");
  if (unseen) {
    const text = `The edit's id names ${unseen.path}, another published note. Change the id.`;
    return { text, barred: true };
  }
  const notes = changes.filter(({ path }) => path.endsWith(".md"));
  const edits = offer.requests.flatMap(({ body }) => body.drafts).filter((each) => "text" in each);
  const several = offer.drafts.length > 1;
  const held = results.filter(({ effect }) => effect === "held");
  const sentences = [
    offer.partial && !several && `For “${offer.drafts[0].title}” from ${offer.drafts[0].cell}:`,
    { solved: "Records a success.", unsolved: "Records a failure." }[offer.action],
    several
      ? effectCounts(results, { edits: edits.length, future: true })
      : results.map((one) => effectOn(one, notes[0])),
    moved.map(({ path }) => `It goes to ${path}.`),
    several ? noteCounts(notes) : notes.map(standing),
    held.length > 0 && `${several ? "Held" : "It stays in the inbox"}: ${held[0].message}.`,
    lostEvidence(notes),
    errors.length > 0 && `${results.length ? "The rest is out" : "Out"} of date.`,
  ];
  const text = sentences.flat().filter(Boolean).join(" ");
  return { text, loses: notes.some(lostCells), stale: errors.length > 0 };
}

function effectOn({ effect, path }, note) {
  const what = path.endsWith(".md") ? "the note" : "the audit and recipe";
  const words = note?.reworded ? "Rewords the note" : "Keeps the note's text";
  return {
    published: `Publishes ${what}.`,
    replaced: `Replaces ${what}.`,
    credited: `${words} and credits this cell.`,
    contradicted: "Keeps the note's text and marks it as contradicted.",
    unchanged: "Changes nothing that is published.",
    rejected: "Turns the draft down. Its planner reads the reason.",
  }[effect];
}

function standing({ before, after }) {
  if (!after) return "";
  const now = `${after.confidence}, on ${count(after.cells.length, "cell")}`;
  if (!before) return `It will be ${now}.`;
  return before.confidence === after.confidence
    ? `It stays ${now}.`
    : `It goes from ${before.confidence} to ${now}.`;
}

/** These two effects are on the note, and would read as if they were on the draft. */
const OF_DRAFT = {
  replaced: "published in place of what was there",
  contradicted: "recorded as contradicting",
};

/** Such as "2 drafts published, 1 draft held." */
export function effectCounts(results, { edits = 0, future = false } = {}) {
  const parts = [...Map.groupBy(results, ({ effect }) => effect)].map(
    ([effect, some]) =>
      `${count(some.length, "draft")} ${future ? "will be " : ""}${OF_DRAFT[effect] ?? effect}`,
  );
  return parts.length ? `${parts.join(", ")}${edits ? `; ${edits} with your edit` : ""}.` : "";
}

function noteCounts(notes) {
  const moves = Map.groupBy(notes, ({ before, after, reworded }) => {
    const from =
      before && before.confidence !== after?.confidence ? `${before.confidence} to ` : "";
    return `${reworded ? "reworded, " : ""}${from}${after?.confidence}`;
  });
  return [...moves].map(([move, some]) => `${count(some.length, "note")}: ${move}.`);
}

const lostCells = ({ before, after }) =>
  before?.cells.filter((cell) => !after?.cells.includes(cell)).length ?? 0;

function lostEvidence(notes) {
  const lost = notes.reduce((sum, note) => sum + lostCells(note), 0);
  return lost > 0 && `The evidence of ${count(lost, "cell")} is dropped.`;
}

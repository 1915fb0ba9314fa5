// What can be done with the drafts on screen. An offer holds the very requests that its button
// sends, and its result is the server's preview of those requests.

import { isRun } from "./queue.js";
import { editOf, typed } from "./typed.js";

/** Action: label and key. */
export const ACTIONS = {
  solved: ["Solved: publish", "s"],
  unsolved: ["Not solved", "n"],
  approve: ["Approve", "a"],
  agrees: ["Agrees", "g"],
  replaces: ["Replaces", "p"],
  contradicts: ["Contradicts", "c"],
  edit: ["Edit", "e"],
  reject: ["Reject", "r"],
};

/**
 * @typedef {object} Offer
 * @property {string} action
 * @property {string} label
 * @property {any[]} drafts
 * @property {boolean} [partial] It applies to only some of the selected drafts.
 * @property {{robot: string, body: {drafts: any[], verdicts: any[]}}[]} requests
 *   Each robot has its own memory, so it takes a decision of its own.
 */

export const isEditing = ({ review, ticked }) =>
  !ticked.size && review !== null && typed(review.id).text !== undefined;

/** Opening the editor decides nothing, so it is no offer. @returns {Offer[]} */
export function offersFor(state) {
  const { review, ticked } = state;
  if (ticked.size) return selectionOffers([...ticked.values()]);
  if (!review) return [];
  if (isEditing(state)) {
    const labels = { edit: "Publish edit", agrees: "Reword and keep the evidence" };
    return Object.entries(labels)
      .filter(([action]) => action in review.actions)
      .map(([action, label]) => offer(action, label, [review], () => typed(review.id).text));
  }
  return actionsFor(review).map((action) => offer(action, labelOf(action, [review]), [review]));
}

function selectionOffers(selected) {
  return Object.keys(ACTIONS).flatMap((action) => {
    // A contradiction publishes no words, so it would drop an edit.
    const drafts = selected.filter(
      (draft) =>
        actionsFor(draft).includes(action) &&
        (action !== "contradicts" || editOf(draft) === undefined),
    );
    const label = `${labelOf(action, drafts)} ${drafts.length}`;
    const partial = drafts.length < selected.length;
    return drafts.length ? [{ ...offer(action, label, drafts, editOf), partial }] : [];
  });
}

function actionsFor(draft) {
  const judged = isRun(draft) && draft.state === "pending";
  const verdicts =
    !judged || draft.solved ? [] : draft.solved === null ? ["solved", "unsolved"] : ["solved"];
  return [...verdicts, ...Object.keys(draft.actions).filter((action) => action !== "edit")];
}

function labelOf(action, drafts) {
  const taken = drafts.some(({ published_text }) => published_text !== null);
  return action === "solved" && taken ? "Solved" : ACTIONS[action][0];
}

/** @param {(draft: any) => string | undefined} [textOf] */
function offer(action, label, drafts, textOf) {
  const requests = [...Map.groupBy(drafts, (draft) => draft.robot)].map(([robot, some]) => ({
    robot,
    body: {
      drafts: some.map((draft) => choice(draft, action, textOf?.(draft))),
      verdicts: ["solved", "unsolved"].includes(action) ? some.map(verdict(action)) : [],
    },
  }));
  return { action, label, drafts, requests };
}

function choice({ id, revision }, action, text) {
  const plain = { solved: "approve", unsolved: "reject" }[action] ?? action;
  if (text === undefined || plain === "reject") return { draft: id, revision, action: plain };
  return { draft: id, revision, action: plain === "approve" ? "edit" : plain, text };
}

const verdict =
  (action) =>
  ({ id, cell, verdict_revision }) => ({
    cell,
    draft: id,
    revision: verdict_revision,
    solved: action === "solved",
  });

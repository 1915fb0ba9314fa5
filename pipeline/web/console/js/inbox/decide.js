// Sends a decision, says what came of it, and moves on to the next draft.

import { get, post } from "../api.js";
import { count } from "../format.js";
import { toast } from "../widgets.js";

export async function decide(state, reload, { drafts, action, text, reason, done }) {
  const { review, drafts: before } = state;
  const [outcomes, ticked] = [[], new Map(state.ticked)];
  let notice = null;
  state.set({ busy: true, notice });
  try {
    // Each robot has its own memory, so it takes a decision of its own.
    for (const [robot, some] of Map.groupBy(drafts, (draft) => draft.robot)) {
      outcomes.push(
        await post(`robots/${encodeURIComponent(robot)}/decisions`, {
          ...choices(some, action, text),
          reason,
        }),
      );
      for (const { id } of some) ticked.delete(id);
    }
    done();
  } catch (error) {
    notice =
      error.code === "stale"
        ? `Someone else got there first. ${error.message} This is how it stands now, and what you typed is kept.`
        : error.message;
    if (error.code === "stale") ticked.clear();
  }
  if (outcomes.length) toast(summary(outcomes));
  const held = outcomes.flatMap(({ results }) => results).filter(({ effect }) => effect === "held");
  if (held.length)
    notice ??= `${count(held.length, "draft")} stayed in the inbox: ${held[0].message}.`;
  await reload().catch((error) => state.set({ error }));
  const fresh = (draft) => state.drafts.find(({ id }) => id === draft?.id);
  for (const draft of ticked.values()) if (!fresh(draft)) ticked.delete(draft.id);
  let next = fresh(review);
  if (!next && !outcomes.length)
    next = await get(`robots/${encodeURIComponent(review.robot)}/drafts/${review.id}`).catch(
      () => review,
    );
  next ??=
    before
      .slice(before.findIndex(({ id }) => id === review?.id) + 1)
      .map(fresh)
      .find(Boolean) ??
    state.drafts[0] ??
    null;
  state.set({ busy: false, notice, ticked, ...(state.review === review && { review: next }) });
}

function choices(drafts, action, text) {
  const each = (action) =>
    drafts.map(({ id, revision }) => ({ draft: id, action, revision, text }));
  if (action !== "solved" && action !== "unsolved") return { drafts: each(action) };
  const verdicts = drafts.map(({ id, cell, verdict_revision }) => ({
    cell,
    draft: id,
    revision: verdict_revision,
    solved: action === "solved",
  }));
  return { verdicts, drafts: action === "solved" ? each("approve") : [] };
}

function summary(outcomes) {
  const effects = Map.groupBy(
    outcomes.flatMap(({ results }) => results),
    ({ effect }) => effect,
  );
  const verdicts = outcomes.flatMap((outcome) => outcome.verdicts).length;
  const parts = [...effects].map(
    ([effect, results]) => `${count(results.length, "draft")} ${effect}`,
  );
  return `${[verdicts && `${count(verdicts, "verdict")} recorded`, ...parts].filter(Boolean).join(", ")}.`;
}

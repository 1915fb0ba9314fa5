// Sends an offer's decisions, and says truly what came of each.

import { client, get, post } from "../data.js";
import { count } from "../format.js";
import { robotRoute } from "../memory/routes.js";
import { effectCounts } from "./results.js";

/**
 * One robot's refusal doesn't stop the others. `notice` is empty if all went as offered.
 * @param {import("./offers.js").Offer} offer
 */
export async function send(offer, reason) {
  const tries = await Promise.allSettled(
    offer.requests.map(({ robot, body }) =>
      post(`${robotRoute(robot)}/decisions`, { ...body, reason }),
    ),
  );
  const decisions = tries.flatMap((each) => (each.status === "fulfilled" ? [each.value] : []));
  const refusals = await Promise.all(
    tries.flatMap((each, index) =>
      each.status === "rejected"
        ? [explained(each.reason, offer, offer.requests[index].robot)]
        : [],
    ),
  );
  const held = decisions.flatMap(({ results }) => results).filter((r) => r.effect === "held");
  const robots = decisions.map(({ robot }) => robot).join(", ");
  const notice = [
    refusals.length > 0 && robots && `For ${robots}: ${summary(decisions)}`,
    ...refusals,
    held.length > 0 && `${count(held.length, "draft")} stayed in the inbox: ${held[0].message}.`,
  ];
  return { decisions, refused: refusals.length > 0, notice: notice.filter(Boolean).join(" ") };
}

export function summary(decisions) {
  const verdicts = decisions.flatMap((each) => each.verdicts).length;
  const effects = effectCounts(decisions.flatMap(({ results }) => results));
  return `${verdicts ? `${count(verdicts, "verdict")} recorded, ` : ""}${effects}`;
}

async function explained(error, offer, robot) {
  const drafts = offer.drafts.filter((draft) => draft.robot === robot);
  const first = error.code === "stale" ? await whoWasFirst(robot, drafts) : "";
  if (offer.requests.length === 1) return first + error.message;
  // The server speaks for one robot's decision alone.
  const message = error.message.replace("Nothing was decided", "None of its drafts was decided");
  return `For ${robot}: ${first}${message}`;
}

/** From the latest decision that made these drafts stale. None did if a newer draft was sent. */
async function whoWasFirst(robot, drafts) {
  const recent = await get(`${robotRoute(robot)}/decisions`).catch(() => []);
  const outdates = ({ results, changed, verdicts, undone_by }) =>
    drafts.some(
      ({ id, path, revision }) =>
        changed[path] > revision ||
        (!undone_by && results.some(({ draft, effect }) => draft === id && effect !== "held")) ||
        verdicts.some(({ draft, source }) => draft === id && source !== "claim"),
    );
  const actor = recent.find(outdates)?.actor;
  if (!actor) return "";
  return actor === client.session?.name
    ? "An earlier decision of your own came first. "
    : `Someone else got there first: ${actor}. `;
}

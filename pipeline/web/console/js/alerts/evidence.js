// What shows the alerts that start at the inspector's track and time.

import { fill, h } from "../dom.js";
import { count, number } from "../format.js";

// A long rest spans many segments, and the server checks each receipt that is shown.
const RECEIPTS_SHOWN = 4;

const picked = ({ alerts, pick, pickTime }) =>
  alerts.filter(({ track, t }) => track === pick && t === pickTime);

/** The ids of their receipts, which may be more than the position's own. */
export const alertReceipts = (state) =>
  picked(state).flatMap(({ receipts }) => receipts.slice(0, RECEIPTS_SHOWN));

/** @param {import("../tracks/state.js").TracksState} state */
export function alertEvidence(state) {
  const element = h("div.stack");
  let shown = "";
  state.watch("alerts pick pickTime", () => {
    const alerts = picked(state);
    if (JSON.stringify(alerts) === shown) return;
    shown = JSON.stringify(alerts);
    fill(element, alerts.map(describe));
  });
  return element;
}

function describe({ rule, first_offset, last_offset, receipts }) {
  const below = receipts.length > RECEIPTS_SHOWN ? `the first ${RECEIPTS_SHOWN} ` : "";
  return h(
    "p.callout",
    "The alert ",
    h("strong", h("bdi", rule)),
    ` starts here. Offsets ${number(first_offset)} to ${number(last_offset)} show it, and `,
    receipts.length
      ? `are sealed by ${count(receipts.length, "receipt")}, ${below}shown below.`
      : "have no receipt yet.",
  );
}

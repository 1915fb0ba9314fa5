// A segment's receipt and its verdict, as the map and the inbox show them.

import { h } from "./dom.js";
import { bound, count, number } from "./format.js";
import { badge, facts } from "./widgets.js";

const VERDICTS = {
  verified: ["good", "The signature holds, and the source gives these anchors and this bound."],
  signed: ["accent", "The signature holds. The source is past retention."],
  erased: ["plain", "A signed erasure removed it."],
  failed: ["bad", "Run “trackseal verify”."],
};

export const verdictBadge = (verdict) => badge(verdict, VERDICTS[verdict][0]);

export function receiptCard({ receipt, verdict, reason, observations, anchors, error_m, policy }) {
  return h(
    "section.stack.receipt",
    { "aria-label": "Receipt" },
    h("div.row", h("h3.grow", "Receipt"), verdictBadge(verdict)),
    h("p.hint", reason, " ", VERDICTS[verdict][1]),
    facts(
      ["Segment", h("code", { title: receipt.id }, receipt.id)],
      ["Source", `${receipt.topic}, partition ${receipt.partition}`],
      ["Offsets", `${number(receipt.first_offset)} to ${number(receipt.last_offset)}`],
      ["Kept", `${count(anchors, "anchor")} of ${number(observations)}`],
      ["Worst error", `${bound(error_m)} (limit ${bound(policy.max_error_m)})`],
      ["Key", h("code", receipt.key_id)],
    ),
  );
}

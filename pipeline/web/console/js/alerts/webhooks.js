// Health's table of webhooks.

import { h } from "../dom.js";
import { number, zonedTime } from "../format.js";
import { badge, table } from "../widgets.js";

export function webhookTable(webhooks) {
  const rows = webhooks.map(({ name, waiting, failure, failing_since: since }) => [
    h("bdi", name),
    waiting ? number(waiting) : "none",
    failure
      ? [badge("Failing", "bad"), " ", failure, since && `, since ${zonedTime(Date.parse(since))}`]
      : "none",
  ]);
  return [h("h2", "Webhooks"), table(["Webhook", "Waiting", "Failure"], rows)];
}

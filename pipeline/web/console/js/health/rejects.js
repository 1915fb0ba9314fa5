// Rejects by reason, and the latest of them.

import { get } from "../data.js";
import { fill, h } from "../dom.js";
import { dateTime, number } from "../format.js";
import { writeLink } from "../link.js";
import { slot, table } from "../widgets.js";

export function rejectsCard(query) {
  const [reasons, latest] = [h("div.row.wraps"), h("div")];
  const show = slot(latest);
  let [chosen, counted] = [query.get("reason"), null];

  async function list() {
    const rejects = await get("rejects", { reason: chosen, limit: 20 });
    const rows = rejects.map(({ logged, reason, source, line, track, message, text }) => [
      dateTime(Date.parse(logged)),
      reason,
      line === null ? source : `${source}:${line}`,
      track,
      [message, text && h("details", h("summary", "What was sent"), h("pre", text))],
    ]);
    return rows.length
      ? table(["Logged (UTC)", "Reason", "Source", "Track", "Message"], rows)
      : h(
          "p.hint",
          "Nothing was rejected. A row that can't be used is listed here, with the reason.",
        );
  }

  function choose(reason) {
    chosen = reason === chosen ? null : reason;
    for (const button of reasons.querySelectorAll("button"))
      button.ariaPressed = String(button.value === chosen);
    writeLink("health", { reason: chosen });
    show(list);
  }

  function update(counts) {
    if (counted === JSON.stringify(counts)) return;
    counted = JSON.stringify(counts);
    const chip = ([reason, total]) =>
      h(
        "button",
        { value: reason, "aria-pressed": reason === chosen, onclick: () => choose(reason) },
        reason,
        h("strong", number(total)),
      );
    fill(reasons, Object.entries(counts).map(chip));
    // The list stays as it is while the operator is reading what was sent.
    if (!latest.querySelector("details[open]")) show(list);
  }
  return {
    update,
    element: h(
      "section.card.stack.rejects",
      { "aria-label": "Rejects" },
      h("h2", "Rejects"),
      reasons,
      latest,
    ),
  };
}

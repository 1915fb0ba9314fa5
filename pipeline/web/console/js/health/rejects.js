// Rejects by reason, and the latest of them.

import { get } from "../data.js";
import { fill, h } from "../dom.js";
import { number, zonedTime } from "../format.js";
import { writeLink } from "../link.js";
import { panel, table } from "../widgets.js";

const LISTED = 20;

/**
 * @param {URLSearchParams} query
 * @param {AbortSignal} signal
 */
export function rejectsCard(query, signal) {
  const [reasons, latest] = [h("div.row.wraps"), h("div")];
  let [chosen, counts] = [query.get("reason"), {}];
  /** The rejects whose text the operator has open, by their JSON. */
  const reading = new Map();

  const ask = panel(latest, signal, {
    load: () => get("rejects", { reason: chosen, limit: LISTED }),
    draw(rejects) {
      if (!rejects.length) return h("p.hint", nothing(chosen));
      // One that is being read stays when newer ones push it off the list.
      const keys = new Set(rejects.map((reject) => JSON.stringify(reject)));
      const pushed = [...reading].filter(([key]) => rejects.length === LISTED && !keys.has(key));
      const rows = [...rejects, ...pushed.map(([, reject]) => reject)].map(row);
      const headings = ["Logged", "Reason", "Source", "Track", "Message"];
      return table(headings, rows);
    },
  });

  function row(reject) {
    const { logged, reason, source, line, track, message, text } = reject;
    const key = JSON.stringify(reject);
    const ontoggle = ({ target }) => (target.open ? reading.set(key, reject) : reading.delete(key));
    const sent = [h("summary", "What was sent"), h("pre", text)];
    return [
      zonedTime(Date.parse(logged)),
      reason,
      line === null ? source : `${source}:${line}`,
      track,
      [message, text && h("details", { open: reading.has(key), ontoggle }, sent)],
    ];
  }

  function choose(reason) {
    chosen = reason === chosen ? null : reason;
    reading.clear();
    drawReasons();
    writeLink("health", { reason: chosen });
    ask("Loading…");
  }

  function drawReasons() {
    const focused = reasons.querySelector(/** @type {"button"} */ (":focus"))?.value;
    // A link may name a reason that has no reject, and the filter must still be there to turn off.
    const totals = chosen && !Object.hasOwn(counts, chosen) ? { ...counts, [chosen]: 0 } : counts;
    const chips = Object.entries(totals).map(([reason, total]) =>
      h(
        "button",
        { value: reason, "aria-pressed": reason === chosen, onclick: () => choose(reason) },
        reason,
        h("strong", number(total)),
      ),
    );
    fill(reasons, chips);
    chips.find(({ value }) => value === focused)?.focus();
  }

  function update(fresh) {
    const changed = JSON.stringify(fresh) !== JSON.stringify(counts);
    counts = fresh;
    if (changed) {
      drawReasons();
      ask();
    }
  }
  drawReasons();
  const element = h(
    "section.card.stack.rejects",
    { "aria-label": "Rejects" },
    h("h2", "Rejects"),
    reasons,
    latest,
  );
  return { update, element };
}

const nothing = (reason) =>
  reason
    ? `No reject has the reason “${reason}”. Turn that filter off to see all.`
    : "Nothing was rejected. A row that can't be used is listed here, with the reason.";

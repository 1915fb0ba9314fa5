// The Health page: rate, lag, size, coverage, checkpoints and rejects, refreshed as it is watched.

import { webhookTable } from "../alerts/webhooks.js";
import { client, get, isOutage, LONG_LIMIT_MS, now, post, subscribe } from "../data.js";
import { fill, h } from "../dom.js";
import { ago, bytes, count, duration, number, percent, SECOND, zonedTime } from "../format.js";
import { badge, failure, loading, reporting, table, toast } from "../widgets.js";
import { rateChart } from "./rate.js";
import { rejectsCard } from "./rejects.js";
import { verifier } from "./verify.js";

const STATUS_LIMIT_MS = 10 * SECOND;
const TIERS = {
  raw: "raw_bytes",
  packed: "packed_bytes",
  segments: "segment_bytes",
  views: "view_bytes",
  other: "other_bytes",
};

/**
 * @param {HTMLElement} element
 * @param {import("../main.js").Visit} visit
 */
export function healthPage(element, { session, query, signal }) {
  const [summary, problems, tiles, partitions] = [
    h("div.row.wraps.summary"),
    h("div.stack", { role: "alert" }),
    h("div.tiles", loading("Loading…")),
    h("section.card.partitions", { hidden: true }),
  ];
  const [rate, rejects, verify] = [rateChart(signal), rejectsCard(query, signal), verifier()];
  const webhooks = h("section.card.webhooks", { "aria-label": "Webhooks", hidden: true });
  let answered = null;
  function showUnknown() {
    const since = answered && h("small", `The figures are from ${zonedTime(answered)}.`);
    fill(summary, badge("Unknown", "warn"), since);
    element.classList.add("stale");
    verify.tick();
  }
  subscribe(signal, {
    // With the time in it, every answer is shown, which the rate and the ages need.
    load: async () => [await get("status", {}, { timeoutMs: STATUS_LIMIT_MS }), performance.now()],
    show([status]) {
      answered = now();
      element.classList.remove("stale");
      fill(
        summary,
        status.problems.length ? badge("Needs attention", "bad") : badge("Healthy", "good"),
        h("small", `${status.log} log · namespace ${status.namespace}`),
      );
      say(problems, status.problems.join(), () =>
        status.problems.map((text) => h("p.callout", text)),
      );
      fill(tiles, tilesOf(status, rate.add(status.observations)));
      rejects.update(status.rejects);
      verify.tick();
      webhooks.hidden = !status.webhooks.length;
      say(webhooks, JSON.stringify(status.webhooks), () => webhookTable(status.webhooks));
      partitions.hidden = !status.partitions.length;
      const shown = JSON.stringify(status.partitions);
      say(partitions, shown, () => [h("h2", "Partitions"), partitionTable(status.partitions)]);
    },
    fail(error) {
      showUnknown();
      if (!answered) fill(tiles);
      const said = isOutage(error) && !client.online;
      say(problems, `${said} ${error.message}`, () => !said && failure(error));
    },
    everyMs: 2 * SECOND,
  });
  client.watch("online", () => client.online || showUnknown(), signal);
  async function flush() {
    await post("flush", undefined, { timeoutMs: LONG_LIMIT_MS });
    toast("Everything so far is checkpointed.");
  }
  const header = h(
    "header.row.wraps",
    h("h1", "Health"),
    summary,
    verify.button,
    session.can("operate") &&
      h("button", { onclick: reporting(flush), title: "Seal every open window" }, "Checkpoint now"),
  );
  fill(
    element,
    h(
      "div.stack.sheet",
      header,
      problems,
      verify.element,
      tiles,
      webhooks,
      rate.element,
      rejects.element,
      partitions,
    ),
  );
}

/** Draws only what has changed: an alert is read aloud each time, and a table loses its scroll. */
function say(element, key, draw) {
  if (element.dataset.said !== key) fill(element, draw());
  element.dataset.said = key;
}

function tilesOf(status, perSecond) {
  const tile = (name, value, detail) =>
    h(
      "section.card.tile",
      { "aria-label": name },
      h("h2", name),
      h("strong", value),
      h("small", detail),
    );
  const sealed = status.last_checkpoint && Date.parse(status.last_checkpoint);
  const ratio = status.segments
    ? `${bytes(status.dense_bytes)} kept in ${bytes(status.compact_bytes)}, ${number(status.dense_bytes / status.compact_bytes, 1)} to 1`
    : "Nothing is checkpointed yet";
  return [
    tile(
      "Rate",
      perSecond === null ? "…" : `${number(perSecond, perSecond < 10 ? 1 : 0)} /s`,
      `${count(status.observations, "observation")} of ${count(status.tracks, "track")}`,
    ),
    status.lag !== null &&
      tile(
        "Lag",
        count(status.lag, "record"),
        status.lag
          ? `The oldest has awaited a checkpoint for ${duration(status.lag_s * SECOND)}`
          : "Everything is checkpointed",
      ),
    tile(
      "Open windows",
      number(status.open_windows),
      count(status.provisional, "provisional observation"),
    ),
    status.lag !== null &&
      tile(
        "Last checkpoint",
        sealed ? ago(now() - sealed) : "None yet",
        sealed ? zonedTime(sealed) : "One follows the first data",
      ),
    tile("Bytes saved", bytes(status.saved_bytes), ratio),
    status.disk_bytes !== null &&
      tile(
        "On disk",
        bytes(status.disk_bytes),
        Object.entries(TIERS)
          .map(([name, field]) => `${bytes(status[field])} ${name}`)
          .join(", "),
      ),
    status.growth_bytes_per_day !== null &&
      tile(
        "Growth",
        `${bytes(status.growth_bytes_per_day)} a day`,
        status.advice[0] ?? "At the rate of the last day",
      ),
    tile(
      "Receipt coverage",
      percent(status.coverage),
      `${count(status.segments, "signed segment")}${status.erased ? `, ${number(status.erased)} erased` : ""}${status.lost ? `, ${number(status.lost)} lost` : ""}`,
    ),
  ];
}

function partitionTable(partitions) {
  const rows = partitions.map(({ partition, end_offset, lag, lag_s, checkpoint, head }) => [
    partition,
    number(end_offset),
    lag ? `${number(lag)} for ${duration(lag_s * SECOND)}` : "none",
    checkpoint ? zonedTime(Date.parse(checkpoint)) : "none yet",
    head && h("code", { title: head }, head.slice(0, 12)),
  ]);
  return table(["Partition", "End offset", "Lag", "Last checkpoint", "Head"], rows);
}

// The Health page: rate, lag, size, coverage, checkpoints and rejects, refreshed as it is watched.

import { get, LONG_LIMIT_MS, now, post } from "../data.js";
import { fill, h } from "../dom.js";
import { ago, bytes, count, dateTime, duration, number, percent, SECOND } from "../format.js";
import { poll } from "../timing.js";
import { badge, failure, loading, reporting, slot, table, toast } from "../widgets.js";
import { rateChart } from "./rate.js";
import { rejectsCard } from "./rejects.js";

const TIERS = {
  raw: "raw_bytes",
  packed: "packed_bytes",
  segments: "segment_bytes",
  views: "view_bytes",
  other: "other_bytes",
};

export function healthPage(element, { session, query, signal }) {
  const [summary, problems, tiles, partitions] = [
    h("div.row.grow"),
    h("div.stack", { role: "alert" }),
    h("div.tiles", loading("Loading…")),
    h("section.card", { hidden: true }),
  ];
  const [rate, rejects] = [rateChart(signal), rejectsCard(query)];
  const refresh = poll(2 * SECOND, signal, async () => {
    try {
      const status = await get("status");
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
      partitions.hidden = !status.partitions.length;
      fill(partitions, h("h2", "Partitions"), partitionTable(status.partitions));
    } catch (error) {
      fill(summary, badge("Unknown", "warn"));
      say(problems, error.message, () => failure(error));
    }
  });
  async function flush() {
    await post("flush", undefined, { timeoutMs: LONG_LIMIT_MS });
    toast("Everything so far is checkpointed.");
    refresh();
  }
  const checked = h("div.stack", { role: "status" });
  const show = slot(checked);
  const header = h(
    "header.row.wraps",
    h("h1", "Health"),
    summary,
    h(
      "button",
      { onclick: () => show(verify, "Checking every segment against its source…") },
      "Verify",
    ),
    session.can("operate") &&
      h("button", { onclick: reporting(flush), title: "Seal every open window" }, "Checkpoint now"),
  );
  fill(
    element,
    h(
      "div.stack.sheet",
      header,
      problems,
      checked,
      tiles,
      rate.element,
      rejects.element,
      partitions,
    ),
  );
}

/** An alert is read aloud whenever it is drawn, so draw it only when it changes. */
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
        sealed ? `${dateTime(sealed)} UTC` : "One follows the first data",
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
    checkpoint ? dateTime(Date.parse(checkpoint)) : "none yet",
    head && h("code", { title: head }, head.slice(0, 12)),
  ]);
  return table(["Partition", "End offset", "Lag", "Last checkpoint (UTC)", "Head"], rows);
}

async function verify() {
  const report = await get("verify", {}, { timeoutMs: LONG_LIMIT_MS });
  const counts = ["verified", "signed", "erased", "lost", "failed"]
    .map((verdict) => `${number(report[verdict])} ${verdict}`)
    .join(", ");
  const faults = [
    ...report.losses,
    ...report.problems,
    ...report.verdicts.slice(0, 20).map(({ id, reason }) => `${id.slice(0, 12)}: ${reason}`),
  ];
  const outcome = report.passed ? badge("Passed", "good") : badge("Failed", "bad");
  return h(
    "div.card.stack",
    h("div.row", outcome, `${count(report.segments, "segment")}: ${counts}.`),
    faults.map((text) => h("p.problem", text)),
  );
}

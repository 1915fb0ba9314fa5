// The picked track at the picked time, or else at the cursor: the store's own answer and its proof.

import { get, LONG_LIMIT_MS } from "../data.js";
import { fill, h } from "../dom.js";
import { bound, duration, exactTime, iso, metres, number } from "../format.js";
import { receiptCard } from "../receipts.js";
import { poll } from "../timing.js";
import { badge, facts, failure, iconButton, loading, reporting } from "../widgets.js";

const STATUS = {
  observed: ["Observed", "good"],
  interpolated: ["Interpolated", "accent"],
  last_seen: ["Last seen", "warn"],
  unknown: ["Not seen yet", "plain"],
};

export function inspector(state, signal) {
  const [title, position, proof] = [h("h2.grow"), h("div.stack"), h("div.stack")];
  const source = h(
    "button",
    { onclick: () => state.set({ source: !state.source }) },
    "Exact source",
  );
  const bundle = h(
    "button",
    {
      onclick: reporting(() => saveProof(state.answer)),
      title: "A bundle that verifies on any machine",
    },
    "Download proof",
  );
  const close = iconButton("close", "Close the position", () =>
    state.set({ pick: null, pickTime: null }),
  );
  const actions = h("div.row.wraps", source, bundle);
  const element = h(
    "section.panel.stack",
    { "aria-label": "Position" },
    h("header.row", title, close),
    position,
    actions,
    proof,
  );
  let [asked, cited] = [null, null];

  async function refresh() {
    const { pick: track, frame, pickTime, time, tracks } = state;
    const query = { track, frame, at: pickTime ?? iso(time) };
    // New data or a checkpoint may change the answer to the same question.
    const question = JSON.stringify([query, tracks.find(({ name }) => name === track)]);
    if (!track || question === asked) return;
    asked = question;
    try {
      const answer = await get("where", query);
      if (track !== state.pick) return;
      state.set({ answer });
      fill(position, describe(answer));
      const ids = answer.receipts.map(({ id }) => id).join();
      if (ids === cited) return;
      const receipts = await Promise.all(answer.receipts.map(({ id }) => get(`receipts/${id}`)));
      if (track !== state.pick) return;
      cited = ids;
      fill(proof, receipts.map(receiptCard));
    } catch (error) {
      cited = null;
      state.set({ answer: null });
      fill(
        position,
        failure(error, () => (asked = null)),
      );
      fill(proof);
    }
  }

  const refreshNow = poll(250, signal, refresh);
  state.watch("pick", () => {
    [asked, cited] = [null, null];
    element.hidden = !state.pick;
    state.set({ answer: null });
    fill(title, h("bdi", state.pick));
    fill(position, loading("Checking the receipts…"));
    fill(proof);
  });
  state.watch("pick pickTime", refreshNow);
  state.watch("answer source", () => {
    actions.hidden = !state.answer?.frame;
    bundle.hidden = !state.answer?.receipts.length;
    source.ariaPressed = state.source;
  });
  return element;
}

function describe(answer) {
  const { status, x, y, z, lat, lon, confidence, variance_m2, provisional } = answer;
  const badges = h(
    "div.row.wraps",
    badge(...STATUS[status]),
    provisional && badge("Provisional", "warn"),
  );
  if (status === "unknown")
    return [badges, h("p.hint", `This track begins after ${exactTime(answer.at)}.`)];
  const absence = duration(Date.parse(answer.at) - Date.parse(answer.t));
  return [
    badges,
    status === "last_seen" &&
      h("p.callout", `Not observed at this time. This is where it was ${absence} earlier.`),
    facts(
      [status === "last_seen" ? "Seen at" : "Time", exactTime(answer.t)],
      ["Position", `${[x, y, z].map((value) => value.toFixed(3)).join(", ")} m`],
      lat !== null && ["Lat, lon", `${lat.toFixed(7)}, ${lon.toFixed(7)}`],
      [
        "Bound",
        answer.error_m
          ? `within ${bound(answer.error_m)}`
          : status === "interpolated"
            ? "0 m: no observation was dropped"
            : "exact, as observed",
      ],
      variance_m2 !== null && ["Sensor σ", metres(Math.sqrt(variance_m2))],
      confidence !== null && ["Confidence", number(confidence, 2)],
    ),
    provisional && h("p.hint", "It is in the log, and gets its receipt at the next checkpoint."),
  ];
}

async function saveProof({ track, t, receipts }) {
  const query = { format: "bundle", track, from: t, to: t };
  const name = `${receipts[0].id.slice(0, 12)}.bundle`;
  const checked = await Promise.all(receipts.map(({ id }) => get(`receipts/${id}`)));
  const source = checked.every(({ verdict }) => verdict === "verified");
  const file = await get("export", { ...query, source }, { file: true, timeoutMs: LONG_LIMIT_MS });
  const link = h("a", { href: URL.createObjectURL(file), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

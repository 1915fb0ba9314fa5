// The picked track at the picked time, or else at the cursor: the store's own answer and its proof.

import { describeActivity } from "../alerts/activity.js";
import { alertEvidence, alertReceipts } from "../alerts/evidence.js";
import { get, LONG_LIMIT_MS, subscribe } from "../data.js";
import { fill, h, setText } from "../dom.js";
import { iso, MINUTE } from "../format.js";
import { receiptCard } from "../receipts.js";
import { throttled } from "../timing.js";
import { failure, iconButton, loading, panel, reporting } from "../widgets.js";
import { changeFrame } from "./moves.js";
import { describe, readPosition } from "./position.js";

const PRUNED =
  "The exact source around this time was pruned, or given up as lost. " +
  "The anchors and their bound remain.";

/** @param {import("./state.js").TracksState} state */
export function inspector(state, signal) {
  const [title, position] = [h("h2.grow"), h("div.stack")];
  const close = iconButton("close", "Close the position", () =>
    state.set({ pick: null, pickTime: null }),
  );
  const element = h(
    "section.panel.stack",
    { "aria-label": "Position" },
    h("header.row", title, close),
    alertEvidence(state),
    position,
    actions(state),
    proof(state, signal),
  );
  let picks = 0;
  const refresh = subscribe(signal, {
    async load() {
      const { pick, frame, pickTime, time, tracks } = state;
      // An alert may name a track that has state and no position, and so is not listed.
      const track = tracks.find(({ name }) => name === pick) ?? { name: pick, frames: [] };
      const question = picks;
      return pick && { question, ...(await readPosition(track, frame, pickTime ?? iso(time))) };
    },
    show(found) {
      if (!found) return;
      state.set({ answer: found.answer });
      fill(position, describe(found, state.frame), describeActivity(found.answer));
    },
    fail(error) {
      state.set({ answer: null });
      fill(position, failure(error, refresh));
    },
  });
  state.watch("pick frame", () => {
    picks++;
    element.hidden = !state.pick;
    state.set({ answer: null });
    fill(title, h("bdi", state.pick));
    fill(position, loading("Checking the receipts…"));
    refresh();
  });
  const soon = throttled(200, signal, refresh);
  state.watch("pickTime time change", () => state.pick && soon());
  return element;
}

/** @param {import("./state.js").TracksState} state */
function actions(state) {
  const follow = h(
    "button.primary",
    {
      onclick: () => state.set({ ...changeFrame(state.answer.frame), reveal: {} }),
    },
    "Show that frame",
  );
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
  const incident = h(
    "button",
    {
      onclick: reporting(() => saveIncident(state)),
      title:
        "A page that replays the minute round this time, for someone outside. It holds this track " +
        "and the selected ones or, with no other selected, all that were observed then.",
    },
    "Incident file",
  );
  const problem = h("p.problem");
  const element = h("div.stack", h("div.row.wraps", follow, source, bundle, incident), problem);
  state.watch("answer source exactError", () => {
    const { answer, exactError } = state;
    element.hidden = !answer?.frame;
    source.hidden = answer?.frame !== state.frame;
    follow.hidden = !source.hidden;
    bundle.hidden = !answer?.receipts.length;
    source.ariaPressed = String(state.source);
    setText(problem, exactError?.code === "not_found" ? PRUNED : (exactError?.message ?? ""));
  });
  return element;
}

/** @param {import("./state.js").TracksState} state */
function proof(state, signal) {
  const element = h("div.stack");
  const own = () => state.answer?.receipts.map(({ id }) => id) ?? [];
  const cited = () => [...new Set([...own(), ...alertReceipts(state)])];
  const ask = panel(element, signal, {
    load: () => Promise.all(cited().map((id) => get(`receipts/${id}`))),
    draw: (receipts) => receipts.map(receiptCard),
  });
  let shown = "";
  state.watch("answer alerts pickTime", () => {
    if (cited().join() === shown) return;
    shown = cited().join();
    fill(element);
    ask();
  });
  return element;
}

async function saveProof({ track, t, receipts }) {
  const checked = await Promise.all(receipts.map(({ id }) => get(`receipts/${id}`)));
  const source = checked.every(({ verdict }) => verdict === "verified");
  const query = { format: "bundle", track, from: t, to: t, source };
  await save("export", query, `${receipts[0].id.slice(0, 12)}.bundle`);
}

/** @param {import("./state.js").TracksState} state */
async function saveIncident({ pick, pickTime, selected, time }) {
  const [at, tracks] = [pickTime ?? iso(time), [...new Set([pick, ...selected])]];
  const query = { at, track: tracks.length > 1 ? tracks : null };
  await save("incident", query, `incident-${at.slice(0, 19).replaceAll(":", "")}.html`);
}

async function save(route, query, download) {
  const file = await get(route, query, { file: true, timeoutMs: LONG_LIMIT_MS });
  const link = h("a", { href: URL.createObjectURL(file), download });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), MINUTE);
}

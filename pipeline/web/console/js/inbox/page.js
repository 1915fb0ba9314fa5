// The Inbox page: the queue of drafts, and the one under review.
//
// Polling refreshes only the queue. The review and the ticked drafts keep the revisions that the
// operator saw, so a decision on something that has changed is refused and never misapplied.

import { get } from "../api.js";
import { fill, h, onShortcuts } from "../dom.js";
import { href, writeLink } from "../link.js";
import { State } from "../state.js";
import { poll } from "../timing.js";
import { empty, failure, loading } from "../widgets.js";
import { actionBar } from "./actions.js";
import { queue, tick } from "./queue.js";
import { reviewOf } from "./review.js";

export async function inboxPage(element, { session, query, signal, showPending }) {
  if (!session.can("operate")) {
    return fill(
      element,
      empty(
        "The inbox is for operators",
        "Sign in with a token that has the role operate, or read what is published under ",
        h("a", { href: href("memory") }, "Memory"),
        ".",
      ),
    );
  }
  fill(element, loading("Loading the inbox…"));
  const state = new State({
    groups: [],
    drafts: [],
    review: null,
    ticked: new Map(),
    editing: false,
    notice: null,
    busy: false,
    error: null,
  });
  let loads = 0;
  async function reload() {
    const mine = ++loads;
    const groups = await get("inbox");
    if (mine !== loads || signal.aborted) return;
    const changed = JSON.stringify(groups) !== JSON.stringify(state.groups);
    state.set({
      error: null,
      ...(changed && { groups, drafts: groups.flatMap(({ drafts }) => drafts) }),
    });
    showPending(state.drafts.length);
  }
  await reload();
  const linked = query.get("draft");
  const review =
    state.drafts.find(({ id }) => id === linked) ??
    (linked && (await decided(query.get("robot"), linked)));
  state.set({ review: review || state.drafts[0] || null });
  state.watch("drafts", () => state.review || state.set({ review: state.drafts[0] ?? null }));
  state.watch("review", () =>
    writeLink("inbox", { robot: state.review?.robot, draft: state.review?.id }),
  );
  poll(4000, signal, () => reload().catch((error) => state.set({ error })));

  const move = (step) => () => {
    const review = state.drafts[state.drafts.findIndex(({ id }) => id === state.review?.id) + step];
    if (review) state.set({ review, notice: null });
  };
  onShortcuts(
    {
      j: move(1),
      k: move(-1),
      x: () =>
        tick(
          state,
          state.drafts.filter(({ id }) => id === state.review?.id),
        ),
    },
    signal,
  );

  const [alerts, pane] = [
    h("div.alerts", { role: "alert" }),
    h("div.scrolls.grow", { tabindex: 0 }),
  ];
  const bar = actionBar(state, reload, signal);
  state.watch("notice error", () =>
    fill(alerts, state.error ? failure(state.error) : state.notice && h("p.callout", state.notice)),
  );
  state.watch("review", () => {
    fill(pane, state.review ? reviewOf(state, signal) : nothingWaits());
    pane.scrollTop = 0;
  });
  fill(element, queue(state), h("section.pane", { "aria-label": "Review" }, alerts, pane, bar));
}

const decided = (robot, id) =>
  get(`robots/${encodeURIComponent(robot)}/drafts/${encodeURIComponent(id)}`).catch(() => null);

function nothingWaits() {
  return empty(
    "No drafts are waiting",
    "Planners send them with ",
    h("code", "trackseal memory submit"),
    " or over HTTP, and they appear here. What is published is under ",
    h("a", { href: href("memory") }, "Memory"),
    ".",
  );
}

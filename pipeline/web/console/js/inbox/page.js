// The Inbox page: the queue of drafts, and the one under review.

import { client } from "../data.js";
import { fill, h, onShortcuts } from "../dom.js";
import { href, writeLink } from "../link.js";
import { empty, failure, loading } from "../widgets.js";
import { actionBar } from "./actions.js";
import { fetchReview, Inbox } from "./inbox.js";
import { queue } from "./queue.js";
import { reviewOf } from "./review.js";

/** @param {import("../main.js").Visit} visit */
export async function inboxPage(element, visit) {
  const { session, query, signal, showPending } = visit;
  if (!session.can("operate")) return fill(element, forOperators());
  const inbox = new Inbox(signal);
  const { state } = inbox;
  await new Promise((resolve) =>
    state.watch("loaded error", () => {
      if (state.loaded) resolve(null);
      else fill(element, state.error ? failure(state.error) : loading("Loading the inbox…"));
    }),
  );
  const linked = query.get("draft");
  const review =
    state.drafts.find(({ id }) => id === linked) ??
    (linked && (await fetchReview(query.get("robot"), linked).catch(() => null)));
  if (signal.aborted) return;
  inbox.open(review || state.drafts[0] || null);

  state.watch("waiting", () =>
    showPending(Object.values(state.waiting).reduce((a, b) => a + b, 0)),
  );
  state.watch("drafts", () => {
    if (state.review || state.busy || !state.drafts.length) return;
    inbox.pause();
    state.set({ review: state.drafts[0] });
  });
  state.watch("review", () =>
    writeLink("inbox", { robot: state.review?.robot, draft: state.review?.id }),
  );
  const position = () => state.drafts.findIndex(({ id }) => id === state.review?.id);
  const move = (step) => () => {
    const next = state.drafts[position() + step];
    if (next) inbox.open(next);
  };
  const tick = () => position() >= 0 && inbox.tick([state.review]);
  onShortcuts({ j: move(1), k: move(-1), x: tick }, signal);

  const pane = h("div.scrolls.grow", { tabindex: 0 });
  let showing = new AbortController();
  state.watch("review", () => {
    showing.abort();
    showing = new AbortController();
    const shown = AbortSignal.any([signal, showing.signal]);
    fill(pane, state.review ? reviewOf(inbox, shown) : nothingWaits());
    pane.scrollTop = 0;
  });
  const parts = [alerts(inbox, signal), pane, actionBar(inbox, signal)];
  const section = h("section.pane", { "aria-label": "Review" }, parts);
  // On a phone the buttons are below the draft, so the next one must be read from its top.
  const toTop = () => element.scrollTop > 0 && section.scrollIntoView();
  state.watch("busy", () => state.busy || toTop());
  fill(element, queue(inbox), section);
}

function alerts(inbox, signal) {
  const { state } = inbox;
  const element = h("div.alerts.stack", { role: "alert" });
  const again = h("button.link", { onclick: () => inbox.catchUp() }, "Show it as it is now");
  const draw = () =>
    fill(
      element,
      state.notice && h("p.callout", state.notice),
      state.outdated && h("p.callout", "This has been decided or changed meanwhile. ", again),
      // The bar says when the server is away.
      state.error && client.online && failure(state.error),
    );
  state.watch("notice outdated error", draw);
  client.watch("online", draw, signal);
  return element;
}

function forOperators() {
  return empty(
    "The inbox is for operators",
    "Sign in with a token that has the role operate, or read what is published under ",
    h("a", { href: href("memory") }, "Memory"),
    ".",
  );
}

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

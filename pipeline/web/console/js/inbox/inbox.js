// The inbox's state, and the steps that change it.
//
// Only the queue follows the server. The open draft and the ticked ones keep the revisions that
// the operator saw, so a decision on something that has changed is refused and never misapplied.

import { client, get, subscribe } from "../data.js";
import { robotRoute } from "../memory/routes.js";
import { toastWithUndo } from "../memory/undo.js";
import { State } from "../state.js";
import { send, summary } from "./decide.js";
import { dropTyped, keepTyped, typed } from "./typed.js";

const PAGE_DRAFTS = 200;
const MOST_DRAFTS = 2000;
// Longer than a double click, and too short to read a draft in.
const PAUSE_MS = 500;

export class Inbox {
  state = new State({
    loaded: false,
    groups: [],
    drafts: [],
    /** How many drafts wait for each robot, listed or not. */
    waiting: /** @type {Record<string, number>} */ ({}),
    limit: PAGE_DRAFTS,
    review: null,
    ticked: new Map(),
    selectionReason: "",
    /** Counts changes to the edited text, which typed.js keeps. */
    edits: 0,
    notice: "",
    outdated: false,
    busy: false,
    paused: false,
    error: null,
  });
  #pause = 0;
  #refresh;
  #signal;

  constructor(signal) {
    const { state } = this;
    this.#signal = signal;
    this.#refresh = subscribe(signal, {
      load: () => Promise.all([get("inbox", { limit: state.limit }), get("robots")]),
      show([groups, robots]) {
        const drafts = groups.flatMap((group) => group.drafts);
        const waiting = Object.fromEntries(robots.map(({ robot, pending }) => [robot, pending]));
        state.set({ groups, drafts, waiting, error: null, loaded: true });
      },
      fail: (error) => state.set({ error }),
    });
  }

  get canShowMore() {
    return this.state.limit < MOST_DRAFTS;
  }

  showMore() {
    this.state.set({ limit: Math.min(MOST_DRAFTS, this.state.limit + PAGE_DRAFTS) });
    this.#refresh();
  }

  /** Takes no decision for a moment, because the page and not the operator changed what is shown. */
  pause() {
    clearTimeout(this.#pause);
    this.#pause = setTimeout(() => this.resume(), PAUSE_MS);
    this.state.set({ paused: true });
  }

  resume() {
    this.state.set({ paused: false });
  }

  open(review) {
    this.state.set({ review, notice: "" });
  }

  edit(text) {
    keepTyped(this.state.review.id, { text });
    this.state.set({ edits: this.state.edits + 1, paused: false });
  }

  /** A selection has a reason of its own, which ends with it. */
  select(ticked) {
    const { review, ticked: before } = this.state;
    let { selectionReason } = this.state;
    if (![...before.keys()].some((id) => ticked.has(id)))
      selectionReason = (ticked.has(review?.id) && typed(review.id).reason) || "";
    this.state.set({ ticked, selectionReason });
  }

  /** Ticks the drafts, or unticks them if all are ticked. */
  tick(drafts) {
    const { review } = this.state;
    const ticked = new Map(this.state.ticked);
    const all = drafts.every(({ id }) => ticked.has(id));
    for (const draft of drafts) {
      if (all) ticked.delete(draft.id);
      else if (!ticked.has(draft.id))
        ticked.set(draft.id, draft.id === review?.id ? review : draft);
    }
    this.select(ticked);
  }

  /** @param {import("./offers.js").Offer} offer */
  async decide(offer, reason) {
    const { state } = this;
    const [before, { session }] = [state.drafts, client];
    state.set({ busy: true, notice: "" });
    const { decisions, refused, notice } = await send(offer, reason);
    if (client.session !== session) return;
    const results = decisions.flatMap((each) => each.results);
    const done = new Set(results.filter((r) => r.effect !== "held").map(({ draft }) => draft));
    const edits = new Map([...done].map((id) => [id, typed(id).text]));
    for (const id of done) dropTyped(id);
    const made = decisions.filter(
      ({ verdicts, results }) => verdicts.length || results.some(({ draft }) => done.has(draft)),
    );
    if (made.length) toastWithUndo(summary(made), made, (undone) => this.#reopen(undone, edits));
    if (!refused) state.set({ selectionReason: "" });
    await this.catchUp({ notice, done, before });
  }

  /** Shows the open draft and the ticked ones as they are now, or the next if they are `done`. */
  async catchUp({ notice = "", done = new Set(), before = this.state.drafts } = {}) {
    const { state } = this;
    state.set({ busy: true });
    await this.#refresh();
    if (this.#signal.aborted) return;
    const waiting = new Map(state.drafts.filter((d) => !done.has(d.id)).map((d) => [d.id, d]));
    const open = state.review;
    let review = waiting.get(open?.id);
    if (!review && open && !done.has(open.id))
      review = await fetchReview(open.robot, open.id).catch(() => open);
    const later = before.slice(before.findIndex(({ id }) => id === open?.id) + 1);
    review ??= waiting.get(later.find(({ id }) => waiting.has(id))?.id) ?? [...waiting.values()][0];
    const kept = [...state.ticked.keys()].filter((id) => waiting.has(id));
    const ticked = new Map(kept.map((id) => [id, waiting.get(id)]));
    const unused = state.ticked.size > 0 && !ticked.size && state.selectionReason;
    if (unused) notice += ` No selected draft still waits. Your reason was: “${unused}”`;
    this.pause();
    state.set({
      review: state.review === open ? (review ?? null) : state.review,
      ticked,
      selectionReason: ticked.size ? state.selectionReason : "",
      notice: notice.trim(),
      busy: false,
    });
  }

  /** After an undo: the drafts get their edits back, and the first is shown. */
  async #reopen(decisions, edits) {
    const ids = decisions.flatMap(({ results }) => results.map(({ draft }) => draft));
    for (const id of ids) if (edits.get(id) !== undefined) keepTyped(id, { text: edits.get(id) });
    await this.catchUp();
    const review = this.state.drafts.find(({ id }) => ids.includes(id));
    if (review && !this.#signal.aborted) this.open(review);
  }
}

export const fetchReview = (robot, id) =>
  get(`${robotRoute(robot)}/drafts/${encodeURIComponent(id)}`);

// The bar that decides: the reason, and for each offer a button, a key and what it would do.

import { subscribe } from "../data.js";
import { fill, h, onShortcuts, setText } from "../dom.js";
import { count, SECOND } from "../format.js";
import { throttled } from "../timing.js";
import { ACTIONS, isEditing, offersFor } from "./offers.js";
import { resultOf } from "./results.js";
import { keepTyped, typed } from "./typed.js";

const ASKING = "Reason for the history (needed to reject)";
const NOT_SOLVED = "The run was not solved.";

/** @param {import("./inbox.js").Inbox} inbox */
export function actionBar(inbox, signal) {
  const { state } = inbox;
  const reason = h("input.grow", { "aria-label": "Reason", maxlength: 2000, oninput, onkeydown });
  const [selection, row] = [h("div.row.wraps"), h("div.offers")];
  const element = h(
    "footer.actions",
    { "aria-label": "Decide", role: "group" },
    selection,
    h("div.row", reason),
    row,
  );
  /** Those on screen, each with its elements and, once it is known, its result. */
  let tiles = [];
  let [drawn, rejecting] = [0, false];

  function oninput() {
    if (state.ticked.size) state.set({ selectionReason: reason.value });
    else keepTyped(state.review.id, { reason: reason.value });
    inbox.resume();
  }

  function onkeydown({ key, ctrlKey, metaKey, isComposing }) {
    if (key !== "Enter" || ctrlKey || metaKey || isComposing) return;
    if (rejecting) press("reject");
    else reason.blur();
  }

  /** What would change a published note waits until its result is on screen. */
  function isReady({ offer, result }) {
    if (state.busy || state.paused || result?.barred) return false;
    const refuses = ["reject", "unsolved"].includes(offer.action);
    return Boolean(result) || refuses || offer.drafts.every((d) => d.published_text === null);
  }

  function press(action) {
    const tile = tiles.find(({ offer }) => offer.action === action);
    if (!tile || state.busy) return;
    const why = reason.value.trim();
    rejecting = action === "reject" && !why;
    if (rejecting) {
      reason.placeholder = "Why? Then press Enter to reject";
      reason.focus();
    } else if (isReady(tile)) {
      reason.blur();
      inbox.decide(tile.offer, why || (action === "unsolved" ? NOT_SOLVED : ""));
    }
  }

  const canEdit = () => !state.ticked.size && !isEditing(state) && state.review?.actions.edit;

  function setEdit(text) {
    keepTyped(state.review.id, { text });
    state.set({ review: { ...state.review } });
    element.parentElement.querySelector("textarea")?.focus();
  }

  /** The second click of a double click would land on whatever has taken the button's place. */
  function button(selector, label, key, act) {
    function onclick({ detail }) {
      if (detail > 1) return;
      act();
      if (!rejecting) inbox.pause();
    }
    const shortcut = key && { "aria-keyshortcuts": key.replace("Ctrl ↵", "Control+Enter") };
    const hint = key && h("kbd", { "aria-hidden": true }, key);
    return h(`button${selector}`, { onclick, ...shortcut }, label, hint);
  }

  function tileFor(offer, index) {
    const { action, label } = offer;
    const likeliest = state.ticked.size
      ? action === "approve"
      : index === 0 && ["approve", "solved", "edit"].includes(action);
    const tone = action === "reject" ? ".danger" : likeliest ? ".primary" : "";
    const editKey = action === "edit" && "Ctrl ↵";
    const key = isEditing(state) ? editKey : ACTIONS[action][1].toUpperCase();
    const control = button(tone, label, key, () => press(action));
    const said = h("p.result", { id: `result-${action}` });
    control.setAttribute("aria-describedby", said.id);
    return { offer, control, said, result: null };
  }

  function draw() {
    const { review, ticked } = state;
    drawn++;
    tiles = offersFor(state).map(tileFor);
    const tile = (control, text) => h("div.offer", control, h("p.result", text));
    const [refusing, others] = [true, false].map((wanted) =>
      tiles
        .filter(({ offer }) => (offer.action === "reject") === wanted)
        .map(({ control, said }) => h("div.offer", control, said)),
    );
    const [edit, discard] = [() => setEdit(review.text), () => setEdit(undefined)];
    fill(
      row,
      others,
      canEdit() && tile(button("", "Edit", "E", edit), "Change its words, then see the result."),
      isEditing(state) &&
        tile(button("", "Discard edit", "", discard), "Back to the draft's words."),
      refusing,
    );
    row.classList.toggle("several", ticked.size > 0);
    selection.hidden = !ticked.size;
    fill(
      selection,
      h("strong", `${count(ticked.size, "draft")} selected`),
      review && !ticked.has(review.id) && h("span.problem", "The one above is not among them."),
      button(".quiet", "Clear", "", () => inbox.select(new Map())),
    );
    element.hidden = !review && !ticked.size;
    update();
  }

  function update(waiting = "Working out the result…") {
    for (const control of row.querySelectorAll("button"))
      control.disabled = state.busy || state.paused;
    for (const tile of tiles) {
      tile.control.disabled = !isReady(tile);
      setText(tile.said, tile.result?.text ?? waiting);
      tile.said.classList.toggle("problem", Boolean(tile.result?.loses || tile.result?.barred));
    }
    state.set({ outdated: !state.busy && tiles.some(({ result }) => result?.stale) });
  }

  const askResults = subscribe(signal, {
    load: async () => ({
      asked: drawn,
      results: await Promise.all(tiles.map(({ offer }) => resultOf(offer))),
    }),
    show({ asked, results }) {
      if (asked !== drawn) return;
      for (const [index, tile] of tiles.entries()) tile.result = results[index];
      update();
    },
    fail: (error) => update(`The result isn't known. ${error.message}`),
    everyMs: 10 * SECOND,
  });
  const askSoon = throttled(60, signal, askResults);

  state.watch("review ticked", () => {
    rejecting = false;
    const kept = state.ticked.size ? state.selectionReason : typed(state.review?.id).reason;
    Object.assign(reason, { value: kept ?? "", placeholder: ASKING });
  });
  state.watch("review ticked edits", () => {
    draw();
    askSoon();
  });
  // When the list changes, someone else may have decided what is on screen.
  state.watch("drafts", askSoon);
  state.watch("busy paused", () => update());

  // A held key must not decide one draft after another.
  const keys = Object.entries(ACTIONS).map(([action, [, key]]) => [
    key,
    ({ repeat }) => repeat || isEditing(state) || press(action),
  ]);
  const shortcuts = {
    ...Object.fromEntries(keys),
    e: () => canEdit() && !state.busy && setEdit(state.review.text),
    Escape: ({ target }) => target.blur(),
  };
  onShortcuts(shortcuts, signal);
  const publish = ({ key, ctrlKey, metaKey, repeat }) =>
    key === "Enter" && (ctrlKey || metaKey) && !repeat && press("edit");
  document.addEventListener("keydown", publish, { signal });
  return element;
}

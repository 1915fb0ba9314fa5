// The bar that decides: the reason, and a button and a key for each action that applies.

import { fill, h, onShortcuts } from "../dom.js";
import { count } from "../format.js";
import { decide } from "./decide.js";
import { isRun } from "./queue.js";
import { dropTyped, keepTyped, typed } from "./typed.js";

// Name: label, key, and what it means.
const ACTIONS = {
  solved: [
    "Solved: publish",
    "s",
    "Record that the cell was solved, and publish its audit and recipe",
  ],
  unsolved: ["Not solved", "n", "Record that the cell was not solved"],
  approve: ["Approve", "a", "Publish it, or credit its cell to the published note"],
  agrees: ["Agrees", "g", "It says the same: keep the published text, and credit its cell"],
  replaces: ["Replaces", "p", "It is right: publish its text, and start the evidence again"],
  contradicts: [
    "Contradicts",
    "c",
    "It disagrees: keep the published text, and record the contradiction",
  ],
  edit: ["Edit", "e", "Change its words before publishing"],
  reject: ["Reject", "r", "Refuse it. The planner reads the reason"],
};
const TICKED = "ticked";

function actionsFor(draft) {
  const judged = isRun(draft) && draft.state === "pending";
  const verdicts =
    !judged || draft.solved ? [] : draft.solved === null ? ["solved", "unsolved"] : ["solved"];
  return [...verdicts, ...Object.keys(draft.actions)];
}

export function actionBar(state, reload, signal) {
  const subject = () => (state.ticked.size ? TICKED : state.review?.id);
  const editedText = () => (state.ticked.size ? undefined : typed(subject()).text);
  const targets = (action) =>
    (state.ticked.size ? [...state.ticked.values()] : [state.review]).filter(
      (draft) => draft && actionsFor(draft).includes(action),
    );
  const reason = h("input.grow", {
    "aria-label": "Reason",
    maxlength: 2000,
    oninput: () => keepTyped(subject(), { reason: reason.value }),
  });
  const buttons = h("div.row.wraps");
  let rejecting = false;

  function setEdit(text) {
    keepTyped(subject(), { text });
    state.set({ review: { ...state.review } });
    document.querySelector(".pane textarea")?.focus();
  }

  async function act(action) {
    const [drafts, text, id] = [targets(action), editedText(), subject()];
    if (state.busy || !drafts.length) return;
    if (action === "edit" && text === undefined)
      return state.ticked.size || setEdit(state.review.text);
    if (text !== undefined && !["edit", "agrees"].includes(action)) return;
    if ((rejecting = action === "reject" && !reason.value.trim())) {
      reason.placeholder = "Why? Then press Enter to reject";
      return reason.focus();
    }
    reason.blur();
    await decide(state, reload, {
      drafts,
      action,
      text,
      reason: reason.value.trim(),
      done: () => dropTyped(id),
    });
  }

  function button(action, index) {
    const [label, key, meaning] = ACTIONS[action];
    const confidence = !state.ticked.size && action !== "reject" && state.review.actions[action];
    const title = confidence ? `${meaning}. The note becomes ${confidence}` : meaning;
    const tone =
      action === "reject"
        ? ".danger"
        : ["approve", "solved"].includes(action) && index === 0
          ? ".primary"
          : "";
    const text = state.ticked.size ? `${label} ${targets(action).length}` : label;
    return h(
      `button${tone}`,
      { title, disabled: state.busy, "aria-keyshortcuts": key, onclick: () => act(action) },
      text,
      h("kbd", { "aria-hidden": true }, key.toUpperCase()),
    );
  }

  function editButtons() {
    const offer = (action, selector, text) =>
      targets(action).length > 0 &&
      h(selector, { disabled: state.busy, onclick: () => act(action) }, text);
    return [
      offer("edit", "button.primary", [
        "Publish edit",
        h("kbd", { "aria-hidden": true }, "Ctrl ↵"),
      ]),
      state.review.standing === "conflict" && offer("agrees", "button", "Agrees, in these words"),
      h("button", { onclick: () => setEdit(undefined) }, "Discard edit"),
    ];
  }

  function tickedButtons() {
    const offered = Object.keys(ACTIONS).filter(
      (action) => action !== "edit" && targets(action).length,
    );
    const clear = h("button.quiet", { onclick: () => state.set({ ticked: new Map() }) }, "Clear");
    return [
      h("strong", `${count(state.ticked.size, "draft")} selected`),
      offered.map(button),
      clear,
    ];
  }

  const element = h(
    "footer.actions",
    { "aria-label": "Decide", role: "group" },
    h("div.row", reason),
    buttons,
  );
  state.watch("review ticked busy", () => {
    element.hidden = !subject();
    if (element.hidden) return;
    rejecting = false;
    Object.assign(reason, {
      value: typed(subject()).reason ?? "",
      placeholder: "Reason, kept in the note's history (needed to reject)",
    });
    fill(
      buttons,
      state.ticked.size
        ? tickedButtons()
        : editedText() === undefined
          ? actionsFor(state.review).map(button)
          : editButtons(),
    );
  });
  reason.addEventListener(
    "keydown",
    ({ key }) => key === "Enter" && (rejecting ? act("reject") : reason.blur()),
  );
  // A held key must not decide one draft after another.
  const keys = Object.entries(ACTIONS).map(([action, [, key]]) => [
    key,
    ({ repeat }) => repeat || act(action),
  ]);
  onShortcuts({ ...Object.fromEntries(keys), Escape: () => document.activeElement.blur() }, signal);
  const publish = ({ key, ctrlKey, metaKey }) =>
    key === "Enter" && (ctrlKey || metaKey) && editedText() !== undefined && act("edit");
  document.addEventListener("keydown", publish, { signal });
  return element;
}

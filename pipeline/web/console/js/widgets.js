// The small parts that every page shares.

import { client, isOutage, subscribe } from "./data.js";
import { fill, h, onShortcuts } from "./dom.js";
import { icon } from "./icons.js";

export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, text);

export const iconButton = (name, label, onclick) =>
  h("button.icon", { type: "button", "aria-label": label, title: label, onclick }, icon(name));

export const field = (label, control) => h("label.field", h("span", label), control);

/** A <select> of [value, text] pairs. */
export function choice(label, options, value, onchange) {
  const select = h("select", { "aria-label": label, onchange: () => onchange(select.value) });
  fill(
    select,
    options.map(([key, text]) => h("option", { value: key }, text)),
  );
  select.value = value;
  return select;
}

/** Edits `state.words`. The key "/" focuses it. */
export function searchInput(label, state, signal) {
  const input = h("input", {
    type: "search",
    "aria-label": label,
    placeholder: label,
    maxlength: 200,
  });
  input.value = state.words;
  input.addEventListener("input", () => state.set({ words: input.value }));
  onShortcuts({ "/": () => input.focus() }, signal);
  return input;
}

/** [name, value] pairs. Those with no value are left out. */
export function facts(...pairs) {
  const known = pairs.filter((pair) => pair && (pair[1] || pair[1] === 0));
  return h(
    "dl.facts",
    known.map(([name, value]) => [h("dt", name), h("dd", value)]),
  );
}

export function table(headings, rows) {
  const head = h(
    "thead",
    h(
      "tr",
      headings.map((text) => h("th", { scope: "col" }, text)),
    ),
  );
  const body = h(
    "tbody",
    rows.map((row) =>
      h(
        "tr",
        row.map((cell) => h("td", cell)),
      ),
    ),
  );
  return h("div.scrolls", { tabindex: 0 }, h("table", head, body));
}

export const empty = (title, ...hint) => h("div.state", h("strong", title), h("p", hint));

export const loading = (text) => h("div.state.busy", { role: "status" }, h("p", text));

export function failure(error, retry) {
  if (isOutage(error)) return loading(`${error.message} Trying again…`);
  const again = retry && h("button", { type: "button", onclick: retry }, "Try again");
  return h("div.state.failed", { role: "alert" }, h("p", error.message), again);
}

/**
 * Keeps `element` filled with `draw(await load())`; see data.js. Call the result when the question
 * changes, with a text if that should replace the old answer at once.
 * @template T
 * @param {HTMLElement} element
 * @param {AbortSignal} signal
 * @param {{load: () => T | Promise<T>, draw: (value: T) => unknown, everyMs?: number}} parts
 * @returns {(waiting?: string) => Promise<void>}
 */
export function panel(element, signal, { load, draw, everyMs }) {
  let [asked, answered] = [0, -1];
  const refresh = subscribe(signal, {
    load: async () => ({ question: asked, value: await load() }),
    show({ question, value }) {
      answered = question;
      fill(element, draw(value));
    },
    fail(error) {
      // The bar says that the server is away, and the operator may be reading this.
      const away = error.code === "unreachable" || !client.online;
      if (away && answered === asked) return;
      fill(element, failure(error, refresh));
    },
    everyMs,
  });
  return (waiting) => {
    asked++;
    if (waiting) fill(element, loading(waiting));
    return refresh();
  };
}

export function toast(text, tone = "plain") {
  const element = h(`div.toast.${tone}`, text);
  document.querySelector(".toasts")?.replaceChildren(element);
  setTimeout(() => element.remove(), tone === "bad" ? 9000 : 4000);
}

/** An event handler that runs `action`, and reports its failure. */
export function reporting(action) {
  return (event) => {
    event.preventDefault();
    action().catch((error) => toast(error.message, "bad"));
  };
}

/** Resolves to true if the operator confirms. */
export function confirmed(question, detail, verb) {
  const answer = (value) => () => dialog.close(value);
  const dialog = h(
    "dialog",
    { "aria-label": question },
    h("h2", question),
    h("p", detail),
    h(
      "div.row.end",
      h("button", { onclick: answer("") }, "Cancel"),
      h("button.danger", { onclick: answer("yes") }, verb),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    });
  });
}

/**
 * Shows a dialog until it is closed or its page is left. Either aborts `closing`.
 * @param {HTMLDialogElement} dialog
 * @param {AbortController} closing
 * @param {AbortSignal} pageSignal
 */
export function showDialog(dialog, closing, pageSignal) {
  dialog.addEventListener("close", () => closing.abort());
  pageSignal.addEventListener("abort", () => closing.abort(), { signal: closing.signal });
  closing.signal.addEventListener("abort", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
}

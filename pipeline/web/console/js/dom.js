// Builds elements. Every string becomes a text node, so nobody's text can turn into markup.

/**
 * @template {string} S
 * @typedef {S extends `${infer Tag}.${string}` ? ElementOf<Tag>
 *   : S extends keyof HTMLElementTagNameMap ? HTMLElementTagNameMap[S] : HTMLElement} ElementOf
 */

/**
 * h("button.primary", {onclick, "aria-label": "Save"}, "Save"). The attributes are optional.
 * @template {string} S
 * @param {S} selector
 * @param {...any} children
 * @returns {ElementOf<S>}
 */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("aria-")) element.setAttribute(name, value);
    else if (value !== false && value != null)
      element.setAttribute(name, value === true ? "" : value);
  }
  return /** @type {ElementOf<S>} */ (fill(element, children));
}

/**
 * Replaces the children. Lists are flattened; false, null and "" are left out.
 * @template {Element} E
 * @param {E} element
 * @param {...any} children
 */
export function fill(element, ...children) {
  const content = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) {
    if (child || child === 0) content.append(typeof child === "string" ? visible(child) : child);
  }
  element.replaceChildren(content);
  return element;
}

/**
 * Makes these the children, and leaves in place those that are there, with their focus.
 * @param {Element} element
 * @param {Element[]} children
 */
export function fillChanged(element, children) {
  const wanted = new Set(children);
  for (const child of [...element.children]) if (!wanted.has(child)) child.remove();
  let next = element.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else element.insertBefore(child, next);
  }
}

// A reviewer must see all that a planner will read, in the order that it is stored.
const HIDDEN =
  // biome-ignore lint/suspicious/noControlCharactersInRegex: these are what it looks for
  /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2066-\u2069\u{e0000}-\u{e007f}]/gu;
const visible = (text) =>
  text.replace(HIDDEN, (char) => `\\u{${char.codePointAt(0).toString(16)}}`);

export function setText(element, text) {
  if (element.textContent !== visible(text)) element.textContent = visible(text);
}

/** Calls `handle(event)` for the keys of `shortcuts`, unless the operator is typing. */
export function onShortcuts(shortcuts, signal) {
  const listen = (event) => {
    const { target, key } = event;
    if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
    if (!Object.hasOwn(shortcuts, key) || document.querySelector("dialog[open]")) return;
    const typing = target.matches("textarea, select, input:not([type=checkbox], [type=range])");
    if (typing && key !== "Escape") return;
    if (key === " " && target.matches("button, summary, [type=checkbox]")) return;
    event.preventDefault();
    shortcuts[key](event);
  };
  document.addEventListener("keydown", listen, { signal });
}

// The view's link: #/page?name=value. A fragment never reaches the server or its proxies' logs.

import { queryString } from "./http.js";

/** @type {(page: string, query?: import("./http.js").Query) => string} */
export const href = (page, query) => `#/${page}?${queryString(query)}`.replace(/\?$/, "");

export function readLink() {
  const [, page, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s) ?? [];
  return { page, query: new URLSearchParams(query) };
}

let shown = "";

/** The link to show now. From here on `writeLink` may change it. */
export function followLink() {
  shown = location.hash;
  return readLink();
}

/** A link that was just opened, and is not shown yet, must not be overwritten by the old view. */
export function writeLink(page, query) {
  if (location.hash !== shown || readLink().page !== page) return;
  history.replaceState(null, "", href(page, query));
  shown = location.hash;
}

const INTERRUPTED = "trackseal.view";

/** Keeps the view for the next sign-in link, which may well be opened in a new tab. */
export const keepView = () => localStorage.setItem(INTERRUPTED, shown);
export const dropView = () => localStorage.removeItem(INTERRUPTED);

/** The token of a sign-in link. The last view takes its place in the address bar and history. */
export function takeToken() {
  const secret = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!secret) return null;
  const view = shown || localStorage.getItem(INTERRUPTED) || "";
  history.replaceState(null, "", location.pathname + view);
  return secret;
}

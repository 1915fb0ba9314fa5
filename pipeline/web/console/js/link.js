// The view's link: #/page?name=value. A fragment never reaches the server or its proxies' logs.

import { queryString } from "./api.js";

export const href = (page, query) => `#/${page}?${queryString(query)}`.replace(/\?$/, "");

export function readLink() {
  const [, page, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  return { page, query: new URLSearchParams(query) };
}

let shown = null;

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

/** The token of a sign-in link, which leaves the address bar and the history entry. */
export function takeToken() {
  const secret = new URLSearchParams(location.hash.slice(1)).get("token");
  if (secret) history.replaceState(null, "", location.pathname);
  return secret;
}

// Draws the bar, and shows the page that the link names to whoever is signed in.

import { client, get, isOutage, subscribe } from "./data.js";
import { fill, h } from "./dom.js";
import { toggleZone, zoneName } from "./format.js";
import { followLink, href, readLink } from "./link.js";
import { signOut, startSigningIn } from "./signin.js";
import { applyTheme, toggleTheme } from "./theme.js";
import { tracksPage } from "./tracks/page.js";
import { failure, iconButton } from "./widgets.js";

/**
 * What a page is given. Leaving it, or a change of identity, aborts the signal.
 * @typedef {object} Visit
 * @property {import("./data.js").Session} session
 * @property {URLSearchParams} query
 * @property {AbortSignal} signal
 * @property {(count: number) => void} showPending
 */

/** @typedef {(element: HTMLElement, visit: Visit) => unknown} Page */

/** @type {Record<string, [string, () => Promise<Page>]>} */
const PAGES = {
  tracks: ["Tracks", async () => tracksPage],
  inbox: ["Inbox", async () => (await import("./inbox/page.js")).inboxPage],
  memory: ["Memory", async () => (await import("./memory/page.js")).memoryPage],
  health: ["Health", async () => (await import("./health/page.js")).healthPage],
};
const RETRY_MS = 3000;

const bar = h("header.bar");
const outage = h(
  "p.outage",
  { role: "alert" },
  "The server doesn't answer, so what is shown may be out of date. ",
  "Check that “trackseal serve” is running. This page keeps trying.",
);
const main = h("main");
const toasts = h("div.toasts", { role: "status" });
const pending = h("span.badge.accent", { hidden: true });
const lastLinks = new Map();
let leaving = new AbortController();

async function show() {
  const { session } = client;
  leaving.abort();
  // A question that the last page asked must not be answered on this one.
  for (const dialog of document.querySelectorAll("dialog:not(.signin)")) dialog.remove();
  if (!session) return;
  if (!Object.hasOwn(PAGES, readLink().page)) history.replaceState(null, "", href("tracks"));
  const { page, query } = followLink();
  const [title, load] = PAGES[page];
  leaving = new AbortController();
  const { signal } = leaving;
  const element = h(`div.page.${page}`);
  document.title = `${title} · Trackseal`;
  drawBar(session, page);
  fill(main, element);
  // Later, so that the page's own requests go first.
  if (session.can("operate") && page !== "inbox") setTimeout(() => countPending(signal), 1000);
  const draw = await load().catch((error) => reloadAfterOutage(element, error, signal));
  if (!draw || signal.aborted) return;
  try {
    await draw(element, { session, query, signal, showPending });
  } catch (error) {
    fill(element, failure(error, show));
    if (isOutage(error)) setTimeout(() => signal.aborted || show(), RETRY_MS);
  }
}

/** A browser doesn't fetch a module again that once failed, so only a reload brings the page. */
function reloadAfterOutage(element, error, signal) {
  const reload = () => location.reload();
  let away = !client.online;
  subscribe(signal, {
    load: () => get("session").then(() => null),
    show: () => (away ? reload() : fill(element, failure(error, reload))),
    fail(cause) {
      away = true;
      fill(element, failure(cause));
    },
  });
  return null;
}

/** @param {import("./data.js").Session} session */
function drawBar(session, current) {
  const usable = Object.entries(PAGES).filter(
    ([page]) => page !== "inbox" || session.can("operate"),
  );
  const tabs = usable.map(([page, [title]]) => {
    const link = page === current ? href(page) : (lastLinks.get(page) ?? href(page));
    return h(
      "a",
      { href: link, "aria-current": page === current && "page" },
      title,
      page === "inbox" && pending,
    );
  });
  const switchZone = () => {
    toggleZone();
    show();
  };
  fill(
    bar,
    h(
      "span.brand",
      h("img", { src: "console/icon.svg", alt: "", width: 24, height: 24 }),
      h("span", "Trackseal"),
    ),
    h("nav", { "aria-label": "Pages" }, tabs),
    h(
      "div.identity",
      h("span.store", { title: `Serving ${session.store}` }, h("bdi", session.store)),
      h("span.who", session.name, !session.can("operate") && " · read-only"),
    ),
    h(
      "button.quiet",
      { onclick: switchZone, title: "Switch times between UTC and this browser's zone" },
      zoneName(),
    ),
    iconButton("theme", "Switch between light and dark", toggleTheme),
    h("button.quiet", { onclick: signOut }, "Sign out"),
  );
}

function countPending(signal) {
  subscribe(signal, {
    load: () => get("robots"),
    show: (robots) => showPending(robots.reduce((sum, robot) => sum + robot.pending, 0)),
    fail: () => showPending(0),
    everyMs: 15_000,
  });
}

function showPending(count) {
  Object.assign(pending, { hidden: !count, textContent: count });
}

addEventListener("hashchange", ({ oldURL }) => {
  if (location.hash.startsWith("#token=")) return;
  const { hash } = new URL(oldURL);
  lastLinks.set(hash.match(/^#\/(\w+)/)?.[1], hash);
  show();
});

applyTheme();
const top = h("div", bar);
fill(document.body, top, main, toasts);
client.watch("online", () => (client.online ? outage.remove() : top.append(outage)));
client.watch("session", () => {
  // Nothing that one token was shown is left for the next.
  for (const element of [bar, main, toasts]) fill(element);
  lastLinks.clear();
  showPending(0);
  show();
});
startSigningIn();

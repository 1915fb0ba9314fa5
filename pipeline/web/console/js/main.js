// Signs in, draws the bar, and shows the page that the link names.

import { dropToken, get, hasToken, openSession } from "./api.js";
import { fill, h } from "./dom.js";
import { followLink, href, readLink, takeToken } from "./link.js";
import { signIn } from "./signin.js";
import { applyTheme, toggleTheme } from "./theme.js";
import { poll } from "./timing.js";
import { tracksPage } from "./tracks/page.js";
import { failure, iconButton } from "./widgets.js";

// A page is a function of (element, {session, query, signal, showPending}). Leaving aborts the signal.
const PAGES = {
  tracks: ["Tracks", async () => tracksPage],
  inbox: ["Inbox", async () => (await import("./inbox/page.js")).inboxPage],
  memory: ["Memory", async () => (await import("./memory/page.js")).memoryPage],
  health: ["Health", async () => (await import("./health/page.js")).healthPage],
};

const bar = h("header.bar");
const brand = h(
  "span.brand",
  h("img", { src: "console/icon.svg", alt: "", width: 24, height: 24 }),
  "Trackseal",
);
const main = h("main");
const pending = h("span.badge.accent", { hidden: true });
const lastLinks = {};
let session = null;
let leaving = new AbortController();

async function start(reason) {
  const secret = takeToken();
  const before = session;
  session = null;
  if (!secret && hasToken())
    session = await openSession().catch((error) => void (reason ??= error.message));
  session ??= await signIn(secret, reason);
  if (secret || String(before?.roles) !== String(session.roles)) await show();
  else drawBar();
}

async function show() {
  if (!Object.hasOwn(PAGES, readLink().page)) history.replaceState(null, "", href("tracks"));
  const { page, query } = followLink();
  const [title, load] = PAGES[page];
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const element = h(`div.page.${page}`);
  document.title = `${title} · Trackseal`;
  drawBar();
  fill(main, element);
  if (session.can("operate") && page !== "inbox")
    setTimeout(() => poll(15_000, signal, countPending), 1000);
  try {
    const draw = await load();
    if (!signal.aborted) await draw(element, { session, query, signal, showPending });
  } catch (error) {
    fill(
      element,
      failure(error, () => location.reload()),
    );
  }
}

function drawBar() {
  const current = readLink().page;
  const usable = Object.entries(PAGES).filter(
    ([page]) => page !== "inbox" || session.can("operate"),
  );
  const tabs = usable.map(([page, [title]]) => {
    const link = page === current ? href(page) : (lastLinks[page] ?? href(page));
    return h(
      "a",
      { href: link, "aria-current": page === current && "page" },
      title,
      page === "inbox" && pending,
    );
  });
  fill(
    bar,
    brand,
    h("nav", { "aria-label": "Pages" }, tabs),
    h("span.who", session.name, !session.can("operate") && " · read-only"),
    iconButton("theme", "Switch between light and dark", toggleTheme),
    h("button.quiet", { onclick: signOut }, "Sign out"),
  );
}

async function countPending() {
  const robots = await get("robots").catch(() => []);
  showPending(robots.reduce((sum, robot) => sum + robot.pending, 0));
}

function showPending(count) {
  Object.assign(pending, { hidden: !count, textContent: count });
}

function signOut() {
  dropToken();
  sessionStorage.clear();
  location.reload();
}

addEventListener("hashchange", ({ oldURL }) => {
  const { hash } = new URL(oldURL);
  lastLinks[hash.match(/^#\/(\w+)/)?.[1]] = hash;
  if (!location.hash.startsWith("#token=")) return session && show();
  document.querySelector("dialog.signin")?.remove();
  return start();
});
addEventListener(
  "signedout",
  () => session && start("Your token has expired or was revoked. Sign in again."),
);

applyTheme();
fill(document.body, bar, main, h("div.toasts", { role: "status" }));
start();

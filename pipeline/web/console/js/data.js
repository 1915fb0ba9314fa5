// The data layer: who is signed in, whether the server answers, and what has changed.
//
// A panel keeps no data of its own. It subscribes, with its page's signal:
//
//   const refresh = subscribe(signal, {
//     load: () => get("robots"),     // any reads, resolving to plain JSON
//     show: (robots) => ...,         // called at first, and whenever that differs
//     fail: (error) => ...,          // `show` is called again once a load succeeds
//   });
//
// `load` runs now, every few seconds, after a write from any tab, and when the server is back. Call
// `refresh()` when the question changes: an answer to the old one is then never shown. `panel` in
// widgets.js does all this for one element. When the identity changes, main.js aborts the page's
// signal and builds the page anew, and no reply to the old token is delivered.
//
// Reads are retried. Writes never are: one that got no reply fails with the code "unconfirmed",
// since it may have been done. A read that got none fails with "unreachable" or "timeout".

import { SECOND } from "./format.js";
import { ApiError, request } from "./http.js";
import { State } from "./state.js";
import { sleep } from "./timing.js";

const HEARTBEAT_MS = 2 * SECOND;
const HEARTBEAT_LIMIT_MS = 8 * SECOND;
const LIMIT_MS = 30 * SECOND;
export const LONG_LIMIT_MS = 3600 * SECOND;
const RETRY_AFTER_MS = [300, 1000];
const REFRESH_MS = 4 * SECOND;

/**
 * @typedef {object} Session
 * @property {string} name
 * @property {string[]} roles
 * @property {string[]} tracks
 * @property {string[]} robots
 * @property {string} expires
 * @property {string} store
 * @property {(role: string) => boolean} can
 */

/** `session` is null while nobody is signed in. `refused` is the session that the server ended. */
export const client = new State({
  session: /** @type {Session | null} */ (null),
  refused: /** @type {Session | null} */ (null),
  online: true,
});

/** @type {{secret: string} | null} */
let identity = null;
let skewMs = 0;
let answeredAt = 0;
const changes = new EventTarget();
const otherTabs = new BroadcastChannel("trackseal.changes");
const announceChange = () => changes.dispatchEvent(new Event("change"));
otherTabs.addEventListener("message", announceChange);

/** The server's clock, which is the one that live data is judged by. */
export const now = () => Date.now() + skewMs;

/** Whether a read failed for want of a reply, so that what was shown before may still be right. */
export const isOutage = (error) => error.code === "unreachable" || error.code === "timeout";

/**
 * What a token allows. Nothing changes until `useSession`.
 * @param {string} secret
 * @returns {Promise<Session>}
 */
export async function readSession(secret) {
  const asked = Date.now();
  const session = await request(secret, "GET", "session", { timeoutMs: HEARTBEAT_LIMIT_MS });
  // The server read its clock during the request, so the skew lies between these two.
  const [least, most] = [Date.now(), asked].map((ms) => Date.parse(session.now) - ms);
  if (skewMs < least || skewMs > most) skewMs = least;
  const can = (role) => session.roles.includes(role) || session.roles.includes("operate");
  return { ...session, can };
}

/**
 * @param {string} secret
 * @param {Session} session
 */
export async function useSession(secret, session) {
  const mine = { secret };
  identity = mine;
  client.set({ session, refused: null, online: true });
  while (identity === mine) {
    await sleep(HEARTBEAT_MS);
    const asked = performance.now();
    await asIdentity(readSession).catch((error) => {
      // Other replies show that the server is only busy.
      if (isOutage(error) && answeredAt < asked) client.set({ online: false });
    });
  }
}

export function endSession({ refused = false } = {}) {
  identity = null;
  client.set({ session: null, refused: refused ? client.session : null, online: true });
}

/**
 * Sends with the current token, and learns from the outcome about the token and the connection.
 * @param {(secret: string) => Promise<any>} send
 */
async function asIdentity(send) {
  const mine = identity;
  const [outcome] = mine ? await Promise.allSettled([send(mine.secret)]) : [];
  if (!outcome || identity !== mine) throw new ApiError("signed_out", "You were signed out.");
  const error = outcome.status === "rejected" ? outcome.reason : null;
  if (error?.status === 401) endSession({ refused: true });
  else if (!error || !isOutage(error)) noteAnswer();
  if (outcome.status === "rejected") throw error;
  return outcome.value;
}

function noteAnswer() {
  answeredAt = performance.now();
  if (client.online) return;
  client.set({ online: true });
  announceChange();
}

/**
 * @param {string} route
 * @param {import("./http.js").Query} [query]
 * @param {{timeoutMs?: number, file?: boolean, bytes?: boolean}} [options]
 * @returns {Promise<any>}
 */
export async function get(route, query, options) {
  const [mine, call] = [identity, { query, timeoutMs: LIMIT_MS, ...options }];
  for (let attempt = 0; ; attempt++) {
    try {
      return await asIdentity((secret) => request(secret, "GET", route, call));
    } catch (error) {
      const passing = error.code === "unreachable" || error.status === 429 || error.status === 503;
      if (!passing || !client.online || attempt === RETRY_AFTER_MS.length) throw error;
      await sleep(RETRY_AFTER_MS[attempt]);
      if (identity !== mine) throw error;
    }
  }
}

/**
 * A POST that changes nothing, such as a preview.
 * @type {(route: string, body: object) => Promise<any>}
 */
export const ask = (route, body) =>
  asIdentity((secret) => request(secret, "POST", route, { body, timeoutMs: LIMIT_MS }));

/** @type {(route: string, body?: object, options?: {timeoutMs?: number}) => Promise<any>} */
export const post = (route, body, options) => write("POST", route, { body, ...options });

/** @type {(route: string, query: import("./http.js").Query) => Promise<any>} */
export const remove = (route, query) => write("DELETE", route, { query });

async function write(method, route, call) {
  try {
    return await asIdentity((secret) =>
      request(secret, method, route, { timeoutMs: LIMIT_MS, ...call }),
    );
  } catch (error) {
    if (!isOutage(error)) throw error;
    throw new ApiError("unconfirmed", `${error.message} This may or may not have been done.`);
  } finally {
    // A refusal too is a sign that something has changed.
    announceChange();
    otherTabs.postMessage(null);
  }
}

/**
 * Keeps a panel current until `signal` aborts. The `refresh` that it gives resolves once the newest
 * answer, or its failure, has been shown.
 * @template T
 * @param {AbortSignal} signal
 * @param {object} subscriber
 * @param {() => T | Promise<T>} subscriber.load
 * @param {(value: T) => void} subscriber.show
 * @param {(error: ApiError) => void} subscriber.fail
 * @param {number} [subscriber.everyMs]
 * @returns {() => Promise<void>}
 */
export function subscribe(signal, { load, show, fail, everyMs = REFRESH_MS }) {
  let [timer, loads, latest] = [0, 0, Promise.resolve()];
  /** @type {string | null} */
  let shown = null;

  async function run() {
    clearTimeout(timer);
    if (signal.aborted) return;
    const [mine, started] = [++loads, performance.now()];
    const [outcome] = await Promise.allSettled([(async () => load())()]);
    if (signal.aborted) return;
    if (mine !== loads) return latest;
    // What is slow to answer is asked for less often.
    const pause = outcome.status === "rejected" ? Math.min(everyMs, REFRESH_MS) : everyMs;
    const wait = Math.max(pause, Math.min(3 * (performance.now() - started), LIMIT_MS));
    timer = setTimeout(() => document.hidden || refresh(), wait);
    const before = shown;
    shown = outcome.status === "fulfilled" ? JSON.stringify([outcome.value]) : null;
    if (outcome.status === "rejected") fail(outcome.reason);
    else if (shown !== before) show(outcome.value);
  }
  function refresh() {
    latest = run();
    return latest;
  }
  const refreshIfVisible = () => document.hidden || refresh();
  changes.addEventListener("change", refreshIfVisible, { signal });
  document.addEventListener("visibilitychange", refreshIfVisible, { signal });
  refresh();
  return refresh;
}

// Signing in and out: by a link, by a token kept from before, or by the form.

import { client, endSession, isOutage, now, readSession, useSession } from "./data.js";
import { h } from "./dom.js";
import { SECOND } from "./format.js";
import { dropView, followLink, keepView, takeToken } from "./link.js";
import { sleep } from "./timing.js";
import { dropTokens, keepToken, keptToken, releaseTab, watchTokens } from "./tokens.js";
import { field } from "./widgets.js";

const LINK_ENDED =
  "This sign-in link has ended, as it does when the server is restarted. " +
  "Open the newest link that the server printed. Your view is kept.";

/** Only the latest attempt may sign in. */
let attempts = 0;

/** `serve` names its link's token after its port. */
const isLink = (name = "") => /^console-\d+$/.test(name);

export function startSigningIn() {
  client.watch("refused", () => client.refused && askAgain(client.refused));
  client.watch("online refused", () => {
    const interrupted = client.refused ?? (client.online ? null : client.session);
    if (isLink(interrupted?.name)) keepView();
  });
  watchTokens((token) => {
    // A tab never changes to another name by itself.
    const mine = !client.refused || client.refused.name === token.name;
    if (!client.session && mine) resume(token);
  }, leave);
  addEventListener("hashchange", () => location.hash.startsWith("#token=") && begin());
  begin();
}

export function signOut() {
  dropTokens();
  dropView();
  leave();
}

function leave() {
  endSession();
  sessionStorage.clear();
  ask();
}

function begin() {
  const [secret, kept] = [takeToken(), keptToken()];
  followLink();
  endSession();
  if (secret) resume({ secret }, true);
  else if (kept) resume(kept);
  else ask();
}

/**
 * Signs in without the form. An outage says nothing about the token, so it is waited out.
 * @param {import("./tokens.js").Kept} token
 */
async function resume(token, given = false) {
  const mine = attempts + 1;
  try {
    await accept(token.secret, given);
  } catch (error) {
    if (mine !== attempts) return;
    if (isOutage(error)) {
      client.set({ online: false });
      await sleep(SECOND);
      if (mine === attempts) resume(token, given);
    } else if (error.status !== 401) ask(error.message);
    else if (given) ask(LINK_ENDED);
    else askAgain(token);
  }
}

async function accept(text, given) {
  const mine = ++attempts;
  const secret = text.match(/tsk_\w+/)?.[0];
  if (!secret) throw new Error("That is not a token. A token starts with tsk_.");
  const session = await readSession(secret);
  if (!session.can("read"))
    throw new Error("This token can't read. Use one with the role read or operate.");
  if (mine !== attempts) return;
  keepToken({ secret, name: session.name, expires: session.expires }, given);
  if (given) dropView();
  document.querySelector("dialog.signin")?.remove();
  useSession(secret, session);
}

/** @param {{name?: string, expires?: string}} token One that the server no longer takes. */
function askAgain({ name, expires = "" }) {
  releaseTab();
  const expired = Date.parse(expires) <= now() + SECOND;
  if (isLink(name))
    ask(expired ? "This sign-in link has expired. Restart the server for a new one." : LINK_ENDED);
  else ask(`Your token ${expired ? "has expired" : "was revoked"}. Sign in again.`);
}

function ask(reason = "") {
  attempts++;
  client.set({ online: true });
  const input = h("input", {
    type: "password",
    required: true,
    autofocus: true,
    autocomplete: "off",
  });
  const problem = h("p.problem", { role: "alert" }, reason);
  function onsubmit(event) {
    event.preventDefault();
    accept(input.value, true).catch((error) => {
      problem.textContent = error.message;
    });
  }
  const dialog = h(
    "dialog.signin",
    { "aria-label": "Sign in", onclose: () => dialog.isConnected && dialog.showModal() },
    h("img", { src: "console/icon.svg", alt: "", width: 40, height: 40 }),
    h("h1", "Sign in to Trackseal"),
    h(
      "p",
      "Open the link that ",
      h("code", "trackseal serve"),
      " printed, or paste a token. To make one:",
    ),
    h("pre", "trackseal token create NAME --role operate"),
    h("form.stack", { onsubmit }, field("Token", input), problem, h("button.primary", "Sign in")),
  );
  document.querySelector("dialog.signin")?.remove();
  document.body.append(dialog);
  dialog.showModal();
}

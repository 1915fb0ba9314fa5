// What the map says while the store has no track: a command that sends the first position.

import { h } from "../dom.js";
import { keptToken } from "../tokens.js";
import { reporting, toast } from "../widgets.js";

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/** A name that the first of the token's patterns covers. */
const trackFor = (patterns) =>
  patterns.includes("*")
    ? "robot-1"
    : patterns[0].replace(/\[!.+?\]|[*?]/g, "1").replace(/\[(.).*?\]/g, "$1");

/** @param {import("../data.js").Session} session */
export function welcome(session) {
  const writes = session.can("ingest");
  const row = JSON.stringify({ track: trackFor(session.tracks), x: 1, y: 2 });
  const command = h(
    "pre.command",
    { "aria-label": "Command", role: "group" },
    `curl ${quoted(new URL("v1/observations", location.href).href)}`,
    ' -H "Authorization: Bearer ',
    writes ? h("span.secret", { "aria-hidden": "true" }, keptToken()?.secret) : "$TOKEN",
    `" -H 'Content-Type: application/json' -d ${quoted(`${row.slice(0, -1)},"t":`)}"$(date +%s)}"`,
  );
  async function copy() {
    getSelection().selectAllChildren(command);
    await navigator.clipboard.writeText(command.textContent);
    toast("Copied.");
  }
  return h(
    "div.state",
    h("strong", "No tracks yet"),
    h("p", "The store is ", h("code", session.store), "."),
    h("p", "Replay a capture with ", h("code", "trackseal replay FILE"), ", or send a position:"),
    command,
    // Browsers give the clipboard only to loopback and HTTPS.
    isSecureContext && h("button", { onclick: reporting(copy) }, "Copy"),
    h(
      "small",
      writes
        ? "The covered part is your token. Give each robot one of its own."
        : "Your token can't write. Set TOKEN to one with the role ingest.",
    ),
  );
}

// The incident page. It checks the file that it is in or, with no data, those that it is given.

import { fill, h } from "../../../web/console/js/dom.js";
import { claims, contents, failedBanner, passedBanner, signersSection } from "./proof.js";
import { replay, unobserved } from "./replay.js";
import { buildScene } from "./scene.js";
import { resemblesBundle } from "./verifier/bundle.js";
import { Refusal, refuseUnless } from "./verifier/bytes.js";
import { readKeys } from "./verifier/envelope.js";
import { MAX_FILE_BYTES, resemblesIncident, verifyFile, verifyParts } from "./verifier/incident.js";
import { dateOf, fullTime, listed, trackName } from "./words.js";

const MAX_KEY_BYTES = 4 * 2 ** 20;
const main = document.querySelector("main");
const [bundle, details, seal] = ["bundle", "details", "seal"].map(
  (id) => document.getElementById(id)?.textContent ?? "",
);
const ownPage = bundle.trim() !== "";
/** What the reader has dropped or chosen. */
const given = { file: null, keys: null, problem: "" };
let queue = Promise.resolve();

async function check() {
  await crypto.subtle.importKey("raw", new Uint8Array(32).fill(9), "Ed25519", false, ["verify"]);
  if (!ownPage) return verifyFile(given.file.data, given.keys.found);
  return verifyParts({ bundle, details, seal }, given.keys?.found ?? (await ownKeys()));
}

/** These show only that the file agrees with itself. The reader has to compare their fingerprints. */
async function ownKeys() {
  try {
    return await readKeys(JSON.parse(details).keys);
  } catch {
    throw new Refusal("the public key in it is missing or damaged");
  }
}

async function update() {
  delete document.body.dataset.verdict;
  const title = h("h1", ownPage ? "Incident record" : "Check a record");
  if (!ownPage && !(given.file && given.keys)) return void fill(main, title, chooser());
  fill(main, title, h("p", { role: "status" }, "Checking…"));
  let outcome;
  try {
    outcome = await check();
    if (outcome.verdict !== "failed") fill(main, title, !ownPage && chooser(), report(outcome));
  } catch (error) {
    const unable = !crypto.subtle || !Map.groupBy || error.name === "NotSupportedError";
    const reason = unable ? "it lacks Ed25519 signatures or other recent features" : error.message;
    outcome = { verdict: "failed", fault: unable ? "browser" : "evidence", reason };
  }
  if (outcome.verdict === "failed") {
    // With the file's own key, an unknown signer is just one more sign of damage.
    const fault = outcome.fault === "key" && !given.keys ? "evidence" : outcome.fault;
    fill(main, title, failedBanner({ fault, reason: outcome.reason }), given.keys && chooser());
  }
  document.body.dataset.verdict = outcome.verdict;
}

function report(outcome) {
  const scene = buildScene(outcome.segments, outcome.details);
  const { at_ns, from_ns, to_ns } = scene.details;
  const shown = new Set(scene.places.flatMap(({ lines }) => lines.map(({ track }) => track)));
  const absent = scene.tracks.filter((track) => !shown.has(track));
  const local = dateOf(at_ns).toLocaleString("en-GB", { dateStyle: "long", timeStyle: "long" });
  document.title = `Incident record, ${fullTime(at_ns)}`;
  return [
    scene.tracks.length > 0 &&
      h(
        "p.note.period",
        `From ${fullTime(from_ns)} to ${fullTime(to_ns)}.`,
        !scene.bare && ` In this device's time zone, the incident was on ${local}.`,
      ),
    passedBanner(outcome, Boolean(given.keys)),
    h(
      "p.note.paper",
      "This is a printout, which can't be checked. The evidence is the file",
      given.file && [" ", h("bdi", given.file.name)],
      ": keep it.",
    ),
    absent.length > 0 &&
      h("p.caution", "Not observed in this period: ", listed(absent.map(trackName)), "."),
    scene.places.length > 1 &&
      h(
        "p.caution",
        "Nothing here aligns the following places with each other, so no distance between them is known.",
      ),
    scene.places.map((place) => replay(scene, place)),
    absent.length > 0 && unobserved(scene, absent),
    claims(outcome, scene, ownPage),
    signersSection(outcome, ownPage && chooser()),
    contents(outcome, scene),
  ];
}

function chooser() {
  const input = h("input", {
    type: "file",
    multiple: true,
    hidden: true,
    onchange: () => take([...input.files]),
  });
  const line = (what, item) =>
    h("li", `${what}: `, item ? h("bdi", item.name) : h("em", "not given yet"));
  return h(
    "div.drop.screen",
    h(
      "p",
      ownPage
        ? "If the operator gave you their public key as a file, drop it here and the page compares it."
        : "This page checks that a record is unchanged, and who signed it. Drop two files here: the record (an incident file, .html, or a bundle) and the signer's public key (.pem). Nothing leaves this device.",
    ),
    // The browser's own control would go on saying that no file is chosen.
    h("button", { onclick: () => input.click() }, ownPage ? "Choose the key…" : "Choose files…"),
    input,
    !ownPage && h("ul", line("Record", given.file), line("Public key", given.keys)),
    !ownPage &&
      !given.file !== !given.keys &&
      h(
        "p.caution",
        `Nothing has been checked yet. Now add the ${given.file ? "public key" : "record"}.`,
      ),
    !ownPage &&
      h(
        "p.note",
        "Get the key from its owner, by another route than the record. A key inside the record is never used.",
      ),
    given.problem && h("p.caution", { role: "alert" }, given.problem),
  );
}

/** One drop at a time, so that a slow check can't put its verdict on a later file. */
function take(files) {
  delete document.body.dataset.verdict;
  queue = queue.then(async () => {
    given.problem = "";
    let taken = 0;
    for (const file of files) {
      try {
        taken += await read(file, taken > 0);
      } catch (error) {
        given.problem += `${file.name} can't be used: ${error.message}. `;
        // An earlier file's verdict must not pass for this one's.
        given.file = null;
      }
    }
    await update();
    if (given.problem) main.querySelector(".drop")?.scrollIntoView();
    else scrollTo(0, 0);
  });
}

/** Returns 1 for a bundle or an incident file, and 0 for keys. */
async function read(file, hasOne) {
  refuseUnless(file.size <= MAX_FILE_BYTES, `it is over ${MAX_FILE_BYTES >> 20} MiB`);
  const data = new Uint8Array(await file.arrayBuffer());
  // PowerShell saves a command's output as UTF-16.
  const text = resemblesBundle(data)
    ? null
    : new TextDecoder(data[0] === 0xff ? "utf-16le" : "utf-8").decode(data);
  if (text === null || resemblesIncident(text)) {
    refuseUnless(!ownPage, "this page takes only a public key");
    refuseUnless(!hasOne, "this page checks one file at a time");
    given.file = { name: file.name, data };
    return 1;
  }
  refuseUnless(
    text.includes(" KEY-----") && file.size <= MAX_KEY_BYTES,
    "it is not an incident file, a bundle or a public key",
  );
  given.keys = { name: file.name, found: await readKeys(text) };
  return 0;
}

addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  if (event.dataTransfer.files.length) take([...event.dataTransfer.files]);
});
queue = update();

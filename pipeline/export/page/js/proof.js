// The verdict, and what it does and doesn't prove, for a reader who knows no cryptography.

import { h } from "../../../web/console/js/dom.js";
import { periodOf } from "./scene.js";
import { bound, count, duration, fullTime, listed, table } from "./words.js";

const ASK_AGAIN = "Ask the sender for the file again, as an attachment.";
const FAILURES = {
  evidence: [
    "Do not rely on this file: its evidence fails the check.",
    `It was changed or damaged after it was signed, or can't be checked here. ${ASK_AGAIN}`,
  ],
  page: [
    "Do not rely on this file: the page was changed.",
    `The signed recording in it is intact, but not the page that shows it. ${ASK_AGAIN}`,
  ],
  key: [
    "Do not rely on this file: it was not signed with this key.",
    "Either the key is the wrong one, or the file is not from the key's owner. Ask the owner for all of their public keys.",
  ],
  browser: [
    "This browser can't check the file.",
    "Open it from your own disk, in a recent Chrome, Edge, Firefox or Safari.",
  ],
};

export function failedBanner({ fault, reason }) {
  const [title, advice] = FAILURES[fault];
  return h(
    "section.verdict.failed",
    { role: "alert" },
    h("h2", `✕ ${title}`),
    h("p", `${advice} No position is shown.`),
    h("p.note", "The check found that ", h("bdi", reason), "."),
  );
}

/** `compared` says that the reader gave the key, and that it didn't come from the file. */
export function passedBanner({ verdict, segments, signers }, compared) {
  const proven = segments.filter(({ source }) => source);
  const rows = proven.reduce((sum, segment) => sum + segment.count - segment.markers.length, 0);
  const verified = verdict === "verified";
  return h(
    `section.verdict.${verdict}`,
    { role: "status" },
    h(
      "h2",
      verified
        ? "✓ Verified: the recording has not been changed since it was signed."
        : "✓ Signed: the paths have not been changed since they were signed.",
    ),
    h(
      "p",
      verified
        ? `This browser has just checked every signature, and compared the paths with all ${count(rows, "original measurement")}.`
        : `This browser has just checked every signature. ${proven.length ? "Some of the" : "The"} original measurements are not in the file, so the margin of error is the signer's word and could not be checked again.`,
    ),
    compared
      ? h("p", h("strong", "It was signed with the key that you gave."))
      : h(
          "p",
          h("strong", "One step is yours: check who signed it. "),
          "Anyone can sign a file, so compare the key's fingerprint, which starts ",
          fingerprint(signers[0].fingerprint.slice(0, 16)),
          ", as ",
          h("a", { href: "#key" }, "“Who signed it”"),
          " explains.",
        ),
  );
}

const fingerprint = (digits) =>
  h(
    "code.fingerprint",
    digits.match(/.{4}/g).map((group) => h("span", group)),
  );
const points = (title, ...items) =>
  h(
    "div",
    h("h3", title),
    h(
      "ul",
      items.filter(Boolean).map((item) => h("li", item)),
    ),
  );

export function claims({ verdict }, scene, ownPage) {
  return h(
    "section",
    h("h2", "What this file proves, and what it doesn't"),
    h(
      "div.columns",
      points(
        "Proved",
        "The holder of the key signed these names, times, positions and reports of state, and none has been changed since.",
        verdict === "verified" &&
          "Every original measurement lies within the stated margin of the path, at its own time.",
        "Each piece of the recording is listed in a checkpoint: an entry in the site's signed logbook.",
        "Positions, speeds, state and distances here are worked out from the checked recording.",
      ),
      points(
        "Not proved",
        "That the sensors or their clocks were right. The margin covers storage and alignment, not a sensor's own error. Speeds are averages along the path, and have no margin.",
        verdict !== "verified" && "That the original measurements lay within the margin.",
        "That nobody else was there, or that nothing more was recorded. The sender chose what to include.",
        "Where anyone was while not observed.",
        "When it was signed. The key's holder could sign another story, which only a copy or a checkpoint kept by someone else would expose.",
      ),
      !scene.bare &&
        points(
          "Not signed",
          "The floor plan and the zones.",
          "The transforms that align one positioning system with another. A distance between two systems depends on them.",
          "Labels, alerts and captions, which tracks are one and the same, and where a path is cut for a stay on another floor.",
          `These are as the sender's system had them on ${fullTime(scene.details.written_ns)}, when the file was written. An edit since then fails the check, but nothing shows that they were right.`,
        ),
    ),
    ownPage &&
      h(
        "p",
        h("strong", "A page can't vouch for its own code. "),
        "A forged page could show all of this too. Where it matters, have someone you trust run ",
        h("code", "trackseal verify FILE.html --trust public.pem"),
        ", or drop this file on the checking page that they make with ",
        h("code", "trackseal incident --empty"),
        ". Both check the whole file.",
      ),
  );
}

export function signersSection({ signers }, chooser) {
  return h(
    "section.together",
    { id: "key" },
    h("h2", "Who signed it"),
    h(
      "p",
      "The site signs its recordings with a secret key, which a fingerprint identifies. ",
      signers.length > 1
        ? "These are the fingerprints of the keys. Compare them all."
        : "This is the fingerprint of the key.",
    ),
    signers.map((key) =>
      h("p", fingerprint(key.fingerprint), key.retired.size > 0 && " (retired by its owner)"),
    ),
    h(
      "p",
      "Get the one to compare from the operator of the site, by a route that you already trust, such as your contract or a call to a number that you know. Don't take it from the message that brought this file. The operator finds it with ",
      h("code", "trackseal key list"),
      ". If any character differs, don't rely on this file.",
    ),
    chooser,
  );
}

export function contents({ segments, heads }, scene) {
  const { from_ns, to_ns } = scene.details;
  const held = scene.tracks
    .filter((track) => track.segments.length)
    .map((track) => {
      const times = BigInt64Array.from(track.segments.flatMap(periodOf)).sort();
      return { track, first: times[0], last: times.at(-1) };
    });
  const beyond = (ns) => duration(Math.max(0, ...held.map((each) => Number(ns(each)) / 1e9)));
  const placed = scene.places.flatMap(({ frame, placements }) =>
    placements.filter((each) => each.frame !== frame).map((each) => placementText(each, frame)),
  );
  return h(
    "section",
    h("h2", "What is in the file"),
    !scene.bare &&
      h(
        "p.reach",
        `The recording is signed in whole pieces, so the file holds more than it shows: up to ${beyond(({ first }) => BigInt(from_ns) - first)} before the period, and ${beyond(({ last }) => last - BigInt(to_ns))} after it. It holds no other track.`,
      ),
    table(
      ["Track", "From", "To", "Signed pieces"],
      held.map(({ track, first, last }) => [
        h("bdi", track.name),
        fullTime(first),
        fullTime(last),
        `${track.segments.length}, of which ${track.segments.filter(({ source }) => source).length} with measurements`,
      ]),
    ),
    placed,
    segments.length > 0 &&
      h(
        "p.note",
        "Its last checkpoints: ",
        listed(heads.map((id) => h("code", id))),
        ". The operator can show that each is in the site's history, with ",
        h("code", "trackseal verify --expect-head ID"),
        ".",
      ),
  );
}

function placementText({ frame, affine: [a, b, , , x, y], error_m, transforms }, into) {
  const degrees = (Math.atan2(b, a) * 180) / Math.PI;
  return h(
    "p.note",
    [
      "Positions in ",
      h("bdi", frame),
      " are brought into ",
      h("bdi", into),
      " by the unsigned transform ",
    ],
    listed(transforms.map((name) => h("bdi", name))),
    `: a turn of ${degrees.toFixed(2)}°, then a shift of ${x.toFixed(2)}, ${y.toFixed(2)} m, with a stated error of ${bound(error_m)}.`,
  );
}

// A track's position at a time, with what the bare answer leaves unsaid: whether the track was in
// another frame, and how far away the nearest observation is.

import { get } from "../data.js";
import { h } from "../dom.js";
import { bound, duration, exactTime, metres, number, SECOND } from "../format.js";
import { fetchScene } from "../map/stretch.js";
import { badge, facts } from "../widgets.js";

/** Further than this from any observation, an interpolated position is within a silence. */
const SILENCE_MS = SECOND;

/** @type {Record<string, [string, string]>} */
const STATUS = {
  observed: ["Observed", "good"],
  interpolated: ["Interpolated", "accent"],
  last_seen: ["Last seen", "warn"],
  unknown: ["Not seen yet", "plain"],
};

const isPresent = ({ status }) => status === "observed" || status === "interpolated";

/**
 * The answer is in `frame`, unless another frame has seen the track since.
 * @param {{name: string, frames: string[]}} track
 * @param {string} frame
 * @param {string} at
 */
export async function readPosition({ name: track, frames }, frame, at) {
  let answer = await get("where", { track, at, frame: frames.includes(frame) && frame });
  if (!isPresent(answer) && frames.length > 1) {
    const freshest = await get("where", { track, at });
    if (freshest.frame && (!answer.frame || freshest.t > answer.t)) answer = freshest;
  }
  const [fix, gaps] = await Promise.all([
    answer.status === "interpolated" ? nearestFix(answer) : null,
    answer.status === "last_seen"
      ? get("gaps", { track, frame: answer.frame, from: at, to: at })
      : [],
  ]);
  return { answer, fix, next: gaps[0]?.to ?? null };
}

/** Null if one is close in time. With the source pruned, it is the nearest anchor. */
async function nearestFix({ track, frame, at, x, y }) {
  const time = Date.parse(at);
  async function points(from, to, source) {
    const scene = await fetchScene(frame, Math.floor(from), Math.ceil(to), { track, source });
    return scene.stretches.flatMap((line) =>
      Array.from(line.t, (t, i) => ({
        offsetMs: t - time,
        distanceM: Math.hypot(line.x[i] - x, line.y[i] - y),
      })),
    );
  }
  const nearest = (some) =>
    some.reduce((a, b) => (Math.abs(b.offsetMs) < Math.abs(a.offsetMs) ? b : a), some[0]);
  const anchor = nearest(await points(time, time + 1, false));
  if (!anchor || Math.abs(anchor.offsetMs) <= SILENCE_MS) return null;
  try {
    if ((await points(time - SILENCE_MS, time + SILENCE_MS, true)).length) return null;
    const reach = Math.abs(anchor.offsetMs);
    return {
      ...nearest([anchor, ...(await points(time - reach, time + reach, true))]),
      sure: true,
    };
  } catch (error) {
    if (error.code !== "not_found") throw error;
    return { ...anchor, sure: false };
  }
}

/**
 * @param {Awaited<ReturnType<typeof readPosition>>} position
 * @param {string} frame The one on the map.
 */
export function describe({ answer, fix, next }, frame) {
  const { status, x, y, z, lat, lon, confidence, variance_m2, provisional } = answer;
  const elsewhere = answer.frame !== null && answer.frame !== frame;
  const badges = h(
    "div.row.wraps",
    badge(...STATUS[status]),
    provisional && badge("Provisional", "warn"),
  );
  if (status === "unknown")
    return [badges, h("p.hint", `This track begins after ${exactTime(answer.at)}.`)];
  const apart = (from, to) => duration(Date.parse(to) - Date.parse(from));
  const remarks = [
    status === "last_seen" &&
      `Not observed at this time. This is where it was ${apart(answer.t, answer.at)} earlier.`,
    next && `The next fix is ${apart(answer.at, next)} later.`,
    elsewhere &&
      (isPresent(answer)
        ? `At this time it was in the frame “${answer.frame}”.`
        : `That was in the frame “${answer.frame}”.`),
    fix && silence(fix),
  ].filter(Boolean);
  return [
    badges,
    remarks.length > 0 && h("p.callout", remarks.join(" ")),
    facts(
      [status === "last_seen" ? "Seen at" : "Time", exactTime(answer.t)],
      elsewhere && ["Frame", answer.frame],
      answer.transforms.length > 0 && ["Placed by", answer.transforms.join(", ")],
      ["Position", `${[x, y, z].map((value) => value.toFixed(3)).join(", ")} m`],
      lat !== null && ["Lat, lon", `${lat.toFixed(7)}, ${lon.toFixed(7)}`],
      ["Bound", boundOf(answer)],
      variance_m2 !== null && ["Sensor σ", metres(Math.sqrt(variance_m2))],
      confidence !== null && ["Confidence", number(confidence, 2)],
    ),
    provisional && h("p.hint", "It is in the log, and gets its receipt at the next checkpoint."),
  ];
}

function boundOf({ status, error_m }) {
  if (error_m) return `within ${bound(error_m)}`;
  return status === "interpolated" ? "0 m: compression added no error" : "exact, as observed";
}

function silence({ offsetMs, distanceM, sure }) {
  const when = `${duration(Math.abs(offsetMs))} ${offsetMs < 0 ? "earlier" : "later"}`;
  const where = `${when} and ${metres(distanceM)} away`;
  return sure
    ? `The nearest fix is ${where}. The bound holds at the fixes, and not between them.`
    : `The nearest anchor is ${where}. The source was pruned, so a nearer fix can't be looked for.`;
}

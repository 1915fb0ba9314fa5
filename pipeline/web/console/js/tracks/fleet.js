// What the list of tracks says about frames, times and density.

import { now } from "../data.js";
import { atOrAfter, DAY, MINUTE, SECOND } from "../format.js";

export const LIVE_RANGE_MS = 5 * MINUTE;

/**
 * @typedef {object} Track
 * @property {string} name
 * @property {string | null} label
 * @property {string | null} link
 * @property {string[]} frames Its own, and those that are joined to them.
 * @property {string[]} common The best of each group of joined frames.
 * @property {string} placing Changes when a transform moves the track.
 * @property {number} first
 * @property {number} last
 * @property {number} observations
 * @property {number} anchors
 */

/** @returns {Track} */
export const toTrack = (listed) => ({
  ...listed,
  name: listed.track,
  first: atOrAfter(listed.first),
  last: Date.parse(listed.last),
});

/** @type {(tracks: Track[], frame: string) => Track[]} */
export const inFrame = (tracks, frame) => tracks.filter(({ frames }) => frames.includes(frame));

/** The frames, the one with the most tracks first. */
export function framesOf(tracks) {
  const uses = Map.groupBy(
    tracks.flatMap(({ frames, common = [] }) => [...frames, ...common]),
    (frame) => frame,
  );
  return [...uses.keys()].sort(
    (a, b) => uses.get(b).length - uses.get(a).length || a.localeCompare(b),
  );
}

/** The first and last time of any of the tracks, at least a second apart. */
export function extent(tracks) {
  if (!tracks.length) return [now() - LIVE_RANGE_MS, now()].map(Math.round);
  const last = tracks.reduce((latest, track) => Math.max(latest, track.last), -Infinity);
  return [tracks.reduce((earliest, track) => Math.min(earliest, track.first), last - SECOND), last];
}

// A source's clock may run up to five minutes ahead.
const isArriving = ({ last }) => last > now() - MINUTE && last < now() + 6 * MINUTE;

/** Where to open: live if data is arriving, or else the last moment at which most tracks overlap. */
export function opening(tracks, time = null) {
  const end = time ?? extent(tracks)[1];
  const near = tracks.filter(({ first, last }) => last > end - DAY && first < end + DAY);
  const [first, last] = extent(near);
  const range = [
    Math.min(Math.max(first, end - DAY), end - SECOND),
    Math.max(Math.min(last, end + DAY), end),
  ];
  if (time !== null)
    return { range: near.length ? range : [time - MINUTE, time + MINUTE], time, live: false };
  if (!tracks.length || tracks.some(isArriving)) {
    const present = Math.round(now());
    return {
      range: [Math.min(range[0], present - LIVE_RANGE_MS), present],
      time: present,
      live: true,
    };
  }
  const closing = near.filter((track) => track.last >= end - (end - range[0]) / 100);
  const together = closing.reduce((earliest, track) => Math.min(earliest, track.last), end);
  return { range, time: together, live: false };
}

/** The most anchors a millisecond that the tracks make together. */
export function peakDensity(tracks) {
  const steps = tracks.flatMap(({ first, last, anchors }) => {
    const span = Math.max(last - first, MINUTE);
    const density = Math.max(anchors / span, 1 / (30 * SECOND));
    return [
      [first, density],
      [first + span, -density],
    ];
  });
  let [density, peak] = [0, 0];
  for (const [, change] of steps.sort((a, b) => a[0] - b[0])) {
    density += change;
    peak = Math.max(peak, density);
  }
  return peak;
}

/**
 * `since` is the earliest time that may differ, or Infinity. `erased` says that something is gone.
 * @typedef {{since: number, erased: boolean}} Change
 */

/**
 * @param {Track[]} before
 * @param {Track[]} after
 * @returns {Change}
 */
export function changeBetween(before, after) {
  const old = new Map(before.map((track) => [track.name, track]));
  let [since, erased] = [Infinity, false];
  for (const track of after) {
    const was = old.get(track.name);
    old.delete(track.name);
    erased ||= was !== undefined && was.placing !== track.placing;
    if (was?.observations === track.observations && was.anchors === track.anchors) continue;
    erased ||= track.observations < was?.observations || track.anchors < was?.anchors;
    // New rows may hide an erasure from the counts, but it changes the anchors.
    const grew =
      was?.first === track.first && track.last > was.last && was.anchors === track.anchors;
    since = Math.min(since, grew ? was.last : Math.min(track.first, was?.first ?? Infinity));
  }
  return erased || old.size ? { since: -Infinity, erased: true } : { since, erased: false };
}

// Keeps the map's data in the browser, so that scrubbing waits for nothing.
//
// Time is cut into equal chunks, each one scene of every track. The chunk under the cursor is
// fetched first, and then its neighbours outwards, until the timeline's range or the budget is
// full. The neighbours come many in one request, since each costs the server some time a track.
// Live, there is only the tail: the last moments, fetched again every second.

import { now, subscribe } from "../data.js";
import { SECOND } from "../format.js";
import { fetchScene, partOf, readScene, toScene } from "../map/stretch.js";
import { inFrame, peakDensity } from "./fleet.js";

const CHUNK_POINTS = 12_000;
const HELD_POINTS = 2_500_000;
const REACH = 400;
// The server's limit is 500,000, and the density is only an estimate.
const REQUEST_POINTS = 360_000;
const REQUEST_CHUNKS = 64;
const RETRY_MS = 3 * SECOND;

export class Scenes {
  #chunks = new Map();
  #chunkMs = null;
  #tail = null;
  #tracks = [];
  #failedAt = -Infinity;
  /** For each chunk on its way, the earliest time that has changed since it was asked for. */
  #pending = new Map();
  #requests = new Set();
  /** Chunks to ask for one at a time, since a request for several failed or left a track out. */
  #singly = new Set();

  /** @param {import("./state.js").TracksState} state */
  constructor(state, signal) {
    this.state = state;
    this.signal = signal;
    state.watch("frame", () => this.#reset(null));
    state.watch("change", () => this.#expire());
    state.watch("frame change time range trail live", () => this.#fetchNext());
    const follow = subscribe(signal, {
      load: () => this.#readTail(),
      show: (reply) => {
        this.#tail = reply && toScene(reply);
        this.#announce(null);
      },
      fail: (error) => this.#announce(error),
      everyMs: SECOND,
    });
    state.watch("live frame", follow);
  }

  /** The scene that holds `time`, if it has arrived. */
  at(time) {
    if (this.state.live && this.#tail?.from <= time) return this.#tail;
    return this.#chunks.get(Math.floor(time / this.#chunkMs));
  }

  /** The scenes that have arrived for [from, to]. */
  within(from, to) {
    if (this.state.live && this.#tail) return [this.#tail];
    return [...this.#chunks.values()].filter((scene) => scene.to >= from && scene.from <= to);
  }

  get fetching() {
    return this.#pending.size > 0;
  }

  #reset(chunkMs) {
    this.#chunks = new Map();
    this.#pending = new Map();
    this.#requests = new Set();
    this.#singly = new Set();
    this.#chunkMs = chunkMs;
    this.#tail = null;
    this.#tracks = inFrame(this.state.tracks, this.state.frame);
  }

  #expire() {
    const { tracks, frame, change } = this.state;
    this.#tracks = inFrame(tracks, frame);
    if (change.erased) return this.#reset(null);
    for (const scene of this.#chunks.values()) if (scene.to >= change.since) scene.stale = true;
    for (const [index, since] of this.#pending)
      this.#pending.set(index, Math.min(since, change.since));
  }

  #fetchNext() {
    const { live, time, trail, range } = this.state;
    if (
      live ||
      !this.#tracks.length ||
      this.signal.aborted ||
      Date.now() < this.#failedAt + RETRY_MS
    )
      return;
    this.#chunkMs ??=
      SECOND *
      2 **
        Math.max(
          2,
          Math.min(16, Math.round(Math.log2(CHUNK_POINTS / peakDensity(this.#tracks) / SECOND))),
        );
    const [here, behind, first, last] = [time, time - trail, ...range].map((ms) =>
      Math.floor(ms / this.#chunkMs),
    );
    const lacks = (index) => !this.#pending.has(index) && (this.#chunks.get(index)?.stale ?? true);
    if (lacks(here) && this.#requests.size < 2) return this.#fetch(here, here);
    if (this.#requests.size) return;
    for (let index = here - 1; index >= behind; index--)
      if (lacks(index)) return this.#fetch(index, index);
    const reach = this.#trim(here);
    // Ahead of need, a stale chunk will do: it is fetched again when the cursor gets there.
    const wanted = (i) =>
      i >= first && i <= last && Math.abs(i - here) < reach && lacks(i) && !this.#chunks.has(i);
    for (let step = 1; step < reach; step++) {
      const near = [here + step, here - step].find(wanted);
      if (near === undefined) continue;
      const outwards = Math.sign(near - here);
      const chunkPoints = peakDensity(this.#tracks) * this.#chunkMs;
      const most = Math.min(REQUEST_POINTS / chunkPoints - 1, REQUEST_CHUNKS - 1);
      const joins = (i) => wanted(i) && !this.#singly.has(i) && Math.abs(i - near) <= most;
      let far = near;
      while (joins(far) && joins(far + outwards)) far += outwards;
      return this.#fetch(Math.min(near, far), Math.max(near, far));
    }
  }

  /** Drops the furthest chunks once the budget is full. Gives the distance that is within it. */
  #trim(here) {
    const distance = (index) => Math.abs(index - here);
    let [points, reach] = [0, REACH];
    for (const index of [...this.#chunks.keys()].sort((a, b) => distance(a) - distance(b))) {
      points += this.#chunks.get(index).points;
      if (points > HELD_POINTS) reach = Math.min(reach, distance(index));
      if (distance(index) > reach + 1) this.#chunks.delete(index);
    }
    return reach;
  }

  /** Fetches the chunks from `first` to `last` in one request. */
  async #fetch(first, last) {
    const [chunks, pending, singly] = [this.#chunks, this.#pending, this.#singly];
    const [requests, chunkMs] = [this.#requests, this.#chunkMs];
    const indexes = Array.from({ length: last - first + 1 }, (_, step) => first + step);
    const askSingly = () => indexes.map((index) => singly.add(index));
    for (const index of indexes) pending.set(index, Infinity);
    requests.add(indexes);
    try {
      const whole = await fetchScene(this.state.frame, first * chunkMs, (last + 1) * chunkMs);
      // The server can start on the next while this one is cut up.
      if (first < last && requests.delete(indexes)) this.#fetchNext();
      if (first < last && whole.leftOut.length) askSingly();
      else {
        const lasts = new Map(this.#tracks.map(({ name, last }) => [name, last]));
        for (const index of indexes) {
          const [from, to] = [index * chunkMs, (index + 1) * chunkMs];
          const departed = (track) => lasts.get(track) < from;
          const scene = first < last ? partOf(whole, from, to, departed) : whole;
          chunks.set(index, Object.assign(scene, { stale: to >= pending.get(index) }));
        }
        this.#announce(null);
      }
    } catch (error) {
      if (error.code !== "unreachable") askSingly();
      if (error.status !== 413 || (first === last && chunkMs <= SECOND)) {
        this.#failedAt = Date.now();
        this.#announce(error);
        setTimeout(() => this.#fetchNext(), RETRY_MS + 50);
      } else if (first === last && chunks === this.#chunks)
        this.#reset(Math.max(SECOND, chunkMs / 4));
    }
    for (const index of indexes) pending.delete(index);
    requests.delete(indexes);
    this.#fetchNext();
  }

  #readTail() {
    const { live, frame, trail } = this.state;
    const end = Math.round(now());
    return live && frame ? readScene(frame, end - trail - 5 * SECOND, end + 5 * SECOND) : null;
  }

  #announce(sceneError) {
    this.state.set({ arrivals: this.state.arrivals + 1, sceneError });
  }
}

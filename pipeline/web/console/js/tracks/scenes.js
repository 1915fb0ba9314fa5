// Keeps the map's data in the browser, so that scrubbing waits for nothing.
//
// Time is cut into equal chunks, each one scene of every track. The chunk under the cursor is
// fetched first, and then its neighbours outwards, until the timeline's range or the budget is
// full. Live, there is only the tail: the last moments, fetched again every second.

import { now } from "../data.js";
import { SECOND } from "../format.js";
import { fetchScene } from "../map/stretch.js";
import { poll } from "../timing.js";
import { changedSince, inFrame, peakDensity } from "./fleet.js";

const CHUNK_POINTS = 12_000;
const HELD_POINTS = 2_500_000;
const REACH = 400;
const RETRY_MS = 3 * SECOND;

export class Scenes {
  #chunks = new Map();
  #pending = new Set();
  #chunkMs = null;
  #tail = null;
  #tracks = [];
  #failedAt = -Infinity;

  constructor(state, signal) {
    this.state = state;
    this.signal = signal;
    state.watch("frame", () => this.#reset(null));
    state.watch("tracks", () => this.#expire());
    state.watch("frame tracks time range trail live", () => this.#fetchNext());
    const follow = poll(SECOND, signal, () => this.#fetchTail());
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
    this.#pending = new Set();
    this.#chunkMs = chunkMs;
    this.#tail = null;
    this.#tracks = inFrame(this.state.tracks, this.state.frame);
  }

  #expire() {
    const tracks = inFrame(this.state.tracks, this.state.frame);
    const since = changedSince(this.#tracks, tracks);
    for (const scene of this.#chunks.values()) if (scene.to >= since) scene.stale = true;
    this.#tracks = tracks;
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
    if (lacks(here) && this.#pending.size < 2) return this.#fetch(here);
    if (this.#pending.size) return;
    for (let index = here - 1; index >= behind; index--)
      if (lacks(index)) return this.#fetch(index);
    const reach = this.#trim(here);
    for (let step = 1; step < reach; step++) {
      // Ahead of need, a stale chunk will do: it is fetched again when the cursor gets there.
      const index = [here + step, here - step].find(
        (i) => i >= first && i <= last && !this.#chunks.has(i),
      );
      if (index !== undefined) return this.#fetch(index);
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

  async #fetch(index) {
    const [chunks, pending, chunkMs] = [this.#chunks, this.#pending, this.#chunkMs];
    pending.add(index);
    try {
      const scene = await fetchScene(this.state.frame, index * chunkMs, (index + 1) * chunkMs);
      chunks.set(index, Object.assign(scene, { stale: false }));
      this.#announce(null);
    } catch (error) {
      if (error.code === "limit_exceeded" && chunkMs > SECOND) {
        if (chunks === this.#chunks) this.#reset(Math.max(SECOND, chunkMs / 4));
      } else {
        this.#failedAt = Date.now();
        this.#announce(error);
        setTimeout(() => this.#fetchNext(), RETRY_MS + 50);
      }
    }
    pending.delete(index);
    this.#fetchNext();
  }

  async #fetchTail() {
    const { live, frame, trail } = this.state;
    if (!live || !frame) {
      this.#tail = null;
      return;
    }
    const end = Math.round(now());
    try {
      const scene = await fetchScene(frame, end - trail - 5 * SECOND, end + 5 * SECOND);
      if (frame === this.state.frame) this.#tail = scene;
      this.#announce(null);
    } catch (error) {
      this.#announce(error);
    }
  }

  #announce(sceneError) {
    this.state.set({ arrivals: this.state.arrivals + 1, sceneError });
  }
}

// Which frames the site's transforms join, and the floor plan and zones that lie under one.

import { get, subscribe } from "../data.js";

// Projections convert into each other. Codes from 4000 to 4999 count degrees.
const PROJECTION = /^EPSG:(?!4\d{3}$)\d{4,6}$/i;
const keyOf = (frame) => (PROJECTION.test(frame) ? "" : frame);

/** @type {Map<string, Set<string>>} The keys that are joined to each, as of the last listing. */
let groups = new Map();

export const areJoined = (a, b) =>
  keyOf(a) === keyOf(b) || Boolean(groups.get(keyOf(a))?.has(keyOf(b)));

/**
 * The listing of tracks, each with all the `frames` that it can be shown in. `common` holds the best
 * of those that are joined, and `placing` changes whenever a transform does.
 */
export async function fetchTracks() {
  const [listed, transforms] = await Promise.all([
    get("tracks"),
    get("frames").catch(noneIfDamaged),
  ]);
  groups = new Map();
  for (const { frame, to } of transforms) {
    const both = new Set([frame, to].map(keyOf).flatMap((key) => [...(groups.get(key) ?? [key])]));
    for (const key of both) groups.set(key, both);
  }
  const led = new Set(transforms.map(({ frame }) => frame));
  const rank = (frame) => (frame === "map" ? 0 : led.has(frame) ? 2 : 1);
  const declared = transforms.flatMap(({ frame, to }) => [frame, to]);
  const projections = listed.flatMap(({ frames }) => frames).filter((frame) => !keyOf(frame));
  const known = [...new Set([...declared, ...projections])].sort((a, b) => rank(a) - rank(b));
  const placing = JSON.stringify(transforms);
  return listed.map((track) => {
    const reached = track.frames.map((own) => known.filter((frame) => areJoined(own, frame)));
    const common = reached
      .filter((_, i) => groups.has(keyOf(track.frames[i])))
      .map(([best]) => best);
    const frames = [...new Set([...common, ...track.frames, ...reached.flat()])];
    return { ...track, frames, common, placing: common.length ? placing : "" };
  });
}

/** The scenes say what is damaged, and tracks in their own frames can still be shown. */
function noneIfDamaged(error) {
  if (error.code !== "verification_failed") throw error;
  return [];
}

/** Of each name, the frame's own zone, or else one of a frame that is joined to it. */
export function zonesHere({ zones, frame }) {
  const named = Map.groupBy(
    zones.filter((zone) => frame !== null && areJoined(zone.frame, frame)),
    ({ name }) => name,
  );
  return [...named.values()].map((same) => same.find((zone) => zone.frame === frame) ?? same[0]);
}

export function toZone({ name, frame, polygons }) {
  const ring = (points) => ({ x: points.map(([x]) => x), y: points.map(([, y]) => y) });
  return { name, frame, rings: polygons.flat().map(ring) };
}

/** Keeps what lies under the map's frame, placed in it, and calls `changed` when that changes. */
export class Ground {
  #placed = null;
  #asked = null;
  #image = null;

  /** @param {import("../tracks/state.js").TracksState} state */
  constructor(state, signal, changed) {
    this.state = state;
    /** @type {import("../http.js").ApiError | null} */
    this.error = null;
    const refresh = subscribe(signal, {
      load: () => this.#read(),
      show: (placed) => {
        this.#placed = placed && { ...placed, zones: placed.zones.map(toZone) };
        this.error = null;
        changed();
      },
      fail: (error) => {
        this.error = error;
        changed();
      },
    });
    state.watch("frame zones", refresh);
  }

  get zones() {
    const { zones, frame } = this.state;
    return this.#current?.zones ?? zones.filter((zone) => zone.frame === frame);
  }

  /** `affine` takes a pixel of `bitmap` to metres. */
  get plan() {
    const plan = this.#current?.plan;
    if (!plan || plan.map.sha256 !== this.#image?.sha256) return null;
    return { affine: plan.affine, bitmap: this.#image.bitmap };
  }

  get #current() {
    return this.#placed?.frame === this.state.frame ? this.#placed : null;
  }

  /** The zones and the image may be large, so they are read only after a change. */
  async #read() {
    const { frame, zones } = this.state;
    const [maps, transforms] = await Promise.all([get("maps"), get("frames")]);
    const foreign = zones.some((zone) => zone.frame !== frame);
    if (frame === null || !(maps.length || foreign)) return null;
    const key = JSON.stringify([frame, maps, transforms]);
    if (this.#asked?.key === key && this.#asked.zones === zones) return this.#asked.reply;
    const reply = await get("ground", { frame });
    const sha256 = reply.plan?.map.sha256;
    if (sha256 && sha256 !== this.#image?.sha256) {
      const bitmap = await createImageBitmap(await get("maps/image", { frame }, { file: true }));
      if (frame === this.state.frame) this.#image = { sha256, bitmap };
      else return null;
    }
    this.#asked = { key, zones, reply };
    return reply;
  }
}

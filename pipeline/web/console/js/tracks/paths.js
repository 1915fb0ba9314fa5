// Keeps what is laid over the scenes: the selected tracks' whole paths, and one track's source.

import { subscribe } from "../data.js";
import { MINUTE, SECOND } from "../format.js";
import { readScene, toScene } from "../map/stretch.js";
import { throttled } from "../timing.js";
import { inFrame } from "./fleet.js";
import { shortened } from "./members.js";
import { onDataChange } from "./state.js";

const SOURCE_MS = 5 * MINUTE;

/** @param {import("./state.js").TracksState} state */
export function keepPaths(state, signal) {
  keep(state, signal, "paths", "frame selected range live", MINUTE, () => {
    const { frame, selected, range, live } = state;
    if (live || !selected.length) return null;
    const here = inFrame(state.tracks, frame);
    const names = here.map(({ name }) => name).filter((name) => selected.includes(name));
    const track = shortened(here, names);
    const [from, to] = [Math.floor(range[0]), Math.ceil(range[1])];
    return track.length ? { frame, from, to, filter: { track } } : null;
  });
  // Pruning doesn't show in the listing of tracks, so the source is asked for more often.
  keep(state, signal, "exact", "frame source answer", 4 * SECOND, () => {
    const { frame, source, answer } = state;
    if (!source || answer?.frame !== frame) return null;
    const middle = Math.round(Date.parse(answer.t) / SOURCE_MS) * SOURCE_MS;
    const filter = { track: answer.track, source: true };
    return { frame, from: middle - SOURCE_MS, to: middle + SOURCE_MS, filter };
  });
}

/**
 * Keeps `state[name]` as the scene that `wanted()` describes.
 * @param {import("./state.js").TracksState} state
 * @param {"paths" | "exact"} name
 */
function keep(state, signal, name, keys, everyMs, wanted) {
  const set = (scene, error = null) => state.set({ [name]: scene, [`${name}Error`]: error });
  const subject = (request) => JSON.stringify([request?.frame, request?.filter]);
  let [asked, questions] = [wanted(), 0];
  const refresh = subscribe(signal, {
    async load() {
      const [request, question] = [asked, questions];
      const reply =
        request && (await readScene(request.frame, request.from, request.to, request.filter));
      return { request, question, reply };
    },
    show({ request, reply }) {
      if (subject(request) === subject(asked)) set(reply && toScene(reply));
    },
    fail: (error) => set(null, error),
    everyMs,
  });
  const soon = throttled(120, signal, refresh);
  state.watch(keys, () => {
    const before = asked;
    asked = wanted();
    if (JSON.stringify(asked) === JSON.stringify(before)) return;
    questions++;
    // Another frame's or track's lines must not be drawn, or fitted to, in the meantime.
    if (subject(asked) !== subject(before)) set(null);
    soon();
  });
  onDataChange(state, signal, refresh);
}

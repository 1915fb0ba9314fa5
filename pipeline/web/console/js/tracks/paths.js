// Fetches what is laid over the scenes: the selected tracks' whole paths, and one track's source.

import { MINUTE } from "../format.js";
import { fetchScene } from "../map/stretch.js";
import { throttled } from "../timing.js";
import { toast } from "../widgets.js";

const SOURCE_MS = 5 * MINUTE;

export function keepPaths(state, signal) {
  keep(state, signal, "paths", "frame selected range live", () => {
    const { frame, selected, range, live } = state;
    const known = selected.filter((name) => state.tracks.some((track) => track.name === name));
    return (
      known.length > 0 &&
      !live && [frame, Math.floor(range[0]), Math.ceil(range[1]), { track: known }]
    );
  });
  keep(state, signal, "exact", "frame source answer", () => {
    const { frame, source, answer } = state;
    if (!source || !answer) return false;
    const middle = Math.round(Date.parse(answer.t) / SOURCE_MS) * SOURCE_MS;
    return [frame, middle - SOURCE_MS, middle + SOURCE_MS, { track: answer.track, source: true }];
  });
}

/** Keeps `state[name]` as the scene that `wanted()` gives the arguments of. */
function keep(state, signal, name, keys, wanted) {
  let current = "false";
  async function refresh() {
    const request = wanted();
    const key = JSON.stringify(request);
    if (key === current) return;
    current = key;
    const scene =
      request && (await fetchScene(...request).catch((error) => toast(error.message, "bad")));
    state.set({ [name]: scene || null });
  }
  state.watch(keys, throttled(120, signal, refresh));
}

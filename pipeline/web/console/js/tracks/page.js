// The Tracks page: loads the fleet, and puts the list, map, timeline and panels around one state.

import { fill, h, onShortcuts } from "../dom.js";
import { SECOND } from "../format.js";
import { writeLink } from "../link.js";
import { fetchZones } from "../map/zones.js";
import { State } from "../state.js";
import { poll, throttled } from "../timing.js";
import { loading, searchInput } from "../widgets.js";
import { fetchTracks, framesOf, inFrame, opening } from "./fleet.js";
import { inspector } from "./inspector.js";
import { fromLink, LINKED, toLink } from "./linked.js";
import { trackList } from "./list.js";
import { mapView } from "./mapview.js";
import { keepPaths } from "./paths.js";
import { player } from "./player.js";
import { Scenes } from "./scenes.js";
import { searchHits } from "./search.js";
import { timeline } from "./timeline.js";
import { visitsPanel } from "./visits.js";

export async function tracksPage(element, { session, query, signal }) {
  fill(element, loading("Loading tracks…"));
  const [tracks, zones] = await Promise.all([fetchTracks(), fetchZones()]);
  if (signal.aborted) return;
  const state = new State({
    ...settled(fromLink(query), tracks),
    ...{
      tracks,
      zones,
      arrivals: 0,
      visits: [],
      paths: null,
      exact: null,
      answer: null,
      picture: null,
    },
    ...{ playing: false, speed: 10, boxing: false, drawing: false, reveal: null },
  });
  const scenes = new Scenes(state, signal);
  keepPaths(state, signal);
  setTimeout(() => poll(2 * SECOND, signal, () => refresh(state)), SECOND);
  state.watch(
    LINKED,
    throttled(350, signal, () => writeLink("tracks", toLink(state))),
  );
  onShortcuts({ Escape: () => back(state) }, signal);
  fill(
    element,
    h(
      "aside.side",
      { "aria-label": "Tracks and search" },
      h("div.search", searchInput("Search tracks and captions", state, signal)),
      h("div.scrolls", trackList(state, signal), searchHits(state, signal)),
    ),
    mapView(state, scenes, signal),
    h(
      "aside.panels",
      { "aria-label": "Details" },
      inspector(state, signal),
      visitsPanel(state, session, signal),
    ),
    h(
      "section.time",
      { "aria-label": "Time" },
      player(state, scenes, signal),
      timeline(state, scenes, signal),
    ),
  );
}

/** The link's values, with the frame and the times that it leaves out chosen from the data. */
function settled(linked, tracks) {
  const named = tracks.filter(({ name }) => linked.selected.includes(name));
  const frame = linked.frame ?? framesOf(named)[0] ?? framesOf(tracks)[0] ?? null;
  const { range, time, live } = opening(
    linked.live ? [] : inFrame(named.length ? named : tracks, frame),
    linked.time,
  );
  if (!linked.range) return { ...linked, frame, range, time, live: linked.live || Boolean(live) };
  return { ...linked, frame, time: Math.min(Math.max(time, linked.range[0]), linked.range[1]) };
}

async function refresh(state) {
  try {
    const tracks = await fetchTracks();
    const frame = state.frame ?? framesOf(tracks)[0] ?? null;
    state.set({
      tracks,
      frame,
      listError: null,
      ...(frame !== state.frame && opening(inFrame(tracks, frame))),
    });
  } catch (listError) {
    state.set({ listError });
  }
}

function back(state) {
  if (document.activeElement instanceof HTMLInputElement) document.activeElement.blur();
  else if (state.pick) state.set({ pick: null, pickTime: null });
  else if (state.box || state.zone || state.boxing)
    state.set({ box: null, zone: null, boxing: false });
  else state.set({ selected: [] });
}

// The Tracks page: follows the fleet, and puts the list, map, timeline and panels around one state.

import { alertsPanel } from "../alerts/panel.js";
import { subscribe } from "../data.js";
import { fill, h, onShortcuts } from "../dom.js";
import { SECOND } from "../format.js";
import { writeLink } from "../link.js";
import { fetchTracks, zonesHere } from "../map/site.js";
import { fetchZones } from "../map/zones.js";
import { throttled } from "../timing.js";
import { failure, loading, searchInput, toast } from "../widgets.js";
import { encountersPanel } from "./encounters.js";
import { changeBetween, framesOf, inFrame, opening, toTrack } from "./fleet.js";
import { inspector } from "./inspector.js";
import { fromLink, LINKED, toLink } from "./linked.js";
import { trackList } from "./list.js";
import { mapView } from "./mapview.js";
import { withMembers } from "./members.js";
import { keepPaths } from "./paths.js";
import { player } from "./player.js";
import { Scenes } from "./scenes.js";
import { searchHits } from "./search.js";
import { newState } from "./state.js";
import { timeline } from "./timeline.js";
import { visitsPanel } from "./visits.js";

/** @typedef {import("./state.js").TracksState} TracksState */

/**
 * @param {HTMLElement} element
 * @param {import("../main.js").Visit} visit
 */
export function tracksPage(element, { session, query, signal }) {
  fill(element, loading("Loading tracks…"));
  /** @type {TracksState} */
  let state;
  let update;
  const refresh = subscribe(signal, {
    load: () => Promise.all([fetchTracks(), fetchZones()]),
    show([listed, zones]) {
      const tracks = listed.map(toTrack);
      if (state) return update(tracks, zones);
      const linked = withMembers(fromLink(query), tracks);
      const change = changeBetween(tracks, tracks);
      state = newState({ ...settled(linked, tracks), tracks, zones, change });
      update = updater(state, linked.time === null && !linked.range);
      dropMissing(state);
      fill(element, layout(state, session, signal));
    },
    fail: (error) =>
      state ? state.set({ listError: error }) : fill(element, failure(error, refresh)),
    everyMs: 2 * SECOND,
  });
}

/** @param {TracksState} state */
function layout(state, session, signal) {
  const scenes = new Scenes(state, signal);
  keepPaths(state, signal);
  state.watch(
    LINKED,
    throttled(350, signal, () => writeLink("tracks", toLink(state))),
  );
  onShortcuts({ Escape: () => back(state) }, signal);
  return [
    h(
      "aside.side",
      { "aria-label": "Tracks and search" },
      h("div.search", searchInput("Search tracks and captions", state, signal)),
      h("div.scrolls", trackList(state, signal), searchHits(state, signal)),
      alertsPanel(state, session, signal),
    ),
    mapView(state, scenes, session, signal),
    h(
      "aside.panels",
      { "aria-label": "Details" },
      visitsPanel(state, session, signal),
      encountersPanel(state, signal),
      inspector(state, signal),
    ),
    h(
      "section.time",
      { "aria-label": "Time" },
      player(state, scenes, signal),
      timeline(state, scenes, signal),
    ),
  ];
}

/** The link's values, with the frame and the times that it leaves out chosen from the data. */
function settled(linked, tracks) {
  const named = tracks.filter(({ name }) => linked.selected.includes(name));
  const frames = [...framesOf(named), ...framesOf(tracks)];
  const frame = frames.includes(linked.frame) ? linked.frame : (frames[0] ?? null);
  const place = linked.frame && linked.frame !== frame && { view: null, box: null };
  const { range, time, live } = opening(
    linked.live ? [] : inFrame(inFrame(named, frame).length ? named : tracks, frame),
    linked.time,
  );
  if (!linked.range) return { ...linked, ...place, frame, range, time, live: linked.live || live };
  const [from, to] = linked.range;
  return { ...linked, ...place, frame, time: Math.min(Math.max(time, from), to) };
}

/**
 * Gives the function that takes each new listing. Until the operator moves the cursor, it follows
 * data that arrives with old times, as a replay's or a simulation's does.
 * @param {TracksState} state
 */
function updater(state, following) {
  let opened = following && { time: state.time, range: state.range };
  const wasEmpty = !state.tracks.length;
  return (tracks, zones) => {
    const frames = framesOf(tracks);
    const frame = frames.includes(state.frame) ? state.frame : (frames[0] ?? null);
    const change = changeBetween(state.tracks, tracks);
    const fresh = opening(inFrame(tracks, frame));
    const untouched = opened && opened.time === state.time && opened.range === state.range;
    const busy = state.pick || state.box || state.zone || state.meeting;
    const grown = untouched && change.since < Infinity && !fresh.live && (wasEmpty || !busy);
    const moved = frame !== state.frame;
    if (moved || grown) opened = fresh;
    state.set({
      tracks,
      frame,
      change,
      listError: null,
      ...(JSON.stringify(zones) !== JSON.stringify(state.zones) && { zones }),
      ...((moved || grown) && fresh),
      ...(moved && { view: null, fitting: true }),
      ...(grown && state.fitting && { refit: true }),
      ...(moved && state.frame !== null && { box: null }),
    });
    dropMissing(state);
  };
}

/**
 * Lets go of what was erased, or what a link names and this token can't see.
 * @param {TracksState} state
 */
function dropMissing(state) {
  const known = new Set(state.tracks.map(({ name }) => name));
  const selected = state.selected.filter((name) => known.has(name));
  const unplaced = state.alerts.some(({ track, frame }) => track === state.pick && !frame);
  const gone = state.pick && !known.has(state.pick) && !unplaced;
  if (gone || selected.length < state.selected.length) {
    state.set({ selected, ...(gone && { pick: null, pickTime: null }) });
    toast("A chosen track is not in the store, or your token doesn't cover it.");
  }
  if (state.zone && !zonesHere(state).some(({ name }) => name === state.zone)) {
    state.set({ zone: null, boxing: true });
    toast("The chosen zone is not in this frame, or was removed.");
  }
}

/** @param {TracksState} state */
function back(state) {
  if (document.activeElement instanceof HTMLInputElement) document.activeElement.blur();
  else if (state.pick) state.set({ pick: null, pickTime: null });
  else if (state.box || state.zone || state.boxing)
    state.set({ box: null, zone: null, boxing: false });
  else if (state.meeting) state.set({ meeting: null });
  else state.set({ selected: [] });
}

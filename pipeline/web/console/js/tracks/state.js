// The values that the parts of the Tracks page share. Times are in milliseconds.

import { State } from "../state.js";
import { throttled } from "../timing.js";

/**
 * @typedef {object} Values
 * @property {import("./fleet.js").Track[]} tracks
 * @property {{name: string, frame: string, rings: {x: number[], y: number[]}[]}[]} zones
 * @property {import("./fleet.js").Change} change What the latest listing of tracks changed.
 * @property {string | null} frame
 * @property {number} time The cursor.
 * @property {number[]} range The timeline's two ends.
 * @property {boolean} live
 * @property {boolean} playing
 * @property {number} speed
 * @property {number} trail
 * @property {import("../map/projection.js").View | null} view Null asks the map to fit itself.
 * @property {boolean} fitting The operator has not moved the map, so it may fit itself again.
 * @property {boolean} refit Asks for that once the latest data is there.
 * @property {object | null} reveal Asks the map to bring the picked track into view, once.
 * @property {string[]} selected
 * @property {string | null} pick The track whose position is open.
 * @property {string | null} pickTime Its exact time, if that is not the cursor's.
 * @property {boolean} source Whether the exact source is wanted.
 * @property {number[] | null} box
 * @property {string | null} zone
 * @property {{track: string, other: string, within: number} | null} meeting Whose encounters show.
 * @property {boolean} boxing A drag would draw a box.
 * @property {boolean} drawing One is being drawn.
 * @property {string} words
 * @property {number} arrivals Counts the scenes that have arrived.
 * @property {any} picture What the map shows at the cursor.
 * @property {any} paths The scene of the selected tracks over the whole range.
 * @property {any} exact The scene of the picked track's source.
 * @property {any} answer The store's answer for the picked track.
 * @property {any[]} visits
 * @property {any[]} alerts
 * @property {import("../http.js").ApiError | null} listError
 * @property {import("../http.js").ApiError | null} sceneError
 * @property {import("../http.js").ApiError | null} pathsError
 * @property {import("../http.js").ApiError | null} exactError
 */

/** @typedef {import("../state.js").StateOf<Values>} TracksState */

/**
 * @param {Partial<Values>} values
 * @returns {TracksState}
 */
export function newState(values) {
  const start = { arrivals: 0, visits: [], alerts: [], speed: 10, playing: false, boxing: false };
  return new State(/** @type {Values} */ ({ ...start, fitting: !values.view, ...values }));
}

/**
 * Calls `refresh` when the data within the timeline's range changes, at most once a second.
 * @param {TracksState} state
 * @param {AbortSignal} signal
 * @param {() => Promise<unknown>} refresh
 */
export function onDataChange(state, signal, refresh) {
  const soon = throttled(1000, signal, refresh);
  state.watch("change", () => state.change.since <= state.range[1] && soon());
}

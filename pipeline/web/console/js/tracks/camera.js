// Where the map looks when the operator isn't moving it.

import { fitted } from "../map/projection.js";

/** A robot that has only just started would otherwise fill the map with its first centimetres. */
const LIVE_SPAN_M = 10;
/** Room around a moving fleet, so that the map need not fit itself again at once. */
const SLACK = 1.4;
/** The share of the map that a followed track is kept within. */
const INNER = 0.85;

export class Camera {
  /** False from a pan until the chosen track is in view again, so that one can look elsewhere. */
  #following = true;

  /**
   * @param {import("./state.js").TracksState} state
   * @param {import("./scenes.js").Scenes} scenes
   * @param {() => import("../map/projection.js").Projection} projection
   * @param {import("../map/site.js").Ground} ground
   */
  constructor(state, scenes, projection, ground) {
    this.ground = ground;
    this.state = state;
    this.scenes = scenes;
    this.projection = projection;
    state.watch("live playing pick selected frame", () => (this.#following = true));
  }

  pan(dx, dy) {
    this.#following = false;
    this.state.set({ view: this.projection().panned(dx, dy), fitting: false });
  }

  zoom(factor, px, py) {
    this.state.set({ view: this.projection().zoomed(factor, px, py), fitting: false });
  }

  /** Fits the selected tracks' paths, or else everything near the cursor. */
  fit(slack = 1, leastSpan = 0) {
    const { state, scenes } = this;
    const shapes = state.paths?.stretches.length
      ? state.paths.stretches
      : [
          ...(scenes.at(state.time)?.stretches ?? []),
          ...this.ground.zones.flatMap(({ rings }) => rings),
        ];
    const { width, height } = this.projection();
    const view = fitted(shapes, width, height);
    if (view) state.set({ view: { ...view, span: Math.max(view.span * slack, leastSpan) } });
  }

  /** Called with the positions at the cursor, before they are painted. */
  adjust(positions) {
    const { live, playing, view, reveal, fitting, pick, selected, boxing, drawing } = this.state;
    const refit = (slack) => this.fit(slack, live ? LIVE_SPAN_M : 0);
    const due = this.state.refit && !this.scenes.at(this.state.time).stale;
    if (!view || due) refit(1);
    if (due) this.state.set({ refit: false });
    const chosen = positions.find(({ track }) => track === (pick ?? selected[0]));
    const outside = ({ x, y }, share = INNER) => !this.projection().shows(x, y, share);
    if (reveal) {
      this.state.set({ reveal: null });
      if (chosen && outside(chosen, 1)) this.#centre(chosen);
    }
    if (!(live || playing) || boxing || drawing) return;
    const watched = chosen ? [chosen] : positions.filter(({ present }) => present);
    if (fitting && watched.some((position) => outside(position))) refit(SLACK);
    if (chosen && !outside(chosen)) this.#following = true;
    else if (chosen && this.#following) this.#centre(chosen);
  }

  #centre({ x, y }) {
    this.state.set({ view: { ...this.projection().view, x, y } });
  }
}

// The map of one frame: its two layers, its tools, and what gestures on it do.

import { isOutage } from "../data.js";
import { fill, h, onShortcuts, setText } from "../dom.js";
import { layer } from "../map/canvas.js";
import { listenForGestures } from "../map/gestures.js";
import { Projection, roundStep } from "../map/projection.js";
import { Ground } from "../map/site.js";
import { lines } from "../map/stretch.js";
import { choice, failure, field, iconButton, loading } from "../widgets.js";
import { Camera } from "./camera.js";
import { encountersButton } from "./encounters.js";
import { framesOf, inFrame, opening } from "./fleet.js";
import { changeFrame } from "./moves.js";
import { compose, paintGround, paintPicture, under } from "./picture.js";
import { welcome } from "./welcome.js";

/** @param {import("./state.js").TracksState} state */
export function mapView(state, scenes, session, signal) {
  let [picture, hovered] = [null, null];
  const surface = h("div.surface", {
    tabindex: 0,
    role: "application",
    "aria-label": "Map. Arrow keys pan; plus and minus zoom.",
  });
  const projection = () =>
    new Projection(
      state.view ?? { x: 0, y: 0, span: 20 },
      surface.clientWidth,
      surface.clientHeight,
    );
  const beneath = new Ground(state, signal, () => {
    ground.repaint();
    showNotice();
  });
  const [noticeElement, showNotice] = notice(state, scenes, session, beneath);
  const camera = new Camera(state, scenes, projection, beneath);
  const fit = () => camera.fit();
  const ground = layer((pen) => paintGround(pen, projection(), state, beneath), signal);
  const moving = layer((pen) => {
    const fresh = compose(state, scenes);
    if (fresh) camera.adjust(fresh.positions);
    state.set({ picture: fresh });
    surface.ariaBusy = String(!fresh && state.tracks.length > 0);
    picture = fresh ?? picture;
    if (picture) paintPicture(pen, projection(), state, picture, hovered);
  }, signal);
  state.watch("frame", () => (picture = null));
  state.watch("change", () => {
    if (state.change.erased) picture = null;
  });
  state.watch("view zones zone frame paths", ground.repaint);
  state.watch(
    "view time trail live arrivals selected pickTime answer exact box reveal tracks",
    moving.repaint,
  );
  state.watch("boxing", () => surface.classList.toggle("boxing", state.boxing));

  listenForGestures(surface, {
    zoom: (factor, px, py) => camera.zoom(factor, px, py),
    pan: (dx, dy) => camera.pan(dx, dy),
    boxing: () => state.boxing,
    box: (from, to, done) =>
      state.set({
        box: boxBetween(projection(), from, to),
        zone: null,
        drawing: !done,
        boxing: !done,
      }),
    tap(point) {
      const hit =
        picture &&
        under(projection(), point, picture.positions, [
          ...picture.trails,
          ...(state.paths ? lines(state.paths) : []),
        ]);
      const selected = hit && state.selected.includes(hit.track) ? state.selected : [hit?.track];
      state.set(
        hit
          ? { pick: hit.track, pickTime: hit.time, selected, reveal: hit.time ? null : {} }
          : { pick: null, pickTime: null },
      );
    },
    hover(point) {
      const track =
        (point &&
          picture &&
          under(projection(), point, picture.positions, picture.trails)?.track) ??
        null;
      surface.classList.toggle("pointing", track !== null);
      if (track !== hovered) moving.repaint();
      hovered = track;
    },
  });
  onShortcuts({ f: fit }, signal);
  const tools = h(
    "div.joined.upright.zoom",
    iconButton("plus", "Zoom in", () => camera.zoom(1.6)),
    iconButton("minus", "Zoom out", () => camera.zoom(1 / 1.6)),
    iconButton("fit", "Fit the map (F)", fit),
  );
  return h(
    "section.map",
    { "aria-label": "Map" },
    fill(surface, ground.canvas, moving.canvas),
    toolbar(state, signal),
    tools,
    legend(),
    noticeElement,
  );
}

function boxBetween(map, from, to) {
  const digits = Math.max(0, -Math.floor(Math.log10(roundStep(2 / map.scale))));
  const [[x0, y0], [x1, y1]] = [from, to].map((point) =>
    map.metres(...point).map((value) => +value.toFixed(digits)),
  );
  return [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)];
}

/** @param {import("./state.js").TracksState} state */
function toolbar(state, signal) {
  const frames = h("div");
  let listed;
  state.watch("tracks frame", () => {
    const names = framesOf(state.tracks);
    const before = listed;
    listed = JSON.stringify([names, state.frame]);
    if (listed === before) return;
    const change = (frame) =>
      state.set({
        ...changeFrame(frame),
        pick: null,
        pickTime: null,
        selected: [],
        playing: false,
        // Floors are compared at one time, so the cursor moves only if this frame has nothing then.
        ...(!inFrame(state.tracks, frame).some(
          ({ first, last }) => first <= state.time && state.time <= last,
        ) && opening(inFrame(state.tracks, frame))),
      });
    fill(
      frames,
      names.length > 0 &&
        field(
          "Frame",
          choice(
            "Frame",
            names.map((name) => [name, name]),
            state.frame,
            change,
          ),
        ),
    );
  });
  const toggle = () => state.set({ boxing: !state.boxing });
  const box = h(
    "button",
    { onclick: toggle, title: "Draw a box to see who was in it (B, or Shift and drag)" },
    "Visits",
  );
  state.watch("boxing", () => (box.ariaPressed = String(state.boxing)));
  onShortcuts({ b: toggle }, signal);
  return h("div.row.tools", frames, box, encountersButton(state));
}

function legend() {
  const keys = {
    present: "Position",
    seen: "Last seen",
    anchor: "Anchor",
    band: "Error band",
    gap: "Gap",
  };
  return h(
    "ul.legend",
    { "aria-label": "Legend" },
    Object.entries(keys).map(([key, text]) => h("li", h(`span.key.${key}`), text)),
  );
}

/** @param {import("./state.js").TracksState} state */
function notice(state, scenes, session, beneath) {
  const element = h("div.notice");
  const waiting = loading("Loading this time…");
  const nothing = h("div.state.slim");
  const damaged = h("div.state.slim", { role: "alert" });
  const start = welcome(session);
  let shown;
  function show() {
    const { tracks, picture, live } = state;
    const error = [state.listError, state.sceneError, state.pathsError, beneath.error].find(
      (error) => error && !isOutage(error),
    );
    setText(
      nothing,
      live
        ? "Waiting for live positions."
        : "No track had been seen by this time. Move the timeline to the right.",
    );
    const leftOut = scenes.at(state.time)?.leftOut ?? [];
    const names = leftOut.slice(0, 5).join(", ") + (leftOut.length > 5 ? " and more" : "");
    setText(damaged, `Left out here, since their records are damaged: ${names}. See Health.`);
    const next =
      error?.message ??
      (leftOut.length ? damaged : null) ??
      (!tracks.length ? start : !picture ? waiting : !picture.positions.length && nothing);
    if (next !== shown) fill(element, error ? failure(error) : next);
    shown = next;
  }
  state.watch("tracks picture sceneError listError pathsError", show);
  return /** @type {const} */ ([element, show]);
}

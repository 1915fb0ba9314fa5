// One place from above: its floor plan, zones and paths, and where each track is at a time.

import { fill, h } from "../../../web/console/js/dom.js";
import { fitWidth, pathOf, roundNumber, svg } from "./drawing.js";
import { distance, positionsAt } from "./scene.js";
import { leading } from "./verifier/bytes.js";
import { colourOf, metres } from "./words.js";

const [LEAST_SPAN_M, ARROW_PX] = [8, 8];
/** With more others than this, they fade so that the chosen pair stands out. */
const CROWD = 4;

export function placeMap(place) {
  const [ground, marks] = [svg("g"), svg("g")];
  const picture = svg("svg", { role: "img", "aria-label": "The scene from above" }, ground, marks);
  const image = place.plan && planImage(place.plan);
  const shown = { width: 0, t: 0, pair: [], focus: null, view: null };
  const paths = () => place.lines.flatMap(({ edges }) => edges.flatMap(({ p0, p1 }) => [p0, p1]));
  const now = (lines) => lines.flatMap((line) => positionsAt(line, shown.t).map(({ p }) => p));

  function draw(width = shown.width) {
    const view = viewOf(shown.focus?.length ? shown.focus : paths(), width);
    Object.assign(shown, { width, view });
    picture.setAttribute("viewBox", `0 0 ${width} ${view.height}`);
    if (image) image.setAttribute("transform", planMatrix(place.plan, view));
    fill(
      ground,
      image,
      place.zones.map((zone) => zoneShape(zone, view)),
      place.lines.map((line) => trail(line, view)),
      scaleBar(view),
    );
    show(shown.t, shown.pair);
  }

  function show(t, pair) {
    Object.assign(shown, { t, pair });
    const ends = pair.map((line) => positionsAt(line, t)[0]?.p).filter(Boolean);
    const others = place.lines.filter((line) => !pair.includes(line));
    const markers = pair.map((line) => {
      // The names of a close pair go on opposite sides.
      const other = ends.length === 2 && ends[1 - pair.indexOf(line)];
      return marker(line, t, shown.view, other);
    });
    const faded = pair.length && others.length > CROWD ? "crowd" : "";
    const rest = svg(
      "g",
      { class: faded },
      others.map((line) => marker(line, t, shown.view)),
    );
    fill(marks, rest, ends.length === 2 && ruler(ends, shown.view), markers);
  }

  const zoom = (text, focus) => {
    const onclick = () => {
      shown.focus = focus();
      draw();
    };
    return h("button", { onclick }, text);
  };
  const buttons = h(
    "div.row.screen",
    zoom("Close-up", () => now(shown.pair.length ? shown.pair : place.lines)),
    zoom("All paths", () => null),
    image && zoom("Whole plan", () => planCorners(place.plan)),
  );
  const frame = h("div.map", picture);
  fitWidth(frame, draw);
  return { element: h("div", frame, buttons), show };
}

/** Works in doubles and gives pixels, since SVG's own numbers are too coarse for UTM. */
function viewOf(points, width) {
  const height = Math.round(width * (width < 480 ? 0.95 : 0.62));
  const [[x0, x1], [y0, y1]] = [0, 1].map((axis) =>
    points.reduce(
      ([low, high], p) => [Math.min(low, p[axis]), Math.max(high, p[axis])],
      [Infinity, -Infinity],
    ),
  );
  const fits = (pixels, span) => (pixels - 48) / Math.max(span, LEAST_SPAN_M);
  const scale = Math.min(fits(width, x1 - x0), fits(height, y1 - y0));
  const toPixels = ([x, y]) => [
    width / 2 + (x - (x0 + x1) / 2) * scale,
    height / 2 - (y - (y0 + y1) / 2) * scale,
  ];
  return { width, height, scale, toPixels };
}

function planImage({ width, height, media_type, image }) {
  const type = media_type === "image/jpeg" ? media_type : "image/png";
  return svg("image", { class: "plan", width, height, href: `data:${type};base64,${image}` });
}

function planMatrix({ affine: [a, b, c, d, e, f] }, { scale, toPixels }) {
  return `matrix(${[a * scale, -b * scale, c * scale, -d * scale, ...toPixels([e, f])]})`;
}

const planCorners = ({ width, height, affine: [a, b, c, d, e, f] }) =>
  [0, width].flatMap((x) => [0, height].map((y) => [a * x + c * y + e, b * x + d * y + f]));

function zoneShape({ name, rings }, view) {
  const outlines = rings.map((ring) => ring.map(view.toPixels));
  const [x, y] = [0, 1].map((axis) => Math.min(...outlines[0].map((p) => p[axis])));
  return [
    svg("path", { class: "zone", d: outlines.map((ring) => `M${ring.join("L")}Z`).join("") }),
    svg("text", { class: "zone-name", x: x + 4, y: y + 13 }, name),
  ];
}

/** The line, a band as wide as its bound, and a ring at each end of a gap. */
function trail(line, view) {
  const stroke = colourOf(line.track);
  const path = (edges) => pathOf(edges.map(({ p0, p1 }) => [p0, p1].map(view.toPixels)));
  const widths = Map.groupBy(line.edges, (edge) =>
    Math.ceil(2 * (edge.error + edge.placement.error_m) * view.scale),
  );
  const bands = [...widths].map(([width, edges]) =>
    svg("path", { d: path(edges), "stroke-width": width }),
  );
  const rings = line.gaps
    .flat()
    .flatMap((t) => positionsAt(line, t).map(({ p }) => view.toPixels(p)));
  return svg(
    "g",
    { class: "trail", stroke },
    svg("g", { class: "band" }, bands),
    svg("path", { d: path(line.edges), "stroke-width": 1.5 }),
    rings.map(([cx, cy]) => svg("circle", { cx, cy, r: 3 })),
    arrowhead(line, view),
  );
}

/** On paper nothing moves, so only this shows which way a track went. */
function arrowhead({ edges, spans }, { toPixels }) {
  const tip = toPixels(edges.at(-1).p1);
  const behind = edges.findLast(
    ({ t0, p0 }) => t0 >= spans.at(-1)[0] && distance(toPixels(p0), tip) > ARROW_PX,
  );
  if (!behind) return null;
  const [x, y] = toPixels(behind.p0);
  const degrees = (Math.atan2(tip[1] - y, tip[0] - x) * 180) / Math.PI;
  const transform = `translate(${tip}) rotate(${degrees})`;
  return svg("path", { class: "arrow", d: `M-${ARROW_PX} -5L0 0L-${ARROW_PX} 5`, transform });
}

function marker(line, t, view, other) {
  const colour = colourOf(line.track);
  const present = positionsAt(line, t);
  const lastSeen = line.spans[leading(line.spans, ([from]) => from <= t) - 1]?.[1];
  return (present.length ? present : positionsAt(line, lastSeen)).map(({ p, error }) => {
    const [cx, cy] = view.toPixels(p);
    const radius = present.length ? error * view.scale : 0;
    const away = Math.max(radius, 6) + 5;
    const name = present.length ? line.track.name : `${line.track.name} (last seen)`;
    const anchor = cx < 70 ? "start" : cx > view.width - 70 ? "end" : "middle";
    const y = other && other[1] > p[1] ? cy + away + 10 : cy - away;
    return svg(
      "g",
      { class: present.length ? "position" : "last-seen", fill: colour, stroke: colour },
      svg("circle", { class: "bound", cx, cy, r: radius }),
      svg("circle", { class: "dot", cx, cy, r: 5 }),
      svg("text", { x: cx, y, "text-anchor": anchor }, name),
    );
  });
}

function ruler([p, q], view) {
  const [[x1, y1], [x2, y2]] = [p, q].map(view.toPixels);
  return [
    svg("line", { class: "ruler", x1, y1, x2, y2 }),
    svg(
      "text",
      { x: view.width - 12, y: view.height - 14, "text-anchor": "end" },
      `${metres(distance(p, q))} apart`,
    ),
  ];
}

function scaleBar({ width, height, scale }) {
  const length = roundNumber(width / 5 / scale);
  return [
    svg("path", { class: "scale", d: `M12 ${height - 18}v6h${length * scale}v-6` }),
    svg("text", { x: 16, y: height - 19 }, `${length} m`),
  ];
}

// The distance between two tracks and their speeds over the period, with their gaps.

import { fill, h } from "../../../web/console/js/dom.js";
import { fitWidth, pathOf, roundNumber, svg } from "./drawing.js";
import { distance, nearestTime, pointOn, speedAt, together } from "./scene.js";
import { clock, colourOf, listed, trackName } from "./words.js";

const [HEIGHT, LEFT, TOP, BOTTOM] = [180, 34, 8, 160];

export function charts(scene, lines, seek) {
  const speeds = lines.map((line) => ({
    colour: colourOf(line.track),
    pieces: line.edges
      .filter(({ speed }) => speed !== null)
      .map((edge) => ({ ...edge, speed: speedAt(line, (edge.t0 + edge.t1) / 2, edge) }))
      .flatMap((edge, i, all) => {
        const level = [
          [edge.t0, edge.speed],
          [edge.t1, edge.speed],
        ];
        return all[i - 1]?.t1 === edge.t0
          ? [[[edge.t0, all[i - 1].speed], level[0]], level]
          : [level];
      }),
  }));
  const gaps = lines.flatMap((line) => line.gaps);
  const made = [
    lines.length === 2 && chart(scene, "Distance between them, m", [distances(lines)], gaps, seek),
    chart(scene, "Speed, m/s", speeds, gaps, seek),
  ].filter(Boolean);
  const names = lines.map(({ track }) => trackName(track));
  made
    .at(-1)
    .element.querySelector("figcaption")
    .append(h("span", ": ", listed(names)));
  return {
    element: h(
      "div.charts",
      made.map(({ element }) => element),
    ),
    show(t) {
      for (const each of made) each.show(t);
    },
  };
}

function distances([line, other]) {
  const pieces = [];
  together(line, other, (a, b, from, to) => {
    const steps = Array.from({ length: 9 }, (_, i) => from + ((to - from) * i) / 8);
    const times = [...steps, nearestTime(a, b, from, to)].sort((x, y) => x - y);
    const points = times.map((t) => [t, distance(pointOn(a, t), pointOn(b, t))]);
    for (let i = 1; i < points.length; i++) pieces.push([points[i - 1], points[i]]);
  });
  return { colour: "#1c2430", pieces };
}

function chart(scene, title, series, gaps, seek) {
  const [from, to] = scene.period;
  const most = series
    .flatMap(({ pieces }) => pieces.flat())
    .reduce((high, [, v]) => Math.max(high, v), 0.5);
  const step = roundNumber(most / 1.5);
  const levels = Array.from({ length: Math.ceil(most / step) + 1 }, (_, i) =>
    Number((i * step).toPrecision(3)),
  );
  const cursor = svg("line", { class: "cursor", y1: TOP, y2: BOTTOM });
  const picture = svg("svg", { role: "img", "aria-label": title });
  let [right, now] = [0, from];
  const x = (t) => LEFT + ((t - from) / (to - from || 1)) * (right - LEFT);
  const y = (value) => BOTTOM - (value / levels.at(-1)) * (BOTTOM - TOP);
  const show = (t) => {
    now = t;
    for (const name of ["x1", "x2"]) cursor.setAttribute(name, String(x(t)));
  };
  picture.addEventListener("click", (/** @type {MouseEvent} */ event) => {
    const at = event.clientX - picture.getBoundingClientRect().left;
    seek(from + ((at - LEFT) / (right - LEFT)) * (to - from));
  });
  const element = h("figure", h("figcaption", title), picture);
  fitWidth(element, (width) => {
    right = width - 2;
    picture.setAttribute("viewBox", `0 0 ${width} ${HEIGHT}`);
    fill(
      picture,
      gaps.map(([start, end]) =>
        svg("rect", {
          class: "gap",
          x: x(start),
          width: x(end) - x(start),
          y: TOP,
          height: BOTTOM - TOP,
        }),
      ),
      levels.map((level) => [
        svg("line", { class: "grid", x1: LEFT, x2: right, y1: y(level), y2: y(level) }),
        svg("text", { x: LEFT - 5, y: y(level) + 4, "text-anchor": "end" }, String(level)),
      ]),
      ["start", "middle", "end"].map((anchor, i) => {
        const t = from + ((to - from) * i) / 2;
        return svg("text", { x: x(t), y: HEIGHT - 4, "text-anchor": anchor }, clock(scene, t));
      }),
      series.map(({ colour, pieces }) => {
        const d = pathOf(pieces.map((piece) => piece.map(([t, value]) => [x(t), y(value)])));
        return svg("path", { class: "series", stroke: colour, d });
      }),
      cursor,
    );
    show(now);
  });
  return { element, show };
}

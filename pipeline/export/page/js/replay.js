// What happened in one place: the closest approach in words, the replay, and a list of events.

import { fill, h, setText } from "../../../web/console/js/dom.js";
import { charts } from "./charts.js";
import { placeMap } from "./map.js";
import { exactApproach, positionsAt, speedAt, stateAt, topSpeed } from "./scene.js";
import {
  bound,
  clock,
  count,
  duration,
  labelledName,
  listed,
  metres,
  speed,
  stateText,
  table,
  tableRows,
  trackName,
} from "./words.js";

const [PAIRS_LISTED, EVENTS_LISTED, BEFORE_S, QUIET_S] = [10, 500, 5, 15 * 60];
const HEADINGS = ["Who", "Position (x, y)", "Speed", "Its own report of its state"];

export function replay(scene, place) {
  const [map, summary, plots] = [placeMap(place), h("div.summary"), h("div")];
  const now = table(HEADINGS, []);
  now.className = "now";
  const player = controls(scene, show);
  let [pair, chart] = [[], null];

  function show(t) {
    map.show(t, pair);
    chart.show(t);
    fill(
      now.tBodies[0],
      tableRows(
        HEADINGS,
        place.lines.map((line) => standing(scene, line, t)),
      ),
    );
  }

  function choose(approach) {
    pair = approach?.lines ?? [];
    chart = charts(scene, approach ? pair : place.lines, player.seek);
    fill(plots, chart.element);
    fill(summary, approach ? approachText(scene, place, approach) : noApproachText(place));
    player.seek(approach?.t ?? 0);
  }

  const jump = (t, act = () => player.seek(t)) => {
    const onclick = () => {
      act();
      summary.scrollIntoView();
    };
    return h("button.time", { onclick }, clock(scene, t));
  };
  choose(place.approaches[0]);
  return h(
    "section.replay",
    h("h2", "What happened", scene.places.length > 1 && [" in ", h("bdi", place.frame)]),
    summary,
    h("div.stage", h("div.together", map.element, player.element, legend(place)), plots),
    place.approaches.length > 1 && approachList(place, (each) => jump(each.t, () => choose(each))),
    h("h3", "At the time shown"),
    now,
    eventList(scene, place.lines, jump),
  );
}

function approachText(scene, place, approach) {
  const { t, lines, speeds } = approach;
  const exact = exactApproach(scene, place, approach);
  const motion = (line, i) => {
    const top = topSpeed(line, t - BEFORE_S, t);
    return h(
      "li",
      ["The speed of ", trackName(line.track), ` was then ${speed(speeds[i])}`],
      top !== null && `, and up to ${speed(top)} in the ${BEFORE_S} seconds before`,
      ".",
    );
  };
  const unseen = lines.filter(({ gaps }) => gaps.length);
  return [
    h(
      "p.lead.closest",
      listed(
        lines.map(({ track }) => labelledName(track)),
        " and ",
      ),
      [" came within ", h("strong", metres(approach.metres))],
      ` (${bound(approach.error)}) of each other at ${clock(scene, t)} UTC.`,
    ),
    h("ul", lines.map(motion)),
    h(
      "p",
      "The distance is between the tracked points, seen from above, not between bodies or bumpers. ",
      "The ± is the margin of error of the stored paths, and doesn't include a sensor's own error. ",
      exact &&
        `The original measurements give a least distance of ${metres(exact.metres)}${exact.placing ? ` (${bound(exact.placing)} for aligning the two positioning systems)` : ""}.`,
    ),
    unseen.length > 0 &&
      h(
        "p.caution",
        listed(
          unseen.map((line) => gapsText(scene, line)),
          ", and ",
        ),
        ". They could have been closer then.",
      ),
  ];
}

function gapsText(scene, { track, gaps }) {
  const length = duration(gaps.reduce((sum, [from, to]) => sum + to - from, 0));
  const when =
    gaps.length > 1
      ? `in ${gaps.length} gaps`
      : `from ${gaps[0].map((t) => clock(scene, t)).join(" to ")}`;
  return [trackName(track), ` was not observed for ${length}, ${when}`];
}

const noApproachText = ({ lines }) =>
  h(
    "p.lead",
    lines.length === 1
      ? [
          "This shows only ",
          labelledName(lines[0].track),
          ", so it gives no distance to anyone else.",
        ]
      : "These were never observed at the same time, or are one and the same, so no distance is given.",
  );

function standing(scene, line, t) {
  const { track } = line;
  const positions = positionsAt(line, t);
  const { fields, stated } = stateAt(track, t);
  const quiet = fields.length > 0 && t - stated > QUIET_S;
  return [
    labelledName(track),
    positions.length
      ? listed(
          positions.map(({ p, error }) => `${p[0].toFixed(2)}, ${p[1].toFixed(2)} ${bound(error)}`),
          " and ",
        )
      : h("em", "not observed"),
    positions.length > 0 && speed(speedAt(line, t)),
    fields.length
      ? [
          listed(fields.map(([field, value]) => stateText(field, value))),
          quiet && ` (last reported ${clock(scene, stated)})`,
        ]
      : h("em", "none"),
  ];
}

function controls(scene, show) {
  const [from, to] = scene.period;
  const slider = h("input", {
    type: "range",
    min: 0,
    max: to - from,
    step: "any",
    "aria-label": "Time",
  });
  const time = h("output");
  const play = h("button.play", "Play");
  const rates = [0.25, 1, 4, 30].map((rate) =>
    h("option", { value: rate, selected: rate === 1 }, `${rate}×`),
  );
  const rate = h("select", { "aria-label": "Speed of the replay" }, rates);
  let [now, frame] = [from, 0];

  function move(t) {
    now = Math.min(Math.max(t, from), to);
    slider.value = String(now - from);
    setText(time, `${clock(scene, now)} UTC`);
    show(now);
  }

  function seek(t) {
    cancelAnimationFrame(frame);
    frame = 0;
    setText(play, "Play");
    move(t);
  }

  function advance(lastMs) {
    frame = requestAnimationFrame((ms) => {
      const t = now + (Math.max(ms - lastMs, 0) / 1000) * Number(rate.value);
      if (t >= to) return seek(to);
      move(t);
      advance(ms);
    });
  }

  play.addEventListener("click", () => {
    if (frame) return seek(now);
    if (now >= to) move(from);
    setText(play, "Pause");
    advance(performance.now());
  });
  slider.addEventListener("input", () => seek(from + slider.valueAsNumber));
  slider.addEventListener("keydown", (event) => {
    // The slider's own step is a hundredth of the period, which may be minutes.
    const step = { ArrowLeft: -0.1, ArrowRight: 0.1 }[event.key];
    if (!step) return;
    event.preventDefault();
    seek(now + step);
  });
  const restart = h("button", { onclick: () => seek(from) }, "Rewind");
  return {
    element: h("div.row.player", h("span.row.screen", restart, play, rate, slider), time),
    seek,
  };
}

const legend = ({ plan, zones }) =>
  h(
    "p.note",
    "A dot is a position at the time shown, and a line is the whole path, with an arrow at its end. The pale band is the margin of error. ",
    "Small rings on a path, and grey in the charts, mark a time with no observation.",
    zones.length > 0 && " Dashed outlines are the site's named zones.",
    plan && " The floor plan is not signed.",
  );

function approachList({ approaches, lines }, jump) {
  const list = h("div");
  const names = lines.map(({ track }) => h("option", track.name));
  const choice = h("select", { onchange: () => draw() }, h("option", "anyone"), names);
  function draw() {
    const line = lines[choice.selectedIndex - 1];
    const pairs = approaches.filter((each) => !line || each.lines.includes(line));
    const rows = pairs.slice(0, PAIRS_LISTED).map((each) => [
      jump(each),
      listed(
        each.lines.map(({ track }) => trackName(track)),
        " and ",
      ),
      `${metres(each.metres)} ${bound(each.error)}`,
      each.speeds.map(speed).join(" and "),
    ]);
    const more = pairs.length - rows.length;
    fill(
      list,
      table(["Time (UTC)", "Pair", "Distance", "Speeds"], rows),
      more > 0 && h("p.note", `Not listed: ${count(more, "pair")} that stayed further apart.`),
    );
  }
  draw();
  return [
    h("h3", "The closest approach of each pair"),
    approaches.length > PAIRS_LISTED && h("label", "Pairs with ", choice),
    h("p.note.screen", "Click a time to show that pair above."),
    list,
  ];
}

/** Tracks with no position in the period, which may still have state, alerts and captions. */
export function unobserved(scene, tracks) {
  const lines = tracks.map((track) => ({ track, gaps: [], lanes: [] }));
  return h(
    "section",
    h("h2", "Not observed"),
    table(
      HEADINGS,
      lines.map((line) => standing(scene, line, 0)),
    ),
    eventList(scene, lines, (t) => clock(scene, t)),
  );
}

function eventList(scene, lines, jump) {
  const events = lines.flatMap((line) => eventsOf(scene, line));
  const nearest = events.sort((a, b) => Math.abs(a.t) - Math.abs(b.t)).slice(0, EVENTS_LISTED);
  const rows = nearest
    .sort((a, b) => a.t - b.t)
    .map(({ t, track, what, basis }) => [jump(t), trackName(track), what, basis]);
  const more = events.length - rows.length;
  return (
    rows.length > 0 && [
      h("h3", "Events"),
      table(["Time (UTC)", "Who", "What", "Basis"], rows),
      more > 0 && h("p.note", `Not listed: ${count(more, "event")} further from the incident.`),
    ]
  );
}

function eventsOf(scene, { track, gaps }) {
  const [from, to] = scene.period;
  const events = gaps.map(([start, end]) => ({
    t: start,
    what: `Not observed for ${duration(end - start)}`,
    basis: "No data",
  }));
  const values = new Map(stateAt(track, from).fields);
  for (const { t, field, value } of track.states.filter(({ t }) => t > from && t <= to)) {
    // A field is stored again from time to time, which is no news.
    if (field && (values.get(field) ?? null) === value) continue;
    if (field) values.set(field, value);
    else values.clear();
    events.push({
      t,
      what: field ? stateText(field, value) : "Its state is unknown from here",
      basis: "Signed",
    });
  }
  const unsigned = (items, kind, textOf) => {
    for (const item of items.filter((each) => each.track === track.name)) {
      const until =
        item.to_ns === null ? "not ended" : `until ${clock(scene, scene.seconds(item.to_ns))}`;
      const what = [`${kind} “`, h("bdi", textOf(item)), `”, ${until}`];
      events.push({ t: scene.seconds(item.from_ns), what, basis: h("em", "Not signed") });
    }
  };
  unsigned(scene.details.alerts, "Alert", ({ rule }) => rule);
  unsigned(scene.details.captions, "Caption", ({ text }) => text);
  return events.map((event) => ({ ...event, track }));
}

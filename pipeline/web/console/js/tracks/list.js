// The list of tracks, filtered as the operator types, with how long ago each was seen.

import { client, now } from "../data.js";
import { fillChanged, h, setText } from "../dom.js";
import { ago, count, dateTime, number, SECOND, zonedTime } from "../format.js";
import { hue } from "../map/marks.js";
import { throttled } from "../timing.js";
import { linkList, openLinks } from "./links.js";
import { choose } from "./moves.js";

const SHOWN = 200;
const FRESH_MS = 10 * SECOND;

/** @param {import("./state.js").TracksState} state */
export function trackList(state, signal) {
  const [heading, list, note] = [h("h2"), h("ul.rows", { "aria-label": "Tracks" }), h("p.hint")];
  let rows = new Map();

  function draw() {
    const words = state.words.trim().toLowerCase();
    const matching = state.tracks.filter(({ name, label, link }) =>
      [name, label, link].some((text) => text?.toLowerCase().includes(words)),
    );
    const here = ({ frames }) => frames.includes(state.frame);
    const shown = [...matching.filter(here), ...matching.filter((track) => !here(track))].slice(
      0,
      SHOWN,
    );
    rows = new Map(shown.map(({ name }) => [name, rows.get(name) ?? row(state, name)]));
    for (const track of shown) rows.get(track.name).update(track);
    fillChanged(
      list,
      [...rows.values()].map(({ element }) => element),
    );
    setText(
      heading,
      words
        ? `${number(matching.length)} of ${count(state.tracks.length, "track")}`
        : count(state.tracks.length, "track"),
    );
    setText(
      note,
      matching.length > SHOWN
        ? `${number(matching.length - SHOWN)} more. Type to narrow the list.`
        : "",
    );
  }
  state.watch("tracks words selected frame", draw);
  state.watch("picture", throttled(250, signal, draw));
  const linking =
    client.session.can("operate") &&
    h("button.quiet", { onclick: () => openLinks(state, signal) }, "Links");
  return h(
    "section",
    linkList(state),
    h("header.row.caption", heading, linking, h("span.grow"), h("span", "Last seen")),
    list,
    note,
  );
}

/** @param {import("./state.js").TracksState} state */
function row(state, name) {
  const [mark, detail, age] = [
    h("span.mark", { style: { color: `var(--${hue(name)})` } }),
    h("small"),
    h("span.age"),
  ];
  let current;
  const onclick = (event) =>
    choose(state, current, event.ctrlKey || event.metaKey || event.shiftKey);
  const button = h(
    "button.item",
    { onclick, title: name },
    mark,
    h("span.grow", h("bdi.name", name), detail),
    age,
  );
  function update(track) {
    current = track;
    const position = state.picture?.positions.find((position) => position.track === name);
    if (state.picture) mark.classList.toggle("absent", !position?.present);
    button.ariaPressed = String(state.selected.includes(name));
    const elsewhere =
      !track.frames.includes(state.frame) &&
      track.frames.length > 0 &&
      `in ${track.frames.join(", ")}`;
    setText(
      detail,
      [track.link, track.label, elsewhere || count(track.observations, "observation")]
        .filter(Boolean)
        .join(" · "),
    );
    const since = now() - track.last;
    setText(age, since < -FRESH_MS ? dateTime(track.last).slice(0, 10) : ago(since));
    age.classList.toggle("fresh", Math.abs(since) < FRESH_MS);
    age.title = zonedTime(track.last);
  }
  return { element: h("li", button), update };
}

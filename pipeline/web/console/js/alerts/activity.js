// What a track was doing at an answer's time: its speed, heading, zones and state.

import { h } from "../dom.js";
import { duration, exactTime, MINUTE, number } from "../format.js";
import { facts } from "../widgets.js";

// A source that is still reporting has its state stored again within this time.
const RESTATED_MS = 15 * MINUTE;
const NAMES = { speed_m_per_s: "speed" };
const either = new Intl.ListFormat("en-GB", { type: "disjunction" });

export function describeActivity(answer) {
  const { speed_m_per_s: speed, heading, zones, frame, unbounded } = answer;
  const degrees = Math.round((heading * 180) / Math.PI + 360) % 360;
  const uncovered = either.format(unbounded.map((name) => NAMES[name] ?? name));
  return [
    frame !== null &&
      facts(
        speed !== null && ["Speed", `${number(speed, 2)} m/s`],
        heading !== null && ["Heading", `${degrees}° anticlockwise from x`],
        ["Zones", zones ? zones.join(", ") || "none" : "unknown: a zone's record is damaged"],
      ),
    describeState(answer),
    uncovered && h("p.hint", `The bound doesn't cover ${uncovered}.`),
  ];
}

/** It has a box of its own, so that a field named “Bound” can't pass for the store's. */
function describeState({ state, stated, at }) {
  const fields = Object.entries(state);
  if (!fields.length) return null;
  const age = Date.parse(at) - Date.parse(stated);
  return h(
    "section.stack.reported",
    { "aria-label": "State" },
    h("h3", "State, as reported"),
    facts(...fields.map(([name, value]) => [h("bdi", name), h("bdi", String(value ?? "") || "—")])),
    h(
      "p.hint",
      `Last stored at ${exactTime(stated)}.`,
      age > RESTATED_MS && ` The source had been quiet for ${duration(age)}.`,
    ),
  );
}

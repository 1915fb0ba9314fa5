// A list of alerts, in which a click goes to the alert's start.

import { fill, fillChanged, h, setText } from "../dom.js";
import { atOrAfter, dateTime, duration, exactTime } from "../format.js";
import { jump, seek } from "../tracks/moves.js";
import { badge } from "../widgets.js";

export const SHOWN = 200;

/**
 * Rows stay in place, so a click or focus isn't lost.
 * @param {import("../tracks/state.js").TracksState} state
 * @param {string} label
 * @param {() => void} [onJump]
 */
export function alertList(state, label, onJump) {
  const element = h("ul.rows", { "aria-label": label });
  let rows = new Map();
  function go(alert, button) {
    element.querySelector("[aria-current]")?.removeAttribute("aria-current");
    button.ariaCurrent = "true";
    const { track, frame, t } = alert;
    if (frame) jump(state, track, atOrAfter(t), { frame, pickTime: t });
    else seek(state, atOrAfter(t), { pick: track, pickTime: t });
    onJump?.();
  }
  function show(alerts) {
    rows = new Map(alerts.map((alert) => [alert.id, rows.get(alert.id) ?? row(alert, go)]));
    for (const alert of alerts) rows.get(alert.id).update(alert);
    fillChanged(
      element,
      [...rows.values()].map((row) => row.element),
    );
  }
  return { element, show };
}

function row(alert, go) {
  const { rule, track, t, value } = alert;
  const lasted = h("span.age");
  const shown = typeof value === "number" && value % 1 ? +value.toPrecision(5) : value;
  const button = h(
    "button.item",
    { onclick: () => go(alert, button), title: exactTime(t) },
    h(
      "span.grow",
      h("span.name", h("bdi", rule), " · ", h("bdi", track)),
      h("small.when", dateTime(Date.parse(t))),
      value !== null && h("small", "Value: ", h("bdi", String(shown) || "none")),
    ),
    lasted,
  );
  function update({ ended }) {
    if (ended) setText(lasted, duration(Date.parse(ended) - Date.parse(t)));
    else if (!lasted.firstElementChild) fill(lasted, badge("still open", "bad"));
  }
  return { element: h("li", button), update };
}

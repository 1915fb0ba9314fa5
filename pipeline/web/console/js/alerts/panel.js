// The alerts of the timeline's range, and the newest ones after it, kept current.
//
// They are polled. The stream tells of neither erasures nor receipts, and each tab's would hold one
// of the six connections that a browser allows.

import { get, isOutage, subscribe } from "../data.js";
import { fill, h, setText } from "../dom.js";
import { dateTime, iso, number, SECOND } from "../format.js";
import { throttled } from "../timing.js";
import { badge, failure } from "../widgets.js";
import { alertList, SHOWN } from "./list.js";
import { openRules } from "./rules.js";

const LATER_SHOWN = 5;

/**
 * @param {import("../tracks/state.js").TracksState} state
 * @param {import("../data.js").Session} session
 * @param {AbortSignal} signal
 */
export function alertsPanel(state, session, signal) {
  const seesAll = session.tracks.includes("*");
  const [open, problem] = [h("span"), h("div")];
  const [unwatched, laterNote, note] = [h("p.hint"), h("p.hint"), h("p.hint")];
  const [later, within] = ["Later alerts", "Alerts"].map((label) => alertList(state, label));
  const body = h("div.scrolls", problem, unwatched, laterNote, later.element, note, within.element);
  let [found, ruleCount] = [null, null];

  function draw() {
    const alerts = found ? [...found.later, ...found.within] : [];
    const count = alerts.filter(({ ended }) => !ended).length;
    fill(open, count > 0 && badge(`${number(count)}${found.cut ? "+" : ""} open`, "bad"));
    later.show(found?.later ?? []);
    within.show(found?.within ?? []);
    setText(unwatched, ruleCount === 0 ? "No rule is set, so nothing is being watched." : "");
    const more = found?.laterCut ? `, only the latest ${LATER_SHOWN}` : "";
    setText(laterNote, found?.later.length ? `After the timeline's range${more}:` : "");
    setText(note, found ? describePeriod(found, ruleCount, seesAll) : "");
    state.set({ alerts });
  }
  const refresh = subscribe(signal, {
    load: () => readAlerts(state),
    show(answer) {
      found = answer;
      fill(problem);
      draw();
    },
    fail(error) {
      fill(problem, failure(error, refresh));
      if (!isOutage(error)) found = null;
      draw();
    },
    everyMs: SECOND,
  });
  if (seesAll) {
    const counted = (count) => {
      ruleCount = count;
      draw();
    };
    subscribe(signal, {
      load: async () => (await get("rules")).length,
      show: counted,
      fail: (error) => isOutage(error) || counted(null),
    });
  }
  const soon = throttled(150, signal, refresh);
  state.watch("range live", () => found && !state.live && soon());

  const fold = h("button.quiet.fold", { "aria-expanded": true }, "Alerts");
  fold.addEventListener("click", () => {
    body.hidden = !body.hidden;
    fold.ariaExpanded = String(!body.hidden);
  });
  const rules =
    seesAll &&
    session.can("operate") &&
    h("button.quiet", { onclick: () => openRules(state, signal) }, "Rules");
  return h(
    "section.alert-panel",
    { "aria-label": "Alerts" },
    h("header.row", h("h2", fold), open, h("span.grow"), rules),
    body,
  );
}

/** Each list has the newest first. One more than is shown is asked for, to learn of a cut. */
async function readAlerts({ range, live }) {
  // The range is in whole milliseconds, and a track's last position may lie just past it.
  const [from, to] = [iso(range[0]), !live && iso(range[1] + 1)];
  const [within, after] = await Promise.all([
    get("alerts", { from, to, limit: SHOWN + 1 }),
    to ? get("alerts", { from: to, limit: LATER_SHOWN + 1 }) : [],
  ]);
  const ids = new Set(within.map(({ id }) => id));
  const later = after.filter(({ id, t }) => !ids.has(id) && Date.parse(t) > range[1]);
  return {
    period: live ? `since ${dateTime(range[0])}` : `from ${range.map(dateTime).join(" to ")}`,
    within: within.slice(-SHOWN).reverse(),
    cut: within.length > SHOWN,
    later: later.slice(-LATER_SHOWN).reverse(),
    laterCut: later.length > LATER_SHOWN,
  };
}

/** An empty list is an all-clear only if a rule is known to be set. */
function describePeriod({ period, within, cut }, ruleCount, seesAll) {
  if (cut)
    return `Only the latest ${SHOWN} ${period} are listed and marked. Zoom the timeline for others.`;
  if (within.length) return `${number(within.length)} ${period}`;
  if (!seesAll)
    return `None for your tracks ${period}. Your token can't tell whether a rule watches them.`;
  if (ruleCount === null) return `None ${period}. Whether a rule is set is not known yet.`;
  return ruleCount ? `No alerts ${period}.` : "";
}

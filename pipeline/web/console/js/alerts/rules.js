// The dialog in which an operator lists, adds, tries and removes rules.

import { ask, get, post, remove } from "../data.js";
import { fill, h } from "../dom.js";
import { count, dateTime, iso } from "../format.js";
import { choice, confirmed, field, iconButton, loading, panel, showDialog } from "../widgets.js";
import { alertList, SHOWN } from "./list.js";

/** @typedef {import("../tracks/state.js").TracksState} TracksState */

/** Each condition's words, the label of its value, and the unit that a stored rule has. */
const CONDITIONS = {
  enters: ["Enters", "Zone", ""],
  leaves: ["Leaves", "Zone", ""],
  speed_over_m_per_s: ["Speed over", "Metres a second", " m/s"],
  still_for_s: ["Still for", "Duration", " s"],
  silent_for_s: ["Silent for", "Duration", " s"],
  state: ["State", "Field and value", ""],
};

/**
 * @param {TracksState} state
 * @param {AbortSignal} pageSignal
 */
export function openRules(state, pageSignal) {
  const closing = new AbortController();
  const close = () => dialog.close();
  const [list, outcome] = [h("div"), h("div.stack", { role: "status" })];
  const dialog = h(
    "dialog.rules",
    { "aria-label": "Rules" },
    h("header.row", h("h2.grow", "Rules"), iconButton("close", "Close the rules", close)),
  );
  let latest = 0;

  /** Shows what `action` gives, or its failure, unless another has begun since. */
  async function run(button, action) {
    const mine = ++latest;
    button.disabled = true;
    fill(outcome, loading("Working…"));
    const said = await action().catch((error) => h("p.problem", error.message));
    button.disabled = false;
    if (mine !== latest) return;
    fill(outcome, said);
    outcome.scrollIntoView({ block: "nearest" });
  }
  const tryOut = (rule) => tryRule(state, rule, close);
  panel(list, closing.signal, {
    load: () => get("rules"),
    draw: (rules) =>
      rules.length
        ? h(
            "ul.stack",
            { "aria-label": "Rules" },
            rules.map((rule) => ruleRow(rule, run, tryOut)),
          )
        : h("p.hint", "No rule is set."),
  });
  dialog.append(list, ruleForm(state, run, tryOut), outcome);
  showDialog(dialog, closing, pageSignal);
}

function describeRule(rule) {
  const condition = Object.keys(CONDITIONS).find((key) => rule[key] !== null);
  const [words, , unit] = CONDITIONS[condition];
  return [
    `${words} ${rule[condition]}${unit}`,
    rule.inside && `inside ${rule.inside}`,
    rule.outside && `outside ${rule.outside}`,
    rule.tracks.length ? `for ${rule.tracks.join(", ")}` : "for all tracks",
  ]
    .filter(Boolean)
    .join(", ");
}

function ruleRow(rule, run, tryOut) {
  const { name } = rule;
  async function drop() {
    const detail = "Its open alerts end, and its past alerts stay.";
    if (!(await confirmed(`Remove the rule “${name}”?`, detail, "Remove"))) return null;
    await remove("rules", { name });
    return h("p", `Removed the rule “${name}”.`);
  }
  const test = h("button", { onclick: () => run(test, () => tryOut({ name })) }, "Try");
  const removal = h("button.danger", { onclick: () => run(removal, drop) }, "Remove");
  const words = h("div.grow", h("strong", h("bdi", name)), h("p.hint", describeRule(rule)));
  return h("li.row", words, test, removal);
}

/** @param {TracksState} state */
function ruleForm(state, run, tryOut) {
  const zones = [...new Set(state.zones.map(({ name }) => name))].map((name) => [name, name]);
  const zoneChoice = (label, none) => choice(label, [["", none], ...zones], "", () => {});
  const name = h("input", { required: true, maxlength: 100 });
  const tracks = h("textarea", { rows: 2, placeholder: "All, or a name or robot-* on each line" });
  const [inside, outside] = ["Inside", "Outside"].map((label) => zoneChoice(label, "Anywhere"));
  const values = {
    Zone: zoneChoice("Zone", zones.length ? "Choose…" : "Save a zone on the map first"),
    "Metres a second": h("input", { type: "number", min: 0, step: "any" }),
    Duration: h("input", { placeholder: "30s, 2m or 1h" }),
    "Field and value": h("input", { placeholder: "battery<20 or errors=jam" }),
  };
  const options = Object.entries(CONDITIONS).map(([key, [words]]) => [key, words]);
  const [slot, condition] = [h("div.stack"), choice("Condition", options, "enters", showValue)];
  const value = () => values[CONDITIONS[condition.value][1]];
  function showValue() {
    value().required = true;
    fill(slot, field(CONDITIONS[condition.value][1], value()));
  }
  showValue();
  const definition = () => ({
    [condition.value]: value().type === "number" ? value().valueAsNumber : value().value.trim(),
    tracks: tracks.value
      .split("\n")
      .map((line) => line.trim())
      .filter(Boolean),
    inside: inside.value || null,
    outside: outside.value || null,
  });
  const onclick = () => value().reportValidity() && run(test, () => tryOut(definition()));
  const test = h("button", { type: "button", onclick }, "Try on the period shown");
  const add = h("button.primary", "Add rule");
  function onsubmit(event) {
    event.preventDefault();
    run(add, () => addRule({ name: name.value.trim(), ...definition() }));
  }
  const pair = (...fields) => h("div.pair", fields);
  const stacked = (label, control) => h("div.stack", field(label, control));
  return h(
    "form.stack",
    { onsubmit, "aria-label": "New rule" },
    h("h3", "New rule"),
    field("Name", name),
    pair(stacked("Condition", condition), slot),
    pair(stacked("Inside", inside), stacked("Outside", outside)),
    field("Tracks", tracks),
    h("div.row.wraps.end", test, add),
  );
}

async function addRule(rule) {
  try {
    await post("rules", { ...rule, replace: false });
  } catch (error) {
    if (error.code !== "stale") throw error;
    const detail = "There is a rule of that name. Changing it ends its open alerts.";
    if (!(await confirmed(`Replace the rule “${rule.name}”?`, detail, "Replace"))) return null;
    await post("rules", rule);
  }
  return h("p", `Saved the rule “${rule.name}”. It holds for rows that are written from now on.`);
}

/** @param {TracksState} state */
async function tryRule(state, rule, onJump) {
  const [from, to] = state.range;
  // The range is in whole milliseconds, and the first and last rows may lie just outside it.
  const alerts = await ask("rules/test", { ...rule, from: iso(from - 1), to: iso(to + 1) });
  const list = alertList(state, "Alerts of the trial", onJump);
  list.show(alerts.slice(-SHOWN).reverse());
  const said = h(
    "p",
    `${rule.name ? `“${rule.name}”` : "This rule"} would have raised `,
    `${count(alerts.length, "alert")} from ${dateTime(from)} to ${dateTime(to)}. `,
    alerts.length > SHOWN && `Only the latest ${SHOWN} are listed. `,
    "Nothing was stored or sent.",
  );
  return [said, list.element];
}

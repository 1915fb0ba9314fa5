// The form that retracts the note on screen.

import { post } from "../data.js";
import { h, setText } from "../dom.js";
import { confirmed } from "../widgets.js";
import { robotRoute } from "./routes.js";
import { toastWithUndo } from "./undo.js";

const RUN = /^(task-specific\/[^/]+?)(?:\.json|_recipe\.jsonl)$/;

/** It stays while the note is drawn again, so that the reason outlives a refusal. */
export function retractionForm(state) {
  const reason = h("input.grow", {
    "aria-label": "Reason for retracting",
    placeholder: "Why should planners stop reading it?",
    required: true,
    maxlength: 2000,
  });
  const button = h("button.danger", "Retract");
  const problem = h("p.problem", { role: "alert" });
  const form = h("form.stack.retraction", { onsubmit }, problem, h("div.row", reason, button));

  async function onsubmit(event) {
    event.preventDefault();
    const [robot, { path, revision }] = [state.robot, state.retractable];
    const body = { note: path, revision, reason: reason.value };
    const run = path.match(RUN)?.[1];
    const detail = run
      ? `An audit and its recipe go together: planners stop reading both ${run}.json and ` +
        `${run}_recipe.jsonl. Their history stays.`
      : `Planners stop reading ${path}. Its history stays.`;
    if (!(await confirmed(`Retract this ${run ? "run" : "note"}?`, detail, "Retract"))) return;
    button.disabled = true;
    setText(problem, "");
    try {
      const decision = await post(`${robotRoute(robot)}/retractions`, body);
      reason.value = "";
      const what =
        Object.keys(decision.changed).length > 1 ? "audit and its recipe are" : "note is";
      toastWithUndo(`The ${what} retracted.`, [decision]);
    } catch (error) {
      setText(problem, error.message);
    }
    button.disabled = false;
  }

  state.watch("robot note", () => {
    reason.value = "";
    setText(problem, "");
  });
  state.watch("retractable", () => {
    form.hidden = !state.retractable;
  });
  return form;
}

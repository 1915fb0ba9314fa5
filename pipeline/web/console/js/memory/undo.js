// The toast that reports decisions, and takes them back.

import { post } from "../data.js";
import { h } from "../dom.js";
import { SECOND } from "../format.js";
import { iconButton, toast } from "../widgets.js";
import { robotRoute } from "./routes.js";

const SHOWN_MS = 30 * SECOND;

/**
 * @param {string} text
 * @param {{robot: string, number: number}[]} decisions At most one for each robot.
 * @param {(undone: any[]) => unknown} [afterwards]
 */
export function toastWithUndo(text, decisions, afterwards) {
  async function undo() {
    button.disabled = true;
    const tries = await Promise.allSettled(
      decisions.map(({ robot, number }) =>
        post(`${robotRoute(robot)}/decisions/undo`, { decision: number }),
      ),
    );
    const undone = decisions.filter((_, index) => tries[index].status === "fulfilled");
    const errors = tries.flatMap((each) => (each.status === "rejected" ? [each.reason] : []));
    if (errors.some(({ code }) => code === "signed_out")) return;
    const partly = undone.length ? `Taken back for ${undone.map((d) => d.robot).join(", ")}. ` : "";
    if (errors.length) toast(partly + errors.map(({ message }) => message).join(" "), "bad");
    else if (element.isConnected) toast("Taken back.");
    if (undone.length) afterwards?.(undone);
  }
  const button = h("button", { onclick: undo }, "Undo");
  const element = h(
    "div.toast.undoable",
    h("span.grow", text),
    button,
    iconButton("close", "Dismiss", () => element.remove()),
  );
  document.querySelector(".toasts")?.replaceChildren(element);
  setTimeout(() => element.remove(), SHOWN_MS);
}

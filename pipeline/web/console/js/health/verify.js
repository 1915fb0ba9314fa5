// The Verify button and its result, which says when it was found.

import { get, LONG_LIMIT_MS, now } from "../data.js";
import { fill, h, setText } from "../dom.js";
import { ago, count, number, zonedTime } from "../format.js";
import { badge, loading } from "../widgets.js";

export function verifier() {
  const element = h("div.stack", { role: "status" });
  const age = h("span", { "aria-live": "off" });
  const button = h("button", { onclick: verify }, "Verify");
  let checked = null;

  async function verify() {
    button.disabled = true;
    fill(element, loading("Checking every segment against its source…"));
    // The check covers the store as it was when it began.
    checked = now();
    try {
      fill(element, card(await get("verify", {}, { timeoutMs: LONG_LIMIT_MS })));
      tick();
    } catch (error) {
      fill(element, h("p.callout", `The check didn't finish. ${error.message}`));
    }
    button.disabled = false;
  }

  function card(report) {
    const counts = ["verified", "signed", "erased", "lost", "failed"]
      .map((verdict) => `${number(report[verdict])} ${verdict}`)
      .join(", ");
    const faults = [
      ...report.losses,
      ...report.problems,
      ...report.verdicts.slice(0, 20).map(({ id, reason }) => `${id.slice(0, 12)}: ${reason}`),
    ];
    const outcome = report.passed ? badge("Passed", "good") : badge("Failed", "bad");
    return h(
      "div.card.stack",
      h("div.row", outcome, `${count(report.segments, "segment")}: ${counts}.`),
      h("small", `Checked at ${zonedTime(checked)}, `, age, "."),
      faults.map((text) => h("p.problem", text)),
    );
  }

  const tick = () => checked && setText(age, ago(now() - checked));
  return { button, element, tick };
}

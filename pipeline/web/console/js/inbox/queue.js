// The waiting drafts, grouped by robot and note.

import { fill, h } from "../dom.js";
import { count, number } from "../format.js";
import { badge } from "../widgets.js";
import { editOf } from "./typed.js";

const STANDINGS = {
  new: ["new", "accent"],
  supports: ["supports", "good"],
  repeat: ["repeat", "plain"],
  conflict: ["conflict", "bad"],
  revision: ["revision", "warn"],
  handwritten: ["conflict", "bad"],
  retracted: ["was retracted", "warn"],
  awaits_verdict: ["verdict?", "warn"],
  unsolved: ["unsolved", "plain"],
  half_pair: ["half published", "warn"],
};

/** An audit with its recipe, as against a note. */
export const isRun = ({ path }) => !path.endsWith(".md");

export const standingBadge = ({ standing }) => {
  const [text, tone] = STANDINGS[standing] ?? [standing];
  return badge(text, tone);
};

/** @param {import("./inbox.js").Inbox} inbox */
export function queue(inbox) {
  const { state } = inbox;
  const list = h("div.scrolls");
  let marks = [];

  function checkbox(label, drafts) {
    const box = h("input", {
      type: "checkbox",
      "aria-label": label,
      onchange: () => inbox.tick(drafts),
    });
    marks.push(() => {
      const ticked = drafts.filter(({ id }) => state.ticked.has(id)).length;
      Object.assign(box, {
        checked: ticked === drafts.length,
        indeterminate: ticked > 0 && ticked < drafts.length,
      });
    });
    return h("label.tick", box);
  }

  function row(draft) {
    const edited = badge("edited", "accent");
    const button = h(
      "button.item.grow",
      { title: draft.cell, onclick: () => inbox.open(draft) },
      h("span.grow.name", h("bdi", draft.cell)),
      edited,
      standingBadge(draft),
    );
    marks.push(() => {
      button.ariaCurrent = String(draft.id === state.review?.id);
      edited.hidden = editOf(draft) === undefined;
    });
    return h("li.draft", checkbox(`Select ${draft.title} from ${draft.cell}`, [draft]), button);
  }

  function robot([name, groups]) {
    const drafts = groups.flatMap((group) => group.drafts);
    const [listed, waiting] = [drafts.length, state.waiting[name]];
    const cut = listed >= state.limit && waiting > listed;
    const heading = h(
      "header.robot",
      checkbox(`Select all of ${name}${cut ? " that are listed" : ""}`, drafts),
      h("h2.grow", name),
      h("small", cut ? `${number(listed)} of ${count(waiting, "draft")}` : count(listed, "draft")),
    );
    return h(
      "section",
      heading,
      groups.map((group) => [
        h("h3.note", isRun(group) && "Run: ", group.title),
        h("ul.rows", group.drafts.map(row)),
      ]),
      cut && more(waiting - listed),
    );
  }

  function more(unlisted) {
    const show = h("button.link", { onclick: () => inbox.showMore() }, "Show more");
    const next = inbox.canShowMore ? show : "They are listed as these are decided.";
    return h("p.hint", `${number(unlisted)} more ${unlisted === 1 ? "is" : "are"} waiting. `, next);
  }

  state.watch("groups", () => {
    marks = [];
    fill(list, [...Map.groupBy(state.groups, (group) => group.robot)].map(robot));
  });
  state.watch("groups review ticked edits", () => {
    for (const mark of marks) mark();
  });
  state.watch("review", () =>
    list.querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" }),
  );
  const keys = h(
    "p.hint.keys",
    h("kbd", "J"),
    " ",
    h("kbd", "K"),
    " next, previous ",
    h("kbd", "X"),
    " select",
  );
  const element = h("aside.side", { "aria-label": "Drafts" }, list, keys);
  state.watch("drafts", () => {
    element.hidden = !state.drafts.length;
  });
  return element;
}

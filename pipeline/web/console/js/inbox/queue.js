// The waiting drafts, grouped by robot and note.

import { fill, h } from "../dom.js";
import { count } from "../format.js";
import { badge } from "../widgets.js";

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

export const standingBadge = ({ standing }) => badge(...(STANDINGS[standing] ?? [standing]));

/** Ticks the drafts, or unticks them if all are ticked. */
export function tick(state, drafts) {
  const ticked = new Map(state.ticked);
  const all = drafts.every(({ id }) => ticked.has(id));
  for (const draft of drafts) {
    if (all) ticked.delete(draft.id);
    else ticked.set(draft.id, draft.id === state.review?.id ? state.review : draft);
  }
  state.set({ ticked });
}

export function queue(state) {
  const list = h("div.scrolls");
  let marks = [];

  function checkbox(label, drafts) {
    const box = h("input", {
      type: "checkbox",
      "aria-label": label,
      onchange: () => tick(state, drafts),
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
    const button = h(
      "button.item.grow",
      { title: draft.cell, onclick: () => state.set({ review: draft, notice: null }) },
      h("span.grow.name", h("bdi", draft.cell)),
      standingBadge(draft),
    );
    marks.push(() => (button.ariaCurrent = draft.id === state.review?.id));
    return h("li.draft", checkbox(`Select ${draft.title} from ${draft.cell}`, [draft]), button);
  }

  function robot([name, groups]) {
    const drafts = groups.flatMap((group) => group.drafts);
    const heading = h(
      "header.robot",
      checkbox(`Select all of ${name}`, drafts),
      h("h2.grow", name),
      h("small", count(drafts.length, "draft")),
    );
    return h(
      "section",
      heading,
      groups.map((group) => [
        h("h3.note", isRun(group) && "Run: ", group.title),
        h("ul.rows", group.drafts.map(row)),
      ]),
    );
  }

  state.watch("groups", () => {
    marks = [];
    fill(list, [...Map.groupBy(state.groups, (group) => group.robot)].map(robot));
  });
  state.watch("groups review ticked", () => marks.forEach((mark) => mark()));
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
  state.watch("drafts", () => (element.hidden = !state.drafts.length));
  return element;
}

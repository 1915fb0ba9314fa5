// Answers what the operator typed, says how it was understood, and jumps to a hit.

import { get } from "../data.js";
import { h } from "../dom.js";
import { atOrAfter, dateTime, duration, SECOND } from "../format.js";
import { throttled } from "../timing.js";
import { panel } from "../widgets.js";
import { hitImages } from "./images.js";
import { jump } from "./moves.js";

/** @param {import("./state.js").TracksState} state */
export function searchHits(state, signal) {
  const element = h("section", { "aria-label": "Captions" });
  const ask = panel(element, signal, {
    async load() {
      const text = state.words.trim();
      if (text.length < 2) return null;
      const { understood, notes, hits } = await get("search", { text, limit: 30, explain: true });
      const shown = hits.map(({ track, text, from, to, position, images }) => ({
        track,
        text,
        from,
        to,
        images,
        frame: position.frame,
      }));
      return { understood, notes, hits: shown };
    },
    draw: (found) =>
      found && [
        h("header.caption", h("h2", "Captions")),
        h("p.hint", `Understood as: ${found.understood}`),
        ...found.notes.map((note) => h("p.hint", { role: "note" }, note)),
        listed(state, found.hits),
      ],
    everyMs: 10 * SECOND,
  });
  state.watch(
    "words",
    throttled(300, signal, () => ask(element.children.length ? "" : "Searching…")),
  );
  state.watch("change", () => state.change.erased && ask());
  return element;
}

function listed(state, hits) {
  if (!hits.length)
    return h(
      "p.hint",
      "No caption matches. Try a zone's name, or words such as “waited” or “moved”.",
    );
  return h(
    "ul.rows",
    hits.map((hit) => hitRow(state, hit)),
  );
}

function hitRow(state, { track, text, from, to, frame, images }) {
  const start = atOrAfter(from);
  const onclick = () => jump(state, track, start, { frame });
  const when = `${dateTime(start)} · ${duration(Date.parse(to) - Date.parse(from))}`;
  return h(
    "li",
    h(
      "button.item",
      { onclick, title: track },
      h(
        "span.grow",
        h("span.text", text),
        h("small", h("bdi", track)),
        h("small.when", when),
        hitImages(images),
      ),
    ),
  );
}

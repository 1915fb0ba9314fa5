// Searches captions for what the operator typed, and jumps to a hit.

import { get } from "../data.js";
import { h } from "../dom.js";
import { atOrAfter, dateTime, duration } from "../format.js";
import { throttled } from "../timing.js";
import { slot } from "../widgets.js";
import { jump } from "./moves.js";

export function searchHits(state, signal) {
  const element = h("section", { "aria-label": "Captions" });
  const show = slot(element);
  async function hits() {
    const text = state.words.trim();
    if (text.length < 2) return null;
    const found = await get("search", { text, limit: 30 });
    const none = h(
      "p.hint",
      "No caption matches. Try a zone's name, or words such as “waited” or “moved”.",
    );
    return [
      h("header.caption", h("h2", "Captions")),
      found.length
        ? h(
            "ul.rows",
            found.map((hit) => hitRow(state, hit)),
          )
        : none,
    ];
  }
  state.watch(
    "words",
    throttled(300, signal, () => show(hits, element.children.length ? "" : "Searching…")),
  );
  return element;
}

function hitRow(state, hit) {
  const from = atOrAfter(hit.from);
  const onclick = () => jump(state, hit.track, from, { frame: hit.position.frame });
  const when = `${dateTime(from)} · ${duration(Date.parse(hit.to) - Date.parse(hit.from))}`;
  return h(
    "li",
    h(
      "button.item",
      { onclick },
      h("span.grow", h("span.text", hit.text), h("small", h("bdi", hit.track), ` · ${when}`)),
    ),
  );
}

// Notes as elements. It knows headings, lists, code, quotes, tables and emphasis. Everything else,
// HTML, images and links included, stays as it was typed: a note can't load or lead to anything.

import { h } from "./dom.js";
import { table } from "./widgets.js";

const FENCE = /^\s{0,8}(```|~~~)/;
const HEADING = /^(#{1,6})\s(.*)/;
const ITEM = /^(\s{0,16})([-*+]|\d{1,9}[.)])\s(.*)/;
const TABLE_RULE = /^(?=.*\|)(?=.*-)[\s|:-]+$/;
const SPAN =
  /(`[^`\n]{1,400}`|\*\*[^*\n]{1,400}\*\*|(?<![\w*])\*(?!\s)[^*\n]{1,400}(?<!\s)\*(?![\w*]))/;

export function markdown(text) {
  const lines = text.split(/\r?\n/);
  const blocks = [];
  let at = 0;
  const take = (belongs) => {
    const from = at++;
    while (at < lines.length && belongs(lines[at])) at++;
    return lines.slice(from, at);
  };
  const continues = (line) => line.trim() && !FENCE.test(line) && !HEADING.test(line);
  while (at < lines.length) {
    const line = lines[at];
    if (!line.trim()) at++;
    else if (FENCE.test(line)) {
      blocks.push(
        h(
          "pre",
          take((next) => !FENCE.test(next))
            .slice(1)
            .join("\n"),
        ),
      );
      at++;
    } else if (HEADING.test(line)) {
      const [, marks, title] = lines[at++].match(HEADING);
      blocks.push(h(marks.length < 3 ? "h3" : "h4", spans(title)));
    } else if (ITEM.test(line)) blocks.push(list(take(continues)));
    else if (line.startsWith(">"))
      blocks.push(
        h(
          "blockquote",
          spans(
            take((next) => next.startsWith(">"))
              .join("\n")
              .replace(/^> ?/gm, ""),
          ),
        ),
      );
    else if (line.includes("|") && lines[at + 1]?.length < 2000 && TABLE_RULE.test(lines[at + 1])) {
      const [headings, , ...rows] = take((next) => next.includes("|")).map(cells);
      blocks.push(table(headings, rows));
    } else
      blocks.push(h("p", spans(take((next) => continues(next) && !ITEM.test(next)).join("\n"))));
  }
  return h("div.prose", blocks);
}

const cells = (line) =>
  line
    .trim()
    .replace(/^\||\|$/g, "")
    .split("|")
    .map((cell) => spans(cell.trim()));

function spans(text) {
  return text.split(SPAN).map((part, index) => {
    if (index % 2 === 0) return part;
    if (part.startsWith("`")) return h("code", part.slice(1, -1));
    return part.startsWith("**") ? h("strong", part.slice(2, -2)) : h("em", part.slice(1, -1));
  });
}

function list(lines) {
  const open = [];
  for (const line of lines) {
    const [, indent, marker, text] = line.match(ITEM) ?? [];
    if (!marker) {
      open.at(-1).element.lastChild.append(h("span", " ", spans(line.trim())));
      continue;
    }
    while (open.length > 1 && indent.length < open.at(-1).depth) open.pop();
    if (!open.length || indent.length > open.at(-1).depth) {
      const element = /\d/.test(marker) ? h("ol", { start: parseInt(marker) }) : h("ul");
      open.at(-1)?.element.lastChild.append(element);
      open.push({ element, depth: indent.length });
    }
    open.at(-1).element.append(h("li", spans(text)));
  }
  return open[0].element;
}

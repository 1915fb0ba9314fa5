// Notes as elements, built from markdown-it's tokens and never from markup. HTML, images and links
// that leave the memory stay as they were typed: a note can't load anything or lead elsewhere.

import MarkdownIt from "../vendor/markdown-it.js";
import { fill, h } from "./dom.js";

const NOTE_LINK = /^(?!\/)[^:?#\\]+\.(md|jsonl?)(#.*)?$/;
const WIKI_LINK = /\[\[([^[\]\n|#]{1,200})\]\]/y;
// Past these, the browser takes minutes or the parser drops text, so the note is shown as typed.
const DEPTH = 40;
const TOKENS = 100_000;
const TAGS = /^(p|ul|ol|li|blockquote|table|thead|tbody|tr|th|td|strong|em|s)$/;

// Definitions of references are off too, since they would hide text that a planner reads.
const parser = new MarkdownIt({ html: false }).disable(["image", "autolink", "reference"]);
parser.validateLink = (target) => NOTE_LINK.test(target);
parser.inline.ruler.before("link", "wiki_link", wikiLink);

/**
 * @param {string} text
 * @param {(target: {file?: string, id?: string}) => HTMLElement} link An empty link to a note.
 */
export function markdown(text, link) {
  const tokens = parser.parse(text, {}).flatMap((block) => block.children ?? block);
  if (tokens.length > TOKENS) return h("pre", text);
  const root = h("div.prose");
  /** @type {HTMLElement[]} */
  const open = [root];
  for (const token of tokens) {
    if (open.length > DEPTH) return h("pre", text);
    if (token.hidden) continue;
    if (token.nesting < 0) open.pop();
    else if (token.nesting === 0) open.at(-1).append(leaf(token, link));
    else {
      const element = container(token, link);
      const scrolls = token.tag === "table";
      open.at(-1).append(scrolls ? h("div.scrolls", { tabindex: 0 }, element) : element);
      open.push(element);
    }
  }
  return root;
}

function container(token, link) {
  if (token.type === "link_open")
    return link({ file: parser.normalizeLinkText(token.attrGet("href").split("#")[0]) });
  // The page's own heading is the only h1.
  if (token.type === "heading_open") return h(`h${Math.min(6, Number(token.tag[1]) + 1)}`);
  const textAlign = token.attrGet("style")?.replace("text-align:", "") ?? "";
  const attributes = { start: token.attrGet("start"), style: { textAlign } };
  return h(TAGS.test(token.tag) ? token.tag : "span", attributes);
}

function leaf({ type, content }, link) {
  if (type === "wiki_link") return fill(link({ id: content }), content);
  if (type === "fence" || type === "code_block") return h("pre", content);
  if (type === "code_inline") return h("code", content);
  if (type === "hardbreak") return h("br");
  if (type === "hr") return h("hr");
  return textNode(type === "softbreak" ? "\n" : content);
}

const textNode = (text) => h("span", text).firstChild ?? "";

/** RPent's notes name each other as [[id]]. */
function wikiLink(state, silent) {
  WIKI_LINK.lastIndex = state.pos;
  const [typed, id] = WIKI_LINK.exec(state.src) ?? [];
  if (!typed || state.linkLevel > 0 || state.pos + typed.length > state.posMax) return false;
  // Such as [[0.1, 0.2]], which is a list of numbers.
  if (!/^\p{L}[\p{L}\p{N}_./-]*$/u.test(id)) return false;
  if (!silent) state.push("wiki_link", "", 0).content = id;
  state.pos += typed.length;
  return true;
}

// Two texts side by side, with the words that differ marked.

import { h } from "../dom.js";

// The comparison's table has a cell for each pair of words. Past this, lines are compared instead.
const CELLS = 4_000_000;

/** The parts of `before` and of `after`, with <del> and <ins> around what the other lacks. */
export function compare(before, after) {
  for (const pattern of [/\s+|[\p{L}\p{N}_]+|./gsu, /[^\n]+|\n/g]) {
    const [old, fresh] = [before, after].map((text) => text.match(pattern) ?? []);
    const kept = common(old, fresh);
    if (kept) return [marked(old, kept[0], "del"), marked(fresh, kept[1], "ins")];
  }
  return [h("del", before), h("ins", after)];
}

/** For each side, which of its tokens are in a longest common subsequence. Null if too long. */
function common(a, b) {
  const kept = [a, b].map((tokens) => new Uint8Array(tokens.length));
  let [start, n, m] = [0, a.length, b.length];
  for (; start < n && start < m && a[start] === b[start]; start++)
    kept[0][start] = kept[1][start] = 1;
  while (n > start && m > start && a[n - 1] === b[m - 1]) kept[0][--n] = kept[1][--m] = 1;
  const width = m - start + 1;
  if ((n - start + 1) * width > CELLS) return null;
  const longest = new Uint16Array((n - start + 1) * width);
  const cell = (i, j) => (i - start) * width + j - start;
  const same = (i, j) => a[i] === b[j] && a[i].trim();
  for (let i = n - 1; i >= start; i--) {
    for (let j = m - 1; j >= start; j--) {
      longest[cell(i, j)] = same(i, j)
        ? longest[cell(i + 1, j + 1)] + 1
        : Math.max(longest[cell(i + 1, j)], longest[cell(i, j + 1)]);
    }
  }
  for (let [i, j] = [start, start]; i < n && j < m; ) {
    if (same(i, j)) kept[0][i++] = kept[1][j++] = 1;
    else if (longest[cell(i + 1, j)] >= longest[cell(i, j + 1)]) i++;
    else j++;
  }
  return kept;
}

/** White space is marked only between two marked words: on its own it is no difference. */
function marked(tokens, kept, tag) {
  const differs = (i) => i >= 0 && i < tokens.length && !kept[i] && tokens[i].trim() !== "";
  const runs = [];
  tokens.forEach((token, i) => {
    const mark = token.trim() ? differs(i) : differs(i - 1) && differs(i + 1);
    if (runs.at(-1)?.mark === mark) runs.at(-1).text += token;
    else runs.push({ mark, text: token });
  });
  return runs.map(({ mark, text }) => (mark ? h(tag, text) : text));
}

// Times, lengths and names as the page writes them. Times are in UTC.

import { h } from "../../../web/console/js/dom.js";

const COLOURS = [
  "#0b62b0",
  "#c2490a",
  "#0b7a55",
  "#9b3f9b",
  "#8a6a00",
  "#0e7c8c",
  "#b02a4a",
  "#55606e",
];

export const colourOf = ({ index }) => COLOURS[index % COLOURS.length];
export const dateOf = (ns) => new Date(Number(BigInt(ns) / 1000n) / 1000);
export const fullTime = (ns) => `${dateOf(ns).toISOString().slice(0, 19).replace("T", " ")} UTC`;
export const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
export const metres = (m) => `${m.toFixed(2)}\u00a0m`;
export const speed = (value) => (value === null ? "unknown" : `${value.toFixed(2)}\u00a0m/s`);
/** Rounded up, so that it never claims too much. */
export const bound = (m) => `±${metres(Math.max(0, Math.ceil(m * 100 - 1e-9) / 100))}`;

/** A scene's time, with its day if that is not the scene's own. */
export function clock({ origin }, t) {
  const text = new Date(
    Math.round((dateOf(origin).getTime() + t * 1000) / 100) * 100,
  ).toISOString();
  const sameDay = text.slice(0, 10) === fullTime(origin).slice(0, 10);
  return text.slice(sameDay ? 11 : 0, 21).replace("T", " ");
}

export function duration(seconds) {
  if (seconds < 59.95) return `${Number(seconds.toFixed(seconds < 0.1 ? 3 : 1))}\u00a0s`;
  const whole = Math.round(seconds);
  const [large, small] = whole < 3600 ? ["min", "s"] : ["h", "min"];
  const units = whole < 3600 ? whole : Math.round(whole / 60);
  return `${Math.floor(units / 60)}\u00a0${large}${units % 60 ? ` ${units % 60}\u00a0${small}` : ""}`;
}

export const trackName = (track) =>
  h("bdi.track", { style: { color: colourOf(track) } }, track.name);

/** A name such as `tag-17` tells an outsider nothing, and its label does. */
export const labelledName = (track) => [
  trackName(track),
  track.label && [" (", h("bdi", track.label), ")"],
];

export function stateText(field, value) {
  const shown = typeof value === "number" ? Number(value.toPrecision(10)) : value;
  const text = shown === true ? "yes" : shown === false ? "no" : shown === null ? "not set" : shown;
  return h("bdi", `${field}: ${text === "" ? "none" : text}`);
}

export const listed = (items, separator = ", ") =>
  items.map((item, i) => [i ? separator : "", item]);

export function table(headings, rows) {
  const head = h(
    "thead",
    h(
      "tr",
      headings.map((text) => h("th", text)),
    ),
  );
  return h("table", head, h("tbody", tableRows(headings, rows)));
}

/** On a phone each row is a block, and its cells show their headings. */
export const tableRows = (headings, rows) =>
  rows.map((cells) =>
    h(
      "tr",
      cells.map((cell, i) => h("td", { "data-heading": headings[i] }, cell)),
    ),
  );

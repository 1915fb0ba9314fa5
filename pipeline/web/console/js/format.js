// Numbers and times for people. Times are UTC, as everywhere else in Trackseal.

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

export const iso = (ms) => new Date(ms).toISOString();
export const dateTime = (ms) => iso(ms).slice(0, 19).replace("T", " ");

/** An RFC 3339 twin with all the digits that it needs. */
export const exactTime = (twin) => `${twin.replace("T", " ").replace(/\.?0*Z$/, "")} UTC`;

/** The twin's time rounded up to a millisecond, so that a cursor there is not before it. */
export const atOrAfter = (twin) => Date.parse(twin) + (/\.\d{3}0*Z$/.test(twin) ? 0 : 1);

/** What the operator typed, as milliseconds; NaN if it is no time. A bare clock time is on `day`. */
export function parseTime(text, day) {
  const typed = text
    .trim()
    .replace(/\s*UTC$/i, "")
    .replace(" ", "T");
  if (/^\d{9,10}(\.\d+)?$/.test(typed)) return Math.round(typed * SECOND);
  const dated = /^\d\d:/.test(typed) ? `${iso(day).slice(0, 11)}${typed}` : typed;
  if (!/^\d{4}-\d\d-\d\d/.test(dated)) return NaN;
  return Date.parse(/T[\d:.]+$/.test(dated) ? `${dated}Z` : dated);
}

export function duration(ms) {
  const units = [
    [365 * DAY, "y"],
    [DAY, "d"],
    [HOUR, "h"],
    [MINUTE, "min"],
  ];
  const [size, unit] = units.find(([size]) => ms >= 2 * size) ?? [SECOND, "s"];
  return ms > 0 && ms < SECOND ? "<1 s" : `${Math.floor(ms / size)} ${unit}`;
}

export const ago = (ms) => `${duration(Math.max(ms, 1))} ago`;
const FORMATS = [0, 1, 2, 3].map(
  (maximumFractionDigits) => new Intl.NumberFormat("en", { maximumFractionDigits }),
);
export const number = (value, digits = 0) => FORMATS[digits].format(value);
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

export function metres(value) {
  if (value >= 1000) return `${number(value / 1000, 2)} km`;
  if (value >= 1 || value === 0) return `${number(value, 2)} m`;
  return value >= 0.01 ? `${number(value * 100, 1)} cm` : `${number(value * 1000, 2)} mm`;
}

/** A bound is rounded up: what is shown must still hold. */
export function bound(value) {
  const step = value >= 1000 ? 10 : value >= 1 ? 0.01 : 0.001;
  return metres(Math.ceil(value / step - 1e-9) * step + 0);
}

export function bytes(value) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(Math.abs(value), 1)) / 3));
  return `${number(value / 1000 ** power, 1)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** Rounded down, so that only the whole is 100%. */
export const percent = (share) => `${number(Math.floor(share * 1000) / 10, 1)}%`;

// Numbers and times for people. Times are in UTC, or in the browser's zone if the operator asks.

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

const ZONE_KEY = "trackseal.zone";
let local = localStorage.getItem(ZONE_KEY) === "local";

export function toggleZone() {
  local = !local;
  localStorage.setItem(ZONE_KEY, local ? "local" : "utc");
}

/** How far the shown zone's clocks are ahead of UTC at that time. */
export const zoneOffset = (ms) =>
  local ? -Math.round(new Date(ms).getTimezoneOffset()) * MINUTE : 0;

/** "UTC", or such as "UTC+02:00". Daylight saving makes it depend on the time. */
export function zoneName(ms = Date.now()) {
  const offset = zoneOffset(ms);
  return offset ? `UTC${offset < 0 ? "-" : "+"}${iso(Math.abs(offset)).slice(11, 16)}` : "UTC";
}

/** For requests and links, and so always UTC. */
export const iso = (ms) => new Date(ms).toISOString();

/** "2025-01-31 14:03:00.000" in the shown zone. */
export const wallClock = (ms) =>
  iso(ms + zoneOffset(ms))
    .slice(0, 23)
    .replace("T", " ");

/** To the second. It names its zone unless that is UTC. */
export const dateTime = (ms) => (zoneOffset(ms) ? zonedTime(ms) : wallClock(ms).slice(0, 19));

/** To the second, and always with its zone. */
export const zonedTime = (ms) => `${wallClock(ms).slice(0, 19)} ${zoneName(ms)}`;

/** An RFC 3339 twin with all the digits that it needs. */
export function exactTime(twin) {
  const [ms, fraction] = [Date.parse(twin), twin.slice(19).replace(/\.?0*Z$/, "")];
  return `${wallClock(ms).slice(0, 19)}${fraction} ${zoneName(ms)}`;
}

/** The twin's time rounded up to a millisecond, so that a cursor there is not before it. */
export const atOrAfter = (twin) => Date.parse(twin) + (/\.\d{3}0*Z$/.test(twin) ? 0 : 1);

export function duration(ms) {
  /** @type {[number, string][]} */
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

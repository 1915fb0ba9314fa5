// Reads the times and lengths that an operator types. What can't be read exactly is refused.

import { DAY, iso, MINUTE, SECOND, zoneOffset } from "../format.js";

const TIME =
  /^(?:(\d{4})-(\d\d?)-(\d\d?)(?:[T\s]+|$))?(?:(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?\s*(Z|UTC|GMT)?(?:([+-])(\d\d?)(?::?([0-5]\d))?)?)?$/i;
const LATEST_MS = 4.6e12;

/**
 * Milliseconds since 1970. With no zone it is in the shown one, and with no date on `cursor`'s day.
 * @param {string} text
 * @param {number} cursor
 */
export function parseTime(text, cursor) {
  const typed = text.normalize("NFKC").replaceAll("\u2212", "-").trim();
  const time = /^\d{9,10}(\.\d+)?$/.test(typed)
    ? Math.round(Number(typed) * SECOND)
    : calendarTime(typed, cursor);
  if (Math.abs(time) > LATEST_MS) throw new Error("Give a time between the years 1824 and 2115.");
  return time;
}

function calendarTime(typed, cursor) {
  const match = typed.match(TIME);
  if (!typed || !match)
    throw new Error("Give a time such as 2025-01-31 14:03:00+01:00, or 9:05 for the same day.");
  const [, year, month, day, hour, minute, second, fraction, utc, sign, hours, minutes] = match;
  const two = (digits = "0") => digits.padStart(2, "0");
  if (Number(hours) > 14) throw new Error(`No zone is ${hours} hours from UTC.`);
  const stated = sign
    ? Number(`${sign}1`) * (60 * Number(hours) + Number(minutes ?? 0)) * MINUTE
    : utc && 0;
  const date = year
    ? `${year}-${two(month)}-${two(day)}`
    : iso(cursor + (stated ?? zoneOffset(cursor))).slice(0, 10);
  const clock = `${two(hour)}:${two(minute)}:${two(second)}`;
  const whole = Date.parse(`${date}T${clock}Z`);
  // Date.parse turns 30 February into March.
  if (Number.isNaN(whole) || !iso(whole).startsWith(`${date}T${clock}`))
    throw new Error(`There is no ${date} ${clock}.`);
  const wall = whole + Math.round(Number(`0.${fraction ?? 0}`) * SECOND);
  if (stated !== undefined) return wall - stated;
  // When the clocks go back an hour comes twice. The cursor's own offset is tried first.
  const offset = [cursor, wall - DAY, wall + DAY]
    .map(zoneOffset)
    .find((offset) => zoneOffset(wall - offset) === offset);
  if (offset === undefined) throw new Error(`The clocks skipped ${date} ${clock} in this zone.`);
  return wall - offset;
}

const LENGTH = /^([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)\s*(mm|cm|m|km)?$/i;
const PER_METRE = { mm: 1000, cm: 100, m: 1, km: 0.001 };

/**
 * [x0, y0, x1, y1] in metres, with the lower corner first.
 * @param {string} text
 */
export function parseBox(text) {
  const parts = text
    .replaceAll("\u2212", "-")
    .trim()
    .split(/\s*[,;]\s*|\s+(?=[-+.\d])/);
  if (parts.length !== 4) throw new Error("Give four lengths, such as 0, 0, 2.5, 300cm.");
  const [x0, y0, x1, y1] = parts.map((part) => {
    const [, digits, unit = "m"] = part.match(LENGTH) ?? [];
    const value = Number(digits) / PER_METRE[unit.toLowerCase()];
    if (Number.isFinite(value)) return Number(value.toPrecision(15));
    throw new Error(`“${part}” is not a length. Give metres, or add mm, cm or km.`);
  });
  return [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)];
}

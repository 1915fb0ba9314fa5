// Decodes the body of a segment, `TSEG` in docs/formats.md, and checks what needs no source.

import { hex, joined, refuseUnless, textOf, utf8 } from "./bytes.js";
import { readFloats, readInts } from "./columns.js";

export const TWO_POSITIONS = 1;
export const STRAY = 2;
const EXTRAS = "cov_xx cov_xy cov_xz cov_yy cov_yz cov_zz confidence yaw qx qy qz qw".split(" ");
const COMMON_FIELDS = ",order,driving,paused,operating_mode,battery,errors,e_stop,field_violation";
const [MAX_ROWS, MAX_CHANGES, MAX_FIELD_BYTES, MAX_TEXT_BYTES] = [16383, 8703, 64, 512];

const isTime = (t) => t > -(2n ** 62n) && t < 2n ** 62n;

export function readSegment(reader, version) {
  const namespace = reader.text();
  reader.count(0, "the topic");
  const partition = reader.count(1023, "the partition");
  const [firstOffset, lastOffset] = reader.offsets();
  const count = reader.count(MAX_ROWS, "the count of rows");
  refuseUnless(count > 0 || version > 1, "it has no row");
  const [root, track] = [reader.id(), reader.text()];
  reader.bytes();
  const policy = readPolicy(reader);
  const changes = version > 1 ? readChanges(reader) : [];
  const layout = readLayout(reader);
  const markers = readInts(reader, reader.count(count, "the count of markers"));
  const runs = readRuns(reader, count, layout, policy);
  const total = (name) => runs.reduce((sum, run) => sum + run[name], 0);
  refuseUnless(
    total("anchors") + total("dropped") + markers.length === count,
    "its runs don't add up to its rows",
  );
  const times = readInts(reader, total("anchors"));
  const columns = ["x", "y", "z", ...layout.extras].map(() => readFloats(reader, times.length));
  reader.end();
  checkRows(times, columns, layout);
  const rises = (run) =>
    times.subarray(run.first, run.first + run.anchors).every((t, i, all) => !(all[i - 1] >= t));
  refuseUnless(
    runs.every(rises) && markers.every((t, i) => isTime(t) && !(markers[i - 1] > t)),
    "its times are out of order",
  );
  const receipt = { namespace, partition, firstOffset, lastOffset, count, root };
  return { ...receipt, track, policy, changes, layout, markers, runs, times, columns };
}

function readPolicy(reader) {
  const [maxErrorM, ...seconds] = readFloats(reader, 3);
  refuseUnless(
    maxErrorM >= 0 && maxErrorM <= 1e6 && seconds.every((s) => s > 0 && s <= 1e9),
    "a bound is out of range",
  );
  const [maxErrorNs, maxGapNs] = seconds.map((s) => {
    const nearest = Math.round(s * 1e9);
    // Math.round takes a tie upwards, and the format takes it to the even number.
    return BigInt(nearest - s * 1e9 === 0.5 ? nearest - (nearest % 2) : nearest);
  });
  return { maxErrorM, maxErrorNs, maxGapNs, compress: reader.count(1, "compress") === 1 };
}

export function readLayout(reader) {
  const count = reader.count(MAX_ROWS, "the count of frames");
  const names = Array.from({ length: count }, () => reader.bytes());
  // By their bytes: JavaScript sorts text as UTF-16, which gives another order.
  const sorted = names.map(hex).every((name, i, all) => name > (all[i - 1] ?? ""));
  refuseUnless(sorted, "its frames are not distinct names in order");
  const mask = reader.count(2 ** EXTRAS.length - 1, "the mask of extras");
  return { frames: names.map(textOf), extras: EXTRAS.filter((_, i) => (mask >> i) & 1) };
}

/** `columns` are x, y, z and the layout's extras. A marker's position means nothing. */
export function checkRows(times, columns, layout, frames = undefined) {
  const usable = columns.every((values, c) => {
    if (c < 3) return values.every((value, row) => Math.abs(value) <= 1e9 || frames?.[row] < 0);
    if (layout.extras[c - 3] === "confidence") return !values.some((v) => v < 0 || v > 1);
    return !values.some((value) => Math.abs(value) === Infinity);
  });
  refuseUnless(usable && times.every(isTime), "a row holds an unusable value");
}

function readRuns(reader, rows, layout, policy) {
  const count = reader.count(rows, "the count of runs");
  const [frames, anchors, dropped, flags] = [0, 1, 2, 3].map(() =>
    Array.from(readInts(reader, count), Number),
  );
  const lossy = dropped.filter(Boolean).length;
  const errorsNs = readInts(reader, lossy);
  const [errors, confidences, variances] = [0, 1, 2].map(() => readFloats(reader, lossy));
  const bounded =
    errors.every((m) => m >= 0 && m <= policy.maxErrorM) &&
    errorsNs.every((ns) => ns <= policy.maxErrorNs);
  refuseUnless(bounded, "it states an error beyond its bound");
  let [first, d] = [0, -1];
  return frames.map((frame, i) => {
    refuseUnless(
      frame in layout.frames &&
        anchors[i] >= 1 &&
        dropped[i] >= 0 &&
        flags[i] >= 0 &&
        flags[i] <= STRAY,
      "a run's frame, counts or flags are out of range",
    );
    const run = { frame, first, anchors: anchors[i], dropped: dropped[i], flags: flags[i] };
    first += anchors[i];
    if (!dropped[i]) return { ...run, errorNs: 0n, errorM: 0 };
    d++;
    return {
      ...run,
      errorNs: errorsNs[d],
      errorM: errors[d],
      confidence: confidences[d],
      variance: variances[d],
    };
  });
}

function readChanges(reader) {
  const count = reader.count(MAX_CHANGES, "the count of changes");
  refuseUnless(count > 0, "it lists no change of state");
  const own = Array.from({ length: reader.count(count, "the count of fields") }, () =>
    reader.text(),
  );
  const fields = [...COMMON_FIELDS.split(","), ...own];
  const times = readInts(reader, count);
  const codes = Array.from(times, () => reader.count(5 * fields.length - 1, "a change's code"));
  const numbers = readFloats(reader, codes.filter((code) => code % 5 === 3).length).values();
  const before = fields.map(() => new Uint8Array());
  const nextText = (place) => {
    const shared = reader.count(before[place].length, "a shared length");
    before[place] = joined(
      before[place].subarray(0, shared),
      reader.bytes(MAX_TEXT_BYTES - shared),
    );
    return textOf(before[place]);
  };
  return codes.map((code, i) => {
    const [place, kind] = [Math.floor(code / 5), code % 5];
    const field = fields[place];
    const value =
      kind === 4 ? nextText(place) : kind === 3 ? numbers.next().value : [null, false, true][kind];
    const named = field ? utf8(field).length <= MAX_FIELD_BYTES && !/\p{Cc}/u.test(field) : !kind;
    refuseUnless(
      named && isTime(times[i]) && (kind !== 3 || Number.isFinite(value)),
      "a change of state is unusable",
    );
    return { t: times[i], field, value };
  });
}

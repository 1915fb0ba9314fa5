// Checks a segment against its source rows: the Merkle root, the runs, and every row's distance.

import { compare, hex, joined, leading, Reader, refuseUnless, sha256 } from "./bytes.js";
import { bitsOf } from "./columns.js";
import { checkRows, readLayout, STRAY, TWO_POSITIONS } from "./segment.js";

const LEAF_ROWS = 1024;
const VARIANCES = ["cov_xx", "cov_yy", "cov_zz"];

/** Returns the rows, and for each run those that belong to it. */
export async function checkSource(segment, data) {
  const { leaves, rows } = readLeaves(segment, data);
  refuseUnless(
    hex(await merkleRoot(leaves)) === segment.root,
    "its source does not match its receipt",
  );
  const markers = rows.times.filter((_, row) => rows.frames[row] < 0).sort();
  refuseUnless(
    markers.join() === segment.markers.join(),
    "its markers are not those of its source",
  );
  const strays = [];
  const members = splitRuns(rows, markers, segment.policy.maxGapNs).map((run, i) =>
    checkRun(segment, segment.runs[i], rows, run, strays),
  );
  for (const row of strays)
    members.push(checkRun(segment, segment.runs[members.length], rows, [row]));
  refuseUnless(members.length === segment.runs.length, "its runs are not those of its source");
  return { ...rows, members };
}

function readLeaves(segment, data) {
  const reader = new Reader(data);
  const [track, count, layout] = [reader.text(), Number(reader.varint()), readLayout(reader)];
  const same =
    JSON.stringify([track, count, layout]) ===
    JSON.stringify([segment.track, segment.count, segment.layout]);
  refuseUnless(same, "its source is that of another segment");
  const leaves = [data.subarray(0, reader.at)];
  const [times, frames] = [new BigInt64Array(count), new Int16Array(count)];
  const columns = ["x", "y", "z", ...layout.extras].map(() => new Float64Array(count));
  const bits = columns.map(bitsOf);
  for (let first = 0; first < count; first += LEAF_ROWS) {
    const [start, end] = [reader.at, Math.min(count, first + LEAF_ROWS)];
    for (let row = first; row < end; row++) times[row] = reader.int64();
    for (let row = first; row < end; row++)
      for (let axis = 0; axis < 3; axis++) bits[axis][row] = reader.int64();
    for (let row = first; row < end; row++)
      frames[row] = reader.view.getInt16(reader.skip(2), true);
    for (const extra of bits.slice(3))
      for (let row = first; row < end; row++) extra[row] = reader.int64();
    leaves.push(data.subarray(start, reader.at));
  }
  reader.end();
  refuseUnless(
    frames.every((frame) => frame >= -1 && frame < layout.frames.length),
    "a row has no frame",
  );
  checkRows(times, columns, layout, frames);
  return { leaves, rows: { times, frames, columns } };
}

async function merkleRoot(leaves) {
  if (leaves.length === 1) return sha256(joined([0], leaves[0]));
  const half = 2 ** Math.floor(Math.log2(leaves.length - 1));
  return sha256(
    joined([1], await merkleRoot(leaves.slice(0, half)), await merkleRoot(leaves.slice(half))),
  );
}

/** Lists of row numbers, by frame and time. */
function splitRuns({ times, frames }, markers, maxGapNs) {
  const order = [...times.keys()].filter((row) => frames[row] >= 0);
  order.sort((a, b) => frames[a] - frames[b] || compare(times[a], times[b]));
  const runs = [];
  order.forEach((row, i) => {
    const last = order[i - 1];
    const continues =
      frames[last] === frames[row] &&
      times[row] - times[last] <= maxGapNs &&
      !hasMarker(markers, times[last], times[row]);
    if (continues) runs.at(-1).push(row);
    else runs.push([row]);
  });
  return runs;
}

/** Whether one of the sorted `markers` separates observations at `from` and `to`. */
export const hasMarker = (markers, from, to) => markers[leading(markers, (t) => t < from)] < to;

/** Takes only the anchors' times on trust. Adds to `strays` the rows that leave the run. */
function checkRun(segment, run, rows, own, strays) {
  refuseUnless(run?.frame === rows.frames[own[0]], "its runs are not those of its source");
  const anchors = anchorRows(segment, run, rows, own);
  const { maxErrorM, compress } = segment.policy;
  const [times, axes] = [rows.times, rows.columns.slice(0, 3)];
  const found = { errorM: 0, errorNs: 0n, flags: strays ? 0 : STRAY };
  const kept = [];
  let [edge, firstOfStamp] = [0, own[0]];
  for (const row of own) {
    if (row === anchors[edge + 1]) edge++;
    if (times[row] !== times[firstOfStamp]) firstOfStamp = row;
    const [a, b] = [anchors[edge], anchors[edge + 1] ?? anchors[edge]];
    const [since, until] = [times[row] - times[a], times[b] - times[row]];
    const u = since ? Number(since) / Number(since + until) : 0;
    const [dx, dy, dz] = axes.map((p) => p[row] - (p[a] + (p[b] - p[a]) * u));
    const distance = Math.sqrt(dx * dx + dy * dy + dz * dz);
    if (row !== firstOfStamp) {
      if (!compress || distance > maxErrorM) {
        strays.push(row);
        continue;
      }
      if (axes.some((p) => p[row] !== p[firstOfStamp])) found.flags = TWO_POSITIONS;
    }
    const nearest = BigInt(compare(since, until) < 0 ? since : until);
    if (nearest > found.errorNs) found.errorNs = nearest;
    found.errorM = Math.max(found.errorM, distance);
    kept.push(row);
  }
  // The stated errors are within the bound, so equal ones are too.
  refuseUnless(
    found.errorM === run.errorM && found.errorNs === run.errorNs,
    "its observations are not as far from its line as it states",
  );
  refuseUnless(compress || !run.dropped, "it drops rows though compress is off");
  const counted = found.flags === run.flags && kept.length === run.anchors + run.dropped;
  refuseUnless(counted, "its runs are not those of its source");
  if (run.dropped) checkCertainty(segment.layout.extras, run, rows, kept);
  return kept;
}

/** The row of each anchor: the first of its stamp, and the same bit for bit. */
function anchorRows(segment, run, rows, own) {
  const [stored, source] = [segment.columns.map(bitsOf), rows.columns.map(bitsOf)];
  const anchors = [];
  own.forEach((row, i) => {
    const anchor = run.first + anchors.length;
    const first = rows.times[row] !== rows.times[own[i - 1]];
    if (!first || anchors.length === run.anchors || rows.times[row] !== segment.times[anchor])
      return;
    refuseUnless(
      stored.every((column, c) => column[anchor] === source[c][row]),
      "an anchor is not the observation at its time",
    );
    anchors.push(row);
  });
  const spans = anchors[0] === own[0] && rows.times[anchors.at(-1)] === rows.times[own.at(-1)];
  refuseUnless(
    spans && anchors.length === run.anchors,
    "a run's anchors are not among its observations",
  );
  return anchors;
}

function checkCertainty(extras, run, rows, kept) {
  const value = (name, row) =>
    extras.includes(name) ? rows.columns[3 + extras.indexOf(name)][row] : Number.NaN;
  const stated = kept.map((row) => value("confidence", row)).filter((each) => each >= 0);
  const variances = kept.map((row) => {
    const known = VARIANCES.map((name) => value(name, row)).filter((v) => v > 0 && v < 1e6);
    return known.length ? Math.max(...known) : Number.NaN;
  });
  const same = (a, b) => a === b || Object.is(a, b);
  refuseUnless(
    same(run.confidence, stated.length ? Math.min(...stated) : Number.NaN) &&
      same(run.variance, Math.max(...variances)),
    "its confidence or variance is not that of its source",
  );
}

// Verifies a bundle, by the steps of "Checking a bundle" in docs/formats.md.

import { hex, Reader, refuseUnless, sha256, utf8 } from "./bytes.js";
import { openEnvelope } from "./envelope.js";
import { readSegment } from "./segment.js";
import { checkSource } from "./source.js";

const MAGIC = "TSBUNDLE\x01";
const [PARTITION, SIGNED, SOURCE, MANIFEST] = [1, 2, 3, 4];
const [MAX_BYTES, MAX_PART_BYTES, MAX_ANCHORS] = [64 * 2 ** 20, 8 * 2 ** 20, 2_000_000];
const TOO_LARGE = "it is too large for a browser; `trackseal verify` can check it";

export const resemblesBundle = (data) => String.fromCharCode(...data.subarray(0, 8)) === "TSBUNDLE";

/**
 * Throws a Refusal unless every check passes. A segment has a `source` if it is verified.
 * @param {Uint8Array} data
 * @param {Map<string, import("./envelope.js").Key>} keys
 */
export async function verifyBundle(data, keys) {
  refuseUnless(data.length <= MAX_BYTES, TOO_LARGE);
  // The manifest comes first, so nothing is decoded that a trusted key didn't sign.
  let last;
  for (last of parts(data)) if (last.kind === MANIFEST) break;
  refuseUnless(
    last?.kind === MANIFEST && last.end === data.length,
    "it doesn't end with its manifest",
  );
  const manifest = await openEnvelope(last.data, keys, "TMAN");
  const digest = hex(await sha256(data.subarray(0, last.start)));
  refuseUnless(manifest.reader.id() === digest, "its contents were changed after they were signed");
  manifest.reader.end();

  const found = { segments: new Map(), signers: new Set([manifest.key]), anchors: 0 };
  const chains = [];
  for (const { kind, data: part } of parts(data.subarray(0, last.start))) {
    const chain = chains.at(-1);
    if (kind === PARTITION) chains.push(new Chain(new Reader(part), chain?.partition ?? -1, found));
    else if (chain && kind === SIGNED) chain.take(await openEnvelope(part, keys, "TSEG", "TCKP"));
    else {
      refuseUnless(chain && kind === SOURCE, "a part is out of place");
      await chain.takeSource(new Reader(part));
    }
  }
  for (const chain of chains) chain.end();
  const segments = [...found.segments.values()];
  return {
    verdict: segments.length && segments.every(({ source }) => source) ? "verified" : "signed",
    segments,
    heads: chains.filter(({ head }) => head.end).map(({ head }) => head.id),
    signers: [...found.signers],
  };
}

function* parts(data) {
  const reader = new Reader(data);
  refuseUnless(
    String.fromCharCode(...reader.take(MAGIC.length)) === MAGIC,
    "its header is damaged, or from a later release of Trackseal",
  );
  while (reader.left) {
    const [start, kind, size] = [
      reader.at,
      reader.byte(),
      reader.view.getUint32(reader.skip(4), true),
    ];
    refuseUnless(size <= MAX_PART_BYTES, "a part is larger than the limit");
    yield { start, kind, data: reader.take(size), end: reader.at };
  }
}

/** One partition's checkpoints, and the segments that they list. */
class Chain {
  constructor(reader, partitionBefore, found) {
    this.namespace = reader.text();
    this.partition = reader.view.getUint16(reader.skip(2), true);
    reader.end();
    refuseUnless(this.partition > partitionBefore, "its partitions are out of order");
    this.found = found;
    this.head = { id: "0".repeat(64), end: 0n };
    this.seen = new Set();
    this.waiting = new Map();
    this.listed = new Map();
    /** The checkpoint at which a key that signed here retired, until the chain reaches it. */
    this.awaited = null;
  }

  take(envelope) {
    this.found.signers.add(envelope.key);
    if (envelope.tag === "TCKP") return this.link(envelope, readCheckpoint(envelope.reader));
    this.seen.add(envelope.id);
    this.waiting.set(envelope.id, envelope);
  }

  link({ id, key }, checkpoint) {
    refuseUnless(this.owns(checkpoint), "a checkpoint is from another partition");
    if (checkpoint.start < this.head.end) return;
    const follows =
      checkpoint.start === this.head.end ? checkpoint.previous === this.head.id : !this.head.end;
    refuseUnless(follows, "its chain of checkpoints is broken");
    const retirement = key.retired.get(this.namespace);
    if (retirement) this.awaited = retirement.heads[this.partition] ?? "none";
    if (this.awaited === id) this.awaited = null;
    const listed = [...new Set(checkpoint.segments)].filter((each) => this.waiting.has(each));
    this.listed = new Map(
      listed.map((each) => [each, this.accept(this.waiting.get(each), checkpoint)]),
    );
    this.head = { id, end: checkpoint.end };
    this.waiting.clear();
  }

  accept({ id, reader, version }, { start, end, partitions }) {
    const segment = { id, source: null, ...readSegment(reader, version) };
    const belongs = (murmur2(utf8(segment.track)) & 0x7fffffff) % partitions === this.partition;
    refuseUnless(
      this.owns(segment) && belongs && start <= segment.firstOffset && segment.lastOffset < end,
      "a receipt points outside its checkpoint",
    );
    this.found.anchors += segment.times.length + segment.markers.length + segment.changes.length;
    refuseUnless(this.found.anchors <= MAX_ANCHORS, TOO_LARGE);
    this.found.segments.set(id, segment);
    return segment;
  }

  async takeSource(reader) {
    const segment = this.listed.get(reader.id());
    refuseUnless(segment && !segment.source, "a part is out of place");
    segment.source = await checkSource(segment, reader.take(reader.left));
  }

  owns({ namespace, partition }) {
    return namespace === this.namespace && partition === this.partition;
  }

  end() {
    refuseUnless(
      [...this.seen].every((id) => this.found.segments.has(id)),
      "no checkpoint lists one of its segments",
    );
    refuseUnless(
      !this.awaited,
      "its key has been retired since; check it with the public key of its day, or ask for it anew",
    );
  }
}

function readCheckpoint(reader) {
  const [namespace, partition] = [reader.text(), reader.count(1023, "the partition")];
  const partitions = reader.count(1024, "the count of partitions");
  const [start, end] = reader.offsets();
  refuseUnless(start < end && partition < partitions, "a checkpoint is malformed");
  if (reader.count(1, "the mark of a time")) reader.int64();
  const previous = reader.id();
  const count = reader.count(reader.left >> 5, "the count of segments");
  const segments = Array.from({ length: count }, () => reader.id());
  reader.end();
  return { namespace, partition, partitions, start, end, previous, segments };
}

function murmur2(bytes) {
  const mix = (word) => Math.imul(word, 0x5bd1e995);
  let state = 0x9747b28c ^ bytes.length;
  for (let at = 0; at < bytes.length; at += 4) {
    const word = bytes.subarray(at, at + 4).reduce((sum, byte, i) => sum | (byte << (8 * i)), 0);
    if (at + 4 > bytes.length) state = mix(state ^ word);
    else state = mix(state) ^ mix(mix(word) ^ (mix(word) >>> 24));
  }
  state = mix(state ^ (state >>> 13));
  return state ^ (state >>> 15);
}

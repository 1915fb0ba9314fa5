"""Fuzz targets for the stored formats. Signatures always pass, so that the parsers are reached."""

import io
from contextlib import suppress
from functools import cache

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from pipeline.agents.compactor import Compactor
from pipeline.events.envelope import Domain, Envelope, Signer, Trust
from pipeline.events.errors import TracksealError, VerificationError
from pipeline.events.policy import Policy
from pipeline.events.records import Barrier, Slices, decode_record, encode_record
from pipeline.events.rejects import Reject, decode_rejects, encode_rejects
from pipeline.events.rows import LOST, Rows
from pipeline.events.topics import Topic
from pipeline.kernels.column_coding import pack_floats, pack_ints, unpack_floats, unpack_ints
from pipeline.log.interface import Record
from pipeline.tracks import checkpoints, packed
from pipeline.tracks.answers import answers
from pipeline.tracks.bundle import Part, check_bundle, encode_bundle, partition_part
from pipeline.tracks.segment import decode_segment, encode_segment, leaves, read_leaves, seal
from pipeline.tracks.source import check_runs, slices_in, windows_of
from pipeline.tracks.timeline import Evidence, Timeline
from tests.golden.test_state import PACKED_CART, PACKED_DOOR, RECORD
from tests.support.tracks import checked

SIGNER = Signer(Ed25519PrivateKey.from_private_bytes(bytes(32)))


class Credulous(Trust):
    def check(self, envelope, place=None):
        pass


TRUST = Credulous({})


def unsigned(domain, payload):
    return Envelope(domain.header + payload, bytes(8), bytes(64))


@cache
def windows():
    """Rows with a corner, a stop, a gap, a marker, a repeated stamp, two frames and extras."""
    rng = np.random.default_rng(0)
    t_ns = 1_700_000_000 * 10**9 + np.arange(40) * 10**8
    t_ns[30:] += 60 * 10**9
    t_ns[12] = t_ns[11]
    xyz = np.round(np.column_stack([np.minimum(np.arange(40), 20) / 4, rng.random((40, 2)) / 4]), 3)
    frame = np.array([0] * 20 + [LOST] + [0] * 14 + [1] * 5, np.int32)
    extras = {"cov_xx": np.full(40, 0.04), "confidence": np.round(rng.random(40), 2)}
    rich = Rows(t_ns, xyz, frame, ("map", "odom"), extras)
    plain = Rows.in_frame(t_ns[:6], rng.random((6, 3)))
    return [rows.canonical() for rows in (rich, plain, rich.take(slice(20, 21)))]


@cache
def records():
    alone = [Slices(["r1"], [len(rows)], [Policy()], rows, bytes(8)) for rows in windows()]
    shared = Slices(["a", "b"], [2, 4], [Policy(), Policy(compress=False)], windows()[1])
    return [encode_record(record) for record in (*alone, shared, Barrier(5))]


def compacted(record):
    """The source and the output of a compactor that is fed `record` and then a barrier."""
    source = [(0, 0, record), (1, 0, encode_record(Barrier()))]
    agent = Compactor("fuzz", 0, 1, SIGNER, checkpoints.Head())
    entries = agent.feed([Record(*stored) for stored in source])
    return source, [entry.value for entry in entries if entry.topic == Topic.SEGMENTS]


@cache
def signed():
    return [value for record in records() for value in compacted(record)[1]]


def payloads(domain):
    return [e.read(domain, {1: bytes}) for e in map(Envelope.decode, signed()) if e.is_in(domain)]


def record(data):
    """Whatever the compactor accepts must seal into segments that verify."""
    decode_record(data)
    try:
        source, output = compacted(data)
    except TracksealError as error:
        raise AssertionError("a record stopped the compactor") from error
    stored = [(offset, 0, value) for offset, value in enumerate(output)]
    report = checked(TRUST, "fuzz", stored, source)
    assert report.passed and not report.signed, (report.problems, report.verdicts)


def column(data):
    """The first byte is the count. Kernels refuse with ValueError, which their callers convert."""
    count = (data[0] if data[0] < 250 else 2 ** (data[0] - 241)) if data else 0
    for unpack, pack in ((unpack_ints, pack_ints), (unpack_floats, pack_floats)):
        try:
            values, end = unpack(data, 1, count)
        except ValueError:
            continue
        assert len(values) == count
        assert end <= max(len(data), 1)
        assert unpack(pack(values), 0, count)[0].tobytes() == values.tobytes()


def column_seeds():
    rows = windows()[0]
    ints = [rows.t_ns, rows.t_ns[:3], np.arange(40) ** 3, np.zeros(40, np.int64)]
    floats = [*rows.xyz.T, windows()[1].xyz[:, 0], np.array([1.5, -0.0, np.nan] + [2.25] * 30)]
    packed = [(v, pack_ints(v)) for v in ints] + [(v, pack_floats(v.copy())) for v in floats]
    return [bytes([len(values)]) + data for values, data in packed]


def segment(data):
    """A segment that decodes must also be safe to query, and to check against any source."""
    envelope = unsigned(Domain.SEGMENT, data)
    found = decode_segment(envelope)
    anchors = found.runs.anchors
    for frame in anchors.frames[:3]:
        if line := Timeline([Evidence.of(found, envelope)], frame):
            answers(found.track, line, np.concatenate([anchors.t_ns[:8], anchors.t_ns[-8:] + 1]))
    for rows in windows():
        if len(rows) == found.receipt.count:
            with suppress(VerificationError):
                check_runs(found, rows)


def source(data):
    """A bundle's copy of the source, taken as if it had the receipt's Merkle root."""
    _, rows = read_leaves(data)
    for payload in payloads(Domain.SEGMENT):
        found = decode_segment(unsigned(Domain.SEGMENT, payload))
        if len(rows) == found.receipt.count:
            check_runs(found, rows.canonical())


def envelope(data):
    trust = Trust.of(SIGNER.public_key)
    for domain in (Domain.SEGMENT, Domain.CHECKPOINT):
        if Envelope.decode(data).is_in(domain):
            trust.check(Envelope.decode(data))
            Envelope.decode(data).read(domain, {1: bytes})
            assert data in signed(), "a changed envelope passed"


def checkpoint(data):
    with suppress(TracksealError):
        checkpoints.decode_erasure(unsigned(Domain.ERASURE, data))
    stored = [(0, 0, signed()[0]), (1, 0, unsigned(Domain.CHECKPOINT, data).encode())]
    checked(TRUST, "fuzz", [*stored, (2, 0, unsigned(Domain.REPAIR, data).encode())], [])


def checkpoint_seeds():
    erasure = checkpoints.Erasure("fuzz", 0, 5, "forget", (bytes(32),))
    repair = checkpoints.Repair("fuzz", 0, 5, ((checkpoints.Kind.SOURCE, bytes(32)),))
    signed = checkpoints.encode_erasure(erasure), checkpoints.encode_repair(repair)
    return [*payloads(Domain.CHECKPOINT), *signed]


def packed_record(data):
    """Whatever decodes must be safe to hash, and to seal again."""
    header, rows = packed.decode_packed(data)
    leaves(header.track, rows)
    encode_segment(seal(header, rows.canonical()))


def packed_seeds():
    found = [decode_segment(unsigned(Domain.SEGMENT, data)) for data in payloads(Domain.SEGMENT)]
    pairs = ((s, rows) for s in found for rows in windows() if len(rows) == s.receipt.count)
    return [packed.encode_packed(*pair) for pair in pairs]


def pack_seeds():
    envelope = unsigned(Domain.CHECKPOINT, payloads(Domain.CHECKPOINT)[0])
    offsets = tuple(range(len(checkpoints.decode_checkpoint(envelope).segments)))
    return [packed.encode_pack(packed.Pack(0, envelope, 5, offsets, 9, 99))]


def bundle(data):
    check_bundle(io.BytesIO(data).read, lambda _: TRUST).report()
    strict = check_bundle(io.BytesIO(data).read, lambda _: Trust.of(SIGNER.public_key)).report()
    assert not strict.passed or data in bundle_seeds(), "a changed bundle passed"


@cache
def bundle_seeds():
    seeds = []
    for data in records()[:4]:
        stored, output = compacted(data)
        envelopes = list(map(Envelope.decode, output[:-1]))
        ids = {(found := decode_segment(e)).track: (e.id, found) for e in envelopes}
        parts = [partition_part("fuzz", 0), *((Part.SIGNED, value) for value in output)]
        for _, window in windows_of([found for _, found in ids.values()], slices_in(stored, 0, 1)):
            rows = b"".join(leaves(window.track, window.rows()))
            parts.append((Part.SOURCE, ids[window.track][0] + rows))
        seeds.append(b"".join(encode_bundle(parts, SIGNER)))
    return seeds


def reject_seeds():
    one = Reject(reason="time", message="No time.", source="a.csv", line=3, track="r1", text="x")
    return list(encode_rejects([one, one.model_copy(update={"capture": "00ff"})]))


TARGETS = {
    "record": (record, lambda: [*records(), RECORD]),
    "rejects": (decode_rejects, reject_seeds),
    "envelope": (envelope, signed),
    "column": (column, column_seeds),
    "segment": (segment, lambda: payloads(Domain.SEGMENT)),
    "source": (source, lambda: [b"".join(leaves("r1", rows)) for rows in windows()]),
    "checkpoint": (checkpoint, checkpoint_seeds),
    "packed": (packed_record, lambda: [*packed_seeds(), PACKED_CART, PACKED_DOOR]),
    "pack": (packed.decode_pack, pack_seeds),
    "bundle": (bundle, bundle_seeds),
}

"""Checking a store's segments: all of them, one, or those behind a period."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from pipeline.api.context import Context
from pipeline.api.pieces import frame_pieces, period
from pipeline.events.envelope import Trust
from pipeline.events.errors import NotFoundError, VerificationError
from pipeline.events.policy import Policy
from pipeline.events.records import Slices
from pipeline.events.topics import Topic
from pipeline.log.interface import Log
from pipeline.tracks.binary import pack_text
from pipeline.tracks.source import check_runs, slices_in
from pipeline.tracks.timeline import Receipt
from pipeline.tracks.verify import Findings, Verdict, verify_partition
from pipeline.views.projection import spans_of
from pipeline.views.reading import Reading


@dataclass(frozen=True, slots=True)
class ReceiptVerdict:
    """One segment, checked against its source now. `error_m` and `error_s` are as measured."""

    track: str
    receipt: Receipt
    verdict: Verdict
    reason: str | None
    first_ns: int
    last_ns: int
    frames: tuple[str, ...]
    observations: int
    anchors: int
    error_m: float
    error_s: float
    incompressible: bool
    policy: Policy


@dataclass(frozen=True, slots=True)
class Digest:
    """SHA-256 of the checkpointed anchors' times and positions, and of the segments' bodies."""

    geometry: str
    segments: str


def check_log(log: Log, trust: Trust) -> Findings:
    """Read the log itself, never a view of it."""
    findings = Findings(trust)
    for partition, bounds in enumerate(log.bounds(Topic.SEGMENTS)):
        verify_partition(
            findings,
            log.namespace,
            partition,
            _followed(log, partition),
            partial(_source, log, partition),
            partial(_source_start, log, partition),
            bounds.end,
        )
    return findings


def receipt_verdict(context: Context, id_: str, visible: Callable[[str], bool]) -> ReceiptVerdict:
    """`id_` may be the first eight or more digits of an id."""
    reading = context.tracks.reading(strict=False)
    rows = []
    if 8 <= len(id_) <= 64 and not id_.lower().strip("0123456789abcdef"):
        ends = [bytes.fromhex(id_.ljust(64, digit)) for digit in "0f"]
        sql = "SELECT id, track FROM segments WHERE id BETWEEN ? AND ?"
        rows = [key for key, track in reading.database.query(sql, ends) if visible(track)]
    if len(rows) != 1:
        raise NotFoundError(f"No single segment has the id {id_[:64]!r}. Give more of its digits.")
    return _checked(reading, rows[0])


def cited(context: Context, track: str, from_ns: int, to_ns: int) -> list[ReceiptVerdict]:
    """The segments that cover a track's period, in time order. Empty if there are none."""
    reading = context.tracks.reading([track])
    epochs = reading.segment_ids([track], from_ns, to_ns).values()
    found = [_checked(reading, id_) for epoch in epochs for ids in epoch.values() for id_ in ids]
    return sorted(found, key=lambda verdict: verdict.first_ns)


def digest(context: Context, visible: Callable[[str], bool]) -> Digest:
    reading = context.tracks.reading().sealed()
    tracks = list(filter(visible, reading.names()))
    geometry, segments = hashlib.sha256(), hashlib.sha256()
    for track in tracks:
        for frame in reading.frames(track):
            anchors = hashlib.sha256()
            for piece in frame_pieces(reading, track, frame, *period(None, None)):
                table = np.column_stack([piece.rows.t_ns, piece.rows.xyz.view(np.int64)])
                anchors.update(np.ascontiguousarray(table, "<i8").data)
            geometry.update(pack_text(track) + pack_text(frame) + anchors.digest())
    for epochs in reading.segment_ids(tracks, *period(None, None)).values():
        for ids in epochs.values():
            segments.update(b"".join(ids))
    return Digest(geometry.hexdigest(), segments.hexdigest())


def _checked(reading: Reading, id_: bytes) -> ReceiptVerdict:
    evidence = reading.segments.evidence(id_)
    segment, runs = evidence.segment, evidence.runs
    assert segment is not None and evidence.receipt is not None
    verdict: Verdict = "verified"
    reason = None
    try:
        for _, rows in reading.source([segment]):
            check_runs(segment, rows)
    except NotFoundError:
        verdict = "signed"
    except VerificationError as error:
        verdict, reason = "failed", str(error)
    spans = list(spans_of(runs))
    return ReceiptVerdict(
        segment.track,
        evidence.receipt,
        verdict,
        reason,
        min(span[1] for span in spans),
        max(span[2] for span in spans),
        runs.anchors.frames,
        segment.observations,
        len(runs.anchors),
        float(runs.error_m.max(initial=0)),
        int(runs.error_ns.max(initial=0)) / 1e9,
        segment.incompressible,
        segment.policy,
    )


def _followed(log: Log, partition: int) -> Iterator[tuple[int, int, bytes]]:
    """The partition's segments, then what was added meanwhile: an erasure may be among it."""
    end = log.bounds(Topic.SEGMENTS)[partition].end
    yield from log.scan(Topic.SEGMENTS, partition, 0, end)
    yield from log.scan(Topic.SEGMENTS, partition, end)


def _source(log: Log, partition: int, start: int, end: int) -> Iterator[tuple[int, Slices]]:
    return slices_in(log.scan(Topic.OBSERVATIONS, partition, start, end), partition, log.partitions)


def _source_start(log: Log, partition: int) -> int:
    return log.bounds(Topic.OBSERVATIONS)[partition].start

"""`forget` and `replay --undo`.

The steps are ordered so that running the command again finishes one that was interrupted:

1. Seal the open windows, so that every row is in a segment.
2. Remove the annotations and rejects.
3. Append what must survive of segments that are only partly forgotten, with a signed erasure.
4. Sweep out the erased segments' source rows, then the segments.
"""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from pipeline.api import sweeping
from pipeline.api.context import Context
from pipeline.api.scope import Scope
from pipeline.events import limits
from pipeline.events.annotations import Caption, Label
from pipeline.events.envelope import Domain
from pipeline.events.errors import InputError, NotFoundError
from pipeline.events.records import Barrier, Slices, encode_record
from pipeline.events.rejects import Reject
from pipeline.events.rows import LOST, Rows
from pipeline.events.times import format_time
from pipeline.events.topics import Topic, partition_of
from pipeline.log.interface import Entry
from pipeline.tracks.checkpoints import Erasure, encode_erasure
from pipeline.tracks.segment import Segment
from pipeline.views.projection import spans_of
from pipeline.views.reading import Reading

_IDS_IN_AN_ERASURE = 50_000


@dataclass(frozen=True, slots=True)
class Erased:
    """What was removed. `note` says whether the source rows are gone yet, and if not, when."""

    tracks: int
    segments: int
    observations: int
    annotations: int
    rejects: int
    source_removed: bool
    note: str


def forget(scope: Scope, track: str, period: tuple[int, int], whole_segments: bool) -> Erased:
    context = scope.context
    name = scope.stored_name(track)
    context.seal([partition_of(name, context.log.partitions)])
    reading = context.tracks.reading([name])
    doomed, survivors = _plan(reading, name, period, whole_segments)
    everything = period == (-limits.TIME_NS, limits.TIME_NS)
    mention = re.compile(rf"(?<![\w/-]){re.escape(name)}(?![\w/-])")

    def annotation(item: Caption | Label) -> bool:
        if isinstance(item, Label):
            return item.track == name and everything
        return item.track == name and item.from_ns <= period[1] and item.to_ns >= period[0]

    def reject(item: Reject) -> bool:
        # A reject has no time of its own, and one that couldn't be parsed has no track either.
        if item.track is None:
            return scope.sees_all and bool(mention.search(f"{item.source} {item.text}"))
        return item.track == name

    erased = _erase(context, "forget", doomed, survivors, annotation, reject)
    if not (erased.segments or erased.annotations or erased.rejects):
        scope.one(track)  # raises if there is no such track
    return erased


def undo_capture(context: Context, capture: bytes) -> Erased:
    context.seal()
    reading = context.tracks.reading()
    sql = "SELECT id, track, from_ns, to_ns FROM segments WHERE capture = ?"
    rows = reading.database.query(sql, (capture,))
    periods = defaultdict(list)
    for _, track, *period in rows:
        periods[track].append(period)
    others = "SELECT 1 FROM segments WHERE track = ? AND capture != ? LIMIT 1"

    def annotation(item: Caption | Label) -> bool:
        if item.track not in periods:
            return False
        if not reading.database.query(others, (item.track, capture)):
            return True
        return isinstance(item, Caption) and any(
            item.from_ns <= high and item.to_ns >= low for low, high in periods[item.track]
        )

    doomed = dict(_segments(reading, [row[0] for row in rows]))
    return _erase(context, "undo", doomed, [], annotation, lambda r: r.capture == capture.hex())


def _segments(reading: Reading, ids: list[bytes]) -> Iterator[tuple[bytes, Segment]]:
    return ((id_, found) for id_ in ids if (found := reading.segments.evidence(id_).segment))


def _plan(
    reading: Reading, track: str, period: tuple[int, int], whole_segments: bool
) -> tuple[dict[bytes, Segment], list[Slices]]:
    """The segments to erase, and their rows outside the period, to be written again."""
    epochs = reading.segment_ids([track], *period).values()
    ids = [id_ for epoch in epochs for listed in epoch.values() for id_ in listed]
    doomed, survivors = dict(_segments(reading, ids)), []
    for id_, segment in list(doomed.items()):
        times = [t_ns for span in spans_of(segment.runs) for t_ns in span[1:3]]
        if whole_segments or period[0] <= min(times) <= max(times) <= period[1]:
            continue
        try:
            ((_, rows),) = reading.source([segment])
        except NotFoundError:
            raise InputError(
                f"The period covers part of a segment from {format_time(min(times))} to "
                f"{format_time(max(times))}, whose source was pruned, so the rest can't be kept. "
                "Add --whole-segments to forget all of it."
            ) from None
        inside = (rows.t_ns >= period[0]) & (rows.t_ns <= period[1])
        if inside.any():
            survivors += _outside(segment, rows.take(~inside), period[0])
        else:
            del doomed[id_]
    return doomed, survivors


def _outside(segment: Segment, rows: Rows, from_ns: int) -> list[Slices]:
    if len(before := rows.t_ns[rows.t_ns < from_ns]):
        # So that no line is ever drawn through the forgotten period.
        marker = Rows(before.max(keepdims=True), np.zeros((1, 3)), np.array([LOST], np.int32), ())
        rows = Rows.concat([marker, rows])
    size = limits.SLICE_ROWS
    parts = (rows.take(slice(start, start + size)) for start in range(0, len(rows), size))
    return [Slices([segment.track], [len(p)], [segment.policy], p, segment.capture) for p in parts]


def _erase(
    context: Context,
    reason: str,
    doomed: dict[bytes, Segment],
    survivors: list[Slices],
    annotation: Callable[[Caption | Label], bool],
    reject: Callable[[Reject], bool],
) -> Erased:
    log, signer, now_ns = context.log, context.keys.signer, time.time_ns()
    annotations = sweeping.remove_annotations(log, annotation)
    rejects = sweeping.remove_rejects(log, reject)
    by_partition = defaultdict(list)
    for id_, segment in doomed.items():
        by_partition[segment.receipt.partition].append(id_)
    for partition, ids in by_partition.items():
        records: list[Slices | Barrier] = [*survivors, Barrier(now_ns)] if survivors else []
        entries = [Entry(Topic.OBSERVATIONS, partition, encode_record(r)) for r in records]
        for start in range(0, len(ids), _IDS_IN_AN_ERASURE):
            some = tuple(ids[start : start + _IDS_IN_AN_ERASURE])
            erasure = encode_erasure(Erasure(log.namespace, partition, now_ns, reason, some))
            signed = signer.sign(Domain.ERASURE, erasure).encode()
            entries.append(Entry(Topic.SEGMENTS, partition, signed))
        log.append(entries)
    if survivors:
        context.seal(by_partition)
    sweeping.sweep(context, repack=bool(annotations or rejects))
    kept = sum(int((record.rows.frame != LOST).sum()) for record in survivors)
    return Erased(
        len({segment.track for segment in doomed.values()}),
        len(doomed),
        sum(segment.observations for segment in doomed.values()) - kept,
        annotations,
        rejects,
        context.settings.broker is None,
        _note(context),
    )


def _note(context: Context) -> str:
    settings = context.settings
    if settings.broker is None:
        return "The source rows are gone from this store's files. Backups and bundles keep theirs."
    when = "until `trackseal prune` passes them, since no retention_days is set"
    if settings.retention_days is not None:
        when = f"until they are {settings.retention_days:g} days old and a worker prunes them"
    return (
        f"No query returns this data now. Kafka can't edit records, so the source rows stay "
        f"{when}. `trackseal prune --older-than 0` expires all checkpointed source at once, and "
        "Kafka then frees its files within about six hours. It drops the segments and annotations "
        "when it compacts their topics, within about two days."
    )

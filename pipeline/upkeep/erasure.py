"""`forget` and `replay --undo`.

The steps are ordered so that running the command again finishes one that was interrupted:

1. Seal the open windows, so that every row is in a segment.
2. Remove the annotations and rejects.
3. Append what must survive of segments that are only partly forgotten, with a signed erasure.
4. Remove the erased segments' source rows, then the segments.
"""

import re
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pipeline.events import limits
from pipeline.events.annotations import Caption, Label, Removal
from pipeline.events.envelope import Domain, Envelope
from pipeline.events.errors import FormatError, InputError, NotFoundError
from pipeline.events.records import Barrier, Slices, encode_record
from pipeline.events.rejects import Reject, decode_rejects
from pipeline.events.rows import LOST, Rows
from pipeline.events.times import format_time
from pipeline.events.topics import Topic, partition_of
from pipeline.log.interface import Entry, Log, reject_entries
from pipeline.queries.scope import ALL_TIME, Period, Scope
from pipeline.queries.zones import append_annotations
from pipeline.tracks.checkpoints import Erasure, encode_erasure
from pipeline.tracks.segment import Segment, decode_segment
from pipeline.tracks.source import slices_in
from pipeline.upkeep.backend import Backend
from pipeline.views.search.annotations import readable
from pipeline.views.tracks.reader import TrackReader
from pipeline.views.tracks.summaries import capture_segments, erased_segments, has_other_captures

_IDS_IN_AN_ERASURE = 50_000
_REWRITE_BYTES = 32 * 2**20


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


def forget(
    backend: Backend, scope: Scope, track: str, period: Period, whole_segments: bool
) -> Erased:
    name = scope.stored_name(track)
    backend.flush([partition_of(name, backend.log.partitions)])
    reader = backend.tracks.reader([name])
    selected, survivors = _plan(reader, name, period, whole_segments)
    everything = period == ALL_TIME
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

    erased = _erase(backend, "forget", selected, survivors, annotation, reject)
    if not (erased.segments or erased.annotations or erased.rejects):
        scope.one(track)  # raises if there is no such track
    return erased


def undo_capture(backend: Backend, capture: bytes) -> Erased:
    backend.flush()
    reader = backend.tracks.reader()
    ids = capture_segments(reader.database, capture)
    selected = {id_: reader.segments.segment(id_) for id_ in ids}
    periods = defaultdict(list)
    for segment in selected.values():
        periods[segment.track].append(segment.runs.period)

    def annotation(item: Caption | Label) -> bool:
        if item.track not in periods:
            return False
        if not has_other_captures(reader.database, item.track, capture):
            return True
        return isinstance(item, Caption) and any(
            item.from_ns <= high and item.to_ns >= low for low, high in periods[item.track]
        )

    return _erase(backend, "undo", selected, [], annotation, lambda r: r.capture == capture.hex())


def _plan(
    reader: TrackReader, track: str, period: Period, whole_segments: bool
) -> tuple[dict[bytes, Segment], list[Slices]]:
    """The segments to erase, and their rows outside the period, to be written again."""
    selected = {id_: reader.segments.segment(id_) for id_ in reader.segments_of([track], *period)}
    survivors = []
    for id_, segment in list(selected.items()):
        first_ns, last_ns = segment.runs.period
        if whole_segments or period[0] <= first_ns <= last_ns <= period[1]:
            continue
        try:
            ((_, rows),) = reader.source([segment])
        except NotFoundError:
            raise InputError(
                f"The period covers part of a segment from {format_time(first_ns)} to "
                f"{format_time(last_ns)}, whose source was pruned, so the rest can't be kept. "
                "Add --whole-segments to forget all of it."
            ) from None
        inside = (rows.t_ns >= period[0]) & (rows.t_ns <= period[1])
        if inside.any():
            survivors += _outside(segment, rows.take(~inside), period[0])
        else:
            del selected[id_]
    return selected, survivors


def _outside(segment: Segment, rows: Rows, from_ns: int) -> list[Slices]:
    if len(before := rows.t_ns[rows.t_ns < from_ns]):
        # So that no line is ever drawn through the forgotten period.
        marker = Rows(before.max(keepdims=True), np.zeros((1, 3)), np.array([LOST], np.int32), ())
        rows = Rows.concat([marker, rows])
    size = limits.SLICE_ROWS
    parts = (rows.take(slice(start, start + size)) for start in range(0, len(rows), size))
    return [Slices([segment.track], [len(p)], [segment.policy], p, segment.capture) for p in parts]


def _erase(
    backend: Backend,
    reason: str,
    selected: dict[bytes, Segment],
    survivors: list[Slices],
    annotation: Callable[[Caption | Label], bool],
    reject: Callable[[Reject], bool],
) -> Erased:
    log, signer, now_ns = backend.log, backend.keys.signer, time.time_ns()
    annotations = _remove_annotations(log, annotation)
    rejects = _remove_rejects(log, reject)
    by_partition = defaultdict(list)
    for id_, segment in selected.items():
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
        backend.flush(by_partition)
    _sweep(backend)
    kept = sum(int((record.rows.frame != LOST).sum()) for record in survivors)
    return Erased(
        len({segment.track for segment in selected.values()}),
        len(selected),
        sum(segment.observations for segment in selected.values()) - kept,
        annotations,
        rejects,
        backend.broker is None,
        _note(backend),
    )


def _note(backend: Backend) -> str:
    if backend.broker is None:
        return "The source rows are gone from this store's files. Backups and bundles keep theirs."
    when = "until `trackseal prune` passes them, since no retention_days is set"
    if backend.retention_days is not None:
        when = f"until they are {backend.retention_days:g} days old and a worker prunes them"
    return (
        f"No query returns this data now. Kafka can't edit records, so the source rows stay "
        f"{when}. `trackseal prune --older-than 0` expires all checkpointed source at once, and "
        "Kafka then frees its files within about six hours. It drops the segments and annotations "
        "when it compacts their topics, within about two days."
    )


def _remove_annotations(log: Log, selected: Callable[[Caption | Label], bool]) -> int:
    offsets, announced = [], set[int]()
    for offset, item in readable(log.scan(Topic.ANNOTATIONS, 0)):
        if isinstance(item, Removal):
            announced.update(item.offsets)
        elif isinstance(item, Caption | Label) and selected(item):
            offsets.append(offset)
    fresh, size = [offset for offset in offsets if offset not in announced], limits.RECORD_ROWS
    append_annotations(
        log, [Removal(offsets=tuple(fresh[i : i + size])) for i in range(0, len(fresh), size)]
    )
    if offsets:
        log.remove(Topic.ANNOTATIONS, 0, offsets)
    return len(fresh)


def _remove_rejects(log: Log, selected: Callable[[Reject], bool]) -> int:
    """Kafka can only cut a topic's start, so the rejects that stay are written again first."""

    def rejects_in(value: bytes) -> list[Reject]:
        try:
            return decode_rejects(value)
        except FormatError:
            return []

    count = cut = 0
    for record in log.scan(Topic.REJECTS, 0):
        if found := sum(map(selected, rejects_in(record.value))):
            count, cut = count + found, record.offset + 1
    if cut:
        for record in log.scan(Topic.REJECTS, 0, 0, cut):
            log.append(reject_entries([r for r in rejects_in(record.value) if not selected(r)]))
        log.expire(Topic.REJECTS, 0, cut)
    return count


def _sweep(backend: Backend) -> None:
    """Remove every erased segment that is still in the log, after its source rows."""
    view, log = backend.tracks, backend.log
    view.sync()
    view.sync_annotations()
    for partition, ids in erased_segments(view.database).items():
        offsets, ranges = [], defaultdict(list)
        for record in log.scan(Topic.SEGMENTS, partition):
            try:
                if (envelope := Envelope.decode(record.value)).id not in ids:
                    continue
                segment = decode_segment(envelope)
            except FormatError:
                continue
            offsets.append(record.offset)
            source = segment.receipt
            ranges[segment.track].append(range(source.first_offset, source.last_offset + 1))
        if offsets:
            if backend.broker is None:
                _remove_source(log, partition, ranges)
            log.remove(Topic.SEGMENTS, partition, offsets)


def _remove_source(log: Log, partition: int, ranges: dict[str, list[range]]) -> None:
    every = [span for spans in ranges.values() for span in spans]
    start, stop = min(span.start for span in every), max(span.stop for span in every)
    records = log.scan(Topic.OBSERVATIONS, partition, start, stop)
    values: dict[int, bytes] = {}
    size = 0
    for offset, record in slices_in(records, partition, log.partitions):
        keep = [not any(offset in span for span in ranges.get(t, ())) for t in record.tracks]
        if not all(keep):
            values[offset] = encode_record(record.only(keep))
            size += len(values[offset])
        if size > _REWRITE_BYTES:
            log.rewrite(Topic.OBSERVATIONS, partition, values)
            values, size = {}, 0
    log.rewrite(Topic.OBSERVATIONS, partition, values)

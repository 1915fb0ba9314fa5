"""`forget` and `replay --undo`.

The steps are ordered so that running the command again finishes one that was interrupted:

1. Seal the open windows, so that every row is in a segment, and mend what hides any segment.
2. Remove the alerts, the annotations, the rejects and any damaged records that may be the track's.
3. Append what must survive of segments that are only partly forgotten, with a signed erasure.
4. Remove the erased segments' source rows, then the segments.
5. Take the tracks that are gone out of their links, by which a second run would find them.
"""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pipeline.events.annotations import Caption, Label, OfTrack
from pipeline.events.errors import FormatError, InputError, NotFoundError, VerificationError
from pipeline.events.records import Barrier, Slices, encode_record
from pipeline.events.rejects import Reject, decode_rejects
from pipeline.events.rows import LOST, Rows
from pipeline.events.state import EVERY_FIELD, LOOKBACK_NS, Change, in_slices, state_break
from pipeline.events.times import format_time
from pipeline.events.topics import Topic, partition_of
from pipeline.events.wire import Damaged
from pipeline.log.interface import Entry, Log, Record, reject_entries
from pipeline.queries.scope import ALL_TIME, Period, Scope
from pipeline.tracks.checkpoints import Kept
from pipeline.tracks.damage import may_name, suspects
from pipeline.tracks.segment import Segment, content_key, source_root
from pipeline.upkeep.alerts import forget_alerts
from pipeline.upkeep.backend import UPKEEP_LOCK, Backend
from pipeline.upkeep.packing import pack
from pipeline.upkeep.rebuilding import from_source
from pipeline.upkeep.removal import (
    annotations_between,
    erasure_entries,
    is_corrupt,
    remove_annotations,
    remove_annotations_at,
    remove_erased,
    remove_members,
)
from pipeline.upkeep.repair import mend_hidden
from pipeline.views.search.annotations import remembered
from pipeline.views.search.images import image_periods
from pipeline.views.tracks import damage, epochs
from pipeline.views.tracks.epochs import SegmentRow
from pipeline.views.tracks.reader import TrackReader
from pipeline.views.tracks.state import recent_changes
from pipeline.views.tracks.summaries import (
    UNDONE,
    capture_segments,
    has_other_captures,
    undo_markers,
)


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
    alerts: int = 0


class _Survivor(NamedTuple):
    """Rows and changes to be written again, and the segment that they come from."""

    record: Slices
    of: SegmentRow


def forget(
    backend: Backend, scope: Scope, track: str, period: Period, whole_segments: bool
) -> Erased:
    """A link's name stands for all of its members."""
    with backend.log.lock(UPKEEP_LOCK):
        names = scope.stored_names(track)
        partitions = sorted({partition_of(name, backend.log.partitions) for name in names})
        backend.flush(partitions)
        for partition in partitions:
            mend_hidden(backend, partition)
        erased, any_damaged = _forget_tracks(backend, scope, names, period, whole_segments)
        if not any(_hides_segments(backend, partition) for partition in partitions):
            reader = backend.tracks.reader(names, strict=False)
            remove_members(backend, {n for n in names if period == ALL_TIME or not reader.has(n)})
    if backend.broker and erased.segments:
        # Its raw records stay, and writers look for repeats among those that are not packed.
        pack(backend, partitions, backend.raw_retention_s)
    _require_nothing_hidden(backend, partitions, "forget")
    if not (
        erased.segments or erased.annotations or erased.rejects or erased.alerts or any_damaged
    ):
        try:
            scope.members(track, labels=False)
        except NotFoundError as error:
            raise NotFoundError(
                f"{error} If an earlier `forget` of it was cut off, it is now wholly forgotten."
            ) from None
    try:
        reader = backend.tracks.reader(names, strict=False)
        for name in names:
            reader.require_whole(name, *period)
    except VerificationError as error:
        return replace(erased, note=f"{erased.note} Some damage remains. {error}")
    return erased


def _forget_tracks(
    backend: Backend, scope: Scope, names: Sequence[str], period: Period, whole_segments: bool
) -> tuple[Erased, bool]:
    """Steps 2 to 4. It also says whether any damaged records were given up."""
    mine, log = set(names), backend.log
    mention = re.compile(rf"(?<![\w/-])(?:{'|'.join(map(re.escape, names))})(?![\w/-])")

    def annotation(item: OfTrack) -> bool:
        if isinstance(item, Caption):
            return item.track in mine and item.from_ns <= period[1] and item.to_ns >= period[0]
        return isinstance(item, Label) and item.track in mine and period == ALL_TIME

    def reject(item: Reject) -> bool:
        # A reject has no time of its own, and one that couldn't be parsed has no track either.
        if item.track is None:
            return scope.sees_all and bool(mention.search(f"{item.source} {item.text}"))
        return item.track in mine

    reader = backend.tracks.reader(names, strict=False)
    # All are planned first, so that a refusal for one leaves the others as they were.
    plans = {name: _plan(backend, reader, name, period, whole_segments) for name in names}
    alerts, any_damaged = 0, False
    _remove_damaged_mentions(backend, names, period)
    for name, (selected, _) in plans.items():
        # Whole segments reach beyond the period, and so may their alerts.
        reach = [t for row in selected if whole_segments for t in (row.from_ns, row.to_ns)]
        alerts += forget_alerts(backend, name, (min([period[0], *reach]), max([period[1], *reach])))
        _remove_damaged(backend, reader, name, period, selected)
        keys = damage.only_of(reader.database, name, *period)
        partition = partition_of(name, log.partitions)
        log.append(list(erasure_entries(backend, partition, "forget", keys)))
        any_damaged |= bool(keys)
    selected = [row for rows, _ in plans.values() for row in rows]
    survivors = [each for _, kept in plans.values() for each in kept]
    erased = _erase(backend, "forget", selected, survivors, annotation, reject)
    return replace(erased, alerts=alerts), any_damaged


def undo_capture(backend: Backend, capture: bytes) -> Erased:
    periods: dict[str, list[Period]] = defaultdict(list)

    def annotation(item: OfTrack) -> bool:
        if item.track not in periods:
            return False
        if not has_other_captures(backend.tracks.database, item.track, capture):
            return True
        return isinstance(item, Caption) and any(
            item.from_ns <= high and item.to_ns >= low for low, high in periods[item.track]
        )

    with backend.log.lock(UPKEEP_LOCK):
        backend.flush()
        for partition in (partitions := range(backend.log.partitions)):
            mend_hidden(backend, partition)
        database = backend.tracks.database
        selected = [epochs.segment_row(database, i) for i in capture_segments(database, capture)]
        by_track = defaultdict(list)
        for row in selected:
            periods[row.track].append((row.from_ns, row.to_ns))
            by_track[row.track].append(row)
        reader, markers = backend.tracks.reader(list(by_track), strict=False), []
        for track, rows in by_track.items():
            if has_other_captures(database, track, capture):
                markers += _break_at_start(reader, rows)
            else:
                selected += [epochs.segment_row(database, i) for i in undo_markers(database, track)]
        erased = _erase(
            backend, "undo", selected, markers, annotation, lambda r: r.capture == capture.hex()
        )
    _require_nothing_hidden(backend, partitions, "replay --undo")
    return erased


def _require_nothing_hidden(backend: Backend, partitions: Iterable[int], command: str) -> None:
    """Segments without their checkpoint can't be found, and a repair would bring them back."""
    for partition in partitions:
        if _hides_segments(backend, partition):
            raise VerificationError(
                f"Some of it may remain: a checkpoint of partition {partition} fails, and hides "
                f"its segments. Run `trackseal repair`, and then `trackseal {command}` again."
            )


def _hides_segments(backend: Backend, partition: int) -> bool:
    view = backend.tracks
    return bool(view.doubt(partition) or damage.lacks_checkpoints(view.database, partition))


def _break_at_start(reader: TrackReader, undone: list[SegmentRow]) -> list[_Survivor]:
    """A marker where one track's undone rows began, if a line could go on across them.

    A marker breaks only a step between two segments. So rows that are stored for that time later,
    with the same flags or others, cover it, and their line is whole.
    """
    undone = [r._replace(from_ns=r.first_row_ns) for r in undone if r.first_row_ns is not None]
    if not undone:
        return []
    first = min(undone, key=lambda row: row.from_ns)
    row = epochs.last_before(reader.database, first.track, first.from_ns, [r.id for r in undone])
    if row and row.to_ns < max(each.to_ns for each in undone):
        with suppress(VerificationError):  # a damaged one gives no line
            policy = reader.segments.segment(row.id).policy
            if first.from_ns - row.to_ns <= policy.max_gap_ns:
                marker = _marker(max(first.from_ns, row.to_ns))
                record = Slices([row.track], [1], [policy], marker, UNDONE)
                # It must not expire before the line that it ends.
                return [_Survivor(record, first._replace(origin=max(first.origin, row.origin)))]
    return []


def _plan(
    backend: Backend, reader: TrackReader, track: str, period: Period, whole_segments: bool
) -> tuple[list[SegmentRow], list[_Survivor]]:
    """The segments to erase, and what they hold outside the period, to be written again."""
    selected, survivors, first_rows_ns = [], [], []
    start_ns = period[0]
    for id_ in reader.segments_of([track], *period):
        row = epochs.segment_row(reader.database, id_)
        loses_rows = True
        if whole_segments or period[0] <= row.from_ns <= row.to_ns <= period[1]:
            start_ns = min(start_ns, row.from_ns)
        else:
            segment, rows = _source_of(backend, reader, row)
            inside = (rows.t_ns >= period[0]) & (rows.t_ns <= period[1])
            changes = [c for c in segment.changes if not period[0] <= c.t_ns <= period[1]]
            loses_rows = bool(inside.any())
            if not loses_rows and len(changes) == len(segment.changes):
                continue
            if loses_rows and len(before := rows.t_ns[rows.t_ns < period[0]]):
                rows, inside = Rows.concat([_marker(before.max()), rows]), np.append(False, inside)
            records = _slices(segment, rows.take(~inside), changes)
            survivors += [_Survivor(record, row) for record in records]
        selected.append(row)
        if loses_rows and row.first_row_ns is not None:
            first_rows_ns.append(row.first_row_ns)
    marked = (each.record.rows for each in survivors if each.of.first_row_ns in first_rows_ns)
    if first_rows_ns and not any((rows.t_ns < period[0]).any() for rows in marked):
        survivors += _end_of_line(reader, track, min(first_rows_ns), selected)
    return selected, survivors + _end_of_state(reader, track, start_ns, selected)


def _source_of(backend: Backend, reader: TrackReader, row: SegmentRow) -> tuple[Segment, Rows]:
    partition = partition_of(row.track, backend.log.partitions)
    try:
        try:
            segments = [reader.segments.segment(row.id)]
        except VerificationError:
            epoch = epochs.checkpoint_at(reader.database, partition, row.epoch)
            segments = from_source(backend, partition, epoch.offsets, [row.id]) if epoch else []
        if segments and not segments[0].receipt.count:
            return segments[0], Rows.concat([])
        for found in reader.source(segments):
            return found
    except NotFoundError:
        state = "was pruned"
    except VerificationError:
        state = "is damaged"
    else:
        state = "is damaged or was pruned"
    raise InputError(
        f"The period covers part of a segment from {format_time(row.from_ns)} to "
        f"{format_time(row.to_ns)}, whose source {state}, so the rest can't be kept. "
        "Add --whole-segments to forget all of it."
    )


def _end_of_line(
    reader: TrackReader, track: str, first_ns: int, selected: list[SegmentRow]
) -> list[_Survivor]:
    """A marker for the segment before the first erased row, if a line could go on from it."""
    if row := epochs.last_before(reader.database, track, first_ns, [row.id for row in selected]):
        with suppress(VerificationError):  # a damaged one gives no line
            segment = reader.segments.segment(row.id)
            if first_ns - row.to_ns <= segment.policy.max_gap_ns:
                marker = _marker(min(row.to_ns, first_ns - 1))
                return [_Survivor(record, row) for record in _slices(segment, marker)]
    return []


def _end_of_state(
    reader: TrackReader, track: str, start_ns: int, selected: list[SegmentRow]
) -> list[_Survivor]:
    """A break before the period, if state could carry into it. It has the age of that state."""
    if start_ns <= ALL_TIME[0] or not reader.has_state(track):
        return []
    before = TrackReader(reader.log, reader.database, reader.segments, reader.sealed().tails, [])
    with suppress(VerificationError):  # a damaged segment gives no state
        for change, receipt in recent_changes(before, track, start_ns - 1)[-1:]:
            broken = (c for c, _ in recent_changes(before, track, start_ns))
            if change.field == EVERY_FIELD or state_break(start_ns - 1) in broken:
                return []
            if receipt and (selected or start_ns - change.t_ns <= LOOKBACK_NS):
                segment = reader.segments.segment(bytes.fromhex(receipt.id))
                (record,) = _slices(segment, Rows.concat([]), [state_break(start_ns - 1)])
                return [_Survivor(record, epochs.segment_row(reader.database, segment.id))]
    return []


def _marker(t_ns: int) -> Rows:
    """So that no line is ever drawn through the forgotten period."""
    return Rows.lost_at(np.array([t_ns], np.int64))


def _slices(segment: Segment, rows: Rows, changes: Sequence[Change] = ()) -> list[Slices]:
    records, start = [], 0
    for count, some in in_slices(rows.t_ns, changes):
        part = rows.take(slice(start, start := start + count))
        record = Slices([segment.track], [count], [segment.policy], part, segment.capture)
        records.append(replace(record, changes={segment.track: some}) if some else record)
    return records


def _remove_damaged(
    backend: Backend, reader: TrackReader, track: str, period: Period, selected: list[SegmentRow]
) -> None:
    """No decoder reads these, so no later step would find the track in them."""
    log, database, name = backend.log, reader.database, track.encode()
    partition, trust = partition_of(track, log.partitions), backend.keys.trust()
    faults = damage.known_faults(database, partition)
    for span in {*(row.offsets for row in selected), *(fault.epoch for fault in faults)}:
        blanks = {
            offset: Damaged()
            for offset, _, value in log.scan(Topic.OBSERVATIONS, partition, span.start, span.stop)
            if isinstance(value, Damaged)
            and any(
                whose in (None, track) and from_ns <= period[1] and to_ns >= period[0]
                for whose, from_ns, to_ns in suspects(value, reader.has)
            )
        }
        if blanks and not backend.broker:
            log.rewrite(Topic.OBSERVATIONS, partition, blanks)
    for fault in (fault for fault in faults if fault.track is None):
        if epoch := epochs.checkpoint_at(database, partition, fault.epoch.start):
            span = epochs.records_of(database, partition, epoch)
            records = log.scan(Topic.SEGMENTS, partition, span.start, span.stop)
            offsets = [r.offset for r in records if name in r.value and is_corrupt(r.value, trust)]
            log.remove(Topic.SEGMENTS, partition, offsets)


def _remove_damaged_mentions(backend: Backend, tracks: Sequence[str], period: Period) -> None:
    """The damaged annotations, rejects and alerts that may name one of the tracks."""
    log, database = backend.log, backend.tracks.database

    def naming(records: Iterable[Record], quoted: bool = False) -> list[int]:
        return [
            offset
            for offset, _, value in records
            if isinstance(value, Damaged)
            and any(may_name(value, t) or (quoted and t.encode() in bytes(value)) for t in tracks)
        ]

    # Those that the view remembers go with the intact ones, if they are in the period.
    records = annotations_between(log, [offset for offset, *_ in image_periods(database)])
    remove_annotations_at(log, [at for at in naming(records) if not remembered(database, at)])
    if offsets := naming(log.scan(Topic.REJECTS, 0), quoted=True):  # its text may name it too
        log.remove(Topic.REJECTS, 0, offsets)
    if period == ALL_TIME and (offsets := naming(log.scan(Topic.ALERTS, 0))):
        log.remove(Topic.ALERTS, 0, offsets)


def _erase(
    backend: Backend,
    reason: str,
    selected: list[SegmentRow],
    survivors: list[_Survivor],
    annotation: Callable[[OfTrack], bool],
    reject: Callable[[Reject], bool],
) -> Erased:
    log = backend.log
    annotations = remove_annotations(backend, annotation)
    rejects = _remove_rejects(log, reject)
    by_partition: dict[int, list[bytes]] = defaultdict(list)
    by_partition |= {partition_of(each.of.track, log.partitions): [] for each in survivors}
    for row in selected:
        by_partition[partition_of(row.track, log.partitions)].append(row.id)
    for partition, ids in by_partition.items():
        own = [s for s in survivors if partition_of(s.of.track, log.partitions) == partition]
        entries, kept = _written_again(backend, partition, own)
        log.append([*entries, *erasure_entries(backend, partition, reason, ids, kept)])
    if survivors:
        backend.flush(by_partition)
    remove_erased(backend)
    backend.tracks.sync_annotations()
    spared = sum(int((each.record.rows.frame != LOST).sum()) for each in survivors)
    return Erased(
        tracks=len({row.track for row in selected}),
        segments=len(selected),
        observations=sum(row.observations for row in selected) - spared,
        annotations=annotations,
        rejects=rejects,
        source_removed=backend.broker is None,
        note=_note(backend),
    )


def _written_again(
    backend: Backend, partition: int, survivors: Sequence[_Survivor]
) -> tuple[list[Entry], list[Kept]]:
    """Barriers give each survivor a segment of its own, which keeps the age of its rows."""
    end = backend.log.bounds(Topic.OBSERVATIONS)[partition].end
    barrier = Barrier(time.time_ns())
    records: list[Slices | Barrier] = []
    kept = []
    for record, row in survivors:
        root = source_root(row.track, record.rows.canonical())
        root = content_key(root, record.changes.get(row.track, ()))
        # On Kafka, a run that was cut off may have written it without the erasure.
        stored = epochs.with_root(backend.tracks.database, row, root)
        kept.append(Kept(root, row.origin, stored.epoch if stored else end))
        records += [] if stored else [replace(record, rewritten=True), barrier]
    records = [barrier, *records] if records else []
    return [Entry(Topic.OBSERVATIONS, partition, encode_record(r)) for r in records], kept


def _note(backend: Backend) -> str:
    if backend.broker is None:
        return "The source rows are gone from this store's files. Backups and bundles keep theirs."
    return (
        "No query returns this data now. Kafka drops the segments, their packed source and the "
        "annotations when it compacts their topics, within about two days. It can't edit raw "
        f"records, so those stay until a worker frees them, {backend.raw_retention_s / 3600:g} "
        "hours after they were stored. `trackseal pack` does so at once, and Kafka then deletes "
        "its files within about six hours."
    )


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

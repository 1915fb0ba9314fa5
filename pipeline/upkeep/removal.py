"""Signing erasures, and taking the records of erased segments out of the log.

An erasure is appended first, and the view then lists what it has yet to remove. So a removal that
is cut off is finished by the next. Callers hold the upkeep lock.
"""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import pairwise

from pipeline.events import limits
from pipeline.events.annotations import Caption, Member, OfTrack, Removal
from pipeline.events.envelope import Domain, Envelope, Trust
from pipeline.events.errors import FormatError
from pipeline.events.records import encode_record
from pipeline.events.topics import Topic
from pipeline.events.wire import Damaged
from pipeline.log.interface import Entry, Log, Record
from pipeline.log.source import Source
from pipeline.queries.zones import append_annotations
from pipeline.tracks.checkpoints import Erasure, Kept, encode_erasure
from pipeline.tracks.damage import lost_rows, record_key
from pipeline.upkeep.backend import Backend
from pipeline.upkeep.packing import remove_unlisted
from pipeline.upkeep.rebuilding import rebuild_packs
from pipeline.views.files import delete_files
from pipeline.views.search.annotations import readable, remembered
from pipeline.views.search.images import image_periods
from pipeline.views.tracks import epochs
from pipeline.views.tracks.epochs import SegmentRow

IDS_IN_AN_ERASURE = 50_000
REPAIR_VIEW = "repair"
# Their readers pass over a missing record. Those of other topics need one in its place.
_REMOVABLE = (Topic.PACKED, Topic.RULES, Topic.ALERTS, Topic.SITE, Topic.MAPS)
_REWRITE_BYTES = 8 * 2**20
_STEP_EPOCHS = 256


def erasure_entries(
    backend: Backend, partition: int, reason: str, ids: Sequence[bytes], kept: Sequence[Kept] = ()
) -> Iterator[Entry]:
    for start in range(0, len(ids), IDS_IN_AN_ERASURE):
        some = tuple(ids[start : start + IDS_IN_AN_ERASURE])
        erasure = Erasure(
            namespace=backend.log.namespace,
            partition=partition,
            t_ns=time.time_ns(),
            reason=reason,
            segments=some,
            kept=() if start else tuple(kept),
        )
        signed = backend.keys.signer.sign(Domain.ERASURE, encode_erasure(erasure))
        yield Entry(Topic.SEGMENTS, partition, signed.encode())


def remove_annotations(backend: Backend, selected: Callable[[OfTrack], bool]) -> int:
    """A damaged one goes too, if the view read it before."""
    backend.tracks.sync_annotations()
    images = image_periods(database := backend.tracks.database)
    offsets = [
        offset
        for offset, track, from_ns, to_ns in images
        if selected(Caption(track=track, from_ns=from_ns, to_ns=to_ns, text="?"))
    ]
    announced = set[int]()
    for record in annotations_between(backend.log, [offset for offset, *_ in images]):
        item = next((item for _, item in readable([record])), None)
        if isinstance(item := item or remembered(database, record.offset), Removal):
            announced.update(item.offsets)
        elif isinstance(item, OfTrack) and selected(item):
            offsets.append(record.offset)
    return remove_annotations_at(backend.log, sorted(offsets), announced)


def annotations_between(log: Log, images: Sequence[int]) -> Iterator[Record]:
    """Every record but those at the offsets of `images`, which hold most of the topic's bytes."""
    end = log.bounds(Topic.ANNOTATIONS)[0].end
    for before, stop in pairwise([-1, *images, end]):
        yield from log.scan(Topic.ANNOTATIONS, 0, before + 1, stop)


def remove_members(backend: Backend, tracks: Collection[str]) -> None:
    """Take the tracks out of their links, and their names out of the links' records."""
    remove_annotations(backend, lambda item: isinstance(item, Member) and item.track in tracks)
    backend.tracks.sync_annotations()


def remove_annotations_at(log: Log, offsets: list[int], announced: Collection[int] = ()) -> int:
    """Tell the views of all but the `announced` ones first, and return how many that was."""
    fresh, size = [offset for offset in offsets if offset not in announced], limits.RECORD_ROWS
    append_annotations(
        log, [Removal(offsets=tuple(fresh[i : i + size])) for i in range(0, len(fresh), size)]
    )
    if offsets:
        log.remove(Topic.ANNOTATIONS, 0, offsets)
    return len(fresh)


def remove_erased(backend: Backend) -> None:
    """Remove each erased segment's source, and then every copy of the segment."""
    delete_files(backend.view_path(REPAIR_VIEW))  # a repair that was cut off leaves it
    (view := backend.tracks).sync()
    for partition, by_epoch in epochs.to_remove(view.database).items():
        starts = sorted(by_epoch)
        for first in range(0, len(starts), _STEP_EPOCHS):
            some = starts[first : first + _STEP_EPOCHS]
            ids = set[bytes]().union(*(by_epoch[start] for start in some))
            found = (epochs.checkpoint_at(view.database, partition, start) for start in some)
            checkpoints = [checkpoint for checkpoint in found if checkpoint]
            _remove_source(backend, partition, [each.offsets for each in checkpoints], ids)
            _remove_segments(backend, partition, checkpoints, ids)
            epochs.mark_removed(view.database, ids)


def remove_damaged(backend: Backend, given_up: Callable[[bytes], bool]) -> None:
    """Remove the bytes of the damaged records whose key is `given_up`. Packs name no one."""
    log = backend.log
    for topic in (t for t in Topic if t not in (Topic.PACKS, Topic.RESTORED, Topic.LOCKS)):
        if backend.broker and topic not in (Topic.ANNOTATIONS, *_REMOVABLE):
            continue  # Kafka can't edit a record
        for partition in range(topic.partitions(log.partitions)):
            offsets = [
                offset
                for offset, _, value in log.scan(topic, partition)
                if isinstance(value, Damaged)
                and value
                and (topic is not Topic.OBSERVATIONS or lost_rows(value))
                and given_up(record_key(topic, partition, offset))
            ]
            if not offsets:
                continue
            if topic is Topic.ANNOTATIONS:
                remove_annotations_at(log, offsets)
            elif topic in (Topic.SEGMENTS, *_REMOVABLE):
                log.remove(topic, partition, offsets)
            else:
                log.rewrite(topic, partition, dict.fromkeys(offsets, Damaged()))


def remove_raw_rows(
    backend: Backend, partition: int, offsets: range, keep: Iterable[SegmentRow]
) -> None:
    """Leave only the rows of these segments at those offsets. Kafka can't edit its records."""
    if backend.broker:
        return
    spans: dict[str, list[range]] = {}
    for row in keep:
        spans.setdefault(row.track, []).append(row.offsets)
    values: dict[int, bytes] = {}
    size = 0
    for offset, record in Source(backend.log, partition).slices([offsets]):
        kept = [any(offset in span for span in spans.get(t, ())) for t in record.tracks]
        if not all(kept):
            values[offset] = encode_record(record.only(kept))
            size += len(values[offset])
        if size > _REWRITE_BYTES:
            backend.log.rewrite(Topic.OBSERVATIONS, partition, values)
            values, size = {}, 0
    if values:
        backend.log.rewrite(Topic.OBSERVATIONS, partition, values)


def is_corrupt(value: bytes, trust: Trust) -> bool:
    """Whether a record of `segments` is a damaged segment, as far as anyone can tell."""
    if any(domain.tags(value) for domain in (Domain.CHECKPOINT, Domain.ERASURE, Domain.REPAIR)):
        return False
    try:
        envelope = Envelope.decode(value)
    except FormatError:
        return True
    return envelope.key_id in trust.keys and not trust.counts(envelope)


def _remove_source(
    backend: Backend, partition: int, ranges: list[range], ids: Collection[bytes]
) -> None:
    log, source = backend.log, Source(backend.log, partition)
    last = source.last_pack()
    raw_start = log.bounds(Topic.OBSERVATIONS)[partition].start
    if any(span.start < raw_start and not source.pack_of(span.start) for span in ranges):
        rebuild_packs(backend, partition)
        source = Source(log, partition)
        last = source.last_pack()
    remove_unlisted(log, partition, last)
    offsets = []
    for span in ranges:
        if pack := source.pack_of(span.start):
            offsets += [offset for id_, offset in pack.by_id.items() if id_ in ids]
        remaining = epochs.segments_in(backend.tracks.database, partition, span)
        remove_raw_rows(backend, partition, span, remaining)
    if offsets:
        log.remove(Topic.PACKED, partition, offsets)


def _remove_segments(
    backend: Backend, partition: int, checkpoints: list[epochs.CheckpointRow], ids: set[bytes]
) -> None:
    log, database, trust = backend.log, backend.tracks.database, backend.keys.trust()
    last = epochs.last_checkpoint(database, partition)
    places = {each.start: each for each in (*epochs.with_strays(database, partition), *checkpoints)}
    ranges = {start: epochs.records_of(database, partition, each) for start, each in places.items()}
    ranges[-1] = range(last.cursor if last else 0, log.bounds(Topic.SEGMENTS)[partition].end)
    own, offsets = {each.start for each in checkpoints}, []
    for start, span in ranges.items():
        for offset, _, value in log.scan(Topic.SEGMENTS, partition, span.start, span.stop):
            # A damaged segment can't say whose it is, and nothing is rebuilt from its bytes.
            if _id_of(value) in ids or (start in own and is_corrupt(value, trust)):
                offsets.append(offset)
    if offsets:
        log.remove(Topic.SEGMENTS, partition, offsets)


def _id_of(value: bytes) -> bytes | None:
    try:
        return Envelope.decode(bytes(value)).id
    except FormatError:
        return None

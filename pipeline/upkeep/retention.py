"""`prune`: expiring old source, whose segments become `signed`, and old segments themselves.

Age counts from when rows were first stored, whatever their stamps, and epochs go whole.
"""

import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from itertools import islice, takewhile

from pipeline.events import limits, rejects
from pipeline.events.annotations import Caption, OfTrack
from pipeline.events.drafts import Draft
from pipeline.events.errors import InputError, StoreError, VerificationError
from pipeline.events.times import DAY_NS
from pipeline.events.topics import Topic
from pipeline.events.wire import Damaged
from pipeline.late_imports import IMPORT_LOCK
from pipeline.log.source import Source
from pipeline.tracks.checkpoints import Kind
from pipeline.tracks.damage import Fault
from pipeline.upkeep.alerts import expire_alerts
from pipeline.upkeep.backend import UPKEEP_LOCK, Backend
from pipeline.upkeep.packing import Tally, expire_known, expire_raw, pack_steps, stored_at_ms
from pipeline.upkeep.removal import (
    IDS_IN_AN_ERASURE,
    erasure_entries,
    remove_annotations,
    remove_erased,
    remove_raw_rows,
)
from pipeline.views.tracks import epochs
from pipeline.views.tracks.damage import drop_source_faults, known_faults, note_faults
from pipeline.views.tracks.summaries import sizes_by_track

_STEP_EPOCHS = 256


@dataclass(frozen=True, slots=True)
class Pruned:
    """`segments` lost their source. `records` counts those of source, drafts and rejects.

    `erased` segments went altogether, by `track_retention_days`. `left_out` says what was kept.
    `damaged` counts those of the `records` that failed their checksum.
    """

    before_ns: int
    segments: int
    records: int
    dry_run: bool
    erased: int = 0
    left_out: tuple[str, ...] = ()
    damaged: int = 0


def apply_retention(backend: Backend, *, tracks: bool = True) -> Pruned | None:
    """Prune as the settings say, if they set any retention."""
    if backend.retention_days is None and (backend.track_retention_days is None or not tracks):
        return None
    return prune(backend, None, tracks=tracks)


def prune(
    backend: Backend, older_than_days: float | None, *, dry_run: bool = False, tracks: bool = True
) -> Pruned:
    """Expire what was stored before then, but nothing unprocessed, and nothing a repair needs."""
    track_days = backend.track_retention_days if tracks else None
    days = backend.retention_days if older_than_days is None else older_than_days
    if (days is None and track_days is None) or not 0 <= (days or 0) <= 36_500:
        raise InputError(
            "Say how old the source must be: --older-than DAYS (0 for all that is checkpointed), "
            "or retention_days in trackseal.toml."
        )
    now_ns = time.time_ns()
    before_ns = now_ns - round(min(d for d in (days, track_days) if d is not None) * DAY_NS)
    backend.tracks.sync()
    pruning = _Pruning(backend, before_ns // 10**6, dry_run)
    for partition in range(backend.log.partitions):
        pruning.source(partition)
    pruning.drafts_and_rejects()
    erased = 0
    if track_days is not None:
        before_ms = (now_ns - round(track_days * DAY_NS)) // 10**6
        erased = sum(
            _erase_old(backend, p, before_ms, dry_run) for p in range(backend.log.partitions)
        )
        if not dry_run:
            with backend.log.lock(UPKEEP_LOCK):
                expire_alerts(backend, before_ms, tracks_went=erased > 0)
    if not dry_run:
        with suppress(StoreError):  # they hold spare checkpoints, which can wait for more room
            for _ in pack_steps(backend, Tally(), only_pruned=True):
                pass
    return Pruned(
        before_ns=before_ns,
        segments=pruning.segments,
        records=pruning.records,
        dry_run=dry_run,
        erased=erased,
        left_out=tuple(pruning.left_out),
        damaged=pruning.damaged,
    )


@dataclass
class _Pruning:
    backend: Backend
    before_ms: int
    dry_run: bool
    segments: int = 0
    records: int = 0
    left_out: list[str] = field(default_factory=list)
    damaged: int = 0
    _counted_until: dict[tuple[Topic, int], int] = field(default_factory=dict)

    def source(self, partition: int) -> None:
        backend, log, database = self.backend, self.backend.log, self.backend.tracks.database
        start, cut = Source(log, partition).start(), _old_until(backend, partition, self.before_ms)
        self._count_records(partition, cut)
        while True:
            later = epochs.checkpoints_after(database, partition, start)
            step = list(islice(takewhile(lambda epoch: epoch.end <= cut, later), _STEP_EPOCHS))
            if not (step or self._has_leftovers(partition, cut)):
                return
            with nullcontext() if self.dry_run else log.lock(UPKEEP_LOCK):
                backend.tracks.sync([partition])
                start = step[-1].end if step else start
                self._expire(partition, step, start, last=len(step) < _STEP_EPOCHS)
            if len(step) < _STEP_EPOCHS:
                return

    def drafts_and_rejects(self) -> None:
        with IMPORT_LOCK:  # a query shouldn't wait for YAML to load
            from pipeline.agents.router import routed_offset

        log = self.backend.log
        for topic, stop, newest in (
            (
                Topic.DRAFTS,
                routed_offset(log, self.backend.keys.trust()),
                {"draft": max(Draft.decoders())},
            ),
            (Topic.REJECTS, 2**63, {"rejects": max(rejects.DECODERS["rejects"])}),
        ):
            start, end = log.bounds(topic)[0]

            def is_recent(offset: int, topic: Topic = topic) -> bool:
                return any(
                    r.appended_ms > self.before_ms for r in log.read(topic, 0, offset, offset + 1)
                )

            count = bisect_left(range(start, min(end, stop)), True, key=is_recent)
            self.records += count
            self._count_damaged(topic, 0, start + count, lambda _: False)
            if count and not self.dry_run:
                self._report_later_records(
                    topic, expire_known(log, topic, 0, start + count, newest).later
                )

    def _count_records(self, partition: int, cut: int) -> None:
        log = self.backend.log
        pack = Source(log, partition).last_pack(lambda pack: pack.checkpoint.end <= cut)
        for topic, end in ((Topic.OBSERVATIONS, cut), (Topic.PACKED, pack.end if pack else 0)):
            self.records += max(0, end - log.bounds(topic)[partition].start)

    def _count_damaged(
        self, topic: Topic, partition: int, before: int, kept: Callable[[int], bool]
    ) -> None:
        """Once they are gone no check fails on them, so this is the last word of the damage."""
        start = self._counted_until.get((topic, partition), 0)
        for offset, _, value in self.backend.log.scan(topic, partition, start, before):
            self.damaged += isinstance(value, Damaged) and bool(value) and not kept(offset)
        self._counted_until[topic, partition] = max(start, before)

    def _has_leftovers(self, partition: int, cut: int) -> bool:
        """Whether an earlier prune kept records, or was cut off, or a `forget` has moved some."""
        log = self.backend.log
        return bool(epochs.written_again(self.backend.tracks.database, partition, cut)) or any(
            log.read(topic, partition, 0, stop, 1)
            for topic, stop in (
                (Topic.OBSERVATIONS, max(cut, log.bounds(Topic.OBSERVATIONS)[partition].start)),
                (Topic.PACKED, log.bounds(Topic.PACKED)[partition].start),
            )
        )

    def _expire(
        self, partition: int, step: list[epochs.CheckpointRow], cut: int, *, last: bool
    ) -> None:
        log, database = self.backend.log, self.backend.tracks.database
        source = Source(log, partition)
        rows = epochs.segments_in(database, partition, range(step[0].start, cut)) if step else []
        moved = epochs.written_again(database, partition, cut) if last else []
        faults = self._needing_source(partition, step, [*rows, *moved])
        ids = {fault.key for fault in faults}
        packed, raw = set(), []
        for fault in (fault for fault in faults if fault.epoch.start < cut):
            packs = takewhile(
                lambda pack: pack.checkpoint.start < fault.epoch.stop,  # noqa: B023
                source.packs_from(fault.epoch.start),
            )
            listed = [pair for pack in packs for pair in pack.by_id.items()]
            packed |= {at for id_, at in listed if id_ in ids or fault.kind is Kind.CHECKPOINT}
            raw.append(fault.epoch)
        if last and (kept := {fault.key for fault in faults if fault.epoch.start < cut}):
            self.left_out.append(
                f"Partition {partition} keeps the source of {len(kept):,} damaged records, which "
                "`trackseal repair` needs."
            )
        moved = [
            row
            for row in moved
            if row.id not in ids and self._remove(source, partition, row, dry=True)
        ]
        self.segments += sum(row.id not in ids for row in rows) + len(moved)
        pack = source.last_pack(lambda pack: pack.checkpoint.end <= cut)
        self._count_damaged(Topic.PACKED, partition, pack.end if pack else 0, packed.__contains__)
        self._count_damaged(
            Topic.OBSERVATIONS, partition, cut, lambda at: any(at in s for s in raw)
        )
        if self.dry_run:
            return
        # The oldest first, so that a cut leaves no hole in the source.
        log.expire(Topic.PACKED, partition, pack.end if pack else 0, packed)
        later = expire_raw(log, partition, cut, raw).later
        for row in moved:
            self._remove(source, partition, row, dry=False)
        drop_source_faults(database, partition, cut)
        self._report_later_records(f"{Topic.OBSERVATIONS}/{partition}", later if last else 0)

    def _needing_source(
        self, partition: int, step: list[epochs.CheckpointRow], rows: list[epochs.SegmentRow]
    ) -> list[Fault]:
        """The partition's damaged segments and checkpoints, with those among these read afresh."""
        view, found = self.backend.tracks, []
        by_start = {epoch.start: epoch.offsets for epoch in step}
        for row in rows:
            try:
                view.segments.envelope(row.id)
            except VerificationError:
                epoch = by_start.get(row.epoch, row.offsets)
                why = f"Segment {row.id.hex()[:12]} is damaged."
                found.append(Fault(Kind.SEGMENT, row.id, partition, why, epoch))
        for epoch_row in step:
            try:
                view.segments.signed_at(partition, epoch_row.cursor - 1, epoch_row.id)
            except VerificationError:
                why = f"The checkpoint that ends at offset {epoch_row.end} is damaged."
                found.append(
                    Fault(Kind.CHECKPOINT, epoch_row.id, partition, why, epoch_row.offsets)
                )
        with suppress(StoreError):  # the disk may be full
            note_faults(view.database, found)
        known = known_faults(view.database, partition)
        return found + [fault for fault in known if fault.kind in (Kind.SEGMENT, Kind.CHECKPOINT)]

    def _remove(self, source: Source, partition: int, row: epochs.SegmentRow, *, dry: bool) -> bool:
        """Remove the source of one segment from a later epoch. Return whether it had any."""
        log, database = self.backend.log, self.backend.tracks.database
        pack = source.pack_of(row.epoch)
        at = pack.by_id.get(row.id) if pack else None
        packed = at is not None and bool(log.read(Topic.PACKED, partition, at, at + 1))
        raw = any(row.track in record.tracks for _, record in source.slices([row.offsets]))
        if packed and at is not None and not dry:
            log.remove(Topic.PACKED, partition, [at])
        if raw and not dry:
            rows = epochs.segments_in(database, partition, range(row.epoch, row.epoch + 1))
            remove_raw_rows(self.backend, partition, row.offsets, (r for r in rows if r != row))
        return packed or raw

    def _report_later_records(self, where: str, count: int) -> None:
        if count:
            self.left_out.append(f"{where} keeps {count:,} records that a later release wrote.")


def _old_until(backend: Backend, partition: int, before_ms: int) -> int:
    """The end of the partition's last epoch that was stored by then."""
    log, view, source = backend.log, backend.tracks, Source(backend.log, partition)
    old, last = source.last_pack(lambda pack: pack.stored_ms <= before_ms), source.last_pack()
    cut = old.checkpoint.end if old else 0
    if old == last:
        rest = list(epochs.checkpoints_after(view.database, partition, cut))
        count = bisect_left(rest, True, key=lambda e: stored_at_ms(log, partition, e) > before_ms)
        cut = rest[count - 1].end if count else cut
    until = backend.processed_until(partition, view.head(partition).end)
    if until < cut:  # the watcher has yet to read part of an epoch
        later = epochs.checkpoints_after(view.database, partition, Source(log, partition).start())
        until = next((epoch.start for epoch in later if epoch.end > until), until)
    return min(cut, until)


def _erase_old(backend: Backend, partition: int, before_ms: int, dry_run: bool) -> int:
    view, cut, count = backend.tracks, _old_until(backend, partition, before_ms), 0

    def old(limit: int) -> list[epochs.SegmentRow]:
        rows = epochs.segments_in(view.database, partition, range(cut), limit)
        return rows + epochs.written_again(view.database, partition, cut)

    if dry_run:
        return len(old(-1))
    while old(1):
        with backend.log.lock(UPKEEP_LOCK):
            view.sync([partition])
            rows = old(IDS_IN_AN_ERASURE)
            _remove_their_annotations(backend, rows)
            ids = [row.id for row in rows]
            backend.log.append(list(erasure_entries(backend, partition, "retention", ids)))
            remove_erased(backend)
        if any(not epochs.is_gone(view.database, id_) for id_ in ids[:1]):
            raise StoreError("The erasure doesn't count. Check that the signing key is trusted.")
        count += len(ids)
    return count


def _remove_their_annotations(backend: Backend, rows: list[epochs.SegmentRow]) -> None:
    """The captions of these segments' periods and the gaps before, and all of a track that ends."""
    mine = defaultdict(list)
    for row in rows:
        mine[row.track].append(row)
    reader = backend.tracks.reader(mine, strict=False)
    sizes = sizes_by_track(reader.database, [2**63 - 1] * backend.log.partitions)

    def selected(item: OfTrack) -> bool:
        if (own := mine.get(item.track)) is None:
            return False
        if len(own) == sizes[item.track].segments and not reader.tail(item.track).spans(item.track):
            return True
        if not isinstance(item, Caption) or item.from_ns > max(row.to_ns for row in own):
            return False
        if any(item.from_ns <= row.to_ns and item.to_ns >= row.from_ns for row in own):
            return True
        # No segment's period holds it, so it goes with the last of those before it.
        earlier = reader.segments_of([item.track], -limits.TIME_NS, item.to_ns)
        return {row.id for row in own}.issuperset(earlier)

    if remove_annotations(backend, selected):
        backend.tracks.sync_annotations()

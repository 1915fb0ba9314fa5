"""`repair`. Each step may be cut off, and running it again finishes the rest.

1. Renew the damaged views, and mend damaged erasures.
2. Build a second view from the log as it is now. The one in use stays, since it may know of a
   damaged record what the log no longer tells.
3. Seal what is open, so that all damage lies behind a checkpoint.
4. Rebuild checkpoints, segments and packs, for as long as that mends any.
5. Check the whole log. With `accept_loss`, sign for what still fails, and remove its bytes.
6. If nothing fails any more, build the views anew.
"""

import copy
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from pipeline.events.envelope import Domain, Envelope
from pipeline.events.errors import FormatError, TracksealError, VerificationError
from pipeline.events.topics import Topic
from pipeline.events.wire import Damaged
from pipeline.late_imports import IMPORT_LOCK
from pipeline.log.interface import Entry
from pipeline.log.source import Source
from pipeline.queries.checks import recorded_steps
from pipeline.tracks.checkpoints import (
    Chain,
    Checkpoint,
    Erasure,
    Head,
    Kept,
    Kind,
    Repair,
    decode_checkpoint,
    encode_checkpoint,
    encode_repair,
)
from pipeline.tracks.damage import Fault, corrections, record_key
from pipeline.tracks.segment import content_key
from pipeline.tracks.verify import Findings
from pipeline.upkeep.backend import UPKEEP_LOCK, Backend
from pipeline.upkeep.rebuilding import rebuild_checkpoints, rebuild_packs, rebuild_segments
from pipeline.upkeep.removal import (
    IDS_IN_AN_ERASURE,
    REPAIR_VIEW,
    erasure_entries,
    remove_damaged,
    remove_erased,
    remove_raw_rows,
)
from pipeline.views import alerts
from pipeline.views.files import delete_files
from pipeline.views.tracks import epochs
from pipeline.views.tracks.damage import holes, known_faults, note_faults
from pipeline.views.tracks.view import TrackView

_PROBLEMS_SHOWN = 20


@dataclass(frozen=True, slots=True)
class Repaired:
    """How many records and views were rebuilt, and how many things were given up just now.

    `problems` is empty once `verify` passes.
    """

    repaired: int
    lost: int
    problems: tuple[str, ...]


def repair(backend: Backend, *, accept_loss: bool = False) -> Repaired:
    log, view = backend.log, backend.tracks
    partitions = range(log.partitions)
    with log.lock(UPKEEP_LOCK):
        repaired = sum(map(bool, view.renew_damaged()))
        repaired += sum(_mend_erasures(backend, partition) for partition in partitions)
        with _second_view(backend) as fresh:
            repaired += _seal_open(fresh)
            repaired += _rebuild(fresh, partitions)
            lost = sum(_adopt(fresh, partition) for partition in partitions) if accept_loss else 0
            findings = _check(backend)
            if accept_loss and findings.faults:
                lost += _give_up(fresh, findings.faults.values())
                findings = _check(backend)
        report = findings.report()
        if report.passed:
            remove_damaged(backend, lambda _: True)
            _renew_views(backend)
        else:
            view.sync()
            note_faults(view.database, [*findings.faults.values(), *findings.chain_faults])
            remove_damaged(backend, partial(epochs.is_gone, view.database))
        remove_erased(backend)
    failed = [f"Segment {v.id[:12]}: {v.reason}" for v in report.verdicts if v.verdict == "failed"]
    problems = [*report.problems, *failed]
    if len(problems) > _PROBLEMS_SHOWN:
        problems[_PROBLEMS_SHOWN:] = [f"{len(problems) - _PROBLEMS_SHOWN:,} more fail."]
    return Repaired(repaired, lost, tuple(problems))


def mend_hidden(backend: Backend, partition: int) -> None:
    """Rebuild what can be, if damage hides whose segments are there. The caller holds the lock."""
    if any(hole.is_everywhere for hole in holes(backend.tracks.database, [partition])):
        _rebuild(backend, [partition])


@contextmanager
def _second_view(backend: Backend) -> Iterator[Backend]:
    """The same store, with a view of tracks that starts empty and that no query uses."""
    stem, fresh = backend.view_path(REPAIR_VIEW), copy.copy(backend)
    delete_files(stem)
    fresh.tracks = TrackView(backend.log, backend.keys.trust, stem, backend.frames)
    try:
        yield fresh
    finally:
        fresh.tracks.close()
        delete_files(stem)


def _renew_views(backend: Backend) -> None:
    with IMPORT_LOCK:  # a query shouldn't wait for YAML to load
        from pipeline.views.memory.tables import empty_view

    alerts.empty_view(backend.view_path("alerts"))
    empty_view(backend.view_path("memory"), backend.log)
    backend.tracks.rebuild()


def _seal_open(backend: Backend) -> int:
    """Return in how many partitions that replaced a last checkpoint or segment that failed."""
    log, view = backend.log, backend.tracks
    reader = view.reader(strict=False)
    partitions = {hole.partition for hole in reader.holes}
    doubted = [partition for partition in partitions if view.doubt(partition)]
    bounds = log.bounds(Topic.OBSERVATIONS)
    for partition in partitions:
        if view.head(partition).end < bounds[partition].end or partition in doubted:
            with suppress(TracksealError):  # the check below says what is wrong
                backend.flush([partition])
    mended = [p for p in doubted if not (view.doubt(p) or known_faults(view.database, p))]
    return len(mended)


def _rebuild(backend: Backend, partitions: Collection[int]) -> int:
    repaired = _rebuild_signed(backend, partitions)
    if packs := sum(rebuild_packs(backend, partition) for partition in partitions):
        repaired += packs + _rebuild_signed(backend, partitions)  # their source can now be found
    return repaired


def _rebuild_signed(backend: Backend, partitions: Collection[int]) -> int:
    view, repaired = backend.tracks, 0
    tried: set[bytes] = set()
    while faults := [
        f for f in known_faults(view.database) if f.partition in partitions and f.key not in tried
    ]:
        missing, mended = defaultdict(set), set()
        for fault in faults:
            tried.add(fault.key)
            with suppress(VerificationError):  # it needs a record that has failed since
                if fault.kind is Kind.SEGMENT:
                    missing[fault.partition, fault.epoch].add(fault.key)
                elif fault.kind is Kind.CHECKPOINT and rebuild_checkpoints(
                    backend, fault.partition, fault.epoch
                ):
                    mended.add(fault.partition)
        for (partition, epoch), ids in missing.items():
            with suppress(VerificationError):
                if rebuild_segments(backend, partition, epoch, ids):
                    mended.add(partition)
        _announce(backend, {partition: [] for partition in mended})
        left = {fault.key for fault in known_faults(view.database)}
        repaired += len({fault.key for fault in faults} - left)
    return repaired


def _mend_erasures(backend: Backend, partition: int) -> int:
    """Put damaged erasures and repairs back, and return how many.

    A corrected one must bear its old signature. Failing that, only what the view took from an
    erasure whose signature it checked is signed again: the damaged bytes could say anything.
    """
    log, trust = backend.log, backend.keys.trust()
    chain = Chain(log.namespace, partition, trust, Head())
    values: dict[int, bytes] = {}
    unread, erased, again = [], set[bytes](), []
    for offset, _, value in log.scan(Topic.SEGMENTS, partition):
        if Domain.SEGMENT.tags(value) or Domain.CHECKPOINT.tags(value):
            continue
        if not isinstance(value, Damaged):
            if isinstance(taken := chain.take(value, offset), Erasure):
                erased.update(taken.segments)
            continue
        for guess in corrections(value):
            if isinstance(taken := chain.take(guess, offset), Erasure | Repair):
                values[offset] = guess
            if isinstance(taken, Erasure):
                erased.update(taken.segments)
                again.append(taken)
        if offset not in values and Domain.ERASURE.tags(value):
            unread.append(offset)
    if unread and (known := _erasure_from_view(backend, partition, erased)):
        values[unread[0]] = next(_signed(backend, known)).value
        again.append(known)
    if values:
        # Also at the end, for the views that have passed over the damaged one.
        log.append([entry for erasure in again for entry in _signed(backend, erasure)])
        log.rewrite(Topic.SEGMENTS, partition, values)
        _announce(backend, {partition: []})
    return len(values)


def _erasure_from_view(backend: Backend, partition: int, in_log: set[bytes]) -> Erasure | None:
    (view := backend.tracks).sync([partition])
    if not (ids := sorted(epochs.erased_ids(view.database, partition) - in_log)):
        return None
    kept = []
    for row in epochs.all_written_again(view.database, partition):
        with suppress(VerificationError):
            segment = view.segments.load(row.id)
            root = content_key(segment.receipt.root, segment.changes)
            kept.append(Kept(root, row.origin, row.epoch))
    return Erasure(backend.log.namespace, partition, None, "forget", tuple(ids), tuple(kept))


def _signed(backend: Backend, erasure: Erasure) -> Iterator[Entry]:
    return erasure_entries(
        backend, erasure.partition, erasure.reason, erasure.segments, erasure.kept
    )


def _check(backend: Backend) -> Findings:
    findings = Findings(backend.keys.trust(), each=False)
    for _ in recorded_steps(backend.tracks, findings):
        pass
    return findings


def _give_up(backend: Backend, faults: Iterable[Fault]) -> int:
    lost: dict[int, list[tuple[Kind, bytes]]] = defaultdict(list)
    for fault in faults:
        if fault.kind is not Kind.CHECKPOINT or _remove_unlisted(backend, fault):
            lost[fault.partition].append((fault.kind, fault.key))
    _announce(backend, lost)
    return sum(map(len, lost.values()))


def _announce(backend: Backend, lost: dict[int, list[tuple[Kind, bytes]]]) -> None:
    """Sign that these partitions were repaired, so that views which knew of damage start anew."""
    log, entries = backend.log, []
    for partition, keys in lost.items():
        for start in range(0, len(keys) or 1, IDS_IN_AN_ERASURE):
            some = tuple(keys[start : start + IDS_IN_AN_ERASURE])
            body = encode_repair(Repair(log.namespace, partition, time.time_ns(), some))
            signed = backend.keys.signer.sign(Domain.REPAIR, body)
            entries.append(Entry(Topic.SEGMENTS, partition, signed.encode()))
    log.append(entries)
    backend.tracks.sync()


def _remove_unlisted(backend: Backend, gap: Fault) -> bool:
    """Remove the segments and source of lost checkpoints, which no `forget` could find any more."""
    view, partition = backend.tracks, gap.partition
    after = epochs.checkpoint_at(view.database, partition, gap.epoch.stop)
    assert after is not None
    signed = view.segments.signed_at(partition, after.cursor - 1, after.id)
    listed, offsets = set(decode_checkpoint(signed).segments), []
    span = epochs.records_of(view.database, partition, after)
    for offset, _, value in backend.log.scan(Topic.SEGMENTS, partition, span.start, span.stop):
        if _is_checkpoint_by_unknown_key(backend, value):
            return False
        with suppress(FormatError):
            if Domain.SEGMENT.tags(value) and Envelope.decode(bytes(value)).id not in listed:
                offsets.append(offset)
    source = Source(backend.log, partition)
    before = source.last_pack(lambda pack: pack.checkpoint.end <= gap.epoch.start)
    later = source.first_pack(lambda pack: pack.checkpoint.start >= gap.epoch.stop)
    stop = later.end if later else backend.log.bounds(Topic.PACKED)[partition].end
    found = source.unpacked(range(before.end if before else 0, stop))
    packed = [at for at, header, _ in found if header.receipt.first_offset in gap.epoch]
    backend.log.remove(Topic.PACKED, partition, packed)
    remove_raw_rows(backend, partition, gap.epoch, [])
    backend.log.remove(Topic.SEGMENTS, partition, offsets)
    return True


def _adopt(backend: Backend, partition: int) -> int:
    """Where the last checkpoints are lost with their source, list their segments in a new one."""
    log, view = backend.log, backend.tracks
    last = epochs.last_checkpoint(view.database, partition)
    head = Head(last.id, last.end) if last else Head()
    if head.end >= (end := log.bounds(Topic.OBSERVATIONS)[partition].start):
        return 0
    chain = Chain(log.namespace, partition, backend.keys.trust(), head)
    for offset, _, value in log.scan(Topic.SEGMENTS, partition, last.cursor if last else 0):
        if _is_checkpoint_by_unknown_key(backend, value):
            return 0
        chain.take(value, offset)
    checkpoint = Checkpoint(
        namespace=log.namespace,
        partition=partition,
        partitions=log.partitions,
        start=head.end,
        end=end,
        barrier_ns=None,
        previous=head.id,
        segments=tuple(chain.unlisted),
    )
    _announce(backend, {partition: [(Kind.RECORD, record_key("checkpoint", partition, head.end))]})
    signed = backend.keys.signer.sign(Domain.CHECKPOINT, encode_checkpoint(checkpoint))
    log.append([Entry(Topic.SEGMENTS, partition, signed.encode())])
    view.sync()
    return 1


def _is_checkpoint_by_unknown_key(backend: Backend, value: bytes) -> bool:
    """One that is whole is no damage: its key may only need to be trusted."""
    with suppress(FormatError):
        known = backend.keys.trust().with_revoked.keys
        return Domain.CHECKPOINT.tags(value) and Envelope.decode(value).key_id not in known
    return False

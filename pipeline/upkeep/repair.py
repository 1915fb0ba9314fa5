"""`repair`. Each step may be cut off, and running it again finishes the rest.

1. Build the views anew, and seal what is open, so that all damage lies behind a checkpoint.
2. Rebuild checkpoints, segments and packs, for as long as that mends any.
3. Check the whole log.
4. With `accept_loss`, sign for what still fails, and remove what is left of it.
"""

import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from pipeline.events.envelope import Domain, Envelope
from pipeline.events.errors import FormatError, TracksealError
from pipeline.events.topics import Topic
from pipeline.late_imports import IMPORT_LOCK
from pipeline.log.interface import Entry
from pipeline.queries.checks import recorded_steps
from pipeline.tracks.checkpoints import (
    Chain,
    Checkpoint,
    Head,
    Kind,
    Repair,
    decode_checkpoint,
    encode_checkpoint,
    encode_repair,
)
from pipeline.tracks.damage import Fault, record_key
from pipeline.tracks.verify import Findings
from pipeline.upkeep.backend import UPKEEP_LOCK, Backend
from pipeline.upkeep.rebuilding import rebuild_checkpoints, rebuild_packs, rebuild_segments
from pipeline.upkeep.removal import IDS_IN_AN_ERASURE, remove_erased
from pipeline.views import alerts
from pipeline.views.files import count_unsound
from pipeline.views.tracks import epochs
from pipeline.views.tracks.damage import known_faults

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
    with IMPORT_LOCK:  # a query shouldn't wait for YAML to load
        from pipeline.views.memory.tables import empty_view

    log, view = backend.log, backend.tracks
    with log.lock(UPKEEP_LOCK):
        repaired = count_unsound(*map(backend.view_path, ("tracks", "memory", "alerts")))
        alerts.empty_view(backend.view_path("alerts"))
        empty_view(backend.view_path("memory"), log)
        view.rebuild()
        repaired += _seal_open(backend)
        repaired += _rebuild(backend)
        repaired += sum(rebuild_packs(backend, partition) for partition in range(log.partitions))
        lost = sum(_adopt(backend, p) for p in range(log.partitions)) if accept_loss else 0
        findings = _check(backend)
        if accept_loss and findings.faults:
            lost += _give_up(backend, findings.faults.values())
            findings = _check(backend)
        remove_erased(backend)
    report = findings.report()
    failed = [f"Segment {v.id[:12]}: {v.reason}" for v in report.verdicts if v.verdict == "failed"]
    problems = [*report.problems, *failed]
    if len(problems) > _PROBLEMS_SHOWN:
        problems[_PROBLEMS_SHOWN:] = [f"{len(problems) - _PROBLEMS_SHOWN:,} more fail."]
    return Repaired(repaired, lost, tuple(problems))


def _seal_open(backend: Backend) -> int:
    """Return in how many partitions that replaced a last checkpoint or segment that failed."""
    log, view = backend.log, backend.tracks
    reader = view.reader(strict=False)
    partitions = {hole.partition for hole in reader.holes}
    doubted = [partition for partition in partitions if view.doubt(partition)]
    starts = log.bounds(Topic.OBSERVATIONS)
    for partition in partitions:
        if view.head(partition).end < starts[partition].end or partition in doubted:
            with suppress(TracksealError):  # the check below says what is wrong
                backend.flush([partition])
    mended = [p for p in doubted if not (view.doubt(p) or known_faults(view.database, p))]
    return len(mended)


def _rebuild(backend: Backend) -> int:
    view, repaired = backend.tracks, 0
    tried: set[bytes] = set()
    while faults := [fault for fault in known_faults(view.database) if fault.key not in tried]:
        missing = defaultdict(set)
        for fault in faults:
            tried.add(fault.key)
            if fault.kind is Kind.CHECKPOINT:
                rebuild_checkpoints(backend, fault.partition, fault.epoch)
            elif fault.kind is Kind.SEGMENT:
                missing[fault.partition, fault.epoch].add(fault.key)
        for (partition, epoch), ids in missing.items():
            rebuild_segments(backend, partition, epoch, ids)
        _announce(backend, {fault.partition: [] for fault in faults})
        left = {fault.key for fault in known_faults(view.database)}
        repaired += len({fault.key for fault in faults} - left)
    return repaired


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
    """Remove the segments of lost checkpoints, which no `forget` could find any more."""
    view, partition = backend.tracks, gap.partition
    after = epochs.checkpoint_at(view.database, partition, gap.epoch.stop)
    assert after is not None
    signed = view.segments.signed_at(partition, after.cursor - 1, after.id)
    listed, offsets = set(decode_checkpoint(signed).segments), []
    span = epochs.records_of(view.database, partition, after)
    for offset, _, value in backend.log.scan(Topic.SEGMENTS, partition, span.start, span.stop):
        if _is_a_strangers(backend, value):
            return False
        with suppress(FormatError):
            if Domain.SEGMENT.tags(value) and Envelope.decode(bytes(value)).id not in listed:
                offsets.append(offset)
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
        if _is_a_strangers(backend, value):
            return 0
        chain.take(value, offset)
    checkpoint = Checkpoint(
        log.namespace, partition, log.partitions, head.end, end, None, head.id, (*chain.unlisted,)
    )
    _announce(backend, {partition: [(Kind.RECORD, record_key("checkpoint", partition, head.end))]})
    signed = backend.keys.signer.sign(Domain.CHECKPOINT, encode_checkpoint(checkpoint))
    log.append([Entry(Topic.SEGMENTS, partition, signed.encode())])
    view.sync()
    return 1


def _is_a_strangers(backend: Backend, value: bytes) -> bool:
    """A whole checkpoint by an unknown key is no damage: its key may only need to be trusted."""
    with suppress(FormatError):
        known = backend.keys.trust().with_revoked.keys
        return Domain.CHECKPOINT.tags(value) and Envelope.decode(value).key_id not in known
    return False

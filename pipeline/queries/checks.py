"""Checking a whole log. Its verdicts rest on the log itself, and it tells the view what fails."""

import time
import warnings
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from pipeline.events.envelope import Domain
from pipeline.events.errors import FormatError, StoreError
from pipeline.events.topics import Topic
from pipeline.events.wire import Damaged
from pipeline.log.interface import Log
from pipeline.log.source import Source
from pipeline.tracks.checkpoints import Kind
from pipeline.tracks.damage import lost_rows, record_key
from pipeline.tracks.packed import decode_pack
from pipeline.tracks.verify import Findings, PartitionCheck
from pipeline.views.tracks.damage import drop_faults_before, note_faults
from pipeline.views.tracks.view import TrackView

_OTHER_TOPICS = (
    Topic.REJECTS,
    Topic.ANNOTATIONS,
    Topic.SITE,
    Topic.MAPS,
    Topic.RULES,
    Topic.ALERTS,
    Topic.DRAFTS,
    Topic.INBOX_GLOBAL,
    Topic.INBOX_TASK_FAMILY,
    Topic.INBOX_TASK_SPECIFIC,
    Topic.DECISIONS,
    Topic.MEMORY,
    Topic.RUNS,
)


def check_steps(log: Log, findings: Findings) -> Iterator[None]:
    """Fill `findings`. It yields after each epoch, so that a caller can pause."""
    for partition in range(log.partitions):
        check = PartitionCheck(
            findings,
            log.namespace,
            partition,
            Source(log, partition).find,
            lambda partition=partition: Source(log, partition).start(),  # type: ignore[misc]
        )
        end = log.bounds(Topic.SEGMENTS)[partition].end
        check.note_removals(log.scan(Topic.SEGMENTS, partition, 0, end))
        yield from check.epochs(log.scan(Topic.SEGMENTS, partition, 0, end), end)
        _check_records(log, partition, check)
        check.note_removals(log.scan(Topic.SEGMENTS, partition, end))


def recorded_steps(view: TrackView, findings: Findings) -> Iterator[None]:
    """The same, and `status` shows each fault from when it is found until a check passes it.

    It first checks the views, and renews those that are damaged.
    """
    with suppress(StoreError, OSError):
        for renewed in view.renew_damaged():
            if renewed:
                warnings.warn(
                    f"The view {renewed.name} was damaged, and is built again from the log. "
                    "Nothing is lost, but answers since the last check may have been wrong.",
                    stacklevel=1,
                )
            yield
    began_ns, noted = time.time_ns(), 0
    for _ in check_steps(view.log, findings):
        if len(findings.faults) > noted:
            with suppress(StoreError):  # a view that fails must not stop a check of the log
                note_faults(view.open(), list(islice(findings.faults.values(), noted, None)))
            noted = len(findings.faults)
        yield
    with suppress(StoreError):
        note_faults(view.open(), [*findings.faults.values(), *findings.chain_faults])
        drop_faults_before(view.open(), began_ns)


def unreadable_packs(log: Log, partition: int, start: int = 0) -> Iterator[int]:
    """The offsets of `packs` from `start` on that hold no pack."""
    end = log.bounds(Topic.PACKS)[partition].end
    for offset, _, value in log.scan(Topic.PACKS, partition, start, end):
        yield from range(start, offset)
        start = offset + 1
        try:
            decode_pack(value)
        except FormatError:
            yield offset
    yield from range(start, end)


def _check_records(log: Log, partition: int, check: PartitionCheck) -> None:
    """The records whose damage no segment's verdict shows."""

    def fail(topic: Topic, offset: int, kind: Kind = Kind.RECORD, epoch: range = range(0)) -> None:
        why = f"Offset {offset} of {topic}/{partition} is damaged."
        check.fail(kind, record_key(topic, partition, offset), why, epoch)

    for offset, _, value in log.scan(Topic.OBSERVATIONS, partition, check.chain.head.end):
        if lost_rows(value):
            fail(Topic.OBSERVATIONS, offset, Kind.SEGMENT, range(offset, offset + 1))
    for offset in unreadable_packs(log, partition):
        fail(Topic.PACKS, offset)
    for offset, value in check.damaged:
        # A damaged segment or checkpoint that is needed shows as a missing one.
        if not (Domain.SEGMENT.tags(value) or Domain.CHECKPOINT.tags(value)):
            fail(Topic.SEGMENTS, offset)
    for topic in _OTHER_TOPICS if partition == 0 else ():
        for record in log.scan(topic, 0):
            if isinstance(record.value, Damaged):
                fail(topic, record.offset)

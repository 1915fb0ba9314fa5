"""The compactor: `observations` in; segments, checkpoints and rejects out.

Its only state is the open epoch, which it can always read again from the last checkpoint.
"""

import os
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from typing import Self

from pipeline.agents.hosting.agent import Agent, Environment
from pipeline.events import limits
from pipeline.events.envelope import Domain, Envelope, Signer, Trust
from pipeline.events.errors import FormatError, StoreError
from pipeline.events.records import Barrier, Slices, decode_record, encode_record
from pipeline.events.rejects import Reject
from pipeline.events.state import EPOCH_OPEN_CHANGES
from pipeline.events.times import SECOND_NS
from pipeline.events.topics import Topic
from pipeline.log.interface import Entry, Log, Record, reject_entries
from pipeline.log.source import Source
from pipeline.tracks.checkpoints import (
    Chain,
    Checkpoint,
    Epoch,
    Erasure,
    Head,
    encode_checkpoint,
    encode_erasure,
)
from pipeline.tracks.damage import lost_rows, record_key
from pipeline.tracks.segment import seal, sign_segment, window_source
from pipeline.tracks.windows import Window, Windows

# A paused worker may wake and write an old checkpoint, so the topic's last needn't be the head.
_CHECKPOINTS_TO_CONFIRM = 3
# Below this, handing a window to another thread costs more than sealing it.
_PARALLEL_ROWS = 2048


class Compactor(Agent):
    """`written` holds records of the open epoch that an earlier run already appended."""

    name = "compactor"
    reads = Topic.OBSERVATIONS

    def __init__(
        self,
        namespace: str,
        partition: int,
        partitions: int,
        signer: Signer,
        head: Head,
        *,
        epoch_s: float = limits.EPOCH_AGE_S,
        written: frozenset[bytes] = frozenset(),
    ) -> None:
        self._namespace = namespace
        self._partition = partition
        self._partitions = partitions
        self._signer = signer
        self._epoch_ns = round(epoch_s * SECOND_NS)
        self._barrier_due_ns: int | None = None
        self._next_offset = head.end
        self._open_epoch(head)
        self._written = written

    @classmethod
    def resume(cls, environment: Environment, partition: int) -> Self:
        log = environment.log
        head, written = _last_checkpoint(log, partition, environment.trust)
        if (later := _signed_again(environment, partition, head, written)) != head:
            head, written = later, frozenset()
        return cls(
            log.namespace,
            partition,
            log.partitions,
            environment.signer,
            head,
            epoch_s=environment.epoch_s,
            written=written,
        )

    @property
    def next_offset(self) -> int:
        return self._next_offset

    @property
    def settled_offset(self) -> int:
        return self._head.end

    @property
    def open_windows(self) -> int:
        return len(self._windows)

    @property
    def open_rows(self) -> int:
        return self._windows.open_rows

    def feed(self, records: Sequence[Record]) -> list[Entry]:
        entries: list[Entry] = []
        for record in records:
            if record.offset != self._next_offset:
                raise StoreError(
                    f"Offset {self.next_offset} of observations partition {self._partition} is "
                    "gone, but was never compacted. Restore the topic, and let only "
                    "`trackseal prune` expire it."
                )
            self._next_offset += 1
            if self._barrier_due_ns is None:
                self._barrier_due_ns = record.appended_ms * 1_000_000 + self._epoch_ns
            barrier = None
            try:
                barrier = self._take(record)
            except FormatError as error:
                entries += self._reject(record, error)
                if lost_rows(record.value):
                    self._damaged.append(record_key(self.reads, self._partition, record.offset))
            if barrier or self._epoch_is_full():
                entries += self._checkpoint(barrier or Barrier())
        return entries + self._sealed()

    def due(self, now_ns: int) -> list[Entry]:
        if self._barrier_due_ns is None:
            return []
        if now_ns < self._barrier_due_ns:
            # Never more than an epoch away, even if the clock has stepped back.
            self._barrier_due_ns = min(self._barrier_due_ns, now_ns + self._epoch_ns)
            return []
        self._barrier_due_ns = now_ns + self._epoch_ns
        return [Entry(Topic.OBSERVATIONS, self._partition, encode_record(Barrier(now_ns)))]

    def _open_epoch(self, head: Head) -> None:
        self._head = head
        self._windows = Windows()
        self._sealing: list[Future[Envelope] | Envelope] = []
        self._ids: list[bytes] = []
        self._damaged: list[bytes] = []
        self._rows = 0
        self._barrier_due_ns = None
        self._written = frozenset()

    def _take(self, record: Record) -> Barrier | None:
        decoded = decode_record(record.value, self._partition, self._partitions)
        if not isinstance(decoded, Slices):
            return decoded if isinstance(decoded, Barrier) else None
        self._rows += len(decoded.rows)
        self._seal(self._windows.add(record.offset, decoded))
        return None

    def _epoch_is_full(self) -> bool:
        return (
            self._windows.open_rows >= limits.EPOCH_OPEN_ROWS
            or self._windows.open_changes >= EPOCH_OPEN_CHANGES
            or self._rows >= limits.EPOCH_ROWS
            or len(self._ids) + len(self._sealing) + self.open_windows >= limits.EPOCH_SEGMENTS
            or self._next_offset - self._head.end >= limits.EPOCH_RECORDS
            or len(self._windows.frames) >= limits.EPOCH_FRAMES
        )

    def _seal(self, windows: list[Window]) -> None:
        for window in windows:
            if window.count >= _PARALLEL_ROWS:
                self._sealing.append(_sealers().submit(self._signed, window))
            else:
                self._sealing.append(self._signed(window))

    def _signed(self, window: Window) -> Envelope:
        segment = seal(*window_source(window, self._namespace, self._partition))
        return sign_segment(self._signer, segment)

    def _sealed(self) -> list[Entry]:
        """The segments under way, in the order their windows closed, whichever finishes first."""
        done = [item if isinstance(item, Envelope) else item.result() for item in self._sealing]
        self._sealing = []
        self._ids += [envelope.id for envelope in done]
        values = [envelope.encode() for envelope in done]
        return [self._output(value) for value in values if value not in self._written]

    def _checkpoint(self, barrier: Barrier) -> list[Entry]:
        self._seal(self._windows.close_all())
        entries = self._sealed()
        checkpoint = Checkpoint(
            namespace=self._namespace,
            partition=self._partition,
            partitions=self._partitions,
            start=self._head.end,
            end=self.next_offset,
            barrier_ns=barrier.t_ns,
            previous=self._head.id,
            segments=(*self._ids, *self._damaged),
        )
        envelope = self._signer.sign(Domain.CHECKPOINT, encode_checkpoint(checkpoint))
        self._open_epoch(Head(envelope.id, checkpoint.end))
        return [*entries, self._output(envelope.encode())]

    def _output(self, value: bytes) -> Entry:
        return Entry(Topic.SEGMENTS, self._partition, value)

    def _reject(self, record: Record, error: FormatError) -> list[Entry]:
        source = f"{Topic.OBSERVATIONS}/{self._partition}"
        # The record stays in the log, so the reject needn't hold a second copy of anyone's data.
        return reject_entries(
            [Reject(reason="record", message=str(error), source=source, line=record.offset)]
        )


@cache
def _sealers() -> ThreadPoolExecutor:
    """The search and the hashing release the GIL, so windows seal side by side."""
    return ThreadPoolExecutor(min(os.cpu_count() or 1, 4), thread_name_prefix="seal")


def _last_checkpoint(log: Log, partition: int, trust: Trust) -> tuple[Head, frozenset[bytes]]:
    """The partition's head, and the segments that were written after it."""
    end = log.bounds(Topic.SEGMENTS)[partition].end
    # Source expires only behind a checkpoint, so a head before its start is not the last.
    expired = log.bounds(Topic.OBSERVATIONS)[partition].start
    reach = 256
    while True:
        chain = Chain(log.namespace, partition, trust, Head())
        linked, written = 0, set()
        for record in log.scan(Topic.SEGMENTS, partition, max(0, end - reach), end):
            if not Domain.CHECKPOINT.tags(record.value):
                written.add(record.value)
            elif isinstance(chain.take(record.value, record.offset), Epoch):
                linked, written = linked + 1, set()
        if (linked >= _CHECKPOINTS_TO_CONFIRM and chain.head.end >= expired) or reach >= end:
            return chain.head, frozenset(written)
        reach *= 4


def _signed_again(
    environment: Environment, partition: int, head: Head, written: frozenset[bytes]
) -> Head:
    """Append the packed epochs after `head`, whose checkpoints are damaged or no longer trusted.

    A pack's copy of its checkpoint must be by a key of ours, if a revoked one, and each segment
    must come out with the id that it lists. Return the new head.
    """
    log, signer, ours = environment.log, environment.signer, environment.trust.with_revoked
    source, erasures = Source(log, partition), None
    for pack in source.packs_from(head.end):
        checkpoint = pack.checkpoint
        if checkpoint.previous != head.id or not ours.counts(pack.signed):
            break
        if (checkpoint.namespace, checkpoint.partition) != (log.namespace, partition):
            break
        if erasures is None:
            erasures = _erasures(log, partition, ours)
        rebuilt = {s.id: s for s in source.rebuild(checkpoint.offsets, checkpoint.segments, [])}
        signed = [sign_segment(signer, s) for s in rebuilt.values()]
        signed.append(signer.sign(Domain.CHECKPOINT, encode_checkpoint(checkpoint)))
        # A stolen key may have signed an erasure, so one counts only if it was carried out.
        if erased := tuple(i for i in checkpoint.segments if i in erasures and i not in rebuilt):
            erasure = replace(erasures[erased[0]], segments=erased)
            signed.append(signer.sign(Domain.ERASURE, encode_erasure(erasure)))
        values = [value for envelope in signed if (value := envelope.encode()) not in written]
        log.append([Entry(Topic.SEGMENTS, partition, value) for value in values])
        head, written = Head(pack.signed.id, checkpoint.end), frozenset()
    return head


def _erasures(log: Log, partition: int, trust: Trust) -> dict[bytes, Erasure]:
    """Each erased segment's erasure."""
    chain, found = Chain(log.namespace, partition, trust, Head()), dict[bytes, Erasure]()
    for offset, _, value in log.scan(Topic.SEGMENTS, partition):
        if Domain.ERASURE.tags(value) and isinstance(taken := chain.take(value, offset), Erasure):
            found |= dict.fromkeys(taken.segments, taken)
    return found

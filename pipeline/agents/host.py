"""Runs the agents of the partitions that a worker holds, on records that Faust hands over.

Faust is trusted for nothing but speed. Around a rebalance it repeats records, skips them, or goes
silent, so each agent resumes from its own output and takes only the offset that it needs next:

1. A lower offset is passed over.
2. For a higher one, the missing range is first read from the log.
3. A partition whose end is ahead while nothing arrives is read from the log too.
4. Output is stored before anything more is fed, and before an offset may be committed.
5. If that fails, or the assignment changes, every agent is dropped and resumes anew.

Two workers may hold a partition for a moment. Both then write the same bytes, which does no harm.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pipeline.agents.agent import Agent, AgentSpec
from pipeline.events.envelope import Signer, Trust
from pipeline.events.errors import StoreError, TracksealError
from pipeline.events.topics import Topic
from pipeline.log.interface import Entry, Log, Record

TICK_S = 1.0
STALL_S = 2.0
WAITING_BYTES = 16 * 2**20
# Steps at least this far apart take records in bulk, and leave the GIL to Faust in between.
_GATHER_S = 0.02
logger = logging.getLogger("trackseal.worker")


class LostRecordsError(TracksealError):
    """The log no longer holds what an agent needs next. Trying again won't help."""

    code = "records_lost"


class Seat(NamedTuple):
    """A partition of a topic that an agent reads."""

    topic: Topic
    partition: int


@dataclass
class Lane:
    """One agent at work. `position` can lead its next offset, past removed records."""

    agent: Agent
    position: int
    end: int = 0
    rescue_until: int = 0
    moved_at: float = 0.0


@dataclass
class Counts:
    """Totals since the worker started."""

    records: int = 0
    record_bytes: int = 0
    recovered: int = 0
    assignments: int = 0
    failures: int = 0
    written: dict[Topic, int] = field(default_factory=lambda: dict.fromkeys(Topic, 0))


class Host:
    """`assign` and `offer` may be called from any thread; `step` from only one.

    `keys` gives the same objects until a key changes, which then takes effect at the next step.
    """

    def __init__(
        self,
        log: Log,
        specs: Sequence[AgentSpec],
        keys: Callable[[], tuple[Signer, Trust]],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.specs = {spec.topic: spec for spec in specs}
        self.counts = Counts()
        self.lanes: dict[Seat, Lane] = {}
        self.settled: dict[Seat, int] = {}
        self.seats: frozenset[Seat] | None = None
        self.working_at = clock()
        self._log = log
        self._keys = keys
        self._signer, self._trust = keys()
        self._clock = clock
        self._ticked_at = -TICK_S
        self._changed = threading.Condition()
        self._reassigned = False
        self._offered: dict[Seat, list[Record]] = {}
        self._offered_bytes = 0

    def assign(self, seats: Iterable[Seat] | None) -> None:
        """Name the partitions that this worker holds: None while its group rebalances."""
        with self._changed:
            self.seats = None if seats is None else frozenset(seats)
            self.counts.assignments += seats is not None
            self._reassigned = True
            self._offered, self._offered_bytes = {}, 0
            self._changed.notify()

    @property
    def full(self) -> bool:
        """Enough is waiting: offer no more for now."""
        return self._offered_bytes >= WAITING_BYTES

    def offer(self, seat: Seat, record: Record) -> None:
        with self._changed:
            self._offered.setdefault(seat, []).append(record)
            self._offered_bytes += len(record.value) + 256
            self._changed.notify()

    def run(self, stopping: threading.Event) -> None:
        """Work until `stopping` is set, riding out the times when the log can't be reached."""
        while not stopping.is_set():
            started = self._clock()
            try:
                self.step(wait_s=0.2)
                stopping.wait(started + _GATHER_S - self._clock())
            except StoreError as error:
                if stopping.is_set():
                    return
                self.counts.failures += 1
                logger.warning("%s Resuming from the last checkpoints.", error)
                stopping.wait(TICK_S)

    def step(self, wait_s: float = 0.0) -> None:
        """Feed what has been offered, or is overdue, and store the output."""
        with self._changed:
            behind = any(lane.position < lane.rescue_until for lane in self.lanes.values())
            if not (self._offered or self._reassigned or behind):
                self._changed.wait(wait_s)
            offered, self._offered, self._offered_bytes = self._offered, {}, 0
            seats = self.seats or frozenset()
            if self._reassigned:
                self._reassigned, self.lanes, self.settled = False, {}, {}
        try:
            self._work(seats, offered)
        except BaseException:
            self.lanes, self.settled = {}, {}
            raise
        self.settled = {seat: lane.agent.settled_offset for seat, lane in self.lanes.items()}
        self.working_at = self._clock()

    def _work(self, seats: frozenset[Seat], offered: dict[Seat, list[Record]]) -> None:
        signer, trust = self._keys()
        if signer is not self._signer or trust is not self._trust:
            logger.info("The keys have changed. Signing with key %s.", signer.key_id.hex())
            self._signer, self._trust, self.lanes = signer, trust, {}
        output: list[Entry] = []
        for seat in sorted(seats):
            if self._reassigned:
                return
            lane = self.lanes.get(seat) or self._resume(seat)
            if lane.position < lane.rescue_until:
                self._recover(seat, lane, lane.rescue_until)
            output += self._take(seat, lane, offered.get(seat, ()))
        self._store(output)
        if self._clock() - self._ticked_at >= TICK_S and not self._reassigned:
            self._tick()

    def _resume(self, seat: Seat) -> Lane:
        agent = self.specs[seat.topic].resume(self._log, seat.partition, self._signer, self._trust)
        if agent.next_offset > (end := self._log.bounds(seat.topic)[seat.partition].end):
            raise LostRecordsError(
                f"Partition {seat.partition} of {self._log.namespace}.{seat.topic} ends at offset "
                f"{end}, but was processed up to {agent.next_offset}: the topic was cut short or "
                "made again. Restore it with its offsets, or use a new namespace."
            )
        lane = Lane(agent, agent.next_offset, moved_at=self._clock())
        self.lanes = self.lanes | {seat: lane}  # replaced whole, since metrics read it
        return lane

    def _take(self, seat: Seat, lane: Lane, records: Sequence[Record]) -> list[Entry]:
        run: list[Record] = []
        for record in records:
            if record.offset > lane.position + len(run):
                self._store(self._feed(lane, run))
                run = []
                while lane.position < record.offset:
                    if self._reassigned:
                        return []
                    self._recover(seat, lane, record.offset)
            if record.offset == lane.position + len(run):
                run.append(record)
        return self._feed(lane, run)

    def _recover(self, seat: Seat, lane: Lane, stop: int) -> None:
        """Feed the next records below `stop` straight from the log."""
        records = self._log.read(seat.topic, seat.partition, lane.position, stop)
        if seat.topic.expires and (not records or records[0].offset > lane.position):
            start = self._log.bounds(seat.topic)[seat.partition].start
            if start > lane.position:
                self._lost(seat, lane, start)
            raise StoreError("Kafka lists records that it doesn't deliver.")
        self.counts.recovered += len(records)
        self._store(self._feed(lane, records))
        if not records:
            lane.position = stop
        self.working_at = self._clock()

    def _lost(self, seat: Seat, lane: Lane, start: int) -> None:
        spec = self.specs[seat.topic]
        if spec.resume(self._log, seat.partition, self._signer, self._trust).next_offset >= start:
            # We were paused, and meanwhile those records were processed and then expired.
            raise StoreError(f"Another worker has gone ahead in partition {seat.partition}.")
        raise LostRecordsError(
            f"Partition {seat.partition} of {self._log.namespace}.{seat.topic} starts at offset "
            f"{start}, but the {spec.name} needs offset {lane.position}: records were deleted "
            "before they were processed, or the keys that signed the earlier work are not trusted "
            "here. Trust those keys, restore the topic from a backup, or use a new namespace."
        )

    def _feed(self, lane: Lane, records: Sequence[Record]) -> list[Entry]:
        if not records:
            return []
        output = lane.agent.feed(records)
        lane.position, lane.moved_at = records[-1].offset + 1, self._clock()
        self.counts.records += len(records)
        self.counts.record_bytes += sum(len(record.value) for record in records)
        return output

    def _store(self, output: Sequence[Entry]) -> None:
        if output:
            self._log.append(output)
            for entry in output:
                self.counts.written[entry.topic] += 1

    def _tick(self) -> None:
        now = self._ticked_at = self._clock()
        bounds = {topic: self._log.bounds(topic) for topic in {seat.topic for seat in self.lanes}}
        due = []
        for seat, lane in self.lanes.items():
            if lane.position >= lane.end:
                lane.moved_at = now  # it had nothing to do, so it hasn't stalled
            lane.end = bounds[seat.topic][seat.partition].end
            if lane.end < lane.position:
                raise StoreError(f"Partition {seat.partition} of {seat.topic} has shrunk.")
            if now - lane.moved_at >= STALL_S:
                lane.rescue_until = lane.end
            due += lane.agent.due(time.time_ns())
        self._store(due)

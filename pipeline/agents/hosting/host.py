"""Runs the agents of the partitions that a worker holds, on records that Faust hands over.

Around a rebalance Faust repeats records, skips them, or delivers nothing. So each task resumes from
its own output, and takes only the offset that it needs next:

1. A lower offset is passed over.
2. For a higher one, the missing range is first read from the log.
3. A partition whose end is ahead while nothing arrives is read from the log too.
4. Output is stored before anything more is fed, and before an offset may be committed.
5. If that fails, or the assignment changes, every task is dropped and resumes anew.
6. If an agent raises, its task alone is dropped, and resumes after a pause.

Two workers may hold a partition for a moment. Both then write the same bytes, which does no harm.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from pipeline.agents.hosting.agent import Agent, Environment, Task
from pipeline.events.errors import StoreError, TracksealError
from pipeline.events.topics import Topic
from pipeline.log.interface import Entry, Record

TICK_S = 1.0
STALL_S = 2.0
RETRY_S = 30.0
# A deposed leader that doesn't know it yet gives an old end, though not for this long.
STALE_END_S = 30.0
WAITING_BYTES = 16 * 2**20
BACKLOG_RECORDS = 500
CATCH_UP_S = 60.0
# Steps at least this far apart take records in bulk, and leave the GIL to Faust in between.
_GATHER_S = 0.02

TopicPartition = tuple[Topic, int]

logger = logging.getLogger("trackseal.worker")


class LostRecordsError(TracksealError):
    """The log no longer holds what an agent needs next. Trying again won't help."""

    code = "records_lost"


@dataclass
class TaskState:
    """`position` is the next offset to read: past removed records, it leads the agent's own."""

    agent: Agent
    partition: int
    position: int
    moved_at: float
    end: int = 0
    recover_until: int = 0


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
    """`add`, `assign` and `offer` may be called from any thread; `step` from only one.

    `settled` holds the offsets that may be committed, and `failed` when each failed task is next
    tried. The public dicts are replaced and never changed, since other threads read them.
    """

    def __init__(
        self, environment: Callable[[], Environment], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.counts = Counts()
        self.tasks: dict[Task, TaskState] = {}
        self.failed: dict[Task, float] = {}
        self.settled: dict[TopicPartition, int] = {}
        self.assigned: frozenset[TopicPartition] | None = None
        self.working_at = clock()
        self._agents: dict[str, type[Agent]] = {}
        self._needs: dict[str, bool] = {}
        self._short_at: dict[Task, float] = {}
        self._current_environment = environment
        self._environment = environment()
        self._log = self._environment.log
        self._clock = clock
        self._ticked_at = self._asked_at = -TICK_S
        self._behind_since: float | None = None
        self._changed = threading.Condition()
        self._reassigned = False
        self._offered: dict[Task, list[Record]] = {}
        self._offered_bytes = 0

    def add(self, agent: type[Agent]) -> None:
        """Run `agent` on every assigned partition of its topic, beside any other that reads it."""
        with self._changed:
            if self._agents.setdefault(agent.name, agent) is not agent:
                raise ValueError(f"Two agents are named {agent.name}.")

    def assign(self, partitions: Iterable[TopicPartition] | None) -> None:
        """Name the partitions that this worker holds: None while its group rebalances."""
        with self._changed:
            self.assigned = None if partitions is None else frozenset(partitions)
            self.counts.assignments += partitions is not None
            self._reassigned = True
            self._offered, self._offered_bytes = {}, 0
            self._changed.notify()

    @property
    def full(self) -> bool:
        """Enough is waiting: offer no more for now."""
        return self._offered_bytes >= WAITING_BYTES

    @property
    def is_catching_up(self) -> bool:
        """Other work should wait for a backlog, though not for one that lasts."""
        since = self._behind_since
        return since is not None and self._clock() < since + CATCH_UP_S

    def needs(self, agent: str) -> bool:
        """False while the agent has nothing to do. It reads what it missed from the log."""
        return self._needs.get(agent, True)

    def offer(self, task: Task, record: Record) -> None:
        if not self.needs(task.agent):
            return
        with self._changed:
            if not self._offered:
                self._changed.notify()
            self._offered.setdefault(task, []).append(record)
            self._offered_bytes += len(record.value) + 256

    def run(self, stopping: threading.Event) -> None:
        """Work until `stopping` is set, and keep trying while the log can't be reached."""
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
            behind = any(state.position < state.recover_until for state in self.tasks.values())
            if not (self._offered or self._reassigned or behind):
                self._changed.wait(wait_s)
            offered, self._offered, self._offered_bytes = self._offered, {}, 0
            if self._reassigned:
                self._reassigned, self.tasks, self.failed, self.settled = False, {}, {}, {}
                self._short_at = {}
            agents, assigned = list(self._agents.values()), sorted(self.assigned or ())
        try:
            agents = self._needed(agents) if assigned else []
            readers = {
                (topic, partition): [Task(a.name, partition) for a in agents if a.reads == topic]
                for topic, partition in assigned
            }
            self._work([task for tasks in readers.values() for task in tasks], offered)
        except BaseException:
            self.tasks, self.settled = {}, {}
            raise
        self.settled = {
            place: min(self.tasks[task].agent.settled_offset for task in tasks)
            for place, tasks in readers.items()
            if tasks and all(task in self.tasks for task in tasks)
        }
        self.working_at = self._clock()

    def _needed(self, agents: list[type[Agent]]) -> list[type[Agent]]:
        """An agent that isn't needed yet is asked again each second."""
        due = self._clock() - self._asked_at >= TICK_S
        for agent in agents:
            if agent.name not in self._needs or (due and not self._needs[agent.name]):
                self._needs = self._needs | {agent.name: agent.is_needed(self._log)}
                self._asked_at = self._clock()
        return [agent for agent in agents if self._needs[agent.name]]

    def _work(self, tasks: list[Task], offered: dict[Task, list[Record]]) -> None:
        if (environment := self._current_environment()) != self._environment:
            key = environment.signer.key_id.hex()
            logger.info("The keys have changed. Signing with key %s.", key)
            self._environment, self.tasks = environment, {}
        output: list[Entry] = []
        for task in tasks:
            if self._reassigned:
                return
            if task in self.failed and self._clock() < self.failed[task]:
                continue
            try:
                output += self._advance(task, offered.get(task, ()))
            except (StoreError, LostRecordsError):
                raise
            except Exception as error:
                self._fail(task, error)
        self._store(output)
        if self._clock() - self._ticked_at >= TICK_S and not self._reassigned:
            self._tick()

    def _advance(self, task: Task, records: Sequence[Record]) -> list[Entry]:
        state = self.tasks.get(task) or self._resume(task)
        if state.position < state.recover_until:
            self._recover(state, state.recover_until)
        output = self._take(state, records)
        if task in self.failed and state.position >= state.end:
            self.failed = {other: at for other, at in self.failed.items() if other != task}
        return output

    def _fail(self, task: Task, error: Exception) -> None:
        # Its message may name a track, and logs never do.
        kind = type(error).__name__
        logger.error("The %s failed on partition %d (%s). The others go on.", *task, kind)
        self.tasks = {other: state for other, state in self.tasks.items() if other != task}
        self.failed = self.failed | {task: self._clock() + RETRY_S}

    def _resume(self, task: Task) -> TaskState:
        agent = self._agents[task.agent].resume(self._environment, task.partition)
        if agent.next_offset > (end := self._log.bounds(agent.reads)[task.partition].end):
            if self._clock() < self._short_at.setdefault(task, self._clock()) + STALE_END_S:
                raise StoreError(f"Partition {task.partition} of {agent.reads} seems cut short.")
            raise LostRecordsError(
                f"Partition {task.partition} of {self._log.namespace}.{agent.reads} ends at offset "
                f"{end}, but was processed up to {agent.next_offset}: the topic was cut short or "
                "made again. Restore it with its offsets, or use a new namespace."
            )
        self._short_at.pop(task, None)
        state = TaskState(agent, task.partition, agent.next_offset, self._clock())
        if task in self.failed:
            state.end = state.recover_until = end  # Faust won't deliver those records again
        self.tasks = self.tasks | {task: state}
        return state

    def _take(self, state: TaskState, records: Sequence[Record]) -> list[Entry]:
        run: list[Record] = []
        for record in records:
            if record.offset > state.position + len(run):
                self._store(self._feed(state, run))
                run = []
                while state.position < record.offset:
                    if self._reassigned:
                        return []
                    self._recover(state, record.offset)
            if record.offset == state.position + len(run):
                run.append(record)
        return self._feed(state, run)

    def _recover(self, state: TaskState, stop: int) -> None:
        """Feed the next records below `stop` straight from the log."""
        topic = state.agent.reads
        records = self._log.read(topic, state.partition, state.position, stop)
        if topic.expires and (not records or records[0].offset > state.position):
            start = self._log.bounds(topic)[state.partition].start
            if start > state.position:
                raise self._lost(state, start)
            raise StoreError("Kafka lists records that it doesn't deliver.")
        if not records and self._log.bounds(topic)[state.partition].end < stop:
            raise StoreError("Kafka delivers records that it doesn't list.")
        self.counts.recovered += len(records)
        self._store(self._feed(state, records))
        if not records:
            state.position = stop
        self.working_at = self._clock()

    def _lost(self, state: TaskState, start: int) -> TracksealError:
        agent, partition = state.agent, state.partition
        if agent.resume(self._environment, partition).next_offset >= start:
            # We were paused, and meanwhile those records were processed and then expired.
            return StoreError(f"Another worker has gone ahead in partition {partition}.")
        return LostRecordsError(
            f"Partition {partition} of {self._log.namespace}.{agent.reads} starts at offset "
            f"{start}, but the {agent.name} needs offset {state.position}: records were deleted "
            "before they were processed, or the keys that signed the earlier work are not trusted "
            "here. Trust those keys, restore the topic from a backup, or use a new namespace."
        )

    def _feed(self, state: TaskState, records: Sequence[Record]) -> list[Entry]:
        if not records:
            return []
        output = state.agent.feed(records)
        state.position, state.moved_at = records[-1].offset + 1, self._clock()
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
        topics = {state.agent.reads for state in self.tasks.values()}
        bounds = {topic: self._log.bounds(topic) for topic in topics}
        due = []
        for state in self.tasks.values():
            if state.position >= state.end:
                state.moved_at = now  # it had nothing to do, so it hasn't stalled
            state.end = bounds[state.agent.reads][state.partition].end
            if state.end < state.position:
                raise StoreError(f"Partition {state.partition} of {state.agent.reads} has shrunk.")
            if now - state.moved_at >= STALL_S:
                state.recover_until = state.end
            due += state.agent.due(time.time_ns())
        if sum(state.end - state.position for state in self.tasks.values()) < BACKLOG_RECORDS:
            self._behind_since = None
        elif self._behind_since is None:
            self._behind_since = now
        self._store(due)

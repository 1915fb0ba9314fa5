"""The embedded host: a thread runs the agents, in one process of the machine at a time."""

import fcntl
import logging
import os
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from pipeline.agents.hosting.agent import Agent, Environment, Task
from pipeline.events.errors import StoreError, TracksealError

_POLL_S = 0.05
_TICK_S = 1.0
_RETRY_S = 1.0
_STALL_S = 60.0

_logger = logging.getLogger(__name__)


class Runner:
    """Feeds agents straight from the log. `failures` holds why each stuck task last failed."""

    def __init__(self, environment: Environment, agents: Sequence[type[Agent]]) -> None:
        self.environment = environment
        self.failures: dict[Task, Exception] = {}
        self._kinds = agents
        self._agents: dict[Task, Agent] = {}
        self._retry_at: dict[Task, float] = {}

    def step(self) -> bool:
        """Feed each task some of what waits for it. Return whether any was fed."""
        moved = False
        for kind in (kind for kind in self._kinds if kind.is_needed(self.environment.log)):
            for partition, (_, end) in enumerate(self.environment.log.bounds(kind.reads)):
                task = Task(kind.name, partition)
                if not end or (task in self.failures and time.monotonic() < self._retry_at[task]):
                    continue
                try:
                    moved |= self._feed(kind, task, end)
                    self.failures.pop(task, None)
                except Exception as error:
                    self._fail(task, error)
        return moved

    def tick(self, now_ns: int) -> None:
        """Append what the clock calls for."""
        due = [entry for agent in self._agents.values() for entry in agent.due(now_ns)]
        self.environment.log.append(due)

    def _feed(self, kind: type[Agent], task: Task, end: int) -> bool:
        log, agent = self.environment.log, self._agents.get(task)
        if agent is None or agent.next_offset > end:
            agent = self._agents[task] = kind.resume(self.environment, task.partition)
        if behind := agent.next_offset < end:
            if not (records := log.read(kind.reads, task.partition, agent.next_offset, end)):
                raise StoreError(
                    f"Offsets {agent.next_offset} to {end - 1} of {kind.reads} partition "
                    f"{task.partition} are gone, but were never processed. "
                    "Restore the log from a backup."
                )
            log.append(agent.feed(records))
        if agent.next_offset >= end:
            agent.save(self.environment)
        return behind

    def _fail(self, task: Task, error: Exception) -> None:
        if str(error) != str(self.failures.get(task)):
            known = isinstance(error, TracksealError)
            _logger.info("The %s stopped: %s", task.agent, error, exc_info=not known)
        self._agents.pop(task, None)  # it may be ahead of what the log holds
        self._retry_at[task] = time.monotonic() + _RETRY_S
        self.failures[task] = error


class Agents:
    """The agents as a client sees them. On Kafka, workers run them: this only waits."""

    _remedy = "Start `trackseal worker` with the same broker, namespace and key."

    @contextmanager
    def running(self) -> Iterator[None]:
        """Make sure that the agents run while the block lasts."""
        yield

    def failure(self, tasks: Collection[Task] | None = None) -> Exception | None:
        """Why any of `tasks`, or any task at all, is stuck in this process."""
        return None

    def wait(
        self,
        tasks: Collection[Task],
        done: Callable[[], bool],
        what: str,
        progress: Callable[[], object],
    ) -> None:
        """Return once `done()`. Raise if a task fails, or `progress()` stays the same too long."""
        with self.running():
            seen, deadline, pause_s = None, 0.0, 0.002
            while not done():
                if error := self.failure(tasks):
                    raise error
                if (now := (progress(), self._activity())) != seen:
                    seen, deadline = now, time.monotonic() + _STALL_S
                elif time.monotonic() > deadline:
                    raise StoreError(
                        f"Waited {_STALL_S:g} s for {what}. What was written is safe in the log. "
                        f"{self._remedy}"
                    )
                time.sleep(pause_s)
                pause_s = min(pause_s * 1.5, 0.02)

    def catch_up(self, name: str) -> None:
        """Feed one agent all that waits for it, unless the agents run somewhere anyway."""

    def close(self) -> None:
        """Stop the agents of this process."""

    def _activity(self) -> object:
        return None


class LocalAgents(Agents):
    """Runs the agents in a thread while any block needs them, and keeps trying after a failure.

    A lock file chooses one process. Two would write the same bytes, and do all the work twice.
    """

    _remedy = "Another process holds this store's agents and may be stuck: restart it."

    def __init__(
        self,
        agents: Callable[[], Sequence[type[Agent]]],
        environment: Callable[[], Environment],
        lock_path: Path,
    ) -> None:
        self._agents = agents
        self._environment = environment
        self._lock_path = lock_path
        self._id = os.urandom(8)
        self._runner: Runner | None = None
        self._error: Exception | None = None
        self._steps = 0
        self._working = False
        self._users = 0
        self._users_lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._wake, self._stopping = threading.Event(), threading.Event()

    @contextmanager
    def running(self) -> Iterator[None]:
        with self._users_lock:
            if self._thread is None:
                self._start()
            self._users += 1
        self._wake.set()
        try:
            yield
        finally:
            with self._users_lock:
                self._users -= 1
                if not self._users:
                    self._stop()

    def failure(self, tasks: Collection[Task] | None = None) -> Exception | None:
        failures = self._runner.failures.copy() if self._runner else {}
        wanted = (error for task, error in failures.items() if tasks is None or task in tasks)
        return self._error or next(wanted, None)

    def catch_up(self, name: str) -> None:
        with self._lock_path.open("a+b", buffering=0) as lock, suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            lock.truncate(0)  # so that agents of an earlier turn resume anew
            runner = Runner(self._environment(), [a for a in self._agents() if a.name == name])
            while runner.step():
                pass
            for error in runner.failures.values():
                raise error

    def close(self) -> None:
        with self._users_lock:
            self._stop()

    def _activity(self) -> object:
        # One step may be long: the first compiles the kernels.
        return time.monotonic() if self._working else self._steps

    def _start(self) -> None:
        self._environment()  # makes the signing key, so that the views open with it trusted
        self._stopping.clear()
        lock = self._lock_path.open("a+b", buffering=0)
        self._thread = threading.Thread(target=self._run, args=[lock], name="agents", daemon=True)
        self._thread.start()

    def _stop(self) -> None:
        if self._thread:
            self._stopping.set()
            self._wake.set()
            self._thread.join()
            self._thread = self._error = None
            if self._runner:
                self._runner.failures.clear()

    def _run(self, lock: BinaryIO) -> None:
        with lock:
            while not self._stopping.is_set():
                try:
                    self._claim(lock)
                    self._work()
                except BlockingIOError:
                    self._stopping.wait(_POLL_S)
                except Exception as error:
                    self._error, self._runner = error, None
                    self._stopping.wait(_RETRY_S)

    def _claim(self, lock: BinaryIO) -> None:
        """Take the lock. The agents of our last turn still serve if nobody has had one since."""
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.pread(lock.fileno(), 16, 0) != self._id:
            self._runner = None
            lock.truncate(0)
            with suppress(OSError):  # a full disk costs only a resume at the next turn
                lock.write(self._id)

    def _work(self) -> None:
        tick_at = time.monotonic() + _TICK_S
        while not self._stopping.is_set():
            environment = self._environment()
            if self._runner is None or self._runner.environment != environment:
                self._runner = Runner(environment, self._agents())
            self._wake.clear()
            self._working = True
            try:
                moved = self._runner.step()
            finally:
                self._working = False
            if time.monotonic() >= tick_at:
                self._runner.tick(time.time_ns())
                tick_at = time.monotonic() + _TICK_S
            self._error = None
            self._steps += moved
            if not moved:
                self._wake.wait(_POLL_S)

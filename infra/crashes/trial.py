"""One seeded run: start workers under load, inflict faults, let things settle, and audit."""

import random
import signal
import subprocess
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from infra.crashes.audit import audit
from infra.crashes.traffic import Traffic
from infra.launchers import Broker
from infra.workers import Worker
from pipeline.api.admin import Admin
from pipeline.api.settings import Settings
from pipeline.api.wiring import Wiring
from pipeline.events.records import Barrier, encode_record
from pipeline.events.topics import Topic
from pipeline.log.interface import Entry

_PARTITIONS = 4
_PATIENCE_S = 120
_PAUSE_S = 8  # longer than a worker's session, so that others take over while it sleeps


class Fault(StrEnum):
    KILL = "kill"
    TIMED_KILL = "timed-kill"
    JOIN = "join"
    LEAVE = "leave"
    PAUSE = "pause"
    BROKER_RESTART = "broker-restart"


@dataclass(frozen=True)
class Plan:
    """With `early`, the first fault strikes as the group forms, before any checkpoint or commit."""

    seed: int
    faults: Sequence[Fault]
    early: bool
    workers: int = 2

    @classmethod
    def of(cls, seed: int) -> "Plan":
        chance = random.Random(seed)
        faults = chance.choices(list(Fault), k=3)
        early = chance.random() < 0.5
        if early and faults[0] is Fault.TIMED_KILL:
            faults[0] = Fault.KILL
        return cls(seed, faults, early, chance.choice([2, 3]))


@dataclass
class Outcome:
    """`resumed_s` runs from each timed kill until every partition has made a new checkpoint.

    `restarts` counts workers that gave up by themselves, and `repeats` records written twice.
    """

    observations: int = 0
    restarts: int = 0
    repeats: int = 0
    resumed_s: list[float] = field(default_factory=list)
    breaches: list[str] = field(default_factory=list)


class Trial:
    def __init__(self, broker: Broker, folder: Path, plan: Plan) -> None:
        self._broker, self._folder, self._plan = broker, folder, plan
        self._chance = random.Random(plan.seed)
        self._settings = Settings(
            store=folder / "store",
            broker=broker.address,
            namespace=f"crash-{plan.seed}-{uuid.uuid4().hex[:6]}",
            partitions=_PARTITIONS,
        )
        self._wiring = Wiring(self._settings)
        self._store = Admin(self._wiring)
        self._started: list[Worker] = []
        self._workers: list[Worker] = []
        self._outcome = Outcome()

    def run(self) -> Outcome:
        wiring, outcome = self._wiring, self._outcome
        signer = wiring.keys.signer
        traffic = Traffic(wiring.log, self._plan.seed)
        try:
            traffic.start(backlog=40)
            self._inflict_all()
            traffic.stop()
            self._checkpoint()
            self._end_workers()
            scratch = self._folder / "fold.db"
            outcome.breaches += audit(wiring.log, signer, traffic.acknowledged, scratch)
            report = self._store.verify(require="verified")
            if not report.passed:
                outcome.breaches.append(f"verify fails: {report}")
            outcome.observations = sum(len(r) for p in traffic.acknowledged.values() for r in p)
            outcome.repeats = self._repeats()
        except (TimeoutError, subprocess.TimeoutExpired) as error:
            outcome.breaches.append(str(error))
        finally:
            self._end_workers()
            traffic.stop()
            self._store.close()
        return outcome

    def _inflict_all(self) -> None:
        for _ in range(self._plan.workers):
            self._start_worker()
        self._await(lambda: any(worker.joined() for worker in self._workers), "an assignment")
        if not self._plan.early:
            self._checkpoint()
        for fault in self._plan.faults:
            getattr(self, f"_{fault.name.lower()}")()
            self._wait(self._chance.uniform(0, 3))

    def _kill(self) -> None:
        self._take_victim().end()
        self._start_worker()

    def _timed_kill(self) -> None:
        self._await(lambda: all(worker.joined() for worker in self._workers), "a whole group")
        self._checkpoint()
        self._wait(self._chance.uniform(0, 1))
        killed = time.monotonic()
        self._kill()
        self._checkpoint()
        self._outcome.resumed_s.append(round(time.monotonic() - killed, 2))

    def _join(self) -> None:
        if len(self._workers) == 3:
            self._leave()
        else:
            self._start_worker()

    def _leave(self) -> None:
        self._await(lambda: any(worker.joined() for worker in self._workers), "an assignment")
        leaving = self._take_victim()
        leaving.terminate()
        if len(self._workers) < 3:
            self._start_worker()
        if (code := leaving.wait(30)) and "lost its place" not in leaving.output():
            self._outcome.breaches.append(f"A worker answered SIGTERM with exit code {code}.")

    def _pause(self) -> None:
        sleeper = self._take_victim()
        sleeper.send_signal(signal.SIGSTOP)
        self._wait(_PAUSE_S + self._chance.uniform(0, 2))
        sleeper.send_signal(signal.SIGCONT)
        self._workers.append(sleeper)

    def _broker_restart(self) -> None:
        self._broker.kill()
        self._broker.start()

    def _take_victim(self) -> Worker:
        victim = self._chance.choice([w for w in self._workers if w.joined()] or self._workers)
        self._workers.remove(victim)
        return victim

    def _start_worker(self) -> None:
        output = self._folder / f"worker-{len(self._started)}.out"
        # The workers' own timer writes barriers, but not before an early fault has struck.
        env = {"TRACKSEAL_EPOCH_S": "12" if self._plan.early else "2"}
        settings = self._settings
        worker = Worker(self._broker.address, settings.namespace, settings.store, output, env=env)
        self._started.append(worker)
        self._workers.append(worker)

    def _end_workers(self) -> None:
        for worker in self._started:
            worker.end()

    def _checkpoint(self) -> None:
        """Wait until the workers have sealed all that the log holds now."""
        barrier, view = encode_record(Barrier(time.time_ns())), self._wiring.tracks
        entries = [Entry(Topic.OBSERVATIONS, p, barrier) for p in range(_PARTITIONS)]
        offsets = self._wiring.log.append(entries)

        def sealed() -> bool:
            view.sync()
            return all(view.head(p).end > offset for p, offset in enumerate(offsets))

        self._await(sealed, "checkpoints")

    def _wait(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        self._await(lambda: time.monotonic() >= until, "time to pass")

    def _await(self, done: Callable[[], bool], what: str) -> None:
        """Meanwhile, restart workers that exit, as a service manager would."""
        deadline = time.monotonic() + _PATIENCE_S
        while not done():
            if time.monotonic() > deadline:
                raise TimeoutError(f"Waited {_PATIENCE_S} s for {what}.")
            for worker in [worker for worker in self._workers if worker.poll() is not None]:
                if "Traceback" in worker.output():
                    self._outcome.breaches.append(f"A worker crashed: {worker.output()[-500:]}")
                self._workers.remove(worker)
                self._outcome.restarts += 1
                self._start_worker()
            time.sleep(0.05)

    def _repeats(self) -> int:
        log = self._wiring.log
        values = [r.value for p in range(_PARTITIONS) for r in log.scan(Topic.SEGMENTS, p)]
        return len(values) - len(set(values))

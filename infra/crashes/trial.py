"""One seeded run: start workers under load, inflict faults, let things settle, and audit."""

import random
import signal
import subprocess
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from infra.cluster import Cluster
from infra.crashes import audit, upkeep
from infra.crashes.traffic import Traffic
from infra.crashes.upkeep import Command, Interrupted
from infra.crashes.users import Users, add_rules, write_track
from infra.launchers import Broker
from infra.workers import Worker
from pipeline.agents.merger import Merger
from pipeline.agents.router import Router
from pipeline.api.admin import Admin
from pipeline.api.settings import Settings
from pipeline.api.wiring import Wiring
from pipeline.events.errors import StoreError, TracksealError
from pipeline.events.records import Barrier, encode_record
from pipeline.events.topics import Topic, topic_name
from pipeline.log.interface import Entry

_PARTITIONS = 4
_PATIENCE_S = 120
_PAUSE_S = 8  # longer than a worker's session, so that others take over while it sleeps
_STRUCK_TOPICS = (
    Topic.OBSERVATIONS,
    Topic.SEGMENTS,
    Topic.ANNOTATIONS,
    Topic.DECISIONS,
    Topic.LOCKS,
)


class Fault(StrEnum):
    KILL = "kill"
    TIMED_KILL = "timed-kill"
    JOIN = "join"
    LEAVE = "leave"
    PAUSE = "pause"
    BROKER_RESTART = "broker-restart"
    LEADER_KILL = "leader-kill"
    LEADER_FREEZE = "leader-freeze"
    CUT = "cut"


_OF_LEADERS = (Fault.LEADER_KILL, Fault.LEADER_FREEZE)
_ON_ONE_BROKER = [fault for fault in Fault if fault not in (*_OF_LEADERS, Fault.CUT)]


@dataclass(frozen=True)
class Plan:
    """With `early`, the first fault strikes as the group forms, before any checkpoint or commit.

    Beside the faults, the command `upkeep` is killed and run again.
    """

    seed: int
    faults: Sequence[Fault]
    early: bool
    workers: int = 2
    upkeep: Command | None = None

    @classmethod
    def of(cls, seed: int, brokers: int = 1) -> "Plan":
        chance = random.Random(seed)
        faults: list[Fault] = chance.choices(_ON_ONE_BROKER, k=3)
        if brokers > 1:
            of_worker = chance.choice([Fault.KILL, Fault.JOIN, Fault.LEAVE])
            faults = chance.sample([chance.choice(_OF_LEADERS), Fault.CUT, of_worker], 3)
        early = chance.random() < 0.5
        if early and faults[0] is Fault.TIMED_KILL:
            faults[0] = Fault.KILL
        return cls(seed, faults, early, chance.choice([2, 3]), list(Command)[seed % len(Command)])


@dataclass
class Outcome:
    """`resumed_s` runs from each timed kill until every partition has made a new checkpoint.

    `restarts` counts workers that gave up by themselves, and `repeats` records written twice.
    `folded` counts the partitions that were compared with an offline fold.
    """

    observations: int = 0
    alerts: int = 0
    decisions: int = 0
    erasures: int = 0
    queries: int = 0
    failed_queries: int = 0
    slowest_query_s: float = 0.0
    upkeep_killed: bool = False
    folded: int = 0
    restarts: int = 0
    repeats: int = 0
    resumed_s: list[float] = field(default_factory=list)
    took_s: int = 0
    breaches: list[str] = field(default_factory=list)


class Trial:
    def __init__(self, kafka: Broker | Cluster, folder: Path, plan: Plan) -> None:
        self._kafka, self._folder, self._plan = kafka, folder, plan
        self._chance = random.Random(plan.seed)
        self._namespace = f"crash-{plan.seed}-{uuid.uuid4().hex[:6]}"
        self._resources = ExitStack()
        self._store = self._open("store", None)
        self._wiring = self._store._wiring
        self._started: list[Worker] = []
        self._workers: list[Worker] = []
        self._proxied: list[Worker] = []
        self._outcome = Outcome()

    def run(self) -> Outcome:
        outcome, began = self._outcome, time.monotonic()
        with self._resources:
            try:
                self._run()
            except (TimeoutError, subprocess.TimeoutExpired, TracksealError) as error:
                outcome.breaches.append(f"{type(error).__name__}: {error}")
        outcome.took_s = round(time.monotonic() - began)
        return outcome

    def _run(self) -> None:
        wiring, outcome, resources = self._wiring, self._outcome, self._resources
        signer, key = wiring.keys.signer, self._folder / "store/key.pem"
        stores = {name: self._open(name, key) for name in ("reader", "operator")}
        traffic, users = Traffic(wiring.log, self._plan.seed), Users(*stores.values())
        fold = audit.OfflineFold(wiring.log, self._folder / "fold.db")
        resources.enter_context(closing(fold))
        for end in (traffic.stop, users.stop, self._end_workers):
            resources.callback(end)
        add_rules(self._store)
        command = self._prepare_upkeep()
        traffic.start(backlog=40)
        self._inflict_all(users, command)
        traffic.stop()
        users.stop()
        self._await(lambda: not (command and command.is_busy()), "the upkeep command")
        self._await(lambda: not users.are_busy(), "the users' last calls")
        if isinstance(self._kafka, Cluster):
            self._kafka.await_whole()
        self._checkpoint()
        self._await(self._memory_is_settled, "the router and the merger")
        self._end_workers()

        fresh = self._open("fresh", key)
        forgotten = users.forgotten + [upkeep.TRACK] * (self._plan.upkeep is Command.FORGET)
        outcome.breaches += users.breaches + (command.breaches if command else [])
        outcome.breaches += fold.differences(signer)
        outcome.breaches += audit.lost_or_doubled(fresh, traffic.acknowledged)
        outcome.breaches += audit.wrongly_forgotten(fresh, forgotten)
        outcome.breaches += audit.lost_or_doubled_by_users(fresh, users)
        outcome.breaches += audit.differing_views(fresh, stores | {"worker": self._store})
        report = fresh.verify()
        if not report.passed or report.signed != (self._plan.upkeep is Command.PRUNE):
            outcome.breaches.append(f"verify fails, or not just the old source is gone: {report}")
        outcome.observations = sum(len(r) for p in traffic.acknowledged.values() for r in p)
        outcome.decisions, outcome.erasures = len(users.notes), len(forgotten)
        outcome.queries, outcome.failed_queries = users.queries, users.failed_queries
        outcome.slowest_query_s = round(users.slowest_query_s, 1)
        outcome.upkeep_killed = bool(command and command.killed)
        outcome.alerts = fold.alerts
        outcome.folded, outcome.repeats = len(fold.whole), self._repeats()

    def _open(self, name: str, key: Path | None) -> Admin:
        """A store with a folder of its own, and so with its own views."""
        settings = Settings(
            store=self._folder / name,
            broker=self._kafka.address,
            namespace=self._namespace,
            partitions=_PARTITIONS,
            key=key,
        )
        return self._resources.enter_context(Admin(Wiring(settings)))

    def _prepare_upkeep(self) -> Interrupted | None:
        """Write a track for it to forget or to prune, and nothing else that is as old."""
        if (command := self._plan.upkeep) is None:
            return None
        write_track(self._store, upkeep.TRACK)
        if command is Command.PRUNE:
            self._append_barriers()
        before_ns = time.time_ns() + 10**7
        time.sleep(1 if command is Command.PRUNE else 0)
        env = {
            "TRACKSEAL_STORE": str(self._folder / "store"),
            "TRACKSEAL_BROKER": self._kafka.address,
            "TRACKSEAL_NAMESPACE": self._namespace,
        }
        interrupted = Interrupted(command, self._plan.seed, before_ns, self._folder, env)
        self._resources.callback(interrupted.end)
        return interrupted

    def _inflict_all(self, users: Users, command: Interrupted | None) -> None:
        inflict = {
            Fault.KILL: self._kill,
            Fault.TIMED_KILL: self._timed_kill,
            Fault.JOIN: self._join,
            Fault.LEAVE: self._leave,
            Fault.PAUSE: self._pause,
            Fault.BROKER_RESTART: self._broker_restart,
            Fault.LEADER_KILL: self._leader_kill,
            Fault.LEADER_FREEZE: self._leader_freeze,
            Fault.CUT: self._cut,
        }
        for _ in range(self._plan.workers):
            self._start_worker()
        self._await(lambda: any(worker.joined() for worker in self._workers), "an assignment")
        users.start()
        for number, fault in enumerate(self._plan.faults):
            if number == int(self._plan.early):
                self._checkpoint()
            if command and number == int(self._plan.early):
                command.start()
                self._wait(self._chance.uniform(0, 2))
            inflict[fault]()
            self._wait(self._chance.uniform(0, 2))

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
        assert isinstance(self._kafka, Broker)
        self._kafka.kill()
        self._kafka.start()

    def _leader_kill(self) -> None:
        cluster, node = self._choose_leader()
        cluster.brokers[node].kill()
        cluster.await_dropped(node)
        cluster.brokers[node].launch()  # it catches up during the next fault

    def _leader_freeze(self) -> None:
        cluster, node = self._choose_leader()
        cluster.brokers[node].freeze()
        try:
            cluster.await_dropped(node)
            self._wait(self._chance.uniform(0, 3))
        finally:
            cluster.brokers[node].thaw()  # it wakes in the belief that it still leads

    def _cut(self) -> None:
        """Cut one worker off from a leader, or from every broker."""
        cluster, node = self._choose_leader(whole=False)
        self._await(lambda: self._proxied[-1].joined(), "the proxied worker")
        proxies = self._chance.choice([[cluster.proxies[node]], list(cluster.proxies.values())])
        for proxy in proxies:
            proxy.cut()
        try:
            self._wait(_PAUSE_S + self._chance.uniform(0, 2))
        finally:
            for proxy in proxies:
                proxy.mend()

    def _choose_leader(self, *, whole: bool = True) -> tuple[Cluster, int]:
        assert isinstance(self._kafka, Cluster)
        if whole:
            self._kafka.await_whole()  # with two brokers away, Kafka would take no writes
        topic = self._chance.choice(_STRUCK_TOPICS)
        partition = self._chance.randrange(topic.partitions(_PARTITIONS))
        return self._kafka, self._kafka.leader(topic_name(self._namespace, topic), partition)

    def _take_victim(self) -> Worker:
        victim = self._chance.choice([w for w in self._workers if w.joined()] or self._workers)
        self._workers.remove(victim)
        return victim

    def _start_worker(self) -> None:
        output = self._folder / f"worker-{len(self._started)}.out"
        # The workers' own timer writes barriers, but not before an early fault has struck.
        env = {"TRACKSEAL_EPOCH_S": "12" if self._plan.early else "2"}
        address, kafka = self._kafka.address, self._kafka
        if isinstance(kafka, Cluster) and not set(self._proxied) & set(self._workers):
            address = kafka.proxied_address
        worker = Worker(address, self._namespace, self._folder / "store", output, env=env)
        if address != kafka.address:
            self._proxied.append(worker)
        self._started.append(worker)
        self._workers.append(worker)

    def _end_workers(self) -> None:
        for worker in self._started:
            worker.end()

    def _append_barriers(self) -> list[int]:
        barrier = encode_record(Barrier(time.time_ns()))
        entries = [Entry(Topic.OBSERVATIONS, p, barrier) for p in range(_PARTITIONS)]
        return self._wiring.log.append(entries)

    def _checkpoint(self) -> None:
        """Wait until the workers have sealed and watched all that the log holds now."""
        view, offsets = self._wiring.tracks, list[int]()

        def sealed() -> bool:
            with suppress(StoreError):
                offsets[:] = offsets or self._append_barriers()
                view.sync()
                until = self._wiring.processed_until
                return all(until(p, view.head(p).end) > at for p, at in enumerate(offsets))
            return False

        self._await(sealed, "checkpoints")

    def _memory_is_settled(self) -> bool:
        """A call that failed may still have left a draft or a decision."""
        environment = self._wiring.environment()
        return all(
            agent.resume(environment, 0).next_offset >= environment.log.bounds(agent.reads)[0].end
            for agent in (Router, Merger)
        )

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
                if "Traceback" in (said := worker.output()) or "new namespace" in said:
                    self._outcome.breaches.append(f"A worker crashed: {said[-500:]}")
                self._workers.remove(worker)
                self._outcome.restarts += 1
                self._start_worker()
            time.sleep(0.05)

    def _repeats(self) -> int:
        values = [v for p in range(_PARTITIONS) for v in audit.compacted(self._wiring.log, p)]
        return len(values) - len(set(values))

"""What the live benchmarks share: a fleet's data, topics of their own, and real processes."""

import argparse
import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson

from pipeline.api.admin import Admin
from pipeline.api.settings import load_settings
from pipeline.api.wiring import Wiring
from pipeline.events.envelope import Domain, Envelope
from pipeline.events.errors import StoreError, TracksealError, missing_extra
from pipeline.events.policy import PolicyRules
from pipeline.events.records import Barrier, encode_record
from pipeline.events.rows import Batch, Floats, Ints, Rows
from pipeline.events.topics import Topic
from pipeline.log.interface import DEFAULT_PARTITIONS, Entry
from pipeline.tracks.checkpoints import decode_checkpoint
from replay.bench.measuring import TRACKSEAL
from replay.demo.scenarios import START_NS, warehouse

ROBOTS = 1000
TICK_NS = 10**8
_PATIENCE_S = 900


@dataclass(frozen=True)
class Fleet:
    """Robots at 10 Hz, each a stretch of the seeded warehouse scenario. `xyz` is [robot, tick]."""

    names: tuple[str, ...]
    xyz: Floats

    @classmethod
    def of(cls, ticks: int) -> "Fleet":
        path = np.concatenate([track.xyz for track in warehouse(hours=8, tracks=1).tracks])
        starts = np.linspace(0, len(path) - ticks, ROBOTS).astype(int)
        names = tuple(f"robot-{number}" for number in range(ROBOTS))
        return cls(names, path[starts[:, None] + np.arange(ticks)])

    def batch(self, robots: Ints, first_tick: int, ticks: int) -> Batch:
        tick = np.repeat(np.arange(first_tick, first_tick + ticks), len(robots))
        code = np.tile(np.arange(len(robots), dtype=np.int32), ticks)
        rows = Rows.in_frame(START_NS + tick * TICK_NS, self.xyz[robots[code], tick])
        return Batch(rows, code, tuple(self.names[robot] for robot in robots))


class Result(NamedTuple):
    fields: dict[str, Any]
    text: str
    missed: bool


def figure(name: str, value: float, limit: float | None = None) -> Result:
    text = f"{name:48}{value:8.2f}" + (f"  (limit {limit:.4g})" if limit else "")
    missed = limit is not None and value > limit
    return Result({"name": name, "value": value, "limit": limit}, text, missed)


def run_cases(
    parser: argparse.ArgumentParser,
    cases: list[str],
    measure: Callable[[str, argparse.Namespace], Iterable[Result]],
) -> int:
    """Parse the arguments, and measure and print each case. Returns 1 if a target is missed."""
    parser.add_argument("--broker", default=os.environ.get("TRACKSEAL_TEST_BROKER"))
    parser.add_argument("--case", choices=cases, action="append", help="default: all")
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")
    options = parser.parse_args()
    if not options.broker:
        parser.error("give --broker, or run this through `python -m infra.broker --`")
    missed = False
    try:
        for case in options.case or cases:
            for result in measure(case, options):
                missed |= result.missed
                print(json.dumps(result.fields) if options.json else result.text, flush=True)
    except TracksealError as error:
        parser.exit(2, f"{error}\n")
    return int(missed)


def as_objects(batch: Batch) -> list[dict[str, Any]]:
    rows = zip(batch.track.tolist(), batch.rows.t_ns.tolist(), batch.rows.xyz.tolist(), strict=True)
    return [
        {"track": batch.tracks[code], "t_ns": t_ns, "x": x, "y": y, "z": z}
        for code, t_ns, (x, y, z) in rows
    ]


def wait_until(done: Callable[[], object], pause_s: float = 0.05) -> None:
    deadline = time.monotonic() + _PATIENCE_S
    while not done():
        if time.monotonic() > deadline:
            raise StoreError(f"A step of the benchmark took over {_PATIENCE_S} s.")
        time.sleep(pause_s)


class Process(subprocess.Popen[bytes]):
    """Everything that it prints goes to the file `output`. `env` adds to the environment."""

    def __init__(self, output: Path, *command: str, env: Mapping[str, str] | None = None) -> None:
        self._output = output
        env = {**os.environ, **(env or {})}
        with output.open("ab") as stream:
            super().__init__(
                command, env=env, stdin=subprocess.DEVNULL, stdout=stream, stderr=stream
            )

    def output(self) -> str:
        return self._output.read_text(errors="replace")

    def wait_for(self, pattern: str) -> re.Match[str]:
        wait_until(lambda: self.poll() is not None or re.search(pattern, self.output()), 0.005)
        if not (found := re.search(pattern, self.output())):
            raise StoreError(f"A process of the benchmark ended: {self.output()}")
        return found

    def peak_mb(self) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    def cpu_s(self) -> float:
        ticks = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")

    def end(self) -> None:
        self.kill()
        self.wait()


class Rig:
    """A namespace, and a topic of users' messages, that last as long as one measurement."""

    def __init__(self, broker: str, stack: ExitStack, *, embedded: bool) -> None:
        try:  # Optional, so that `--help` works without the `bench` extra.
            import confluent_kafka.admin
        except ModuleNotFoundError:
            raise missing_extra("bench", "This benchmark") from None
        self.broker = broker
        self.name = f"bench-{os.urandom(6).hex()}"
        self.topic = f"{self.name}.messages"
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="trackseal-")))
        self._kafka = confluent_kafka
        self._stack = stack
        self._admin = confluent_kafka.admin.AdminClient({"bootstrap.servers": broker})
        stack.callback(self._delete_topics)
        wanted = confluent_kafka.admin.NewTopic(self.topic, DEFAULT_PARTITIONS, 1)
        self._admin.create_topics([wanted])[self.topic].result()
        self._producer = confluent_kafka.Producer({"bootstrap.servers": broker, "linger.ms": 20})
        stack.callback(self._producer.flush, 10)
        self._own_broker = None if embedded else broker
        place = {"broker": self._own_broker, "namespace": self.name}
        self._wiring = Wiring(load_settings(store=self.folder / "store", **place))
        self.store = stack.enter_context(Admin(self._wiring))
        self._writer = self._wiring.batch_writer(PolicyRules().for_track)

    def start(self, *command: str) -> Process:
        process = Process(self.folder / f"{os.urandom(4).hex()}.out", *command)
        self._stack.callback(process.end)
        return process

    def worker(self) -> Process:
        """Returns at the moment when the worker has its partitions."""
        return self.trackseal("Working on", "worker")

    def bridge(self) -> Process:
        """Returns at the moment when the bridge begins to join its group."""
        source = self.topic, "--source-broker", self.broker, "--group", self.name
        return self.trackseal("Connected to", "ingest", "kafka", *source)

    def produce(self, messages: Iterable[tuple[str, object]], *, flush: bool = True) -> None:
        """Send each value as JSON, under its key."""
        for key, value in messages:
            while True:
                try:
                    self._producer.produce(self.topic, orjson.dumps(value), key)
                    break
                except BufferError:
                    self._producer.poll(0.05)
        self._producer.poll(0)
        if flush:
            self._producer.flush()

    def write(self, batch: Batch) -> None:
        self._writer.write(batch)

    def bridged(self) -> int:
        """How many messages the bridge has committed."""
        group = self._kafka.ConsumerGroupTopicPartitions(self.name)
        found = self._admin.list_consumer_group_offsets([group])[self.name].result()
        return sum(max(partition.offset, 0) for partition in found.topic_partitions)

    def barriers(self) -> Callable[[], bool]:
        """Write a barrier to each partition. The result tells whether all are checkpointed."""
        log = self._wiring.log
        value = encode_record(Barrier(time.time_ns()))
        offsets = log.append([Entry(Topic.OBSERVATIONS, p, value) for p in range(log.partitions)])

        def passed(partition: int, end: int) -> bool:
            for last in log.read(Topic.SEGMENTS, partition, max(end - 1, 0), end):
                if (envelope := Envelope.decode(last.value)).is_in(Domain.CHECKPOINT):
                    return decode_checkpoint(envelope).end > offsets[partition]
            return False

        return lambda: all(passed(p, end) for p, (_, end) in enumerate(log.bounds(Topic.SEGMENTS)))

    def check_stored(self, observations: int) -> None:
        tracks = self.store.tracks()
        stored = sum(track.observations for track in tracks if not track.provisional)
        if stored != observations:
            raise StoreError(f"{observations} observations were sent, and {stored} are sealed.")

    def trackseal(
        self, ready: str, *arguments: str, program: Sequence[str] | None = None
    ) -> Process:
        """Run a command on the store, and return once it has said `ready`."""
        flags = ["--store", str(self.folder / "store"), "--namespace", self.name]
        flags += ["--broker", self._own_broker] if self._own_broker else []
        _ = self._wiring.keys.signer  # Creates the key before a process needs it.
        process = self.start(*(program or TRACKSEAL), *arguments, *flags)
        process.wait_for(ready)
        return process

    def _delete_topics(self) -> None:
        own = [name for name in self._admin.list_topics().topics if self.name in name]
        for deleted in self._admin.delete_topics(own).values():
            deleted.result()


@contextmanager
def new_rig(broker: str, *, embedded: bool = False) -> Iterator[Rig]:
    with ExitStack() as stack:
        yield Rig(broker, stack, embedded=embedded)

"""Observations a second on Kafka, beside Quix Streams doing only a stateful count.

    python -m infra.broker -- python -m replay.bench.throughput [--json]

Both drain a backlog from 1,000 tracks in 8 partitions, one after the other on the same broker.
An observation is a track, t_ns, x, y and z. Quix Streams parses JSON and updates one count a
message, and is timed from its first message to its last. Trackseal is timed from when it connects
until every observation is simplified, signed and checkpointed.

single   One JSON observation a message. Trackseal runs `ingest kafka` and one worker.
track    500 observations of one track a message: a JSON array for Quix Streams, and for one
         Trackseal worker a record as its writer makes them.
mixed    The same, but each message has about 4 observations from each of a partition's
         125 or so tracks. Quix Streams still updates only one count a message.

The exit code is 1 if a target is missed.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from pipeline.events.rows import Batch
from pipeline.events.topics import partition_of
from pipeline.log.interface import DEFAULT_PARTITIONS
from replay.bench.measuring import new_parser
from replay.bench.rig import (
    ROBOTS,
    Fleet,
    Process,
    Result,
    Rig,
    as_objects,
    new_rig,
    run_cases,
    wait_until,
)

_BATCH = 500
_TARGETS = {"single": 4.0, "track": 1.0, "mixed": 1.0}
_LINE = (
    "{case}, {observations:,} observations: Quix Streams {peer_per_s:,.0f}/s ({peer_cpu_s:.1f} s "
    "of CPU), Trackseal {per_s:,.0f}/s ({cpu_s:.1f} s), {ratio:.2f} times (target {target:g})"
)


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float


def single(rig: Rig, ticks: int) -> tuple[Cost, Cost]:
    fleet, total = Fleet.of(ticks), ticks * ROBOTS
    batches = (fleet.batch(np.arange(ROBOTS), tick, 1) for tick in range(ticks))
    rig.produce((row["track"], row) for batch in batches for row in as_objects(batch))
    peer = _peer_cost(rig, total)
    spent = _meter(rig.worker(), rig.bridge())
    wait_until(lambda: rig.bridged() == total)
    wait_until(rig.barriers())
    return peer, spent()


def batched(rig: Rig, ticks: int, case: str) -> tuple[Cost, Cost]:
    fleet = Fleet.of(ticks)
    for batch in _one_track(fleet, ticks) if case == "track" else _mixed(fleet, ticks):
        rig.produce([(batch.tracks[0], as_objects(batch))], flush=False)
        rig.write(batch)
    rig.produce([])
    checkpointed = rig.barriers()
    peer = _peer_cost(rig, ticks * ROBOTS)
    spent = _meter(rig.worker())
    wait_until(checkpointed)
    return peer, spent()


def measure(case: str, options: argparse.Namespace) -> Iterator[Result]:
    ticks = 1000 * (options.millions or (2 if case == "single" else 8))
    total = ticks * ROBOTS
    with new_rig(options.broker) as rig:
        peer, own = single(rig, ticks) if case == "single" else batched(rig, ticks, case)
        rig.check_stored(total)
    found: dict[str, Any] = {
        "case": case,
        "observations": total,
        "peer_per_s": total / peer.wall_s,
        "per_s": total / own.wall_s,
        "ratio": peer.wall_s / own.wall_s,
        "target": _TARGETS[case],
        "peer_cpu_s": peer.cpu_s,
        "cpu_s": own.cpu_s,
    }
    yield Result(found, _LINE.format(**found), missed=found["ratio"] < found["target"])


def _meter(*processes: Process) -> Callable[[], Cost]:
    """The result gives the time since now, and the CPU time that the processes took in it."""
    wall_s, cpu_s = time.perf_counter(), sum(process.cpu_s() for process in processes)
    return lambda: Cost(time.perf_counter() - wall_s, sum(p.cpu_s() for p in processes) - cpu_s)


def _one_track(fleet: Fleet, ticks: int) -> Iterator[Batch]:
    for tick in range(0, ticks, _BATCH):
        for robot in range(ROBOTS):
            yield fleet.batch(np.array([robot]), tick, _BATCH)


def _mixed(fleet: Fleet, ticks: int) -> Iterator[Batch]:
    """Each partition's observations in order of time, cut every 500."""
    places = np.array([partition_of(name, DEFAULT_PARTITIONS) for name in fleet.names])
    for tick in range(0, ticks, _BATCH):
        parts = [fleet.batch(np.flatnonzero(places == p), tick, _BATCH) for p in np.unique(places)]
        for start in range(0, max(map(len, parts)), _BATCH):
            yield from (p.take(slice(start, start + _BATCH)) for p in parts if start < len(p))


def _peer_cost(rig: Rig, total: int) -> Cost:
    arguments = rig.broker, rig.topic, str(total), str(rig.folder / "quix")
    peer = rig.start(sys.executable, "-m", "replay.bench.quix_count", *arguments)
    found = peer.wait_for(r"counted in (\S+) s with (\S+) s")
    peer.end()
    return Cost(*map(float, found.groups()))


def main() -> int:
    parser = new_parser(__doc__)
    parser.add_argument("--millions", type=int, help="default: 2 for single, and 8 for the others")
    return run_cases(parser, list(_TARGETS), measure)


if __name__ == "__main__":
    raise SystemExit(main())

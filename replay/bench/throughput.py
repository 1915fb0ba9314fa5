"""Observations a second on Kafka, beside Quix Streams doing only a stateful count.

    python -m infra.broker -- python -m replay.bench.throughput [--json]

Both drain a backlog from 1,000 tracks in 8 partitions, one after the other on the same broker.
An observation is a track, t_ns, x, y and z. Quix Streams parses JSON and updates one count a
message, and is timed from its first message to its last. Trackseal is timed from when it connects
until every observation is simplified, signed and checkpointed.

single   One JSON observation a message. Trackseal runs `ingest kafka` and one worker.
track    500 observations of one track a message: a JSON array for Quix Streams, and for one
         Trackseal worker a record as its writer makes them.
mixed    The same, but each message has 4 observations from each of 125 tracks.

The exit code is 1 if a target is missed.
"""

import argparse
import json
import os
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass

import numpy as np

from pipeline.events.errors import TracksealError
from pipeline.events.rows import Batch
from pipeline.events.topics import partition_of
from pipeline.log.interface import DEFAULT_PARTITIONS
from replay.bench.rig import ROBOTS, Fleet, Rig, as_objects, new_rig, wait_until

_BATCH = 500
_TARGETS = {"single": 2.0, "track": 1.0, "mixed": 1.0}


@dataclass(frozen=True)
class Rates:
    case: str
    observations: int
    peer_per_s: float
    per_s: float


def single(broker: str, ticks: int) -> Rates:
    fleet, total = Fleet.of(ticks), ticks * ROBOTS
    with new_rig(broker) as rig:
        batches = (fleet.batch(np.arange(ROBOTS), tick, 1) for tick in range(ticks))
        rig.produce((row["track"], row) for batch in batches for row in as_objects(batch))
        peer = _peer_rate(rig, total)
        rig.worker()
        rig.bridge()
        started = time.perf_counter()
        wait_until(lambda: rig.bridged() == total)
        wait_until(rig.barriers())
        rate = total / (time.perf_counter() - started)
        rig.check_stored(total)
    return Rates("single", total, peer, rate)


def batched(broker: str, ticks: int, case: str) -> Rates:
    fleet, total = Fleet.of(ticks), ticks * ROBOTS
    with new_rig(broker) as rig:
        for batch in _one_track(fleet, ticks) if case == "track" else _mixed(fleet, ticks):
            rig.produce([(batch.tracks[0], as_objects(batch))], flush=False)
            rig.write(batch)
        rig.produce([])
        checkpointed = rig.barriers()
        peer = _peer_rate(rig, total)
        rig.worker()
        started = time.perf_counter()
        wait_until(checkpointed)
        rate = total / (time.perf_counter() - started)
        rig.check_stored(total)
    return Rates(case, total, peer, rate)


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


def _peer_rate(rig: Rig, total: int) -> float:
    arguments = rig.broker, rig.topic, str(total), str(rig.folder / "quix")
    peer = rig.python("-m", "replay.bench.quix_count", *arguments)
    seconds = float(peer.wait_for(r"counted in (\S+) s")[1])
    peer.end()
    return total / seconds


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--broker", default=os.environ.get("TRACKSEAL_TEST_BROKER"))
    parser.add_argument("--case", choices=_TARGETS, action="append", help="default: all")
    parser.add_argument("--millions", type=int, help="default: 1 for single, and 8 for the others")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if not options.broker:
        parser.error("give --broker, or run this through `python -m infra.broker --`")
    missed = False
    for case in options.case or _TARGETS:
        ticks = 1000 * (options.millions or (1 if case == "single" else 8))
        try:
            broker = options.broker
            rates = single(broker, ticks) if case == "single" else batched(broker, ticks, case)
        except TracksealError as error:
            parser.exit(2, f"{error}\n")
        ratio = rates.per_s / rates.peer_per_s
        missed |= ratio < _TARGETS[case]
        text = (
            f"{case:7}{rates.observations:>11,} observations: Quix Streams "
            f"{rates.peer_per_s:>9,.0f}/s, Trackseal {rates.per_s:>9,.0f}/s, "
            f"{ratio:.2f} times (target {_TARGETS[case]:g})"
        )
        print(json.dumps(asdict(rates) | {"ratio": ratio}) if options.json else text, flush=True)
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())

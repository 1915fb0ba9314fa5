"""A large fleet on Kafka: a worker's memory, and the delay until a position can be queried.

    python -m infra.broker -- python -m replay.bench.fleet [--json]

epoch    1,000 robots at 10 Hz for 15 minutes, written as fast as they go, in the records that a
         bridge makes of them. No timer's barrier falls among them. One worker has all partitions.
churn    Two rounds of 100,000 new ids, with 6 observations each, through a bridge and a worker.
delay    1,000 robots at 10 Hz in real time, one JSON message each, through a bridge. It is the
         time from sending a position until `where`, in another process, answers with it.

Memory is the peak resident size, so this needs Linux. The exit code is 1 if a target is missed.
"""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from pipeline.events import limits
from pipeline.events.errors import NotFoundError
from pipeline.events.times import SECOND_NS
from pipeline.ingest.intake import LINGER_S
from replay.bench.measuring import new_parser
from replay.bench.rig import (
    ROBOTS,
    TICK_NS,
    Fleet,
    Result,
    Rig,
    as_objects,
    figure,
    new_rig,
    run_cases,
    wait_until,
)
from replay.demo.scenarios import START_NS

_IDS = 100_000
_LIFE = 6
_DELAY_TICKS = 300
_WARM_UP_TICKS = 50


def epoch(broker: str) -> Iterator[Result]:
    ticks = limits.EPOCH_AGE_S * SECOND_NS // TICK_NS
    step = math.ceil(LINGER_S * SECOND_NS / TICK_NS)
    fleet = Fleet.of(ticks)
    with new_rig(broker) as rig:
        worker = rig.worker()
        for tick in range(0, ticks, step):
            rig.write(fleet.batch(np.arange(ROBOTS), tick, min(step, ticks - tick)))
        wait_until(rig.barriers())
        yield figure("epoch: worker's peak, MB", worker.peak_mb(), 1000)
        rig.check_stored(ticks * ROBOTS)


def churn(broker: str) -> Iterator[Result]:
    peaks = []
    with new_rig(broker) as rig:
        processes = {"worker": rig.worker(), "bridge": rig.bridge()}
        for turn in range(2):
            rig.produce(
                (f"id-{n}", {"track": f"id-{n}", "t_ns": START_NS + step, "x": step, "y": n % 50})
                for n in range(turn * _IDS, (turn + 1) * _IDS)
                for step in range(_LIFE)
            )
            sent = _LIFE * _IDS * (turn + 1)
            wait_until(lambda sent=sent: rig.bridged() == sent)  # type: ignore[misc]
            wait_until(rig.barriers())
            peaks.append({name: process.peak_mb() for name, process in processes.items()})
    for name in processes:
        first, second = (peak[name] for peak in peaks)
        yield figure(f"churn: {name}'s peak after 100,000 ids, MB", first, 1000)
        yield figure(f"churn: {name}'s peak after 200,000 ids, MB", second, 1.1 * first)


def delay(broker: str) -> Iterator[Result]:
    for log in "embedded", "Kafka":
        with new_rig(broker, embedded=log == "embedded") as rig:
            if log == "Kafka":
                rig.worker()
            rig.bridge()
            delays = _delays(rig)
        yield figure(f"delay, {log} log: median, s", float(np.median(delays)))
        yield figure(f"delay, {log} log: longest of {len(delays)}, s", max(delays), 1)


def _delays(rig: Rig) -> list[float]:
    """The delay of each of one robot's positions, after a warm-up."""
    fleet = Fleet.of(_DELAY_TICKS)
    sent_at: list[float] = []
    seen_at: list[float] = []

    def send() -> None:
        started = time.monotonic()
        for tick in range(_DELAY_TICKS):
            rows = as_objects(fleet.batch(np.arange(ROBOTS), tick, 1))
            time.sleep(max(0, started + tick * TICK_NS / SECOND_NS - time.monotonic()))
            sent_at.append(time.monotonic())
            rig.produce(((row["track"], row) for row in rows), flush=False)

    def all_seen() -> bool:
        with suppress(NotFoundError):
            latest = rig.store.where(fleet.names[0], START_NS + _DELAY_TICKS * TICK_NS)
            ticks = ((latest.t_ns or START_NS) - START_NS) // TICK_NS + 1
            seen_at.extend([time.monotonic()] * (ticks - len(seen_at)))
        return len(seen_at) == _DELAY_TICKS

    sender = threading.Thread(target=send)
    sender.start()
    wait_until(all_seen, 0.02)
    sender.join()
    return [seen - sent for sent, seen in zip(sent_at, seen_at, strict=True)][_WARM_UP_TICKS:]


def main() -> int:
    cases = {case.__name__: case for case in (epoch, churn, delay)}
    return run_cases(
        new_parser(__doc__), list(cases), lambda case, given: cases[case](given.broker)
    )


if __name__ == "__main__":
    raise SystemExit(main())

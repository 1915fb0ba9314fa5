"""A large fleet: a worker's memory, the delay until a position can be queried, and live queries.

    python -m infra.broker -- python -m replay.bench.fleet [--json]

epoch    1,000 robots at 10 Hz for 15 minutes, written as fast as they go, in the records that a
         bridge makes of them. No timer's barrier falls among them. One worker has all partitions.
churn    Two rounds of 100,000 new ids, with 6 observations each, through a bridge and a worker.
delay    1,000 robots at 10 Hz in real time, one JSON message each, through a bridge. It is the
         time from sending a position until `where`, in another process, answers with it.
queries  `snapshot`, and `visits` of the last minute to a random zone, on 1,000 robots at 10 Hz
         with a minute sealed and five unsealed. Each call comes after a second's new rows of every
         robot, and must see them. The peer gets the same rows in one Parquet file, written before
         the clock starts, and only fetches those of the last second, or of the minute in the zone.
         This is on the embedded log. kafka_queries is the same on Kafka, beside a worker.

Memory is the peak resident size, so this needs Linux. The exit code is 1 if a target is missed.
"""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from pyarrow import dataset

from pipeline import Observation, Store
from pipeline.events import limits
from pipeline.events.errors import NotFoundError, StoreError
from pipeline.events.times import SECOND_NS
from pipeline.ingest.intake import LINGER_S
from replay.bench.measuring import new_parser, timed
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
from replay.demo.scenarios import START_NS, warehouse

_IDS = 100_000
_LIFE = 6
_DELAY_TICKS = 300
_WARM_UP_TICKS = 50
_SEALED_S, _UNSEALED_S = 60, 300
_ASKED = 40
_TICKS_A_SECOND = SECOND_NS // TICK_NS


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


def queries(broker: str) -> Iterator[Result]:
    with (
        new_rig(broker, embedded=True) as rig,
        Store(rig.folder / "store", namespace=rig.name) as store,
    ):
        yield from _query_figures("embedded", _query_times(store, rig.folder / "dense.parquet"))


def kafka_queries(broker: str) -> Iterator[Result]:
    with new_rig(broker) as rig:
        rig.worker()
        with Store(rig.folder / "store", broker=broker, namespace=rig.name) as store:
            yield from _query_figures("Kafka", _query_times(store, rig.folder / "dense.parquet"))


def _query_figures(log: str, times: dict[str, list[float]]) -> Iterator[Result]:
    most_ms = {"snapshot": 50, "visits": 100}
    for name, seconds in times.items():
        p50, p95 = np.percentile(seconds, [50, 95]) * 1000
        yield figure(f"{name}, {log} log: p50, ms", p50)
        yield figure(f"{name}, {log} log: p95, ms", p95, most_ms.get(name))


def _query_times(store: Store, dense: Path) -> dict[str, list[float]]:
    """The seconds of each call, but for the first of each kind, which reads all unsealed rows."""
    zones = warehouse(hours=0.01, tracks=1).zones
    for name, box in zones.items():
        store.zones.add(name, box=box)
    history_s = _SEALED_S + _UNSEALED_S
    sent = partial(_seconds_of_fleet, history_s + 2 * (_ASKED + 1))
    rows = pd.concat(data for data, _ in sent())
    rows.to_parquet(dense, index=False, row_group_size=65_536, compression="zstd")
    peer, random, times = dataset.dataset(dense), np.random.default_rng(0), defaultdict(list)
    t, x, y = map(dataset.field, ("t_ns", "x", "y"))
    for second, (data, states) in enumerate(sent(), 1):
        store.write(data)
        store.write(states)
        if second == _SEALED_S:
            store.flush()
        if second <= history_s:
            continue
        now_ns = START_NS + second * SECOND_NS
        if second % 2:
            name, wanted = "snapshot", (t >= now_ns - SECOND_NS)
            found, took_s = timed(partial(store.snapshot, now_ns))
            if sum(a.t_ns >= now_ns - TICK_NS and bool(a.state) for a in found) != ROBOTS:
                raise StoreError("A snapshot lacks the latest position or state of some robot.")
        else:
            zone, from_ns = random.choice(list(zones)), now_ns - 60 * SECOND_NS
            x0, y0, x1, y1 = zones[zone]
            name, wanted = "visits", (t >= from_ns) & (x >= x0) & (x <= x1) & (y >= y0) & (y <= y1)
            visits, took_s = timed(partial(store.visits, zone, start=from_ns, end=now_ns))
        table, peer_s = timed(partial(peer.to_table, filter=wanted & (t < now_ns)))
        if name == "visits" and {*table["track"].to_pylist()} - {v.track for v in visits}:
            raise StoreError("The visits lack a robot that has a row in the zone.")
        times[name].append(took_s)
        times[f"Parquet's {name}"].append(peer_s)
    return {name: seconds[1:] for name, seconds in times.items()}


def _seconds_of_fleet(seconds: int) -> Iterator[tuple[pd.DataFrame, list[Observation]]]:
    """Rows with jittered stamps, yaw and confidence. Each robot gets a new order once a minute."""
    fleet, random = Fleet.of(seconds * _TICKS_A_SECOND), np.random.default_rng(0)
    for second in range(seconds):
        batch = fleet.batch(np.arange(ROBOTS), second * _TICKS_A_SECOND, _TICKS_A_SECOND)
        columns = {
            "track": pd.Categorical.from_codes(batch.track, pd.Index(batch.tracks)),
            "t_ns": batch.rows.t_ns + random.integers(0, TICK_NS // 20, len(batch)),
            **dict(zip("xyz", batch.rows.xyz.T, strict=True)),
            "yaw": random.uniform(-math.pi, math.pi, len(batch)),
            "confidence": random.uniform(0.8, 1, len(batch)),
        }
        t_ns = START_NS + second * SECOND_NS
        state = {"order": f"order-{second}", "driving": True, "battery": 100 - second // 60}
        robots = fleet.names[second % 60 :: 60]
        yield pd.DataFrame(columns), [Observation(track=r, t_ns=t_ns, state=state) for r in robots]


def main() -> int:
    cases = {case.__name__: case for case in (epoch, churn, delay, queries, kafka_queries)}
    return run_cases(
        new_parser(__doc__), list(cases), lambda case, given: cases[case](given.broker)
    )


if __name__ == "__main__":
    raise SystemExit(main())

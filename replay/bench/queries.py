"""Query latency on a day of ten robots, beside the dense rows in Parquet.

python -m replay.bench.queries
"""

import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import dataset, parquet

from pipeline.api.store import Store
from pipeline.events.rows import Rows
from pipeline.events.times import SECOND_NS, format_time
from replay.bench.measuring import TRACKSEAL, print_figures, timed
from replay.demo.scenarios import START_NS, Scenario, warehouse
from replay.engine.driver import replay_rows

DAY_NS = 86_400 * SECOND_NS
ASKED = 300


def load(folder: Path, fleet: Scenario, days: int) -> None:
    """The fleet's day, repeated."""
    with Store(folder) as store:
        for day in range(days):
            tracks = {t.name: Rows.in_frame(t.t_ns + day * DAY_NS, t.xyz) for t in fleet.tracks}
            replay_rows(store, tracks, name=f"day-{day}")
        for name, box in fleet.zones.items():
            store.zones.add(name, box=box)


def report(name: str, ask: Callable[[int], object], count: int = ASKED) -> None:
    """The first call, which builds any index that it needs, is reported apart."""
    seconds = [timed(partial(ask, index % ASKED))[1] for index in range(count + 1)]
    p50, p95 = np.percentile(seconds[1:], [50, 95]) * 1000
    print_figures({"query": name}, {"first_s": seconds[0], "p50_ms": p50, "p95_ms": p95}, digits=2)


def measure(folder: Path, fleet: Scenario, days: int) -> None:
    """Each kind of query gets a newly opened store, so it starts with no segment checked."""
    random = np.random.default_rng(0)
    track = random.choice([t.name for t in fleet.tracks], ASKED).tolist()
    zone = random.choice(list(fleet.zones), ASKED).tolist()
    at = (START_NS + random.integers(0, days * DAY_NS, ASKED)).tolist()
    queries: dict[str, Callable[[Store, int], object]] = {
        "where": lambda s, i: s.where(track[i], at[i]),
        "last-seen": lambda s, i: s.last_seen(track[i], before=at[i]),
    }
    if days == 1:
        queries |= {
            "last-seen in a zone": lambda s, i: s.last_seen(track[i], before=at[i], zone=zone[i]),
            "visits, all tracks, one minute": lambda s, i: s.visits(
                zone[i], within_m=2, start=at[i], end=at[i] + 60 * SECOND_NS
            ),
            "visits, all tracks, all day": lambda s, i: s.visits(zone[i]),
            "search": lambda s, i: s.search(f"when did it wait at {zone[i]}?"),
            "search, a trip": lambda s, i: s.search(f"from {zone[i - 1]} to {zone[i]}"),
            "search, the next stop": lambda s, i: s.search(f"where did it go after {zone[i]}?"),
            "search, a duration": lambda s, i: s.search(f"waited over {i + 1} s at {zone[i]}"),
            "search, the longest visit": lambda s, i: s.search(f"the longest visit to {zone[i]}"),
            "search, last seen": lambda s, i: s.search("where was it last seen?"),
            "search, by meaning": lambda s, i: s.search(f"{track[i]} topping up its battery"),
        }
    for name, ask in queries.items():
        with Store(folder) as store:
            report(f"{name} ({days} d)", partial(ask, store))
    if days == 1:
        command = [*TRACKSEAL, "where", "--store", str(folder)]
        report(
            "where from the shell",
            lambda i: subprocess.check_output([*command, track[i], "--at", format_time(at[i])]),
            count=20,
        )
        _measure_dense(folder / "dense.parquet", fleet, track, at, zone)


def _measure_dense(
    path: Path, fleet: Scenario, track: list[str], at: list[int], zone: list[str]
) -> None:
    """The peer only fetches the matching rows: it interpolates and checks nothing."""
    tables = [
        pa.table([pa.repeat(t.name, len(t.t_ns)), t.t_ns, *t.xyz.T], ["track", "t", *"xyz"])
        for t in fleet.tracks
    ]
    parquet.write_table(pa.concat_tables(tables), path, row_group_size=65_536, compression="zstd")
    data = dataset.dataset(path)
    name, t, x, y = map(dataset.field, ("track", "t", "x", "y"))

    def around(i: int) -> object:
        return data.to_table(filter=(name == track[i]) & (t > at[i] - 10**8) & (t < at[i] + 10**8))

    def inside(i: int) -> object:
        x0, y0, x1, y1 = fleet.zones[zone[i]]
        return data.to_table(["track", "t"], (x >= x0) & (x <= x1) & (y >= y0) & (y <= y1))

    report("peer: Parquet rows around a time", around)
    report("peer: Parquet rows in a zone", inside, count=20)


def main() -> None:
    fleet = warehouse(hours=24, tracks=10)
    for days in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            load(Path(folder), fleet, days)
            measure(Path(folder), fleet, days)


if __name__ == "__main__":
    main()

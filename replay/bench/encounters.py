"""All encounters in a day of one hall, beside MobilityDB's `tdwithin` on the dense rows.

    python -m replay.bench.encounters [--robots 50] [--people 20] [--hours 24] [--every-pair]

Ours is one `store.encounters` on a newly opened store, so it includes reading the segments and
checking their signatures. The peer gets flat points that are already in memory, and only its one C
call for a pair is timed. Both are CPU seconds on one core.

The peer's time is scaled up from a seeded sample of each kind of pair, or with --every-pair
measured on all. For each pair that it is given, its periods must lie within ours and equal those of
`exact`. The exit code is 1 if they don't, or if ours is under 20 times as fast.
"""

import tempfile
import time
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import combinations, product
from pathlib import Path

import numpy as np

from pipeline.api.store import Store
from pipeline.events.policy import Policy
from pipeline.events.rows import Ints, Rows
from pipeline.tracks.edges import union
from pipeline.tracks.encounters import Encounter
from replay.bench.measuring import new_parser, print_figures, timed
from replay.bench.mobilitydb import MobilityLine
from replay.demo.scenarios import START_NS, people, warehouse
from replay.engine.driver import replay_rows

TARGET = 20
# The peer rounds times to microseconds, and so positions to micrometres.
_TOLERANCE_NS = 1_000_000

Pair = tuple[str, str]


def dense_rows(name: str, hours: float) -> Rows:
    """Made again whenever it is needed, since all tracks together fill gigabytes."""
    kind, _, number = name.partition("-")
    seed = int(number)
    made = warehouse(seed, hours, 1) if kind == "robot" else people(seed, hours, 1 + seed % 3)
    return Rows.in_frame(made.tracks[-1].t_ns, made.tracks[-1].xyz)


def disagreements(peer: Ints, ours: Ints, exact: Ints) -> int:
    """How many periods of one pair we miss, or that either side has and the other has not."""

    def outside(periods: Ints, others: Ints, least_ns: int) -> int:
        periods = periods[periods[:, 1] - periods[:, 0] >= least_ns]
        wide = union(others[:, 0] - _TOLERANCE_NS, others[:, 1] + _TOLERANCE_NS)
        place = np.searchsorted(wide[:, 0], periods[:, 0], "right") - 1
        return int((periods[:, 1] > np.append(wide[:, 1], -1)[place]).sum())

    differing = outside(peer, exact, _TOLERANCE_NS) + outside(exact, peer, _TOLERANCE_NS)
    return outside(peer, ours, 0) + differing


def measure(
    folder: Path, robots: int, humans: int, hours: float, within_m: float, sample: int | None
) -> bool:
    names = [f"robot-{n:03}" for n in range(robots)], [f"person-{n:03}" for n in range(humans)]
    kinds = {
        "robot and person": list(product(names[1], names[0])),
        "two robots": list(combinations(names[0], 2)),
        "two people": list(combinations(names[1], 2)),
    }
    folder /= f"{robots}-robots-{humans}-people-{hours:g}-hours"
    with Store(folder) as store:
        # The last track of a kept store may be incomplete, and a replay resumes.
        for name in [*names[0], *names[1]][max(len(store.tracks()) - 1, 0) :]:
            replay_rows(store, {name: dense_rows(name, hours)}, name=name)
    some_s, some = _ours(folder, "person-*", "robot-*", within_m)
    all_s, found = _ours(folder, "*", "*", within_m)
    peer_s, wrong = {}, 0
    with Store(folder) as store:
        for kind, pairs in kinds.items():
            chosen = np.random.default_rng(0).permutation(len(pairs))[:sample]
            asked = [pairs[place] for place in sorted(chosen)]
            seconds, periods, differing = _peer(store, asked, found, hours, within_m)
            peer_s[kind] = sum(seconds) * len(pairs) / max(len(asked), 1)
            wrong += differing
            figures = {"pairs": len(pairs), "timed": len(asked), "periods": periods}
            spread = {"least_s": min(seconds, default=0), "most_s": max(seconds, default=0)}
            print_figures({"peer": kind}, {**figures, **spread, "disagreements": differing}, 3)
    results = {
        "robots with people": (len(some), some_s, peer_s["robot and person"]),
        "all with all": (len(found), all_s, sum(peer_s.values())),
    }
    for question, (count, ours_s, theirs_s) in results.items():
        times = {"ours_s": ours_s, "peer_s": theirs_s, "times_as_fast": theirs_s / ours_s}
        print_figures({"question": question}, {"encounters": count, **times}, 2)
    return not wrong and all(theirs >= TARGET * ours for _, ours, theirs in results.values())


def _ours(folder: Path, track: str, other: str, within_m: float) -> tuple[float, list[Encounter]]:
    with Store(folder) as store:
        ask = partial(store.encounters, track, other, within_m=within_m)
        found, seconds = timed(ask, time.process_time)
    return seconds, found


def _peer(
    store: Store, pairs: Sequence[Pair], found: Sequence[Encounter], hours: float, within_m: float
) -> tuple[list[float], int, int]:
    """Its seconds for each pair, the periods that it found, and the disagreements with ours."""

    @lru_cache(2)
    def line(name: str) -> MobilityLine:
        rows = dense_rows(name, hours)
        return MobilityLine(rows.t_ns - START_NS, rows.xyz[:, :2], Policy().max_gap_ns)

    ours: dict[Pair, list[Encounter]] = {pair: [] for pair in pairs}
    for each in found:
        ours.get((each.track, each.other), []).append(each)
    seconds, count, wrong = [], 0, 0
    for pair in pairs:
        periods, took_s = line(pair[0]).within(line(pair[1]), within_m)
        exact = store.encounters(*pair, within_m=within_m, exact=True)
        wrong += disagreements(periods, _periods(ours[pair]), _periods(exact))
        seconds.append(took_s)
        count += len(periods)
    return seconds, count, wrong


def _periods(found: Sequence[Encounter]) -> Ints:
    ends = np.array([(each.earliest_ns, each.latest_ns) for each in found], np.int64)
    return ends.reshape(-1, 2) - START_NS


def main() -> int:
    parser = new_parser(__doc__)
    parser.add_argument("--robots", type=int, default=50)
    parser.add_argument("--people", type=int, default=20)
    parser.add_argument("--hours", type=float, default=24)
    parser.add_argument("--within", type=float, default=1.0, metavar="M")
    parser.add_argument("--sample", type=int, default=8, help="pairs of each kind for the peer")
    parser.add_argument("--every-pair", action="store_true", help="this takes hours")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the store for the next run")
    given = parser.parse_args()
    sample = None if given.every_pair else given.sample
    with tempfile.TemporaryDirectory() as scratch:
        folder = given.keep or Path(scratch)
        passed = measure(folder, given.robots, given.people, given.hours, given.within, sample)
    return 0 if passed else 1


if __name__ == "__main__":
    raise SystemExit(main())

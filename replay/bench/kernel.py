"""The simplifier beside MobilityDB's at 0.1 m: anchors, speed, and the cost of the worst cases.

    python -m replay.bench.kernel DATA_FOLDER [--json]

Trackseal works in windows of 8,192 rows, once with the distance bound alone and once with the
default policy, which adds the time bound and splits runs at gaps. MobilityDB gets each track both
whole and in the same windows, and is credited with its fewer anchors and its shorter time. Times
are the best of several, in CPU time on one thread. The exit code is 1 if a target is missed.
"""

import argparse
import json
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table

from pipeline.events.errors import TracksealError
from pipeline.events.policy import Policy
from pipeline.kernels.interpolate import Floats, Ints, distance, interpolate
from pipeline.kernels.simplify import choose_anchors
from replay.bench.mobilitydb import MobilityTrack
from replay.bench.reference import reference_set
from replay.bench.worst_cases import worst_cases
from replay.demo.scenarios import warehouse

Track = tuple[Ints, Floats]

_WINDOW = 8192
_DEFAULTS = Policy()
_DISTANCE_ONLY = Policy(max_error_s=1e9, max_gap_s=1e9)
_ROBOT = "robot, 2 cm noise"


@dataclass(frozen=True)
class Comparison:
    """One track. `anchors` is under the distance bound alone; speeds are million rows a second."""

    track: str
    rows: int
    peer_anchors: int
    anchors: int
    default_anchors: int
    error_m: float
    peer_speed: float
    speed: float


def compare(name: str, track: Track) -> Comparison:
    bound = _DEFAULTS.max_error_m
    peers = [[MobilityTrack(*track)], [MobilityTrack(*window) for window in _windows(track)]]
    calls = {
        way: [partial(part.simplify, bound) for part in parts]
        for way, parts in zip(("whole", "windows"), peers, strict=True)
    }
    seconds = _best_seconds(calls | {"ours": _calls(track, _DEFAULTS)}, rounds=3)
    rows = len(track[0])
    return Comparison(
        track=name,
        rows=rows,
        peer_anchors=min(sum(len(part.anchors(bound)) for part in parts) for parts in peers),
        anchors=len(_anchors(track, _DISTANCE_ONLY)),
        default_anchors=len(_anchors(track, _DEFAULTS)),
        error_m=max(_error_m(track, policy) for policy in (_DISTANCE_ONLY, _DEFAULTS)),
        peer_speed=rows / min(seconds["whole"], seconds["windows"]) / 1e6,
        speed=rows / seconds["ours"] / 1e6,
    )


def worst_case_costs(usual: Track) -> list[dict[str, Any]]:
    """Each hard track's time per row, as a multiple of the usual track's."""
    tracks = {_ROBOT: usual, **worst_cases(8 * _WINDOW)}
    seconds = _best_seconds({name: _calls(tracks[name], _DEFAULTS) for name in tracks}, rounds=9)
    per_row = {name: seconds[name] / len(t_ns) for name, (t_ns, _) in tracks.items()}
    return [
        {
            "track": name,
            "share_kept": len(_anchors(track, _DEFAULTS)) / len(track[0]),
            "cost": per_row[name] / per_row[_ROBOT],
        }
        for name, track in tracks.items()
    ]


def measure(folder: Path) -> dict[str, list[dict[str, Any]]]:
    real = [compare(name, track) for name, track in reference_set(folder).items()]
    made_up = warehouse(seed=0, hours=6, tracks=1).tracks[0]
    robot = compare(_ROBOT, (made_up.t_ns, made_up.xyz))
    costs = worst_case_costs((made_up.t_ns, made_up.xyz))
    checks = [
        *_checks("reference set", real, most_anchors=0.85),
        *_checks(_ROBOT, [robot], most_anchors=0.65),
        _at_most("dearest worst case / usual", max(case["cost"] for case in costs), 5),
    ]
    return {"tracks": [asdict(row) for row in (*real, robot)], "costs": costs, "checks": checks}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="holds poses/, uwb-indoor/ and uwb-outdoor/")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    arguments = parser.parse_args()
    try:
        report = measure(arguments.data)
    except TracksealError as error:
        parser.error(str(error))
    if arguments.json:
        print(json.dumps(report))
    else:
        for title, rows in report.items():
            _print_table(title, rows)
    return 0 if all(check["passed"] for check in report["checks"]) else 1


def _windows(track: Track) -> list[Track]:
    t_ns, xyz = track
    return [(t_ns[i : i + _WINDOW], xyz[i : i + _WINDOW]) for i in range(0, len(t_ns), _WINDOW)]


def _calls(track: Track, policy: Policy) -> list[Callable[[], Ints]]:
    calls: list[Callable[[], Ints]] = []
    for t_ns, xyz in _windows(track):
        starts = np.append(0, np.flatnonzero(np.diff(t_ns) > policy.max_gap_ns) + 1)
        bounds = policy.max_error_m, policy.max_error_ns
        calls.append(partial(choose_anchors, t_ns, xyz, starts, *bounds))
    return calls


def _anchors(track: Track, policy: Policy) -> Ints:
    return np.concatenate([i * _WINDOW + call() for i, call in enumerate(_calls(track, policy))])


def _error_m(track: Track, policy: Policy) -> float:
    (t_ns, xyz), kept = track, _anchors(track, policy)
    before = np.searchsorted(t_ns[kept], t_ns, side="right") - 1
    return float(distance(xyz, interpolate(t_ns[kept], xyz[kept], before, t_ns)).max())


def _best_seconds(jobs: Mapping[str, list[Any]], rounds: int) -> dict[str, float]:
    """The jobs take turns, so that a busy moment on the machine slows them alike."""
    best = dict.fromkeys(jobs, np.inf)
    for _ in range(rounds):
        for name, calls in jobs.items():
            start = time.thread_time()
            for call in calls:
                call()
            best[name] = min(best[name], time.thread_time() - start)
    return best


def _checks(name: str, rows: list[Comparison], most_anchors: float) -> list[dict[str, Any]]:
    alone = geometric_mean(row.anchors / row.peer_anchors for row in rows)
    defaults = geometric_mean(row.default_anchors / row.peer_anchors for row in rows)
    speedup = min(row.speed / row.peer_speed for row in rows)
    return [
        _at_most(f"{name}: anchors / peer's", alone, most_anchors),
        _at_most(f"{name}: anchors / peer's, default policy", defaults, most_anchors),
        _at_most(f"{name}: error, m", max(row.error_m for row in rows), _DEFAULTS.max_error_m),
        _check(f"{name}: least speed / peer's", speedup, 4, passed=speedup >= 4),
    ]


def _at_most(name: str, value: float, limit: float) -> dict[str, Any]:
    return _check(name, value, limit, passed=value <= limit)


def _check(name: str, value: float, limit: float, *, passed: bool) -> dict[str, Any]:
    return {"name": name, "value": value, "limit": limit, "passed": passed}


def _print_table(title: str, rows: list[dict[str, Any]]) -> None:
    table = Table(*(key.replace("_", " ") for key in rows[0]), title=title.capitalize())
    for row in rows:
        table.add_row(*(f"{v:.4g}" if isinstance(v, float) else str(v) for v in row.values()))
    Console(width=110).print(table)


if __name__ == "__main__":
    raise SystemExit(main())

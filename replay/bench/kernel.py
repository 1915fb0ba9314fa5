"""The simplifier beside MobilityDB's at 0.1 m: anchors, speed, and the cost of the worst cases.

    python -m replay.bench.kernel DATA_FOLDER [--json]

Trackseal works in windows of 8,192 rows, once with the distance bound alone and once with the
default policy, which adds the time bound and splits runs at gaps. MobilityDB gets each track both
whole and in the same windows, and is credited with its fewer anchors and its shorter time. Times
are the best of several, in CPU time on one thread. The exit code is 1 if a target is missed.
"""

import json
import operator
import time
from collections.abc import Callable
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
from pipeline.events.rows import Rows
from pipeline.kernels.interpolate import Floats, Ints, distance, interpolate
from pipeline.kernels.simplify import choose_anchors
from replay.bench.measuring import best_seconds, new_parser
from replay.bench.mobilitydb import MobilityTrack, simplify_all
from replay.bench.worst_cases import worst_cases
from replay.demo.scenarios import warehouse
from replay.readers.formats import detect, reader_for
from replay.readers.interface import ReadOptions
from replay.readers.source import Source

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
    whole, windows = peers
    jobs: dict[str, Callable[[], object]] = {
        "whole": partial(simplify_all, whole, bound),
        "windows": partial(simplify_all, windows, bound),
        "ours": _simplifier(track, _DEFAULTS),
    }
    seconds = best_seconds(jobs, rounds=3, clock=time.thread_time)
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
    jobs = {name: _simplifier(track, _DEFAULTS) for name, track in tracks.items()}
    seconds = best_seconds(jobs, rounds=9, clock=time.thread_time)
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
        _check("dearest worst case / usual", max(case["cost"] for case in costs), 5),
    ]
    return {"tracks": [asdict(row) for row in (*real, robot)], "costs": costs, "checks": checks}


def main() -> int:
    parser = new_parser(__doc__)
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


def _simplifier(track: Track, policy: Policy) -> Callable[[], list[Ints]]:
    """A call that gives each window's anchors. Windows and runs are found before it is timed."""
    windows = [
        (t_ns, xyz, np.append(0, np.flatnonzero(np.diff(t_ns) > policy.max_gap_ns) + 1))
        for t_ns, xyz in _windows(track)
    ]
    bounds = policy.max_error_m, policy.max_error_ns
    return lambda: [choose_anchors(*window, *bounds) for window in windows]


def _anchors(track: Track, policy: Policy) -> Ints:
    return np.concatenate([i * _WINDOW + own for i, own in enumerate(_simplifier(track, policy)())])


def _error_m(track: Track, policy: Policy) -> float:
    (t_ns, xyz), kept = track, _anchors(track, policy)
    before = np.searchsorted(t_ns[kept], t_ns, side="right") - 1
    return float(distance(xyz, interpolate(t_ns[kept], xyz[kept], before, t_ns)).max())


def _checks(name: str, rows: list[Comparison], most_anchors: float) -> list[dict[str, Any]]:
    alone = geometric_mean(row.anchors / row.peer_anchors for row in rows)
    defaults = geometric_mean(row.default_anchors / row.peer_anchors for row in rows)
    speedup = min(row.speed / row.peer_speed for row in rows)
    return [
        _check(f"{name}: anchors / peer's", alone, most_anchors),
        _check(f"{name}: anchors / peer's, default policy", defaults, most_anchors),
        _check(f"{name}: error, m", max(row.error_m for row in rows), _DEFAULTS.max_error_m),
        _check(f"{name}: least speed / peer's", speedup, 4, operator.ge),
    ]


def _check(
    name: str, value: float, limit: float, holds: Callable[[float, float], bool] = operator.le
) -> dict[str, Any]:
    return {"name": name, "value": value, "limit": limit, "passed": holds(value, limit)}


def _print_table(title: str, rows: list[dict[str, Any]]) -> None:
    table = Table(*(key.replace("_", " ") for key in rows[0]), title=title.capitalize())
    for row in rows:
        table.add_row(*(f"{v:.4g}" if isinstance(v, float) else str(v) for v in row.values()))
    Console(width=110).print(table)


def reference_set(folder: Path) -> dict[str, Track]:
    """The real captures on which anchor counts are compared, by name and in time order."""
    captures = {
        "poses/udel_arl.txt": ReadOptions(),
        "poses/freiburg1_xyz-groundtruth.txt": ReadOptions(),
        "poses/V102_groundtruth.csv": ReadOptions(),
        "poses/KITTI_00_gt.txt": ReadOptions(times=folder / "poses/KITTI_00_gt_times.txt"),
        "uwb-indoor/raw_uwbtags.csv": ReadOptions(unit="mm", timezone="Europe/Copenhagen"),
        "uwb-outdoor/LS.csv": ReadOptions(),
        "uwb-outdoor/ESKF.csv": ReadOptions(),
        "uwb-outdoor/trajectory.csv": ReadOptions(),
    }
    return {Path(name).stem: _load(folder / name, options) for name, options in captures.items()}


def _load(path: Path, options: ReadOptions) -> Track:
    with Source(path) as source:
        chunks = reader_for(detect(source))(source, options)
        rows = Rows.concat([chunk.batch.rows for chunk in chunks])
    # MobilityDB refuses a repeated time, so both sides get the first row of each microsecond.
    first = np.unique(rows.t_ns // 1000, return_index=True)[1]
    return rows.t_ns[first], rows.xyz[first]


if __name__ == "__main__":
    raise SystemExit(main())

"""The distance that `report` gives, beside the true one and the sum of all steps.

    python -m replay.bench.distance [DATA_FOLDER]

Each made-up walk is 16 m long, lies within ten minutes of standing, and is drawn with 50 seeds.
A clean capture's true length is the sum of its steps. The exit code is 1 if a walk with white noise
is off by over 20%, or a clean track by over 1%.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeline.api.store import Store
from pipeline.events.rows import Floats, Rows
from pipeline.events.times import SECOND_NS
from replay.api import replay
from replay.bench.measuring import new_parser, print_figures
from replay.demo.scenarios import START_NS
from replay.engine.driver import replay_rows

NOISY_SHARE, CLEAN_SHARE = 0.2, 0.01
_WALK_M, _SEEDS = 16.0, 50
_CLEAN = ("udel_arl.txt", "V102_groundtruth.csv", "freiburg1_xyz-groundtruth.txt")
_NOISY_WITH_UNITS = {
    "uwb-indoor/raw_uwbtags.csv": "mm",
    "uwb-outdoor/LS.csv": None,
    "uwb-outdoor/trajectory.csv": None,
}


class Walk(NamedTuple):
    """Round a circle, or along three sides of a rectangle. `drift_s` is how long noise lasts."""

    circle: bool = False
    hz: int = 10
    speed_m_per_s: float = 1.3
    noise_m: float = 0.1
    drift_s: float = 0.0

    def rows(self, seed: int) -> Rows:
        t_s = np.arange(600 * self.hz + 1) / self.hz
        way_m = ((t_s - 200) * self.speed_m_per_s).clip(0, _WALK_M)
        if self.circle:
            turn, radius_m = 2 * np.pi * way_m / _WALK_M, _WALK_M / (2 * np.pi)
            x, y = radius_m * np.cos(turn), radius_m * np.sin(turn)
        else:
            x, y = (np.interp(way_m, (0, 6, 10, 16), at) for at in ((0, 6, 6, 0), (0, 0, 4, 4)))
        noise = np.random.default_rng(seed).normal(0, self.noise_m, (len(t_s), 2))
        if self.drift_s:
            kept = np.exp(-1 / (self.hz * self.drift_s))
            for row in range(1, len(noise)):
                noise[row] = kept * noise[row - 1] + np.sqrt(1 - kept**2) * noise[row]
        xyz = np.column_stack([x + noise[:, 0], y + noise[:, 1], np.zeros(len(t_s))])
        return Rows.in_frame(START_NS + np.rint(t_s * SECOND_NS).astype(np.int64), xyz)


_WALKS = {
    "10 cm of noise": Walk(),
    "round a circle": Walk(circle=True),
    "at 0.3 m/s": Walk(speed_m_per_s=0.3),
    "at 1 Hz": Walk(hz=1),
    "noise that drifts over 5 s": Walk(drift_s=5),
    "noise that drifts over 20 s": Walk(drift_s=20),
    "a clean circle": Walk(circle=True, noise_m=0),
}


@contextmanager
def _new_store() -> Iterator[Store]:
    with tempfile.TemporaryDirectory() as folder, Store(folder) as store:
        yield store


def _steps_m(xyz: Floats) -> float:
    return float(np.linalg.norm(np.diff(xyz, axis=0), axis=1).sum())


def _distances(store: Store, source: bool) -> Floats:
    return np.array([row.distance_m for row in store.report(source=source)])


def measure_walk(name: str, walk: Walk) -> bool:
    tracks = {f"walk-{seed}": walk.rows(seed) for seed in range(_SEEDS)}
    with _new_store() as store:
        replay_rows(store, tracks)
        found, rough = _distances(store, True), _distances(store, False)
    figures = {
        "steps_m": float(np.median([_steps_m(rows.xyz) for rows in tracks.values()])),
        "least_m": found.min(),
        "median_m": float(np.median(found)),
        "most_m": found.max(),
        "anchors_least_m": rough.min(),
        "anchors_most_m": rough.max(),
    }
    print_figures({"walk": name}, figures, 2)
    share = NOISY_SHARE if walk.noise_m else CLEAN_SHARE
    return bool(walk.drift_s or np.abs(found / _WALK_M - 1).max() <= share)


def measure_capture(path: Path, unit: str | None = None) -> float:
    """Returns the share by which the report differs from the sum of all steps."""
    with _new_store() as store:
        replay(store, path, unit=unit)
        tables = (store.observations(each.track) for each in store.tracks())
        steps_m = sum(_steps_m(table[["x", "y", "z"]].to_numpy()) for table in tables)
        found, rough = (float(_distances(store, source).sum()) for source in (True, False))
    figures = {"steps_m": steps_m, "report_m": found, "anchors_m": rough}
    print_figures({"capture": path.name}, figures, 2)
    return abs(found / steps_m - 1)


def main() -> int:
    parser = new_parser(__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="the folder of the public captures")
    data = parser.parse_args().data
    passed = [measure_walk(name, walk) for name, walk in _WALKS.items()]
    if data:
        passed += [measure_capture(data / "poses" / name) <= CLEAN_SHARE for name in _CLEAN]
        for name, unit in _NOISY_WITH_UNITS.items():
            measure_capture(data / name, unit)
    return 0 if all(passed) else 1


if __name__ == "__main__":
    raise SystemExit(main())

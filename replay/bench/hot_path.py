"""The whole `trackseal replay` process, beside MobilityDB's simplify call alone on the same points.

python -m replay.bench.hot_path
"""

import json
import shutil
import statistics
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from pipeline.api.store import Store
from pipeline.events.limits import WINDOW_ROWS
from pipeline.events.rows import Rows
from replay.bench.measuring import TRACKSEAL, print_figures, timed
from replay.bench.mobilitydb import MobilityTrack, simplify_all
from replay.bench.reading import DAY_ROWS, STAMPS, write_csv
from replay.bench.worst_cases import worst_cases
from replay.demo.scenarios import warehouse
from replay.engine.driver import replay_rows

REPEATS = 3


def replay_process(capture: Path) -> tuple[float, dict[str, Any]]:
    store = capture.with_name("store")
    command = [*TRACKSEAL, "replay", str(capture), "--json"]
    output, seconds = timed(lambda: subprocess.check_output([*command, "--store", str(store)]))
    shutil.rmtree(store)
    return seconds, json.loads(output)


def against_the_peer(capture: Path) -> float:
    """The two take turns, and each is credited with its median."""
    write_csv(capture, 4 * DAY_ROWS, STAMPS["decimal seconds"])
    tracks = warehouse().tracks
    cuts = [slice(start, start + WINDOW_ROWS) for start in range(0, DAY_ROWS, WINDOW_ROWS)]
    peers = {
        "windows": [MobilityTrack(t.t_ns[cut], t.xyz[cut]) for t in tracks for cut in cuts],
        "whole tracks": [MobilityTrack(t.t_ns, t.xyz) for t in tracks],
    }
    _, summary = replay_process(capture)  # the first run after installing compiles the kernels
    ours = []
    theirs: dict[str, list[float]] = {name: [] for name in peers}
    for _ in range(REPEATS):
        ours.append(replay_process(capture)[0])
        for name, loaded in peers.items():
            theirs[name].append(timed(partial(simplify_all, loaded, 0.1))[1])
    replay_s = statistics.median(ours)
    for name, seconds in theirs.items():
        peer_s = statistics.median(seconds)
        _print(f"MobilityDB on {name}", replay_s=replay_s, peer_s=peer_s, speedup=peer_s / replay_s)
    sizes = {name: summary[name] for name in ("anchors", "dense_bytes", "compact_bytes")}
    _print("their size", **sizes, ratio=sizes["dense_bytes"] / sizes["compact_bytes"])
    return replay_s


def in_process(folder: Path, rows: Rows) -> tuple[float, float]:
    """The least of three times from arrays to checkpoint, and compact over dense bytes."""
    seconds = []
    for _ in range(3):
        with Store(folder) as store:
            done, taken_s = timed(partial(replay_rows, store, {"track": rows}))
        seconds.append(taken_s)
        shutil.rmtree(folder)
    return min(seconds), done.compact_bytes / done.dense_bytes


def _print(case: str, **figures: float) -> None:
    print_figures({"case": case}, figures, digits=4)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        capture, store = Path(folder, "fleet.csv"), Path(folder, "store")
        once_s = against_the_peer(capture)
        write_csv(capture, 40 * DAY_ROWS, STAMPS["decimal seconds"])
        tenfold_s = replay_process(capture)[0]
        _print("ten times the rows", replay_s=tenfold_s, times_as_long=tenfold_s / once_s)
        (robot,) = warehouse(tracks=1).tracks
        usual_s, share = in_process(store, Rows.in_frame(robot.t_ns, robot.xyz))
        _print("one robot's day", seconds=usual_s, ratio=1 / share)
        for name, track in worst_cases(DAY_ROWS).items():
            seconds, share = in_process(store, Rows.in_frame(*track))
            _print(name, times_the_usual=seconds / usual_s, share_of_dense=share)


if __name__ == "__main__":
    main()

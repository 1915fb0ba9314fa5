"""The whole `trackseal replay` process, beside MobilityDB's simplify call alone on the same points.

python -m replay.bench.hot_path
"""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from pipeline.api.store import Store, context_of
from pipeline.events.rows import Rows
from replay.bench.mobilitydb import MobilityTrack
from replay.bench.reading import DAY_ROWS, STAMPS, write_csv
from replay.bench.worst_cases import worst_cases
from replay.driver import replay_rows
from replay.scenarios import warehouse

REPEATS = 5


def replay_process(capture: Path) -> tuple[float, dict[str, Any]]:
    store = capture.with_name("store")
    command = [sys.executable, "-m", "pipeline.cli", "replay", str(capture), "--json"]
    start = time.perf_counter()
    output = subprocess.check_output([*command, "--store", str(store)])
    seconds = time.perf_counter() - start
    shutil.rmtree(store)
    return seconds, json.loads(output)


def against_the_peer(capture: Path) -> float:
    """The two take turns, and each is credited with its median."""
    write_csv(capture, 4 * DAY_ROWS, STAMPS["decimal seconds"])
    peers = [MobilityTrack(track.t_ns, track.xyz) for track in warehouse().tracks]
    _, summary = replay_process(capture)  # the first run after installing compiles the kernels
    ours, theirs = [], []
    for _ in range(REPEATS):
        ours.append(replay_process(capture)[0])
        start = time.perf_counter()
        for peer in peers:
            peer.simplify(0.1)
        theirs.append(time.perf_counter() - start)
    replay_s, peer_s = statistics.median(ours), statistics.median(theirs)
    _print("4 x 864,000 rows", replay_s=replay_s, mobilitydb_s=peer_s, speedup=peer_s / replay_s)
    sizes = {name: summary[name] for name in ("anchors", "dense_bytes", "compact_bytes")}
    _print("their size", **sizes, ratio=sizes["dense_bytes"] / sizes["compact_bytes"])
    return replay_s


def in_process(folder: Path, rows: Rows) -> tuple[float, float]:
    """The least of three times from arrays to checkpoint, and compact over dense bytes."""
    seconds = []
    for _ in range(3):
        with Store(folder) as store:
            start = time.perf_counter()
            done = replay_rows(context_of(store), {"track": rows})
            seconds.append(time.perf_counter() - start)
        shutil.rmtree(folder)
    return min(seconds), done.compact_bytes / done.dense_bytes


def _print(case: str, **figures: float) -> None:
    print(json.dumps({"case": case} | {k: round(v, 4) for k, v in figures.items()}), flush=True)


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

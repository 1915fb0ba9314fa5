"""Trackseal beside its peers on real captures: bytes, true worst error and speed.

    python -m replay.bench.peers DATA_FOLDER [--max-error M] [--json]

Every method gets the same rows: times and positions alone, one row to a microsecond, as MobilityDB
needs. Trackseal is charged every byte of its segments and checkpoints, under its default policy.
A simplifier's own format takes 32 bytes a point or more, so it is charged only what its points take
in our column coding or in lossless pcodec, whichever is smaller. "Our anchors alone" is Trackseal's
simplifier on those same terms. The error is each row's distance, in 3-D, from the stored line at
its own time. Speed is a whole replay for Trackseal, and the one call, with the data loaded, for the
others: the best of three, but once for MovingPandas.
"""

import argparse
import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from pipeline.events.errors import TracksealError, missing_extra
from pipeline.events.rows import Rows
from replay.bench import peer_methods
from replay.bench.peer_methods import Stored, Tracks
from replay.engine.capture import read_capture
from replay.gate.line import Line
from replay.gate.markdown import figure, plain, table
from replay.gate.method import errors_m
from replay.readers.interface import ReadOptions

OURS, OUR_ANCHORS = "Trackseal", "Our anchors alone"
METHODS: Mapping[str, Callable[[Tracks, float], Stored]] = {
    OURS: peer_methods.trackseal,
    OUR_ANCHORS: peer_methods.trackseal_anchors,
    "MobilityDB": peer_methods.mobilitydb,
    "MovingPandas": peer_methods.movingpandas,
    "Douglas-Peucker": peer_methods.douglas_peucker,
    "Parquet, zstd": peer_methods.parquet,
    "Quantised pcodec": peer_methods.quantised_pcodec,
}
_FOLDERS = ("poses", "ros", "uwb-indoor", "uwb-outdoor", "gpx", "bus", "ais", "ruview")
_OPTIONS = {"raw_uwbtags.csv": ReadOptions(unit="mm", timezone="Europe/Copenhagen")}
_ROUNDING_M = 1e-6


@dataclass(frozen=True)
class Result:
    """`floor_error_m` leaves out z. `exact_points` counts the real observations that are kept."""

    bytes: int
    exact_points: int
    error_m: float
    floor_error_m: float
    within_bound: bool
    rows_per_s: float


@dataclass(frozen=True)
class Comparison:
    capture: str
    tracks: int
    rows: int
    methods: Mapping[str, Result]


def compare(name: str, tracks: Tracks, bound_m: float) -> Comparison:
    rows, results = sum(map(len, tracks)), {}
    for method, store in METHODS.items():
        stored = store(tracks, bound_m)
        error_m, floor_m = (_worst_m(tracks, stored.tracks, z) for z in (1, 0))
        results[method] = Result(
            stored.bytes,
            sum(map(len, stored.tracks)) if stored.exact else 0,
            error_m,
            floor_m,
            error_m <= bound_m + _ROUNDING_M,
            rows / max(stored.seconds, 1e-9),
        )
    return Comparison(name, len(tracks), rows, results)


def measure(folder: Path, bound_m: float) -> tuple[list[Comparison], list[str]]:
    """The comparisons, and why any file was left out."""
    found, unread = [], []
    seen: dict[bytes, Path] = {}
    for path in (path for own in _FOLDERS for path in sorted((folder / own).glob("*"))):
        if path.name.startswith("LICENSE") or path.stem.endswith("_times"):
            continue
        try:
            tracks = _common_rows(path)
        except TracksealError as error:
            unread.append(str(error))
            continue
        content = b"".join(rows.t_ns.tobytes() + rows.xyz.tobytes() for rows in tracks)
        if (first := seen.setdefault(content, path)) != path:
            unread.append(f"{path.name}: it has the same rows as {first.name}.")
            continue
        print(f"Measuring {path.name}", file=sys.stderr, flush=True)
        found.append(compare(path.name, tracks, bound_m))
    return found, unread


def page(found: Sequence[Comparison], unread: Sequence[str], bound_m: float) -> Iterator[str]:
    yield f"### Bytes at {bound_m:g} m\n\nA figure in brackets broke the bound."
    yield _table(found, lambda own: _bracketed(f"{own.bytes:,}", own))
    yield "### Worst error, m\n\nAfter a slash: on the floor plane, where that differs."
    yield _table(found, _errors)
    yield "### Observations kept exactly"
    yield _table(found, lambda own: f"{own.exact_points:,}")
    yield "### Thousand rows a second"
    yield _table(found, lambda own: figure(own.rows_per_s / 1000))
    yield "### Trackseal against each peer\n\nRatios are geometric means of ours over the peer's."
    headings = ["Peer", "Keeps the bound", "Our bytes", "Our anchors' bytes", "Our speed"]
    headings += ["Our simplifier's speed", "Smaller than Trackseal, and within the bound, on"]
    peers = (method for method in METHODS if method not in (OURS, OUR_ANCHORS))
    yield table(headings, [_against(found, peer) for peer in peers])
    if unread:
        yield "Not measured:\n\n" + "\n".join(f"- {plain(reason)}" for reason in unread)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help=f"holds any of {', '.join(_FOLDERS)}")
    parser.add_argument("--max-error", type=float, default=0.1, metavar="M", help="default: 0.1")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    given = parser.parse_args(arguments)
    if not all(map(find_spec, ("pymeos", "movingpandas", "pcodec"))):
        parser.error(str(missing_extra("bench", "This benchmark")))
    if not 1e-6 <= given.max_error <= 1e6:
        parser.error("--max-error must be 1e-6 to 1e6 metres.")
    found, unread = measure(given.data, given.max_error)
    if not found:
        parser.error(f"{given.data} has no capture that can be read in {', '.join(_FOLDERS)}.")
    if given.json:
        captures = [asdict(own) for own in found]
        print(json.dumps({"max_error_m": given.max_error, "captures": captures, "unread": unread}))
    else:
        print("\n\n".join(page(found, unread, given.max_error)))
    return 0


def _common_rows(path: Path) -> Tracks:
    """A track for each frame, with the first row of each microsecond."""
    times = path.with_stem(f"{path.stem}_times")
    options = _OPTIONS.get(path.name, ReadOptions(times=times if times.exists() else None))
    tracks = []
    for rows in read_capture(path, options).values():
        for code in range(len(rows.frames)):
            if len(own := rows.take(rows.frame == code)):
                first = np.unique(own.t_ns // 1000, return_index=True)[1]
                tracks.append(Rows.in_frame(own.t_ns[first], own.xyz[first]))
    return tracks


def _worst_m(tracks: Tracks, stored: Tracks, z_weight: int) -> float:
    worst = 0.0
    for pair in zip(tracks, stored, strict=True):
        rows, kept = (replace(own, xyz=own.xyz * (1, 1, z_weight)) for own in pair)
        worst = max(worst, float(errors_m(rows, [Line.unbroken(kept)]).max()))
    return worst


def _table(found: Sequence[Comparison], cell: Callable[[Result], str]) -> str:
    rows = [[own.capture, f"{own.rows:,}", *map(cell, own.methods.values())] for own in found]
    return table(["Capture", "Rows", *METHODS], rows)


def _bracketed(text: str, result: Result) -> str:
    return text if result.within_bound else f"({text})"


def _errors(result: Result) -> str:
    whole, floor = figure(result.error_m), figure(result.floor_error_m)
    return whole if result.within_bound or whole == floor else f"{whole} / {floor}"


def _against(found: Sequence[Comparison], peer: str) -> list[str]:
    def ratio(method: str, measure: str) -> str:
        pairs = ((own.methods[method], own.methods[peer]) for own in found)
        return figure(geometric_mean(getattr(a, measure) / getattr(b, measure) for a, b in pairs))

    within = [own for own in found if own.methods[peer].within_bound]
    wins = [own.capture for own in within if own.methods[peer].bytes < own.methods[OURS].bytes]
    return [
        peer,
        f"{len(within)} of {len(found)}",
        *(ratio(ours, what) for what in ("bytes", "rows_per_s") for ours in (OURS, OUR_ANCHORS)),
        f"{len(wins)}: {', '.join(wins)}" if wins else "none",
    ]


if __name__ == "__main__":
    raise SystemExit(main())

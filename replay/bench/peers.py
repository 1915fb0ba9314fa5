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

import io
import json
import math
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from importlib.util import find_spec
from operator import itemgetter
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import shapely

from pipeline.api.admin import open_admin
from pipeline.api.settings import Settings
from pipeline.events.errors import TracksealError, missing_extra
from pipeline.events.policy import Policy
from pipeline.events.rows import Ints, Rows
from pipeline.tracks.runs import simplified_runs
from replay.bench.captures import FOLDERS, real_captures
from replay.bench.measuring import new_parser, timed
from replay.bench.mobilitydb import MobilityTrack, simplify_all
from replay.engine.capture import read_capture
from replay.engine.driver import replay_rows
from replay.gate.baselines import packed
from replay.gate.line import Line
from replay.gate.markdown import figure, plain, table
from replay.gate.method import errors_m
from replay.readers.interface import ReadOptions

T = TypeVar("T")
Tracks = Sequence[Rows]

_ROUNDS = 3
OURS, OUR_ANCHORS = "Trackseal", "Our anchors alone"
_ROUNDING_M = 1e-6


@dataclass(frozen=True)
class Stored:
    """`tracks` is what can be read back. `exact` says that those are real observations."""

    tracks: Tracks
    bytes: int
    seconds: float
    exact: bool = True


def trackseal(tracks: Tracks, bound_m: float) -> Stored:
    """A whole replay from memory into a new store: log, simplify, hash, sign and store."""
    named = {f"{number:06}": rows for number, rows in enumerate(tracks)}
    policy, best_s = Policy(max_error_m=bound_m), math.inf
    for _ in range(_ROUNDS):
        with (
            TemporaryDirectory() as folder,
            open_admin(Settings.model_construct(store=Path(folder))) as store,
        ):
            replayed, seconds = timed(partial(replay_rows, store, named, policy))
            best_s = min(best_s, seconds)
            anchors = store.anchors()
    kept = [
        Rows.in_frame(own["t_ns"].to_numpy(), own[["x", "y", "z"]].to_numpy())
        for _, own in anchors.groupby("track")
    ]
    return Stored(kept, replayed.compact_bytes, best_s)


def trackseal_anchors(tracks: Tracks, bound_m: float) -> Stored:
    """Our simplifier on the other simplifiers' terms: the distance bound alone, and no receipts."""
    policy, window = Policy(max_error_m=bound_m, max_error_s=1e9, max_gap_s=1e9), 8192

    def anchors(rows: Rows) -> Rows:
        windows = (rows.take(slice(at, at + window)) for at in range(0, len(rows), window))
        return Rows.concat([simplified_runs(own, policy).anchors for own in windows])

    kept, seconds = _best_of_rounds(lambda: [anchors(rows) for rows in tracks])
    return Stored(kept, _least_bytes(kept), seconds)


def mobilitydb(tracks: Tracks, bound_m: float) -> Stored:
    loaded = [MobilityTrack(rows.t_ns, rows.xyz) for rows in tracks]
    _, seconds = _best_of_rounds(lambda: simplify_all(loaded, bound_m))
    return _simplified(tracks, [track.anchors(bound_m) for track in loaded], seconds)


def movingpandas(tracks: Tracks, bound_m: float) -> Stored:
    """Its top-down time-ratio method, which sees only x and y. It is slow, and so timed once."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It names each optional library that it misses.
        import movingpandas as mpd  # optional
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 10_000))
    kept, seconds = [], 0.0
    for rows in tracks:
        if len(rows) < 3:
            kept.append(np.arange(len(rows)))
            continue
        frame = pd.DataFrame({"x": rows.xyz[:, 0], "y": rows.xyz[:, 1], "row": range(len(rows))})
        frame["t"] = pd.to_datetime(rows.t_ns // 1000, unit="us")
        # Any frame in metres will do.
        trajectory = mpd.Trajectory(frame, 0, t="t", x="x", y="y", crs="EPSG:3857")
        start = time.perf_counter()
        simplified = mpd.TopDownTimeRatioGeneralizer(trajectory).generalize(bound_m)
        seconds += time.perf_counter() - start
        kept.append(np.unique(simplified.df["row"].to_numpy()))
    return _simplified(tracks, kept, seconds)


def douglas_peucker(tracks: Tracks, bound_m: float) -> Stored:
    """GEOS's, through shapely, which sees only x and y. z carries the row's number."""
    lines: list[Any] = [
        shapely.linestrings(rows.xyz[:, 0], rows.xyz[:, 1], np.arange(len(rows)))
        if len(rows) > 1
        else shapely.Point(0, 0, 0)
        for rows in tracks
    ]
    simplified, seconds = _best_of_rounds(
        lambda: shapely.simplify(lines, bound_m, preserve_topology=False)
    )
    numbers = (shapely.get_coordinates(line, include_z=True)[:, 2] for line in simplified)
    kept = [
        np.union1d(own.astype(np.int64), [0, len(rows) - 1])
        for own, rows in zip(numbers, tracks, strict=True)
    ]
    return _simplified(tracks, kept, seconds)


def parquet(tracks: Tracks, _bound_m: float) -> Stored:
    """Lossless, at zstd's level 9, in the smallest of three encodings."""
    rows, counts = Rows.concat(tracks), [len(own) for own in tracks]
    numbers = np.repeat(np.arange(len(tracks)), counts)
    columns = pa.table(
        {"track": numbers, "t": rows.t_ns, **dict(zip("xyz", rows.xyz.T, strict=True))}
    )

    def write(floats: str) -> bytes:
        encodings = dict.fromkeys(("track", "t"), "DELTA_BINARY_PACKED")
        encodings |= dict.fromkeys("xyz", floats) if floats else {}
        pq.write_table(
            columns,
            stream := io.BytesIO(),
            compression="zstd",
            compression_level=9,
            use_dictionary=False if floats else list("xyz"),
            column_encoding=encodings,
            write_statistics=False,
            store_schema=False,
        )
        return stream.getvalue()

    best = min(("", "PLAIN", "BYTE_STREAM_SPLIT"), key=lambda floats: len(write(floats)))
    data, seconds = _best_of_rounds(lambda: write(best))
    back = pq.read_table(io.BytesIO(data))
    rows = Rows.in_frame(back["t"].to_numpy(), np.column_stack([back[axis] for axis in "xyz"]))
    return Stored(_split(rows, counts), len(data), seconds)


def quantised_pcodec(tracks: Tracks, bound_m: float) -> Stored:
    """Every row, rounded to the coarsest grid that keeps the bound. Times stay exact."""
    from pcodec import standalone  # optional

    rows, counts = Rows.concat(tracks), [len(own) for own in tracks]
    origin = rows.xyz[0]
    step_m = 2 * bound_m / math.sqrt(int(np.count_nonzero(np.ptp(rows.xyz, axis=0))) or 1)

    def write() -> list[bytes]:
        cells = np.rint((rows.xyz - origin) / step_m).astype(np.int64)
        return _pcodec([np.array(counts), rows.t_ns, *cells.T])

    parts, seconds = _best_of_rounds(write)
    counts_back, t_ns, *cells = map(standalone.simple_decompress, parts)
    back = replace(rows, t_ns=t_ns, xyz=origin + step_m * np.column_stack(cells))
    size = sum(map(len, parts)) + origin.nbytes + 8
    return Stored(_split(back, counts_back.tolist()), size, seconds, exact=False)


def _simplified(tracks: Tracks, kept: Sequence[Ints], seconds: float) -> Stored:
    chosen = [rows.take(own) for rows, own in zip(tracks, kept, strict=True)]
    return Stored(chosen, _least_bytes(chosen), seconds)


def _least_bytes(tracks: Tracks) -> int:
    """The rows in our column coding or in lossless pcodec, whichever is smaller."""
    rows = Rows.concat(tracks)
    counts = np.array([len(own) for own in tracks])
    codings = packed(tracks), packed([rows]), _pcodec([rows.t_ns, *rows.xyz.T])
    return min(sum(map(len, parts)) for parts in codings) + len(_pcodec([counts])[0])


def _pcodec(columns: Sequence[Any]) -> list[bytes]:
    from pcodec import ChunkConfig, standalone  # optional

    return [standalone.simple_compress(np.ascontiguousarray(c), ChunkConfig()) for c in columns]


def _split(rows: Rows, counts: Sequence[int]) -> Tracks:
    stops = np.cumsum(counts).tolist()
    return [rows.take(slice(stop - n, stop)) for stop, n in zip(stops, counts, strict=True)]


def _best_of_rounds(call: Callable[[], T]) -> tuple[T, float]:
    return min((timed(call) for _ in range(_ROUNDS)), key=itemgetter(1))


METHODS: Mapping[str, Callable[[Tracks, float], Stored]] = {
    OURS: trackseal,
    OUR_ANCHORS: trackseal_anchors,
    "MobilityDB": mobilitydb,
    "MovingPandas": movingpandas,
    "Douglas-Peucker": douglas_peucker,
    "Parquet, zstd": parquet,
    "Quantised pcodec": quantised_pcodec,
}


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
    for path, options in real_captures(folder):
        try:
            tracks = _common_rows(path, options)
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


def main() -> int:
    parser = new_parser(__doc__)
    parser.add_argument("data", type=Path, help=f"holds any of {', '.join(FOLDERS)}")
    parser.add_argument("--max-error", type=float, default=0.1, metavar="M", help="default: 0.1")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    given = parser.parse_args()
    if not all(map(find_spec, ("pymeos", "movingpandas", "pcodec"))):
        parser.error(str(missing_extra("bench", "This benchmark")))
    if not 1e-6 <= given.max_error <= 1e6:
        parser.error("--max-error must be 1e-6 to 1e6 metres.")
    found, unread = measure(given.data, given.max_error)
    if not found:
        parser.error(f"{given.data} has no capture that can be read in {', '.join(FOLDERS)}.")
    if given.json:
        captures = [asdict(own) for own in found]
        print(json.dumps({"max_error_m": given.max_error, "captures": captures, "unread": unread}))
    else:
        print("\n\n".join(page(found, unread, given.max_error)))
    return 0


def _common_rows(path: Path, options: ReadOptions) -> Tracks:
    """A track for each frame, with the first row of each microsecond."""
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

"""Each peer's way of storing tracks, with the call that is timed and the bytes it is charged."""

import io
import math
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import shapely

from pipeline.api.admin import open_admin
from pipeline.api.settings import Settings
from pipeline.events.policy import Policy
from pipeline.events.rows import Ints, Rows
from pipeline.tracks.runs import simplified_runs
from replay.bench.mobilitydb import MobilityTrack
from replay.engine.driver import replay_rows
from replay.gate.baselines import packed

T = TypeVar("T")
Tracks = Sequence[Rows]

_ROUNDS = 3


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
    best_s = math.inf
    for _ in range(_ROUNDS):
        with (
            TemporaryDirectory() as folder,
            open_admin(Settings.model_construct(store=Path(folder))) as store,
        ):
            start = time.perf_counter()
            replayed = replay_rows(store, named, Policy(max_error_m=bound_m))
            best_s = min(best_s, time.perf_counter() - start)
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

    kept, seconds = _timed(lambda: [anchors(rows) for rows in tracks])
    return Stored(kept, _least_bytes(kept), seconds)


def mobilitydb(tracks: Tracks, bound_m: float) -> Stored:
    loaded = [MobilityTrack(rows.t_ns, rows.xyz) for rows in tracks]
    _, seconds = _timed(lambda: [track.simplify(bound_m) for track in loaded])
    return _simplified(tracks, [track.anchors(bound_m) for track in loaded], seconds)


def movingpandas(tracks: Tracks, bound_m: float) -> Stored:
    """Its top-down time-ratio method, which sees only x and y. It is slow, and so timed once."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It names each optional library that it misses.
        import movingpandas as mpd
    sys.setrecursionlimit(max(sys.getrecursionlimit(), 10_000))
    kept, seconds = [], 0.0
    for rows in tracks:
        if len(rows) < 3:
            kept.append(np.arange(len(rows)))
            continue
        table = pd.DataFrame({"x": rows.xyz[:, 0], "y": rows.xyz[:, 1], "row": range(len(rows))})
        table["t"] = pd.to_datetime(rows.t_ns // 1000, unit="us")
        # Any frame in metres will do.
        trajectory = mpd.Trajectory(table, 0, t="t", x="x", y="y", crs="EPSG:3857")
        start = time.perf_counter()
        simplified = mpd.TopDownTimeRatioGeneralizer(trajectory).generalize(bound_m)
        seconds += time.perf_counter() - start
        kept.append(np.unique(simplified.df["row"].to_numpy()))
    return _simplified(tracks, kept, seconds)


def douglas_peucker(tracks: Tracks, bound_m: float) -> Stored:
    """GEOS's, through shapely, which sees only x and y. The row's number rides along as z."""
    lines: list[Any] = [
        shapely.linestrings(rows.xyz[:, 0], rows.xyz[:, 1], np.arange(len(rows)))
        if len(rows) > 1
        else shapely.Point(0, 0, 0)
        for rows in tracks
    ]
    simplified, seconds = _timed(lambda: shapely.simplify(lines, bound_m, preserve_topology=False))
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
    table = pa.table(
        {"track": numbers, "t": rows.t_ns, **dict(zip("xyz", rows.xyz.T, strict=True))}
    )

    def write(floats: str) -> bytes:
        encodings = dict.fromkeys(("track", "t"), "DELTA_BINARY_PACKED")
        encodings |= dict.fromkeys("xyz", floats) if floats else {}
        pq.write_table(
            table,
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
    data, seconds = _timed(lambda: write(best))
    back = pq.read_table(io.BytesIO(data))
    rows = Rows.in_frame(back["t"].to_numpy(), np.column_stack([back[axis] for axis in "xyz"]))
    return Stored(_split(rows, counts), len(data), seconds)


def quantised_pcodec(tracks: Tracks, bound_m: float) -> Stored:
    """Every row, rounded to the coarsest grid that keeps the bound. Times stay exact."""
    from pcodec import standalone

    rows, counts = Rows.concat(tracks), [len(own) for own in tracks]
    origin = rows.xyz[0]
    step_m = 2 * bound_m / math.sqrt(int(np.count_nonzero(np.ptp(rows.xyz, axis=0))) or 1)

    def write() -> list[bytes]:
        cells = np.rint((rows.xyz - origin) / step_m).astype(np.int64)
        return _pcodec([np.array(counts), rows.t_ns, *cells.T])

    parts, seconds = _timed(write)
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
    from pcodec import ChunkConfig, standalone

    return [standalone.simple_compress(np.ascontiguousarray(c), ChunkConfig()) for c in columns]


def _split(rows: Rows, counts: Sequence[int]) -> Tracks:
    stops = np.cumsum(counts).tolist()
    return [rows.take(slice(stop - n, stop)) for stop, n in zip(stops, counts, strict=True)]


def _timed(call: Callable[[], T]) -> tuple[T, float]:
    best_s = math.inf
    for _ in range(_ROUNDS):
        start = time.perf_counter()
        result = call()
        best_s = min(best_s, time.perf_counter() - start)
    return result, best_s

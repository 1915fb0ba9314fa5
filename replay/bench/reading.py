"""The tolerant CSV reader against a strict one, and a replay's peak memory on a large capture.

python -m replay.bench.reading [--rows 8640000] [--no-memory]
"""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from pipeline.events.rows import Codes, Floats, Ints
from replay.bench.measuring import TRACKSEAL, best_seconds, new_parser, print_figures, timed
from replay.demo.scenarios import warehouse
from replay.readers import arrays, delimited
from replay.readers.interface import ReadOptions
from replay.readers.source import Source

DAY_ROWS = 864_000
REPEATS = 7
# How each kind of stamp is written, and the type that reads it with no loss.
STAMPS = {"decimal seconds": pa.decimal128(19, 9), "nanoseconds": pa.int64()}
STAMPS["RFC 3339"] = pa.timestamp("ns", "UTC")

Columns = tuple[Ints, Floats, Codes]


def write_csv(path: Path, rows: int, stamp: pa.DataType, *, shuffled: bool = False) -> None:
    """Four warehouse robots at 10 Hz, interleaved. Their first day repeats to fill `rows`."""
    tracks = warehouse(hours=24 * min(rows / 4 / DAY_ROWS, 1)).tracks
    t_ns = np.concatenate([track.t_ns for track in tracks])
    order = np.argsort(t_ns, kind="stable")
    if shuffled:
        np.random.default_rng(0).shuffle(order)
    names = pa.array([track.name for track in tracks])
    names = names.take(np.repeat(np.arange(4), [len(track.t_ns) for track in tracks])[order])
    xyz = np.concatenate([track.xyz for track in tracks])[order].T
    with path.open("wb") as file:
        file.write(b"track,t,x,y,z\n")
        for day, start in enumerate(range(0, rows, len(order))):
            stamps = _stamps(t_ns[order] + day * 86_400 * 10**9, stamp)
            table = pa.table([names, stamps, *xyz], names=list("ktxyz")).slice(0, rows - start)
            csv.write_csv(table, file, csv.WriteOptions(include_header=False, quoting_style="none"))


def _stamps(t_ns: Ints, stamp: pa.DataType) -> pa.Array:
    if pa.types.is_decimal(stamp):
        return arrays.replaced(pa.array(t_ns // 10**6).cast(pa.string()), r"(\d{3})$", r".\1")
    return pa.array(t_ns).cast(stamp)


def strict(path: Path, stamp: pa.DataType) -> list[Columns]:
    """Arrow on all cores, told every type, with no checks, straight to the same arrays."""
    types = {"track": pa.dictionary(pa.int32(), pa.string()), "t": stamp}
    types |= dict.fromkeys("xyz", pa.float64())
    table = csv.read_csv(path, convert_options=csv.ConvertOptions(column_types=types))
    words = stamp.byte_width // 8
    return [
        (
            np.ascontiguousarray(arrays.values(batch["t"], np.int64, words)[::words]),
            np.column_stack([arrays.values(batch[axis], np.float64) for axis in "xyz"]),
            arrays.values(batch["track"].indices, np.int32),
        )
        for batch in table.to_batches()
    ]


def tolerant(path: Path) -> list[Columns]:
    with Source(path) as source:
        batches = [chunk.batch for chunk in delimited.read(source, ReadOptions())]
    return [(batch.rows.t_ns, batch.rows.xyz, batch.track) for batch in batches]


def compare(path: Path, stamp: pa.DataType) -> dict[str, float]:
    readers = {"strict_s": partial(strict, path, stamp), "tolerant_s": partial(tolerant, path)}
    one, other = (read() for read in readers.values())
    for column in (0, 1):
        ours, theirs = (np.concatenate([part[column] for part in all_]) for all_ in (one, other))
        if not np.array_equal(ours, theirs):
            raise SystemExit("The two readers gave different rows.")
    best = best_seconds(readers, REPEATS)
    return best | {"ratio": best["tolerant_s"] / best["strict_s"]}


def peak_memory(path: Path, store: Path) -> dict[str, float]:
    """Of a whole `trackseal replay` process, by the kernel's count."""
    # A child starts with its parent's peak, so a small process in between does the measuring.
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [*TRACKSEAL, "replay", path, "--store", store, "--json"]
    outside = {name: value for name, value in os.environ.items() if "TRACKSEAL_" not in name}
    measured = [sys.executable, "-c", measure, *map(str, command)]
    output, wall_s = timed(lambda: subprocess.check_output(measured, env=outside))
    summary, peak = output.splitlines()
    return {
        "accepted": json.loads(summary)["accepted"],
        "peak_mb": int(peak) * (1 if sys.platform == "darwin" else 1024) / 1e6,
        "wall_s": wall_s,
    }


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--rows", type=int, default=10 * DAY_ROWS, help="for the memory runs")
    parser.add_argument("--no-memory", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "fleet.csv")
        for name, stamp in STAMPS.items():
            write_csv(path, 4 * DAY_ROWS, stamp)
            figures = compare(path, stamp)
            print_figures({"case": f"reading {4 * DAY_ROWS} rows, {name}"}, figures, digits=3)
        for order in () if arguments.no_memory else ("in time order", "shuffled"):
            write_csv(path, arguments.rows, STAMPS["decimal seconds"], shuffled=order == "shuffled")
            figures = peak_memory(path, Path(folder, order))
            print_figures({"case": f"replaying rows {order}"}, figures, digits=3)


if __name__ == "__main__":
    main()

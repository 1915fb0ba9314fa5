"""What a live fleet takes on disk, and what a long history adds to the cost of small jobs.

    python -m replay.bench.storage size
    python -m replay.bench.storage history --segments 100000

size     Bytes an observation of the whole folder, as `du` counts them, with the indexes built and
         every segment verified. `net` leaves out a fixed 1 MiB. The peers hold the same rows.
history  CPU seconds and peak memory of each job in a process of its own, start-up included, in a
         packed store of 50 tracks and in one with a tenth of its segments. This needs Linux.
"""

import io
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from pipeline.api.admin import Admin, open_admin
from pipeline.api.settings import load_settings
from pipeline.api.wiring import Wiring
from pipeline.events import limits
from pipeline.events.errors import StoreError, TracksealError, missing_extra
from pipeline.events.policy import Policy, PolicyRules
from pipeline.events.records import Barrier, encode_record
from pipeline.events.rows import Batch, Rows
from pipeline.events.times import SECOND_NS, format_time
from pipeline.events.topics import Topic
from pipeline.log.interface import Entry
from replay.bench.measuring import TRACKSEAL, new_parser, print_figures
from replay.demo.scenarios import START_NS, warehouse

_EPOCH_NS = limits.EPOCH_AGE_S * SECOND_NS
_MINUTE_NS = 60 * SECOND_NS
_FIXED_BYTES = 2**20
_ZONES = ("dock", "charger", "rack-a1", "rack-c2", "rack-f4")
POLICIES = {"as sent": Policy(), "1 mm": Policy(resolution_m=0.001)}
_HISTORY_TRACKS = 50
_EPOCHS_A_PACK = 500
# A process's peak memory starts from its parent's, so a small parent runs each command.
_METER = """
import resource, subprocess, sys
code = subprocess.call(sys.argv[1:], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)
sys.exit(code)
"""


@dataclass(frozen=True)
class LiveFleet:
    """Warehouse robots with 2 cm of noise, yaw, a confidence and jittered millisecond stamps."""

    robots: int
    hertz: int
    minutes: int

    def __str__(self) -> str:
        return f"{self.robots} robots, {self.hertz} Hz, {self.minutes} min"

    def batch(self) -> Batch:
        """All its rows, a tick after another."""
        random = np.random.default_rng(0)
        tracks = warehouse(hours=self.minutes / 60, tracks=self.robots).tracks
        ticks = self.minutes * 60 * self.hertz
        truth = np.stack([t.true_xyz[:: 10 // self.hertz][:ticks] for t in tracks], axis=1)
        step = np.diff(truth, axis=0, append=truth[-1:])
        moved = np.maximum.accumulate(step.any(axis=2) * np.arange(ticks)[:, None])
        yaw = np.take_along_axis(np.arctan2(step[..., 1], step[..., 0]), moved, axis=0).ravel()
        count = len(yaw)
        tick_ns = np.repeat(np.arange(ticks), self.robots) * (SECOND_NS // self.hertz)
        rows = Rows.in_frame(
            START_NS + tick_ns + random.integers(0, 5, count) * 10**6,
            truth.reshape(-1, 3) + random.normal(0, 0.02, (count, 3)) * [1, 1, 0],
            confidence=random.uniform(0.9, 1, count),
            yaw=yaw + random.normal(0, 0.01, count),
        )
        codes = np.tile(np.arange(self.robots, dtype=np.int32), ticks)
        return Batch(rows, codes, tuple(track.name for track in tracks))


FLEETS = LiveFleet(50, 10, 30), LiveFleet(50, 10, 120), LiveFleet(200, 1, 60)
# Each request is synced to disk, so this fleet is small.
ROW_BY_ROW = LiveFleet(10, 1, 30)


def disk_bytes(folder: Path) -> int:
    return sum(path.lstat().st_blocks * 512 for path in (folder, *folder.rglob("*")))


def write_live(folder: Path, fleet: LiveFleet, policy: Policy, rows_a_request: int) -> None:
    """Write the fleet with a barrier every 15 minutes, and build its indexes."""
    batch, wiring = fleet.batch(), Wiring(load_settings(store=folder))
    rows_an_epoch = limits.EPOCH_AGE_S * fleet.hertz * fleet.robots
    with Admin(wiring) as store:
        writer = wiring.batch_writer(PolicyRules(policy).for_track)
        for start in range(0, len(batch), rows_a_request):
            writer.write(batch.take(slice(start, start + rows_a_request)))
            if (start + rows_a_request) % rows_an_epoch == 0:
                store.flush()
        store.flush()
        boxes = warehouse(hours=0.01, tracks=1).zones
        for name in _ZONES:
            store.zones.add(name, box=boxes[name])
        _build_indexes(store)


def _build_indexes(store: Admin) -> None:
    store.visits("dock")
    store.search("waited at the dock")


def measure_size(fleet: LiveFleet, policy: Policy, rows_a_request: int) -> dict[str, float]:
    count = fleet.robots * fleet.hertz * fleet.minutes * 60
    with tempfile.TemporaryDirectory(prefix="trackseal-") as name:
        folder = Path(name)
        settings = load_settings(store=folder)
        write_live(folder, fleet, policy, rows_a_request)
        unpacked = disk_bytes(folder)
        with open_admin(settings) as store:
            store.pack()
            _build_indexes(store)
            if not store.verify(require="verified").passed:
                raise StoreError("The packed store doesn't verify.")
            peers = _peer_bytes(store)
        packed, views = disk_bytes(folder), disk_bytes(folder / "views")
        with open_admin(settings) as store:
            store.prune(older_than_days=0)
            compact = store.status().compact_bytes
        sizes = {
            "unpacked": unpacked,
            "unpacked_net": unpacked - _FIXED_BYTES,
            "packed": packed,
            "packed_net": packed - _FIXED_BYTES,
            **peers,
            "views": views,
            "segments": compact,
        }
        figures = {name: size / count for name, size in sizes.items()}
        return figures | {"pruned_to_compact": disk_bytes(folder) / compact}


def _peer_bytes(store: Admin) -> dict[str, int]:
    """The rows as the store holds them, a track after another, with no index and no proof."""
    from pcodec import ChunkConfig, standalone  # optional

    data = store.observations()[["track", "t_ns", "x", "y", "z", "confidence", "yaw"]]
    table = pa.Table.from_pandas(data, preserve_index=False)
    sizes = []
    split = dict.fromkeys(data.columns[2:], "BYTE_STREAM_SPLIT")
    # Dictionaries suit rounded values, and split bytes suit noisy ones. The smaller file counts.
    for floats in ({}, split):
        encodings = {"t_ns": "DELTA_BINARY_PACKED", **floats}
        others = [name for name in data if name not in encodings]
        file = io.BytesIO()
        parquet.write_table(
            table, file, compression="zstd", use_dictionary=others, column_encoding=encodings
        )
        sizes.append(file.tell())
    data["track"] = data["track"].factorize()[0]
    columns = (data[name].to_numpy() for name in data)
    parts = (standalone.simple_compress(np.ascontiguousarray(c), ChunkConfig()) for c in columns)
    return {"parquet_zstd": min(sizes), "pcodec": sum(map(len, parts))}


def size() -> None:
    cases = [(fleet, fleet.robots * fleet.hertz) for fleet in (*FLEETS, ROW_BY_ROW)]
    for fleet, rows_a_request in [*cases, (ROW_BY_ROW, 1)]:
        for name, policy in POLICIES.items():
            request = "a row" if rows_a_request == 1 else "a second"
            label = {"fleet": str(fleet), "rows": name, "request": request}
            print_figures(label, measure_size(fleet, policy, rows_a_request), digits=2)


def write_history(folder: Path, epochs: int) -> None:
    """Each track gets a segment an epoch, with a row a minute, on a round of a 40 m floor."""
    wiring = Wiring(load_settings(store=folder))
    names = tuple(f"robot-{number}" for number in range(_HISTORY_TRACKS))
    minute, code = np.divmod(np.arange(_EPOCH_NS // _MINUTE_NS * len(names)), len(names))
    angle = 2 * np.pi * (minute // 3 / 5 + code / len(names))
    xyz = np.column_stack([20 * np.cos(angle), 20 * np.sin(angle), 0 * angle]).round(3)
    rows = Rows.in_frame(START_NS + minute * _MINUTE_NS, xyz)
    with Admin(wiring) as store:
        writer = wiring.batch_writer(PolicyRules(Policy(max_gap_s=120)).for_track)
        barrier = encode_record(Barrier(None))
        barriers = [Entry(Topic.OBSERVATIONS, p, barrier) for p in range(wiring.log.partitions)]
        for epoch in range(epochs):
            later = replace(rows, t_ns=rows.t_ns + epoch * _EPOCH_NS)
            writer.write(Batch(later, code.astype(np.int32), names))
            wiring.log.append(barriers)
            if (epoch + 1) % _EPOCHS_A_PACK == 0 or epoch + 1 == epochs:
                store.flush()
                store.pack()


def _jobs(at_ns: int) -> dict[str, list[list[str]]]:
    """Each job's commands, in an order in which none builds the index that a later one needs."""
    minute = ["--from", format_time(at_ns), "--to", format_time(at_ns + _MINUTE_NS)]
    return {
        "where": [["where", "robot-0", "--at", format_time(at_ns)]],
        "first visits of a minute": [["visits", "--box", "0,0,25,25", *minute]],
        "add a zone, then search a minute": [
            ["zones", "add", "bay", "--box", "0,0,25,25"],
            ["search", "waited at the bay", *minute],
        ],
        "forget a minute": [["forget", "robot-0", *minute]],
        "key rotate, then status": [["key", "rotate"], ["status"]],
    }


def _run(folder: Path, arguments: list[str]) -> tuple[float, float]:
    """A command's CPU seconds and peak megabytes."""
    command = [sys.executable, "-c", _METER, *TRACKSEAL, *arguments, "--store", str(folder)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise StoreError(f"`trackseal {' '.join(arguments)}` failed: {done.stderr}")
    cpu_s, peak_kib = map(float, done.stdout.split())
    return cpu_s, peak_kib * 1024 / 1e6


def measure_history(segments: int) -> Iterator[tuple[str, float, float]]:
    """Each job's name, CPU seconds and peak megabytes."""
    epochs = segments // _HISTORY_TRACKS
    with tempfile.TemporaryDirectory(prefix="trackseal-") as name:
        write_history(Path(name), epochs)
        at_ns = START_NS + epochs // 2 * _EPOCH_NS + 5 * _MINUTE_NS
        for job, commands in _jobs(at_ns).items():
            seconds, peaks = zip(*(_run(Path(name), each) for each in commands), strict=True)
            yield job, sum(seconds), max(peaks)


def history(segments: int) -> None:
    tenth = list(measure_history(segments // 10))
    for (job, short_s, short_mb), (_, long_s, long_mb) in zip(
        tenth, measure_history(segments), strict=True
    ):
        figures = {"segments": segments, "cpu_s": long_s, "cpu_s_at_a_tenth": short_s}
        figures |= {"ratio": long_s / short_s, "peak_mb": long_mb, "peak_mb_at_a_tenth": short_mb}
        print_figures({"job": job}, figures, digits=2)


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("part", choices=["size", "history"])
    parser.add_argument("--segments", type=int, default=100_000, help="default: 100000")
    given = parser.parse_args()
    if given.part == "size" and not find_spec("pcodec"):
        parser.error(str(missing_extra("bench", "This benchmark")))
    if given.segments < 10 * _HISTORY_TRACKS:
        parser.error(f"--segments must be {10 * _HISTORY_TRACKS} or more.")
    try:
        if given.part == "size":
            size()
        else:
            history(given.segments)
    except TracksealError as error:
        parser.exit(2, f"{error}\n")


if __name__ == "__main__":
    main()

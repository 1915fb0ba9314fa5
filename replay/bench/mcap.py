"""The whole `trackseal export` process to MCAP, beside the mcap library's writer alone.

    python -m replay.bench.mcap [--rows 440000]

The rows are the source of four warehouse robots at 10 Hz, in a packed store. Trackseal starts,
reads them, checks them against their receipts, encodes and writes. The peer is handed the same
messages, already encoded and in memory, and only its writing is timed. Each has its best of three.
"""

import subprocess
import tempfile
from pathlib import Path

from mcap.reader import make_reader
from mcap.records import Message
from mcap.summary import Summary
from mcap.writer import Writer

from pipeline.api.store import Store
from pipeline.events.rows import Rows
from replay.bench.measuring import TRACKSEAL, best_seconds, new_parser, print_figures
from replay.demo.scenarios import warehouse
from replay.engine.driver import replay_rows

_TRACKS = 4


def fill(folder: Path, rows: int) -> None:
    robots = warehouse(hours=rows / _TRACKS / 36_000, tracks=_TRACKS).tracks
    with Store(folder) as store:
        replay_rows(
            store, {f"robot-{n}": Rows.in_frame(r.t_ns, r.xyz) for n, r in enumerate(robots)}
        )
        store.pack()


def read(path: Path) -> tuple[Summary, list[Message]]:
    with path.open("rb") as file:
        reader = make_reader(file, validate_crcs=True)
        summary = reader.get_summary()
        assert summary is not None
        return summary, [message for *_, message in reader.iter_messages(log_time_order=False)]


def write_with_the_library(path: Path, summary: Summary, messages: list[Message]) -> None:
    with path.open("wb") as file:
        writer = Writer(file)
        writer.start(profile="ros2")
        for schema in summary.schemas.values():
            writer.register_schema(schema.name, schema.encoding, schema.data)
        for each in summary.channels.values():
            writer.register_channel(each.topic, "cdr", each.schema_id, each.metadata)
        for message in messages:
            writer.add_message(message.channel_id, message.log_time, message.data, message.log_time)
        writer.finish()  # type: ignore[no-untyped-call]


def measure(scratch: Path, rows: int) -> dict[str, float]:
    store, ours, theirs = scratch / "store", scratch / "ours.mcap", scratch / "theirs.mcap"
    fill(store, rows)

    def export() -> None:
        command = [*TRACKSEAL, "export", "--store", str(store), "--source", "-o", str(ours)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    export()
    summary, messages = read(ours)
    jobs = {"export_s": export, "peer_s": lambda: write_with_the_library(theirs, summary, messages)}
    sizes = {"messages": len(messages), "bytes": ours.stat().st_size}
    return {**best_seconds(jobs, rounds=3), **sizes, "peer_bytes": theirs.stat().st_size}


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--rows", type=int, default=440_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as scratch:
        print_figures({"case": f"{rows:,} rows"}, measure(Path(scratch), rows), digits=2)


if __name__ == "__main__":
    main()

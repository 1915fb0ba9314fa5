"""ROS 1 bags, ROS 2 db3 and MCAP, with no ROS install."""

from collections.abc import Iterator
from importlib.util import find_spec

from pipeline.events.errors import missing_extra
from replay.readers.interface import Chunk, ReadOptions, name_tracks, renamed
from replay.readers.source import Source


def read(source: Source, options: ReadOptions) -> Iterator[Chunk]:
    if not (find_spec("rosbags") and find_spec("mcap")):
        raise missing_extra("ros", f"Reading {source.name}")
    from replay.readers.ros.topics import read_topics  # needs the `ros` extra

    bag = source.name if source.path.is_dir() else source.stem.removesuffix(".bag")

    def chunks() -> Iterator[Chunk]:
        return renamed(read_topics(source, options), lambda topic: f"{bag}/{topic}")

    return name_tracks(chunks, options.track, f"{bag}/")

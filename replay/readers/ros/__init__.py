"""ROS 1 bags, ROS 2 db3 and MCAP, with no ROS install."""

from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

from pipeline.events.errors import missing_extra
from pipeline.events.times import SECOND_NS
from replay.readers.interface import Chunk, ReadOptions, name_tracks, renamed
from replay.readers.ros.parts import bag_files, number_of, numbered_alike
from replay.readers.source import Source

# A part starts within this long of the end of the one before. Stamps may also run a little ahead.
_PAUSE_NS, _OVERLAP_NS = 30 * SECOND_NS, 2 * SECOND_NS

_Spans = dict[str, tuple[int, int]]


def read(source: Source, options: ReadOptions) -> Iterator[Chunk]:
    if not _has_extra():
        raise missing_extra("ros", f"Reading {source.name}")
    from replay.readers.ros.topics import read_topics  # needs the `ros` extra

    if source.path.is_dir():
        source.parts = _parts_in(source)
    for before, after in pairwise(map(number_of, source.parts)):
        if after > before + 1 > 0 and not source.warnings:
            source.warn(f"part {before + 1} is missing, so its time is a gap.")
    bag = bag_name(source)

    def chunks() -> Iterator[Chunk]:
        return renamed(read_topics(source, options), lambda topic: f"{bag}/{topic}")

    return name_tracks(chunks, options.track, f"{bag}/")


def bag_name(source: Source) -> str:
    return source.name if source.path.is_dir() else source.stem.removesuffix(".bag")


def recordings(paths: Sequence[Path]) -> list[list[Path]]:
    """The paths, with the parts of each bag together.

    `robot_1.bag` and `robot_2.bag` are numbered too, so a part must also go on from the one before.
    """
    found = []
    for group in numbered_alike(paths):
        if len(group) == 1 or not _has_extra():
            found += [[path] for path in group]
            continue
        from replay.readers.ros.topics import spans_of  # needs the `ros` extra

        found.append([group[0]])
        known = spans_of(group[0])
        for before, path in pairwise(group):
            spans = spans_of(path)
            if _goes_on(known, spans, number_of(path) - number_of(before)):
                found[-1].append(path)
                known |= spans
            else:
                found.append([path])
                known = spans
    return found


def _goes_on(before: _Spans, after: _Spans, parts_later: int) -> bool:
    shared = [(before[topic], after[topic]) for topic in before.keys() & after.keys()]
    if not shared:
        return parts_later > 0 and not (before and after)
    if any(b[0] <= a[0] or b[0] < a[1] - _OVERLAP_NS or b[1] <= a[1] for a, b in shared):
        return False
    missing = parts_later - 1
    return missing >= 0 and any(
        b[0] - a[1] <= _PAUSE_NS + missing * (a[1] - a[0]) for a, b in shared
    )


def _parts_in(source: Source) -> list[Path]:
    """A recorder that is killed leaves no metadata.yaml, or one that lacks the last parts."""
    from replay.readers.ros.bags import listed  # needs the `ros` extra

    files = bag_files(source.path)
    if parts := listed(source):
        (alike,) = (group for group in numbered_alike({*files, parts[-1]}) if parts[-1] in group)
        last = max(map(number_of, parts))
        later = [path for path in alike if number_of(path) > last and not source.as_v1]
        source.differs_from_v1 |= bool(later)
        return parts + later
    if not files:
        raise source.error("the folder holds no .bag, .db3 or .mcap file.")
    is_ros2 = len(numbered_alike(files)) == 1 and ".bag" not in files[0].suffixes
    if not is_ros2 and len(recordings(files)) > 1:
        raise source.error("the folder holds several recordings. Name the files in it.")
    return files


def _has_extra() -> bool:
    return bool(find_spec("rosbags") and find_spec("mcap"))

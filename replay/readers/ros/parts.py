"""Which files are the parts of one bag, by their names. This needs no `ros` extra."""

import re
from collections.abc import Iterable
from pathlib import Path

_BAG = re.compile(r"(?i).*\.(bag(\.active)?|db3|mcap)(\.zstd|\.gz)?")
# ROS 1 puts each part's own start in its name.
_PART = re.compile(
    r"(?i)(?P<name>(?P<prefix>.*?)(\d{4}(-\d\d){5})?)_(?P<number>\d{1,6})"
    r"\.(?P<kind>bag|db3|mcap)(\.active)?(\.zstd|\.gz)?"
)


def bag_files(folder: Path) -> list[Path]:
    found = (path for path in folder.glob("[!.]*") if _BAG.fullmatch(path.name) and path.is_file())
    return sorted(found, key=lambda path: (number_of(path), path.name))


def number_of(path: Path) -> int:
    return int(part["number"]) if (part := _PART.fullmatch(path.name)) else -1


def whole_of(path: Path) -> Path:
    """`run.bag`, for `run_0.bag`."""
    part = _PART.fullmatch(path.name)
    return path.with_name(f"{part['name']}.{part['kind']}") if part and part["name"] else path


def numbered_alike(paths: Iterable[Path]) -> list[list[Path]]:
    """The paths, with those that differ only in a part's number together and in its order."""
    groups: dict[object, list[Path]] = {}
    for path in paths:
        part = _PART.fullmatch(path.name) if path.is_file() else None
        key = (path.resolve().parent, part["prefix"], part["kind"]) if part else object()
        groups.setdefault(key, []).append(path)
    return [sorted(dict.fromkeys(group), key=number_of) for group in groups.values()]

"""Rows inside a JSON value: a list under a key at any depth, columns side by side, or GeoJSON.

A row takes on the fields of the objects around it, so each object of a frame has the frame's time.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice, starmap
from typing import Any

from replay.readers.columns import WEAK_TRACK_RANK, is_plain_group, parse_heading
from replay.readers.devices import FIX_TIMES, holds_both_degrees, names_degrees
from replay.readers.geojson import Features, is_collection, is_feature
from replay.readers.interface import ReadOptions
from replay.readers.source import Source

DEPTH = 16
LIST_ITEMS = 36
# How many items of each list are looked at, and how many outer fields a row takes on.
_TRIED_ITEMS = 256
_OUTER_FIELDS = 64
_LOOSE_TIME_RANK = 6
_WORDS = {None: "", True: "true", False: "false"}

Row = dict[str, str]
# The keys that lead to the rows. None stands for any key, which then names the track.
Keys = tuple[str | None, ...]


def flattened(value: dict[str, Any], *, listed_objects: bool = True) -> Row:
    """Nested fields under names such as `pose.x` and `position.0`."""
    row: Row = {}
    _flatten(value.items(), "", row, DEPTH, listed_objects)
    return row


def _flatten(
    items: Iterable[tuple[object, Any]], prefix: str, row: Row, depth: int, listed_objects: bool
) -> None:
    for key, value in items:
        kind = type(value)
        if kind is str:
            row[f"{prefix}{key}"] = value
        elif kind is not dict and kind is not list:
            row[f"{prefix}{key}"] = _WORDS[value]
        elif depth and kind is dict:
            _flatten(value.items(), f"{prefix}{key}.", row, depth - 1, listed_objects)
        elif (
            depth and len(value) <= LIST_ITEMS and (listed_objects or dict not in map(type, value))
        ):
            _flatten(enumerate(value), f"{prefix}{key}.", row, depth - 1, listed_objects)


class Nested:
    """Finds from a file's first values where its rows are. `keys` is None if those are the rows."""

    def __init__(self, source: Source, options: ReadOptions, first: Sequence[Any]) -> None:
        self._source, self._options = source, options
        self._given = frozenset(options.columns.get(axis, "").lower() for axis in ("x", "lat"))
        self.features = Features(source)
        self.keys = None if source.as_v1 else self._choose([v for v in first if type(v) is dict])
        if self.keys is not None:
            source.differs_from_v1 = True
        if self.keys:
            source.details["table"] = _dotted(self.keys)

    def rows(self, value: dict[str, Any]) -> Iterator[Row]:
        return self._rows(value, self.keys or (), {})

    def _rows(self, node: dict[str, Any], keys: Keys, outer: Row) -> Iterator[Row]:
        if not keys:
            for inner in self.features.rows(node) if is_feature(node) else _zipped(node) or [node]:
                yield _within(outer, flattened(inner))
            return
        chosen = list(node) if keys[0] is None else [keys[0]]
        if is_collection(node):
            self.features.take_crs(node)
        else:
            rest = {key: v for key, v in node.items() if keys[0] not in (None, key)}
            fields = islice(flattened(rest, listed_objects=False).items(), _OUTER_FIELDS)
            outer = _within(outer, dict(fields))
        for key in chosen:
            # A key of one object may only number it, which an `id` is checked for.
            role = "id" if type(node.get(key)) is dict and len(keys) == 1 else "track"
            named = outer | {role: key} if keys[0] is None else outer
            for place, item in enumerate(_objects(node.get(key))):
                # Objects with no id may keep their place in the list, which can then name them.
                yield from self._rows(item, keys[1:], named | {"list_place": str(place)})

    def _choose(self, values: list[dict[str, Any]]) -> Keys | None:
        found: dict[Keys, frozenset[str]] = {}
        for value in values:
            found |= {keys: kinds for keys, kinds in self._lists(value, ()) if keys not in found}
        if (wanted := self._options.table) is not None:
            named = [keys for keys in found if f".{_dotted(keys)}".endswith(f".{wanted}")]
            if len(named) != 1:
                raise self._source.error(
                    f"--table {wanted!r} names no list of rows.{_listed(found)}"
                )
            return named[0]
        timed = [keys for keys, kinds in found.items() if "t" in kinds]
        if any(self._given & {name.lower() for name in flattened(value)} for value in values[:8]):
            return None
        keyed = {keys[0] for keys in found if keys[-1] is None}
        own = ({k: v for k, v in value.items() if keyed.isdisjoint((k, None))} for value in values)
        are_rows = any(self._kinds(fields) >= {"t", "place"} for fields in own)
        if any(_zipped(value) or (_is_packed(value) and not are_rows) for value in values[:8]):
            return ()
        if not found or (are_rows and not (timed and len(values) == 1)):
            if found:
                self._source.warn(f"each line was read as one row.{_listed(found)}")
            return None
        choices = timed or list(found)
        if len(choices) == 1:
            return choices[0]
        shared = tuple(keys[0] if len(set(keys)) == 1 else None for keys in zip(*choices))  # noqa: B905
        is_keyed = shared.count(None) == 1 and all(len(keys) == len(shared) for keys in choices)
        if timed and is_keyed and not any("track" in found[keys] for keys in choices):
            return shared
        raise self._source.error(f"the rows could be in several lists.{_listed(choices)}")

    def _lists(self, node: dict[str, Any], keys: Keys) -> Iterator[tuple[Keys, frozenset[str]]]:
        """The ways to objects that hold a position, with the kinds of field that those have."""
        if self._is_keyed(node):
            yield (*keys, None), self._kinds(next(iter(node.values())))
            return
        for key, value in node.items() if len(keys) < DEPTH else ():
            for item in islice(_objects(value), _TRIED_ITEMS):
                if _is_packed(item) or is_feature(item):
                    yield (*keys, key), frozenset({"t", "place"})
                    break
                kinds = self._kinds(item) if type(value) is list else frozenset()
                inner = list(self._lists(item, (*keys, key)))
                if "place" in kinds and ("t" in kinds or not inner):
                    yield (*keys, key), kinds
                    break
                yield from inner

    def _is_keyed(self, node: dict[str, Any]) -> bool:
        """Whether it maps names to objects with a position, as `pose` and `goal` are not."""

        def is_member(key: str, value: Any) -> bool:
            axis = parse_heading(f"{key}.x").axis()
            is_name = axis is not None and not is_plain_group(axis[1])
            return is_name and type(value) is dict and _names_place(tuple(value))

        return len(node) > 1 and all(starmap(is_member, islice(node.items(), _TRIED_ITEMS)))

    def _kinds(self, value: dict[str, Any]) -> frozenset[str]:
        names = tuple(row := flattened(value, listed_objects=False))
        kinds = {_kind(name) for name in names} - {"", "place"}
        is_given = self._given & {name.lower() for name in names}
        if is_given or _names_place(names) or any(starmap(holds_both_degrees, row.items())):
            kinds.add("place")
        if self._options.columns.get("t") in names or any(map(_is_loose_time, names)):
            kinds.add("t")
        return frozenset(kinds)


def _objects(value: Any, depth: int = DEPTH) -> Iterator[dict[str, Any]]:
    if type(value) is dict:
        yield value
    elif type(value) is list and depth:
        for item in value:
            if type(item) is not str:
                yield from _objects(item, depth - 1)


def _is_packed(node: dict[str, Any]) -> bool:
    """Whether one object stands for many rows."""
    geometry = node.get("geometry")
    is_point = type(geometry) is dict and geometry.get("type") == "Point"
    return (is_feature(node) and not is_point) or _zipped(node) is not None


def _zipped(node: dict[str, Any]) -> Iterator[dict[str, Any]] | None:
    """The rows of a list for each column, or of `columns` beside a list of lists."""
    names, lists = node.get("columns"), [node[k] for k in ("data", "values", "rows") if k in node]
    headings = tuple(map(str, names)) if type(names) is list else ()
    if lists and type(lists[0]) is list and _names_place(headings):
        return (dict(zip(headings, r, strict=False)) for r in lists[0] if type(r) is list)
    columns = {key: value for key, value in node.items() if type(value) in (list, dict) and value}
    if len(columns) < 3 or not _names_place(tuple(columns)) or "t" not in map(_kind, columns):
        return None
    count = Counter(map(len, columns.values())).most_common(1)[0][0]
    cells = {
        key: value.values() if type(value) is dict else value
        for key, value in columns.items()
        if len(value) == count
    }
    fields = {key: value for key, value in node.items() if key not in columns}
    return (
        fields | dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True)
    )


@lru_cache(maxsize=8192)
def _kind(name: str) -> str:
    heading = parse_heading(name)
    rank = heading.rank("t")
    if (rank is not None and rank < _LOOSE_TIME_RANK) or re.fullmatch(FIX_TIMES, heading.key):
        return "t"
    if heading.rank("track") is not None:
        return "track"
    return "place" if heading.axis() else ""


@lru_cache(maxsize=8192)
def _is_loose_time(name: str) -> bool:
    return parse_heading(name).rank("t") is not None


@lru_cache(maxsize=64)
def _names_place(names: tuple[str, ...]) -> bool:
    axes = set(filter(None, (parse_heading(name).axis() for name in names)))
    return names_degrees(names) or any(("y", group) in axes for axis, group in axes if axis == "x")


def _within(outer: Row, inner: Row) -> Row:
    if not outer:
        return inner
    return dict(zip(_outer_names(tuple(outer), tuple(inner)), outer.values(), strict=True)) | inner


@lru_cache(maxsize=64)
def _outer_names(outer: tuple[str, ...], inner: tuple[str, ...]) -> list[str]:
    """An outer time, place or id gives way to the row's own, but a device's id not to a point's."""
    kinds = set(map(_kind, inner)) - {""}

    def gives_way(name: str) -> bool:
        if _kind(name) == "track" and "t" in kinds and name not in inner:
            ranks = (parse_heading(other).rank("track") for other in inner)
            return any(rank is not None and rank < WEAK_TRACK_RANK for rank in ranks)
        return name in inner or _kind(name) in kinds

    return [f"outer.{name}" if gives_way(name) else name for name in outer]


def _dotted(keys: Keys) -> str:
    return ".".join("*" if key is None else key for key in keys)


def _listed(choices: Iterable[Keys]) -> str:
    names = [repr(_dotted(keys)[:80]) for keys in islice(choices, 10)]
    return f" Positions are listed under {' and '.join(names)}: give --table KEY." if names else ""

"""GPX 1.0 and 1.1. A first pass finds where segments end and whether the stamps can be used."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise

from pipeline.events.errors import InputError, LimitError
from pipeline.events.names import name_fault
from pipeline.events.rejects import Reject
from pipeline.events.times import format_time, to_ns
from replay.readers.dates import zone_named
from replay.readers.gather import Row, gather
from replay.readers.gpx_points import Point, points
from replay.readers.interface import DEGREES, Chunk, ReadOptions
from replay.readers.source import Source

SEGMENTS = 100_000
_NO_ZONE = re.compile(r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d)?)([.,]\d+)?")


@dataclass(slots=True)
class _Segment:
    trk: int
    name: str
    first_ns: int
    last_ns: int
    track: str = ""
    points: int = 0
    height: float | None = None
    broken: bool = False


def read(source: Source, options: ReadOptions) -> Iterator[Chunk]:
    if options.frame is not None:
        source.warn("--frame is not used: GPX is in degrees, and its frame is its UTM zone.")
    clock = _Clock(source, options.timezone)
    segments = _survey(source, clock)
    _name_tracks(list(segments.values()), options.track or source.stem)
    _mark_breaks(list(segments.values()))
    return gather(_rows(source, clock, segments))


class _Clock:
    def __init__(self, source: Source, zone: str | None) -> None:
        self._source = source
        self._zone = None if zone is None else zone_named(zone)

    def time(self, point: Point) -> int:
        """Raises InputError, with the words for a reject."""
        if not (text := point.fields.get("time")):
            raise InputError("The point has no time.")
        t_ns = to_ns(self._zoned(text))
        if t_ns <= 0:
            raise InputError(
                f"The point is stamped {text}, long before GPS: its recorder had no clock, "
                "or overflowed it."
            )
        return t_ns

    def _zoned(self, text: str) -> str:
        if not (found := _NO_ZONE.fullmatch(text)):
            return text
        if self._zone is None:
            self._source.warn("times have no zone, and were read as UTC. See --timezone.")
        try:
            moment = datetime.fromisoformat(found[1]).replace(tzinfo=self._zone or UTC)
        except ValueError:
            return text
        return text + f"{moment:%z}"[:5]


def _survey(source: Source, clock: _Clock) -> dict[int, _Segment]:
    segments: dict[int, _Segment] = {}
    fault, total = None, 0
    for point in points(source):
        total += 1
        try:
            t_ns = clock.time(point)
        except InputError as error:
            fault = fault or (str(error), point.line)
            continue
        if (segment := segments.get(point.segment)) is None:
            if len(segments) == SEGMENTS:
                raise LimitError(f"{source.name} has over {SEGMENTS} segments. Split it.")
            segment = segments[point.segment] = _Segment(point.trk, point.name, t_ns, t_ns)
        segment.first_ns, segment.last_ns = min(segment.first_ns, t_ns), max(segment.last_ns, t_ns)
        segment.points += 1
        if segment.height is None:
            with suppress(KeyError, ValueError):
                segment.height = _number(point, "ele")
    if not segments and fault:
        raise source.error(f"none of its {total} points has a usable time. {fault[0]}", fault[1])
    stamps = {t_ns for s in segments.values() for t_ns in (s.first_ns, s.last_ns)}
    if len(stamps) == 1 and (timed := sum(s.points for s in segments.values())) > 2:
        raise source.error(
            f"all {timed} timed points are stamped {format_time(stamps.pop())}, so the file gives "
            "a shape but not when anything was where."
        )
    return segments


def _name_tracks(segments: list[_Segment], base: str) -> None:
    """A device starts a `<trk>` at each power-on. Those that overlap are different things."""
    segments.sort(key=lambda segment: segment.first_ns)
    end_ns, owner, overlap = 0, None, False
    for segment in segments:
        overlap |= segment.first_ns < end_ns and segment.trk != owner
        if segment.last_ns > end_ns:
            end_ns, owner = segment.last_ns, segment.trk
    names = {segment.trk: segment.name for segment in segments}
    named = len(set(names.values())) == len(names)
    named = named and not any(not name or name_fault(f"{base}/{name}") for name in names.values())
    for segment in segments:
        segment.track = f"{base}/{segment.name if named else segment.trk}" if overlap else base


def _mark_breaks(segments: list[_Segment]) -> None:
    segments.sort(key=lambda segment: (segment.track, segment.first_ns))
    for one, following in pairwise(segments):
        one.broken = one.track == following.track and one.last_ns + 1 < following.first_ns


def _rows(source: Source, clock: _Clock, segments: dict[int, _Segment]) -> Iterator[Row | Reject]:
    """A `lost` marker comes just after each segment that another follows."""
    # A point with no height keeps its track's last one, or else its first, and doesn't drop to 0.
    heights = {s.track: s.height for s in reversed(segments.values()) if s.height is not None}
    for point in points(source):
        try:
            t_ns = clock.time(point)
        except InputError as error:
            yield source.reject(point.line, "time", str(error), _quoted(point))
            continue
        segment = segments[point.segment]
        try:
            yield _row(point, segment.track, t_ns, heights)
        except ValueError:
            message = "lat, lon and ele must be numbers."
            yield source.reject(point.line, "position", message, _quoted(point), segment.track)
        segment.points -= 1
        if segment.broken and not segment.points:
            yield Row(point.line, segment.track, segment.last_ns + 1)


def _row(point: Point, track: str, t_ns: int, heights: dict[str, float]) -> Row:
    if point.fields.get("fix") == "none":
        return Row(point.line, track, t_ns)
    lon, lat = _number(point, "lon"), _number(point, "lat")
    if point.fields.get("ele"):
        heights[track] = _number(point, "ele")
    return Row(point.line, track, t_ns, DEGREES, (lon, lat, heights.get(track, 0.0)))


def _number(point: Point, key: str) -> float:
    if not math.isfinite(value := float(point.fields[key].replace(",", "."))):
        raise ValueError
    return value


def _quoted(point: Point) -> str:
    return " ".join(f"{key}={value}" for key, value in point.fields.items())

"""GPX 1.0 and 1.1, streamed through a parser that expands no entities.

A first pass finds where segments end and whether the stamps can be used.
"""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import pairwise
from xml.sax import SAXParseException
from xml.sax.handler import ContentHandler
from xml.sax.xmlreader import AttributesImpl

from defusedxml import DefusedXmlException
from defusedxml.expatreader import DefusedExpatParser

from pipeline.events.errors import InputError, LimitError
from pipeline.events.names import name_fault
from pipeline.events.rejects import Reject
from pipeline.events.times import format_time, to_ns
from replay.readers.interface import DEGREES, Chunk, ReadOptions, Row, gather
from replay.readers.source import HEAD_BYTES, LINE_BYTES, Source
from replay.readers.times import zone_named

SEGMENTS = 100_000
_NO_ZONE = re.compile(r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d)?)([.,]\d+)?")
NESTING = 64
_TEXT_CHARS = 300
_BLOCK_BYTES = 2**18


@dataclass(slots=True)
class Point:
    """`trk` and `segment` count from the start of the file. `name` is that of the `<trk>`."""

    line: int
    trk: int
    name: str
    segment: int
    fields: dict[str, str] = field(default_factory=dict)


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
    for point in _points(source):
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
    for point in _points(source):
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


def _points(source: Source) -> Iterator[Point]:
    parser = DefusedExpatParser()
    handler = _Handler(source, parser)
    parser.setContentHandler(handler)
    started, silent = False, 0
    try:
        for block in _blocks(source):
            if not started:  # some exports put blank lines before the XML declaration
                size = len(block) - len(block.lstrip())
                handler.skipped += block[:size].count(b"\n")
                block, started = block[size:], size < len(block)
            handler.heard = False
            parser.feed(block.decode())
            if (silent := 0 if handler.heard else silent + len(block)) > LINE_BYTES:
                raise LimitError(f"{source.name}: one element is larger than 16 MiB.")
            yield from handler.take()
    except SAXParseException as error:
        text = f"the XML is malformed ({error.getMessage()}). Mend it there, or export it again."
        raise source.error(text, (error.getLineNumber() or 0) + handler.skipped) from None
    except DefusedXmlException:
        raise source.error("it declares XML entities, which GPX has no use for.") from None
    try:
        parser.close()
    except SAXParseException:
        source.warn("the file is cut short. Every whole point before the cut was read.")
    yield from handler.take()
    if not handler.points:
        what = "only routes and waypoints, which are plans" if handler.planned else "no points"
        raise source.error(f"it holds {what}. Replay needs a recorded track (<trk>) with times.")


def _blocks(source: Source) -> Iterator[bytes]:
    """Whole lines, or whole tags if the file was minified into a line of any length."""
    minified = len(source.head) == HEAD_BYTES and source.head.count(b"\n") < 10
    return source.text_blocks(_BLOCK_BYTES, b">" if minified else b"\n")


class _Handler(ContentHandler):
    def __init__(self, source: Source, parser: DefusedExpatParser) -> None:
        super().__init__()
        self.skipped = self.points = 0
        self.planned = self.heard = False
        self._source, self._parser = source, parser
        self._open: list[str] = []
        self._found: list[Point] = []
        self._point = Point(0, 0, "", 0)
        self._trk = self._segment = 0
        self._name = self._text = ""

    def take(self) -> list[Point]:
        found, self._found = self._found, []
        return found

    def startElement(self, name: str, attrs: AttributesImpl) -> None:
        self._open.append(tag := name.rpartition(":")[2])
        self._text, self.heard = "", True
        if len(self._open) > NESTING:
            raise LimitError(f"{self._source.name}: elements nest over {NESTING} deep.")
        if tag == "trkpt":
            line = (self._parser.getLineNumber() or 0) + self.skipped
            place = {key: attrs.get(key, "").strip()[:_TEXT_CHARS] for key in ("lat", "lon")}
            self._point = Point(line, self._trk, self._name, self._segment, place)
        elif tag == "trk":
            self._trk, self._segment, self._name = self._trk + 1, self._segment + 1, ""
        self._segment += tag == "trkseg"
        self.planned |= tag in ("wpt", "rtept")

    def characters(self, content: str) -> None:
        self._text = (self._text + content).lstrip()[:_TEXT_CHARS]

    def endElement(self, name: str) -> None:
        tag = self._open.pop()
        parent = self._open[-1] if self._open else ""
        if tag == "trkpt":
            self._found.append(self._point)
            self.points += 1
        elif parent == "trkpt" and tag in ("ele", "time", "fix"):
            self._point.fields[tag] = self._text.strip()
        elif parent == "trk" and tag == "name":
            self._name = self._text.strip()

"""The track points of a GPX file as text, streamed through a parser that expands no entities."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.sax import SAXParseException
from xml.sax.handler import ContentHandler
from xml.sax.xmlreader import AttributesImpl

from defusedxml import DefusedXmlException
from defusedxml.expatreader import DefusedExpatParser

from pipeline.events.errors import LimitError
from replay.readers.source import HEAD_BYTES, LINE_BYTES, Source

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


def points(source: Source) -> Iterator[Point]:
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

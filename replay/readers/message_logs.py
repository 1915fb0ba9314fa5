"""Logs of JSON messages, fed to the decoders that the live bridges use.

A RuView recording has one message a line. VDA 5050 is read as `mosquitto_sub` logs it: `topic
payload` with or without a time first, its JSON form (`-F %j`), or payloads alone.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import numpy as np
import orjson

from pipeline.events.errors import LimitError
from pipeline.events.rejects import Reject
from pipeline.events.rows import DEFAULT_FRAME, LOST
from pipeline.ingest.decoder import Decoder, Message
from pipeline.ingest.fields import as_time
from pipeline.ingest.payloads import MESSAGE_BYTES
from pipeline.ingest.ruview import RuViewDecoder
from pipeline.ingest.vda5050 import TOPICS, Vda5050Decoder
from replay.readers.interface import Chunk, ReadOptions, name_tracks
from replay.readers.source import Source

_NO_POSITION = (
    "no VDA 5050 message in it has a valid position (agvPosition or mobileRobotPosition). "
    "Log the state or visualization topics of a localised robot."
)
_TIME_FIRST = re.compile(r"(\d{4}-\d\d-\d\d[T ]\d\d:\S{2,40}|\d{9,10}(?:\.\d{1,9})?)(?:\s+|$)")
_NO_PERSON = "RuView saw nobody in this recording: no live message has a person with a position."
_ROWS = 8192
_HELD_BYTES = 16 * 2**20
_STRING = re.compile(r'"(?:[^"\\]|\\.?)*+"?')
_PREFIXED = re.compile(r'[^"{}\[\]]++\{')


def read_mqtt(source: Source, options: ReadOptions) -> Iterator[Chunk]:
    def chunks() -> Iterator[Chunk]:
        decoder = Vda5050Decoder(source.name, options.frame or DEFAULT_FRAME, options.keep)
        source.kept = options.keep
        empty = (
            "no message on the chosen --topic has a position." if options.topics else _NO_POSITION
        )
        return _decoded(source, decoder, _messages(source, options.topics), empty)

    return name_tracks(chunks, options.track)


def _messages(source: Source, filters: Sequence[str]) -> Iterator[Message | Reject]:
    for line, before, payload in _logged(source):
        stamp = _TIME_FIRST.match(before)
        topic = before[stamp.end() :] if stamp else before
        if not payload:
            # mosquitto_sub writes "(null)" for the clearing of a retained message.
            if not topic.endswith("(null)") and _is_chosen(topic.split(" ")[0], filters):
                yield source.reject(line, "syntax", "The line is not `topic payload`.", before)
            continue
        message = Message(payload.encode(), topic, line, _received(stamp[1] if stamp else None))
        if not topic and '"payload"' in payload:
            message = _unwrapped(message)
        if _is_chosen(message.topic, filters):
            yield message


def _unwrapped(message: Message) -> Message:
    with suppress(ValueError, KeyError, TypeError):
        body = orjson.loads(message.payload)
        inner = body["payload"] or ""
        payload = inner.encode() if isinstance(inner, str) else orjson.dumps(inner)
        received_ns, retained = _received(body.get("tst")), bool(body.get("retain"))
        return Message(payload, str(body["topic"]), message.line, received_ns, retained=retained)
    return message


def _received(stamp: object) -> int | None:
    """mosquitto 2.0 writes local time as `...Z+0100`, where only the offset is true."""
    with suppress(ValueError):
        return as_time(re.sub(r"Z(?=[+-])", "", stamp) if isinstance(stamp, str) else stamp)
    return None


def _is_chosen(topic: str, filters: Sequence[str]) -> bool:
    """With no filter, the log of a whole broker may hold any number of other topics."""
    if not filters:
        return "/" not in topic or topic.rpartition("/")[2] in TOPICS
    return any(_matches(topic.split("/"), wanted.split("/")) for wanted in filters)


def _matches(levels: list[str], wanted: list[str]) -> bool:
    if wanted[-1] == "#":
        wanted = wanted[:-1]
        levels = levels[: len(wanted)]
    return len(levels) == len(wanted) and all(
        want in ("+", level) for level, want in zip(levels, wanted, strict=True)
    )


def read_ruview(source: Source, options: ReadOptions) -> Iterator[Chunk]:
    def chunks() -> Iterator[Chunk]:
        decoder = RuViewDecoder(source.name, source.stem, options.frame, options.metres_per_pixel)
        messages = (
            Message((payload or before).encode(), line=line)
            for line, before, payload in _logged(source)
        )
        return _decoded(source, decoder, messages, _NO_PERSON)

    return name_tracks(chunks, options.track, f"{source.stem}/")


def _logged(source: Source) -> Iterator[tuple[int, str, str]]:
    """Each message's line, the text before its JSON, and that JSON, which may span lines."""
    start, before, depth, size = 0, "", 0, 0
    parts: list[str] = []
    for number, line in source.lines():
        if parts and _PREFIXED.match(line):  # the message before was cut
            yield start, before, "".join(parts)
            parts = []
        if not parts:
            if line.startswith("["):
                yield from _array(number, line)
                if not line.endswith("{"):
                    continue
                line = "{"
            if line == "]" or line.startswith(("#", "//")):
                continue
            before, brace, rest = line.partition("{")
            if rest or not brace:
                yield number, before.strip(), (brace + rest).rstrip(",] ")
                continue
            start, before, line, depth, size = number, before.strip(), brace, 0, 0
        parts.append(line)
        if (size := size + len(line)) > MESSAGE_BYTES:
            raise LimitError(f"{source.name}, line {start}: a message is larger than 8 MiB.")
        bare = _STRING.sub("", line)
        if (depth := depth + bare.count("{") - bare.count("}")) <= 0:
            yield start, before, "".join(parts).rstrip(",] ")
            parts = []
    if parts:
        yield start, before, "".join(parts)


def _array(number: int, line: str) -> Iterator[tuple[int, str, str]]:
    """The messages of a line that starts with `[`: a whole array, or one after a bracketed time."""
    if line.removeprefix("[").strip() in ("", "{"):
        return
    try:
        messages = [("", orjson.dumps(item).decode()) for item in orjson.loads(line)]
    except (ValueError, TypeError):
        before, brace, rest = line.partition("{")
        messages = [(re.sub(r"[\[\]]", "", before).strip(), (brace + rest).rstrip(",] "))]
    for before, payload in messages:
        yield number, before, payload


def _decoded(
    source: Source, decoder: Decoder, messages: Iterable[Message | Reject], empty: str
) -> Iterator[Chunk]:
    """A file with no position is refused: with its first reject if it has one, else `empty`."""
    source.least_gap_s = decoder.gap_s or 0.0
    decoder.as_v1 = source.as_v1
    located, cause = False, None
    for chunk in _chunks(decoder, messages):
        located = located or bool(np.any(chunk.batch.rows.frame != LOST))
        # A recording may start or end in mid-line, which is not why it has no positions.
        for reject in chunk.rejects:
            if cause is None or (cause.reason == "syntax" and reject.reason != "syntax"):
                cause = reject
        yield chunk
    source.differs_from_v1 |= decoder.differs_from_v1
    for warning in decoder.warnings:
        source.warn(warning)
    if not located:
        raise source.error(cause.message, cause.line) if cause else source.error(empty)


def _chunks(decoder: Decoder, messages: Iterable[Message | Reject]) -> Iterator[Chunk]:
    refused: list[Reject] = []
    held = 0

    def chunk() -> Chunk:
        batch, rejects = decoder.take()
        return Chunk(batch, sorted(rejects + refused, key=lambda reject: reject.line or 0))

    for message in messages:
        if isinstance(message, Reject):
            refused.append(message)
        else:
            decoder.feed(message)
            held += len(message.payload)
        if len(decoder) + len(refused) >= _ROWS or held >= _HELD_BYTES:
            yield chunk()
            refused, held = [], 0
    yield chunk()

"""VDA 5050 messages as `mosquitto_sub` logs them: `topic payload`, with or without a time first,
its JSON form (`-F %j`), or payloads alone.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

import orjson

from pipeline.events.rejects import Reject
from pipeline.events.rows import DEFAULT_FRAME
from pipeline.ingest.decoder import Message
from pipeline.ingest.values import as_time
from pipeline.ingest.vda5050 import TOPICS, Vda5050Decoder
from replay.readers.interface import Chunk, ReadOptions
from replay.readers.message_log import decoded, logged
from replay.readers.naming import name_tracks
from replay.readers.source import Source

_EMPTY = (
    "no VDA 5050 message in it has a valid position (agvPosition or mobileRobotPosition). "
    "Log the state or visualization topics of a localised robot."
)
_TIME_FIRST = re.compile(r"(\d{4}-\d\d-\d\d[T ]\d\d:\S{2,40}|\d{9,10}(?:\.\d{1,9})?)(?:\s+|$)")


def read(source: Source, options: ReadOptions) -> Iterator[Chunk]:
    def chunks() -> Iterator[Chunk]:
        decoder = Vda5050Decoder(source.name, options.frame or DEFAULT_FRAME)
        empty = "no message on the chosen --topic has a position." if options.topics else _EMPTY
        return decoded(source, decoder, _messages(source, options.topics), empty)

    return name_tracks(chunks, options.track)


def _messages(source: Source, filters: Sequence[str]) -> Iterator[Message | Reject]:
    for line, before, payload in logged(source):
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
        return Message(payload, str(body["topic"]), message.line, received_ns, None, retained)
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

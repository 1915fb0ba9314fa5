"""Text files of JSON messages, fed to the decoder that the live bridge uses."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import orjson

from pipeline.events.errors import LimitError
from pipeline.events.rejects import Reject
from pipeline.events.rows import LOST
from pipeline.ingest.decoder import Decoder, Message
from pipeline.ingest.payloads import MESSAGE_BYTES
from replay.readers.interface import Chunk
from replay.readers.source import Source

_ROWS = 8192
_HELD_BYTES = 16 * 2**20
_STRING = re.compile(r'"(?:[^"\\]|\\.?)*+"?')
_PREFIXED = re.compile(r'[^"{}\[\]]++\{')


def logged(source: Source) -> Iterator[tuple[int, str, str]]:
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


def decoded(
    source: Source, decoder: Decoder, messages: Iterable[Message | Reject], empty: str
) -> Iterator[Chunk]:
    """A file with no position is refused: with its first reject if it has one, else `empty`."""
    source.least_gap_s = decoder.gap_s or 0.0
    located, cause = False, None
    for chunk in _chunks(decoder, messages):
        located = located or bool(np.any(chunk.batch.rows.frame != LOST))
        # A recording may start or end in mid-line, which is not why it has no positions.
        for reject in chunk.rejects:
            if cause is None or (cause.reason == "syntax" and reject.reason != "syntax"):
                cause = reject
        yield chunk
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

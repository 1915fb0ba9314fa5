"""A user's bytes as text, by charset-normalizer.

Its answers may change between releases, so nothing that the router or the merger signs may depend
on this module. Decode at the edge, before a draft or a decision is made.
"""

import codecs
import json
import math
from typing import BinaryIO

from charset_normalizer import from_bytes

from pipeline.events.errors import InputError, LimitError


def unicode_form(start: bytes) -> str:
    """UTF-8, 16 or 32, by a text's first bytes, which may end inside a character."""
    return json.detect_encoding(start).removesuffix("-sig")


def encoding_of(data: bytes) -> str | None:
    """The form of Unicode in which `data` is valid, or else Windows-1252 if it is valid in that."""
    # Chunks of one byte turn off the ranking by tidiness, which misreads short valid UTF-8.
    best = from_bytes(
        data,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        cp_isolation=[unicode_form(data), "cp1252"],
        preemptive_behaviour=False,
    ).best()
    return None if best is None else codecs.lookup(best.encoding).name


def decode_text(data: bytes) -> str:
    """The text, with no byte order mark. An InputError's message can follow a file's name."""
    if (encoding := encoding_of(data)) is None:
        raise InputError("it is not UTF-8 text: save it as UTF-8")
    return data.decode(encoding).removeprefix("\ufeff")


def read_text(file: BinaryIO, name: object, most_bytes: int, remedy: str) -> str:
    """A small file's text. `remedy` says what to do about one that is too large."""
    if len(data := file.read(most_bytes + 1)) > most_bytes:
        raise LimitError(f"{name} is over {most_bytes} bytes. {remedy}")
    try:
        return decode_text(data)
    except InputError as error:
        raise InputError(f"{name}: {error}.") from None

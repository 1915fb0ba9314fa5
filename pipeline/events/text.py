"""A user's bytes as text. charset-normalizer names the encoding of whatever isn't plain UTF-8.

Its answers may change between releases, so nothing that the router or the merger signs may depend
on this module. Decode at the edge, before a draft or a decision is made.
"""

import codecs
import math
import re

from pipeline.events.errors import InputError

# With all of its code pages to choose from, the library misreads short Western text.
_ENCODINGS = "utf_8 utf_16 utf_16_le utf_16_be utf_32 utf_32_le utf_32_be cp1252".split()  # noqa: SIM905
_FIELD_END = re.compile(rb'[\r\n\t,;"<>]')


def decode_text(data: bytes) -> str:
    """The text, with no byte order mark. An InputError's message can follow a file's name."""
    encoding = encoding_of(data)
    if encoding is None or (encoding == "cp1252" and holds_utf8(data)):
        raise InputError("it is not UTF-8 text: save it as UTF-8")
    if "\0" in (text := data.decode(encoding)):
        raise InputError("it holds a NUL character: save it as UTF-8 text")
    return text.removeprefix("\ufeff")


def encoding_of(data: bytes) -> str | None:
    # The library ranks by how tidy the text looks, and takes some valid UTF-8 for Windows-1252.
    if b"\0" not in data and _is_utf8(data):
        return "utf-8"
    from charset_normalizer import from_bytes  # 10 ms, which a query's start-up shouldn't pay

    best = from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf).best()
    return None if best is None else codecs.lookup(best.encoding).name


def holds_utf8(data: bytes) -> bool:
    """Whether some field is UTF-8 beyond ASCII, which tells damaged UTF-8 from Windows-1252."""
    if data.decode(errors="ignore").isascii():
        return False
    fields = [data] if _is_utf8(data) else set(_FIELD_END.split(data))
    return any(not field.isascii() and _is_utf8(field) for field in fields)


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True

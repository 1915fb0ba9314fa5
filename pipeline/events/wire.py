"""Versioned msgpack maps: the outer form of every unsigned record."""

from collections.abc import Mapping
from typing import Any

import msgpack

from pipeline.events import limits
from pipeline.events.errors import FormatError

VERSION = 1


def pack(kind: str, fields: Mapping[str, object]) -> bytes:
    packed: bytes = msgpack.packb({"v": VERSION, "kind": kind, **fields})
    return packed


def unpack(data: bytes, *kinds: str) -> tuple[str, dict[str, Any]]:
    """The record's kind, which must be one of `kinds`, and its other fields."""
    fields = unpack_value(data)
    if not isinstance(fields, dict) or type(fields.get("v")) is not int:
        raise FormatError("The record is not a msgpack map with a format version 'v'.")
    if (version := fields.pop("v")) != VERSION:
        raise FormatError(
            f"The record has format version {version}, and this release reads {VERSION}. "
            "Upgrade Trackseal."
        )
    if (kind := fields.pop("kind", None)) not in kinds:
        raise FormatError(f"The record's kind is not {' or '.join(kinds)}.")
    return kind, fields


def unpack_value(data: bytes) -> Any:
    if len(data) > limits.RECORD_BYTES:
        raise FormatError(f"The record has {len(data)} bytes; the limit is {limits.RECORD_BYTES}.")
    try:
        return msgpack.unpackb(data, max_array_len=limits.RECORD_ROWS, max_map_len=4096)
    except (ValueError, TypeError, OverflowError, msgpack.UnpackException):
        raise FormatError("The record is not valid msgpack.") from None

"""JSON and msgpack from outside, parsed within limits of size and nesting."""

import json
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial
from itertools import count, islice, repeat
from operator import add
from typing import Any

import msgpack
import orjson

from pipeline.events.errors import InputError, LimitError
from pipeline.events.nesting import json_depth, levels

MESSAGE_BYTES = 8 * 2**20
MESSAGE_ROWS = 100_000
NESTING = 32
# An empty list costs a byte or two to send and 56 to hold, so size alone doesn't bound memory.
CONTAINERS = 4 * MESSAGE_ROWS

_SMALL_BYTES = 4096
_SCHEMA_ID_END = 5
_JSON_START = re.compile(rb"\s*[{\[]")
_MSGPACK_STARTS = frozenset(bytes([code]) for code in (*range(0x80, 0xA0), *range(0xDC, 0xE0)))


class JsonParser:
    """Keeps every digit of the numbers under `time_keys`, as text if a float would lose some."""

    def __init__(self, *time_keys: str) -> None:
        self._in_array = any(key.lstrip("-").isdecimal() for key in time_keys)
        keys = b"|".join(re.escape(key.encode(errors="replace")) for key in time_keys)
        long_decimal = rb"(-?(?=[\d.]{17})\d{1,30}+\.\d{1,30}(?:[eE][+-]?\d{1,2})?)(?![\deE])"
        self._long_time = re.compile(rb'("(?:%b)"\s*:\s*)%b' % (keys, long_decimal))

    def parse(self, payload: bytes) -> Any:
        check_size(payload)
        if (containers := payload.count(b"{") + payload.count(b"[")) > NESTING:
            check_containers(containers)
            if json_depth(payload) > NESTING:
                raise _too_deep()
        if not self._in_array:
            try:
                return orjson.loads(self._long_time.sub(_quoted, payload))
            except orjson.JSONDecodeError:
                pass
        # The slower parser takes NaN, which spoils only its own row, and a byte order mark.
        try:
            return json.loads(payload.rstrip(b"\0").decode("utf-8-sig"), parse_float=Decimal)
        except json.JSONDecodeError as error:
            raise InputError(
                f"Not valid JSON at line {error.lineno}, column {error.colno}: {error.msg}."
            ) from None
        except (ValueError, ArithmeticError):
            raise InputError("Not valid JSON: it must be UTF-8, with numbers in range.") from None

    def parse_objects(self, payloads: Sequence[bytes]) -> list[dict[str, Any]] | None:
        """What `parse` gives for each, much sooner. None unless all are small and plain objects."""
        if self._in_array or max(map(len, payloads), default=0) > _SMALL_BYTES:
            return None
        joined = b"".join(payloads)
        if b"[" in joined or joined.count(b"{") > len(payloads):
            objects, arrays = (map(bytes.count, payloads, repeat(start)) for start in b"{[")
            if max(map(add, objects, arrays)) > NESTING:
                return None
        if self._long_time.search(joined):
            payloads = list(map(partial(self._long_time.sub, _quoted), payloads))
        try:
            values = list(map(orjson.loads, payloads))
        except orjson.JSONDecodeError:
            return None
        return values if set(map(type, values)) == {dict} else None


def without_schema_id(payload: bytes) -> bytes:
    """Schema Registry's serializers put a zero byte and a four-byte id before the message."""
    if payload[0] or len(payload) <= _SCHEMA_ID_END:
        return payload
    if not _JSON_START.match(payload, _SCHEMA_ID_END):
        raise InputError(
            "The message starts as Schema Registry's do, but no JSON follows. "
            "Avro and Protobuf can't be read: send JSON or msgpack."
        )
    return payload[_SCHEMA_ID_END:]


def is_msgpack(payload: bytes) -> bool:
    """No JSON text starts as a msgpack map or array does."""
    return payload[:1] in _MSGPACK_STARTS


def parse_msgpack(payload: bytes) -> Any:
    check_size(payload)
    hook = _counting_hook() if len(payload) > CONTAINERS else None
    try:
        value = msgpack.unpackb(payload, object_hook=hook, list_hook=hook, strict_map_key=False)
    except msgpack.StackError:
        raise _too_deep() from None
    except (ValueError, TypeError, OverflowError, msgpack.UnpackException):
        raise InputError("Not valid msgpack: send one map, or one array of maps.") from None
    if any(islice(levels(value), NESTING, None)):
        raise _too_deep()
    return value


def check_rows(rows: int) -> None:
    if rows > MESSAGE_ROWS:
        raise LimitError(f"The message has {rows} rows; the limit is {MESSAGE_ROWS}. Split it.")


def check_size(payload: bytes) -> None:
    if len(payload) > MESSAGE_BYTES:
        raise LimitError(
            f"The message has {len(payload)} bytes; the limit is {MESSAGE_BYTES}. Split it."
        )


def check_containers(containers: int) -> None:
    if containers > CONTAINERS:
        raise LimitError(f"The message has more than {CONTAINERS} objects and arrays. Split it.")


def _quoted(found: re.Match[bytes]) -> bytes:
    return b'%b"%b"' % found.groups()


def _counting_hook() -> Callable[[object], object]:
    made = count(1)

    def hook(container: object) -> object:
        check_containers(next(made))
        return container

    return hook


def _too_deep() -> LimitError:
    return LimitError(f"The message is nested more than {NESTING} levels deep. Flatten it.")

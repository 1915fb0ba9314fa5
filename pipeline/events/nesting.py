"""How deeply JSON from outside is nested. Callers set the limit and word the refusal."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

_CONTAINERS = frozenset({dict, list})
_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


def json_depth(text: bytes) -> int:
    """The depth of UTF-8 JSON, found without parsing it.

    The router signs a refusal that depends on this, so the answer for invalid JSON is fixed too.
    """
    if b'\\"' in text:
        text = _STRING.sub(b"", text)
    marks = np.frombuffer(text.translate(None, _NOT_STRUCTURE), np.uint8)
    quotes = marks == ord('"')
    brackets = marks[~(np.logical_xor.accumulate(quotes) | quotes)]
    opening = (brackets == ord("[")) | (brackets == ord("{"))
    return int(np.where(opening, 1, -1).cumsum().max(initial=0))


def levels(value: object) -> Iterator[list[Any]]:
    """The dicts and lists at each depth of a parsed value, outermost first."""
    level: list[Any] = [value]
    while not _CONTAINERS.isdisjoint(map(type, level)):
        yield (level := [item for item in level if type(item) in _CONTAINERS])
        level = list(chain.from_iterable(v.values() if type(v) is dict else v for v in level))

"""Rules for the names of tracks, frames and zones, and for showing anyone's text safely."""

import hashlib
import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from itertools import islice
from typing import Annotated

from pydantic import AfterValidator

from pipeline.events import limits

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\u2028-\u202e\u2066-\u2069]")


def name_fault(name: object) -> str | None:
    """Why `name` can't name a track, frame or zone; None if it can."""
    if not isinstance(name, str) or not name:
        return "is empty or not text"
    if _CONTROL.search(name):
        return "holds a control character"
    if len(name.encode()) > limits.NAME_BYTES:
        return f"is longer than {limits.NAME_BYTES} bytes"
    return None


def _checked(name: str) -> str:
    if fault := name_fault(name):
        raise ValueError(f"the name {fault}")
    return name


Name = Annotated[str, AfterValidator(_checked)]


def printable(text: str, *, keep_lines: bool = False) -> str:
    """`text` with terminal escapes and direction overrides spelled out."""
    if keep_lines:
        return "\n".join(printable(line.expandtabs(4)) for line in text.split("\n"))
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def encodable(text: str) -> str:
    """`text` with "?" for each lone surrogate, which JSON can spell and UTF-8 can't."""
    return text.encode(errors="replace").decode()


def first_few(texts: Collection[str], most: int, joint: str = ", ") -> str:
    """Such as "a, b and 3 more"."""
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return joint.join(islice(texts, most)) + more


def has_wildcard(text: str) -> bool:
    return not set("*?[").isdisjoint(text)


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Whether `name` is one of `patterns`, or fits one as a glob."""
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def track_tag(track: str) -> int:
    """Tells a reader that knows the name which track is meant, and holds no text."""
    return int.from_bytes(hashlib.sha256(track.encode(errors="replace")).digest()[:6])

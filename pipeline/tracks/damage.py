"""What fails a check, and which answers may depend on it."""

import hashlib
import re
import zlib
from collections.abc import Callable, Container, Iterator
from typing import NamedTuple

import msgpack
import numpy as np

from pipeline.events import limits, wire
from pipeline.events.errors import FormatError
from pipeline.tracks.checkpoints import Kind

_BARRIER_BYTES = 64  # any record with a row in it is longer
_CRC_POLYNOMIAL = 0xEDB88320


class Fault(NamedTuple):
    """`key` names it in a signed loss. `epoch` holds the source offsets that it concerns."""

    kind: Kind
    key: bytes
    partition: int
    reason: str
    epoch: range = range(0)
    track: str | None = None

    def concerns(self, visible: Callable[[str], bool], partitions: Container[int]) -> bool:
        """Whether it may touch the `visible` tracks, which lie in these partitions."""
        if self.track:
            return visible(self.track)
        of_tracks = bool(self.epoch) or self.key == end_key(self.partition)
        return of_tracks and self.partition in partitions


class Suspect(NamedTuple):
    """Rows that may be missing: of `track`, or with None of any track of the partition."""

    track: str | None = None
    from_ns: int = -limits.TIME_NS
    to_ns: int = limits.TIME_NS


def record_key(topic: str, partition: int, offset: int) -> bytes:
    """A checkpoint lists this, as it would a segment's id, for a damaged raw record.

    No segment has that id, so the rows show as missing until they are given up.
    """
    return hashlib.sha256(f"damaged {topic}/{partition}/{offset}".encode()).digest()


def end_key(partition: int) -> bytes:
    """Of whatever fails after a partition's last checkpoint."""
    return record_key("end", partition, 0)


def lost_rows(value: bytes) -> bool:
    """Whether a record of `observations` is damaged, and may have held rows."""
    return isinstance(value, wire.Damaged) and not 0 < len(value) < _BARRIER_BYTES


def corrections(value: wire.Damaged) -> Iterator[bytes]:
    """The record as it is, and with each change of one byte that would make its checksum hold.

    They are only guesses, which a signature must settle.
    """
    yield bytes(value)
    if type(value.checksum) is not int:
        return
    # What a wrong byte does to a CRC depends only on how far it is from the end, so run it back.
    error = zlib.crc32(value) ^ value.checksum
    for at in reversed(range(len(value))):
        for _ in range(8):
            error = (error ^ _CRC_POLYNOMIAL) << 1 | 1 if error >> 31 else error << 1
        if 0 < error < 256:
            yield value[:at] + bytes([value[at] ^ error]) + value[at + 1 :]


def may_name(value: bytes, track: str) -> bool:
    """Whether a damaged record has a field `track` with that name, but for one wrong byte."""
    field = msgpack.packb("track") + msgpack.packb(track)
    spellings = (re.escape(field[:i]) + b"." + re.escape(field[i + 1 :]) for i in range(len(field)))
    return bool(re.search(b"|".join(spellings), value, re.DOTALL))


def suspects(value: bytes, is_known: Callable[[str], bool]) -> list[Suspect]:
    """Whose rows a damaged raw record may have held, by what can still be read of it.

    A name that no other record has may itself be the damage, and could then be any track's.
    """
    try:
        fields = wire.unpack_value(bytes(value))
        t_ns = np.frombuffer(fields["columns"]["t_ns"], "<i8")
        changed_ns = np.array([change[1] for change in fields.get("changes", ())], np.int64)
        t_ns = np.concatenate([t_ns, changed_ns])
        period = np.clip([t_ns.min(), t_ns.max()], -limits.TIME_NS, limits.TIME_NS).tolist()
        names = [name for name in fields["tracks"] if type(name) is str]
        whole = len(names) == len(fields["counts"]) > 0 and all(map(is_known, names))
    except (FormatError, LookupError, OverflowError, TypeError, ValueError):
        return [Suspect()]
    return [Suspect(name, *period) for name in (names if whole else [*names, None])]

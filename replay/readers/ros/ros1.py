"""A ROS 1 bag, read from the front. Its index is at the end, which a cut bag has lost."""

import io
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

from replay.readers.ros.storage import CUT, Message, Scan, Topic, inflate, take

MAGIC = b"#ROSBAG V2.0\n"
_MESSAGE, _HEADER, _INDEX, _CHUNK, _CHUNK_INFO, _CONNECTION = (bytes([op]) for op in range(2, 8))
_DAMAGE = (ValueError, KeyError, struct.error)


class _Record(NamedTuple):
    fields: dict[bytes, bytes]
    start: int
    size: int

    def data(self, stream: IO[bytes]) -> bytes:
        stream.seek(self.start)
        return take(stream, self.size)

    def number(self, name: bytes) -> int:
        return int.from_bytes(self.fields[name], "little")


def messages(path: Path, scan: Scan) -> Iterator[Message]:
    with path.open("rb") as stream:
        yield from _Bag(stream, path.stat().st_size, scan).messages()


class _Bag:
    def __init__(self, stream: IO[bytes], size: int, scan: Scan) -> None:
        self._stream, self._size, self._scan = stream, size, scan
        self._topics: dict[bytes, Topic | None] = {}

    def messages(self) -> Iterator[Message]:
        """A chunk waits for the index records after it, which may show that it isn't needed."""
        chunk, held = None, []
        promised, found = None, 0
        try:
            for record in _records(self._stream, len(MAGIC), self._size):
                if (op := record.fields[b"op"]) == _INDEX:
                    held.append(record.fields[b"conn"])
                    continue
                if chunk and (not held or any(self._topics.get(c, True) for c in held)):
                    yield from self._chunk(chunk)
                chunk, held = record if op == _CHUNK else None, []
                if op == _HEADER and record.number(b"index_pos"):
                    promised = record.number(b"chunk_count")
                found += op == _CHUNK_INFO
                yield from self._use(record, self._stream)
                self._scan.progress(record.start / self._size)
        except (EOFError, *_DAMAGE):
            promised = None
        if chunk:
            yield from self._chunk(chunk)
        if promised != found:
            self._scan.warn(CUT)

    def _chunk(self, chunk: _Record) -> Iterator[Message]:
        if not chunk.size:  # the chunk that was being written when the recorder stopped
            return
        try:
            size, compression = chunk.number(b"size"), chunk.fields[b"compression"].decode()
            inner = io.BytesIO(inflate(compression, chunk.data(self._stream), size))
            found = [m for record in _records(inner, 0, size) for m in self._use(record, inner)]
        except (EOFError, *_DAMAGE):
            self._scan.skipped(chunk.start)
        else:
            yield from found

    def _use(self, record: _Record, stream: IO[bytes]) -> Iterator[Message]:
        fields = record.fields
        if fields[b"op"] == _CONNECTION:
            kind = _fields(record.data(stream))[b"type"]
            topic = Topic.of(fields[b"topic"].decode(), kind.decode(), "ros1")
            self._topics[fields[b"conn"]] = topic if self._scan.wanted(topic) else None
        elif fields[b"op"] == _MESSAGE and (wanted := self._topics.get(fields[b"conn"])):
            yield Message(wanted, record.data(stream))


def _records(stream: IO[bytes], at: int, end: int) -> Iterator[_Record]:
    while at < end:
        stream.seek(at)
        fields = _fields(take(stream, int.from_bytes(take(stream, 4), "little")))
        size = int.from_bytes(take(stream, 4), "little")
        start = stream.tell()
        if (at := start + size) > end:
            raise EOFError
        yield _Record(fields, start, size)


def _fields(header: bytes) -> dict[bytes, bytes]:
    fields, at = {}, 0
    while at < len(header):
        (size,) = struct.unpack_from("<I", header, at)
        name, value = header[at + 4 : at + 4 + size].split(b"=", 1)
        fields[name] = value
        at += 4 + size
    return fields

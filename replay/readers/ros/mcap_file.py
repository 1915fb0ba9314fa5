"""An MCAP file, read from the front so that a cut or a damaged chunk costs only itself."""

import io
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from mcap import records
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode

from replay.readers.ros.storage import CUT, Message, Scan, Topic, inflate, take

MAGIC = b"\x89MCAP0\r\n"
_READ = {Opcode.SCHEMA, Opcode.CHANNEL, Opcode.MESSAGE, Opcode.CHUNK, Opcode.FOOTER}
_MESSAGE = struct.Struct("<HIQQ")
_DAMAGE = (EOFError, ValueError, OverflowError, struct.error, McapError)


def messages(path: Path, scan: Scan) -> Iterator[Message]:
    channels, size, whole = _Channels(scan), path.stat().st_size, False
    with path.open("rb") as stream:
        stream.seek(len(MAGIC))
        try:
            for opcode, body in _records(stream, size):
                scan.progress(stream.tell() / size)
                if opcode == Opcode.FOOTER:
                    whole = stream.read(len(MAGIC)) == MAGIC
                    break
                if opcode == Opcode.CHUNK:
                    yield from channels.chunk(body, stream.tell() - len(body))
                else:
                    yield from channels.use(opcode, body)
        except _DAMAGE:
            whole = False
    if not whole:
        scan.warn(CUT)


class _Channels:
    def __init__(self, scan: Scan) -> None:
        self._scan = scan
        self._kinds: dict[int, str] = {}
        self._topics: dict[int, Topic | None] = {}

    def chunk(self, body: bytes, offset: int) -> list[Message]:
        try:
            chunk = records.Chunk.read(ReadDataStream(io.BytesIO(body)))
            data = inflate(chunk.compression, chunk.data, chunk.uncompressed_size)
            if chunk.uncompressed_crc not in (0, zlib.crc32(data)):
                raise ValueError("the checksum differs")
            inner = _records(io.BytesIO(data), chunk.uncompressed_size)
            return [message for record in inner for message in self.use(*record)]
        except _DAMAGE:
            self._scan.skipped(offset)
            return []

    def use(self, opcode: int, body: bytes) -> Iterator[Message]:
        if opcode == Opcode.MESSAGE:
            channel_id, *_ = _MESSAGE.unpack_from(body)
            if channel_id not in self._topics:
                self._scan.warn("some messages name no known topic, and were left out.")
            elif wanted := self._topics[channel_id]:
                yield Message(wanted, body[_MESSAGE.size :])
        elif opcode == Opcode.SCHEMA:
            schema = records.Schema.read(ReadDataStream(io.BytesIO(body)))
            self._kinds[schema.id] = schema.name
        elif opcode == Opcode.CHANNEL:
            channel = records.Channel.read(ReadDataStream(io.BytesIO(body)))
            kind = self._kinds.get(channel.schema_id, "no schema")
            topic = Topic.of(channel.topic, kind, channel.message_encoding)
            self._topics[channel.id] = topic if self._scan.wanted(topic) else None


def _records(stream: IO[bytes], end: int) -> Iterator[tuple[int, bytes]]:
    while stream.tell() < end:
        opcode, size = struct.unpack("<BQ", take(stream, 9))
        if not opcode or stream.tell() + size > end:
            raise EOFError
        if opcode in _READ:
            yield opcode, take(stream, size)
        else:
            stream.seek(size, io.SEEK_CUR)

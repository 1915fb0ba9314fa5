"""The messages of a ROS 1 bag, an MCAP or db3 file, or a ROS 2 folder, read within limits."""

import bz2
import io
import os
import shutil
import sqlite3
import struct
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

import lz4.frame  # type: ignore[import-untyped]
import yaml
import zstandard
from mcap import records
from mcap.data_stream import ReadDataStream
from mcap.exceptions import McapError
from mcap.opcode import Opcode

from replay.readers.source import Source

RECORD_BYTES = 512 * 2**20
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
CUT = (
    "the capture is cut short, as when its recorder is killed. "
    "Everything whole before the cut was read."
)
_METADATA_BYTES = 16 * 2**20
_ROS1_MAGIC = b"#ROSBAG V2.0\n"
_MESSAGE, _HEADER, _INDEX, _CHUNK, _CHUNK_INFO, _CONNECTION = (bytes([op]) for op in range(2, 8))
_ROS1_DAMAGE = (ValueError, KeyError, struct.error)
_MCAP_MAGIC = b"\x89MCAP0\r\n"
_MCAP_OPCODES = {Opcode.SCHEMA, Opcode.CHANNEL, Opcode.MESSAGE, Opcode.CHUNK, Opcode.FOOTER}
_MCAP_HEADER = struct.Struct("<HIQQ")
_MCAP_DAMAGE = (EOFError, ValueError, OverflowError, struct.error, McapError)
_DB3_MAGIC = b"SQLite format 3\0"
_DB3_TABLES = "SELECT 1 FROM sqlite_master WHERE type = 'table' AND name IN ('topics', 'messages')"
_DB3_TOPICS = "SELECT id, name || '', type || '', serialization_format || '' FROM topics"
_DB3_MESSAGES = """
    SELECT rowid, topic_id, CAST(data AS BLOB)
    FROM messages NOT INDEXED WHERE topic_id IN ({}) ORDER BY rowid
"""


class Topic(NamedTuple):
    """`kind` is spelled as in ROS 2. `encoding` is `cdr` or `ros1`, if it can be read."""

    name: str
    kind: str
    encoding: str

    @classmethod
    def of(cls, name: str, kind: str, encoding: str) -> "Topic":
        if kind.count("/") == 1:
            kind = kind.replace("/", "/msg/")
        return cls("/" + name.strip("/"), kind, encoding)


class Message(NamedTuple):
    topic: Topic
    data: bytes


@dataclass(frozen=True)
class Scan:
    """How to read one file. `wanted` is asked about each of its topics."""

    wanted: Callable[[Topic], bool]
    warn: Callable[[str], None]
    progress: Callable[[float], None]

    def skipped(self, offset: int) -> None:
        self.warn(f"the chunk at byte {offset} is damaged, and its messages were left out.")


def take(stream: IO[bytes], size: int) -> bytes:
    """Exactly `size` bytes. Raises EOFError at a cut, and ValueError past the limit."""
    if size > RECORD_BYTES:
        raise ValueError(f"a record is larger than {RECORD_BYTES // 2**20} MiB")
    if len(data := stream.read(size)) < size:
        raise EOFError
    return data


def inflate(compression: str, data: bytes, size: int = RECORD_BYTES) -> bytes:
    """At most `size` bytes, whatever the data claims. Raises ValueError if it is damaged."""
    if size > RECORD_BYTES:
        raise ValueError(f"a chunk is larger than {RECORD_BYTES // 2**20} MiB")
    try:
        match compression:
            case "" | "none":
                return data
            case "bz2":
                return bz2.BZ2Decompressor().decompress(data, size)
            case "lz4":
                return bytes(lz4.frame.LZ4FrameDecompressor().decompress(data, size))
            case "zstd":
                return zstandard.ZstdDecompressor().stream_reader(io.BytesIO(data)).read(size)
    except (OSError, RuntimeError, zstandard.ZstdError) as error:
        raise ValueError(str(error)) from None
    raise ValueError(f"the compression {compression[:20]!r} is unknown")


def messages(source: Source, wanted: Callable[[Topic], bool]) -> Iterator[Message]:
    paths = source.parts or [source.plain_path]
    for index, path in enumerate(paths):
        where = f"{path.name}: " if source.parts else ""

        def warn(text: str, where: str = where) -> None:
            source.warn(where + text)

        def progress(share: float, done: int = index) -> None:
            source.progress((done + share) / len(paths))

        try:
            if len(paths) > 1 and not path.stat().st_size:
                warn(CUT)
                continue
            with Source(path) as part:
                yield from _file(part.plain_path, Scan(wanted, warn, progress), source)
        except (ValueError, zstandard.ZstdError) as error:
            raise source.error(f"{where}this can't be read as a ROS bag: {error}.") from None
        except OSError as error:
            raise source.error(f"{where}the file can't be read: {error.strerror}.") from None


def _file(path: Path, scan: Scan, source: Source, *, unpacked: bool = False) -> Iterator[Message]:
    with path.open("rb") as stream:
        head = stream.read(4096)
    if head.startswith(ZSTD_MAGIC) and not unpacked:
        with zstandard.open(path, "rb") as packed, tempfile.NamedTemporaryFile() as plain:
            shutil.copyfileobj(packed, plain)
            plain.flush()
            yield from _file(Path(plain.name), scan, source, unpacked=True)
        return
    if head.startswith(_ROS1_MAGIC) and b"encryptor=rosbag/Aes" in head:
        raise ValueError("it is encrypted. Run `rosbag decrypt` on it first")
    for magic, name, read in (
        (_ROS1_MAGIC, "ROS 1 bag", _ros1_messages),
        (_MCAP_MAGIC, "MCAP", _mcap_messages),
        (_DB3_MAGIC, "ROS 2 db3", _db3_messages),
    ):
        if head.startswith(magic):
            source.details["storage"] = name
            yield from read(path, scan)
            return
    raise ValueError("it is not a ROS 1 bag of version 2.0, a db3 file or an MCAP file")


def listed(source: Source) -> list[Path] | None:
    """The files that a folder's metadata.yaml lists, in order, if it has a usable one."""
    try:
        with (source.path / "metadata.yaml").open("rb") as stream:
            bag = yaml.safe_load(stream.read(_METADATA_BYTES))["rosbag2_bagfile_information"]
        # Older bags put the folder's name before each.
        names = dict.fromkeys(Path(name).name for name in bag["relative_file_paths"])
        present = [source.path / name for name in names if (source.path / name).is_file()]
    except (OSError, yaml.YAMLError, KeyError, TypeError, ValueError, RecursionError):
        return None
    for name in sorted(names.keys() - {path.name for path in present}) if present else ():
        source.warn(f"{name} is listed in metadata.yaml but missing, so a part is left out.")
    return present or None


class _Ros1Record(NamedTuple):
    fields: dict[bytes, bytes]
    start: int
    size: int

    def data(self, stream: IO[bytes]) -> bytes:
        stream.seek(self.start)
        return take(stream, self.size)

    def number(self, name: bytes) -> int:
        return int.from_bytes(self.fields[name], "little")


def _ros1_messages(path: Path, scan: Scan) -> Iterator[Message]:
    """Reads from the front: the index is at the end, which a cut bag has lost."""
    with path.open("rb") as stream:
        yield from _Ros1Bag(stream, path.stat().st_size, scan).messages()


class _Ros1Bag:
    def __init__(self, stream: IO[bytes], size: int, scan: Scan) -> None:
        self._stream, self._size, self._scan = stream, size, scan
        self._topics: dict[bytes, Topic | None] = {}

    def messages(self) -> Iterator[Message]:
        """A chunk waits for the index records after it, which may show that it isn't needed."""
        chunk, held = None, []
        promised, found = None, 0
        try:
            for record in _ros1_records(self._stream, len(_ROS1_MAGIC), self._size):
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
        except (EOFError, *_ROS1_DAMAGE):
            promised = None
        if chunk:
            yield from self._chunk(chunk)
        if promised != found:
            self._scan.warn(CUT)

    def _chunk(self, chunk: _Ros1Record) -> Iterator[Message]:
        if not chunk.size:  # the chunk that was being written when the recorder stopped
            return
        try:
            size, compression = chunk.number(b"size"), chunk.fields[b"compression"].decode()
            inner = io.BytesIO(inflate(compression, chunk.data(self._stream), size))
            found = [
                m for record in _ros1_records(inner, 0, size) for m in self._use(record, inner)
            ]
        except (EOFError, *_ROS1_DAMAGE):
            self._scan.skipped(chunk.start)
        else:
            yield from found

    def _use(self, record: _Ros1Record, stream: IO[bytes]) -> Iterator[Message]:
        fields = record.fields
        if fields[b"op"] == _CONNECTION:
            kind = _ros1_fields(record.data(stream))[b"type"]
            topic = Topic.of(fields[b"topic"].decode(), kind.decode(), "ros1")
            self._topics[fields[b"conn"]] = topic if self._scan.wanted(topic) else None
        elif fields[b"op"] == _MESSAGE and (wanted := self._topics.get(fields[b"conn"])):
            yield Message(wanted, record.data(stream))


def _ros1_records(stream: IO[bytes], at: int, end: int) -> Iterator[_Ros1Record]:
    while at < end:
        stream.seek(at)
        fields = _ros1_fields(take(stream, int.from_bytes(take(stream, 4), "little")))
        size = int.from_bytes(take(stream, 4), "little")
        start = stream.tell()
        if (at := start + size) > end:
            raise EOFError
        yield _Ros1Record(fields, start, size)


def _ros1_fields(header: bytes) -> dict[bytes, bytes]:
    fields, at = {}, 0
    while at < len(header):
        (size,) = struct.unpack_from("<I", header, at)
        name, value = header[at + 4 : at + 4 + size].split(b"=", 1)
        fields[name] = value
        at += 4 + size
    return fields


def _mcap_messages(path: Path, scan: Scan) -> Iterator[Message]:
    """Reads from the front, so that a cut or a damaged chunk loses only its own messages."""
    channels, size, whole = _McapChannels(scan), path.stat().st_size, False
    with path.open("rb") as stream:
        stream.seek(len(_MCAP_MAGIC))
        try:
            for opcode, body in _mcap_records(stream, size):
                scan.progress(stream.tell() / size)
                if opcode == Opcode.FOOTER:
                    whole = stream.read(len(_MCAP_MAGIC)) == _MCAP_MAGIC
                    break
                if opcode == Opcode.CHUNK:
                    yield from channels.chunk(body, stream.tell() - len(body))
                else:
                    yield from channels.use(opcode, body)
        except _MCAP_DAMAGE:
            whole = False
    if not whole:
        scan.warn(CUT)


class _McapChannels:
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
            inner = _mcap_records(io.BytesIO(data), chunk.uncompressed_size)
            return [message for record in inner for message in self.use(*record)]
        except _MCAP_DAMAGE:
            self._scan.skipped(offset)
            return []

    def use(self, opcode: int, body: bytes) -> Iterator[Message]:
        if opcode == Opcode.MESSAGE:
            channel_id, *_ = _MCAP_HEADER.unpack_from(body)
            if channel_id not in self._topics:
                self._scan.warn("some messages name no known topic, and were left out.")
            elif wanted := self._topics[channel_id]:
                yield Message(wanted, body[_MCAP_HEADER.size :])
        elif opcode == Opcode.SCHEMA:
            schema = records.Schema.read(ReadDataStream(io.BytesIO(body)))
            self._kinds[schema.id] = schema.name
        elif opcode == Opcode.CHANNEL:
            channel = records.Channel.read(ReadDataStream(io.BytesIO(body)))
            kind = self._kinds.get(channel.schema_id, "no schema")
            topic = Topic.of(channel.topic, kind, channel.message_encoding)
            self._topics[channel.id] = topic if self._scan.wanted(topic) else None


def _mcap_records(stream: IO[bytes], end: int) -> Iterator[tuple[int, bytes]]:
    while stream.tell() < end:
        opcode, size = struct.unpack("<BQ", take(stream, 9))
        if not opcode or stream.tell() + size > end:
            raise EOFError
        if opcode in _MCAP_OPCODES:
            yield opcode, take(stream, size)
        else:
            stream.seek(size, io.SEEK_CUR)


def _db3_messages(path: Path, scan: Scan) -> Iterator[Message]:
    """Raises ValueError if the database is not a bag."""
    size = path.stat().st_size
    with path.open("rb") as stream:
        page = int.from_bytes(stream.read(18)[16:], "big")
    if not (torn := size % (page if page > 1 else 65_536)):
        yield from _db3_pages(path, scan)
        return
    # SQLite would fill the torn page with zeros, and give its messages as if they were whole.
    scan.warn(CUT)
    with tempfile.TemporaryDirectory(prefix="trackseal-") as folder:
        os.truncate(whole := shutil.copyfile(path, Path(folder) / "whole.db3"), size - torn)
        yield from _db3_pages(whole, scan)


def _db3_pages(path: Path, scan: Scan) -> Iterator[Message]:
    # A killed recorder leaves its last messages in the write-ahead log, which `immutable` ignores.
    logged = path.with_name(f"{path.name}-wal").exists()
    address = f"{path.resolve().as_uri()}?mode=ro&immutable={int(not logged)}"
    try:
        with closing(sqlite3.connect(address, uri=True)) as database:
            # Without this, SQLite refuses every page of a file that is shorter than it should be.
            database.execute("PRAGMA writable_schema = ON")
            if len(database.execute(_DB3_TABLES).fetchall()) != 2:
                raise ValueError("it is an SQLite database with no `topics` and `messages` tables")
            known = {
                int(key): Topic.of(*map(str, rest)) for key, *rest in database.execute(_DB3_TOPICS)
            }
            topics = {key: topic for key, topic in known.items() if scan.wanted(topic)}
            yield from _db3_rows(database, topics, scan)
    except (sqlite3.Error, TypeError) as error:
        raise ValueError(f"SQLite can't read it ({error})") from None


def _db3_rows(
    database: sqlite3.Connection, topics: dict[int, Topic], scan: Scan
) -> Iterator[Message]:
    try:
        (last,) = database.execute("SELECT max(rowid) FROM messages").fetchone()
    except sqlite3.DatabaseError:
        last = None
    try:
        query = _DB3_MESSAGES.format(",".join(map(str, topics)))
        for row, key, data in database.execute(query):
            if last and row % 1024 == 0:
                scan.progress(row / last)
            if key in topics:
                yield Message(topics[key], data or b"")
    except sqlite3.DatabaseError:
        scan.warn(CUT)

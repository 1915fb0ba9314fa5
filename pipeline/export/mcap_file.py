"""The MCAP container, written from arrays of messages: zstd chunks, their indexes and a summary.

The mcap library's writer takes 6 µs for each message. Here numpy lays out the messages and their
indexes, and the library writes every other record. See https://mcap.dev/spec.
"""

import struct
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
import zstandard
from mcap import records
from mcap.data_stream import RecordBuilder
from mcap.opcode import Opcode
from mcap.writer import MCAP0_MAGIC
from numpy.typing import NDArray

from pipeline.events.rows import Ints
from pipeline.export.target import Sink

# A row of bytes for each message.
Messages = NDArray[np.uint8]

CHUNK_BYTES = 2**20
_RECORD_HEAD = struct.Struct("<BQ")
_MESSAGE_HEAD = [
    ("opcode", "u1"),
    ("length", "<u8"),
    ("channel", "<u2"),
    ("sequence", "<u4"),
    ("log_ns", "<u8"),
    ("publish_ns", "<u8"),
]


class McapFile:
    def __init__(self, sink: Sink, profile: str) -> None:
        self._sink = sink
        self._schemas: list[records.Schema] = []
        self._channels: list[records.Channel] = []
        self._chunks: list[records.ChunkIndex] = []
        self._counts: Counter[int] = Counter()
        # The open chunk, and each channel's times and offsets in it.
        self._chunk = bytearray()
        self._places: dict[int, list[Ints]] = defaultdict(list)
        sink.write(MCAP0_MAGIC + _packed([records.Header(profile, "trackseal")]))

    def add_schema(self, name: str, encoding: str, data: bytes) -> int:
        self._schemas.append(schema := records.Schema(len(self._schemas) + 1, data, encoding, name))
        self._chunk += _packed([schema])
        return schema.id

    def add_channel(self, topic: str, encoding: str, schema: int, metadata: dict[str, str]) -> int:
        channel = records.Channel(len(self._channels) + 1, topic, encoding, metadata, schema)
        self._channels.append(channel)
        self._chunk += _packed([channel])
        return channel.id

    def add_messages(self, t_ns: Ints, by_channel: Mapping[int, Messages]) -> None:
        """For each time in turn, a message on each of the channels."""
        layout = [
            (str(channel), [*_MESSAGE_HEAD, ("data", "u1", messages.shape[1:])])
            for channel, messages in by_channel.items()
        ]
        table = np.zeros(len(t_ns), layout)
        for channel, messages in by_channel.items():
            column = table[str(channel)]
            column["opcode"], column["channel"] = Opcode.MESSAGE, channel
            column["length"] = column.itemsize - _RECORD_HEAD.size
            column["log_ns"] = column["publish_ns"] = t_ns
            column["data"] = messages
            self._counts[channel] += len(t_ns)
        start = 0
        while start < len(table):
            room = max(1, (CHUNK_BYTES - len(self._chunk)) // table.itemsize + 1)
            part, times = table[start : start + room], t_ns[start : start + room]
            offsets = len(self._chunk) + table.itemsize * np.arange(len(part))
            for channel in by_channel:
                self._places[channel].append(np.column_stack([times, offsets]))
                offsets += table.dtype[str(channel)].itemsize
            self._chunk += part.tobytes()
            start += room
            if len(self._chunk) > CHUNK_BYTES:
                self._close_chunk()

    def finish(self) -> None:
        if self._places:
            self._close_chunk()
        self._sink.write(_packed([records.DataEnd(0)]))
        statistics = records.Statistics(
            attachment_count=0,
            channel_count=len(self._channels),
            channel_message_counts=self._counts,
            chunk_count=len(self._chunks),
            message_count=self._counts.total(),
            message_start_time=min((c.message_start_time for c in self._chunks), default=0),
            message_end_time=max((c.message_end_time for c in self._chunks), default=0),
            metadata_count=0,
            schema_count=len(self._schemas),
        )
        groups = {
            Opcode.SCHEMA: _packed(self._schemas),
            Opcode.CHANNEL: _packed(self._channels),
            Opcode.STATISTICS: _packed([statistics]),
            Opcode.CHUNK_INDEX: _packed(self._chunks),
        }
        start, summary, offsets = self._sink.tell(), b"", []
        for opcode, group in groups.items():
            offsets.append(records.SummaryOffset(opcode, start + len(summary), len(group)))
            summary += group
        summary += _packed([*offsets, records.Footer(start, start + len(summary), 0)])
        checked = summary[:-4]  # the footer ends with the checksum of all this
        self._sink.write(checked + struct.pack("<I", zlib.crc32(checked)) + MCAP0_MAGIC)

    def _close_chunk(self) -> None:
        places = {channel: np.concatenate(parts) for channel, parts in self._places.items()}
        t_ns = np.concatenate(list(places.values()))[:, 0]
        chunk = records.Chunk(
            compression="zstd",
            data=zstandard.compress(self._chunk),
            message_start_time=int(t_ns.min()),
            message_end_time=int(t_ns.max()),
            uncompressed_crc=zlib.crc32(self._chunk),
            uncompressed_size=len(self._chunk),
        )
        start, sink = self._sink.tell(), self._sink
        length, offsets = sink.write(_packed([chunk])), {}
        for channel, entries in places.items():
            offsets[channel] = sink.tell()
            index = struct.pack("<HI", channel, entries.nbytes) + entries.astype("<u8").tobytes()
            sink.write(_RECORD_HEAD.pack(Opcode.MESSAGE_INDEX, len(index)) + index)
        self._chunks.append(
            records.ChunkIndex(
                chunk_start_offset=start,
                chunk_length=length,
                compression=chunk.compression,
                compressed_size=len(chunk.data),
                uncompressed_size=chunk.uncompressed_size,
                message_start_time=chunk.message_start_time,
                message_end_time=chunk.message_end_time,
                message_index_offsets=offsets,
                message_index_length=sink.tell() - start - length,
            )
        )
        self._chunk.clear()
        self._places.clear()


def _packed(some: Iterable[records.McapRecord]) -> bytes:
    builder = RecordBuilder()
    for record in some:
        record.write(builder)
    return bytes(builder.end())  # type: ignore[no-untyped-call]

"""What the three bag formats share: topics, messages, and reading within limits."""

import bz2
import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, NamedTuple

import lz4.frame  # type: ignore[import-untyped]
import zstandard

RECORD_BYTES = 512 * 2**20
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
CUT = (
    "the capture is cut short, as when its recorder is killed. "
    "Everything whole before the cut was read."
)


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

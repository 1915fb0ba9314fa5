"""The field types of signed bodies, as docs/formats.md names them."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from pipeline.events.envelope import ID_BYTES
from pipeline.events.errors import FormatError
from pipeline.events.rows import Floats, Ints
from pipeline.kernels.column_coding import pack_varint, unpack_columns, unpack_varint


def pack_bytes(data: bytes) -> bytes:
    return pack_varint(len(data)) + data


def pack_text(text: str) -> bytes:
    return pack_bytes(text.encode())


def pack_ids(ids: tuple[bytes, ...]) -> bytes:
    return pack_varint(len(ids)) + b"".join(ids)


class Fields:
    """Reads fields in turn. Use it through `read_fields`, which explains its ValueErrors."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._at = 0

    @property
    def left(self) -> int:
        return len(self._data) - self._at

    def raw(self, size: int) -> bytes:
        if size > self.left:
            raise ValueError("it is cut short")
        self._at += size
        return self._data[self._at - size : self._at]

    def varint(self, most: int = 2**63 - 1) -> int:
        value, self._at = unpack_varint(self._data, self._at)
        if value > most:
            raise ValueError(f"it holds {value} where the limit is {most}")
        return value

    def blob(self) -> bytes:
        return self.raw(self.varint())

    def text(self) -> str:
        return self.blob().decode()

    def ids(self) -> tuple[bytes, ...]:
        return tuple(self.raw(ID_BYTES) for _ in range(self.varint(self.left // ID_BYTES)))

    def ints(self, count: int) -> Ints:
        return self.columns(count, 1, 0)[0] if count else np.empty(0, np.int64)

    def floats(self, count: int) -> Floats:
        values: Floats = self.columns(count, 0, 1)[0].view(np.float64)
        return values

    def columns(self, count: int, ints: int, floats: int) -> Ints:
        """A row for each of several columns: integers, then the bits of floats."""
        values, self._at = unpack_columns(self._data, self._at, count, ints, floats)
        return values


@contextmanager
def read_fields(data: bytes, what: str) -> Iterator[Fields]:
    """The fields of `data`, all of which must be read."""
    fields = Fields(data)
    try:
        yield fields
        if fields.left:
            raise ValueError(f"{fields.left} bytes are left over")
    except ValueError as error:
        reason = str(error).partition("\n")[0]
        raise FormatError(f"The {what} is malformed: {reason}.") from None

"""Lossless coding of int64 and float64 columns, specified in docs/column-coding.md.

Queries import this module, so reading needs numpy alone. Only writing a column imports numba.
"""

import numpy as np

from pipeline.kernels import coding
from pipeline.kernels.bitcode import read_block
from pipeline.kernels.interpolate import Floats, Ints

_MASK = (1 << 64) - 1


def pack_varint(value: int) -> bytes:
    """Unsigned LEB128 of at most 64 bits."""
    if not 0 <= value <= _MASK:
        raise ValueError(f"a varint holds 0 to 2**64 - 1, not {value}")
    out = bytearray()
    while value > 0x7F:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)


def unpack_varint(data: bytes, pos: int) -> tuple[int, int]:
    """The varint at `pos`, and the position after it."""
    value = shift = 0
    for byte in data[pos : pos + 10]:
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            if value > _MASK or (byte == 0 and shift > 7):
                raise ValueError("a varint is padded or has more than 64 bits")
            return value, pos + shift // 7
    raise ValueError("a varint is cut short or has more than 64 bits")


def pack_columns(*columns: Ints | Floats) -> bytes:
    """Columns of int64 and float64, one after another. One call for many is much the cheapest."""
    from pipeline.kernels.packer import write_columns  # numba is slow to import

    return write_columns(columns)


def pack_ints(values: Ints) -> bytes:
    """An int64 column, in at most 8n + 1 bytes."""
    return pack_columns(np.asarray(values, np.int64)) if len(values) else b""


def unpack_ints(data: bytes, pos: int, n: int) -> tuple[Ints, int]:
    """The `n` integers at `pos`, and the position after them. Bad data raises ValueError."""
    if n == 0:
        return np.empty(0, np.int64), pos
    head, pos = _unpack_byte(data, pos)
    if head == coding.RAW:
        if pos + 8 * n > len(data):
            raise ValueError("a column is cut short")
        return np.frombuffer(data, "<i8", n, pos).astype(np.int64), pos + 8 * n
    if head == coding.CONSTANT:
        value, pos = _unpack_signed(data, pos)
        return np.full(n, value, np.int64), pos
    if head == coding.LISTED:
        values, value = [], 0
        for _ in range(n):
            delta, pos = _unpack_signed(data, pos)
            value = _wrap(value + delta)
            values.append(value)
        return np.array(values, np.int64), pos
    if head & ~(coding.DELTAS | coding.SIGNED | coding.CLASS_CODE) == coding.BLOCK:
        return _unpack_block(data, pos, n, head)
    raise ValueError(f"unknown integer coding 0x{head:02x}")


def pack_floats(values: Floats) -> bytes:
    """A float64 column, bit for bit, in at most 8n + 2 bytes."""
    return pack_columns(np.asarray(values, np.float64)) if len(values) else b""


def unpack_floats(data: bytes, pos: int, n: int) -> tuple[Floats, int]:
    """The `n` floats at `pos`, and the position after them. Bad data raises ValueError."""
    if n == 0:
        return np.empty(0, np.float64), pos
    head, pos = _unpack_byte(data, pos)
    if head == coding.BITS:
        bits, pos = unpack_ints(data, pos, n)
        return bits.view(np.float64), pos
    if head == coding.ALL_NAN:
        return np.full(n, coding.NAN_BITS, np.int64).view(np.float64), pos
    kind, digits = head & ~(coding.EXCEPTIONS | coding.DIGITS), head & coding.DIGITS
    if kind != coding.DECIMAL or digits >= len(coding.SCALES):
        raise ValueError(f"unknown float coding 0x{head:02x}")
    if head & coding.EXCEPTIONS:
        return _unpack_with_exceptions(data, pos, n, digits)
    units, pos = unpack_ints(data, pos, n)
    return units / coding.SCALES[digits], pos


def _wrap(value: int) -> int:
    return ((value + (1 << 63)) & _MASK) - (1 << 63)


def _unpack_signed(data: bytes, pos: int) -> tuple[int, int]:
    value, pos = unpack_varint(data, pos)
    return (value >> 1) ^ -(value & 1), pos


def _unpack_byte(data: bytes, pos: int) -> tuple[int, int]:
    if pos >= len(data):
        raise ValueError("a column is cut short")
    return data[pos], pos + 1


def _unpack_block(data: bytes, pos: int, n: int, head: int) -> tuple[Ints, int]:
    if n < 2:
        raise ValueError("a column of one value can't be a block")
    k, pos = _unpack_byte(data, pos)
    values = np.empty(n, np.int64)
    terms = values
    if head & coding.DELTAS:
        values[0], pos = _unpack_signed(data, pos)
        terms = values[1:]
    base, pos = _unpack_signed(data, pos)
    step, pos = unpack_varint(data, pos)
    numbers, pos = read_block(data, pos, len(terms), head & coding.CLASS_CODE, k)
    if head & coding.SIGNED:
        numbers = ((numbers >> 1) ^ -(numbers & 1)).view(np.uint64)
    terms[:] = (numbers * step).view(np.int64) + base
    return (values.cumsum() if head & coding.DELTAS else values), pos


def _unpack_with_exceptions(data: bytes, pos: int, n: int, digits: int) -> tuple[Floats, int]:
    count, pos = unpack_varint(data, pos)
    if not 0 < count < n:
        raise ValueError(f"a column of {n} values has {count} exceptions")
    rows, pos = unpack_ints(data, pos, count)
    if rows[0] < 0 or rows[-1] >= n or (rows[1:] <= rows[:-1]).any():
        raise ValueError("a column's exceptions are out of order or out of range")
    bits = np.empty(n, np.int64)
    bits[rows], pos = unpack_ints(data, pos, count)
    units, pos = unpack_ints(data, pos, n - count)
    fits = np.ones(n, np.bool_)
    fits[rows] = False
    bits[fits] = (units / coding.SCALES[digits]).view(np.int64)
    return bits.view(np.float64), pos

"""Lossless coding of int64 and float64 columns, specified in docs/column-coding.md.

Queries import this module, so reading needs numpy alone. Only writing a column imports numba,
and `use_compiled_reader`.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from pipeline.kernels.interpolate import Floats, Ints
from pipeline.late_imports import IMPORT_LOCK

_MASK = (1 << 64) - 1

# The first byte of an integer column. A block's also holds two flags and its class code.
RAW, CONSTANT, LISTED = 0x00, 0x01, 0x02
BLOCK, DELTAS, SIGNED, CLASS_CODE = 0x20, 0x10, 0x08, 0x07
# The first byte of a float column. A decimal one's also holds a flag and its number of digits.
BITS, ALL_NAN = 0x00, 0x01
DECIMAL, EXCEPTIONS, DIGITS = 0x40, 0x20, 0x1F

UNARY = 7
"""Class codes 0 to 6 are fixed widths in bits; this one is unary."""
LONGEST = 64
NAN_BITS = 0x7FF8 << 48
SCALES = tuple(float(10**digits) for digits in range(19))
Words = NDArray[np.uint64]

_compiled_reader: Callable[[bytes, int, int, Ints, Ints], int] | None = None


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
    if pos < len(data) and data[pos] < 0x80:
        return data[pos], pos + 1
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
    with IMPORT_LOCK:
        from pipeline.kernels.column_encoder import write_columns  # numba is slow to import

    return write_columns(columns)


def use_compiled_reader() -> None:
    """Make `unpack_columns` many times faster in this process, at the price of importing numba."""
    global _compiled_reader
    if _compiled_reader is None:
        with IMPORT_LOCK:
            from pipeline.kernels.column_decoder import read_columns

        read_columns(b"", 0, 0, *np.empty((2, 2, 1), np.int64))  # loads or compiles it
        _compiled_reader = read_columns


def unpack_columns(data: bytes, pos: int, n: int, ints: int, floats: int) -> tuple[Ints, int]:
    """A row for each of `ints` integer columns, then one with the bits of each float column."""
    columns = np.empty((ints + floats, n), np.int64)
    if n and _compiled_reader and type(data) is bytes:
        end = _compiled_reader(data, pos, ints, columns, np.empty((2, n), np.int64))
        if end >= 0:
            return columns, end
    for row in range(ints + floats):
        values, pos = (unpack_ints if row < ints else unpack_floats)(data, pos, n)
        columns[row] = values.view(np.int64)
    return columns, pos


def pack_ints(values: Ints) -> bytes:
    """An int64 column, in at most 8n + 1 bytes."""
    return pack_columns(np.asarray(values, np.int64)) if len(values) else b""


def unpack_ints(data: bytes, pos: int, n: int) -> tuple[Ints, int]:
    """The `n` integers at `pos`, and the position after them. Bad data raises ValueError."""
    if n == 0:
        return np.empty(0, np.int64), pos
    head, pos = _unpack_byte(data, pos)
    if head == RAW:
        if pos + 8 * n > len(data):
            raise ValueError("a column is cut short")
        return np.frombuffer(data, "<i8", n, pos).astype(np.int64), pos + 8 * n
    if head == CONSTANT:
        value, pos = _unpack_signed(data, pos)
        return np.full(n, value, np.int64), pos
    if head == LISTED:
        values, value = [], 0
        for _ in range(n):
            delta, pos = _unpack_signed(data, pos)
            value = _wrap(value + delta)
            values.append(value)
        return np.array(values, np.int64), pos
    if head & ~(DELTAS | SIGNED | CLASS_CODE) == BLOCK:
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
    if head == BITS:
        bits, pos = unpack_ints(data, pos, n)
        return bits.view(np.float64), pos
    if head == ALL_NAN:
        return np.full(n, NAN_BITS, np.int64).view(np.float64), pos
    kind, digits = head & ~(EXCEPTIONS | DIGITS), head & DIGITS
    if kind != DECIMAL or digits >= len(SCALES):
        raise ValueError(f"unknown float coding 0x{head:02x}")
    if head & EXCEPTIONS:
        return _unpack_with_exceptions(data, pos, n, digits)
    units, pos = unpack_ints(data, pos, n)
    return units / SCALES[digits], pos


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
    if head & DELTAS:
        values[0], pos = _unpack_signed(data, pos)
        terms = values[1:]
    base, pos = _unpack_signed(data, pos)
    step, pos = unpack_varint(data, pos)
    numbers, pos = read_block(data, pos, len(terms), head & CLASS_CODE, k)
    if head & SIGNED:
        numbers = ((numbers >> 1) ^ -(numbers & 1)).view(np.uint64)
    terms[:] = (numbers * step).view(np.int64) + base
    return (values.cumsum() if head & DELTAS else values), pos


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
    bits[fits] = (units / SCALES[digits]).view(np.int64)
    return bits.view(np.float64), pos


def read_block(data: bytes, pos: int, n: int, class_code: int, k: int) -> tuple[Words, int]:
    """The `n` (at least one) numbers of the block at `pos`, and the position after it.

    With `k` plain bits, a number below 2**k has class 0 and `k` bits of remainder. Any other has
    the class `bit_length - k`, and its remainder is the bits under its top one. All classes come
    first, in unary or at one fixed width, so that numpy can find every field without a loop.
    """
    if k >= LONGEST:
        raise ValueError(f"a column has {k} plain bits, and the most is {LONGEST - 1}")
    if class_code == UNARY:
        classes = _read_unary(data, pos, n)
        used = int(classes.sum()) + n
    else:
        used = n * class_code
        words = _words(data, pos, used)
        classes = _take(words, np.arange(n, dtype=np.uint64) * class_code, np.uint64(class_code))
    if int(classes.max()) + k > LONGEST:
        raise ValueError("a column holds a number of more than 64 bits")
    implied = np.minimum(classes, 1)  # The top bit, which a class above 0 stands for.
    widths = classes - implied + k
    ends = widths.cumsum() + used
    bits = int(ends[-1])
    words = _words(data, pos, bits)
    if int(words[bits // 64]) >> bits % 64:
        raise ValueError("a column's padding bits are not zero")
    return _take(words, ends - widths, widths) | implied << widths, pos + (bits + 7) // 8


def _take(words: Words, starts: Words, widths: Words | np.uint64) -> Words:
    index, shift = (starts >> 6).view(np.int64), starts & 63
    fields = words[index] >> shift | words[index + 1] << 1 << (63 - shift)
    taken: Words = fields & ((np.uint64(1) << widths) - 1)
    return taken


def _words(data: bytes, pos: int, bits: int) -> Words:
    size = (bits + 7) // 8
    if pos + size > len(data):
        raise ValueError("a column is cut short")
    return np.frombuffer(bytes(data[pos : pos + size]) + bytes(16 - size % 8), "<u8")


def _read_unary(data: bytes, pos: int, n: int) -> Words:
    # The classes' length isn't stored: look at the usual size first, then at the largest possible.
    for size in (n // 2 + 8, n * 9):
        bits = np.unpackbits(np.frombuffer(data[pos : pos + size], np.uint8), bitorder="little")
        ones = bits.view(np.bool_).nonzero()[0][:n]
        if len(ones) == n:
            classes = ones.astype(np.uint64)
            classes[1:] -= classes[:-1] + 1
            return classes
    raise ValueError("a column is cut short")

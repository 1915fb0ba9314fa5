"""Lossless coding of int64 and float64 columns, specified in docs/column-coding.md.

These bytes are signed, so every choice here rests on integer sums and correctly rounded IEEE
operations alone. Queries import this module: it must never import numba.
"""

import math
import struct
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.kernels.bitcode import Words, best_codes, read_block, write_block
from pipeline.kernels.interpolate import Floats, Ints

# The first byte of an integer column. A block's also holds two flags and its class code.
_RAW, _CONSTANT, _LISTED = 0x00, 0x01, 0x02
_BLOCK, _DELTAS, _SIGNED, _CLASS_CODE = 0x20, 0x10, 0x08, 0x07
# The first byte of a float column. A decimal one's also holds a flag and its number of digits.
_BITS, _ALL_NAN = 0x00, 0x01
_DECIMAL, _EXCEPTIONS, _DIGITS = 0x40, 0x20, 0x1F

_MASK = (1 << 64) - 1
_NAN_BITS = 0x7FF8 << 48
_MOST_UNITS = 1 << 50
"""Past this, values of full precision have a decimal form by chance, and gain nothing from it."""
_SCALES = [float(10**digits) for digits in range(19)]
_SCALE_COLUMN = np.array(_SCALES)[:, None]
_TINY = 4
"""Up to this many values, plain Python is many times as fast as numpy and a block gains little."""
_SHORT = 16
"""Up to this many, a plain list may still be shorter than a block."""
_SAMPLE = 64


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


def pack_ints(values: Ints) -> bytes:
    """An int64 column, in at most 8n + 1 bytes."""
    values = np.asarray(values, np.int64)
    if len(values) <= _TINY:
        return _pack_few(values.tolist())
    if (values == values[0]).all():
        return bytes([_CONSTANT]) + _pack_signed(int(values[0]))
    block = _pack_block(values)
    if len(values) <= _SHORT:
        return min(_pack_few(values.tolist()), block, key=len)
    return block if len(block) <= 8 * len(values) else _pack_raw(values.tolist())


def unpack_ints(data: bytes, pos: int, n: int) -> tuple[Ints, int]:
    """The `n` integers at `pos`, and the position after them. Bad data raises ValueError."""
    if n == 0:
        return np.empty(0, np.int64), pos
    head, pos = _unpack_byte(data, pos)
    if head == _RAW:
        if pos + 8 * n > len(data):
            raise ValueError("a column is cut short")
        return np.frombuffer(data, "<i8", n, pos).astype(np.int64), pos + 8 * n
    if head == _CONSTANT:
        value, pos = _unpack_signed(data, pos)
        return np.full(n, value, np.int64), pos
    if head == _LISTED:
        values, value = [], 0
        for _ in range(n):
            delta, pos = _unpack_signed(data, pos)
            value = _wrap(value + delta)
            values.append(value)
        return np.array(values, np.int64), pos
    if head & ~(_DELTAS | _SIGNED | _CLASS_CODE) == _BLOCK:
        return _unpack_block(data, pos, n, head)
    raise ValueError(f"unknown integer coding 0x{head:02x}")


def pack_floats(values: Floats) -> bytes:
    """A float64 column, bit for bit, in at most 8n + 2 bytes."""
    values = np.asarray(values, np.float64)
    n, bits = len(values), values.view(np.int64)
    if n == 0:
        return b""
    if bits[0] == _NAN_BITS and (bits == _NAN_BITS).all():
        return bytes([_ALL_NAN])
    if n <= _TINY and all(map(_is_ordinary, few := values.tolist())):
        decimal = _pack_few_decimals(few)
    else:
        decimal = _pack_decimals(values) if n > 1 else None
    if decimal and len(decimal) <= 3 * n + 3:  # Too short for a second try to pay.
        return decimal
    plain = bytes([_BITS]) + pack_ints(bits)
    return decimal if decimal and len(decimal) <= len(plain) else plain


def unpack_floats(data: bytes, pos: int, n: int) -> tuple[Floats, int]:
    """The `n` floats at `pos`, and the position after them. Bad data raises ValueError."""
    if n == 0:
        return np.empty(0, np.float64), pos
    head, pos = _unpack_byte(data, pos)
    if head == _BITS:
        bits, pos = unpack_ints(data, pos, n)
        return bits.view(np.float64), pos
    if head == _ALL_NAN:
        return np.full(n, _NAN_BITS, np.int64).view(np.float64), pos
    digits = head & _DIGITS
    if head & ~(_EXCEPTIONS | _DIGITS) != _DECIMAL or digits >= len(_SCALES):
        raise ValueError(f"unknown float coding 0x{head:02x}")
    if head & _EXCEPTIONS:
        return _unpack_with_exceptions(data, pos, n, digits)
    units, pos = unpack_ints(data, pos, n)
    return units / _SCALES[digits], pos


def _wrap(value: int) -> int:
    return ((value + (1 << 63)) & _MASK) - (1 << 63)


def _pack_signed(value: int) -> bytes:
    value = _wrap(value)
    return pack_varint((value << 1) ^ (value >> 63))


def _unpack_signed(data: bytes, pos: int) -> tuple[int, int]:
    value, pos = unpack_varint(data, pos)
    return (value >> 1) ^ -(value & 1), pos


def _unpack_byte(data: bytes, pos: int) -> tuple[int, int]:
    if pos >= len(data):
        raise ValueError("a column is cut short")
    return data[pos], pos + 1


def _pack_raw(values: list[int]) -> bytes:
    return struct.pack(f"<B{len(values)}q", _RAW, *values)


def _pack_few(values: list[int]) -> bytes:
    if not values:
        return b""
    if values.count(values[0]) == len(values):
        packed = bytes([_CONSTANT]) + _pack_signed(values[0])
    else:
        deltas = [after - before for before, after in zip([0, *values], values, strict=False)]
        packed = bytes([_LISTED]) + b"".join(map(_pack_signed, deltas))
    return packed if len(packed) <= 8 * len(values) else _pack_raw(values)


class _Form(NamedTuple):
    """One way to turn a column into a block's numbers."""

    head: int
    fields: bytes
    numbers: Words


def _pack_block(values: Ints) -> bytes:
    forms = _forms(values, _BLOCK, b"")
    forms += _forms(values[1:] - values[:-1], _BLOCK | _DELTAS, _pack_signed(int(values[0])))
    coded = zip(forms, best_codes([form.numbers for form in forms]), strict=True)
    form, code = min(coded, key=lambda pair: 8 * len(pair[0].fields) + pair[1].bits)
    header = bytes([form.head | code.class_code, code.k]) + form.fields
    return header + write_block(form.numbers, code)


def _forms(terms: Ints, head: int, first: bytes) -> list[_Form]:
    """`terms` as base + step * number: counted up from the least, and both ways from the median."""
    least = terms.item(terms.argmin())
    upward = (terms - least).view(np.uint64)
    step = math.gcd(*upward[:_SHORT].tolist())
    if step != 1:
        step = int(np.gcd.reduce(upward)) or 1
        upward //= step
    ordered = upward.copy()
    ordered.partition(len(terms) // 2)
    median = ordered.item(len(terms) // 2)
    around = (upward - median).view(np.int64)
    zigzag = ((around << 1) ^ (around >> 63)).view(np.uint64)
    tail = pack_varint(step)
    return [
        _Form(head, first + _pack_signed(least) + tail, upward),
        _Form(head | _SIGNED, first + _pack_signed(least + median * step) + tail, zigzag),
    ]


def _unpack_block(data: bytes, pos: int, n: int, head: int) -> tuple[Ints, int]:
    if n < 2:
        raise ValueError("a column of one value can't be a block")
    k, pos = _unpack_byte(data, pos)
    values = np.empty(n, np.int64)
    terms = values
    if head & _DELTAS:
        values[0], pos = _unpack_signed(data, pos)
        terms = values[1:]
    base, pos = _unpack_signed(data, pos)
    step, pos = unpack_varint(data, pos)
    numbers, pos = read_block(data, pos, len(terms), head & _CLASS_CODE, k)
    if head & _SIGNED:
        numbers = ((numbers >> 1) ^ -(numbers & 1)).view(np.uint64)
    terms[:] = (numbers * step).view(np.int64) + base
    return (values.cumsum() if head & _DELTAS else values), pos


def _is_ordinary(value: float) -> bool:
    """False for NaN, -0.0 and what is too large for a decimal form."""
    return abs(value) < _MOST_UNITS and (value != 0 or math.copysign(1, value) > 0)


def _pack_few_decimals(values: list[float]) -> bytes | None:
    for digits, scale in enumerate(_SCALES):
        units = []
        for value in values:
            unit = round(value * scale)
            if abs(unit) >= _MOST_UNITS:
                return None
            if unit / scale != value:
                break
            units.append(unit)
        else:
            return bytes([_DECIMAL | digits]) + _pack_few(units)
    return None


def _to_units(values: Floats, scale: float | Floats) -> tuple[Ints, NDArray[np.bool_]]:
    """`values` as whole numbers of 1/scale, and which of them come back with the same bits."""
    with np.errstate(all="ignore"):
        scaled = np.rint(values * scale)
        units = np.where(np.abs(scaled) < _MOST_UNITS, scaled, 0).astype(np.int64)
    return units, (units / scale).view(np.int64) == values.view(np.int64)


def _likely_digits(values: Floats) -> int | None:
    """The cheapest number of decimal digits for a sample, or None unless most of it fits them."""
    telling = values[np.isfinite(values) & (values != 0)]
    sample = telling[:: len(telling) // _SAMPLE + 1]
    fits = _to_units(sample, _SCALE_COLUMN)[1].sum(axis=1).tolist()
    # In thirds of a bit: a digit costs 10, and an exception about 72 bits.
    costs = [10 * digits * fit + 216 * (len(sample) - fit) for digits, fit in enumerate(fits)]
    digits = costs.index(min(costs))
    return digits if 2 * fits[digits] > len(sample) else None


def _pack_decimals(values: Floats) -> bytes | None:
    digits = _likely_digits(values)
    if digits is None:
        return None
    units, fits = _to_units(values, _SCALES[digits])
    if fits.all():
        return bytes([_DECIMAL | digits]) + pack_ints(units)
    rows = np.flatnonzero(~fits)
    exceptions = pack_varint(len(rows)) + pack_ints(rows) + pack_ints(values.view(np.int64)[rows])
    return bytes([_DECIMAL | _EXCEPTIONS | digits]) + exceptions + pack_ints(units[fits])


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
    bits[fits] = (units / _SCALES[digits]).view(np.int64)
    return bits.view(np.float64), pos

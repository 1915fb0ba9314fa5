"""A compiled reader of docs/column-coding.md, for processes that read many segments.

It accepts just what the reader in `column_coding` does, and leaves it to that one to say what is
wrong. Each `_read` function returns the position after what it read, or `BAD`, which it also
passes on. Values are held as unsigned words, whose arithmetic wraps as the page demands.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from pipeline.kernels import column_coding as coding
from pipeline.kernels.column_coding import Words
from pipeline.kernels.compiling import compiled_brief, inner
from pipeline.kernels.interpolate import Ints

BAD = -1

_Word = np.uint64
_ZERO, _ONE = _Word(0), _Word(1)
_SCALES = np.array(coding.SCALES)


@compiled_brief
def read_columns(data: bytes, at: int, ints: int, columns: Ints, spare: Ints) -> int:
    """Fill the rows of `columns`: `ints` integer columns, then the bits of float ones.

    `spare` has two rows of the same length.
    """
    for row in range(len(columns)):
        if row < ints:
            at = _read_ints(data, at, columns[row].view(_Word))
        else:
            at = _read_floats(data, at, columns[row], spare)
    return at


@inner
def _read_floats(data: bytes, at: int, bits: Ints, spare: Ints) -> int:
    if not 0 <= at < len(data):
        return BAD
    head, at, odd = _int(data[at]), at + 1, 0
    if head == coding.BITS:
        return _read_ints(data, at, bits.view(_Word))
    if head == coding.ALL_NAN:
        for row in range(len(bits)):
            bits[row] = coding.NAN_BITS
        return at
    digits = head & coding.DIGITS
    if head & ~(coding.EXCEPTIONS | coding.DIGITS) != coding.DECIMAL or digits >= len(_SCALES):
        return BAD
    if head & coding.EXCEPTIONS:
        count, at = _read_varint(data, at)
        if not _ZERO < count < _Word(len(bits)):
            return BAD
        odd = _int(count)
        at = _read_ints(data, at, spare[0][:odd].view(_Word))
        at = _read_ints(data, at, spare[1][:odd].view(_Word))
    # The units are read into the column's end, and move forward as they become values.
    at = _read_ints(data, at, bits[odd:].view(_Word))
    values, done = bits.view(np.float64), 0
    for row in range(len(bits)):
        if done < odd and spare[0, done] == row:
            bits[row] = spare[1, done]
            done += 1
        elif row + odd - done < len(bits):
            values[row] = bits[row + odd - done] / _SCALES[digits]
    return at if done == odd else BAD


@inner
def _read_ints(data: bytes, at: int, values: Words) -> int:
    if not 0 <= at < len(data):
        return BAD
    head, at, value = _int(data[at]), at + 1, _ZERO
    if head == coding.RAW:
        for row in range(len(values)):
            values[row] = _field(data, 8 * (at + 8 * row), 64)
        return at + 8 * len(values) if at + 8 * len(values) <= len(data) else BAD
    if head == coding.CONSTANT or head == coding.LISTED:
        for row in range(len(values)):
            if head == coding.LISTED or row == 0:
                step, at = _read_varint(data, at)
                value += _unzigzag(step)
            values[row] = value
        return at
    if head & ~(coding.DELTAS | coding.SIGNED | coding.CLASS_CODE) != coding.BLOCK:
        return BAD
    return _read_block(data, at, head, values)


@inner
def _read_block(data: bytes, at: int, head: int, values: Words) -> int:
    if len(values) < 2 or at >= len(data) or data[at] >= coding.LONGEST:
        return BAD
    k, at, terms, total = _int(data[at]), at + 1, values, _ZERO
    if head & coding.DELTAS:
        first, at = _read_varint(data, at)
        total = values[0] = _unzigzag(first)
        terms = values[1:]
    base, at = _read_varint(data, at)
    step, at = _read_varint(data, at)
    if at == BAD:
        return BAD
    bit, class_code = 8 * at, head & coding.CLASS_CODE
    for row in range(len(terms)):
        if class_code == coding.UNARY:
            # 64 stands for no one bit in sight, and is right only if one comes next.
            terms[row] = trailing_zeros(_field(data, bit, 64))
            bit += _int(terms[row]) + 1
            if terms[row] == 64 and not _field(data, bit - 1, 64) & _ONE:
                return BAD
        else:
            terms[row] = _field(data, bit, class_code)
            bit += class_code
    for row in range(len(terms)):
        if k + _int(terms[row]) > coding.LONGEST:
            return BAD
        implied = min(terms[row], _ONE)
        width = k + _int(terms[row] - implied)
        number = _field(data, bit, width) | implied << _Word(width)
        bit += width
        term = _unzigzag(base) + step * (_unzigzag(number) if head & coding.SIGNED else number)
        total = terms[row] = total + term if head & coding.DELTAS else term
    end = (bit + 7) // 8
    return BAD if end > len(data) or _field(data, bit, 8 * end - bit) else end


@inner
def _read_varint(data: bytes, at: int) -> tuple[_Word, int]:
    value = _ZERO
    for size in range(min(10, len(data) - at) if at >= 0 else 0):
        byte = data[at + size]
        value |= _Word(byte & 0x7F) << _Word(7 * size)
        if byte < 0x80:
            padded, too_long = size > 0 and byte == 0, size == 9 and byte > 1
            return value, BAD if padded or too_long else at + size + 1
    return value, BAD


@inner
def _field(data: bytes, bit: int, width: int) -> _Word:
    """Up to 64 bits. Those past the end of `data` are zero."""
    first, skipped, word, ninth = _Word(bit >> 3), _Word(bit & 7), _ZERO, _ZERO
    if (bit >> 3) + 8 < len(data):
        for byte in range(8):  # with a fixed length, this becomes one load
            word |= _Word(data[first + _Word(byte)]) << _Word(8 * byte)
        ninth = _Word(data[first + _Word(8)])
    else:
        for byte in range(len(data) - (bit >> 3)):
            word |= _Word(data[first + _Word(byte)]) << _Word(8 * byte)
    word = word >> skipped | ninth << _ONE << (_Word(63) - skipped)
    return word if width == 64 else word & ((_ONE << _Word(width)) - _ONE)


@inner
def _unzigzag(word: _Word) -> _Word:
    return (word >> _ONE) ^ (_ZERO - (word & _ONE))


@inner
def _int(value: int | _Word) -> int:
    """Signed, since numba makes a float of a sum of signed and unsigned words."""
    return int(np.int64(value))

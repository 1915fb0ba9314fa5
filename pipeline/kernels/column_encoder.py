"""The writer of docs/column-coding.md, compiled.

These bytes are signed, so every choice rests on integer sums and correctly rounded IEEE operations
alone. Values are held as unsigned words, whose arithmetic wraps as the page demands.
Each `_write` function writes into `out` from `at`, and returns the position after its last byte.
"""

from collections.abc import Sequence

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros
from numpy.typing import NDArray

from pipeline.kernels import column_coding as coding
from pipeline.kernels.column_coding import Words
from pipeline.kernels.compiling import compiled, inlined_early, inner
from pipeline.kernels.interpolate import Floats, Ints

_Bytes = NDArray[np.uint8]
_Word = np.uint64

_ZERO, _ONE, _NAN = _Word(0), _Word(1), _Word(coding.NAN_BITS)
_SCALES = np.array(coding.SCALES)
_MOST_UNITS = float(1 << 50)
"""Past this, values of full precision have a decimal form by chance, and gain nothing from it."""
_TINY = 4
"""Up to this many values, a block gains little."""
_SHORT = 16
"""Up to this many, a plain list may still be shorter than a block."""
_SAMPLE = 64
_NO_DIGITS = -1
_UNBEATEN = 1 << 62
# The rows of the scratch space.
_NUMBERS, _COUNTS, _UNITS, _ODD_ROWS, _ODD_BITS = range(5)


def write_columns(columns: Sequence[Ints | Floats]) -> bytes:
    """The int64 and float64 `columns`, one after another."""
    words = np.frombuffer(b"".join([column.tobytes() for column in columns]), _Word)
    sizes = [len(column) for column in columns]
    if len(words) != sum(sizes):
        raise ValueError("a column must have one dimension, and values of 64 bits")
    floats = bytes([column.dtype.kind == "f" for column in columns])
    longest = max([coding.LONGEST + 1, *sizes])
    spare = np.empty((_ODD_BITS + 1, longest), _Word)
    # Every column's limit, and room for one column's codings that turn out too long.
    out = np.empty(8 * len(words) + 2 * len(sizes) + 20 * longest, np.uint8)
    end = _write_columns(
        words.copy(), np.array(sizes, np.int64), np.frombuffer(floats, np.uint8), spare, out
    )
    return out[:end].tobytes()


@compiled
def _write_columns(words: Words, sizes: Ints, floats: _Bytes, spare: Words, out: _Bytes) -> int:
    at = start = 0
    for column in range(len(sizes)):
        values = words[start : start + sizes[column]]
        start += len(values)
        if len(values) and floats[column]:
            at = _write_floats(values, spare, out, at)
        elif len(values):
            at = _write_ints(values, spare, out, at)
    return at


@inner
def _bit_length(word: _Word) -> int:
    return coding.LONGEST - int(np.int64(leading_zeros(word)))


@inner
def _zigzag(word: _Word) -> _Word:
    return (word << 1) ^ _Word(np.int64(word) >> 63)


@inner
def _varint_size(word: _Word) -> int:
    return (_bit_length(word | _ONE) + 6) // 7


@inner
def _write_varint(word: _Word, out: _Bytes, at: int) -> int:
    while word >> 7:
        out[at] = word | _Word(0x80)
        word >>= 7
        at += 1
    out[at] = word
    return at + 1


@inner
def _is_constant(values: Words) -> bool:
    differing = _ZERO
    for value in values:
        differing |= value ^ values[0]
    return not differing


@inner
def _write_ints(values: Words, spare: Words, out: _Bytes, at: int) -> int:
    n, constant = len(values), _is_constant(values)
    raw_end = plain_end = at + 1 + 8 * n
    if constant or n <= _SHORT:
        plain_end = min(_write_listed(values, constant, out, at), raw_end)
    if not constant and n > _TINY:
        end = _write_block(values, spare, out, at)
        if end < plain_end:
            return end
    if plain_end < raw_end:
        return _write_listed(values, constant, out, at)
    out[at] = coding.RAW
    for byte in range(8 * n):
        out[at + 1 + byte] = values[byte >> 3] >> 8 * (byte & 7)
    return raw_end


@inner
def _write_listed(values: Words, constant: bool, out: _Bytes, at: int) -> int:
    out[at] = coding.CONSTANT if constant else coding.LISTED
    at = _write_varint(_zigzag(values[0]), out, at + 1)
    for row in range(1, 1 if constant else len(values)):
        at = _write_varint(_zigzag(values[row] - values[row - 1]), out, at)
    return at


@inner
def _write_block(values: Words, spare: Words, out: _Bytes, at: int) -> int:
    """Values or deltas, counted up from the least or both ways from the median: the shortest."""
    fewest, first, best = _UNBEATEN, _zigzag(values[0]), (0, 0, _ZERO, _ONE, _ZERO, 0, 0, 0)
    for deltas in range(2):
        numbers = spare[_NUMBERS][: len(values) - deltas]
        _fill_terms(values, deltas, numbers)
        least, step = _count_up(numbers)
        for signed in range(2):
            median = _count_from_median(numbers) if signed else _ZERO
            bits, k, class_code = _best_code(numbers, spare[_COUNTS])
            fields = _varint_size(_zigzag(least + step * median)) + _varint_size(step)
            size = 8 * (fields + deltas * _varint_size(first)) + bits
            if size < fewest:
                fewest = size
                best = deltas, signed, least, step, median, bits, k, class_code
    deltas, signed, least, step, median, bits, k, class_code = best
    if not (deltas and signed):  # The last that was tried is still at hand.
        numbers = spare[_NUMBERS][: len(values) - deltas]
        _fill_terms(values, deltas, numbers)
        for row in range(len(numbers)):
            number = numbers[row] - least if step == _ONE else (numbers[row] - least) // step
            numbers[row] = _zigzag(number - median) if signed else number
    out[at] = coding.BLOCK | deltas * coding.DELTAS | signed * coding.SIGNED | class_code
    out[at + 1] = k
    end = _write_varint(first, out, at + 2) if deltas else at + 2
    end = _write_varint(step, out, _write_varint(_zigzag(least + step * median), out, end))
    return _write_numbers(numbers, bits, k, class_code, out, end)


@inner
def _fill_terms(values: Words, deltas: int, terms: Words) -> None:
    for row in range(len(terms)):
        terms[row] = values[row + 1] - values[row] if deltas else values[row]


@inner
def _count_up(terms: Words) -> tuple[_Word, _Word]:
    """Turn each term into its number of steps above the least. Returns the least and the step."""
    least, step = terms[0], _ZERO
    for term in terms:
        if np.int64(term) < np.int64(least):
            least = term
    for row in range(len(terms)):
        terms[row] -= least
        rest = terms[row]
        while rest and step != _ONE:  # Euclid's greatest common divisor.
            step, rest = rest, step % rest
    if step <= _ONE:
        return least, _ONE
    for row in range(len(terms)):
        terms[row] //= step
    return least, step


@inner
def _count_from_median(numbers: Words) -> _Word:
    """Turn each number into the zigzag of its distance from the median, and return that."""
    used = median = _ZERO
    for number in numbers:
        used |= number
    # Settling the median a bit at a time takes linear time on any input.
    for bit in range(_bit_length(used) - 1, -1, -1):
        trial, below = median | _ONE << bit, 0
        for number in numbers:
            below += number < trial
        if below <= len(numbers) >> 1:
            median = trial
    for row in range(len(numbers)):
        numbers[row] = _zigzag(numbers[row] - median)
    return median


@inner
def _best_code(numbers: Words, counts: Words) -> tuple[int, int, int]:
    """The fewest bits, with their k and class code; of equals, the lowest k, then class code."""
    for length in range(coding.LONGEST + 1):
        counts[length] = 0
    n, longest = len(numbers), 0
    for number in numbers:
        counts[_bit_length(number)] += _ONE
        longest = max(longest, _bit_length(number))
    fewest, best_k, best_code = _UNBEATEN, 0, 0
    longer = classes = 0  # How many numbers have more than k bits, and the sum of their classes.
    for k in range(min(longest, coding.LONGEST - 1), -1, -1):
        remainders = n * k + classes
        longer += int(np.int64(counts[k + 1]))
        classes += longer
        code = _bit_length(_Word(longest - k))
        if code >= coding.UNARY or n + classes < n * code:
            code = coding.UNARY
        bits = remainders + (n + classes if code == coding.UNARY else n * code)
        if bits <= fewest:
            fewest, best_k, best_code = bits, k, code
    return fewest, best_k, best_code


@inner
def _write_numbers(numbers: Words, bits: int, k: int, class_code: int, out: _Bytes, at: int) -> int:
    bit, end = 8 * at, at + (bits + 7 >> 3)
    for byte in range(at, end):
        out[byte] = 0
    for number in numbers:
        class_ = _bit_length(number >> k)
        if class_code == coding.UNARY:
            _set_bits(_ONE, out, bit + class_)
            bit += class_ + 1
        else:
            _set_bits(_Word(class_), out, bit)
            bit += class_code
    for number in numbers:
        width = max(_bit_length(number) - 1, k)
        _set_bits(number & ~(_ONE << width), out, bit)
        bit += width
    return end


@inner
def _set_bits(field: _Word, out: _Bytes, bit: int) -> None:
    """Every bit from `bit` on must still be zero."""
    at = bit >> 3
    out[at] |= field << (bit & 7)
    field >>= 8 - (bit & 7)
    while field:
        at += 1
        out[at] = field
        field >>= 8


@inlined_early
def _write_floats(values: Words, spare: Words, out: _Bytes, at: int) -> int:
    if values[0] == _NAN and _is_constant(values):
        out[at] = coding.ALL_NAN
        return at + 1
    digits, middle = _choose_digits(values, spare[_UNITS]), at
    if digits != _NO_DIGITS:
        middle = _write_decimals(values, digits, spare, out, at)
        if middle - at <= 3 * len(values) + 3:  # Too short for a second try to pay.
            return middle
    out[middle] = coding.BITS
    size = _write_ints(values, spare, out, middle + 1) - middle
    if 0 < middle - at <= size:
        return middle
    for byte in range(size):
        out[at + byte] = out[middle + byte]
    return at + size


@inner
def _as_float(word: _Word) -> np.float64:
    return _Word(word).view(np.float64)


@inner
def _to_units(value: _Word, digits: int) -> tuple[_Word, bool]:
    """`value` as a whole number of 10**-digits, and whether that gives the same bits back."""
    scaled = np.rint(_as_float(value) * _SCALES[digits])
    units = np.int64(scaled if -_MOST_UNITS < scaled < _MOST_UNITS else 0.0)
    return _Word(units), np.float64(units / _SCALES[digits]).view(_Word) == value


@inner
def _count_fitting(values: Words, stride: int, digits: int) -> int:
    fitting = 0
    for row in range(0, len(values), stride):
        fitting += _to_units(values[row], digits)[1]
    return fitting


@inlined_early
def _choose_digits(values: Words, telling: Words) -> int:
    """The cheapest number of decimal digits for a sample, if most of it fits them."""
    count = ordinary = 0
    for value in values:
        size = abs(_as_float(value))
        if value == _ZERO or 0 < size < _MOST_UNITS:
            ordinary += 1
        if 0 < size < np.inf:
            telling[count] = value
            count += 1
    if ordinary == len(values) <= _TINY:  # So few that all must fit.
        for digits in range(len(_SCALES)):
            if _count_fitting(values, 1, digits) == len(values):
                return digits
        return _NO_DIGITS
    stride = count // _SAMPLE + 1
    sampled, cheapest, best = (count + stride - 1) // stride, _UNBEATEN, _NO_DIGITS
    for digits in range(len(_SCALES)):
        fitting = _count_fitting(telling[:count], stride, digits)
        # In thirds of a bit: a digit costs 10, and an exception about 72 bits.
        cost = 10 * digits * fitting + 216 * (sampled - fitting)
        if cost < cheapest:
            cheapest, best = cost, digits if 2 * fitting > sampled else _NO_DIGITS
    return best


@inlined_early
def _write_decimals(values: Words, digits: int, spare: Words, out: _Bytes, at: int) -> int:
    odd = 0
    for row in range(len(values)):
        spare[_UNITS, row - odd], fits = _to_units(values[row], digits)
        if not fits:
            spare[_ODD_ROWS, odd], spare[_ODD_BITS, odd] = _Word(row), values[row]
            odd += 1
    out[at] = coding.DECIMAL | (coding.EXCEPTIONS if odd else 0) | digits
    at += 1
    if odd:
        at = _write_varint(_Word(odd), out, at)
        at = _write_ints(spare[_ODD_ROWS][:odd], spare, out, at)
        at = _write_ints(spare[_ODD_BITS][:odd], spare, out, at)
    return _write_ints(spare[_UNITS][: len(values) - odd], spare, out, at)

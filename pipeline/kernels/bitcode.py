"""The bit block of docs/column-coding.md: unsigned integers, each as a class and a remainder.

With `k` plain bits, a number below 2**k has class 0 and `k` bits of remainder. Any other has the
class `bit_length - k`, and its remainder is the bits under its top one. All classes come first, in
unary or at one fixed width, so that numpy can find every field without a loop.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.kernels.interpolate import Floats

Words = NDArray[np.uint64]

UNARY = 7
"""Class codes 0 to 6 are fixed widths in bits; this one is unary."""
_LONGEST = 64


class Code(NamedTuple):
    """One way to write a block, and the bits that it takes."""

    bits: int
    k: int
    class_code: int


def _cost_table() -> Floats:
    """Bits per number, by [bit length, k and class code]; huge where the class doesn't fit."""
    length, k, code = np.ogrid[: _LONGEST + 1, :_LONGEST, : UNARY + 1]
    classes = np.maximum(length - k, 0)
    fixed = np.where(classes >> code, 1 << 24, code)
    table = np.where(code == UNARY, classes + 1, fixed) + np.maximum(length - 1, k)
    return np.asarray(table, np.float64).reshape(_LONGEST + 1, -1)


_COSTS = _cost_table()


def best_codes(blocks: list[Words]) -> list[Code]:
    """Each block's shortest code; of equals, the one with the lowest k, then class code."""
    lengths = _bit_lengths(np.concatenate(blocks))
    used = int(lengths.max()) + 1
    counts, start = np.empty((len(blocks), used)), 0
    for row, block in enumerate(blocks):
        counts[row] = np.bincount(lengths[start : start + len(block)], minlength=used)
        start += len(block)
    # Floats for speed. They are whole and far below 2**53, so any order of summing is exact.
    costs = counts @ _COSTS[:used, : used * (UNARY + 1)]
    return [
        Code(int(costs[row, best]), *divmod(best, UNARY + 1))
        for row, best in enumerate(costs.argmin(axis=1).tolist())
    ]


def write_block(numbers: Words, code: Code) -> bytes:
    """The block of at least one number, given its code from `best_codes`."""
    if not code.bits:
        return b""
    classes = np.maximum(_bit_lengths(numbers) - code.k, 0).astype(np.uint64)
    widths, top = _remainder_layout(classes, code.k)
    if code.class_code == UNARY:  # The field is the closing one bit.
        class_fields, class_starts = np.ones(len(numbers), np.uint64), (classes + 1).cumsum() - 1
        used = int(class_starts[-1]) + 1
    else:
        class_fields = classes
        class_starts = np.arange(len(numbers), dtype=np.uint64) * code.class_code
        used = len(numbers) * code.class_code
    fields = np.concatenate((class_fields, numbers ^ top))
    starts = np.concatenate((class_starts, widths.cumsum() - widths + used))
    index, shift = (starts >> 6).view(np.int64), starts & 63
    # Fields don't overlap, so adding is or-ing. Two shifts keep each under 64.
    words = np.zeros(code.bits // 64 + 2, np.uint64)
    np.add.at(words, index, fields << shift)
    np.add.at(words[1:], index, fields >> 1 >> (63 - shift))
    return words.astype("<u8", copy=False).tobytes()[: (code.bits + 7) // 8]


def read_block(data: bytes, pos: int, n: int, class_code: int, k: int) -> tuple[Words, int]:
    """The `n` (at least one) numbers of the block at `pos`, and the position after it."""
    if k >= _LONGEST:
        raise ValueError(f"a column has {k} plain bits, and the most is {_LONGEST - 1}")
    if class_code == UNARY:
        classes = _read_unary(data, pos, n)
        used = int(classes.sum()) + n
    else:
        used = n * class_code
        words = _words(data, pos, used)
        classes = _take(words, np.arange(n, dtype=np.uint64) * class_code, np.uint64(class_code))
    if int(classes.max()) + k > _LONGEST:
        raise ValueError("a column holds a number of more than 64 bits")
    widths, top = _remainder_layout(classes, k)
    ends = widths.cumsum() + used
    bits = int(ends[-1])
    words = _words(data, pos, bits)
    if int(words[bits // 64]) >> bits % 64:
        raise ValueError("a column's padding bits are not zero")
    return _take(words, ends - widths, widths) | top, pos + (bits + 7) // 8


def _bit_lengths(numbers: Words) -> NDArray[np.intc]:
    # With the bit under the top one cleared, rounding to float64 can't reach the next power of 2.
    lengths: NDArray[np.intc] = np.frexp((numbers & ~(numbers >> 1)).astype(np.float64))[1]
    return lengths


def _remainder_layout(classes: Words, k: int) -> tuple[Words, Words]:
    """Each remainder's width, and the top bit that its class implies."""
    implied = np.minimum(classes, 1)
    widths = classes - implied + k
    return widths, implied << widths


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

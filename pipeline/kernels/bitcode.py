"""Reads the bit block of docs/column-coding.md: unsigned integers, each a class and a remainder.

With `k` plain bits, a number below 2**k has class 0 and `k` bits of remainder. Any other has the
class `bit_length - k`, and its remainder is the bits under its top one. All classes come first, in
unary or at one fixed width, so that numpy can find every field without a loop.
"""

import numpy as np
from numpy.typing import NDArray

from pipeline.kernels.coding import LONGEST, UNARY

Words = NDArray[np.uint64]


def read_block(data: bytes, pos: int, n: int, class_code: int, k: int) -> tuple[Words, int]:
    """The `n` (at least one) numbers of the block at `pos`, and the position after it."""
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

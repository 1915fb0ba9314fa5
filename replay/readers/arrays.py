"""Arrow arrays to and from numpy and text.

`pyarrow.array`, `to_numpy` and Python scalars as arguments all import pandas, which costs more
than reading most captures. These functions avoid them.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray
from pyarrow import compute

from pipeline.events.rows import Codes, Mask

Array: TypeAlias = Any


def is_text(array: Array) -> bool:
    return bool(pa.types.is_string(array.type))


def matches(array: Array, pattern: str) -> Mask:
    found = compute.match_substring_regex(array, f"^(?:{pattern})$")
    return _bits(found, 1) & present(found)


def mostly(array: Array, pattern: str) -> bool:
    """Whether over half of the cells that aren't blank match, spaces aside."""
    found = int(np.count_nonzero(matches(array, rf"\s*(?:{pattern})\s*")))
    return found > 0 and 2 * found > int((present(array) & ~matches(array, r"\s*")).sum())


def replaced(array: Array, pattern: str, replacement: str) -> Array:
    return compute.replace_substring_regex(array, pattern, replacement)


def groups(array: Array, pattern: str) -> dict[str, Array]:
    """Each named group's text, which is null where the pattern doesn't match."""
    found = compute.extract_regex(array, pattern)
    return {field.name: part for field, part in zip(found.type, found.flatten(), strict=True)}


def where(array: Array, mask: Mask) -> Array:
    bits = pa.py_buffer(np.packbits(mask, bitorder="little"))
    return array.filter(pa.Array.from_buffers(pa.bool_(), len(mask), [None, bits]))


def present(array: Array) -> Mask:
    if array.null_count in (0, len(array)):
        return np.full(len(array), not array.null_count)
    return _bits(array, 0)


def values(array: Array, dtype: DTypeLike, width: int = 1) -> NDArray[Any]:
    """A read-only view of fixed-width values. Those of null rows mean nothing."""
    if not len(array):
        return np.empty(0, dtype)
    start = array.offset * width * np.dtype(dtype).itemsize
    return np.frombuffer(array.buffers()[1], dtype, len(array) * width, start)


def text_bytes(array: Array) -> tuple[NDArray[np.uint8], Codes]:
    """All the bytes of a text array, and each row's length."""
    _, offsets, data = array.buffers()
    ends = np.frombuffer(offsets, np.int32, len(array) + 1, array.offset * 4)
    return np.frombuffer(data or b"", np.uint8)[ends[0] : ends[-1]], np.diff(ends)


def coded(array: Array) -> tuple[Codes, list[str]]:
    """Each row's index into the column's distinct texts, stripped. Null is the empty text."""
    if not pa.types.is_dictionary(array.type):
        array = as_text(array).dictionary_encode()
    names = [(name or "").strip() for name in as_text(array.dictionary).to_pylist()]
    codes = values(array.indices.cast(pa.int32()), np.int32)
    if array.null_count:
        return np.where(present(array), codes, len(names)).astype(np.int32), [*names, ""]
    return codes, names


def as_text(array: Array) -> Array:
    return array if is_text(array) else array.cast(pa.string())


def from_texts(texts: Sequence[str]) -> Array:
    encoded = [text.encode(errors="replace") for text in texts]
    ends = np.zeros(len(encoded) + 1, np.int32)
    np.cumsum(np.fromiter(map(len, encoded), np.int32, len(encoded)), out=ends[1:])
    buffers = [None, pa.py_buffer(ends), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(encoded), buffers)


def single(column: pa.ChunkedArray) -> Array:
    if column.num_chunks == 1:
        return column.chunk(0)
    return pa.concat_arrays(column.chunks) if column.num_chunks else pa.nulls(0, column.type)


def _bits(array: Array, buffer: int) -> Mask:
    packed = np.frombuffer(array.buffers()[buffer] or b"", np.uint8)
    bits = np.unpackbits(packed, count=array.offset + len(array), bitorder="little")
    return bits[array.offset :].view(np.bool_)

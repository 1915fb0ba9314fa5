import hashlib
import itertools
import re
import struct
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.kernels import column_encoder
from pipeline.kernels.column_coding import (
    pack_columns,
    pack_floats,
    pack_ints,
    pack_varint,
    unpack_floats,
    unpack_ints,
    unpack_varint,
)

PAGE = (Path(__file__).parents[2] / "docs" / "column-coding.md").read_text()
EXAMPLES = re.findall(r"^\| (int|float) \| `(.+)` \| `(.+)` \|$", PAGE, re.MULTILINE)
CODERS = {"int": (pack_ints, unpack_ints), "float": (pack_floats, unpack_floats)}


class PageDecoder:
    """docs/column-coding.md, a bit at a time. Floats are returned as their bit patterns."""

    def __init__(self, data):
        self.bits = iter([byte >> i & 1 for byte in data for i in range(8)])
        self.used = 0

    def field(self, width):
        self.used += width
        return sum(next(self.bits) << i for i in range(width))

    def varint(self):
        low, more = self.field(7), self.field(1)
        return low + (self.varint() << 7 if more else 0)

    def signed(self, zigzag=None):
        zigzag = self.varint() if zigzag is None else zigzag
        return -(zigzag + 1) // 2 if zigzag % 2 else zigzag // 2

    def unary(self):
        return next(zeros for zeros in itertools.count() if self.field(1))

    def ints(self, n):
        head = self.field(8)
        if head == 0:
            values = [self.field(64) for _ in range(n)]
        elif head == 1:
            values = [self.signed()] * n
        elif head == 2:
            values = itertools.accumulate(self.signed() for _ in range(n))
        else:
            values = self.block(n, bool(head & 0x10), bool(head & 0x08), head & 7)
        return [(value + 2**63) % 2**64 - 2**63 for value in values]

    def block(self, n, deltas, zigzag, code):
        k = self.field(8)
        first = self.signed() if deltas else None
        base, step = self.signed(), self.varint()
        classes = [self.unary() if code == 7 else self.field(code) for _ in range(n - deltas)]
        numbers = [
            2 ** (k + c - 1) + self.field(k + c - 1) if c else self.field(k) for c in classes
        ]
        assert self.field(-self.used % 8) == 0
        terms = [base + step * (self.signed(number) if zigzag else number) for number in numbers]
        return itertools.accumulate(terms, initial=first) if deltas else terms

    def floats(self, n):
        head = self.field(8)
        if head < 2:
            return [0x7FF8 << 48] * n if head else self.ints(n)
        exceptions = {}
        if head >= 0x60:
            count = self.varint()
            exceptions = dict(zip(self.ints(count), self.ints(count), strict=True))
        values = (float(unit) / float(10 ** (head & 31)) for unit in self.ints(n - len(exceptions)))
        patterns = (struct.unpack("<q", struct.pack("<d", value))[0] for value in values)
        return [exceptions[row] if row in exceptions else next(patterns) for row in range(n)]


def round_trip(values):
    """Checks both decoders and the size limit, and returns the packed bytes."""
    is_int = values.dtype == np.int64
    pack, unpack = CODERS["int" if is_int else "float"]
    n, before = len(values), values.tobytes()
    packed = pack(values)
    back, end = unpack(b"\xff" + packed + b"\xff" * 9, 1, n)
    assert (back.dtype, back.tobytes(), end) == (values.dtype, before, 1 + len(packed))
    assert values.tobytes() == before
    assert len(packed) <= 8 * n + (1 if is_int else 2)
    if 0 < n <= 500:
        decoder = PageDecoder(packed)
        assert (decoder.ints(n) if is_int else decoder.floats(n)) == values.view(np.int64).tolist()
        assert decoder.used == 8 * len(packed)
    return packed


def words(n, seed=0):
    return np.random.PCG64(seed).random_raw(n)


def walk(n, reach, seed=0):
    return ((words(n, seed) % (2 * reach + 1)).astype(np.int64) - reach).cumsum()


def varied_columns(n):
    """Every mode, and numbers of every bit length, from a stream that numpy keeps stable."""
    for seed, bits in enumerate(range(1, 65, 3)):
        even = (words(n, seed) >> (64 - bits)).view(np.int64)
        skewed = (words(n, seed) >> (64 - bits) >> words(n, seed + 99) % bits).view(np.int64)
        yield from (even, skewed, -skewed, even.cumsum(), skewed.cumsum() * 1000)
        yield from (even / 1e4, skewed / 7, even.view(np.float64))
        yield np.where(even % 5 == 0, np.nan, skewed / 100)


any_int = st.integers(-(2**63), 2**63 - 1) | st.sampled_from([-(2**63), 2**63 - 1, 0, -1])
any_float = st.floats() | st.sampled_from([-0.0, 5e-324, 2.0**50, -(2.0**53), 1e-18, 0.1 + 0.2])
decimals = st.integers(-(10**7), 10**7).map(lambda units: units / 1e4)


@pytest.mark.parametrize(("kind", "values", "expected"), EXAMPLES)
def test_the_pages_examples_are_the_bytes_written(kind, values, expected):
    column = np.array(values.split(", "), np.int64 if kind == "int" else np.float64)
    assert round_trip(column).hex(" ") == expected


def test_varied_columns_come_back_and_their_bytes_never_change():
    digest = hashlib.sha256()
    for n in (0, 1, 2, 4, 5, 17, 64, 2000):
        for column in varied_columns(n):
            digest.update(round_trip(column))
    assert digest.hexdigest() == "0f4c92c44173966136606e3b0c93aec4e42f71d7446b9cb1a66e464f3d3db956"


@given(st.lists(any_int | st.integers(-9, 9), max_size=40), any_int, st.booleans())
def test_any_integers_come_back(values, step, summed):
    column = np.array(values, np.int64)
    round_trip(column)
    round_trip((column.cumsum() if summed else column) * step)


@given(st.lists(decimals, max_size=40), st.lists(any_float, max_size=6), st.randoms())
def test_any_floats_come_back_among_decimals(usual, odd, random):
    round_trip(np.array(odd, np.float64))
    round_trip(np.array(random.sample(usual + odd, len(usual + odd)), np.float64))


@pytest.mark.parametrize("n", [1, 3, 30])
def test_nan_payloads_and_signalling_nans_come_back(n):
    for pattern in (0x7FF0000000000001, 0xFFF8000000000000, 0x7FF8000000000123):
        column = walk(n, 50) / 100
        column.view(np.uint64)[-1] = pattern
        round_trip(column)


def test_a_strided_read_only_column_packs_like_its_copy():
    table = walk(300, 500).reshape(100, 3) / 1e3
    table.flags.writeable = False
    for column in (table[:, 1], np.sqrt(np.abs(table))[:, 1], table.view(np.int64)[:, 1]):
        assert round_trip(column) == round_trip(column.copy())
    assert len(column_encoder._write_columns.signatures) == 1


def test_columns_packed_in_one_call_are_the_same_bytes_as_one_by_one():
    columns = [column for n in (70, 0, 1, 5) for column in varied_columns(n)]
    singly = [pack_ints(c) if c.dtype == np.int64 else pack_floats(c) for c in columns]
    assert pack_columns(*columns) == b"".join(singly)


@pytest.mark.parametrize("column", [np.zeros(2, np.int32), np.zeros((2, 3))])
def test_a_column_of_another_width_or_shape_is_refused(column):
    with pytest.raises(ValueError, match="64 bits"):
        pack_columns(column)


def test_one_outlier_in_a_very_long_column_comes_back():
    column = (words(400_000) >> 1).view(np.int64)
    column[:2] = -(2**63), 0
    round_trip(column)
    round_trip(np.insert(np.zeros(400_000, np.int64), 7, 2**62))


@pytest.mark.parametrize(
    ("column", "most"),
    [
        (np.full(33_000, np.nan), 1),
        (np.zeros(33_000), 3),
        (np.full(33_000, 1.25), 4),
        (np.full(33_000, np.pi), 12),
        (17 * 10**17 + np.arange(33_000) * 10**8, 16),
        (17 * 10**17 + (words(200) % 256).astype(np.int64).cumsum() * 10**8, 200 + 20),
        (walk(200, 2**11 - 1) / 1e4 + 5e6, 200 * 12 / 8 + 15),
        ((walk(200, 999) / 7 + 1e4).astype(np.float32).astype(np.float64), 200 * 3),
        (np.where(words(800) % 2, np.nan, 0.0), 800 / 8 + 20),
        (np.round(walk(800, 1) % 3 * 6e-5 - 7e-5, 4), 800),
    ],
)
def test_usual_columns_take_little_more_than_their_information(column, most):
    assert len(round_trip(column)) <= most


@pytest.mark.parametrize("odd", [np.round(-0.00001, 4), np.nan, np.inf, np.pi, 1e300])
@pytest.mark.parametrize("row", [0, 77])
def test_one_odd_value_costs_only_itself(odd, row):
    column = walk(200, 2000) / 1e4
    clean = len(round_trip(column))
    assert len(round_trip(np.insert(column, row, odd))) <= clean + 14


def test_a_cut_column_is_refused():
    for column in itertools.islice(varied_columns(20), 0, None, 4):
        pack, unpack = CODERS["int" if column.dtype == np.int64 else "float"]
        packed = pack(column)
        for size in range(len(packed)):
            with pytest.raises(ValueError, match="cut short"):
                unpack(packed[:size], 0, len(column))


@pytest.mark.filterwarnings("error")
def test_a_changed_bit_gives_a_value_error_or_a_whole_column():
    for column in itertools.islice(varied_columns(20), 0, None, 10):
        pack, unpack = CODERS["int" if column.dtype == np.int64 else "float"]
        packed = pack(column)
        for bit in range(8 * len(packed)):
            changed = (int.from_bytes(packed) ^ 1 << bit).to_bytes(len(packed))
            with suppress(ValueError):
                values, end = unpack(changed, 0, 20)
                assert len(values) == 20
                assert end <= len(changed)


@pytest.mark.parametrize(
    ("kind", "data", "n", "message"),
    [
        ("int", "03", 1, "unknown integer coding"),
        ("int", "20 00 00 01", 1, "one value"),
        ("int", "20 40 00 01" + " 00" * 16, 2, "plain bits"),
        ("int", "22 3f 00 01 0f" + " 00" * 20, 2, "more than 64 bits"),
        ("int", "20 01 00 01 07", 2, "padding"),
        ("int", "27 00 00 01" + " 00" * 99, 2, "cut short"),
        ("int", "01 80 00", 1, "padded"),
        ("int", "01" + " ff" * 9 + " 02", 1, "more than 64 bits"),
        ("float", "53 01 00", 1, "unknown float coding"),
        ("float", "60 00 01 00", 2, "0 exceptions"),
        ("float", "60 02 02 00 02 01 00", 2, "2 exceptions"),
        ("float", "60 01 01 04 01 00 01 00", 2, "out of range"),
        ("float", "60 01 01 01 01 00 01 00", 2, "out of range"),
        ("float", "60 02 01 00 01 00 01 00", 3, "out of order"),
    ],
)
def test_each_refusal_on_the_page_is_a_value_error(kind, data, n, message):
    with pytest.raises(ValueError, match=message):
        CODERS[kind][1](bytes.fromhex(data), 0, n)


@given(st.integers(0, 2**64 - 1) | st.sampled_from([0, 127, 128, 2**63, 2**64 - 1]))
def test_a_varint_comes_back_in_seven_bits_a_byte(value):
    packed = pack_varint(value)
    assert len(packed) == max(1, -(-value.bit_length() // 7))
    assert unpack_varint(b"\x80" + packed + b"\x80", 1) == (value, 1 + len(packed))


@pytest.mark.parametrize("value", [-1, 2**64])
def test_a_varint_out_of_range_is_refused(value):
    with pytest.raises(ValueError, match="varint"):
        pack_varint(value)


def test_reading_does_not_import_numba():
    code = (
        "import sys; from pipeline.kernels.column_coding import unpack_ints;"
        "unpack_ints(bytes.fromhex('21 02 00 0a 55 c5 1a 0f'), 0, 10);"
        "sys.exit('numba' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)

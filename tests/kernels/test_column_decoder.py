"""The compiled reader gives what the plain one does, and refuses what it refuses."""

import numpy as np
import pytest

from pipeline.kernels import column_coding
from pipeline.kernels.column_coding import pack_columns, unpack_columns, unpack_floats, unpack_ints
from pipeline.kernels.column_decoder import BAD, read_columns
from tests.kernels.test_column_coding import varied_columns


def plain(data, n, floats):
    try:
        values, end = (unpack_floats if floats else unpack_ints)(data, 0, n)
    except ValueError:
        return BAD
    return values.view(np.int64).tolist(), end


def compiled(data, n, floats):
    columns = np.empty((1, n), np.int64)
    end = read_columns(data, 0, int(not floats), columns, np.empty((2, n), np.int64))
    return BAD if end == BAD else (columns[0].tolist(), end)


def columns_of(n):
    odd = np.arange(n) / 10
    odd[::3] = np.pi
    return [*varied_columns(n), odd, odd[::-1].copy(), np.full(n, np.nan)]


@pytest.mark.parametrize("n", [1, 2, 5, 17, 300])
def test_varied_columns_come_back(n):
    for column in columns_of(n):
        data, floats = pack_columns(column), column.dtype.kind == "f"
        for after in (b"", b"\xff" * 20):
            assert compiled(data + after, n, floats) == (column.view(np.int64).tolist(), len(data))


@pytest.mark.parametrize("n", [1, 6, 20])
def test_both_readers_agree_on_columns_that_are_cut_or_changed(n):
    random, refused = np.random.default_rng(n), set()
    for column in columns_of(n):
        data, floats = pack_columns(column), column.dtype.kind == "f"
        cases = [data[: random.integers(len(data))] for _ in range(5)]
        for place in [*range(min(6, len(data))), *random.integers(len(data), size=6)]:
            for value in (0, 0x80, data[place] ^ 1 << random.integers(8), random.integers(256)):
                cases.append(data[:place] + bytes([value]) + data[place + 1 :] + bytes(9))
        for case in cases:
            found = compiled(case, n, floats)
            assert found == plain(case, n, floats), case.hex()
            refused.add(found == BAD)
    assert refused == {True, False}


def test_a_unary_class_of_64_is_read_and_one_of_65_is_refused():
    def block(zeros):
        bits = 1 << zeros | 1 << zeros + 1
        return bytes([0x27, 0, 0, 1]) + bits.to_bytes(17, "little")

    assert compiled(block(64), 2, False) == plain(block(64), 2, False) == ([-(2**63), 0], 21)
    assert compiled(block(65), 2, False) == plain(block(65), 2, False) == BAD


@pytest.mark.parametrize("reader", [None, read_columns])
def test_several_columns_are_read_and_a_fault_is_named_with_either_reader(reader, monkeypatch):
    monkeypatch.setattr(column_coding, "_compiled_reader", reader)
    data = b"..." + pack_columns(np.arange(9) ** 2, np.arange(9) / 4)
    (squares, quarters), end = unpack_columns(data, 3, 9, 1, 1)
    assert (squares[-1], quarters.view(np.float64)[-1], end) == (64, 2, len(data))
    with pytest.raises(ValueError, match="cut short"):
        unpack_columns(data[:-1], 3, 9, 1, 1)

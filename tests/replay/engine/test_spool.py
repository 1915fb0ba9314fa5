from contextlib import closing
from itertools import pairwise
from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from replay.engine import spool
from replay.engine.spool import Scratch, Spool, key_order, take

ROW = st.tuples(st.integers(0, 3), st.integers(0, 12))


@given(
    chunks=st.lists(st.lists(ROW, max_size=30), max_size=6),
    memory=st.sampled_from([0, 300, 2**20]),
    sort_rows=st.sampled_from([1, 4, 20, 1000]),
    part_rows=st.integers(1, 9),
)
def test_rows_come_out_as_a_stable_sort_gives_them(chunks, memory, sort_rows, part_rows):
    small = {"MEMORY_BYTES": memory, "SORT_ROWS": sort_rows, "_MERGE_ROWS": 2}
    with mock.patch.multiple(spool, **small), closing(Scratch()) as scratch:
        sorter, wanted = Spool(scratch), []
        for index, chunk in enumerate(chunks):
            key, t = np.array(chunk, np.int32).reshape(-1, 2).T
            columns = {"t": t.astype(np.int64), "row": np.arange(len(t)) + len(wanted)}
            if index % 2:
                columns["odd"] = np.ones(len(t))
            wanted += [(k, t, len(wanted) + i, index % 2) for i, (k, t) in enumerate(chunk)]
            order = key_order(key)
            sorter.add(key[order], take(columns, order))
        parts = list(sorter.parts(part_rows))
    found = [
        (key, part["t"][i], part["row"][i], "odd" in part and part["odd"][i] == 1)
        for key, part in parts
        for i in range(len(part["t"]))
    ]
    assert found == sorted(wanted)
    for (key, part), (next_key, _) in pairwise(parts):
        assert len(part["t"]) == part_rows or key != next_key

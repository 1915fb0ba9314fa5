"""The container is the one that the mcap library writes."""

import io

import numpy as np
import pytest
from mcap.reader import make_reader
from mcap.writer import Writer

from pipeline.export import mcap_file
from pipeline.export.mcap_file import McapFile
from pipeline.export.target import Sink

CHUNK_BYTES = 2000


def written(batches, sizes):
    """Our file and the library's, of batches of times with a message of each size for each."""
    rng, streams = np.random.default_rng(0), (io.BytesIO(), io.BytesIO())
    ours, theirs = McapFile(Sink(streams[0]), "ros2"), Writer(streams[1], CHUNK_BYTES)
    theirs.start("ros2", "trackseal")
    for size in sizes:
        schema, channel = ("kind", "ros2msg", b"text"), (f"/é{size}", "cdr", 1, {"a": "b"})
        assert ours.add_schema(*schema) == theirs.register_schema(*schema)
        assert ours.add_channel(*channel) == theirs.register_channel(*channel)
    for count in batches:
        t_ns = rng.integers(0, 2**60, count)
        data = {n: rng.integers(0, 9, (count, size), np.uint8) for n, size in enumerate(sizes, 1)}
        ours.add_messages(t_ns, data)
        for row, at_ns in enumerate(t_ns.tolist()):
            for channel, messages in data.items():
                theirs.add_message(channel, at_ns, messages[row].tobytes(), at_ns)
    ours.finish()
    theirs.finish()
    return streams


def contents(stream):
    stream.seek(0)
    reader = make_reader(stream, validate_crcs=True)
    return reader.get_summary(), list(reader.iter_messages())


@pytest.mark.parametrize(
    ("batches", "sizes"),
    [([], []), ([3, 0, 1], [5, 80, 9]), ([1, 300, 0, 7], [50]), ([2], [3 * CHUNK_BYTES])],
)
def test_chunks_indexes_and_summary_are_the_librarys(batches, sizes, monkeypatch):
    monkeypatch.setattr(mcap_file, "CHUNK_BYTES", CHUNK_BYTES)
    ours, theirs = written(batches, sizes)
    summary, messages = contents(ours)
    assert messages == contents(theirs)[1]
    assert len(messages) == sum(batches) * len(sizes)
    assert vars(summary) == vars(contents(theirs)[0])
    # Only the last records differ: the library also lists two groups that are empty here.
    same = ours.getvalue()[: -len(mcap_file.MCAP0_MAGIC) - 29]
    assert theirs.getvalue().startswith(same)


def test_a_rows_messages_stay_together_across_chunks(monkeypatch):
    monkeypatch.setattr(mcap_file, "CHUNK_BYTES", CHUNK_BYTES)
    (summary, messages), (_, wanted) = map(contents, written([100, 41], [5, 80, 9]))
    assert len(summary.chunk_indexes) > 10
    assert messages == wanted

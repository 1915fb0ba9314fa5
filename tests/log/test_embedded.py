"""What only the embedded log does: checksums, leaving no trace, and upgrading its file."""

import random
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from pipeline.events.topics import Topic
from pipeline.events.wire import Damaged
from pipeline.log import embedded
from pipeline.log.embedded import EmbeddedLog
from pipeline.log.interface import Entry
from tests.support.tracks import files_hold, flip_bit


@pytest.fixture
def log(tmp_path):
    with closing(EmbeddedLog(tmp_path / "log.db", "trackseal", 1)) as log:
        yield log


def test_values_of_any_size_and_of_only_zeros_come_back_whole_after_their_neighbours_go(log):
    chance = random.Random(1)
    sizes = [chance.choice([0, 1, 100, 16_319, 16_320, 16_321, 70_000]) for _ in range(120)]
    values = [chance.choice([bytes, chance.randbytes])(size) for size in sizes]
    for start in range(0, 120, 3):
        log.append([Entry(Topic.PACKED, 0, value) for value in values[start : start + 3]])
        log.remove(Topic.PACKED, 0, [start + 1])
    kept = [(offset, value) for offset, value in enumerate(values) if offset % 3 != 1]
    assert [(r.offset, r.value) for r in log.scan(Topic.PACKED, 0)] == kept
    assert not any(isinstance(r.value, Damaged) for r in log.scan(Topic.PACKED, 0))
    assert log.stored_bytes()[Topic.PACKED] == sum(len(value) for _, value in kept)


def test_a_flipped_bit_marks_its_record_alone(log, tmp_path):
    log.append([Entry(Topic.OBSERVATIONS, 0, b"x" * 20_000)] * 3)
    flip_bit(tmp_path, Topic.OBSERVATIONS, 1)
    found = [isinstance(record.value, Damaged) for record in log.scan(Topic.OBSERVATIONS, 0)]
    assert found == [False, True, False]


def test_removed_records_leave_no_trace_however_their_pages_were_shuffled(log, tmp_path):
    # Kept in rows of their own, about 1 in 30 of these names stays in some page's spare room.
    chance = random.Random(0)
    names = [b"<name%03d>" % n for n in range(100)]
    values = [name + chance.randbytes(chance.randint(200, 3000)) for name in names * 20]
    log.append([Entry(Topic.SEGMENTS, 0, value) for value in values])
    for n in chance.sample(range(100), 60):
        log.remove(Topic.SEGMENTS, 0, range(n, 2000, 100))
        assert not files_hold(tmp_path, names[n])


def test_an_upgrade_that_is_cut_off_carries_on_and_keeps_every_record(tmp_path, monkeypatch):
    with zipfile.ZipFile(Path(__file__).parents[1] / "golden/store-v1.zip") as archive:
        path = Path(archive.extract(".trackseal/log.db", tmp_path))
    with closing(sqlite3.connect(path)) as db:
        before = sorted(db.execute("SELECT * FROM records"))
    monkeypatch.setattr(embedded, "_STEP_BYTES", 1)
    with monkeypatch.context() as patch:
        patch.setattr(EmbeddedLog, "_shrink_file", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            EmbeddedLog(path, "trackseal")
    with closing(EmbeddedLog(path, "trackseal")) as log:
        after = [
            (f"trackseal.{topic}", partition, *record)
            for topic in Topic
            for partition in range(topic.partitions(log.partitions))
            for record in log.scan(topic, partition)
        ]
    assert sorted(after) == before and len(before) > 20

"""The embedded store under `kill -9`, a full disk and two writers at once."""

import os
import random
import time

import pytest

from pipeline import Store
from pipeline.events.topics import Topic
from pipeline.log.interface import Entry
from tests.support import crash
from tests.support.live import JUNK, logged_rejects

KILLS = int(os.environ.get("TRACKSEAL_TEST_KILLS", "8"))


def check(folder, acknowledged):
    """Each acknowledged row is in the log once, and all that the log has is sealed and verifies."""
    with Store(folder) as store:
        store.flush()
        # Not the raw records, which a writer may have packed.
        table = store.observations()[["track", "t_ns", "x"]]
        rows = list(table.itertuples(index=False, name=None))
        assert len(rows) == len(set(rows)) == sum(track.observations for track in store.tracks())
        assert {row for batch in acknowledged for row in crash.rows_of(*batch)} <= set(rows)
        report = store.verify()
        assert (report.failed, report.verified) == (0, report.segments)
        assert report.segments


def test_two_writers_killed_at_random_moments_lose_nothing_acknowledged(tmp_path):
    chance, acknowledged = random.Random(3), set()
    next_batch = {"a": 0, "b": 0}

    def start(name):
        # As a source would, a new writer sends again the batch that was not acknowledged.
        return crash.start(crash.write_for_ever, tmp_path, name, next_batch[name])

    def kill(name):
        process, reports = running.pop(name)
        assert process.is_alive()
        process.kill()
        for number in crash.remaining(reports):
            acknowledged.add((name, number))
            next_batch[name] = number + 1

    running = {name: start(name) for name in "ab"}
    try:
        for turn in range(KILLS):
            name = chance.choice("ab")
            if turn % 4:  # Otherwise it may still be starting, or making the store.
                assert running[name][1].poll(60)
            time.sleep(chance.uniform(0, 0.3))
            kill(name)
            running[name] = start(name)
    finally:
        for name in list(running):
            kill(name)
    check(tmp_path, acknowledged)


@pytest.mark.parametrize(("limit_bytes", "make_room"), [(700_000, False), (1_500_000, True)])
def test_a_full_disk_is_an_error_that_loses_nothing(tmp_path, limit_bytes, make_room):
    process, reports = crash.start(crash.fill_the_disk, tmp_path, limit_bytes, make_room)
    found = crash.remaining(reports)
    process.join()
    (message,) = (item for item in found if isinstance(item, str))
    assert "space" in message
    assert process.exitcode == 0
    check(tmp_path, [("a", number) for number in found if number != message])


def test_an_undecodable_record_goes_to_rejects_and_blocks_nothing(tmp_path):
    with Store(tmp_path) as store, store.writer() as writer:
        log = store._wiring.log
        log.append([Entry(Topic.OBSERVATIONS, p, JUNK) for p in range(log.partitions)])
        writer.write(crash.observations("a", 0))
        writer.flush()
        assert store.where("a-0", 0).provisional
        store.flush()
        assert [reject.reason for reject in logged_rejects(log)] == ["record"] * log.partitions
    check(tmp_path, [("a", 0)])

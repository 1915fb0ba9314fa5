"""The merger starts only from signed records, or from a snapshot that it signed itself."""

import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from pipeline import StaleError, Store
from pipeline.agents import merger
from pipeline.agents.merger import Merger
from pipeline.events.envelope import Trust
from pipeline.log.embedded import EmbeddedLog
from tests.support.memory import AUDIT, CELL, RECIPE, new_signer, note


@pytest.fixture
def environment(tmp_path, monkeypatch):
    """That of a store whose snapshot is of its last decision."""
    monkeypatch.setattr(merger, "SNAPSHOT_DECISIONS", 1)
    with Store(tmp_path / "store") as store:
        arm = store.memory("arm")
        for id_ in ("kept", "gone"):
            arm.approve(arm.exploration(CELL).submit(note(id=id_)).id)
        arm.retract("gone", reason="No.")
        pair = arm.exploration(CELL).submit_run(AUDIT, RECIPE).id
        arm.verdict(CELL, solved=True)
        arm.approve(pair)
        yield store._wiring.environment()


def ledger(environment, **changes):
    return Merger.resume(replace(environment, **changes), 0)._ledger


def test_a_snapshot_gives_the_state_that_the_log_does_without_reading_it(environment, monkeypatch):
    folded = ledger(environment, cache=None)
    monkeypatch.setattr(merger, "next_in_chain", lambda *_: pytest.fail("it read the log"))
    assert ledger(environment) == folded and folded.next_offset == 5


@pytest.mark.parametrize(
    "change",
    [lambda data: data.replace(b"gripper", b"grepper"), lambda data: data[:80], lambda _: b""],
)
def test_a_changed_snapshot_is_passed_over(environment, change):
    data = environment.cache.read_bytes()
    assert change(data) != data
    environment.cache.write_bytes(change(data))
    assert ledger(environment) == ledger(environment, cache=None)


def test_a_snapshot_of_a_release_that_kept_less_is_passed_over(environment):
    earlier = ledger(environment)
    del earlier.retractions
    merger._write_snapshot(environment, environment.cache, earlier)
    assert merger._read_snapshot(environment, environment.cache) is None


def test_a_snapshot_of_other_keys_or_another_log_is_passed_over(environment, tmp_path):
    assert ledger(environment, trust=Trust({})).next_offset == 0
    with closing(EmbeddedLog(tmp_path / "new.db", "trackseal")) as log:
        assert ledger(environment, log=log).next_offset == 0
    planted = ledger(environment)
    planted.contents["arm", "global/kept.md"] = b"planted"
    merger._write_snapshot(replace(environment, signer=new_signer()), environment.cache, planted)
    assert ledger(environment) == ledger(environment, cache=None)


def test_an_edited_view_changes_nothing_that_the_merger_signs(environment, tmp_path):
    shutil.copytree(tmp_path / "store", tmp_path / "copy")
    [view] = (tmp_path / "copy/views").glob("memory-*.db")
    with closing(sqlite3.connect(view)) as db, db:
        db.execute("UPDATE versions SET revision = 7 WHERE path = 'global/kept.md'")
    with Store(tmp_path / "copy") as copy, pytest.raises(StaleError, match="revision 7, now 1"):
        copy.memory("arm").retract("kept", reason="No.")

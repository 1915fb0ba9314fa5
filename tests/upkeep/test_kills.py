"""`kill -9` during pack, prune, forget and repair, before each of their writes in turn."""

import shutil
import signal
from itertools import count

import pytest

from pipeline import Store
from tests.support import crash
from tests.support import fleet as places
from tests.support.fleet import at, fill
from tests.support.killed import OPERATIONS, killed_at
from tests.support.tracks import files_hold, flip_bit


def state(store):
    report = store.verify()
    rows = store.anchors().drop(columns="receipt")
    return rows.to_csv(), report.passed, report.verified, report.signed, store.status().problems


@pytest.mark.parametrize("name", OPERATIONS)
def test_a_kill_before_any_commit_loses_nothing_and_running_it_again_finishes(
    tmp_path, monkeypatch, name
):
    monkeypatch.setenv("TRACKSEAL_PARTITIONS", "1")
    with Store(tmp_path / "store") as store:
        fill(store, [0, 1], ["a", "zelda"]).pack()
        fill(store, [2], ["a", "zelda"]).label("zelda", "auditor")
        untouched = store.anchors("a", end=at(0, 99))
    if name == "repair":
        for place in (places.segment(2, "a"), places.checkpoint(1)):
            flip_bit(tmp_path / "store", *place)
    with Store(shutil.copytree(tmp_path / "store", tmp_path / "whole")) as store:
        OPERATIONS[name](store)
        wanted = state(store)
    assert wanted[1] and not wanted[-1]

    for commits in count():
        folder = shutil.copytree(tmp_path / "store", tmp_path / str(commits))
        process, _ = crash.start(killed_at, folder, name, commits)
        process.join()
        with Store(folder) as store:
            if name != "repair":
                assert store.verify().passed, commits
                assert store.anchors("a", end=at(0, 99)).equals(untouched), commits
            OPERATIONS[name](store)
            assert state(store) == wanted, commits
            assert name != "forget" or not files_hold(folder, b"zelda"), commits
        if process.exitcode != -signal.SIGKILL:
            break
    assert process.exitcode == 0 and commits >= 3

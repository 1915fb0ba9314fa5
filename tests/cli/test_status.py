import pytest

from pipeline.api.store import Store
from pipeline.events.rejects import Reject
from pipeline.log.interface import reject_entries
from tests.support.cli import run
from tests.support.web import walk


@pytest.fixture
def folder(tmp_path):
    with Store(tmp_path) as store:
        store.write(walk("a", range(100)))
        store.flush()
        store.write(walk("b", range(5)))
        hostile = {"reason": "time", "message": "\x1b[2Jgone", "source": "a.csv"}
        store._wiring.log.append(reject_entries([Reject(**hostile, line=n) for n in (3, 4)]))
    return tmp_path


def test_status_gives_the_same_facts_as_text_and_as_json(folder):
    (found,) = run("status", "--store", folder, "--json").lines
    assert (found["lag"], found["open_windows"], found["rejects"]) == (1, 1, {"time": 2})
    assert found["last_checkpoint"].endswith("Z")
    text = run("status", "--store", folder).out
    for part in ("105, of which 5 provisional", "100% of 1 segments", "time 2", "3,200 dense"):
        assert part in text


def test_rejects_name_their_place_and_cannot_drive_the_terminal(folder):
    result = run("rejects", "--store", folder, "--limit", 1)
    assert "a.csv:4" in result.out and "a.csv:3" not in result.out
    assert "\x1b" not in result.out and "\\x1b[2Jgone" in result.out
    assert "--limit" in result.err


def test_status_of_a_mistyped_store_makes_none(tmp_path):
    assert run("status", "--store", tmp_path / "nope").code == 2
    assert not (tmp_path / "nope").exists()

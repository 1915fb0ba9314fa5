"""Captures that the first release read otherwise, and so stored under other ids."""

from contextlib import closing

import pytest

import replay
from pipeline import InputError, Policy, Store
from pipeline.api.captures import CaptureStore
from replay.engine.capture import open_capture
from replay.engine.driver import replay_captures
from replay.engine.spool import Scratch
from replay.readers.interface import ReadOptions
from tests.support.messages import at_ns, ruview_update, vda_connection, vda_position


def logged(*messages):
    return [f"{message.topic} {message.payload.decode()}" for message in messages]


LINES = {
    "will": logged(
        *(vda_position(second, second) for second in (0, 1, 0.9)),
        vda_connection("CONNECTIONBROKEN"),
        *(vda_position(second, 30) for second in (41, 42, 43)),
    ),
    "cloud": logged(
        *(
            vda_position(n, n, f"r{n % 2}")._replace(
                topic=f"devices/r{n % 2}/messages/events/state"
            )
            for n in range(5)
        )
    ),
    "ruview": [ruview_update(n, n, {"id": 0, "position": [n, 0, 1]}) for n in range(4)],
}
# What the first release called each, without its last line.
FIRST_IDS = {"will": "b00e684cce98cf7f", "cloud": "a63b20a798942a4c", "ruview": "bd6c1d68d877c5db"}


def write(folder, name, lines):
    (path := folder / f"{name}.log").write_text("\n".join(lines) + "\n")
    return path


def store_as_first_release(store, folder, name):
    path = write(folder, name, LINES[name][:-1])
    with closing(Scratch()) as scratch:
        capture = open_capture(path, ReadOptions(), scratch).v1()
        assert capture.id.hex() == FIRST_IDS[name]
        replay_captures(CaptureStore(store), [capture], Policy(), None)
    return path


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "store") as store:
        yield store


def test_an_outage_after_a_late_state_is_not_interpolated(store, tmp_path):
    replay.replay(store, write(tmp_path, "will", LINES["will"]))
    answers = [store.where("acme/r1", at_ns(second)) for second in (0.95, 1.1, 20, 40.9)]
    assert [answer.status for answer in answers] == ["interpolated", *["last_seen"] * 3]


def test_robots_on_a_cloud_brokers_topics_stay_apart(store, tmp_path):
    replay.replay(store, write(tmp_path, "cloud", LINES["cloud"]))
    assert [track.track for track in store.tracks()] == ["acme/r0", "acme/r1"]


def test_ruview_has_an_unknown_uncertainty_and_one_warning(store, tmp_path):
    (warning,) = replay.replay(store, write(tmp_path, "ruview", LINES["ruview"])).warnings
    assert "unknown" in warning
    assert store.where("ruview/0", at_ns(1)).variance_m2 is None


@pytest.mark.parametrize("name", LINES)
@pytest.mark.parametrize("grown", [False, True])
def test_undo_removes_a_capture_as_it_was_misread(store, tmp_path, name, grown):
    path = store_as_first_release(store, tmp_path, name)
    if grown:
        write(tmp_path, name, LINES[name])
    assert replay.undo(store, path).rows and not store.tracks()
    assert (again := replay.replay(store, path)).added == again.accepted


@pytest.mark.parametrize("name", ["will", "ruview"])
def test_a_misread_capture_is_not_stored_a_second_time(store, tmp_path, name):
    again = replay.replay(store, store_as_first_release(store, tmp_path, name))
    assert again.added == 0 and any("--undo" in warning for warning in again.warnings)
    with pytest.raises(InputError, match="--undo"):
        replay.replay(store, write(tmp_path, name, LINES[name]))


def test_undo_removes_both_forms(store, tmp_path):
    replay.replay(store, path := store_as_first_release(store, tmp_path, "cloud"))
    assert replay.undo(store, path).tracks == 3 and not store.tracks()

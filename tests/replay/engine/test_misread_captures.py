"""Captures that the first release read otherwise, and so stored under other ids."""

from contextlib import closing

import pytest

import replay
from pipeline import InputError, Policy, Store
from pipeline.api.captures import CaptureStore
from replay.engine.capture import open_capture
from replay.engine.driver import replay_captures
from replay.engine.spool import Scratch
from replay.readers.formats import read_options
from replay.readers.interface import ReadOptions
from tests.support.messages import at_ns, ruview_update, vda_connection, vda_position
from tests.support.tables import CASES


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


def store_first_form(store, path, **options):
    """Stores the file as the first release did, and returns its id."""
    with closing(Scratch()) as scratch:
        capture = open_capture(path, read_options(options), scratch, to_undo=True)
        capture = capture.v1() if capture.v1 else capture
        replay_captures(CaptureStore(store), [capture], Policy(), None)
    return capture.id.hex()


@pytest.mark.parametrize(
    ("name", "options", "first_id"),
    [
        ("compact-time.csv", {}, "a300ff093a86e440"),
        ("drone-ms.csv", {}, "1dcea6bbc0275035"),
        ("frames.csv", {"columns": "t=frame"}, "c06e173bf589f8b4"),
        ("gps-and-accel.csv", {}, "72c7bf18e3cca80a"),
        ("gpsweek.csv", {}, "d14917828d121ed1"),
        ("hemisphere-columns.csv", {}, "5e8a0bb88f50a404"),
        ("mocap-occluded.csv", {}, "477e3fcecd5abbb6"),
        ("nmea.nmea", {"columns": "t=2,x=4,y=6"}, "6889b2ed6a660cca"),
        ("nofix-text.csv", {}, "44885fa2000ce2ea"),
        ("owntracks-no-t.jsonl", {}, "7676cdd79b644813"),
        ("static-changed.bag", {}, "377593fc884f1188"),
        ("two-devices.csv", {}, "76caadf70b8b3686"),
    ],
)
def test_a_misread_file_is_undone_with_the_flags_that_stored_it(store, name, options, first_id):
    assert store_first_form(store, CASES / name, **options) == first_id
    assert replay.undo(store, CASES / name, **options).rows and not store.tracks()


def test_a_misread_table_is_named_when_it_is_replayed_again(store):
    for name, added in (("gpsweek.csv", 0), ("two-devices.csv", 8)):
        store_first_form(store, CASES / name)
        again = replay.replay(store, CASES / name)
        assert again.added == added and "--undo" in again.warnings[-1]


def test_a_track_that_would_now_get_another_name_keeps_its_own(store, tmp_path):
    (path := tmp_path / "a.csv").write_text("tst,tid,lat,lon\n5,ab,48,11\n")
    store_first_form(store, path, columns="t=tst")
    again = replay.replay(store, path, columns="t=tst")
    assert (again.added, again.warnings, [t.track for t in store.tracks()]) == (0, (), ["a"])


def test_parts_that_were_stored_apart_stay_so_until_they_are_undone(store):
    parts = [CASES / f"split_{n}.bag" for n in (0, 1)]
    ids = [store_first_form(store, part) for part in parts]
    assert ids == ["68599a7d72e95199", "19668b4fbb3b66c9"]
    again = replay.replay(store, parts)
    assert again.added == 0 and "--undo" in again.warnings[0]
    assert replay.undo(store, parts).tracks == 2
    assert replay.replay(store, parts).tracks == 1

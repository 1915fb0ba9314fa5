"""Every real bag, GPX file, RuView recording and VDA 5050 message, through the commands."""

import json
from pathlib import Path

import pytest

from tests.support.cli import run

EXAMPLE = Path(__file__).parents[2] / "examples/ruview.jsonl"


@pytest.fixture
def trackseal(tmp_path):
    return lambda *arguments: run(*arguments, "--store", tmp_path / "store", "--json")


@pytest.mark.parametrize(
    ("name", "flags", "accepted", "rejected"),
    [
        ("ros/nav2_turtlebot.mcap", [], 2639 + 135 + 2611, 28),
        ("ros/nav2_turtlebot.mcap", ["--topic", "/odom"], 2639, 0),
        ("ros/tf_example.bag", [], 517, 0),
        ("ros/tf_example", [], 517, 0),
        ("gpx/304_to_UL_2019-02-18_0745.gpx", [], 2144, 0),
        ("gpx/korita-zbevnica.gpx", [], 871 - 358, 358),
        ("ruview/rec_1780521222.excerpt.jsonl", ["--metres-per-pixel", "0.01"], 8, 0),
        ("vda5050/state_full.json", [], 1, 0),
        ("vda5050/visualization_full.json", [], 1, 0),
        ("vda5050/visualization_null_fields.json", [], 1, 0),
    ],
)
def test_recording_replays_with_the_right_counts(
    shared, trackseal, name, flags, accepted, rejected
):
    result = trackseal("replay", shared / "data" / name, *flags)
    counts = {"read": accepted + rejected, "accepted": accepted, "rejected": rejected}
    assert result.lines[0].items() >= counts.items()
    assert sum(track["observations"] for track in trackseal("tracks").lines) == accepted
    assert "goes back" not in result.err


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("gpx/Mojstrovka.gpx", "stamped 1901-12-13"),
        ("ruview/rec_1772472968919-20260302_173608.csi.jsonl", "raw radio data (CSI)"),
        ("ruview/rec_1780521222.excerpt.jsonl", "--metres-per-pixel"),
        ("vda5050/connection.json", "has a valid position"),
        ("vda5050/state_minimal.json", "has a valid position"),
        ("vda5050/state_null_root_fields.json", "has a valid position"),
        ("vda5050/visualization_minimal.json", "has a valid position"),
    ],
)
def test_unusable_recording_is_refused_with_its_true_cause(shared, trackseal, name, cause):
    result = trackseal("replay", shared / "data" / name)
    assert result.code == 2
    assert cause in result.lines[0]["message"]
    assert not [line for line in trackseal("tracks").lines if "track" in line]


def test_cut_mcap_replays_with_a_warning(shared, trackseal, tmp_path):
    (cut := tmp_path / "cut.mcap").write_bytes(
        (shared / "data/ros/nav2_turtlebot.mcap").read_bytes()[:-100]
    )
    result = trackseal("replay", cut)
    assert (result.code, result.lines[0]["read"]) == (0, 2639 + 135 + 2639)
    assert "cut short" in result.err


def test_gpx_comes_back_as_its_degrees(shared, trackseal):
    trackseal("replay", shared / "data/gpx/304_to_UL_2019-02-18_0745.gpx")
    feature = json.loads(trackseal("export", "--format", "geojson").out)["features"][0]
    assert feature["geometry"]["coordinates"][0] == pytest.approx(
        [-8.661746, 52.629151, 19.5], 0, 1e-8
    )
    assert feature["properties"]["times"][0] == "2019-02-18T07:45:50.000000000Z"


def test_sample_person_is_last_seen_at_the_door_while_away(trackseal):
    trackseal("replay", EXAMPLE)
    (answer,) = trackseal("where", "ruview/1", "--at", "2026-01-01T10:01:00Z").lines
    assert (answer["status"], answer["x"], answer["y"]) == ("last_seen", 4.8, -4.0)


def test_unlocalised_robot_never_visits_the_origin(shared, trackseal):
    trackseal("replay", shared / "cases/inputs/unlocalised.mqtt.log")
    visits = trackseal("visits", "--near", "0,0,1", "--frame", "L1")
    assert (visits.code, visits.lines) == (0, [])
    assert len(trackseal("visits", "--near", "20,0,0.5", "--frame", "L1").lines) == 1
    for question in (("where", "--at"), ("last-seen", "--before")):
        (answer,) = trackseal(*question, "2025-01-01T10:00:01Z", "acme/r1").lines
        assert (answer["x"], answer["y"], answer["t"]) == (20, 0, "2025-01-01T10:00:00.000000000Z")


def test_last_will_breaks_the_track_after_the_last_position(shared, trackseal, tmp_path):
    case = (shared / "cases/inputs/last-will.mqtt.log").read_text()
    (log := tmp_path / "will.log").write_text(case)
    trackseal("replay", log)
    (answer,) = trackseal("last-seen", "acme/r1").lines
    assert (answer["x"], answer["t"]) == (20, "2025-01-01T10:00:00.000000000Z")
    # Back two seconds later, well within the gap limit: only the will can break the track.
    log.write_text(case.splitlines()[1].replace("10:00:00", "10:00:02").replace("20.0", "22.0"))
    trackseal("replay", log)
    (between,) = trackseal("where", "acme/r1", "--at", "2025-01-01T10:00:01Z").lines
    assert (between["status"], between["x"]) == ("last_seen", 20)

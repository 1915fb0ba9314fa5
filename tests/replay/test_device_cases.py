"""Files as loggers, trackers and motion capture write them. Zone files are in test_zone_files."""

import pytest

import replay
from pipeline import InputError, Store
from tests.support.tables import CASES, START_NS, read_path


def read(name, **options):
    return read_path(CASES / name, **options)


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "store") as store:
        yield store


@pytest.mark.parametrize(("name", "track"), [("lift.csv", "r"), ("vda-lift.log", "acme/7")])
def test_a_ride_in_a_lift_is_no_visit_on_the_floor_that_was_left(store, name, track):
    replay.replay(store, CASES / name)
    answer = store.where(track, START_NS + 20 * 10**9)
    assert (answer.status, answer.frame) == ("observed", "f2")
    assert not list(store.visits(box=(4, -1, 6, 1), frame="f1"))


def test_an_outage_is_last_seen_throughout(store):
    replay.replay(store, CASES / "vda-late-state-then-will.log")
    answers = [store.where("acme/r1", f"2026-03-02T08:00:{s:02}Z") for s in (2, 20, 40)]
    assert {answer.status for answer in answers} == {"last_seen"}


def test_a_zone_is_visited_from_either_utm_zone(store):
    replay.replay(store, CASES / "zone-west.csv")
    store.zones.import_file(CASES / "depot.geojson")
    replay.replay(store, CASES / "zone-east.csv")
    spans = [(visit.exit_ns - visit.enter_ns) / 1e9 for visit in store.visits(zone="depot")]
    assert spans == pytest.approx([15, 15], abs=0.1)


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("vda-cloud-topics.log", {"acme/r1": 2, "acme/r2": 2}),
        ("two-devices.csv", {"350000000000000": 4, "350000000000001": 4}),
        ("owntracks.jsonl", {"ab": 3}),
        ("owntracks-no-t.jsonl", {"ab": 3, "cd": 3}),
        ("persons.jsonl", {"a": 3, "b": 3}),
    ],
)
def test_tracks(name, counts):
    assert read(name).counts == counts


@pytest.mark.parametrize(
    ("name", "options", "seconds"),
    [
        ("compact-time.csv", {"date_order": "year-first"}, [58, 59, 60, 61]),
        ("gpsweek.csv", {}, [0, 1, 2]),
        ("drone-ms.csv", {}, [n / 4 for n in range(8)]),
        ("owntracks.jsonl", {}, [0, 60, 120]),
        ("owntracks-no-t.jsonl", {"track": "both"}, [0, 25, 60, 85, 120, 145]),
        ("e7.csv", {}, [0, 0.2, 0.4]),
        ("wrapped.json", {}, [0, 1, 2]),
        ("geojson-points.geojson", {}, [0, 1, 2]),
        ("nmea.nmea", {}, [0, 1, 2]),
        ("nul-padded.csv", {}, [0, 1, 2]),
        ("colon-ms.csv", {}, [0.1, 0.2]),
    ],
)
def test_times(name, options, seconds):
    assert read(name, **options).seconds == seconds


@pytest.mark.parametrize(("name", "rate", "span"), [("frames", 25, 0.2), ("vicon", 100, 0.04)])
def test_frame_numbers_need_a_rate(name, rate, span):
    for columns in ("t=frame", None):
        times = read(f"{name}.csv", columns=columns, rate_hz=rate).times
        assert (times[-1] - times[0]) / 1e9 == span
        with pytest.raises(InputError, match=r"counts frames.*--rate"):
            read(f"{name}.csv", columns=columns)


def test_times_that_are_named():
    with pytest.raises(InputError, match="--date-order"):
        read("compact-time.csv")
    short = read("minutes-seconds.csv")
    assert short.times == [s * 10**9 for s in range(778, 782)] and "only minutes" in short.warnings
    rejects = read("dst-gap.csv", timezone="Europe/Berlin").rejects
    assert [r.line for r in rejects if "doesn't exist there on that day" in r.message] == [3, 4, 5]


@pytest.mark.parametrize(
    ("name", "place", "height"),
    [
        ("hemisphere-columns.csv", (-33.45, -70.66), 540),
        ("gps-and-accel.csv", (48.1, 11.5), 0),
        ("e7.csv", (48.1, 11.5), 500),
        ("gps-one-column.csv", (51.49, -0.73), 12),
        ("geojson-points.geojson", (48.1, 11.5), 0),
        ("nmea.nmea", (48.1, 11.5), 0),
    ],
)
def test_degrees(name, place, height):
    table = read(name)
    assert (table.degrees[0], table.xyz[0][2]) == (place, height)


@pytest.mark.parametrize(
    ("name", "columns", "lost"),
    [
        ("mocap-occluded.csv", None, [3, 4]),
        ("nofix-valid.csv", "t=fixTime", [2, 3]),
        ("nofix-text.csv", None, [0, 1]),
    ],
)
def test_rows_with_no_fix_are_lost(name, columns, lost):
    assert [row for row, gone in enumerate(read(name, columns=columns).lost) if gone] == lost


def test_repeated_headings_and_a_unit_in_the_title():
    assert read("motive.csv", columns="x=7,y=8,z=9").xyz[0] == [1, 0.2, 0.5]
    rows = read("repeated-xyz.csv", columns="x=7,y=8,z=9").xyz
    assert rows == [[1, 0.2, 2], [1.01, 0.2, 2], [1.02, 0.2, 2]]


@pytest.mark.parametrize(
    ("name", "named"),
    [
        ("spike.csv", "32,746.5 m in 10 s at 2025-03-14T10:03:20"),
        ("two-publishers.bag", "2.0 m in 0.05 s at 2025-03-14T10:00:00.1"),
    ],
)
def test_a_jump_is_named_and_kept(name, named):
    table = read(name)
    assert f"jumps {named}" in table.warnings and len(table.rows) == 60


def test_a_static_transform_holds_from_its_own_time():
    assert [x for x, _, _ in read("static-changed.bag").xyz] == [*range(5), *range(105, 110)]


@pytest.mark.parametrize("names", [["split_1.bag", "split_0.bag"], ["killed_run"]])
def test_the_parts_of_a_bag_are_one_recording(store, names):
    (found,) = replay.replay(store, [CASES / name for name in names]).captures
    assert (found.tracks, found.accepted) == (1, 10)
    assert found.extent == {"map": ((100, 0, 0), (109, 0, 0))}

"""An empty answer never stands for something that wasn't checked."""

import io
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import replay
from pipeline import InputError, Observation, Store
from pipeline.queries.gaps import Gap
from tests.support.cli import run
from tests.support.tracks import T0, S, legs
from tests.support.web import Site

LONGITUDES = [11.997, 11.999, 12.001, 12.003]
DEPOT = [[11.9985, 48.099], [12.0015, 48.099], [12.0015, 48.101], [11.9985, 48.101]]


def at(second):
    return T0 + round(second * S)


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path) as store:
        store.write(legs((0, 0, 0), (60, 0, 0)), track="parked")
        store.flush()
        yield store


@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [
        (None, None, []),
        (10, None, [(at(60), None)]),
        (-2, 62, []),
        (10, 70, [(at(60), None)]),
        (None, 70, [(at(60), None)]),
        (80, None, [(at(60), None)]),
        (-30, 10, [(None, at(0))]),
        (None, -30, [(None, at(0))]),
    ],
)
def test_gaps_lists_a_silence_that_an_end_of_the_period_lies_in(store, start, end, expected):
    found = store.gaps(start=start and at(start), end=end and at(end))
    assert [(gap.from_ns, gap.to_ns) for gap in found] == expected


def test_the_future_is_no_gap(store):
    store.write(Observation(track="live", t_ns=time.time_ns() + 60 * S, x=0, y=0))
    assert store.gaps("live", end=time.time() + 3600) == []
    assert store.gaps("live", start=time.time() + 60) == []


def test_a_gap_names_the_floor_that_the_robot_was_on(store, tmp_path):
    for frame, first, last in ("f1", 0, 10), ("f2", 12, 40), ("f1", 42, 50):
        store.write(legs((first, 0, 0), (last, 0, 0)), track="r", frame=frame)
    away = Gap("r", "f1", at(10), at(42), ("f2",))
    assert store.gaps("r") == [away]
    assert store.gaps("r", start=at(45), end=at(50)) == []
    assert store.gaps("r", start=at(45), end=at(90)) == [Gap("r", "f1", at(50), None)]
    assert store.gaps("r", start=at(48), frame="f2") == [Gap("r", "f2", at(40), None, ("f1",))]
    assert store.gaps("parked", frame="f2") == [Gap("parked", "f2", None, None, ("map",))]
    assert run("gaps", "r", "--store", tmp_path).out.rstrip().endswith("f2")


def test_visits_names_the_tracks_of_other_frames(store, tmp_path):
    store.write(legs((0, 0, 0), (60, 9, 0)), track="guest", frame="odom")
    store.zones.add("door", box=(4, -1, 6, 1))
    doubts = store.unobserved("door", start=at(10), end=at(20))
    assert doubts == [Gap("guest", "map", None, None, ("odom",))]
    assert "guest" in run("visits", "--zone", "door", "--store", tmp_path).err
    with pytest.warns(UserWarning, match="'odom'"):
        assert store.last_seen("guest", zone="door").status == "unknown"


def test_captures_on_both_sides_of_a_utm_border_share_a_zone(tmp_path):
    depot = {"type": "Polygon", "coordinates": [[*DEPOT, DEPOT[0]]]}
    (tmp_path / "depot.json").write_text(json.dumps(depot))
    with Store(tmp_path) as store:
        for track, longitudes in ("west", LONGITUDES), ("east", LONGITUDES[::-1]):
            times = [at(second) for second in (0, 10, 20, 30)]
            table = pd.DataFrame({"t_ns": times, "lat": 48.1, "lon": longitudes})
            replay.replay(store, table, track=track)
            if track == "west":
                store.zones.import_file(tmp_path / "depot.json")
        visits = sorted(store.visits("depot"), key=lambda visit: visit.frame)
        assert [visit.frame for visit in visits] == ["EPSG:32632", "EPSG:32633"]
        assert [visit.inside_s for visit in visits] == pytest.approx([15, 15], abs=0.01)
        assert store.unobserved("depot", start=at(0), end=at(30)) == []
        assert store.last_seen("east", zone="depot").lon == pytest.approx(11.9985, abs=1e-6)
        assert {hit.track for hit in store.search("depot", zone="depot")} == {"west", "east"}
        middle = store.where("west", at(15))
        near = {"near": (middle.x, middle.y, 5), "frame": middle.frame}
        assert len(store.visits(**near)) == 2 and len(store.visits(**near, track="east")) == 1
        replay.replay(store, table.assign(lon=table.lon + 90, lat=1.0), track="far")
        assert len(store.visits("depot")) == 2
        store.zones.remove("depot")
        assert not any(phase.zones for phase in store.phases("east"))


@pytest.mark.parametrize(
    "words",
    [
        "visits --zone a --zone b",
        "visits --box=0,0,1,1 --box 2,2,3,3",
        "search stop --zone a --zone b",
        "snapshot --at 1 --at 2",
    ],
)
def test_a_repeated_flag_is_not_dropped(store, tmp_path, words):
    refused = run(*words.split(), "--store", tmp_path)
    assert refused.code == 2 and "takes one value" in refused.err


def test_a_repeated_parameter_is_not_dropped(store, tmp_path):
    with Site(tmp_path) as site:
        client = site.client()
        refused = client.get("/v1/visits?zone=a&zone=b")
        assert refused.status_code == 400 and "zone takes one value" in refused.text
        assert client.get("/v1/gaps?track=parked&track=p*").status_code == 200


@pytest.mark.filterwarnings("ignore:A time with no zone")
@pytest.mark.parametrize("day", ["2023-11-14", "2023-11-14Z", "2023-11-15+02:00"])
def test_a_bare_date_is_its_whole_day_if_it_is_both_ends_and_else_warns(store, day):
    assert store.path("parked", start=day, end=day) == store.path("parked")
    with pytest.raises(InputError, match="Add a time"):
        store.forget("parked", start=day, end=day)
    with pytest.warns(UserWarning, match="ends as that day begins"):
        assert store.path("parked", end=day) == []
    with pytest.warns(UserWarning, match="ends as that day begins"):
        assert store.last_seen("parked", before=day).status == "unknown"


def test_each_reply_carries_the_warnings_of_its_own_request(store, tmp_path):
    asked = {
        "/v1/path?track=parked&to=2023-11-14Z": "A period that ends with a bare date",
        "/v1/last-seen?track=parked&before=2023-11-14Z": "A period that ends with a bare date",
        "/v1/path?track=parked&to=2023-11-14T10:00": "A time with no zone",
        "/v1/path?track=parked": "",
    }
    with Site(tmp_path) as site, ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(site.client().get, [*asked] * 10))
    for reply, start in zip(replies, [*asked.values()] * 10, strict=True):
        said = reply.headers.get("trackseal-warning", "")
        assert reply.status_code == 200 and said.startswith(start)
        assert said.count("A ") == bool(start)


@pytest.mark.parametrize("unit", [10**9, 10**6, 10**3])
def test_an_int_that_is_plainly_not_nanoseconds_is_refused(store, unit):
    for ask in (
        lambda t: store.where("parked", t),
        lambda t: store.positions("parked", iter([t])),
        lambda t: store.snapshot(t),
        lambda t: store.visits(box=(0, 0, 1, 1), end=t),
        lambda t: store.forget("parked", start=t),
    ):
        with pytest.raises(InputError, match=r"An int is nanoseconds.*seconds"):
            ask(at(10) // unit)


def test_a_simulated_clock_may_be_asked_about_its_first_seconds(store):
    store.write(legs((3, 0, 0), (9, 0, 0), start_ns=0), track="sim")
    assert [store.where("sim", t * S).status for t in (2, 4)] == ["unknown", "observed"]


def test_a_simulated_clock_does_not_hide_a_wrong_unit_from_a_question_about_all_tracks(store):
    store.write(legs((1, 0, 0), (9, 0, 0), start_ns=0), track="sim")
    with pytest.warns(UserWarning, match=r"An int is nanoseconds.*like seconds"):
        assert [answer.track for answer in store.snapshot(at(10) // S)] == ["sim"]


def test_a_period_between_two_anchors_is_exported_with_them(store, tmp_path):
    period = {"start": at(5), "end": at(20)}
    done = store.export(file := io.BytesIO(), "csv", **period)
    first, last = pd.read_csv(io.BytesIO(file.getvalue())).t_ns
    assert first < at(5) and last > at(20)
    assert len(done.warnings) == 1 and "--source" in done.warnings[0]
    assert store.plot(tmp_path / "parked.svg", **period).anchors == 2
    assert store.export(io.BytesIO(), "csv", start=at(70)).rows == 0

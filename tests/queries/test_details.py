"""Speed, heading, zones and state beside a position, and labels in the place of names."""

import math

import pytest

from pipeline import Observation, Store
from pipeline.events.errors import InputError, NotFoundError
from pipeline.keys.tokens import Role
from tests.support.cli import run
from tests.support.messages import START_S, at_ns
from tests.support.state import seen
from tests.support.web import Site, session


def fill(store):
    """`a` drives north at 2 m/s for 10 s, and then stands for 60 s."""
    store.write(
        [Observation(track="a", t_ns=at_ns(s), x=1, y=min(2 * s, 20)) for s in range(71)]
        + [seen(0, battery=80, note="two\nlines"), seen(30, battery=70), seen(0, 5, track="b")]
    )
    store.zones.add("aisle", box=(0, 0, 2, 12))
    store.zones.add("corner", polygon=[(0, 0), (12, 0), (0, 12)])
    store.zones.add("upstairs", box=(0, 0, 2, 12), frame="L2")
    return store


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path) as opened:
        yield fill(opened)


@pytest.mark.parametrize("sealed", [False, True])
def test_every_query_of_a_position_gives_the_details(store, sealed):
    if sealed:
        store.flush()
    answer = store.where("a", at_ns(2.5))
    assert (answer.speed_m_per_s, answer.heading) == pytest.approx((2, math.pi / 2))
    assert (answer.zones, answer.state["battery"]) == (("aisle", "corner"), 80)
    assert answer.unbounded == ("speed_m_per_s", "heading", "zones", "state")
    assert (answer.stated_ns, answer.provisional) == (at_ns(0), not sealed)
    assert store.snapshot(at_ns(2.5))[0] == answer
    assert store.where("a", at_ns(5.75)).zones == ("aisle",)
    last = store.last_seen("a")
    assert (last.speed_m_per_s, last.heading, last.zones) == (0, None, ())
    assert (last.state["battery"], last.stated_ns) == (70, at_ns(30))
    left = store.last_seen("a", zone="aisle")
    assert (left.zones, left.state["battery"]) == (("aisle",), 80)
    alone = store.where("b", at_ns(0))
    assert (alone.speed_m_per_s, alone.state, alone.unbounded) == (None, {}, ("zones",))


def test_zones_follow_their_edits(store):
    assert store.where("a", at_ns(1)).zones == ("aisle", "corner")
    store.zones.remove("corner")
    assert store.where("a", at_ns(1)).zones == ("aisle",)


def test_a_zone_in_one_projection_holds_positions_in_the_next(store):
    store.write(Observation(track="c", t_ns=at_ns(0), x=715_000, y=5_540_000, frame="EPSG:32631"))
    store.zones.add("here", box=(280_000, 5_535_000, 290_000, 5_545_000), frame="EPSG:32632")
    store.zones.add("east", box=(300_000, 5_535_000, 310_000, 5_545_000), frame="EPSG:32632")
    assert store.last_seen("c").zones == ("here",)


def test_the_command_line_shows_them_and_what_the_bound_leaves_out(store, tmp_path):
    asked = "--at", START_S + 2.5, "--store", tmp_path
    for text in (run("where", "a", *asked).out, run("snapshot", *asked).out):
        for part in ("2.00 m/s", "1.57 rad", "aisle, corner", r'battery=80.0 note="two\nlines"'):
            assert part in text
        assert text.endswith("* Not covered by the error bound.\n")
    assert run("where", "a", *asked, "--json").lines[0]["state"]["battery"] == 80


def test_http_gives_them_for_one_time_and_for_many(tmp_path):
    with Site(tmp_path) as site:
        fill(site.store).label("a", "Rover")
        client = site.client(Role.READ)
        one = client.get("/v1/where", params={"track": "Rover", "at": START_S + 2}).json()
        times = [START_S + 2, START_S + 40]
        many = client.post("/v1/where", json={"track": "a", "times": times}).json()
    assert (one["track"], one["zones"], one["speed_m_per_s"]) == ("a", ["aisle", "corner"], 2)
    assert (many[0], many[1]["state"]["battery"]) == (one, 70)


def test_a_label_stands_for_its_track_but_not_for_forget(store):
    store.label("a", "Rover")
    assert store.where("Rover", at_ns(1)) == store.where("a", at_ns(1))
    assert [each.track for each in store.snapshot(at_ns(1), track=["Rover"])] == ["a"]
    assert {visit.track for visit in store.visits("aisle", track="Rover")} == {"a"}
    with pytest.raises(NotFoundError):
        store.forget("Rover")
    assert len(store.tracks()) == 2


def test_a_name_beats_a_label_and_a_shared_label_lists_only_visible_tracks(store):
    store.label("a", "b")
    assert store.last_seen("b").track == "b"
    store.label("a", "cart")
    store.label("b", "cart")
    with pytest.raises(InputError, match="label 'cart': 'a', 'b'"):
        store.last_seen("cart")
    assert session(store, Role.READ, tracks=("a",)).reading().last_seen("cart").track == "a"
    with pytest.raises(NotFoundError, match="There is no track 'cart'"):
        session(store, Role.READ, tracks=("c",)).reading().last_seen("cart")

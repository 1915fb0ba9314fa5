"""Encounters and reports, over HTTP and on the command line."""

import pytest

from pipeline.keys.tokens import Role
from pipeline.web.routes import investigate
from tests.support.cli import run
from tests.support.web import START_S, Site, walk

MS = START_S * 1000


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The cart drives beside the tug, and is unobserved from 60 s to 80 s."""
    with Site(tmp_path_factory.mktemp("store")) as running:
        store = running.store
        store.zones.add("dock", box=(20, -1, 30, 1), frame="map")
        store.rules.add("docked", enters="dock")
        store.write(walk("cart", [*range(61), *range(80, 101)]) + walk("tug", range(101), y=1.5))
        store.flush()
        yield running


def test_the_route_and_the_command_give_the_same_encounters(site, monkeypatch):
    client, asked = site.client(Role.READ), {"track": "*", "other": "*", "within_m": 2}
    found = client.get("/v1/encounters", params=asked).json()
    words = "encounters", "*", "*", "--within", 2, "--store", site.folder
    *lines, doubts = run(*words, "--json", "--unobserved").lines
    assert lines == found and len(found) == 2
    named = "track other frame earliest_ns latest_ns closest_ns distance_m error_m certain receipts"
    assert set(named.split()) <= set(found[0])
    gaps = client.get("/v1/encounters/unobserved?track=*&other=*").json()
    assert doubts == {"cannot_rule_out": gaps}
    assert [gap["track"] for gap in gaps if gap["from"] and gap["to"]] == ["cart"]
    assert "1.50 m" in run(*words).out
    monkeypatch.setattr(investigate, "ENCOUNTERS", 1)
    assert client.get("/v1/encounters", params=asked).json()["error"] == "limit_exceeded"
    assert client.get("/v1/encounters", params={**asked, "limit": 1}).json() == found[:1]


def test_the_tables_are_flat_and_take_and_give_epoch_milliseconds(site):
    client, period = site.client(Role.READ), {"from": MS + 500, "to": MS + 90_000}
    tables = {
        name: client.get(f"/v1/report{name}", params=period).json()
        for name in ("", "/zones", "/alerts", "/heat")
    }
    values = (value for rows in tables.values() for row in rows for value in row.values())
    assert not any(isinstance(value, dict | list) for value in values)
    cart = tables[""][0]
    assert (cart["from_ms"], cart["to_ms"], cart["unobserved_s"]) == (MS + 500, MS + 90_000, 20)
    assert (cart["distance_m"], cart["moving_s"], cart["alerts"]) == pytest.approx((69.5, 69.5, 1))
    assert [(r["track"], r["zone"], r["dwell_s"]) for r in tables["/zones"]] == [
        ("cart", "dock", 10)
    ]
    assert [(r["track"], r["rule"], r["alerts"]) for r in tables["/alerts"]] == [
        ("cart", "docked", 1)
    ]
    assert sum(row["seconds"] for row in tables["/heat"]) == pytest.approx(69.5 + 89.5)
    in_seconds = {"from": START_S + 0.5, "to": START_S + 90}
    assert client.get("/v1/report", params=in_seconds).json() == tables[""]


def test_a_narrow_token_gets_a_report_of_its_own_tracks(site):
    client = site.client(Role.READ, tracks=["tug"])
    for format, kind in ("html", "text/html"), ("csv", "text/csv"), ("json", "application/json"):
        reply = client.get("/v1/report", params={"format": format})
        assert reply.headers["content-type"].startswith(kind)
        assert "tug" in reply.text and "cart" not in reply.text and "docked" not in reply.text


def test_the_command_prints_a_line_for_each_track_and_writes_the_file(site, tmp_path):
    words = "report", "--by", "day", "--timezone", "Asia/Tokyo", "--store", site.folder
    cart, tug = run(*words, "--json", "-o", tmp_path / "fleet.html").lines
    assert (cart["track"], cart["day"], cart["dwell_s"]) == ("cart", "2023-11-15", {"dock": 10})
    assert (tug["distance_m"], tug["moving_s"], tug["idle_s"], tug["unobserved_s"]) == (
        100,
        100,
        0,
        0,
    )
    assert "Asia/Tokyo" in (tmp_path / "fleet.html").read_text()
    assert "dock 10.0 s" in run(*words).out

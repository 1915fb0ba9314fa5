import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from pipeline import Store
from pipeline.events.topics import Topic, partition_of
from pipeline.keys.tokens import Role
from tests.support.console import VIEW, drawn_map, go_to, paint_at, pixel, until
from tests.support.tracks import flip_bit
from tests.support.web import START_S, walk

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"


def test_the_link_signs_in_and_its_token_leaves_the_address_bar(site, profile, fleet):
    page = profile.new_page()
    asked = []
    page.on("request", lambda request: asked.append(request.url.removeprefix(site.url)))
    page.goto(site.link)
    expect(page.get_by_role("list", name="Tracks").get_by_role("button")).to_have_count(2)
    assert "token" not in page.url and "tsk_" not in "".join(asked)
    assert all(re.match(r"/(v1/|console/|$)", path) for path in asked)
    page.reload()
    drawn_map(page)
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("dialog", name="Sign in")).to_be_visible()


def test_a_view_opens_after_the_form_and_a_revoked_token_brings_the_form_back(site, profile, fleet):
    page = profile.new_page()
    page.goto(f"{site.url}/#/{VIEW}")
    form = page.get_by_role("dialog", name="Sign in")
    for secret, says in [
        ("tsk_wrong", "unknown, expired"),
        (site.secret(Role.INGEST), "can't read"),
    ]:
        form.get_by_label("Token").fill(secret)
        page.keyboard.press("Enter")
        expect(form.get_by_role("alert")).to_contain_text(says)
    form.get_by_label("Token").fill(site.secret(Role.READ, name="ada"))
    page.keyboard.press("Enter")
    expect(page.get_by_label("Time (UTC)")).to_have_value(re.compile("^2023-11-14 22:13:50"))
    site.tokens.revoke("ada")
    expect(form.get_by_role("alert")).to_contain_text("revoked")


def test_scrubbing_to_a_time_and_clicking_the_track_opens_its_receipt(site, open_console, fleet):
    page = open_console(VIEW)
    drawn_map(page)
    page.get_by_label("Timeline").fill("42500")
    assert paint_at(page, 42.5, 0) == "colour"
    drawn_map(page).click(position=pixel(page, 42.5, 0))

    panel = page.get_by_role("region", name="Position")
    (receipt,) = site.store.where("cart", START_S + 42.5).receipts
    for text in ("Interpolated", "22:14:02.5 UTC", "42.500, 0.000, 0.000 m", "Bound", "verified"):
        expect(panel).to_contain_text(text)
    expect(panel).to_contain_text(receipt.id)
    expect(panel).to_contain_text(f"{receipt.first_offset} to {receipt.last_offset}")

    assert paint_at(page, 55, 0) == "nothing"
    panel.get_by_role("button", name="Exact source").click()
    expect(page).to_have_url(re.compile("source=1"))
    until(page, lambda: paint_at(page, 55, 0) == "grey")

    with page.expect_download() as saving:
        panel.get_by_role("button", name="Download proof").click()
    assert site.store.verify(saving.value.path(), require="verified").passed


def test_a_click_on_an_anchor_gives_the_observation_itself(open_console, fleet):
    page = open_console(VIEW)
    drawn_map(page).click(position=pixel(page, 0.2, 20.2))
    panel = page.get_by_role("region", name="Position")
    for text in ("tug", "Observed", "2023-11-14 22:13:20 UTC", "exact"):
        expect(panel).to_contain_text(text)


def test_in_a_gap_the_track_is_a_grey_ring_and_no_line_crosses_it(open_console, fleet):
    page = open_console(VIEW)
    go_to(page, "22:14:30")
    assert (paint_at(page, 70, 20.3), paint_at(page, 60, 0.3)) == ("colour", "grey")
    go_to(page, "22:14:50")
    assert [paint_at(page, x, 0) for x in (55, 70, 82)] == ["colour", "nothing", "colour"]
    go_to(page, "22:14:30")
    page.get_by_role("button", name="cart").click()
    panel = page.get_by_role("region", name="Position")
    expect(panel).to_contain_text("Not observed at this time. This is where it was 10 s earlier.")


def test_the_link_restores_the_view_in_another_tab(open_console, profile, fleet):
    page = open_console()
    drawn_map(page)
    go_to(page, "22:14:00")
    page.get_by_role("button", name="tug").click()
    page.get_by_role("button", name="Zoom in").click()
    page.get_by_label("Trail").select_option("10 s")
    expect(page).to_have_url(re.compile("trail=10&track=tug"))
    other = profile.new_page()
    other.goto(page.url)
    expect(other.get_by_role("region", name="Position")).to_contain_text("40.000, 20.000")
    expect(other.get_by_label("Trail")).to_have_value("10000")
    for tab in (page, other):
        tab.get_by_role("button", name="Zoom out").click()
        tab.get_by_label("Trail").select_option("5 min")
        expect(tab).to_have_url(re.compile("trail=300"))
    views = [re.search("view=([^&]*)", tab.url)[1].split(",") for tab in (page, other)]
    assert [*map(float, views[1])] == pytest.approx([*map(float, views[0])], abs=0.01)


def test_play_moves_the_cursor_to_the_end_and_stops(open_console, fleet):
    page = open_console(VIEW)
    page.get_by_label("Speed").select_option("600×")  # noqa: RUF001
    page.get_by_role("button", name="Play").click()
    expect(page.get_by_label("Time (UTC)")).to_have_value("2023-11-14 22:15:00.000")
    expect(page.get_by_role("button", name="Play")).to_be_visible()


def test_a_live_point_arrives_on_an_empty_map(site, open_console):
    page = open_console()
    expect(page.get_by_text("No tracks yet")).to_be_visible()
    rows = [{"track": "scout", "t": time.time() - 5 + n, "x": 7, "y": 8} for n in range(120)]
    assert site.client(Role.INGEST).post("/v1/observations", json=rows).json()["accepted"] == 120
    page.get_by_role("button", name="scout").click()
    expect(page.get_by_role("button", name="Live")).to_have_attribute("aria-pressed", "true")
    panel = page.get_by_role("region", name="Position")
    expect(panel).to_contain_text("7.000, 8.000")
    expect(panel).to_contain_text("Provisional")
    assert paint_at(page, 30, 0) == "colour"  # the map has centred on it
    site.store.flush()
    expect(panel.get_by_role("region", name="Receipt")).to_contain_text("verified")


def test_a_drawn_box_lists_its_visits_and_becomes_a_zone(site, open_console, fleet):
    page = open_console(VIEW)
    page.get_by_role("button", name="Visits").click()
    surface = drawn_map(page)
    corners = {"source_position": pixel(page, 10, 5), "target_position": pixel(page, 20, -5)}
    surface.drag_to(surface, **corners)
    panel = page.get_by_role("region", name="Visits")
    expect(panel).to_contain_text("1 visit by 1 track")
    panel.get_by_label("Zone name").fill("bay 7")
    panel.get_by_role("button", name="Save as zone").click()
    expect(panel.get_by_label("Zone", exact=True)).to_have_value("bay 7")
    (visit,) = site.store.visits(zone="bay 7")
    assert visit.track == "cart" and visit.enter_ns / 1e9 == pytest.approx(START_S + 10, abs=0.3)
    panel.get_by_role("button", name="cart").click()
    expect(page.get_by_label("Time (UTC)")).to_have_value(re.compile("22:13:(29|30)"))


def test_markup_in_names_and_captions_stays_text_and_a_hit_is_jumped_to(site, open_console):
    site.store.write(walk(MARKUP, range(101), frame=MARKUP))
    site.store.flush()
    site.store.annotate(
        MARKUP, f"dropped a pallet {MARKUP}", start=START_S + 70.0, end=START_S + 75.0
    )
    page = open_console()
    expect(page.get_by_role("list", name="Tracks")).to_contain_text(MARKUP)
    page.get_by_role("searchbox").fill("moved for over 5 s in the garage")
    expect(page.get_by_role("note")).to_contain_text("No zone is called 'garage'")
    page.get_by_role("searchbox").fill("moved for over 5 s")
    expect(page.get_by_text("Understood as: any move, longer than 5 s")).to_be_visible()
    page.get_by_role("searchbox").fill("pallet")
    page.get_by_role("button", name=f"dropped a pallet {MARKUP}").click()
    panel = page.get_by_role("region", name="Position")
    expect(panel).to_contain_text("70.000, 0.000")
    expect(panel.get_by_role("heading").first).to_have_text(MARKUP)
    assert page.locator("main :is(img, script)").count() == 0


def test_the_policy_stops_markup_that_a_fault_would_let_through(site, browser):
    page = browser.new_page()
    page.goto(site.url)
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("(text) => (document.body.innerHTML = text)", MARKUP)
    page.close()


def test_a_page_of_another_origin_is_refused_even_with_a_token(site, browser):
    page = browser.new_page()
    with ThreadingHTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page.goto(f"http://localhost:{other.server_port}/")  # its error page will do
        other.shutdown()
    outcome = page.evaluate(
        """([url, secret]) => fetch(url, {headers: {authorization: `Bearer ${secret}`}})
          .then(() => "answered", () => "refused")""",
        [f"{site.url}/v1/tracks", site.secret()],
    )
    page.close()
    assert outcome == "refused"
    assert 'route="other",status="403"} 1.0' in site.client().get("/metrics").text


def test_health_shows_lag_and_rejects_and_can_checkpoint(site, open_console, fleet):
    rows = [{"track": "cart", "t": START_S + 101, "x": 1, "y": 1}, {"track": "cart", "t": "noon"}]
    site.client().post("/v1/observations", json=rows)
    page = open_console("health")
    expect(page.get_by_role("region", name="Lag")).to_contain_text("1 record")
    expect(page.get_by_role("region", name="Receipt coverage")).to_contain_text("100%")
    expect(page.get_by_role("region", name="Rejects")).to_contain_text("http:2")
    page.get_by_role("button", name="Checkpoint now").click()
    expect(page.get_by_role("region", name="Lag")).to_contain_text("Everything is checkpointed")
    page.get_by_role("button", name="Verify").click()
    expect(page.get_by_text("3 segments: 3 verified")).to_be_visible()


def test_a_server_that_stops_answering_is_reported_and_then_picked_up_again(open_console, fleet):
    page = open_console()
    drawn_map(page)
    page.route("**/v1/**", lambda route: route.abort())
    expect(page.get_by_role("alert")).to_contain_text("trackseal serve")
    page.unroute("**/v1/**")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_the_map_goes_on_without_a_damaged_track_and_health_says_so(site, open_console):
    with Store(site.store._wiring.folder) as other:
        other.write(walk("cart", range(61)) + walk("tug", range(101), y=20))
        other.flush()
        flip_bit(other._wiring.folder, Topic.SEGMENTS, 0, partition_of("cart", 8))
        site.store._wiring.tracks.drop_traces()  # which also empties its cache of segments
        assert not other.verify().passed
    page = open_console(VIEW)
    expect(page.get_by_role("alert").filter(has_text="damaged: cart")).to_be_visible()
    assert paint_at(page, 30, 20) == "colour"
    page.get_by_role("link", name="Health").click()
    expect(page.get_by_text("Needs attention")).to_be_visible()
    expect(page.get_by_label("On disk")).to_contain_text("packed")

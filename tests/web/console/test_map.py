"""The Tracks page while the store, the frame or the zone changes, and what is typed into it."""

import math
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect

from pipeline import Policy
from pipeline.events.observation import Observation
from pipeline.keys.tokens import Role
from tests.support.console import VIEW, drawn_map, go_to, map_view, paint_at, until
from tests.support.web import START_S, walk

# Whether a disc in the first track's colour is anywhere on the map. A line is never that thick.
HAS_DISC = """() => {
  const canvas = document.querySelector("canvas + canvas");
  const {width, height} = canvas;
  const {data} = canvas.getContext("2d").getImageData(0, 0, width, height);
  const solid = (x, y) => data[4 * (y * width + x) + 3] === 255;
  const spots = [[0, 0], [4, 0], [-4, 0], [0, 4], [0, -4], [3, 3], [-3, -3], [3, -3], [-3, 3]];
  const first = getComputedStyle(document.querySelector(".mark")).color.match(/\\d+/g).map(Number);
  const own = (x, y) => solid(x, y) && first.every((v, i) => data[4 * (y * width + x) + i] === v);
  for (let y = 4; y < height - 4; y++)
    for (let x = 4; x < width - 4; x++)
      if (spots.every(([dx, dy]) => own(x + dx, y + dy))) return true;
  return false;
}"""


def drive(site, start_s, seconds, x):
    """Rows that reach into the future stand in for a robot that goes on reporting."""
    rows = [{"track": "scout", "t": start_s + s, "x": x(s), "y": 0} for s in seconds]
    assert site.client().post("/v1/observations", json=rows).json()["accepted"] == len(rows)


def position(page):
    return page.get_by_role("region", name="Position")


def visits(page):
    return page.get_by_role("region", name="Visits")


def cursor(page):
    return page.get_by_label("Time (UTC")


def test_a_robot_that_starts_in_an_empty_store_stays_in_view(site, open_console):
    page = open_console()
    expect(page.get_by_text("No tracks yet")).to_be_visible()
    start = time.time() - 4
    drive(site, start, [0, 0.1], lambda s: s)
    expect(page.get_by_role("button", name="scout")).to_be_visible()
    drawn_map(page)
    assert int(page.get_by_label("Timeline").get_attribute("max")) >= 300_000
    drive(site, start, range(1, 200), lambda s: 500 + s)
    until(page, lambda: page.evaluate(HAS_DISC))
    expect(page.get_by_role("button", name="Live")).to_have_attribute("aria-pressed", "true")


def test_the_timeline_grows_with_a_robot_whose_clock_is_in_the_past(site, open_console):
    page = open_console()
    expect(page.get_by_text("No tracks yet")).to_be_visible()
    site.store.write(walk("scout", [0, 0.1]))
    expect(cursor(page)).to_have_value("2023-11-14 22:13:20.100")
    site.store.write(walk("scout", range(1, 101)))
    expect(cursor(page)).to_have_value("2023-11-14 22:15:00.000")
    expect(page.get_by_label("Timeline")).to_have_attribute("max", "100000")
    until(page, lambda: page.evaluate(HAS_DISC))


def test_live_and_play_keep_the_chosen_track_in_view(site, open_console, fleet):
    page = open_console("tracks?t=2023-11-14T22:13:20Z&view=0,20,10&track=tug")
    drawn_map(page)
    page.get_by_label("Speed").select_option("60")
    page.get_by_role("button", name="Play").click()
    expect(cursor(page)).to_have_value("2023-11-14 22:15:00.000")
    until(page, lambda: abs(map_view(page)[0] - 100) < 8)
    assert map_view(page)[1:] == [20, 10]

    drive(site, time.time() - 10, range(200), lambda s: 1000 + 20 * s)
    page.goto(f"{site.url}/#/tracks?live=1&view=0,0,10&track=scout")
    until(page, lambda: map_view(page)[0] > 1000)
    first = map_view(page)[0]
    until(page, lambda: map_view(page)[0] > first + 10)


def test_visits_in_live_lists_a_robot_that_crosses_the_box(site, open_console):
    start = time.time() - 30
    drive(site, start, range(5), lambda s: s)
    page = open_console("tracks?live=1&box=10,-5,20,5")
    expect(visits(page)).to_contain_text("No visits")
    drive(site, start, range(5, 25), lambda s: s)
    expect(visits(page)).to_contain_text("1 visit by 1 track")
    expect(page.get_by_role("button", name="Live")).to_have_attribute("aria-pressed", "true")


def test_what_is_erased_or_pruned_leaves_an_open_page(site, open_console, fleet):
    site.store.write(walk("tug", range(200, 210), y=20))
    site.store.flush()
    site.store.annotate("cart", "dropped a pallet", start=START_S + 5.0, end=START_S + 6.0)
    page = open_console(f"{VIEW}&box=10,-5,20,25&track=cart&track=tug&pick=cart&source=1&q=pallet")
    expect(page.get_by_text("dropped a pallet")).to_be_visible()
    expect(visits(page)).to_contain_text("2 visits")
    expect(position(page)).to_contain_text("verified")
    until(page, lambda: paint_at(page, 55, 0) == "grey")

    site.store.prune(older_than_days=0)
    expect(position(page).get_by_text("signed", exact=True)).to_be_visible()
    expect(position(page)).to_contain_text("was pruned")
    until(page, lambda: paint_at(page, 55, 0) == "nothing")
    assert "--" not in page.get_by_role("main").inner_text()

    site.store.forget("cart")
    site.store.forget("tug", end=START_S + 150.0)
    expect(visits(page)).to_contain_text("No visits")
    expect(page.get_by_role("main")).not_to_contain_text("cart", use_inner_text=True)
    until(page, lambda: [paint_at(page, 30, y) for y in (0, 20)] == ["nothing"] * 2)


def test_saving_over_a_zone_that_the_page_has_not_heard_of_asks_first(site, open_console, fleet):
    page = open_console(f"{VIEW}&box=10,-5,20,5")
    page.get_by_label("Zone name").fill("dock")
    page.route(
        "**/v1/zones*",
        lambda route: route.fulfill(json=[]) if route.request.method == "GET" else route.fallback(),
    )
    theirs = site.store.zones.add("dock", box=(0, 0, 1, 1))
    for answer in ("Cancel", "Replace"):
        assert list(site.store.zones) == [theirs]
        page.get_by_role("button", name="Save as zone").click()
        page.get_by_role("dialog", name="Replace the zone").get_by_text(answer, exact=True).click()
    until(page, lambda: len(site.store.visits(zone="dock")) == 1 and theirs not in site.store.zones)


def test_one_of_several_saves_of_a_new_zone_at_once_wins(site):
    client = site.client()

    def save(size):
        body = {"name": "dock", "box": [0, 0, size, size], "replace": False}
        return client.post("/v1/zones", json=body).status_code

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(save, range(1, 5))) == [200, 409, 409, 409]


def test_a_silence_names_the_nearest_fix_and_a_zero_bound_claims_no_more(site, open_console):
    with site.store.writer(policy=Policy(max_gap_s=300)) as writer:
        writer.write(walk("van", [*range(21), *range(220, 241)]))
    site.store.flush()
    page = open_console("tracks?t=2023-11-14T22:14:30Z&pick=van")
    expect(position(page)).to_contain_text("The nearest fix is 50 s earlier and 50 m away.")
    expect(position(page)).to_contain_text("2 anchors of 42")
    expect(position(page)).not_to_contain_text("dropped")
    go_to(page, "22:16:50")
    expect(position(page)).to_contain_text("The nearest fix is 10 s later and 10 m away.")
    go_to(page, "22:13:30.5")
    expect(position(page)).to_contain_text("10.500, 0.000")
    expect(position(page)).not_to_contain_text("nearest")
    site.store.prune(older_than_days=0)
    expect(position(page)).to_contain_text("The nearest anchor is 10 s earlier")


def test_a_robot_on_another_floor_is_said_to_be_there(site, open_console):
    site.store.write(
        walk("lift", range(50), frame="one") + walk("lift", range(50, 99), frame="two")
    )
    site.store.flush()
    page = open_console("tracks?frame=one&t=2023-11-14T22:14:30Z&track=lift&pick=lift")
    expect(position(page)).to_contain_text("At this time it was in the frame “two”.")
    expect(position(page)).not_to_contain_text("Not observed")
    page.get_by_role("button", name="Show that frame").click()
    expect(page.get_by_label("Frame")).to_have_value("two")
    expect(position(page)).to_contain_text("70.000, 0.000")
    expect(position(page)).not_to_contain_text("in the frame")
    go_to(page, "22:13:30")
    expect(position(page)).to_contain_text("At this time it was in the frame “one”.")


def test_a_track_in_another_frame_opens_at_its_own_scale(site, open_console, fleet):
    turn = [(round((START_S + s) * 1e9), math.cos(s / 9), math.sin(s / 9)) for s in range(100)]
    site.store.write([Observation(track="arm", t_ns=t, x=x, y=y, frame="base") for t, x, y in turn])
    site.store.flush()
    page = open_console()
    with page.expect_response(re.compile("scene.*track=tug")):
        page.get_by_role("button", name="tug").click()
    assert map_view(page)[2] > 50
    page.get_by_role("button", name="arm").click()
    expect(page).to_have_url(re.compile("frame=base.*view="))
    x, y, span = map_view(page)
    assert abs(x) < 0.1 and abs(y) < 0.1 and 2 < span < 4


def test_a_track_has_the_same_colour_in_every_tab_and_for_every_token(site, profile, open_console):
    site.store.write([row for n in range(1, 11) for row in walk(f"amr-{n}", range(3), y=n)])

    def colours(page):
        marks = page.get_by_role("list", name="Tracks").get_by_role("button")
        expect(marks.first).to_be_visible()
        pair = "(row) => [row.title, getComputedStyle(row.firstChild).color]"
        return dict(marks.evaluate_all(f"(rows) => rows.map({pair})"))

    all_ = colours(open_console())
    assert len(set(all_.values())) == 10
    other = profile.new_page()
    other.goto(f"{site.url}/#token={site.secret(Role.READ, tracks=['amr-7'])}")
    assert colours(other) == {"amr-7": all_["amr-7"]}


def test_the_time_box_takes_real_times_and_refuses_the_rest(open_console, fleet):
    page = open_console(VIEW)
    for typed, time_ in {
        "9:05": "2023-11-14 09:05:00.000",
        "2023-11-14 23:14:00+01:00": "2023-11-14 22:14:00.000",
        "2023-11-14T17:14:01.25 -0500": "2023-11-14 22:14:01.250",
        "0:14:02 UTC+2": "2023-11-14 22:14:02.000",
        " 1700000043 ": "2023-11-14 22:14:03.000",
        "2024-02-29": "2024-02-29 00:00:00.000",
    }.items():
        go_to(page, typed)
        expect(cursor(page)).to_have_value(time_)
    for typed, says in {
        "2024-02-30 10:00": "There is no 2024-02-30",
        "24:30": "There is no 2024-02-29 24:30",
        "9:05 pm": "Give a time such as",
        "9:05+25": "No zone is 25 hours",
        "9999-01-01": "between the years",
    }.items():
        go_to(page, typed)
        expect(page.get_by_text(says)).to_be_visible()
        expect(cursor(page)).to_have_value("2024-02-29 00:00:00.000")


def test_the_box_reads_units_and_refuses_what_is_no_length(open_console, fleet):
    page = open_console(f"{VIEW}&box=0,0,1,1")
    box = page.get_by_label("Box")
    box.fill("300cm, -500 mm, 0.02km, 1.5m")
    page.keyboard.press("Enter")
    expect(box).to_have_value("3, -0.5, 20, 1.5")
    expect(visits(page)).to_contain_text("22:13:23")
    box.fill("0, 0, 10ft, 5")
    page.keyboard.press("Enter")
    expect(page.get_by_text("“10ft” is not a length")).to_be_visible()
    expect(page.get_by_role("button", name="Save as zone")).to_have_count(0)
    expect(box).to_have_value("0, 0, 10ft, 5")


def test_a_long_name_leaves_a_hits_time_in_sight(site, open_console):
    name = "warehouse-north/aisle-seventeen/forklift-with-a-long-name-0042"
    site.store.write(walk(name, range(9)))
    site.store.annotate(name, "dropped a pallet", start=START_S + 5.0, end=START_S + 7.0)
    hit = open_console("tracks?q=pallet").get_by_role("button", name="dropped a pallet")
    when = hit.get_by_text("2023-11-14 22:13:25 · 2 s", exact=True)
    expect(when).to_be_in_viewport(ratio=1)
    assert when.evaluate("(text) => text.scrollWidth <= text.clientWidth")


def test_a_picked_visit_stays_in_sight_beside_its_position(site, open_console):
    site.store.write([row for n in range(30) for row in walk(f"amr-{n:02}", range(30), y=n / 10)])
    site.store.flush()
    page = open_console(f"{VIEW}&box=10,-5,20,5")
    for name in ("amr-06", "amr-29"):
        row = visits(page).get_by_role("button", name=name)
        row.click()
        expect(position(page)).to_contain_text(re.compile(f"{name}.*verified"))
        expect(row).to_be_in_viewport(ratio=0.9)
        expect(position(page).get_by_role("heading", name=name)).to_be_in_viewport()


def test_the_empty_page_gives_a_curl_line_that_works(site, open_console):
    page = open_console("", tracks=["o'clock-*"])
    line = page.get_by_role("group", name="Command").inner_text()
    done = subprocess.run(
        ["sh", "-c", line], env={"PATH": "/usr/bin:/bin"}, capture_output=True, text=True
    )
    assert '"accepted":1' in done.stdout, done
    expect(page.get_by_role("list", name="Tracks")).to_contain_text("o'clock-1")
    expect(page.get_by_text("No tracks yet")).to_have_count(0)


def test_times_can_be_shown_and_typed_in_the_browsers_zone(open_console, fleet):
    page = open_console(f"{VIEW}&pick=tug")
    expect(position(page)).to_contain_text("22:13:50 UTC")
    page.get_by_role("banner").get_by_role("button", name="UTC").click()
    expect(page.get_by_label("Time (UTC+01:00)")).to_have_value("2023-11-14 23:13:50.000")
    go_to(page, "23:14")
    expect(position(page)).to_contain_text("2023-11-14 23:14:00 UTC+01:00")
    expect(page).to_have_url(re.compile("t=2023-11-14T22:14:00.000Z"))
    go_to(page, "2024-03-31 02:30")
    expect(page.get_by_text("The clocks skipped")).to_be_visible()
    go_to(page, "2024-07-01 12:00")
    expect(page).to_have_url(re.compile("t=2024-07-01T10:00:00.000Z"))
    page.reload()
    expect(page.get_by_label("Time (UTC+02:00)")).to_have_value("2024-07-01 12:00:00.000")

"""How the Tracks page gets a long range into the browser."""

import pytest
from playwright.sync_api import expect

from pipeline.queries import lines
from tests.support.console import drawn_map
from tests.support.web import START_S, walk

HOUR_S = 3600

# For each window, the lines of the server's own scene, and of that part of the whole one.
COMPARE = """async ([start, windows]) => {
  const { fetchScene, partOf } = await import("./console/js/map/stretch.js");
  const listed = ({ stretches }) => stretches.map(({ track, t, x, y, exactTime }) =>
    JSON.stringify([track, [...t].map((_, i) => exactTime(i)), [...x], [...y]])).sort();
  const whole = await fetchScene("map", start, start + 120_000);
  return Promise.all(windows.map(async (window) => {
    const [from, to] = window.map((s) => start + 1000 * s);
    return [await fetchScene("map", from, to), partOf(whole, from, to, () => true)].map(listed);
  }));
}"""


def test_a_part_of_a_scene_is_the_scene_of_that_period(site, open_console, fleet):
    site.store.write(walk("gone", [-9, -8]) + walk("late", [65, 66, 110]))
    site.store.flush()
    windows = [[0, 10], [55, 60], [60, 64], [61, 70], [67, 80], [70, 90], [100, 105], [111, 120]]
    page = open_console()
    drawn_map(page)
    for served, cut in page.evaluate(COMPARE, [START_S * 1000, windows]):
        assert len(served) >= 3 and cut == served


@pytest.mark.parametrize("most_points", [lines.SCENE_POINTS, 500])
def test_a_long_range_comes_in_few_requests_or_in_chunks_if_those_are_too_large(
    site, profile, open_console, monkeypatch, most_points
):
    monkeypatch.setattr(lines, "SCENE_POINTS", most_points)
    # So many tracks make chunks of about an hour, and each has 100 anchors or more.
    seconds = range(0, 8 * HOUR_S + 1, HOUR_S)
    site.store.write([row for n in range(100) for row in walk(f"r{n}", seconds, y=n)])
    statuses = []
    profile.on("response", lambda r: "/scene" in r.url and statuses.append(r.status))
    page = open_console()
    drawn_map(page)
    expect(page.locator(".timeline")).to_have_attribute("aria-busy", "false")
    if most_points == 500:
        assert statuses.count(413) == 1 and statuses.count(200) >= 8
    else:
        assert statuses == [200] * 3  # the cursor's chunk, its trail's, and all the rest
    asked = len(statuses)
    page.get_by_label("Timeline").fill(str(HOUR_S * 1000))
    drawn_map(page)
    expect(page.locator(".mark:not(.absent)")).to_have_count(100)
    assert len(statuses) == asked

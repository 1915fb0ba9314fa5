"""The map across frames, on a floor plan."""

from playwright.sync_api import expect

from tests.support.console import VIEW, drawn_map, paint_at, pixel, until
from tests.support.plans import write_nav2
from tests.support.web import walk


def is_wall(page, x, y):
    red, _, _, alpha = page.evaluate(
        """({x, y}) => [...document.querySelector("canvas").getContext("2d")
          .getImageData(x, y, 1, 1).data]""",
        pixel(page, x, y),
    )
    return alpha > 100 and red < 60


def test_joined_frames_share_the_map_its_plan_and_its_zones(site, open_console, tmp_path):
    store = site.store
    store.write(walk("cart", range(101)) + walk("tag", range(101), frame="uwb"))
    store.flush()
    store.zones.add("bay", box=(20, -1, 40, 1), frame="uwb")
    store.frames.add("uwb", to="map", shift_m=(0, 20), error_m=0.2)
    store.maps.add(write_nav2(tmp_path), frame="map")
    page = open_console(VIEW)
    expect(page.get_by_label("Frame", exact=True)).to_have_value("map")
    until(page, lambda: is_wall(page, 13, 7))
    assert [is_wall(page, *at) for at in ((47, 7), (13, -7))] == [False, False]
    assert paint_at(page, 30, 20) == "colour"
    drawn_map(page).click(position=pixel(page, 30, 20))
    expect(page.get_by_role("region", name="Position")).to_contain_text("uwb->map")
    page.get_by_role("button", name="Visits", exact=True).click()
    page.get_by_label("Zone", exact=True).select_option("bay")
    expect(page.get_by_role("region", name="Visits")).to_contain_text("1 visit by 1 track")
    store.frames.add("uwb", to="map", shift_m=(0, -20))
    until(page, lambda: paint_at(page, 30, -20) == "colour")
    assert paint_at(page, 30, 20) == "nothing"

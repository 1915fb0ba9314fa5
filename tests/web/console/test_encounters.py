import re

from playwright.sync_api import expect

from pipeline import Observation
from tests.support.console import VIEW, drawn_map
from tests.support.web import START_S, walk

NAME = "<b>ada</b>"


def test_a_hit_jumps_to_the_closest_approach_and_the_link_restores_the_panel(
    site, fleet, open_console
):
    times = ((START_S + s) * 10**9 for s in range(101))
    site.store.write(Observation(track=NAME, t_ns=t, x=2, y=0.5, frame="uwb") for t in times)
    site.store.write(walk("upstairs", range(5), frame="floor-2"))
    site.store.flush()
    site.store.frames.add("uwb", to="map", shift_m=(40, 0), error_m=0.1)
    page = open_console(VIEW + "&frame=map")
    drawn_map(page)
    page.get_by_role("button", name="Encounters").click()
    panel = page.get_by_role("region", name="Encounters")
    hits = panel.get_by_role("list", name="Encounters found").get_by_role("button")
    expect(hits).to_have_count(1)
    expect(hits).to_contain_text(f"{NAME} and cart")
    expect(hits).to_contain_text("50 cm ± 10 cm · 0 and 1 m/s")
    expect(panel).to_contain_text("Not compared in this frame: upstairs.")
    panel.get_by_text("Can't rule out 1 unobserved period").click()
    expect(panel).to_contain_text("cart: 2023-11-14 22:14:20 to 2023-11-14 22:14:40")

    hits.click()
    expect(page.get_by_label("Time (UTC)")).to_have_value(re.compile("^2023-11-14 22:14:02"))
    expect(page).to_have_url(re.compile(r"view=42,0.5,.*track=cart"))

    panel.get_by_label("Within (m)").fill("0.3")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile("within=0.3"))
    page.reload()
    expect(panel).to_contain_text("No encounters while both were observed")
    panel.get_by_label("And").fill("nobody")
    page.keyboard.press("Enter")
    expect(panel.get_by_role("alert")).to_contain_text("There is no track 'nobody'")

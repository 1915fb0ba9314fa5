import io
import re

from PIL import Image
from playwright.sync_api import expect

from pipeline.keys.tokens import Role
from tests.support.console import VIEW
from tests.support.web import START_S, walk

NAME = "<b>alice</b>"
MARKED = """async () => {
  const { withoutEarlierMembers } = await import("/console/js/tracks/members.js");
  const tracks = [{ name: "earlier", link: "a" }, { name: "later", link: "a" }];
  const seen = Object.entries({ earlier: 1, later: 2, unlinked: 0 });
  const positions = seen.map(([track, t]) => ({ track, t, present: false }));
  return withoutEarlierMembers(positions, tracks).map(({ track }) => track);
}"""


def test_an_operator_links_a_suggested_pair_follows_it_and_undoes_it(site, open_console):
    site.store.write(walk("id/1", range(21)) + walk("id/2", range(22, 61)))
    site.store.flush()
    page = open_console(VIEW)
    page.get_by_role("button", name="Links").click()
    dialog = page.get_by_role("dialog", name="Links")
    expect(dialog.get_by_role("list", name="Suggestions")).to_contain_text("2 s later and 2 m away")
    dialog.get_by_role("button", name="Use").click()
    page.keyboard.type(f"{NAME}\n")
    expect(dialog).to_contain_text(f"“{NAME}” links 2 tracks.")
    page.keyboard.press("Escape")
    page.get_by_role("list", name="Links").get_by_role("button", name=NAME).click()
    expect(page.get_by_role("region", name="Position").get_by_role("heading").first).to_have_text(
        "id/2"
    )
    expect(page).to_have_url(re.compile("track=%3Cb%3Ealice"))
    assert page.evaluate(MARKED) == ["later", "unlinked"]
    page.evaluate("localStorage.clear()")  # or the next tab would take this one's token
    reader = open_console(page.url.partition("#/")[2], Role.READ, tracks=[NAME])
    chosen = reader.get_by_role("list", name="Tracks").get_by_role("button", pressed=True)
    expect(chosen).to_have_count(2)
    expect(reader.get_by_role("button", name="Links")).to_have_count(0)
    page.bring_to_front()
    page.get_by_role("button", name="Links").click()
    dialog.get_by_role("button", name="Undo").click()
    page.get_by_role("dialog", name="Undo the link").get_by_role("button", name="Undo").click()
    expect(dialog).to_contain_text("No tracks are linked.")
    assert site.store.links() == []


def test_a_search_hit_shows_its_image(site, fleet, open_console):
    Image.new("RGB", (40, 30), "red").save(frame := io.BytesIO(), "PNG")
    moment = dict.fromkeys(("start", "end"), START_S + 5.0)
    site.store.annotate("cart", "spilled paint", **moment, image=frame.getvalue())
    canvas = open_console(f"{VIEW}&q=spilled").get_by_role("img", name="Camera frame")
    expect(canvas).to_have_attribute("aria-busy", "false")
    red, green, *_ = canvas.evaluate("c => [...c.getContext('2d').getImageData(39, 29, 1, 1).data]")
    assert red > 240 and green < 15

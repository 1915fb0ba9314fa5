from tests.support.console import VIEW, drawn_map, pixel
from tests.support.incidents import details_in
from tests.support.web import START_S


def test_one_button_saves_the_incident_file_of_the_picked_moment(site, open_console, fleet):
    page = open_console(VIEW)
    drawn_map(page)
    page.get_by_label("Timeline").fill("42500")
    drawn_map(page).click(position=pixel(page, 42.5, 0))
    with page.expect_download() as saving:
        page.get_by_role("button", name="Incident file").click()
    assert saving.value.suggested_filename == "incident-2023-11-14T221402.html"
    assert site.store.verify(saving.value.path(), require="verified").passed
    details = details_in(saving.value.path().read_bytes())
    assert int(details["at_ns"]) == START_S * 10**9 + 42_500_000_000
    assert [track["name"] for track in details["tracks"]] == ["cart", "tug"]

import re
import threading
import time

from playwright.sync_api import expect

from pipeline.keys.tokens import Role, Token, Tokens
from tests.support.console import VIEW, drawn_map, paint_at, sign_in
from tests.support.memory import CELL, note
from tests.support.web import START_S


def publish(site):
    memory = site.store.memory("arm")
    memory.approve(memory.exploration(CELL).submit(note("a", title="Grip gently")).id)


def new_tab(profile, address):
    page = profile.new_page()
    page.goto(address)
    return page


def form(page):
    return page.get_by_role("dialog", name="Sign in")


def outage(page):
    return page.get_by_role("alert").filter(has_text="may be out of date")


def test_nothing_of_a_revoked_token_is_left_for_a_narrower_one(site, profile, open_console, fleet):
    publish(site)
    site.client().post("/v1/observations", json=[{"track": "cart", "t": "noon"}])
    tracks = open_console(f"{VIEW}&box=10,-5,20,25&track=cart&pick=cart", name="wide")
    memory = new_tab(profile, f"{site.url}/#/memory?robot=arm")
    health = new_tab(profile, f"{site.url}/#/health")
    pages = {tracks: "cart", memory: "Grip gently", health: "http:1"}
    expect(tracks.get_by_text("2 visits by 2 tracks")).to_be_visible()
    for page, secret in pages.items():
        expect(page.get_by_role("main")).to_contain_text(secret)

    site.tokens.revoke("wide")
    for page in pages:
        expect(form(page)).to_contain_text("Your token was revoked")
        expect(page.locator("main")).to_be_empty()
    narrow = site.secret(tracks=["tug"], robots=["other"])
    shown = ["1 visit by 1 track", "No robot has a memory", "Nothing was rejected"]
    for (page, secret), text in zip(pages.items(), shown, strict=True):
        sign_in(page, narrow)
        expect(page.get_by_role("main")).to_contain_text(text)
        assert secret not in page.get_by_role("main").text_content()
    assert (paint_at(tracks, 30, 0), paint_at(tracks, 30, 20)) == ("nothing", "colour")


def test_memory_notices_a_sign_out_in_another_tab(site, profile, open_console):
    publish(site)
    memory, other = open_console("memory"), new_tab(profile, f"{site.url}/#/health")
    expect(memory.get_by_role("main")).to_contain_text("Grip gently")
    other.get_by_role("button", name="Sign out").click()
    expect(form(memory)).to_be_visible()
    expect(memory.locator("main")).to_be_empty()
    assert "tsk_" not in memory.evaluate("JSON.stringify([localStorage, sessionStorage])")


def test_an_expired_token_is_called_expired(site, open_console, monkeypatch):
    page = open_console("memory")
    expect(page.get_by_text("No robot has a memory")).to_be_visible()
    # Both clocks move on at once, with no request between the two.
    with site.stopped():
        page.clock.set_system_time(time.time() + 7200)
        state = Token.state
        monkeypatch.setattr(Token, "state", lambda token, ns: state(token, ns + 7200 * 10**9))
    expect(form(page)).to_contain_text("Your token has expired")


def test_a_tab_keeps_its_token_when_another_tab_opens_another_link(site, profile):
    ada = site.secret(name="ada")
    first = new_tab(profile, f"{site.url}/#token={ada}")
    expect(first.get_by_role("banner")).to_contain_text("ada")
    second = new_tab(profile, f"{site.url}/#token={site.secret(Role.READ, name='bob')}")
    expect(second.get_by_role("banner")).to_contain_text("bob · read-only")
    first.get_by_role("link", name="Health").click()
    for reloaded in (False, True):
        if reloaded:
            first.reload()
        with first.expect_response(re.compile("flush")) as flushed:
            first.get_by_role("button", name="Checkpoint now").click()
        assert flushed.value.request.headers["authorization"] == f"Bearer {ada}"
        assert flushed.value.status == 204
        expect(first.get_by_role("banner")).to_contain_text("ada")


def test_a_restart_is_explained_and_the_new_link_keeps_the_view(site, profile, fleet):
    page = new_tab(profile, site.link)
    drawn_map(page)
    page.goto(f"{site.url}/#/{VIEW}&track=tug&pick=tug")
    for in_new_tab in (False, True):
        expect(page.get_by_role("region", name="Position")).to_contain_text("30.000, 20.000")
        with site.stopped():
            pass
        expect(form(page)).to_contain_text("the server is restarted")
        expect(form(page)).not_to_contain_text("revoked")
        opened = profile.new_page() if in_new_tab else page
        opened.goto(site.link)
        for tab in (opened, page):
            expect(tab.get_by_role("region", name="Position")).to_contain_text("30.000, 20.000")
            assert "tsk_" not in tab.url


def test_what_is_opened_during_an_outage_loads_when_it_ends(site, profile, open_console, fleet):
    publish(site)
    tracks = open_console(VIEW)
    memory, health = (new_tab(profile, f"{site.url}/#/{VIEW}") for _ in range(2))
    for page in (tracks, memory, health):
        drawn_map(page)
    with site.stopped():
        tracks.get_by_role("button", name="tug").click()
        tracks.get_by_role("button", name="Visits").click()
        tracks.get_by_label("Box").fill("10, -5, 20, 5")
        tracks.keyboard.press("Enter")
        memory.get_by_role("link", name="Memory").click()
        health.get_by_role("link", name="Health").click()
        for page in (tracks, memory, health):
            expect(outage(page)).to_be_visible()
            expect(page.get_by_text("Trying again").first).to_be_visible()
    expect(tracks.get_by_role("region", name="Position")).to_contain_text("verified")
    expect(tracks.get_by_role("region", name="Visits")).to_contain_text("1 visit by 1 track")
    expect(memory.get_by_role("main")).to_contain_text("Grip gently")
    expect(health.get_by_text("Healthy")).to_be_visible()
    for page in (tracks, memory, health):
        expect(outage(page)).to_have_count(0)


def test_a_hung_server_is_not_called_healthy(site, open_console, monkeypatch):
    page = open_console("health")
    expect(page.get_by_text("Healthy")).to_be_visible()
    moving, check = threading.Event(), Tokens.check
    # Every request passes this on the event loop, so the port stays open and nothing answers.
    monkeypatch.setattr(Tokens, "check", lambda *given: moving.wait() and check(*given))
    try:
        expect(outage(page)).to_be_visible()
        expect(page.get_by_text("Unknown")).to_be_visible()
        expect(page.get_by_text("Healthy")).to_have_count(0)
    finally:
        moving.set()
    expect(page.get_by_text("Healthy")).to_be_visible()


def test_a_read_is_sent_again_and_a_write_is_not(site, open_console, fleet):
    page = open_console("health")
    page.route("**/v1/verify*", lambda route: route.abort(), times=1)
    page.get_by_role("button", name="Verify").click()
    expect(page.get_by_text("Passed")).to_be_visible()

    site.client().post("/v1/observations", json={"track": "a", "t": START_S, "x": 0, "y": 0})
    page.route("**/v1/flush*", lambda route: route.abort(), times=1)
    page.get_by_role("button", name="Checkpoint now").click()
    expect(page.get_by_text("may or may not have been done")).to_be_visible()
    assert site.store.status().lag == 1


def test_the_bar_names_the_store_and_its_whole_path_only_to_an_operator(site, open_console):
    page = open_console()
    expect(page.get_by_role("banner")).to_contain_text(str(site.folder))
    assert site.client(Role.READ).get("/v1/session").json()["store"] == site.folder.name

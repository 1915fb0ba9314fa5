import pytest
from playwright.sync_api import expect

from replay.bench.browser import chromium, find_chromium
from tests.support.web import Site, walk

expect.set_options(timeout=30_000)


# For a module only: while Playwright is open, no other test in the process can run an event loop.
@pytest.fixture(scope="module")
def browser():
    if not find_chromium():
        pytest.skip("no Chromium on the PATH")
    with chromium() as opened:
        yield opened


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path) as running:
        yield running


@pytest.fixture
def fleet(site):
    """The cart is unobserved from 60 s to 80 s."""
    site.store.write(walk("cart", [*range(61), *range(80, 101)]) + walk("tug", range(101), y=20))
    site.store.flush()


@pytest.fixture
def profile(browser, site):
    """A browser in which a script error, policy violation or foreign request fails the test."""
    context = browser.new_context(
        viewport={"width": 1280, "height": 800}, timezone_id="Europe/Berlin"
    )
    faults = []

    def note_message(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    def note_request(request):
        if not request.url.startswith((site.url, "blob:")):
            faults.append(request.url)

    context.on("weberror", lambda failure: faults.append(failure.error.stack))
    context.on("console", note_message)
    context.on("request", note_request)
    yield context
    context.close()
    assert faults == []


@pytest.fixture
def open_console(profile, site):
    """Opens `view`, and signs in with a new token: by default an operator's."""

    def opened(view="", *roles, **token):
        page = profile.new_page()
        page.goto(f"{site.url}/#/{view}")
        page.get_by_label("Token").fill(site.secret(*roles, **token))
        page.keyboard.press("Enter")
        expect(page.get_by_role("button", name="Sign out")).to_be_visible()
        return page

    return opened

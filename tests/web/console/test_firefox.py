import shutil

import pytest

from tests.support.console import VIEW
from tests.support.firefox import firefox
from tests.support.memory import CELL, note
from tests.support.web import START_S


def test_sign_in_a_receipt_and_a_decision_work_in_firefox(site, fleet, tmp_path_factory):
    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("no Firefox on the PATH")
    site.store.memory("arm").exploration(CELL).submit(note("a", title="Grip gently"))
    (receipt,) = site.store.where("cart", START_S + 30.0).receipts
    with firefox(program, tmp_path_factory.mktemp("firefox")) as page:
        page.open(f"{site.url}/#/{VIEW}")
        page.click("dialog input")
        page.type(site.secret(name="ada"))
        page.click("dialog button", "Sign in")
        page.find("header", "ada")

        page.click("[role=application][aria-busy=false]")
        page.find("[aria-label=Receipt]", receipt.id)
        page.find("[aria-label=Receipt]", "verified")

        page.click("nav a", "Inbox")
        page.find("h1", "Grip gently")
        page.click("button", "Approve")
        page.find("main", "No drafts are waiting")
        assert (page.name, page.errors) == ("firefox", [])
    assert [each.title for each in site.store.memory("arm").notes()] == ["Grip gently"]

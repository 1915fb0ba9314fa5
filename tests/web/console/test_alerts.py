import re

import pytest
from playwright.sync_api import expect

from pipeline import Observation
from pipeline.keys.tokens import Role
from tests.support.console import VIEW, until
from tests.support.kafka import eventually
from tests.support.watching import Receiver
from tests.support.web import START_S, walk

PERIOD = f"{VIEW}&from=2023-11-14T22:13:20Z&to=2023-11-14T22:15:00Z"
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def pit(site):
    site.store.zones.add("pit", box=(40, -1, 60, 1))


def rows(page, name="Alerts"):
    return page.get_by_role("list", name=name, exact=True).get_by_role("button")


def is_marked(page, second):
    """Whether the timeline of PERIOD is red at that second."""
    red, green = page.locator(".timeline canvas").evaluate(
        """(canvas, share) => [...canvas.getContext("2d")
          .getImageData(canvas.width * share, canvas.height - 20, 1, 1).data]""",
        second / 100,
    )[:2]
    return red > green + 80


def stating(track, second, x=None, **state):
    y = None if x is None else x / 2
    return Observation(track=track, t_ns=(START_S + second) * 10**9, x=x, y=y, state=state)


def test_an_alert_comes_ends_leads_to_its_receipt_and_is_forgotten(site, open_console, pit):
    site.store.write(walk("tug", range(101), y=20))
    page = open_console(PERIOD)
    panel = page.get_by_role("region", name="Alerts")
    expect(panel).to_contain_text("No rule is set")
    expect(panel).not_to_contain_text("No alerts")
    site.store.rules.add("in-pit", enters="pit")
    site.store.write(walk("cart", range(51)))
    expect(rows(page)).to_have_text([re.compile("in-pit · cart.*22:14:00.*still open")])
    until(page, lambda: is_marked(page, 80))
    site.store.write(walk("cart", range(51, 101)))
    expect(rows(page)).to_contain_text(["20 s"])
    until(page, lambda: [is_marked(page, s) for s in (30, 50, 80)] == [False, True, False])

    rows(page).click()
    expect(page.get_by_label("Time (UTC)")).to_have_value(re.compile("22:14:00"))
    expect(page).to_have_url(re.compile("track=cart"))
    position = page.get_by_role("region", name="Position")
    expect(position).to_contain_text("The alert in-pit starts here")
    site.store.flush()
    expect(position).to_contain_text(site.store.alerts()[0].receipts[0])

    site.store.forget("cart")
    expect(panel).to_contain_text("No alerts from")
    expect(rows(page)).to_have_count(0)
    until(page, lambda: not is_marked(page, 50))


def test_a_long_list_says_it_is_cut_and_a_narrow_token_sees_only_its_own(site, open_console):
    site.store.rules.add("jammed", state="errors=jam")
    flips = [stating("theirs", s, s, errors="" if s % 2 else "jam") for s in range(420)]
    site.store.write([*flips, stating("ours", 7, errors="jam"), *walk("ours-too", range(9))])
    eventually(lambda: len(site.store.alerts()) == 211)
    page = open_console(PERIOD, Role.READ)
    panel = page.get_by_role("region", name="Alerts")
    expect(rows(page)).to_have_count(52)
    expect(rows(page, "Later alerts")).to_have_count(5)
    expect(panel).to_contain_text("only the latest 5")
    page.get_by_role("button", name="Show all time").click()
    expect(rows(page)).to_have_count(200)
    expect(panel).to_contain_text("Only the latest 200")
    expect(page.get_by_role("button", name="Rules")).to_have_count(0)

    page.get_by_role("button", name="Sign out").click()
    page.close()
    page = open_console(PERIOD, Role.OPERATE, tracks=["ours*"])
    expect(rows(page)).to_have_text([re.compile("jammed · ours.*Value: jam")])
    expect(page.locator("body")).not_to_contain_text("theirs")
    expect(page.get_by_role("button", name="Rules")).to_have_count(0)
    site.store.flush()
    rows(page).click()  # this track has state and no position
    expect(page.get_by_role("region", name="State")).to_contain_text("jam")
    (alert,) = site.store.alerts(track="ours")
    expect(page.get_by_role("region", name="Receipt")).to_contain_text(alert.receipts[0])


def test_an_operator_tries_adds_replaces_and_removes_a_rule(site, open_console, fleet, pit):
    page = open_console(PERIOD)
    page.get_by_role("button", name="Rules").click()
    dialog = page.get_by_role("dialog", name="Rules")
    dialog.get_by_label("Zone", exact=True).select_option("pit")
    dialog.get_by_role("button", name="Try on the period shown").click()
    expect(rows(page, "Alerts of the trial")).to_contain_text(["cart"])
    assert not list(site.store.rules) and not site.store.alerts()
    dialog.get_by_label("Name", exact=True).fill("watch")
    add = dialog.get_by_role("button", name="Add rule")
    add.click()
    listed = dialog.get_by_role("list", name="Rules")
    expect(listed).to_contain_text("Enters pit, for all tracks")
    listed.get_by_role("button", name="Try").click()
    expect(dialog).to_contain_text("“watch” would have raised 1 alert")

    dialog.get_by_label("Condition").select_option("Still for")
    dialog.get_by_label("Duration").fill("soon")
    add.click()
    expect(dialog.locator(".problem")).to_contain_text("soon")
    dialog.get_by_label("Duration").fill("2m")
    dialog.get_by_label("Tracks").fill("c*\n tug \n")
    question = page.get_by_role("dialog", name="Replace the rule “watch”?")
    add.click()
    question.get_by_role("button", name="Cancel").click()
    expect(add).to_be_enabled()
    assert [rule.enters for rule in site.store.rules] == ["pit"]
    add.click()
    question.get_by_role("button", name="Replace").click()
    expect(listed).to_contain_text("Still for 120 s, for c*, tug")

    listed.get_by_role("button", name="Remove").click()
    page.get_by_role("dialog", name="Remove the rule").get_by_role("button", name="Remove").click()
    expect(dialog).to_contain_text("No rule is set")
    assert not list(site.store.rules)


def test_the_inspector_shows_motion_zones_and_state_as_text(site, open_console):
    site.store.zones.add("yard", box=(0, 0, 99, 99))
    state = {"order": MARKUP, "paused": False, "battery": 0}
    site.store.write([stating("cart", s, 2.0 * s, **state) for s in range(40)])
    position = open_console(f"{VIEW}&pick=cart").get_by_role("region", name="Position")
    for text in ("Speed2.24 m/s", "Heading27°", "Zonesyard", MARKUP, "pausedfalse", "battery0"):
        expect(position).to_contain_text(text)
    expect(position).to_contain_text("The bound doesn't cover speed, heading, zones or state.")
    expect(position.locator("img")).to_have_count(0)


def test_health_shows_what_waits_for_each_webhook_and_why(site, open_console, pit):
    with Receiver() as good, Receiver(500) as bad:
        with site.stopped(), (site.folder / "trackseal.toml").open("a") as settings:
            settings.write(good.setting("chat") + bad.setting("pager"))
        site.store.rules.add("in-pit", enters="pit")
        site.store.write(walk("cart", range(101)))
        card = open_console("health").get_by_role("region", name="Webhooks")
        expect(card.locator("tbody tr")).to_have_text(
            ["chatnonenone", re.compile(r"pager\d+Failing it answered 500, since \d{4}")]
        )

"""A button acts on what is on screen, and says what it will do."""

import re
import time
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from pipeline.events.drafts import Draft
from pipeline.keys.keyring import new_key
from pipeline.review.client import MemoryClient
from tests.support.inbox import publish, published, reviewing, submit
from tests.support.memory import AUDIT, BODY, CELL, RECIPE, note
from tests.support.web import Site


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def edit(page, old, new):
    button(page, "Edit").click()
    editor = page.get_by_label("Edited draft")
    editor.fill(editor.input_value().replace(old, new))


def promises(page, name, result):
    expect(button(page, name)).to_have_accessible_description(re.compile(result))
    expect(page.locator(".result").filter(has_text=re.compile(result)).first).to_be_visible()


def test_approving_a_selection_publishes_the_edit_on_screen(site, open_console):
    submit(site, "a", "Grip with 500 N.")
    submit(site, "b")
    page = open_console("inbox")
    edit(page, "500 N", "5 N")
    page.get_by_label("Select all of arm").check()
    promises(page, "Approve 2", "2 drafts will be published; 1 with your edit")
    button(page, "Approve 2").click()
    expect(page.get_by_text("No drafts are waiting")).to_be_visible()
    assert published(site) == {"global/a.md": "Grip with 5 N.", "global/b.md": BODY}

    button(page, "Undo").click()
    expect(page.get_by_label("Edited draft")).to_have_value(re.compile("with 5 N"))
    assert published(site) == {}


def test_a_double_click_decides_one_draft_and_its_toast_takes_that_back(site, open_console):
    submit(site, "a")
    arm = site.store.memory("arm")
    arm.exploration(CELL).submit_run(AUDIT, RECIPE)
    page = open_console("inbox")
    promises(page, "Approve", "Publishes the note")
    # The page's clock stands still, so the clicks are 300 ms apart however busy the machine is.
    page.clock.install()
    page.clock.pause_at(time.time() + 600)
    box = button(page, "Approve").bounding_box()
    where = box["x"] + 20, box["y"] + 10
    page.mouse.click(*where)
    expect(button(page, "Solved: publish")).to_be_visible()
    page.clock.run_for(300)
    promises(page, "Solved: publish", "Publishes the audit and recipe")
    page.mouse.click(*where)
    page.keyboard.press("s")
    page.clock.resume()
    expect(button(page, "Solved: publish")).to_be_enabled()
    assert published(site).keys() == {"global/a.md"}

    button(page, "Undo").click()
    reviewing(page, "Title of a")
    assert published(site) == {}
    assert [each.undoes for each in arm.decisions()] == [1, None]


def test_an_edit_shows_its_true_result_and_can_keep_the_evidence(site, open_console):
    arm = site.store.memory("arm")
    arm.approve(*(submit(site, "a", "Open teh hand.", cell) for cell in ("a_s0", "a_s1", "b_s0")))
    submit(site, "a", "Open teh hand.")
    page = open_console("inbox")
    promises(page, "Approve", "stays verified, on 4 cells")
    promises(page, "Replaces", "verified to single-shot")
    edit(page, "teh", "the")
    promises(page, "Publish edit", "verified to single-shot.*evidence of 3 cells is dropped")
    promises(page, "Reword and keep the evidence", "Rewords the note.*stays verified, on 4 cells")
    button(page, "Reword and keep the evidence").click()
    expect(page.get_by_text("No drafts are waiting")).to_be_visible()
    kept = arm.read("a")
    assert (kept.body.strip(), kept.confidence, kept.cells) == ("Open the hand.", "verified", 4)

    arm.settle("agrees", submit(site, "a", "Spread the fingers.", "c_s0"), actor="bob")
    page.goto(f"{site.url}/#/memory?robot=arm&note=global/a.md")
    expect(page.get_by_role("region", name="History").get_by_role("listitem")).to_contain_text(
        ["bob found that a draft agrees", "reworded it and kept the evidence", "approved"]
    )


def test_a_draft_that_leaves_the_list_is_marked_as_decided_at_once(site, open_console):
    draft = submit(site, "a")
    submit(site, "b")
    page = open_console()
    # Stops the preview's own timer, so that only the list can bring the news.
    page.evaluate("""() => {
      const later = setTimeout;
      window.setTimeout = (run, ms) => (ms === 10_000 ? 0 : later(run, ms));
    }""")
    page.get_by_role("link", name="Inbox").click()
    promises(page, "Approve", "Publishes the note")
    site.store.memory("arm").approve(draft, actor="bob")
    expect(page.get_by_role("alert")).to_contain_text("decided or changed meanwhile")


def test_the_last_draft_can_be_scrolled_out_from_under_the_toast(site, open_console):
    for index in range(16):
        submit(site, f"n{index:02}")
    page = open_console("inbox")
    button(page, "Approve").click()
    reviewing(page, "Title of n01")
    drafts = page.get_by_role("complementary", name="Drafts")
    drafts.locator(".scrolls").evaluate("list => list.scrollTo(0, list.scrollHeight)")
    last = drafts.get_by_role("listitem").last.bounding_box()
    assert last["y"] + last["height"] <= page.locator(".toast").bounding_box()["y"]


def test_an_edit_that_cannot_be_published_says_why_before_it_is_sent(site, open_console):
    publish(site, "other")
    publish(site, "a")
    submit(site, "a", cell="b_s0")
    page = open_console("inbox")
    edit(page, "id: a", "id: other")
    promises(page, "Reword and keep the evidence", "global/other.md, another published note")
    expect(button(page, "Reword and keep the evidence")).to_be_disabled()
    page.get_by_label("Edited draft").fill("No front matter")
    promises(page, "Publish edit", "The edit of a.md")
    expect(button(page, "Publish edit")).to_be_disabled()


def test_a_lost_race_keeps_the_selection_and_its_reason_goes_nowhere_else(site, open_console):
    first, *_ = [submit(site, id) for id in "abcde"]
    arm, page = site.store.memory("arm"), open_console("inbox", name="ada")
    for id in "abc":
        page.get_by_label(f"Select Title of {id}").check()
    page.get_by_label("Reason").fill("Only true for mugs")
    arm.approve(first, actor="bob")
    button(page, "Reject 3").click()
    expect(page.get_by_role("alert")).to_contain_text("Someone else got there first: bob")
    expect(page.get_by_text("2 drafts selected")).to_be_visible()
    expect(page.get_by_label("Reason")).to_have_value("Only true for mugs")

    button(page, "Clear").click()
    page.get_by_label("Select Title of d").check()
    expect(page.get_by_label("Reason")).to_have_value("")
    button(page, "Approve 1").click()
    expect(page.get_by_text("1 draft published.")).to_be_visible()
    assert [(each.actor, each.reason) for each in arm.history("d")] == [("ada", "")]


def test_a_refusal_for_one_robot_does_not_deny_what_was_decided_for_another(site, open_console):
    submit(site, "a")
    lost = submit(site, "b", robot="cart")
    page = open_console("inbox")
    for robot in ("arm", "cart"):
        page.get_by_label(f"Select all of {robot}").check()
    site.store.memory("cart").reject(lost, reason="No", actor="bob")
    button(page, "Approve 2").click()
    alert = page.get_by_role("alert")
    expect(alert).to_contain_text(re.compile("For arm: 1 draft published.*For cart:.*by bob"))
    expect(alert).not_to_contain_text("Nothing was decided")
    assert (len(published(site)), len(published(site, "cart"))) == (1, 0)


def test_two_conflicts_cannot_both_replace_a_note_and_one_may_follow_the_other(site, open_console):
    publish(site, "a")
    submit(site, "a", "Use suction.", "b_s0")
    submit(site, "a", cell="c_s0")
    submit(site, "a", "Use a magnet.", "d_s0")
    page = open_console("inbox")
    page.get_by_label("Select all of arm").check()
    promises(page, "Replaces 3", "only the last would be kept")
    expect(button(page, "Replaces 3")).to_be_disabled()
    promises(page, "Contradicts 3", "3 drafts will be recorded as contradicting")

    # The drafts that stay selected must not be stale through the operator's own decision.
    button(page, "Approve 1").click()
    promises(page, "Agrees 2", "2 drafts will be credited.*probable to verified")
    button(page, "Agrees 2").click()
    expect(page.get_by_text("No drafts are waiting")).to_be_visible()
    assert site.store.memory("arm").read("a").cells == 4


def test_not_solved_ends_the_run_and_tells_its_planner_why(site, open_console):
    planner = site.store.memory("arm").exploration(CELL)
    planner.submit_run(AUDIT, RECIPE)
    page = open_console("inbox", name="ada")
    page.get_by_label("Reason").fill("The mug fell")
    button(page, "Not solved").click()
    expect(page.get_by_text("No drafts are waiting")).to_be_visible()
    [told] = planner.drafts()
    assert (told.state, told.reason, told.decided_by) == ("rejected", "The mug fell", "ada")
    assert site.store.memory("arm").review(told.id).solved is False


def test_a_long_inbox_says_how_many_more_are_waiting_and_lists_them(site, open_console):
    drafts = [Draft(robot="arm", cell=f"t_s{n}", name="a.md", note=note()) for n in range(203)]
    site.store._wiring.part(MemoryClient).submit(drafts)
    page = open_console("inbox")
    queue = page.get_by_role("complementary", name="Drafts")
    expect(queue).to_contain_text("200 of 203 drafts")
    expect(page.get_by_role("link", name="Inbox")).to_contain_text("203")
    queue.get_by_text("Show more").click()
    expect(queue.locator("li")).to_have_count(203)
    expect(queue).not_to_contain_text("more")


@pytest.mark.kafka
def test_of_two_operators_who_decide_at_once_on_kafka_one_wins_and_both_are_told(
    browser, broker, namespace, start_worker, tmp_path, monkeypatch
):
    new_key(key := tmp_path / "key.pem")
    monkeypatch.setenv("TRACKSEAL_KEY", str(key))
    start_worker(tmp_path / "worker", "--key", key)
    with ExitStack() as stack:
        sites, pages, held = {}, {}, []
        for name in ("ada", "bob"):
            site = stack.enter_context(Site(tmp_path / name, broker=broker, namespace=namespace))
            sites[name], pages[name] = site, stack.enter_context(browser.new_context()).new_page()
        submit(site, "a")

        def send_together(route):
            held.append(route)
            for each in held if len(held) == 2 else ():
                each.continue_()

        for name, page in pages.items():
            page.goto(f"{sites[name].url}/#token={sites[name].secret(name=name)}")
            page.get_by_role("link", name="Inbox").click()
            page.get_by_label("Reason").fill(f"Says {name}")
            page.route(lambda url: url.endswith("/decisions?") and len(held) < 2, send_together)
        button(pages["ada"], "Approve").click()
        button(pages["bob"], "Reject").click()
        for page in pages.values():
            expect(page.get_by_text(re.compile("No drafts are|got there first"))).to_be_visible()

        [made] = [each for each in site.store.memory("arm").decisions() if not each.refusal]
        winner = pages.pop(made.actor)
        [(loser_name, loser)] = pages.items()
        assert made.reason == f"Says {made.actor}"
        assert all(bool(published(each)) == (made.actor == "ada") for each in sites.values())
        expect(loser.get_by_role("alert")).to_contain_text(f"got there first: {made.actor}")
        expect(loser.get_by_label("Reason")).to_have_value(f"Says {loser_name}")

        button(winner, "Undo").click()
        reviewing(winner, "Title of a")
        assert all(published(each) == {} for each in sites.values())

import re

from playwright.sync_api import expect

from pipeline.keys.tokens import Role
from tests.support.inbox import publish, published, reviewing, submit
from tests.support.memory import AUDIT, BODY, CELL, RECIPE
from tests.support.web import START_S, walk

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"


def test_approving_editing_and_rejecting_by_keyboard_change_the_memory(site, open_console):
    for id in "abc":
        submit(site, id)
    page = open_console("inbox", name="ada")
    reviewing(page, "Title of a")
    page.keyboard.press("a")
    reviewing(page, "Title of b")
    page.keyboard.press("e")
    editor = page.get_by_label("Edited draft")
    editor.fill(editor.input_value().replace(BODY, "## Steps\n- Open **wide**\n- Go `slow`"))
    page.keyboard.press("Control+Enter")
    reviewing(page, "Title of c")
    page.keyboard.press("r")
    page.keyboard.type("Only true for mugs")
    page.keyboard.press("Enter")
    expect(page.get_by_text("No drafts are waiting")).to_be_visible()
    assert published(site).keys() == {"global/a.md", "global/b.md"}

    page.get_by_role("link", name="Memory").first.click()
    expect(page.get_by_role("region", name="Note")).to_contain_text("Only true for mugs")
    notes = page.get_by_role("region", name="Global").get_by_role("button")
    expect(notes).to_have_text([re.compile("Title of a"), re.compile("Title of b")])
    notes.last.click()
    expect(page.get_by_role("heading", name="Steps")).to_be_visible()
    expect(page.locator("li > strong")).to_have_text("wide")
    expect(page.get_by_role("region", name="History")).to_contain_text("ada edited")


def test_a_second_tab_is_told_of_its_own_decision_and_keeps_what_it_typed(
    site, open_console, profile
):
    submit(site, "a")
    first, second = open_console("inbox", name="ada"), profile.new_page()
    second.goto(f"{site.url}/#/inbox")
    second.get_by_role("button", name="Edit").click()
    editor = second.get_by_label("Edited draft")
    edited = editor.input_value().replace(BODY, "My careful wording.")
    editor.fill(edited)
    second.get_by_label("Reason").fill("Clearer")
    first.get_by_role("button", name="Approve").click()
    expect(first.get_by_text("No drafts are waiting")).to_be_visible()

    second.get_by_role("button", name="Publish edit").click()
    expect(second.get_by_role("alert")).to_contain_text(re.compile("of your own.*by ada"))
    expect(second.get_by_role("alert")).not_to_contain_text("Someone else")
    for _ in range(2):
        expect(editor).to_have_value(edited)
        expect(second.get_by_label("Reason")).to_have_value("Clearer")
        expect(second.get_by_role("button", name="Publish edit")).to_have_count(0)
        second.reload()
    assert published(site) == {"global/a.md": BODY}


def test_a_note_that_changed_under_the_review_is_shown_again_before_it_is_replaced(
    site, open_console
):
    publish(site, "a")
    submit(site, "a", "Open the gripper a little, then come down slowly.", "10_task_t2_s1")
    page = open_console("inbox")
    expect(page.locator("del")).to_have_text(["wide"])
    expect(page.locator("ins")).to_have_text(["a little"])
    other = submit(site, "a", "Use the suction cup.", "10_task_t2_s2")
    site.store.memory("arm").settle("replaces", other)

    page.get_by_role("button", name="Replaces").click()
    expect(page.get_by_role("alert")).to_contain_text("has changed since you saw it")
    expect(page.get_by_role("region", name="Published, revision 2")).to_contain_text("suction")
    page.get_by_role("button", name="Replaces").click()
    expect(page.get_by_text("No drafts are waiting")).to_be_visible()
    assert "a little" in published(site)["global/a.md"]


def test_thirty_drafts_of_two_robots_are_approved_at_once(site, open_console):
    for number in range(30):
        submit(site, f"n{number}", robot="arm" if number % 2 else "cart")
    page = open_console("inbox")
    for robot in ("arm", "cart"):
        page.get_by_label(f"Select all of {robot}").check()
    page.get_by_role("button", name="Approve 30").click()
    expect(page.get_by_text("30 drafts published")).to_be_visible()
    assert len(published(site)) == len(published(site, "cart")) == 15


def test_a_verdict_publishes_a_run(site, open_console):
    site.store.memory("arm").exploration(CELL).submit_run(AUDIT, RECIPE)
    page = open_console("inbox")
    expect(page.get_by_text('"action": "release"')).to_be_visible()
    page.get_by_role("button", name="Solved: publish").click()
    expect(page.get_by_text("No drafts are waiting")).to_be_visible()
    assert f"task-specific/{CELL}_recipe.jsonl" in published(site)


def test_a_cited_track_has_a_map_a_verdict_and_a_link(site, open_console):
    site.store.write(walk("cart", range(100)))
    site.store.flush()
    period = START_S + 10.0, START_S + 40.0
    submit(site, "a", tracks=[("cart", *period), ("ghost", *period)])
    page = open_console("inbox")
    expect(page.get_by_role("img", name="The path of cart")).to_be_visible()
    expect(page.get_by_role("figure")).to_contain_text(["verified", "no data"])
    page.get_by_role("link", name="cart").click()
    expect(page.get_by_role("region", name="Position")).to_contain_text("40.000, 0.000")


def test_markup_in_a_draft_stays_text_in_the_inbox_and_the_memory(site, open_console):
    body = f"{MARKUP} [go](javascript:alert(3)) ![x](https://other.example/x.png) \u202eevil"
    submit(site, "a", body, title=MARKUP)
    page = open_console("inbox")
    shown = body.replace("\u202e", "\\u{202e}")
    expect(page.get_by_role("region", name="Draft")).to_contain_text(shown)
    assert page.locator("main :is(img, script)").count() == 0
    page.get_by_label("Reason").fill(MARKUP)
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_text("No drafts are waiting")).to_be_visible()
    page.goto(f"{site.url}/#/memory?robot=arm&note=global/a.md")
    reviewing(page, MARKUP)
    expect(page.locator(".prose")).to_have_text(shown)
    expect(page.get_by_role("region", name="History")).to_contain_text(MARKUP)
    assert page.locator("main :is(img, script, a)").count() == 0


def test_a_retracted_note_leaves_the_memory_and_keeps_its_history(site, open_console):
    publish(site, "a")
    page = open_console("memory?robot=arm&note=global/a.md", name="ada")
    page.get_by_label("Reason for retracting").fill("The gripper was changed")
    page.get_by_role("button", name="Retract").click()
    page.get_by_role("dialog").get_by_role("button", name="Retract").click()
    history = page.get_by_role("region", name="History").get_by_role("listitem")
    expect(history).to_contain_text([re.compile("ada retracted.*gripper was"), "bob approved"])
    expect(page.get_by_role("region", name="Global")).to_contain_text("Nothing published")
    assert published(site) == {}


def test_a_read_only_token_is_offered_nothing_that_it_cannot_do(site, open_console, profile):
    site.store.write(walk("cart", range(100)))
    publish(site, "a")
    refused = []
    profile.on("response", lambda reply: reply.status >= 400 and refused.append(reply.url))
    page = open_console("", Role.READ)
    views = {
        "tracks?box=10,-5,20,5": "1 visit by 1 track",
        "memory?robot=arm&note=global/a.md": "Applies when",
        "health": "Receipt coverage",
        "inbox": "The inbox is for operators",
    }
    for view, text in views.items():
        page.goto(f"{site.url}/#/{view}")
        expect(page.get_by_text(text).first).to_be_visible()
        writing = re.compile("Save|Remove|Retract|Checkpoint|Approve|Reject")
        assert page.get_by_role("button", name=writing).count() == 0
    assert page.get_by_role("link", name="Inbox").count() == 0
    assert refused == []

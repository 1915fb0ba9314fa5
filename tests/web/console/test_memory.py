"""Reading, finding and retracting notes, and losing the right or the way to."""

import re

from playwright.sync_api import expect

from pipeline.keys.tokens import Role
from tests.support.inbox import publish, published, reviewing, submit
from tests.support.memory import AUDIT, CELL, RECIPE, note, write_files

INDEX = """\
# Field guide

| Object | `carry_z` | Advice |
|---|---:|---|
| Can | `0.22` | Either \\| or, *gently* |

- Related: [[grip]], but not [[0.1, 0.2]] or snake_case_names.

  1. First
  2. Second

- [Grip **firmly**](global/grip.md) - from [the maker](https://other.example/grip.md)
"""


def listed(page):
    return page.get_by_role("complementary", name="Notes").get_by_role("listitem")


def retract(page):
    page.get_by_role("button", name="Retract", exact=True).click()
    dialog = page.get_by_role("dialog")
    question = dialog.inner_text()
    dialog.get_by_role("button", name="Retract").click()
    return question


def test_recent_decisions_do_not_call_a_published_note_held(site, open_console):
    drafts = submit(site, "a"), submit(site, "a", "Use suction.", "b_s0")
    site.store.memory("arm").approve(*drafts)
    decision = open_console("memory").locator(".history > li")
    expect(decision.locator(".badge")).to_have_text(["published"])
    expect(decision).to_contain_text("A draft from b_s0 for global/a.md was left in the inbox")


def test_a_refused_retraction_keeps_its_reason_and_can_be_tried_again(site, open_console):
    publish(site, "a")
    page = open_console("memory?robot=arm&note=global/a.md")
    page.get_by_label("Reason for retracting").fill("The gripper was changed")
    page.get_by_role("button", name="Retract").click()
    site.store.memory("arm").approve(submit(site, "a", cell="b_s0"))
    page.get_by_role("dialog").get_by_role("button", name="Retract").click()
    expect(page.get_by_role("alert")).to_contain_text("has changed since you saw it")
    expect(page.locator("article > header")).to_contain_text("revision 2")
    retract(page)
    expect(page.locator(".callout")).to_contain_text("reads it: The gripper was changed")
    assert published(site) == {}


def test_retracting_a_recipe_says_that_its_audit_goes_too_and_can_be_undone(site, open_console):
    arm = site.store.memory("arm")
    run = arm.exploration(CELL).submit_run(AUDIT, RECIPE).id
    arm.verdict(CELL, solved=True)
    arm.approve(run)
    before = published(site)
    page = open_console(f"memory?robot=arm&note=task-specific/{CELL}_recipe.jsonl")
    page.get_by_label("Reason for retracting").fill("Luck")
    assert f"task-specific/{CELL}.json and" in retract(page)
    expect(page.get_by_role("region", name="Retracted").get_by_role("listitem")).to_have_count(2)
    page.get_by_role("button", name="Undo").click()
    expect(page.get_by_role("region", name="History")).to_contain_text("took a decision back")
    assert published(site) == before


def test_retracted_and_contradicted_notes_are_marked_and_found(site, open_console):
    arm = site.store.memory("arm")
    for id, body in {"a": "Unclamp slowly.", "b": "Reclamp twice.", "c": "Wait."}.items():
        publish(site, id, body)
    arm.retract("a", reason="Wrong")
    arm.settle("contradicts", submit(site, "b", "Never.", "b_s0"))
    page = open_console("memory")
    doubted = [re.compile("Title of b.*contradicted"), re.compile("Title of a.*retracted")]
    expect(listed(page)).to_have_count(3)
    page.get_by_label("Search notes").fill("clam")
    expect(listed(page)).to_have_text(doubted)
    page.get_by_label("Search notes").fill("")
    for label, row in zip(("Contradicted", "Retracted"), doubted, strict=True):
        page.get_by_label("Show").select_option(label)
        expect(listed(page)).to_have_text([row])
    listed(page).click()
    expect(page.get_by_role("region", name="Note")).to_contain_text("Unclamp slowly.")


def test_an_index_is_readable_its_links_open_notes_and_back_returns(site, open_console, tmp_path):
    files = {"MEMORY.md": INDEX, "global/grip.md": note("grip", title="Grip")}
    files |= {"task_card/mug/card.md": "# Mug card", "flash/mug/plan.json": '{"steps": 3}'}
    files["global/deep.md"] = f"# Deep\n{'>' * 500} Still here"
    site.store.memory("arm").import_folder(write_files(tmp_path / "corpus", files))
    page = open_console("health")
    page.get_by_role("link", name="Memory").click()
    listed(page).filter(has_text="Field guide").click()
    prose = page.locator(".prose").filter(has_text="Related")
    expect(prose.get_by_role("cell")).to_have_text(["Can", "0.22", "Either | or, gently"])
    expect(prose.locator("ul ol > li")).to_have_text(["First", "Second"])
    expect(prose).to_contain_text("[[0.1, 0.2]] or snake_case_names")
    expect(prose).to_contain_text("[the maker](https://other.example/grip.md)")
    assert prose.get_by_role("link").all_inner_texts()[:2] == ["grip", "Grip firmly"]
    for name in ("grip", "Grip firmly"):
        prose.get_by_role("link", name=name, exact=True).first.click()
        reviewing(page, "Grip")
        page.go_back()
        reviewing(page, "Field guide")

    page.get_by_role("region", name="Task cards").get_by_role("button").click()
    reviewing(page, "Mug card")
    page.get_by_role("region", name="Flash plans").get_by_role("button").click()
    expect(page.locator("section.text")).to_contain_text('{"steps": 3}')
    listed(page).filter(has_text="Deep").click()
    expect(page.locator(".card > pre")).to_contain_text("Still here")
    for title in ("plan", "Mug card", "Field guide", "Recent decisions for arm"):
        page.go_back()
        reviewing(page, title)


def test_memory_keeps_nothing_of_a_token_that_was_revoked_or_signed_out(site, open_console):
    publish(site, "secret")
    site.store.memory("cart").approve(submit(site, "plain", robot="cart"))
    page = open_console("memory?robot=arm&note=global/secret.md", name="wide")
    reviewing(page, "Title of secret")
    site.tokens.revoke("wide")
    expect(page.get_by_role("dialog")).to_contain_text("was revoked")
    assert "secret" not in page.content()
    page.get_by_label("Token").fill(site.secret(Role.READ, robots=["cart"]))
    page.keyboard.press("Enter")
    expect(listed(page)).to_have_text([re.compile("Title of plain")])
    assert "secret" not in page.content()

    other_tab = page.context.new_page()
    other_tab.goto(site.url)
    other_tab.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("dialog", name="Sign in")).to_be_visible()
    assert "Title of" not in page.content()


def test_memory_notices_a_dead_server_and_catches_up_when_it_is_back(site, open_console):
    publish(site, "a")
    publish(site, "b")
    page = open_console("memory?robot=arm&note=global/a.md")
    reviewing(page, "Title of a")
    expect(listed(page)).to_have_count(2)
    page.route("**/v1/**", lambda route: route.abort())
    listed(page).last.click()
    expect(page.get_by_role("alert")).to_contain_text("The server doesn't answer")
    expect(page.get_by_role("button", name="Retract")).to_be_hidden()
    publish(site, "c")
    page.unroute("**/v1/**")
    reviewing(page, "Title of b")
    expect(listed(page)).to_have_count(3)


def test_a_note_that_failed_runs_verified_says_so_in_the_list_the_page_and_the_inbox(
    site, open_console
):
    libero = site.store.memory("libero")
    for cell in ("a_s0", "a_s1", "b_s0"):
        libero.exploration(cell).submit(note())
        libero.end_cell(cell, solved=False)
    libero.exploration("c_s0").submit(note())
    libero.exploration("c_s0").report(solved=False)
    page = open_console("memory?robot=libero&note=global/open-wide.md")
    expect(listed(page).locator(".badge")).to_have_text(["verified", "0 solved, 3 failed"])
    expect(page.get_by_role("article")).to_contain_text("Runs that sent it: 0 solved, 3 failed.")
    page.get_by_role("link", name="Inbox").click()
    expect(page.get_by_role("article")).to_contain_text(
        "This cell's run failed, its planner says. The published note is verified. Runs that sent"
    )

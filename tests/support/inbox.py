"""Drafts and notes on a `Site`, for the tests of the Inbox and Memory pages."""

from playwright.sync_api import expect

from tests.support.memory import BODY, CELL, note


def submit(site, id, body=BODY, cell=CELL, robot="arm", tracks=(), **changes):
    text = note(id, body, cell, **{"title": f"Title of {id}", **changes})
    return site.store.memory(robot).exploration(cell).submit(text, tracks=tracks).id


def publish(site, id, body=BODY, **changes):
    site.store.memory("arm").approve(submit(site, id, body, **changes), actor="bob")


def published(site, robot="arm"):
    return {each.path: each.body.strip() for each in site.store.memory(robot).notes(text=True)}


def reviewing(page, title):
    expect(page.get_by_role("heading", level=1)).to_have_text(title)

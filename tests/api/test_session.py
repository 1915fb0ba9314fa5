"""The access rules, with no shell in front of them."""

import pytest

from pipeline import AccessError, NotFoundError, Store
from pipeline.keys.tokens import Role
from tests.support.memory import CELL, note
from tests.support.web import START_S, session, walk

OPENS = {
    Role.INGEST: {"ingesting"},
    Role.READ: {"reading", "reading_notes"},
    Role.EXPLORE: {"exploring", "exploring_own_cell", "reading_notes"},
    Role.OPERATE: {"ingesting", "reading", "reading_notes", "exploring", "operating"},
}
PLANNER = {"robots": ["arm"], "cell": CELL}


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path) as opened:
        opened.write(walk("ours/1", range(5)) + walk("theirs", range(5)))
        yield opened


@pytest.mark.parametrize("role", list(Role))
def test_a_role_opens_its_own_access_and_no_other(store, role):
    opened = session(store, role, **(PLANNER if role is Role.EXPLORE else {}))
    ways = {name for name in dir(opened) if name[0] != "_"} - {"token", "store_name"}
    assert ways == set().union(*OPENS.values())
    for name in OPENS[role]:
        assert getattr(opened, name)()
    for name in ways - OPENS[role]:
        needed = "for one cell" if name == "exploring_own_cell" else "with the role"
        with pytest.raises(AccessError, match=f"needs a token {needed}"):
            getattr(opened, name)()


def test_a_narrow_token_reads_and_changes_only_its_tracks(store):
    narrow = session(store, tracks=["ours/*"])
    reader, operator = narrow.reading(), narrow.operating()
    assert [track.track for track in reader.tracks()] == ["ours/1"]
    with pytest.raises(NotFoundError):
        reader.where("theirs", float(START_S))
    for refused in (
        reader.whole_status,
        operator.zones,
        lambda: operator.import_zones({}, None),
        lambda: operator.prune(0, False),
        lambda: operator.forget("theirs", None, None, False),
    ):
        with pytest.raises(AccessError):
            refused()
    assert operator.forget("ours/1", None, None, False).observations == 5
    assert [track.track for track in store.tracks()] == ["theirs"]


def test_a_planner_reaches_one_cell_and_no_past(store):
    planner = session(store, Role.EXPLORE, **PLANNER)
    inbox, notes = planner.exploring().cell("arm", CELL), planner.reading_notes()
    store.memory("arm").approve(inbox.submit(note()).id)
    assert len(notes.notes("arm", None, None)) == 1
    assert not hasattr(inbox, "notes")
    for refused in (
        lambda: planner.exploring().cell("arm", "other_s0"),
        lambda: planner.exploring().cell("leg", CELL),
        lambda: notes.notes("leg", None, None),
        lambda: notes.read("arm", "open-wide", None, 1),
    ):
        with pytest.raises(AccessError):
            refused()


def test_a_decision_is_signed_in_the_tokens_name_and_touches_no_file(store):
    memory = session(store).operating().memory("arm")
    assert memory.verdict(CELL, solved=True, actor="someone else").actor == "ada"
    assert not any(hasattr(memory, name) for name in ("import_folder", "export_folder", "bundle"))

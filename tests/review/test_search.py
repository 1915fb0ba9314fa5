"""Finding notes by part of a word, and finding those that were retracted."""

import pytest

from pipeline import AccessError
from pipeline.keys.tokens import Role
from tests.support.memory import CELL, note
from tests.support.web import session


@pytest.fixture
def notes(arm):
    bodies = {"a": "Shut the clamps.", "b": "Unclamping is slow.", "c": "Die ÜBERGRÖSSE zählt."}
    arm.approve(*(arm.exploration(CELL).submit(note(*each)).id for each in bodies.items()))
    return arm


@pytest.mark.parametrize(
    ("text", "found"),
    [("clamp", "ab"), ("LAMPI", "b"), ("uncl slo", "b"), ("uncl shu", ""), ("grö", "c"), ("%", "")],
)
def test_whole_words_come_before_parts_of_words(notes, text, found):
    assert [each.path for each in notes.search(text)] == [f"global/{id}.md" for id in found]


def test_only_an_operator_who_asks_finds_a_retracted_note(store, notes):
    notes.retract("a", reason="Wrong")
    operator, reader = session(store).reading_notes(), session(store, Role.READ).reading_notes()
    [found] = operator.search("arm", "shut", None, None, 10, True)
    assert (found.title, found.retracted, found.text) == ("Open wide", True, None)
    assert [each.retracted for each in operator.notes("arm", None, None, True)] == [1, 0, 0]
    assert notes.search("shut") == notes.search("hut") == [] and len(notes.notes()) == 2
    with pytest.raises(AccessError):
        reader.search("arm", "shut", None, None, 10, True)
    with pytest.raises(AccessError):
        reader.notes("arm", None, None, True)

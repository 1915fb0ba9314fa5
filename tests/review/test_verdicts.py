"""A verdict belongs to one run of a cell."""

import pytest

from pipeline import InputError
from pipeline.events.decisions import Verdict
from pipeline.review.client import MemoryClient
from tests.support.memory import AUDIT, CELL, RECIPE, note

WORSE = '{"action": "drop"}\n'


def run(memory, recipe=RECIPE):
    return memory.exploration(CELL).submit_run(AUDIT, recipe).id


def published(memory):
    return [each.text for each in memory.notes(text=True) if each.path.endswith("_recipe.jsonl")]


def test_a_second_run_waits_for_a_verdict_of_its_own(arm):
    first = run(arm)
    arm.end_cell(CELL, solved=True)
    arm.verdict(CELL, solved=True)
    arm.approve(first)
    second = arm.review(run(arm, WORSE))
    assert (second.standing, second.solved, second.claimed) == ("awaits_verdict", None, None)
    with pytest.raises(InputError, match="no success verdict"):
        arm.settle("replaces", second)
    assert arm.verdict(CELL, solved=False).verdicts[0].draft == second.id
    assert (arm.review(first).solved, arm.review(second).solved) == (True, False)
    assert published(arm) == [RECIPE]


def test_a_verdict_on_the_run_that_was_seen_is_not_one_on_a_newer_run(arm):
    seen, newer = run(arm), run(arm, WORSE)
    arm.verdict(CELL, solved=True, draft=seen)
    assert arm.approve(newer).results[0].effect == "held"
    with pytest.raises(InputError, match="not an audit and recipe"):
        arm.verdict(CELL, solved=True, draft=arm.exploration(CELL).submit(note()).id)


def test_a_run_that_sent_no_audit_lends_its_verdict_to_no_other(libero):
    libero.end_cell(CELL, solved=True)
    failed = run(libero, WORSE)
    assert libero.review(failed).standing == "awaits_verdict"
    libero.end_cell(CELL, solved=False, auto_merge=False)
    libero.end_cell(CELL, solved=True)
    assert (libero.review(failed).standing, published(libero)) == ("unsolved", [])


def test_a_later_failure_neither_rejects_a_solved_run_nor_marks_its_bundle(libero, tmp_path):
    run(libero)
    libero.end_cell(CELL, solved=True, auto_merge=False)
    libero.end_cell(CELL, solved=False)
    assert published(libero) == [RECIPE]
    assert libero.bundle(tmp_path / "b.zip").unsolved == []


def test_a_stored_verdict_on_the_cell_counts_until_the_cell_gets_another(store, arm):
    client, on_cell = store._wiring.part(MemoryClient), {"cell": CELL, "source": "operator"}
    verdicts = [Verdict(**on_cell, solved=True)]
    client.decide("arm", "ann", verdicts=verdicts, seen={f"verdict/{CELL}": 0})
    assert arm.approve(run(arm)).results[0].effect == "published"
    run(arm, WORSE)
    arm.verdict(CELL, solved=False)
    third = run(arm, WORSE * 2)
    assert arm.review(third).standing == "awaits_verdict"
    with pytest.raises(InputError, match="no success verdict"):
        arm.settle("replaces", third)
    assert client.rebuild().same


@pytest.mark.parametrize("approved", [True, False])
@pytest.mark.parametrize("ended", [True, False])
def test_a_stored_verdict_on_the_cell_is_not_one_on_a_later_run(store, arm, approved, ended):
    client, first = store._wiring.part(MemoryClient), run(arm)
    verdicts = [Verdict(cell=CELL, solved=True, source="operator")]
    client.decide("arm", "ann", verdicts=verdicts, seen={f"verdict/{CELL}": 0})
    if approved:
        arm.approve(first)
    second = run(arm, WORSE)
    if ended:
        arm.end_cell(CELL, solved=False)
    assert (arm.review(first).solved, arm.review(second).standing) == (True, "awaits_verdict")
    assert arm.approve(second).results[0].effect == "held"
    with pytest.raises(InputError, match="no success verdict"):
        arm.settle("replaces", second)
    assert published(arm) == [RECIPE] * approved
    arm.verdict(CELL, solved=True)
    assert arm.review(second).standing == ("revision" if approved else "new")
    assert client.rebuild().same


def test_a_stored_decision_that_used_an_earlier_runs_verdict_folds_as_it_did(
    store, arm, monkeypatch
):
    client, first = store._wiring.part(MemoryClient), run(arm)
    verdicts = [Verdict(cell=CELL, solved=True, source="operator")]
    client.decide("arm", "ann", verdicts=verdicts, seen={f"verdict/{CELL}": 0})
    arm.approve(first)
    monkeypatch.setattr(client, "_unjudged", lambda _: ())
    arm.settle("replaces", run(arm, WORSE))
    assert published(arm) == [WORSE] and client.rebuild().same

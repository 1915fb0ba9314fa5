"""Seeing what a decision would do, and taking one back."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from pipeline import Choice, InputError, NotFoundError, StaleError, VerdictChoice
from pipeline.api.store import Store
from pipeline.review.client import MemoryClient
from pipeline.review.undoing import undo_fields
from tests.support.memory import AUDIT, BODY, CELL, RECIPE, note, read_files, write_files

PATH = "global/open-wide.md"
OTHER = "Keep the gripper nearly shut."


def submit(memory, body=BODY, cell=CELL, **changes):
    return memory.exploration(cell).submit(note(body=body, cell=cell, **changes)).id


def run(memory):
    return memory.exploration(CELL).submit_run(AUDIT, RECIPE).id


def verify(memory):
    memory.approve(*(submit(memory, cell=cell) for cell in ("a_s0", "a_s1", "b_s0")))


def seen(memory):
    """All that operators and planners see, less the revisions."""
    reviews = [each for group in memory.inbox() for each in group.drafts]
    return (
        {each.path: each.text for each in memory.notes(text=True)},
        [replace(each, ref="", revision=0, verdict_revision=0) for each in reviews],
        memory.drafts(),
    )


@pytest.mark.parametrize(
    ("body", "action", "edited", "confidence", "reworded"),
    [
        (BODY, "approve", None, "verified", False),
        (BODY, "edit", f"{BODY}!", "single-shot", True),
        (BODY, "agrees", f"{BODY}!", "verified", True),
        (OTHER, "agrees", None, "verified", False),
        (OTHER, "replaces", None, "single-shot", True),
        (OTHER, "contradicts", None, "verified", False),
    ],
)
def test_a_decision_does_what_its_preview_said_and_can_be_taken_back(
    store, arm, body, action, edited, confidence, reworded
):
    verify(arm)
    choice = Choice(submit(arm, body), action, text=edited and note(body=edited))
    before, decisions = seen(arm), arm.decisions()
    said = arm.preview([choice])
    assert (seen(arm), arm.decisions()) == (before, decisions)
    [change] = said.changes
    assert (change.after.confidence, change.reworded) == (confidence, reworded)

    made = arm.decide([choice])
    assert (made.results, arm.review(choice.draft).published) == (said.results, change.after)
    assert arm.undo(made.number).undoes == made.number
    assert seen(arm) == before
    assert arm.decide([choice]).results == made.results
    assert store._wiring.part(MemoryClient).rebuild().same


def test_the_confidence_promised_for_an_edit_is_that_of_new_words(arm):
    verify(arm)
    review = arm.review(submit(arm))
    arm.edit(review, note(body=f"{BODY}!"))
    assert review.actions["edit"] == arm.read(PATH).confidence == "single-shot"


def test_a_preview_is_refused_as_the_decision_would_be(arm):
    first, second = arm.review(submit(arm)), arm.review(submit(arm, cell="b_s0"))
    arm.approve(first, actor="bo")
    for review, why in ((first, "already published by bo"), (second, "has changed since")):
        with pytest.raises(StaleError, match=why):
            arm.preview([Choice(review.ref, "approve")])


def test_two_drafts_cannot_replace_one_note_at_once(arm):
    arm.approve(submit(arm))
    rivals = [submit(arm, OTHER, "a_s0"), submit(arm, "Use suction.", "b_s0")]
    before = seen(arm)
    with pytest.raises(InputError, match=f"a_s0 and b_s0 both change {PATH}"):
        arm.settle("replaces", *rivals)
    assert seen(arm) == before
    arm.decide([Choice(rivals[0], "replaces"), Choice(rivals[1], "contradicts")])
    assert (arm.read(PATH).body.strip(), arm.read(PATH).contradictions) == (OTHER, 1)


@pytest.mark.parametrize("solved", [True, False])
@pytest.mark.parametrize("earlier", [None, True, False])
def test_taking_back_a_verdict_leaves_the_run_with_the_one_before(arm, earlier, solved):
    draft = run(arm)
    if earlier is not None:
        arm.verdict(CELL, solved=earlier)
    before = seen(arm)
    choice = Choice(draft, "approve" if solved else "reject")
    arm.undo(arm.decide([choice], [VerdictChoice(CELL, solved)], reason="Watched it").number)
    assert seen(arm) == before
    assert arm.approve(draft).results[0].effect == ("published" if earlier else "held")
    arm.verdict(CELL, solved=True, revision=arm.review(draft).verdict_revision)


def test_the_planner_reads_why_its_run_was_not_solved(arm):
    run(arm)
    arm.verdict(CELL, solved=False, reason="The mug fell", actor="ana")
    [told] = arm.exploration(CELL).drafts()
    assert (told.reason, told.decided_by) == ("The mug fell", "ana")


def test_a_publication_that_was_taken_back_is_no_retraction(libero, tmp_path):
    made = libero.approve(submit(libero))
    libero.export_folder(tmp_path / "out")
    libero.undo(made.number)
    libero.export_folder(tmp_path / "out")
    assert PATH not in read_files(tmp_path / "out")
    assert libero.reader(retracted=True).notes() == []
    assert libero.end_cell(CELL, solved=True).results[0].effect == "published"
    assert [(each.action, each.undone_by) for each in libero.history(PATH)] == [
        ("approve", None),
        ("undo", None),
        ("approve", 2),
    ]


def test_a_bundle_credits_no_draft_that_was_taken_back(arm, tmp_path):
    arm.approve(submit(arm))
    arm.undo(arm.approve(submit(arm, cell="b_s0")).number)
    assert arm.bundle(tmp_path / "b.zip").cells == [CELL]


def test_a_retraction_can_be_taken_back_and_a_retracted_note_stays_one(arm):
    arm.approve(submit(arm))
    before = seen(arm)
    arm.undo(arm.retract(PATH, reason="Wrong").number)
    assert seen(arm) == before
    arm.retract(PATH, reason="Wrong after all")
    again = submit(arm, cell="b_s0")
    arm.undo(arm.approve(again).number)
    assert arm.review(again).standing == "retracted"


def test_what_a_later_decision_rests_on_is_not_taken_back(arm):
    published, draft = arm.approve(submit(arm)), run(arm)
    judged = arm.verdict(CELL, solved=True)
    arm.approve(submit(arm, cell="b_s0"), draft, actor="bo")
    before = seen(arm)
    for made in (published, judged):
        with pytest.raises(StaleError, match="decision 3, by bo, rests on it"):
            arm.undo(made.number)
    assert seen(arm) == before


def test_only_an_operators_decision_on_that_robot_is_taken_back(arm, libero):
    submit(libero)
    automatic = libero.end_cell(CELL, solved=True)
    undo = arm.undo(arm.approve(submit(arm)).number)
    with pytest.raises(InputError, match="automatic merge"):
        libero.undo(automatic.number)
    with pytest.raises(InputError, match="takes another back"):
        arm.undo(undo.number)
    for number in (automatic.number, 0, 99, 2**63 - 1):
        with pytest.raises(NotFoundError):
            arm.undo(number)


def test_of_several_undos_at_once_one_counts(store, arm):
    draft, client = submit(arm), store._wiring.part(MemoryClient)
    rejected = arm.reject(draft, reason="No")
    late = undo_fields(client.fresh(), "arm", rejected.number)
    with ThreadPoolExecutor() as pool:
        tries = [pool.submit(arm.undo, rejected.number) for _ in range(4)]
    assert sorted(type(each.exception()) is StaleError for each in tries) == [False, *[True] * 3]
    arm.reject(draft, reason="No, really")
    with pytest.raises(StaleError, match="already taken back"):
        client.decide("arm", "bo", **late)
    assert arm.review(draft).state == "rejected"


def test_an_undo_outlasts_a_restart_and_a_lost_view(tmp_path):
    with Store(tmp_path) as store:
        arm = store.memory("arm")
        old, kept = submit(arm), submit(arm, id="kept")
        made = arm.approve(old, kept)
        submit(arm, OTHER)
        arm.undo(made.number)
        assert submit(arm, id="kept") == kept
        assert [arm.review(each).state for each in (old, kept)] == ["superseded", "pending"]
        before = seen(arm)
    views = list(tmp_path.rglob("memory*.db*"))
    assert views
    for file in views:
        file.unlink()
    with Store(tmp_path) as store:
        arm = store.memory("arm")
        assert seen(arm) == before
        assert arm.approve(kept).results[0].effect == "published"


def test_a_retracted_flash_file_comes_back(arm, tmp_path):
    arm.import_folder(write_files(tmp_path / "in", {"flash/plan.json": "{}", PATH: note()}))
    arm.undo(arm.retract("flash/plan.json", reason="Old").number)
    assert arm.read("flash/plan.json").text == "{}"

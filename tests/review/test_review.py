"""Planners, runners and operators on one store."""

import json
import zipfile

import pytest

from pipeline.api.store import Store
from pipeline.events.errors import AccessError, InputError, LimitError, NotFoundError, StaleError
from pipeline.events.observation import Observation
from pipeline.review.operators import Choice, VerdictChoice
from tests.support.memory import (
    AUDIT,
    BODY,
    CELL,
    FAILED_AUDIT,
    RECIPE,
    alias_bomb,
    family_note,
    fields_of,
    note,
    write_files,
)
from tests.support.web import session

PATH = "global/open-wide.md"
OPPOSITE = "Keep the gripper narrow, and be quick."
PAIR = [f"task-specific/{CELL}.json", f"task-specific/{CELL}_recipe.jsonl"]


def send(memory, cell=CELL, text=None, **fields):
    return memory.exploration(cell).submit(text or note(**{"cell": cell} | fields)).id


def publish(memory, *cells):
    return memory.approve(*(send(memory, cell) for cell in cells))


def effects(decided):
    return [result.effect for result in decided.results]


def paths(notes):
    return [each.path for each in notes]


def standings(memory):
    return [review.standing for group in memory.inbox() for review in group.drafts]


def evidence(memory):
    return fields_of(memory.read(PATH).text)["evidence"]


def test_a_draft_is_read_by_nobody_until_it_is_approved(arm):
    sent = arm.exploration(CELL).submit(note(mine={"kept": [1]}), attempt=3, model="m-1")
    assert (sent.state, sent.path, arm.notes(), arm.search("gripper")) == ("pending", PATH, [], [])
    [group] = arm.inbox()
    assert (group.path, group.drafts[0].attempt, group.drafts[0].model) == (PATH, 3, "m-1")
    assert effects(arm.approve(group.drafts[0], actor="ana")) == ["published"]
    published = arm.evaluation().read("open-wide")
    assert published.body == BODY and fields_of(published.text)["mine"] == {"kept": [1]}
    [mine] = arm.exploration(CELL).drafts()
    assert (mine.state, mine.decided_by, arm.inbox()) == ("published", "ana", [])


def test_only_the_submitting_cell_is_credited_and_confidence_is_computed(arm):
    claimed = {"cells": ["a_s0", "b_s0", "c_s0"], "attempts": 2}
    arm.approve(send(arm, evidence=claimed, confidence="verified"))
    assert (evidence(arm)["cells"], arm.read(PATH).confidence) == ([CELL], "single-shot")
    assert effects(arm.approve(send(arm, evidence=claimed | {"attempts": 9}))) == ["unchanged"]
    assert evidence(arm)["attempts"] == 2 and arm.read(PATH).revision == 1


def test_evidence_adds_up_while_the_first_text_and_fields_stay(arm):
    arm.approve(send(arm, "b_s1", evidence={"cells": ["x"], "attempts": 2, "solved_seeds": [10]}))
    later = {"cells": ["x"], "attempts": 3, "solved_seeds": [2, 10], "failed_seeds": [4]}
    rewrapped = BODY.replace(", ", ",\n")
    arm.approve(send(arm, "a_s0", evidence=later, title="Another title", body=rewrapped))
    assert evidence(arm) == later | {"cells": ["a_s0", "b_s1"], "attempts": 5}
    assert (arm.read(PATH).title, arm.read(PATH).body) == ("Open wide", BODY)


@pytest.mark.parametrize(
    ("meaning", "effect", "body", "cells", "against", "confidence"),
    [
        ("agrees", "credited", BODY, ["a_s0", "a_s1", "b_s0"], None, "verified"),
        ("replaces", "replaced", OPPOSITE, ["b_s0"], None, "single-shot"),
        ("contradicts", "contradicted", BODY, ["a_s0", "a_s1"], ["b_s0"], "probable"),
    ],
)
def test_a_conflict_counts_for_nothing_until_it_is_settled(
    arm, meaning, effect, body, cells, against, confidence
):
    publish(arm, "a_s0", "a_s1")
    before, draft = arm.read(PATH), send(arm, "b_s0", body=OPPOSITE)
    assert effects(arm.approve(draft)) == ["held"] and arm.read(PATH) == before
    review = arm.review(draft)
    assert f"-{BODY}\n+{OPPOSITE}" in review.diff and "approve" not in review.actions
    assert effects(arm.settle(meaning, review)) == [effect]
    assert (evidence(arm)["cells"], evidence(arm).get("contradicted_by")) == (cells, against)
    assert arm.read(PATH).body == body
    assert arm.read(PATH).confidence == confidence == review.actions[meaning]


def test_notes_without_a_body_are_compared_by_their_headings(arm):
    arm.approve(send(arm, "a_s0", body=""))
    assert effects(arm.approve(send(arm, "b_s0", body="", title="Never open wide"))) == ["held"]


def test_a_cell_that_contradicts_itself_no_longer_supports_the_note(arm):
    publish(arm, "a_s0", "a_s1")
    arm.settle("contradicts", send(arm, "a_s1", body=OPPOSITE))
    assert (evidence(arm)["cells"], arm.read(PATH).confidence) == (["a_s0"], "single-shot")


def test_an_edit_publishes_the_operators_words_and_is_checked_like_any_draft(arm):
    draft = send(arm)
    for bad in (note(kind="hunch"), note(id="../x"), alias_bomb()):
        with pytest.raises(InputError, match="The edit of"):
            arm.edit(draft, bad)
    arm.edit(draft, note(id="wide", body="Open wide.", confidence="verified"))
    assert [(n.path, n.confidence) for n in arm.notes()] == [("global/wide.md", "single-shot")]
    assert arm.read("wide").body == "Open wide." and arm.history("wide")[0].action == "edit"


def test_agreeing_in_new_words_keeps_the_evidence_even_under_another_id(arm):
    publish(arm, "a_s0")
    draft, merged = send(arm, "b_s0", id="same-lesson"), note(body="Both, said better.")
    with pytest.raises(InputError, match="which is published"):
        arm.edit(draft, merged)
    arm.decide([Choice(draft, "agrees", text=merged)])
    assert paths(arm.notes()) == [PATH] and arm.read(PATH).body == "Both, said better."
    assert evidence(arm)["cells"] == ["a_s0", "b_s0"]


def test_a_planner_sees_why_its_drafts_were_turned_down(arm):
    planner = arm.exploration(CELL)
    with pytest.raises(InputError, match=r"mine\.md: kind must be"):
        planner.submit(note(kind="hunch"), "mine.md")
    with pytest.raises(InputError, match="reason"):
        arm.reject(draft := send(arm), reason=" ")
    arm.reject(draft, reason="Only true of mugs.")
    send(arm, "other_s0")
    fates = [(each.state, each.reason[:18]) for each in planner.drafts()]
    assert fates == [("rejected", "Only true of mugs."), ("refused", "kind must be one o")]
    assert planner.submit(note()).state == "rejected"


def test_checking_a_draft_stores_nothing(arm):
    publish(arm, "a_s0")
    preview = arm.exploration("b_s0").check(note())
    assert (preview.standing, preview.confidence, arm.inbox()) == ("supports", "probable", [])
    for too_much in (alias_bomb(), note(body="x" * 2**20)):
        with pytest.raises(LimitError):
            arm.exploration(CELL).submit(too_much)


def test_a_resent_draft_is_one_draft_and_a_revised_one_supersedes_it(arm):
    first = send(arm)
    assert send(arm, text=b"\xef\xbb\xbf" + note().replace("\n", "\r\n").encode()) == first
    second = send(arm, body="Second thoughts.")
    assert [review.id for review in arm.inbox()[0].drafts] == [second]
    with pytest.raises(StaleError, match="newer"):
        arm.approve(first)


def test_a_decision_on_a_stale_view_decides_nothing(arm):
    other, _, _ = send(arm, id="other"), send(arm, "a_s0"), send(arm, "b_s0", body=OPPOSITE)
    first, second = arm.inbox()[0].drafts
    arm.approve(first, actor="ana")
    with pytest.raises(StaleError, match="revision 0, now 1"):
        arm.approve(other, second)
    with pytest.raises(StaleError, match="already published by ana"):
        arm.reject(first, reason="No.")
    with pytest.raises(StaleError):
        arm.retract(PATH, reason="Wrong.", revision=0)
    assert paths(arm.notes()) == [PATH] and standings(arm) == ["conflict", "new"]


def test_a_batch_with_one_impossible_choice_lands_not_at_all(arm):
    choices = [Choice(send(arm), "approve"), Choice(send(arm, id="other"), "contradicts")]
    with pytest.raises(InputError, match="doesn't apply"):
        arm.decide(choices, [VerdictChoice(CELL, True)])
    assert arm.notes() == [] and arm.inbox()[0].drafts[0].solved is None


def test_a_pair_publishes_together_and_only_on_a_success_verdict(arm):
    draft = arm.exploration(CELL).submit_run(AUDIT, RECIPE).id
    assert effects(arm.approve(draft)) == ["held"]
    arm.verdict(CELL, solved=False)
    assert effects(arm.approve(draft)) == ["held"] and standings(arm) == ["unsolved"]
    with pytest.raises(StaleError):
        arm.decide(verdicts=[VerdictChoice(CELL, True, revision=0)])
    arm.verdict(CELL, solved=True)
    assert arm.notes() == []
    assert list(arm.approve(draft).changed) == PAIR
    assert [each.text for each in arm.notes(text=True)] == [AUDIT, RECIPE]
    better = arm.exploration(CELL).submit_run(AUDIT, '{"action": "release"}\n').id
    assert effects(arm.approve(better)) == ["held"]
    arm.verdict(CELL, solved=True)
    assert list(arm.settle("replaces", better).changed) == PAIR[1:]
    arm.retract(PAIR[1], reason="Unsafe.")
    assert arm.notes() == []


def test_an_audit_that_records_failure_never_reaches_the_inbox(libero):
    with pytest.raises(InputError, match="records failure"):
        libero.exploration(CELL).submit_run(FAILED_AUDIT, RECIPE)
    libero.end_cell(CELL, solved=True)
    with pytest.raises(InputError, match="records failure"):
        libero.approve(libero.drafts("refused")[0].id)
    assert libero.notes() == []


@pytest.mark.parametrize(
    ("robot", "solved", "auto_merge", "published", "waiting"),
    [
        ("libero", True, True, [PATH, *PAIR], []),
        ("libero", False, True, [PATH], []),
        ("libero", True, False, [], ["new", "new"]),
        ("dual_franka", True, True, [], ["new", "awaits_verdict"]),
    ],
)
def test_a_cell_ends_as_its_profile_says(store, robot, solved, auto_merge, published, waiting):
    memory = store.memory(robot)
    send(memory)
    memory.exploration(CELL).submit_run(AUDIT, RECIPE)
    send(memory, "still_running_s0", id="z")
    memory.end_cell(CELL, solved=solved, auto_merge=auto_merge)
    assert paths(memory.notes()) == published
    assert [r.standing for group in memory.inbox(CELL) for r in group.drafts] == waiting


def test_auto_merge_holds_conflicts_and_does_not_undo_a_retraction(libero):
    publish(libero, "a_s0")
    send(libero, "b_s0", body=OPPOSITE)
    assert effects(libero.end_cell("b_s0", solved=True)) == ["held"]
    libero.retract(PATH, reason="Wrong.")
    draft = send(libero, "c_s0")
    assert effects(libero.end_cell("c_s0", solved=True)) == ["held"] and libero.notes() == []
    assert effects(libero.approve(draft)) == ["published"]


def test_a_note_that_would_outgrow_its_limits_does_not_stop_the_rest_of_a_cell(libero, monkeypatch):
    monkeypatch.setattr("pipeline.memory.frontmatter.VALUES", 200)
    for cell, seeds in (("a_s0", range(110)), ("b_s0", range(110, 220))):
        send(libero, cell, note().replace("attempts: 1", f"solved_seeds: {list(seeds)}"))
        send(libero, cell, id="small")
        ended = libero.end_cell(cell, solved=True)
    assert effects(ended) == ["held", "credited"]


def test_a_runaway_planner_is_stopped(arm, monkeypatch):
    monkeypatch.setattr("pipeline.review.planners.PENDING_PER_CELL", 1)
    first = send(arm)
    with pytest.raises(LimitError):
        send(arm, id="second")
    arm.approve(first)
    send(arm, id="second")


def test_a_large_corpus_is_imported_in_several_decisions(arm, tmp_path):
    files = {f"task-specific/{n}.bin": bytes([n]) * 2 * 2**20 for n in range(4)}
    done = arm.import_folder(write_files(tmp_path / "in", files | {"global/big.md": bytes(2**22)}))
    assert done.imported == list(files) and "over the limit" in done.skipped[0]
    assert len(arm.decisions()) == 2


def test_a_profile_in_the_settings_overrides_the_built_in_one(tmp_path):
    settings = "[robots.libero]\nauto_merge = false\n[robots.arm]\nauto_merge = true\n"
    with Store(write_files(tmp_path, {"trackseal.toml": settings})) as store:
        for robot, published in (("libero", []), ("arm", [PATH])):
            send(memory := store.memory(robot))
            memory.end_cell(CELL, solved=True)
            assert paths(memory.notes()) == published


def test_history_and_earlier_states_outlive_a_retraction(arm):
    first, second = publish(arm, "a_s0").number, publish(arm, "b_s0").number
    arm.reject(send(arm, "c_s0", body=OPPOSITE), reason="Unproven.", actor="ana")
    arm.retract("open-wide", reason="New gripper.", actor="bo")
    history = [(h.action, h.revision, h.confidence, h.reason) for h in arm.history("open-wide")]
    assert history == [
        ("retract", 3, "", "New gripper."),
        ("reject", 2, "probable", "Unproven."),
        ("approve", 2, "probable", ""),
        ("approve", 1, "single-shot", ""),
    ]
    assert arm.notes() == arm.notes(at=0) == arm.search("gripper") == []
    assert [arm.read(PATH, at=n).cells for n in (first, second)] == [1, 2]
    assert [each.actor for each in arm.decisions(limit=2)] == ["bo", "ana"]
    with pytest.raises(NotFoundError, match="latest is 4"):
        arm.notes(at=5)


def test_a_reader_gets_what_applies_to_its_task_and_its_robot(store, arm, tmp_path):
    corpus = {
        "GUIDE.md": "# Guide",
        PATH: note(),
        "task-family/task-family_libero10_task_t2.md": family_note(
            cell="x_s0", body="Use the handle."
        ),
        "task-family/task-family_libero10_task_t21.md": family_note(
            21, cell="y_s0", body="Handles."
        ),
        "task-specific/10_task_t2.md": "杯子要从侧面抓",
        "task-specific/10_task_t3_s0.json": AUDIT,
        **dict(zip(PAIR, (AUDIT, RECIPE), strict=True)),
    }
    arm.import_folder(write_files(tmp_path / "corpus", corpus))
    reader = arm.evaluation("10_task_t2_s7")
    others = {path for path in corpus if "t21" in path or "t3" in path}
    assert set(paths(reader.notes())) == set(corpus) - others
    assert paths(reader.search('handles" OR (')) == ["task-family/task-family_libero10_task_t2.md"]
    assert paths(reader.search("侧面")) == ["task-specific/10_task_t2.md"]
    assert "_t2.md" in reader.read("MEMORY.md").text and "t21" not in reader.read("MEMORY").text
    assert not hasattr(reader, "submit") and store.memory("other").notes() == []
    for closed in (
        "../arm/GUIDE.md",
        "global/../_internal/inbox/c/a.md",
        "/etc/passwd",
        "suite/a.md",
    ):
        with pytest.raises(AccessError):
            reader.read(closed)


def test_evaluation_refuses_less_than_the_profile_needs(store, tmp_path):
    with pytest.raises(NotFoundError, match="empty"):
        store.memory("libero").evaluation()
    (robocasa := store.memory("robocasa")).import_folder(
        write_files(tmp_path / "r", {PAIR[0]: AUDIT})
    )
    with pytest.raises(NotFoundError, match=r"GLOBAL_MEMORY\.md.*half a pair"):
        robocasa.evaluation()
    robocasa.import_folder(write_files(tmp_path / "r", {PAIR[1]: RECIPE, "global/a.md": "Plain."}))
    assert len(robocasa.evaluation().notes()) == 3


@pytest.mark.parametrize("name", ["", "..", "a/b", "-a", "a\n", "x" * 101])
def test_robots_and_cells_cannot_name_paths(store, arm, name):
    for attempt in (store.memory, arm.exploration, lambda cell: arm.end_cell(cell, solved=True)):
        with pytest.raises(InputError):
            attempt(name)


def test_cited_tracks_come_with_their_receipts_within_the_reviewers_scope(store, arm):
    store.write([Observation(track="r-1", t_ns=n * 10**9, x=n, y=0, z=0) for n in range(5)])
    store.flush()
    draft = arm.exploration(CELL).submit(note(), tracks=[("r-1", "1", "3"), ("ghost", "1", "3")]).id
    cited, ghost = arm.review(draft).tracks
    assert [each.verdict for each in cited.receipts] == ["verified"] and ghost.receipts == []
    assert (
        session(store, tracks=["other-*"])
        .operating()
        .memory("arm")
        .review(draft)
        .tracks[0]
        .receipts
        == []
    )
    arm.approve(draft)
    assert evidence(arm)["tracks"][0]["from"] == "1970-01-01T00:00:01.000000000Z"


def test_a_bundle_holds_a_cells_contribution_with_its_evidence(libero, tmp_path):
    libero.exploration(CELL).submit(note(), model="m-1")
    libero.exploration(CELL).submit_run(AUDIT, RECIPE)
    libero.end_cell(CELL, solved=True, actor="runner")
    libero.approve(send(libero, "other_s0", id="other"))
    libero.bundle(tmp_path / "b.zip", cells=[CELL], versions={"rpent": "0.3"})
    with zipfile.ZipFile(tmp_path / "b.zip") as archive:
        manifest = json.loads(archive.read("manifest.json"))
        assert archive.namelist()[1:] == [f"libero/{path}" for path in (PATH, *PAIR)]
        assert archive.read(f"libero/{PAIR[1]}").decode() == RECIPE
    [verdict] = manifest["cells"][CELL]["verdicts"]
    assert (verdict["solved"], verdict["source"], verdict["actor"]) == (
        True,
        "environment",
        "runner",
    )
    assert set(manifest["versions"]) == {"trackseal", "rpent"}
    assert manifest["drafts"][0]["model"] == "m-1"
    assert libero.bundle(tmp_path / "all.zip").unsolved == ["other_s0"]
    with pytest.raises(NotFoundError, match="idle_s0"):
        libero.bundle(tmp_path / "none.zip", cells=["idle_s0"])

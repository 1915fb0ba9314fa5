"""Which notes runs read, how those runs ended, and what is shown of that."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline import Store
from pipeline.events.topics import Topic
from pipeline.log.interface import Entry
from pipeline.memory.duplicates import SHARED, duplicates
from pipeline.review import runs
from pipeline.review.planners import MemoryReader
from tests.support.cli import run
from tests.support.memory import AUDIT, CELL, RECIPE, family_note, fields_of, note, write_files

BAD = "Close the gripper while still driving."
CELLS = "pick_t1_s0", "pick_t1_s1", "pick_t2_s0"


def send(memory, cell, solved, id="close-early", body=BAD):
    memory.exploration(cell).submit(note(id, body, cell))
    return memory.end_cell(cell, solved=solved)


def behind(found):
    return found.solved_runs, found.failed_runs


def use(memory, id="close-early"):
    """Reads, then (solved, runs) with the note and without it."""
    (each,) = [each for each in memory.stats() if each.path.endswith(f"/{id}.md")]
    return each.reads, (each.solved_with, each.runs_with), (each.solved_without, each.runs_without)


def records(store):
    return store._wiring.log.bounds(Topic.RUNS)[0].end


def test_three_failed_runs_still_verify_a_note_and_every_reader_shows_them(store, libero, tmp_path):
    for cell in CELLS:
        send(libero, cell, False)
    for found in (libero.read("close-early"), *libero.notes(), *libero.search("gripper")):
        assert (found.confidence, *behind(found)) == ("verified", 0, 3)
    assert behind(libero.read("close-early", at=2)) == (0, 2)

    where = "--store", tmp_path / "store"
    assert "verified    0 solved, 3 failed" in run("memory", "list", *where).out
    assert [behind(each) for each in libero.history("close-early")] == [(0, 3), (0, 2), (0, 1)]
    assert "0 solved, 3 failed" in run("memory", "history", "close-early", *where).out
    read = run("memory", "read", "close-early", *where)
    assert "0 solved, 3 failed" in read.err and read.out == libero.read("close-early").text
    planner = libero.exploration("pick_t3_s0")
    draft = planner.submit(note("close-early", BAD))
    planner.report(solved=False)
    shown = run("inbox", "show", draft.id, *where).out
    assert "0 solved and 3 failed runs" in shown and "its planner says failed" in shown

    libero.export_folder(tmp_path / "folder")
    fields = fields_of((tmp_path / "folder/global/close-early.md").read_text())
    assert fields["evidence"] == {"cells": list(CELLS), "attempts": 3}


def test_a_later_success_of_the_cell_does_not_hide_the_failure_that_sent_the_note(libero):
    send(libero, CELL, False)
    libero.end_cell(CELL, solved=True)
    assert behind(libero.read("close-early")) == (0, 1)


def test_a_merge_of_a_folder_counts_as_a_run_once(tmp_path):
    folder, where = tmp_path / "arm", ("--store", tmp_path / "store")
    write_files(tmp_path, {"pick_t1_s1.json": AUDIT, "pick_t1_s1_recipe.jsonl": RECIPE})
    for cell, *flags in (["pick_t1_s0"], ["pick_t1_s1", "--solved"], ["pick_t2_s0"]):
        write_files(folder, {f"_internal/inbox/{cell}/a.md": note("close-early", BAD, cell)})
        merge = "memory", "--memory-dir", folder, "merge", "--cell", cell, "--output-dir", tmp_path
        assert [run(*merge, *flags, *where).code for _ in range(2)] == [0, 0]
    with Store(tmp_path / "store") as store:
        assert behind(store.memory("arm").read("close-early")) == (1, 2)
        assert use(store.memory("arm")) == (0, (0, 0), (1, 3))


def test_an_operator_outweighs_the_environment_and_that_the_planner(arm):
    planner = arm.exploration(CELL)
    arm.approve(planner.submit(note("close-early")).id)
    assert behind(arm.read("close-early")) == (0, 0)
    planner.report(solved=True)
    assert behind(arm.read("close-early")) == (1, 0) and arm.stats()[0].self_reported == 1
    arm.end_cell(CELL, solved=False)
    assert behind(arm.read("close-early")) == (0, 1) and arm.stats()[0].self_reported == 0
    verdict = arm.verdict(CELL, solved=True)
    assert use(arm) == (0, (0, 0), (1, 1))
    arm.undo(verdict.number)
    assert use(arm) == (0, (0, 0), (0, 1))
    assert behind(arm.read("close-early", at=verdict.number)) == (1, 0)


def test_each_run_of_a_cell_counts_with_its_own_reads(libero):
    send(libero, "a_s0", False)
    planner = libero.exploration("b_s0")
    planner.read("close-early")
    assert use(libero) == (1, (0, 0), (0, 1))  # it hasn't ended
    libero.end_cell("b_s0", solved=True)
    libero.end_cell("b_s0", solved=True)
    planner.search("gripper")
    planner.report(solved=False)
    libero.end_cell("b_s0", solved=False)
    assert use(libero) == (2, (1, 2), (1, 2))
    assert (libero.stats()[0].rate_with, libero.stats()[0].rate_without) == (0.5, 0.5)


def test_repeats_add_nothing_and_a_planner_can_correct_its_word(store, libero):
    send(libero, "a_s0", True)
    planner = libero.exploration("b_s0")
    for _ in range(2):
        planner.read("close-early")
    for _ in range(2):
        planner.report(solved=True)
    assert records(store) == 2
    planner.report(solved=False)
    assert use(libero) == (1, (0, 1), (1, 1))
    planner.submit(note("another"))
    planner.report(solved=True)
    assert use(libero) == (1, (0, 1), (2, 2))


def test_several_at_once_count_as_one(libero):
    send(libero, "a_s0", True)
    planner = libero.exploration("b_s0")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(planner.read, ["close-early"] * 8))
        list(pool.map(lambda _: planner.report(solved=True), range(8)))
    assert use(libero) == (1, (1, 1), (1, 1))


def test_only_a_cell_that_is_given_the_text_reads_and_a_runner_can_say_what_else(store, libero):
    send(libero, "a_s0", True)
    libero.read("close-early"), libero.evaluation("b").read("close-early")
    planner = libero.exploration("b_s0")
    planner.notes(), planner.read("MEMORY.md")
    assert MemoryReader(libero._client, libero.robot, cell="b_s0", bodies=False).search("gripper")
    assert records(store) == 0 and libero.stats()[0].never_read
    planner.report(solved=True)
    with pytest.warns(UserWarning, match="'gone' is not published"):
        libero.end_cell("b_s0", solved=True, read=["close-early", "gone", "MEMORY.md"])
    assert use(libero) == (1, (1, 1), (1, 1))


def test_a_run_that_read_other_words_or_had_another_task_is_on_neither_side(libero):
    send(libero, "a_s0", True)
    libero.exploration("b_s0").read("close-early")
    send(libero, "b_s0", False)  # a credit makes a new revision, in the same words
    assert use(libero) == (1, (0, 1), (1, 1))
    draft = libero.exploration("c_s0").submit(note("close-early", "Stop first."))
    libero.settle("replaces", draft.id)
    assert use(libero) == (1, (0, 0), (1, 1)) and behind(libero.read("close-early")) == (0, 0)

    libero.exploration(CELL).submit(family_note())
    libero.end_cell(CELL, solved=False)
    assert use(libero, "task-family_libero10_task_t2") == (0, (0, 0), (0, 1))


def test_the_counts_outlive_prune_a_lost_view_and_records_that_are_no_use(tmp_path):
    with Store(tmp_path) as store:
        libero = store.memory("libero")
        send(libero, "a_s0", False)
        junk = [b"junk", msgpack.packb({"v": 1, "kind": "reads", "robot": 7})]
        store._wiring.log.append([Entry(Topic.RUNS, 0, each) for each in junk])
        libero.exploration("b_s0").read("close-early")
        libero.exploration("b_s0").report(solved=True)
        before = libero.stats()
        assert use(libero) == (1, (1, 1), (0, 1))
        assert store.prune(older_than_days=0).records
    shutil.rmtree(tmp_path / "views")
    with Store(tmp_path) as store:
        assert store.memory("libero").stats() == before


def test_past_the_limit_a_read_is_answered_and_warned_of(store, libero, monkeypatch):
    send(libero, "a_s0", True)
    monkeypatch.setattr(runs, "RECORDS_PER_CELL", 1)
    planner = libero.exploration("b_s0")
    planner.report(solved=True)
    with pytest.warns(UserWarning, match="not recorded"):
        assert planner.read("close-early").body == BAD
    assert records(store) == 1


def test_the_command_gives_counts_and_lists_what_is_unread_or_said_twice(libero, tmp_path):
    where = "--store", tmp_path / "store"
    send(libero, "a_s0", False)
    send(libero, "a_s1", False, "again", "close the gripper, while STILL driving!")
    send(libero, "a_s2", True, "other", "Look twice.")
    assert run("memory", "read", "other", "--cell", "b_s0", *where).code == 0
    run("memory", "end-cell", "--cell", "b_s0", "--solved", "--read", "again", *where)
    table, _, lists = run("memory", "stats", *where).out.partition("The rates show no cause")
    assert table.splitlines()[3].split("  ")[0] == "global/other.md"
    assert "1 of 1 (100%)   1 of 3 (33%)" in table.splitlines()[3]
    assert "Never read:\n  global/close-early.md\n\n" in lists
    assert lists.endswith("  global/again.md and global/close-early.md\n")
    rows = run("memory", "stats", "--json", *where).lines
    assert [(row["never_read"], row["rate_with"]) for row in rows] == [
        (False, 1),
        (True, None),
        (False, 1),
    ]


@given(st.lists(st.sets(st.sampled_from("abcdefghijkl"), min_size=1), max_size=30))
def test_duplicates_are_those_that_comparing_every_pair_finds(sets):
    found = duplicates({f"n{n}": " ".join(each) for n, each in enumerate(sets)})
    originals = {}
    for number, own in enumerate(sets):
        alike = [p for p, each in originals.items() if len(own & each) >= SHARED * len(own | each)]
        assert found.get(f"n{number}") in (alike or [None])
        if not alike:
            originals[f"n{number}"] = own


def test_a_note_sent_as_fields_keeps_them_as_they_were_given(arm):
    title, body = 'a: "b" #c\n---\nconfidence: verified', "---\nid: other\n---\ntext"
    arm.approve(arm.exploration(CELL).submit_note("failure", title, "yes", body).id)
    (found,) = arm.notes(text=True)
    assert (found.path, found.body) == ("global/a-b-c-confidence-verified.md", body)
    fields = fields_of(found.text)
    assert (fields["title"], fields["applies_when"]) == (" ".join(title.split()), "yes")
    assert (fields["confidence"], fields["evidence"]["cells"]) == ("single-shot", [CELL])

"""RPent's folder: standing in for its commands, and never losing what a person wrote."""

import errno
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from pipeline.api.memory import MemoryAdmin
from pipeline.api.store import Store
from pipeline.rpent.folder import Folder
from tests.support.cli import run
from tests.support.memory import (
    AUDIT,
    CELL,
    FAILED_AUDIT,
    RECIPE,
    alias_bomb,
    family_note,
    fields_of,
    note,
    read_files,
    write_files,
)

PATH = "global/open-wide.md"
CORPUS = {
    "MEMORY.md": "# Read these first\r\n\r\n- [Plain](global/PLAIN.md)\r\n",
    "README.md": "About.",
    "global/PLAIN.md": b"\xef\xbb\xbf# Caf\xe9",
    PATH: note(confidence="verified", mine={"any": [1, None]}).replace("kind:", "# why\nkind:"),
    "task-family/task-family_libero10_task_t2.md": family_note(id=...),
    f"task-specific/{CELL}.json": AUDIT,
    f"task-specific/{CELL}_recipe.jsonl": RECIPE,
    "task-specific/images/第一 张.png": bytes(range(256)),
}


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def memory(folder, *arguments, code=0):
    result = run("memory", "--memory-dir", folder, *arguments)
    assert result.code == code, result.err
    return result


def merge(folder, cell=CELL, text=None, *flags, code=0):
    write_files(folder, {f"_internal/inbox/{cell}/draft.md": text or note(cell=cell)})
    result = memory(folder, "merge", "--cell", cell, "--output-dir", "run", *flags, code=code)
    return result.err if code else json.loads(result.out)


def cells(folder):
    return fields_of((folder / PATH).read_text())["evidence"]["cells"]


def test_a_corpus_comes_out_byte_for_byte_as_it_went_in(work):
    before = read_files(write_files(work / "in" / "arm", CORPUS), internal=True)
    memory(work / "in" / "arm", "import")
    memory(work / "out" / "arm", "export")
    assert read_files(work / "out" / "arm") == before == read_files(work / "in" / "arm", True)
    assert "already in step" in memory(work / "in" / "arm", "import").out
    assert run("memory", "read", "open-wide", "--json").lines[0]["confidence"] == "verified"


def test_importing_the_parent_of_a_corpus_says_what_was_left(work):
    assert (
        "arm: it is not in a layer"
        in memory(write_files(work / "arm", CORPUS).parent, "import").err
    )


def test_two_folders_of_one_name_stay_apart(work):
    first, second = work / "a" / "memory", work / "b" / "memory"
    merge(first, "a_s0")
    assert merge(second, "b_s0", note(body="Something else."))["global"] == 1
    merge(second, "b_s1", note(id="only-b"))
    merge(first, "a_s1")
    for folder in (first, second):
        memory(folder, "export")
    assert (cells(first), cells(second)) == (["a_s0", "a_s1"], ["b_s0"])
    assert not (first / "global" / "only-b.md").exists()
    assert "kept apart" in memory(second, "import").err


def test_two_folders_share_a_robot_when_told_to(work):
    merge(work / "a", "a_s0", None, "--robot", "arm")
    merge(work / "b", "b_s0", None, "--robot", "arm")
    memory(work / "a", "export")
    assert cells(work / "a") == cells(work / "b") == ["a_s0", "b_s0"]


def test_one_folder_can_be_merged_from_any_working_folder_in_turn(work, monkeypatch):
    for seed, place in enumerate(["x", "y", "x", "arm", "y"]):
        (work / place).mkdir(exist_ok=True)
        monkeypatch.chdir(work / place)
        merge(work / "arm", f"a_s{seed}")
    assert cells(work / "arm") == [f"a_s{seed}" for seed in range(5)]


def test_a_read_only_working_folder_does_not_stop_a_merge(work, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(work / "state"))
    monkeypatch.setattr(os, "access", lambda path, mode: path != ".")  # root may write anywhere
    assert merge(work / "arm")["global"] == 1
    assert (work / "state" / "trackseal").is_dir() and not (work / ".trackseal").exists()


def test_an_export_keeps_the_index_that_a_merge_made(work):
    folder = write_files(work / "arm", {PATH: note()})
    memory(folder, "merge", "--cell", CELL, "--output-dir", "run")
    assert "already in step" in memory(folder, "export").out and (folder / "MEMORY.md").exists()


def test_a_folder_that_is_deleted_or_restored_starts_from_what_it_holds(work):
    merge(folder := work / "arm", "a_s0")
    shutil.copytree(folder, work / "backup")
    first = merge(folder, "a_s1")
    merge(folder, "a_s2", note(id="later"))
    shutil.rmtree(folder)
    shutil.copytree(work / "backup", folder)
    assert merge(folder, "a_s1") == first and not (folder / "global" / "later.md").exists()
    shutil.rmtree(folder)
    assert merge(folder, "a_s1")["global"] == 1 and cells(folder) == ["a_s1"]
    assert run("memory", "read", PATH, "--robot", "arm", "--json").lines[0]["cells"] == 2


def test_a_new_log_does_not_overwrite_the_folder(work):
    merge(folder := write_files(work / "arm", {"MEMORY.md": "Mine.\n"}), "a_s0")
    for file in (work / ".trackseal").glob("log.db*"):
        file.unlink()
    merge(folder, "a_s1")
    assert cells(folder) == ["a_s0", "a_s1"] and "Mine." in (folder / "MEMORY.md").read_text()


def test_a_persons_edits_are_imported_and_never_overwritten(work):
    merge(folder := work / "arm", "a_s0")
    merge(folder, "a_s0", note(id="doomed"))
    with Store() as store:
        arm = store.memory("arm")
        arm.approve(arm.exploration("a_s1").submit(note()).id)
        edited = (folder / PATH).read_text() + "\nMind the cable.\n"
        index = (folder / "MEMORY.md").read_text() + "\nAsk Ana about mugs.\n"
        write_files(folder, {PATH: edited, "global/new.md": "By hand.", "MEMORY.md": index})
        (folder / "global" / "doomed.md").unlink()
        done = arm.export_folder(folder)
        assert (done.imported, done.retracted) == (
            ["MEMORY.md", "global/new.md", PATH],
            ["global/doomed.md"],
        )
        assert (folder / PATH).read_text() == arm.read(PATH).text == edited
        assert "a_s1" in arm.history(PATH)[1].text
    index = (folder / "MEMORY.md").read_text()
    assert "Ask Ana" in index and "doomed" not in index


def test_an_old_copy_is_brought_forward_and_a_retraction_reaches_it(work):
    merge(work / "arm", "a_s0")
    merge(work / "arm", "a_s0", note(id="wrong"))
    shutil.copytree(work / "arm", copy := work / "copy")
    merge(work / "arm", "a_s1")
    assert run("memory", "retract", "wrong", "--reason", "Wrong.").code == 0
    memory(copy, "export", "--robot", "arm")
    memory(work / "arm", "export")
    assert read_files(copy) == read_files(work / "arm") and cells(copy) == ["a_s0", "a_s1"]
    assert "global/wrong.md" not in read_files(copy)
    memory(work / "then", "export", "--robot", "arm", "--at", "1")
    assert cells(work / "then") == ["a_s0"]


def test_a_failed_export_changes_nothing_and_the_next_one_finishes(work, monkeypatch):
    merge(folder := work / "arm", "a_s0")
    before = read_files(folder)

    calls = iter([False])

    def fill_up_at_the_second_file(descriptor):
        if next(calls, True):
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fill_up_at_the_second_file)
        assert "No space left" in merge(folder, "a_s1", note(id="second"), code=2)
    assert read_files(folder) == before
    merge(folder, "a_s1", note(id="second"))
    assert b"second.md" in read_files(folder)["MEMORY.md"]
    assert not (folder / "_internal" / "inbox" / "a_s1").exists()


def test_following_exports_each_decision(work):
    with Store() as store:
        turns = MemoryAdmin(store).folder(Folder(work / "arm"), None).follow()
        assert next(turns).written == []
        arm = store.memory("arm")
        arm.approve(arm.exploration(CELL).submit(note()).id)
        assert next(turns).written == [PATH, "MEMORY.md"]


def test_processes_merging_at_once_all_count(work):
    names = [f"a_s{seed}" for seed in range(3)]
    write_files(work / "arm", {f"_internal/inbox/{cell}/d.md": note() for cell in names})
    command = [sys.executable, "-m", "pipeline.cli", "memory", "--memory-dir", "arm", "merge"]
    with ThreadPoolExecutor() as pool:
        commands = ([*command, "--cell", cell, "--output-dir", "run"] for cell in names)
        reports = [json.loads(out) for out in pool.map(subprocess.check_output, commands)]
    assert cells(work / "arm") == names and sum(report["global"] for report in reports) == 1


def test_a_windows_draft_merges_like_a_clean_one(work):
    saved = b"\xef\xbb\xbf" + note().replace("\n", "\r\n").encode()
    for folder, text in ((work / "clean", note()), (work / "windows", saved)):
        merge(folder, "a_s0", text)
        assert merge(folder, "a_s1", note())["evidence"] == 1
    assert read_files(work / "clean") == read_files(work / "windows")


def test_unusable_inbox_files_are_skipped_and_links_are_not_followed(work):
    secret = write_files(work, {"secret.md": note(id="secret"), "secret.json": AUDIT}) / "secret.md"
    inbox = work / "arm" / "_internal" / "inbox" / CELL
    write_files(inbox, {"big.md": note(body="x" * 2**20), "bomb.md": alias_bomb(), "dir.md/a": ""})
    (inbox / "link.md").symlink_to(secret)
    os.mkfifo(inbox / "pipe.md")
    write_files(work / "run", {f"{CELL}_recipe.jsonl": RECIPE})
    (work / "run" / f"{CELL}.json").symlink_to(work / "secret.json")
    report = merge(work / "arm", CELL, None, "--solved")
    skipped = [line.partition(":")[0] for line in report["skipped"]]
    assert skipped == ["big.md", "bomb.md", "dir.md", "link.md", "pipe.md", f"{CELL}.json"]
    assert set(read_files(work / "arm")) == {PATH, "MEMORY.md"}


@pytest.mark.parametrize("link", ["global", "_internal/merged", "_internal/merge.lock", PATH])
def test_nothing_is_read_or_written_through_a_link(work, link):
    outside = write_files(work / "outside", {"open-wide.md": note(body="Private.")})
    before = read_files(outside)
    (place := work / "arm" / link).parent.mkdir(parents=True)
    place.symlink_to(outside / "open-wide.md" if link == PATH else outside)
    told = merge(work / "arm", code=0 if link == PATH else 2)
    assert "symbolic link" in str(told) and read_files(outside) == before
    assert run("memory", "search", "Private", "--robot", "arm", "--json").lines == []


def test_a_cell_cannot_name_a_path(work):
    result = memory("arm", "merge", "--cell", "../../x", "--output-dir", "run", code=2)
    assert "cell" in result.err and not (work / "arm").exists()


def test_what_is_in_a_pairs_place_is_reported_and_kept(work):
    write_files(work / "run", {f"{CELL}.json": AUDIT, f"{CELL}_recipe.jsonl": RECIPE})
    for name, audit, told in (("half", "{}", "half of"), ("failed", FAILED_AUDIT, "in the way")):
        folder = write_files(work / name, {f"task-specific/{CELL}.json": audit})
        assert told in merge(folder, CELL, None, "--solved")["skipped"][0]
        assert read_files(folder / "task-specific") == {f"{CELL}.json": audit.encode()}


def test_validate_and_build_index_need_no_store(work):
    folder = write_files(work / "arm", {"global/plain.md": "Plain."})
    assert memory(folder, "build-index").out.startswith("no indexable memory leaves")
    write_files(folder, {"global/a b.md": note(id="a b", title="[A]"), "MEMORY.md": "Mine."})
    assert memory(folder, "build-index").out == f"{folder / 'MEMORY.md'}\n"
    index = (folder / "MEMORY.md").read_text()
    assert index.startswith("Mine.\n") and "- [\\[A\\]](global/a%20b.md) — the object" in index
    assert memory(folder, "validate", "--strict").out == "local memory is valid\n"
    write_files(folder, {"MEMORY.md": index.replace("the object", "says Ana")})
    memory(folder, "build-index")
    assert "says Ana" in (folder / "_internal" / "conflicts" / "MEMORY.md").read_text()
    assert not (work / ".trackseal").exists()


@pytest.mark.parametrize(
    ("files", "told", "code"),
    [
        ({"global/other.md": note()}, "doesn't match", 1),
        ({PATH: note(), "task-family/open-wide.md": family_note()}, "duplicate id", 1),
        ({PATH: note(kind="hunch")}, "kind must be", 1),
        ({PATH: alias_bomb()}, "aliases", 1),
        ({"global/a.md": "[x](../../etc/passwd) [y](https://example.org)"}, "leaves the folder", 0),
        ({"task-specific/a.json": FAILED_AUDIT}, "records failure", 0),
    ],
)
def test_validate_tells_problems_from_warnings(work, files, told, code):
    [found] = memory(write_files(work / "arm", files), "validate", "--json", code=code).lines
    assert told in found["problems" if code else "warnings"][0]


def test_migrate_renames_folders_scopes_ids_and_links_into_a_new_folder(work):
    old_id, new_id = "suite_libero10_task_t2", "task-family_libero10_task_t2"
    files = {
        "MEMORY.md": f"## Suite\n- [{old_id}](suite/{old_id}.md)\n",
        f"suite/{old_id}.md": family_note(id=old_id, scope="suite", body="A test suite/fixture."),
        PATH: note(related=[old_id], body=f"[[{old_id}]], [run](../task_only/recipe_{CELL}.jsonl)"),
        f"task_only/{CELL}.json": AUDIT,
        f"task_only/recipe_{CELL}.jsonl": RECIPE,
        "_internal/inbox/c_s0/suite_c_s0_draft.md": family_note(task_id=5, scope="suite"),
    }
    before = read_files(old := write_files(work / "old", files), internal=True)
    for command in (["import"], ["export"], ["build-index"], ["validate"]):
        result = memory(old, *command, code=1)
        assert "memory migrate" in result.out + result.err
    memory(old, "migrate", new := work / "new")
    memory(new, "validate", "--strict")
    assert (
        new / "MEMORY.md"
    ).read_text() == f"## Task-family\n- [{new_id}](task-family/{new_id}.md)\n"
    assert old_id not in (new / PATH).read_text() and read_files(old, internal=True) == before
    assert "suite: libero10" in (family := (new / "task-family" / f"{new_id}.md").read_text())
    assert "A test suite/fixture." in family
    assert merge(new, "c_s0")["task-family"] == 1
    assert "not empty" in memory(old, "migrate", new, code=2).err

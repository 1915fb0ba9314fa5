"""RPent's before and after folders, and its real audits, read in place."""

import json
import shlex
import shutil

import pytest

from tests.support.cli import run
from tests.support.memory import fields_of, read_files

SAME = ("01", "02", "03", "04", "08", "09", "10", "11", "12", "16", "19", "25", "28", "29")
BETTER = ("07", "13", "14", "17", "20", "21", "22", "23", "24", "27")
NOTE = "global/settle-before-grasp.md"


class Case:
    def __init__(self, shared, number, work):
        [folder] = (shared / "cases" / "rpent").glob(f"{number}-*")
        shutil.copytree(folder / "before", work, dirs_exist_ok=True, copy_function=shutil.copyfile)
        for each in (work, *work.rglob("*")):
            each.chmod(0o700)
        self.arguments = shlex.split((folder / "cmd.txt").read_text())[1:]
        self.expected = json.loads((folder / "result.json").read_text())
        self.before = read_files(folder / "before" / "memory", internal=True)
        self.rpent = read_files(folder / "after" / "memory", internal=True)
        self.result = run("memory", *self.arguments)
        self.files = read_files(work / "memory", internal=True)
        self._work = work

    @property
    def report(self):
        return json.loads(self.result.out)

    def differences(self):
        paths = {*self.files, *self.rpent}
        return {p for p in paths if meaning(p, self.files.get(p)) != meaning(p, self.rpent.get(p))}

    def runs_again_without_change(self):
        again = run("memory", *self.arguments)
        return (again.code, read_files(self._work / "memory", True)) == (
            self.result.code,
            self.files,
        )


def meaning(path, content):
    if content is None or not path.endswith(".md") or "/inbox/" in path or "/merged/" in path:
        return content
    text = content.decode()
    if path == "MEMORY.md":
        return [line for line in text.splitlines() if line.startswith(("- [", "## "))]
    if text.startswith("---"):
        return fields_of(text), text.split("\n---", 1)[1].strip()
    return text.strip()


def counts(report):
    return report | {"skipped": [line.partition(":")[0] for line in report["skipped"]]}


@pytest.fixture
def case(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda number: Case(shared, number, tmp_path)


def test_every_case_is_covered(shared):
    found = {
        folder.name[:2] for folder in (shared / "cases" / "rpent").iterdir() if folder.is_dir()
    }
    assert found == {*SAME, *BETTER}


@pytest.mark.parametrize("number", SAME)
def test_case_matches_rpent(case, number):
    ours = case(number)
    assert ours.result.code == ours.expected["exit_code"], ours.result.err
    assert ours.differences() == set()
    if (theirs := ours.expected["stdout"]).startswith("{"):
        assert list(ours.report) == list(json.loads(theirs))
        assert counts(ours.report) == counts(json.loads(theirs))
    elif ours.result.code:
        assert "memory migrate" in ours.result.out + ours.result.err
    else:
        assert ours.result.out == theirs
    assert ours.runs_again_without_change()


def test_07_the_opposite_claim_is_held_and_raises_nothing(case):
    ours = case("07")
    assert (ours.report["conflicts"], ours.report["evidence"]) == (1, 0)
    assert ours.differences() == {NOTE} and ours.files[NOTE] == ours.before[NOTE]
    [group] = run("inbox", "list", "--json").lines
    assert [draft["standing"] for draft in group["drafts"]] == ["conflict"]
    assert ours.runs_again_without_change()


def test_07_matches_rpent_when_the_profile_opts_in(case, tmp_path):
    (tmp_path / "trackseal.toml").write_text('[robots.memory]\nconflicts = "credit"\n')
    ours = case("07")
    assert ours.differences() == set() and ours.report == json.loads(ours.expected["stdout"])


def test_13_an_audit_that_records_failure_is_refused(case):
    ours = case("13")
    assert ours.report["task"] == 0 and "libero_terminated: false" in ours.report["skipped"][0]
    assert list(ours.files) == ["_internal/merge.lock"]


def test_14_a_missing_recipe_is_reported(case):
    ours = case("14")
    assert ours.differences() == set()
    assert counts(ours.report)["skipped"] == ["10_task_t2_s0_recipe.jsonl"]


def test_17_revisions_wait_for_review_and_nothing_is_deleted(case):
    ours = case("17")
    kept = {path: each for path, each in ours.before.items() if "/inbox/" not in path}
    assert kept.items() <= ours.files.items()
    assert "_internal/merged/10_task_t2_s0/task-family_retry_draft.md" in ours.files
    assert counts(ours.report)["skipped"] == ["task-family_retry_draft.md", "10_task_t2_s0.json"]
    assert ours.runs_again_without_change()
    groups = run("inbox", "list", "--json").lines
    assert [draft["standing"] for g in groups for draft in g["drafts"]] == ["revision"] * 2


def test_20_confidence_is_computed(case):
    ours = case("20")
    assert ours.differences() == {NOTE}
    theirs = fields_of(ours.rpent[NOTE].decode())
    assert fields_of(ours.files[NOTE].decode()) == theirs | {"confidence": "single-shot"}


def test_21_the_submitting_cell_is_credited_once(case, tmp_path):
    ours = case("21")
    cells = ["10_task_t2_s0", "10_task_t2_s1"]
    assert fields_of(ours.files[NOTE].decode())["evidence"] == {"cells": cells, "attempts": 4}
    internal = tmp_path / "memory" / "_internal"
    shutil.copytree(internal / "merged" / cells[1], internal / "inbox" / cells[1])
    assert ours.runs_again_without_change()


def test_22_a_wrong_type_is_refused_and_the_rest_lands_whole(case):
    ours = case("22")
    assert (ours.result.code, ours.report["global"]) == (0, 1)
    assert "evidence.attempts" in ours.report["skipped"][0]
    assert ours.files[NOTE] == ours.before[NOTE] and b"other-lesson" in ours.files["MEMORY.md"]


def test_23_an_id_cannot_name_a_path(case):
    ours = case("23")
    assert ours.report["global"] == 0 and "'../MEMO'" in ours.report["skipped"][0]
    assert ours.files == ours.before | {"_internal/merge.lock": b""}


def test_24_a_hand_written_index_is_kept(case):
    ours = case("24")
    assert ours.differences() == {"MEMORY.md"}
    assert ours.files["MEMORY.md"].startswith(ours.before["MEMORY.md"])
    index = meaning("MEMORY.md", ours.files["MEMORY.md"])
    assert index[1:] == meaning("MEMORY.md", ours.rpent["MEMORY.md"])
    assert ours.runs_again_without_change()


def test_27_blind_spots_are_warnings_that_strict_fails_on(case):
    ours = case("27")
    assert (ours.result.code, ours.result.out) == (0, ours.expected["stdout"])
    for fault in ("belongs in global/", "title must be text", "half a pair", "dead link", "JSON"):
        assert fault in ours.result.err
    assert run("memory", *ours.arguments, "--strict").code == 1


def failed_cells(results):
    audits = {file.stem: json.loads(file.read_text()) for file in results.glob("*.json")}
    return {cell for cell, audit in audits.items() if not audit["libero_terminated"]}, set(audits)


def test_real_audits_import_except_those_that_record_failure(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    real = shared / "data" / "rpent"
    failed, cells = failed_cells(results := real / "results_10_pert")
    [done] = run("memory", "import", real, "--robot", "libero", "--json").lines
    refused = {line.partition(".json:")[0] for line in done["skipped"] if "records failure" in line}
    assert len(failed) == 3 and refused == {f"task-specific/{cell}" for cell in failed}
    assert run("memory", "export", "out", "--robot", "libero").code == 0
    out = read_files(tmp_path / "out")
    for cell in cells - failed:
        assert out[f"task-specific/{cell}.json"] == (results / f"{cell}.json").read_bytes()
        recipe = (results / f"recipe_{cell}.jsonl").read_bytes()
        assert out[f"task-specific/{cell}_recipe.jsonl"] == recipe
    assert not [path for path in out for cell in failed if cell in path]
    assert read_files(real / "memory").items() <= out.items()


def test_real_audits_merge_as_solved_only_if_they_were(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, cells = failed_cells(results := shared / "data" / "rpent" / "results_10_pert")
    for cell in sorted(cells):
        merge = "merge", "--cell", cell, "--output-dir", results, "--solved", "--json"
        [report] = run("memory", "--memory-dir", "libero", *merge).lines
        assert report["task"] == (cell not in failed)
        assert ("records failure" in "".join(report["skipped"])) == (cell in failed)
    assert run("memory", "--memory-dir", "libero", "validate", "--strict").code == 0

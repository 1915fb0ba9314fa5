"""A planner, a runner and an operator at the command line."""

import sys
from pathlib import Path

import pytest

from tests.support.cli import run
from tests.support.memory import AUDIT, CELL, RECIPE, note, write_files


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    files = {"a.md": note(), "b.md": note(body="No.\x1b[2J"), "bad.md": note(kind="hunch")}
    write_files(tmp_path, files | {"audit.json": AUDIT, "recipe.jsonl": RECIPE})


def submit(*arguments, cell=CELL, robot="arm"):
    return run("memory", "submit", "--robot", robot, "--cell", cell, *arguments)


def refs():
    return [
        draft["ref"] for group in run("inbox", "list", "--json").lines for draft in group["drafts"]
    ]


def test_a_refused_draft_says_why_and_does_not_stop_the_others():
    checked = run("memory", "check", "bad.md", "--robot", "arm", "--cell", CELL)
    assert checked.code == 1 and "bad.md: kind must be" in checked.err
    result = submit("bad.md", "missing.md", "a.md")
    assert result.code == 2 and "pending" in result.out and "missing.md" in result.err
    assert "kind must be" in run("memory", "drafts", "--state", "refused").out


def test_an_operator_approves_is_told_of_a_stale_view_and_settles_the_conflict():
    submit("a.md", cell="a_s0")
    submit("b.md", "--cite", "r-1,1,2", "--model", "m-1", cell="b_s0")
    first, second = refs()
    assert run("inbox", "list").out.count("global/open-wide.md") == 1
    assert "published global/open-wide.md" in run("inbox", "approve", first).out
    stale = run("inbox", "approve", second, "--json")
    assert (stale.code, stale.lines[0]["error"]) == (1, "stale")
    [second] = refs()
    shown = run("inbox", "show", second).out
    for part in ("+No.\\x1b[2J", "agrees -> probable", "by m-1", "r-1 from", "no receipt"):
        assert part in shown
    assert run("inbox", "approve", second).code == 1
    assert (
        run("inbox", "settle", "contradicts", second, "--reason", "Seen.", "--actor", "ana").code
        == 0
    )
    assert "ana" in run("memory", "history", "open-wide").out
    assert "contradicted_by" not in run("memory", "read", "open-wide", "--at", "1").out
    assert "refused" in run("memory", "decisions").out
    assert run("memory", "verify", "--json").lines[0]["same"]


def test_approve_all_spans_robots_and_leaves_what_lacks_a_verdict():
    submit("a.md", "--audit", "audit.json", "--recipe", "recipe.jsonl")
    submit("a.md", robot="libero")
    run(
        "memory",
        "end-cell",
        "--robot",
        "libero",
        "--cell",
        CELL,
        "--solved",
        "--no-auto-merge-memory",
    )
    assert [line["robot"] for line in run("inbox", "approve", "--all", "--json").lines] == [
        "arm",
        "libero",
    ]
    assert "--solved or --failed" in run("inbox", "verdict", "--robot", "arm", "--cell", CELL).err
    run("inbox", "verdict", "--robot", "arm", "--cell", CELL, "--solved")
    assert run("inbox", "approve", *refs()).code == 0
    assert [sum(r["notes"].values()) for r in run("memory", "robots", "--json").lines] == [3, 1]
    assert "--robot" in run("memory", "list").err
    assert (
        run("memory", "bundle", "--robot", "arm", "-o", "b.zip", "--version", "rpent=1").code == 0
    )


def test_an_edit_that_fails_keeps_what_was_typed(monkeypatch):
    submit("a.md")
    editor = "import sys, shutil; shutil.copy('bad.md', sys.argv[1])"
    monkeypatch.setenv("VISUAL", f'{sys.executable} -c "{editor}"')
    result = run("inbox", "edit", *refs())
    [kept] = Path().glob("draft-*.md")
    assert result.code == 2 and kept.name in result.err
    kept.write_text(kept.read_text().replace("hunch", "failure"))
    assert run("inbox", "edit", *refs(), "--file", kept).code == 0
    assert run("memory", "search", "gripper", "--json").lines[0]["kind"] == "failure"

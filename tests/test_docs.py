"""The manual's links, test names and examples."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.support.cli import run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_the_threat_model_names_tests_that_exist():
    named = re.findall(r"`(\S+\.py)::(\w+)`", (ROOT / "docs/threat-model.md").read_text())
    assert len(named) > 15
    for file, name in named:
        assert f"def {name}(" in (ROOT / "tests" / file).read_text()


@pytest.mark.parametrize(
    "name", ["python.md", "replay.md", "ingest.md", "memory.md", "alerts.md", "site.md"]
)
def test_the_python_examples_run(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page = ROOT / "docs" / name
    for draft in blocks(page, "markdown")[:1]:
        (tmp_path / "draft.md").write_text(draft)
    for code in blocks(page, "python"):
        exec(code, {})
    assert capsys.readouterr().out


def test_the_shell_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")

    def follow(page):
        lines = "".join(blocks(ROOT / page, "sh")).splitlines()
        commands = [shlex.split(line, comments=True) for line in lines]
        commands = [words[1:] for words in commands if words[:1] == ["trackseal"]]
        assert commands
        for words in commands:
            if words[0] != "serve":
                result = run(*words)
                assert result.code == 0, (words, result)

    follow("README.md")
    assert run("demo").code == 0
    monkeypatch.setenv("TRACKSEAL_STORE", "trackseal-demo/store")
    follow("docs/queries.md")
    follow("docs/search.md")
    follow("docs/investigate.md")
    follow("docs/alerts.md")
    follow("docs/incidents.md")
    follow("docs/storage.md")
    follow("docs/proof.md")

"""store-v1.zip is a store as the first release left it, with the answers that it gave.

It holds pruned, erased, live and provisional data, a retired key, annotations, rejects, notes,
drafts, a token and a bundle. Its private keys were thrown away. Never write it again.
"""

import json
import zipfile
from pathlib import Path

import pytest

from tests.support.cli import run

ARCHIVE = Path(__file__).with_name("store-v1.zip")
with zipfile.ZipFile(ARCHIVE) as _archive:
    ANSWERS = json.loads(_archive.read("answers.json"))


@pytest.fixture(autouse=True)
def _unpacked(tmp_path, monkeypatch):
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)


def assert_holds(found, wanted):
    """Later releases may add fields."""
    if isinstance(wanted, dict):
        for name, value in wanted.items():
            assert_holds(found[name], value)
    elif isinstance(wanted, list):
        for pair in zip(found, wanted, strict=True):
            assert_holds(*pair)
    else:
        assert found == wanted


def lines(command):
    result = run(*command.split(), "--json")
    assert result.code == 0, result
    return result.lines


@pytest.mark.parametrize("command", ANSWERS)
def test_the_first_releases_store_gives_the_same_answers(command):
    assert ANSWERS[command]
    assert_holds(lines(command), ANSWERS[command])


def test_the_first_releases_store_can_be_carried_on():
    assert [token["name"] for token in lines("token list")] == ["planner"]
    assert lines("search squeaks")[0]["track"] == "cart"
    assert lines("search trolley --zone dock")[0]["kind"] == "stationary"
    lines("flush")
    assert not lines("last-seen live")[0]["provisional"]
    lines("memory export memory/picker")
    lines("forget people/7")
    assert lines("verify")[0]["erased"] == 2


def test_the_first_releases_store_packs_and_then_answers_and_verifies_the_same():
    before = lines("verify --each"), lines("status")[0]
    assert lines("pack")[0]["segments"] == before[0][0]["verified"] > 0
    assert lines("verify --each") == before[0]
    assert lines("status")[0]["raw_bytes"] < before[1]["raw_bytes"] / 2
    for command, answer in ANSWERS.items():
        assert_holds(lines(command), answer)

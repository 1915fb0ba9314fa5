import io
import json
import sys
import tomllib
from dataclasses import replace

import pytest

from pipeline.queries import positions
from pipeline.tracks import runs, segment
from replay.demo.scenarios import objects
from replay.tune import search
from replay.tune.search import TIME_BOUNDS_S
from tests.support import gate as faults
from tests.support.cli import run


@pytest.fixture(autouse=True)
def capture(monkeypatch, tmp_path):
    """An object at rest for the most part, so that a longer time bound saves bytes."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(search, "QUESTIONS", 15)
    monkeypatch.setattr(search, "ERROR_SHARES", (0.1, 1.0))
    monkeypatch.setattr(search, "TIME_BOUNDS_S", (30.0, 600.0))
    return faults.write_capture(tmp_path / "tag.csv", objects(hours=0.4, tracks=1).tracks[0])


def winner_and_refusals(*flags):
    result = run("tune", "tag.csv", "--json", *flags)
    (tuned,) = result.lines
    assert result.code == (not tuned["passed"])
    winner = tuned["winner"] and (tuned["winner"]["max_error_m"], tuned["winner"]["max_error_s"])
    return winner, [fault.split(":")[0] for v in tuned["refused"] for fault in v["regressions"]]


def evaluated(monkeypatch, data):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    return run("tune", "tag.csv", "--evaluate")


def message(max_error_m, max_error_s):
    genome = {"max_error_m": max_error_m, "max_error_s": max_error_s}
    return json.dumps({"variantId": "g1_v0", "genome": genome}).encode()


def test_the_output_is_a_settings_file_that_gives_the_promised_bytes(tmp_path):
    result = run("tune", "tag.csv")
    assert tomllib.loads(result.out)["policy"] == {
        "max_error_m": 0.1,
        "max_error_s": 600,
        "compress": True,
    }
    assert not (tmp_path / ".trackseal").exists()
    before = run("replay", "tag.csv", "--json", "--store", "before").lines[0]["compact_bytes"]
    (tmp_path / "trackseal.toml").write_text(result.out)
    after = run("replay", "tag.csv", "--json", "--store", "after").lines[0]["compact_bytes"]
    assert after < before and f"Winner  0.1 m, 600 s: {after:,} bytes" in result.out


def test_the_users_errors_are_ceilings(tmp_path):
    assert winner_and_refusals("--max-error", "0.0789", "--max-error-s", "45")[0] == (0.0789, 45)
    (tmp_path / "trackseal.toml").write_text("[policy]\nmax_error_m = 0.09\nmax_error_s = 20")
    assert winner_and_refusals()[0] == (0.09, 20)


def test_a_looser_bound_that_saves_nothing_does_not_win(tmp_path):
    (tmp_path / "tag.csv").write_text("t,x,y\n" + "".join(f"{t},{t},0\n" for t in range(20)))
    assert winner_and_refusals() == ((0.01, 30), [])


def test_the_smallest_candidate_loses_if_its_receipts_fail(monkeypatch):
    faults.sign_wrong_roots(monkeypatch, when=lambda policy: policy.max_error_s > 30)
    assert winner_and_refusals() == ((0.1, 30), ["provenance"])


def test_the_smallest_candidate_loses_if_its_bytes_vary(monkeypatch):
    seals = iter(range(10**6))

    def wavering(rows, policy):
        if policy.max_error_s > 30:
            policy = policy.model_copy(update={"max_error_s": 500 - next(seals) * 7})
        return runs.simplified_runs(rows, policy)

    monkeypatch.setattr(segment, "simplified_runs", wavering)
    assert winner_and_refusals() == ((0.1, 30), ["determinism"])


def test_the_smallest_candidate_loses_if_it_finds_less(monkeypatch):
    where = positions.where

    def astray(scope, *arguments, **options):
        found = where(scope, *arguments, **options)
        segments = scope.view.reader().segments
        policy = segments.evidence(bytes.fromhex(found[0].receipts[0].id)).policy
        return [replace(a, x=a.x + 1) for a in found] if policy.max_error_s > 30 else found

    monkeypatch.setattr(positions, "where", astray)
    assert winner_and_refusals() == ((0.1, 30), ["retrieval"])


def test_with_no_sound_candidate_there_is_no_policy(monkeypatch):
    faults.sign_the_wall_clock(monkeypatch)
    result = run("tune", "tag.csv", "--max-error-s", "30")
    assert result.code == 1 and tomllib.loads(result.out) == {} and "determinism" in result.out


def test_the_genome_states_the_bounds_and_starts_untuned(monkeypatch):
    monkeypatch.setattr(search, "TIME_BOUNDS_S", TIME_BOUNDS_S)
    (genome,) = run("tune", "tag.csv", "--genome", "--max-error", "0.5").lines
    shape = {"scale": "log", "type": "float"}
    assert genome == {
        "max_error_m": {"min": 0.05, "max": 0.5, "default": 0.5, **shape},
        "max_error_s": {"min": 5, "max": 600, "default": 30, **shape},
    }


def test_the_evaluator_gives_a_regressed_genome_the_lowest_score(monkeypatch):
    (sound,) = evaluated(monkeypatch, message(0.1, 600)).lines
    assert sound["primary"] > 8 and not sound["regressed"]
    assert {"noopRate", "costPerWin"} < sound.keys()
    (past_the_ceiling,) = evaluated(monkeypatch, message(0.2, 600)).lines
    faults.sign_wrong_roots(monkeypatch)
    (unproven,) = evaluated(monkeypatch, message(0.1, 600)).lines
    for card in (past_the_ceiling, unproven):
        assert (card["primary"], card["regressed"]) == (0, True)


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"null",
        b"\xff",
        b"[" * 10**5,
        b" " * 2**21,
        message("0.1", 30),
        message(float("nan"), 30),
    ],
    ids=range(7),
)
def test_an_unusable_genome_is_an_error_and_no_score(monkeypatch, data):
    result = evaluated(monkeypatch, data)
    assert (result.code, result.out) == (2, "") and "Standard input" in result.err


def test_darwins_winner_is_judged_again_whatever_its_score_says(monkeypatch, tmp_path):
    record = {"variant": json.loads(message(0.08, 300)), "score": {"regressed": False}}
    (tmp_path / "winner.json").write_text(json.dumps(record), "utf-16")
    assert winner_and_refusals("--check", "winner.json") == ((0.08, 300), [])
    assert winner_and_refusals("--check", "winner.json", "--max-error", "0.05")[1] == ["bounds"]
    faults.sign_wrong_roots(monkeypatch)
    assert winner_and_refusals("--check", "winner.json") == (None, ["provenance"])

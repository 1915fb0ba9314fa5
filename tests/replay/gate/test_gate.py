"""The gate passes a sound pipeline, and each fault fails its own check and no other."""

import json
import select
import socket
from dataclasses import replace

import numpy as np
import pytest

from pipeline.api import queries
from pipeline.events.policy import Policy, PolicyRules
from pipeline.tracks import answers
from replay.demo.scenarios import warehouse
from replay.gate import run as gate
from replay.gate.run import isolated_trial, measured_trial
from tests.support import gate as faults
from tests.support.cli import run

SMALL = replace(gate.SHORT, hours=0.5, tracks=1, questions=20, descriptions=8, scenarios=["people"])


@pytest.fixture(autouse=True)
def _small_and_in_this_process(monkeypatch, tmp_path):
    monkeypatch.setattr(gate, "isolated_trial", measured_trial)
    monkeypatch.setattr(gate, "SHORT", replace(SMALL, runs=1))
    monkeypatch.setenv("TRACKSEAL_EMBEDDING_MODEL", "none")
    monkeypatch.chdir(tmp_path)


def failed(**changes):
    findings = gate.run_gate(replace(SMALL, **{"runs": 1, **changes}), lambda _: None)
    names = [check.name for check in findings.checks if not check.passed]
    assert findings.passed == (not names)
    return names


def noise_capture(path, rows):
    robot = warehouse(hours=rows / 36_000, tracks=1).tracks[0]
    noise = np.random.default_rng(0).normal(0, 3, robot.xyz.shape)
    return faults.write_capture(path, replace(robot, xyz=noise))


def test_a_sound_pipeline_passes_and_leaves_a_report_but_no_store(monkeypatch, tmp_path):
    monkeypatch.setattr(gate, "isolated_trial", isolated_trial)
    with socket.create_server(("127.0.0.1", 0)) as broker:
        address = f"127.0.0.1:{broker.getsockname()[1]}"
        result = run("gate", "--short", "--json", "--broker", address)
        assert not select.select([broker], [], [], 0)[0]
    (found,) = result.lines
    assert (result.code, found["passed"]) == (0, True)
    assert [(c["name"], c["limit"], c["passed"]) for c in found["checks"]] == [
        ("compression", 8, True),
        ("retrieval", 5, True),
        ("receipt_coverage", 100, True),
        ("confidence_raised", 0, True),
        ("byte_identical", 0, True),
    ]
    dense, score, geometric, hybrid = found["workloads"][0]["methods"].values()
    assert (dense["ratio"], dense["fidelity"]["max_error_m"]) == (1, 0)
    assert 0.95 < score["stored_bytes"] / geometric["stored_bytes"] <= 1
    assert 0.09 < geometric["fidelity"]["max_error_m"] <= 0.1 < score["fidelity"]["max_error_m"]
    assert geometric["stored_bytes"] < geometric["source_bytes"] < dense["stored_bytes"]
    assert hybrid["peak_memory_bytes"] > dense["peak_memory_bytes"]
    exact = ("named", "ordered", "timed", "unanswerable")
    assert min(hybrid["success"][kind] for kind in exact) > 80 > hybrid["success"]["paraphrase"]
    assert "words alone" in found["notes"][-1]
    assert [path.name for path in tmp_path.iterdir()] == ["gate-report"]
    folder = tmp_path / "gate-report"
    assert json.loads((folder / "gate.json").read_text()) == found
    for name in ("size.png", "retrieval.png", "semantic.png", "cost.png"):
        assert f"]({name})" in (folder / "report.md").read_text()
        assert (folder / name).read_bytes().startswith(b"\x89PNG")


def test_keeping_every_observation_fails_compression():
    assert failed(rules=PolicyRules(Policy(compress=False))) == ["compression"]


def test_having_no_long_track_fails_compression():
    assert failed(hours=0.1) == ["compression"]


def test_a_loose_bound_fails_retrieval():
    assert failed(rules=PolicyRules(Policy(max_error_m=3))) == ["retrieval"]


def test_drawing_lines_across_gaps_fails_retrieval():
    assert failed(rules=PolicyRules(Policy(max_gap_s=3600))) == ["retrieval"]


def test_one_slow_kind_of_query_fails_latency(monkeypatch):
    faults.stall_now_and_then(monkeypatch, queries, "find_gaps", every=8)
    assert failed(latency=True) == ["latency"]


def test_receipts_that_miss_their_source_fail_coverage(monkeypatch):
    faults.sign_wrong_roots(monkeypatch)
    assert failed() == ["receipt_coverage"]


def test_answers_without_receipts_fail_coverage(monkeypatch):
    monkeypatch.setattr(answers, "cite", lambda *_: ((), False))
    assert failed() == ["receipt_coverage"]


def test_a_summary_that_takes_the_best_confidence_fails(monkeypatch):
    faults.summarise_by_best_confidence(monkeypatch)
    assert failed() == ["confidence_raised"]


def test_a_wall_clock_in_the_signed_bytes_fails_reproducibility(monkeypatch):
    faults.sign_the_wall_clock(monkeypatch)
    assert failed(runs=2) == ["byte_identical"]


def test_a_long_capture_of_noise_fails_by_name_and_its_markup_stays_text(tmp_path):
    capture = noise_capture(tmp_path / "<b>|noise.csv", 10_000)
    result = run("gate", "--short", capture, "--track", "tag")
    assert result.code == 1 and "failed on compression" in result.out
    assert "<b>|noise.csv, tag" in result.out
    assert "<b>" not in (tmp_path / "gate-report/report.md").read_text()


def test_a_short_capture_that_does_not_compress_is_reported_but_does_not_count(tmp_path):
    plan = replace(SMALL, runs=1, captures=[noise_capture(tmp_path / "noise.csv", 300)])
    findings = gate.run_gate(plan, lambda _: None)
    assert findings.checks[0].passed and findings.workloads[1].tracks[0].ratio < 2
    assert findings.notes[0].startswith("noise.csv: 1 of 1 tracks are under 8x, and none")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.csv"], "missing.csv"),
        (["-o", "file"], "--output"),
        (["--max-error", "-1"], "max_error_m"),
        (["--unit", "parsec"], "--unit"),
    ],
)
def test_unusable_input_stops_it_before_any_run(tmp_path, arguments, message):
    (tmp_path / "file").touch()
    result = run("gate", *arguments)
    assert result.code == 2 and message in result.err and "run 1" not in result.err
    assert not (tmp_path / "gate-report").exists()

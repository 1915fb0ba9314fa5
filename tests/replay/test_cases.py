"""Small inputs of kinds that broke other tools, through the command line."""

import csv
import io
from pathlib import Path

import pytest

from pipeline.events.times import to_ns
from tests.support.cli import run

CASES = Path(__file__).parent / "cases"


@pytest.fixture(autouse=True)
def _store(tmp_path, monkeypatch, _no_outside_settings):
    monkeypatch.setenv("TRACKSEAL_STORE", str(tmp_path / "store"))


def ask(*arguments):
    result = run(*arguments, "--json")
    assert result.code == 0, result
    return result.lines


def replay(name, *flags):
    (summary,) = ask("replay", CASES / name, *flags)
    return summary


def where(track, at):
    (answer,) = ask("where", track, "--at", at)
    return answer["status"], answer["x"], answer["y"]


def test_a_backtrack_keeps_its_turn():
    assert replay("backtrack.csv", "--max-gap", 60)["anchors"] == 3
    assert where("backtrack", 10) == ("observed", 10, 0)


def test_a_stop_survives():
    assert replay("dwell.csv", "--max-gap", 120)["anchors"] == 4
    assert where("dwell", 35) == ("interpolated", 5, 0)


def test_ping_pong_keeps_every_row_and_warns(tmp_path):
    path = tmp_path / "pingpong.csv"
    path.write_text("t,x,y\n" + "".join(f"{i},{i % 2 * 100},0\n" for i in range(5000)))
    result = run("replay", path, "--json")
    assert result.lines[0]["anchors"] == 5000 and "two objects may share an id" in result.err


def test_nanoseconds_are_exact_on_export():
    replay("nanoseconds.csv")
    rows = csv.DictReader(io.StringIO(run("export", "--format", "csv", "--source").out))
    assert [row["t_ns"] for row in rows] == ["1700000000000000001", "1700000000000000100"]


def test_tum_with_a_bom():
    assert replay("bom.tum")["accepted"] == 2


def test_a_short_tum_row_is_named(tmp_path):
    result = run("replay", CASES / "short-row.tum")
    assert result.code == 2 and not (tmp_path / "store").exists()
    assert "short-row.tum, line 1: 7 fields were found, and 8 are wanted" in result.err


def test_a_clock_reset_keeps_all_rows_and_is_never_crossed():
    summary = replay("clock-reset.csv")
    assert summary["accepted"] == 5 and "clock is reset" in summary["warnings"][0]
    assert where("clock-reset", 1_000_000) == ("last_seen", 2, 0)
    (last,) = ask("where", "clock-reset", "--at", 1_800_000_000)
    assert (last["x"], last["y"], last["t_ns"]) == (3, 0, 1700000090 * 10**9)


def test_unknown_covariance_stays_unknown():
    replay("covariance.csv", "--no-compress")
    rows = csv.DictReader(io.StringIO(run("export", "--format", "csv", "--source").out))
    assert [row["cov_xx"] for row in rows] == ["", "", "0.04"]
    answers = ask("where", "covariance", "--at", 0, "--at", 1, "--at", 2, "--exact")
    assert [answer["variance_m2"] for answer in answers] == [None, None, 0.04]


def test_nan_is_a_reject_and_output_stays_strict_json():
    summary = replay("nan.jsonl")
    assert (summary["read"], summary["accepted"], summary["rejected"]) == (3, 2, 1)
    (reject,) = ask("rejects")
    assert (reject["source"], reject["line"], reject["reason"]) == ("nan.jsonl", 2, "position")


@pytest.mark.parametrize("barrier", [False, True])
def test_midnight_is_interpolated_and_the_strip_visited(tmp_path, barrier):
    if barrier:
        start = tmp_path / "boundary.csv"
        start.write_text("".join((CASES / "boundary.csv").read_text().splitlines(True)[:3]))
        ask("replay", start)
    assert replay("boundary.csv")["segments"] == 1 + barrier
    assert where("boundary", "2025-01-02T00:00:00Z") == ("interpolated", 2, 0)
    (visit,) = ask("visits", "--box", "1.5,-1,2.5,1")
    assert visit["enter_ns"] < to_ns("2025-01-02T00:00:00Z") < visit["exit_ns"]


def test_midnight_in_a_gap_is_last_seen_and_no_visit():
    replay("boundary.csv", "--max-gap", 1.5)
    assert where("boundary", "2025-01-02T00:00:00Z") == ("last_seen", 1, 0)
    assert ask("visits", "--box", "1.5,-1,2.5,1") == []

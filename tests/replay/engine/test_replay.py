"""Replay as a whole: again, grown, killed, paced, undone."""

import gzip
import os
import pty
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing, suppress

import numpy as np
import pandas as pd
import pytest

import replay
from pipeline.api.store import Store
from pipeline.events.errors import InputError, NotFoundError
from pipeline.events.rejects import decode_rejects
from pipeline.events.rows import Rows
from pipeline.events.topics import Topic
from replay.engine import spool
from replay.engine.delivery import LONGEST_WAIT_S, Pacer, in_ticks
from replay.engine.driver import replay_rows
from replay.readers import delimited
from tests.support.cli import run

PLACE = ["track", "frame", "t_ns", "x", "y", "z"]
COMMAND = [sys.executable, "-m", "pipeline.cli", "replay"]


def fleet(path, steps=300, start=0, tracks=3, bad=()):
    """Robots on circles at 10 Hz, interleaved, with a bad row after each step in `bad`."""
    lines = ["robot,t,x,y"]
    for i in range(start, start + steps):
        x, y = 5 * np.cos(i / 50), 5 * np.sin(i / 50)
        lines += [
            f"r{k},{1700000000 + i // 10}.{i % 10},{x + k:.3f},{y:.3f}" for k in range(tracks)
        ]
        lines += ["r0,never,0,0"] * (i in bad)
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "store") as store:
        yield store


def counts(store):
    return {track.track: track.observations for track in store.tracks()}


def log_bytes(store, topic):
    log = store._wiring.log
    return [record.value for p in range(len(log.bounds(topic))) for record in log.scan(topic, p)]


def reject_lines(store):
    return [r.line for value in log_bytes(store, Topic.REJECTS) for r in decode_rejects(value)]


def test_the_summary_has_the_contract_fields_and_true_sizes(store, tmp_path):
    path = fleet(tmp_path / "a.csv", bad=[5])
    (summary,) = run("replay", path, "--store", tmp_path / "store", "--json").lines
    named = [summary[name] for name in ("read", "accepted", "rejected", "tracks", "segments")]
    assert named == [901, 900, 1, 3, 3]
    assert summary["anchors"] == len(store.anchors()) and summary["dense_bytes"] == 900 * 32
    assert summary["compact_bytes"] == sum(map(len, log_bytes(store, Topic.SEGMENTS)))
    assert not any(track.provisional for track in store.tracks())


def test_several_files_are_summed_and_a_repeated_one_counts_once(store, tmp_path):
    paths = fleet(tmp_path / "a.csv"), fleet(tmp_path / "b.csv", start=300)
    result = replay.replay(store, [*paths, paths[0]])
    assert (result.accepted, result.tracks, result.segments) == (1800, 3, 6)
    assert result.compact_bytes == sum(map(len, log_bytes(store, Topic.SEGMENTS)))


def test_replaying_again_adds_nothing_however_the_file_is_saved(store, tmp_path):
    path = fleet(tmp_path / "a.csv", tracks=1, bad=[5, 9])
    first = replay.replay(store, path, track="mine")
    before = [log_bytes(store, topic) for topic in Topic]
    (moved := tmp_path / "moved.gz").write_bytes(gzip.compress(path.read_bytes()))
    for again in (replay.replay(store, other, track="mine") for other in (path, moved)):
        assert (first.added, again.added, again.anchors) == (300, 0, first.anchors)
    assert [log_bytes(store, topic) for topic in Topic] == before


def test_a_file_that_grows_adds_only_its_new_rows_and_rejects(store, tmp_path):
    added = []
    for steps in (100, 250, 250, 400):
        result = replay.replay(store, fleet(tmp_path / "a.csv", steps, bad=[5, 200]))
        added.append(result.added)
        assert not result.warnings and result.dense_bytes == steps * 3 * 32
    assert added == [300, 450, 0, 450] and reject_lines(store) == [20, 606]
    assert counts(store) == {"r0": 400, "r1": 400, "r2": 400}
    assert replay.undo(store, tmp_path / "a.csv").rows == 1200 and counts(store) == {}


def test_a_changed_file_is_not_taken_for_the_one_before(store, tmp_path):
    replay.replay(store, path := fleet(tmp_path / "a.csv"))
    path.write_text(path.read_text().replace("r1,1700000010.0,", "r1,1700000010.01,"))
    result = replay.replay(store, path)
    assert result.added == 900 and "--undo" in result.warnings[0]


def test_rows_that_were_forgotten_are_not_added_again(store, tmp_path):
    replay.replay(store, path := fleet(tmp_path / "a.csv"))
    store.forget("r1", start="1700000010", end="1700000020")
    before = counts(store)
    again = replay.replay(store, path)
    assert again.added == 0 and "erased" in again.warnings[0]
    assert counts(store) == before == {"r0": 300, "r1": 199, "r2": 300}


def test_a_file_that_grows_within_one_stamp_adds_only_the_new_rows(store, tmp_path):
    path = tmp_path / "a.csv"
    for text in ("t,x,y\n0,0,0\n1,1,0\n", "t,x,y\n0,0,0\n1,1,0\n1,2,0\n2,3,0\n"):
        path.write_text(text)
        assert replay.replay(store, path).added == 2
    assert store.observations()["x"].tolist() == [0, 1, 2, 3]


def test_other_bounds_need_an_undo_first(store, tmp_path):
    flags = fleet(tmp_path / "a.csv"), "--store", tmp_path / "store", "--json"
    tight = run("replay", *flags).lines[0]
    refused = run("replay", *flags, "--max-error", 1)
    assert refused.code == 2 and "--undo" in refused.lines[0]["message"]
    assert run("replay", *flags, "--undo").lines == [{"rows": 900, "tracks": 3, "segments": 3}]
    wide = run("replay", *flags, "--max-error", 1).lines[0]
    assert wide["added"] == 900 and wide["anchors"] < tight["anchors"]
    report = store.verify()
    assert (report.verified, report.erased, report.failed) == (3, 3, 0)


def test_an_older_capture_is_backfilled_and_undone_alone(store, tmp_path):
    replay.replay(store, fleet(tmp_path / "new.csv", start=300))
    old = fleet(tmp_path / "old.csv")
    assert not replay.replay(store, old).warnings
    assert store.where("r0", "1700000029.95").status == "interpolated"
    replay.undo(store, old)
    assert store.where("r0", "1700000029.95").status == "unknown" and counts(store)["r0"] == 300
    with pytest.raises(NotFoundError, match=r"old\.csv"):
        replay.undo(store, old)


def test_a_late_fault_in_the_second_file_stores_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1024)
    late = fleet(tmp_path / "b.csv", start=300)
    late.write_text(late.read_text() + "robot,t,y,x\n")
    result = run("replay", fleet(tmp_path / "a.csv"), late, "--store", tmp_path / "store")
    assert result.code == 2 and "b.csv, line 902" in result.err
    assert not (tmp_path / "store").exists()


def test_a_dry_run_shows_the_reading_and_makes_no_store(tmp_path):
    flags = fleet(tmp_path / "a.csv", bad=[0]), "--dry-run", "--store", tmp_path / "store"
    shown = " ".join(run("replay", *flags, "--unit", "cm").out.split())
    for part in ("format csv", "t=t, x=x, y=y, track=robot", "unit cm", "time seconds", "line 5"):
        assert part in shown
    assert "2023-11-14T22:13:20" in shown and "x -0.050 to 0.070" in shown and "limit 5 s" in shown
    assert run("replay", *flags, "--json", "--max-gap", 9).lines[0]["max_gap_s"] == [9, 9]
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize(
    "flags",
    [
        "--unit furlong",
        "--format xls",
        "--speed 0",
        "--speed nan",
        "--max-error -1",
        "--columns x",
        "--columns w=a",
        "--encoding base64",
        "--timezone Mars",
        "--dry-run --undo",
        "missing.csv",
    ],
)
def test_a_bad_flag_exits_2_and_makes_no_store(tmp_path, flags):
    result = run("replay", fleet(tmp_path / "a.csv", 2), *flags.split(), "--store", tmp_path / "s")
    assert result.code == 2 and result.err and not (tmp_path / "s").exists()


def test_windows_are_whole_and_bytes_do_not_depend_on_blocks_or_memory(tmp_path, monkeypatch):
    path = fleet(tmp_path / "a.csv", 17_000)
    with Store(tmp_path / "one") as store:
        assert replay.replay(store, path).segments == 3 * 3
        key = next((tmp_path / "one").rglob("*.pem"))
        topics = [topic for topic in Topic if topic is not Topic.PACKS]  # which hold times
        first = [log_bytes(store, topic) for topic in topics]
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 50_000)
    monkeypatch.setattr(spool, "MEMORY_BYTES", 0)
    monkeypatch.setattr(spool, "SORT_ROWS", 5000)
    with Store(tmp_path / "two", key=key) as store:
        replay.replay(store, path)
        assert [log_bytes(store, topic) for topic in topics] == first


def test_a_killed_replay_resumes_to_the_same_anchors(store, tmp_path):
    path, folder = fleet(tmp_path / "a.csv", 9000, bad=[3]), tmp_path / "store"
    with subprocess.Popen([*COMMAND, path, "--store", folder, "--speed", "50"]) as process:
        try:
            while not counts(store) and process.poll() is None:
                time.sleep(0.02)
            second = run("replay", path, "--store", folder)
        finally:
            process.kill()
    assert process.returncode == -signal.SIGKILL
    assert second.code == 2 and "another process is replaying" in second.err
    held = sum(counts(store).values())
    assert 0 < held < 27_000
    assert replay.replay(store, path).added == 27_000 - held
    assert counts(store) == {"r0": 9000, "r1": 9000, "r2": 9000} and reject_lines(store) == [14]
    assert store.verify().coverage == 1
    with Store(tmp_path / "whole") as whole:
        replay.replay(whole, path)
        assert whole.observations()[PLACE].equals(store.observations()[PLACE])
        assert whole.digest().geometry == store.digest().geometry


def test_a_paced_replay_takes_its_time_and_gives_the_same_anchors(store, tmp_path):
    paths = fleet(tmp_path / "a.csv", 9000, tracks=2), tmp_path / "b.csv"
    paths[1].write_text("t,x,y\n1700000400,0,0\n1700000401,1,0\n")
    start = time.monotonic()
    replay.replay(store, paths, speed=1500)
    assert time.monotonic() - start > 0.4
    with Store(tmp_path / "unpaced") as unpaced:
        replay.replay(unpaced, paths)
        assert unpaced.digest().geometry == store.digest().geometry


def test_ticks_follow_the_captures_times_across_tracks():
    def rows(*t_ms):
        return Rows.in_frame(np.array(t_ms) * 10**6, np.zeros((len(t_ms), 3)))

    with closing(spool.Scratch()) as scratch:
        ticks = in_ticks([("a", rows(0, 150, 450)), ("b", rows(100, 250))], Counter(), 2, scratch)
        found = [(t_ns // 10**6, [b.tracks[i] for i in b.track]) for t_ns, b in ticks]
    assert found == [(150, ["a", "b", "a"]), (250, ["b"]), (450, ["a"])]


def test_the_pacer_makes_up_lateness_and_skips_long_pauses():
    now, waits = iter([0, 0, 0.1, 1.5, 1.5, 2]), []
    pacer = Pacer(2, lambda: next(now), waits.append)
    for t_s in (100, 101, 102, 104, 10**6):
        pacer.wait_for(t_s * 10**9)
    assert waits == pytest.approx([0, 0.4, 0, 0.5, LONGEST_WAIT_S])


def test_privacy_settings_apply_and_a_second_replay_still_adds_nothing(tmp_path):
    (folder := tmp_path / "store").mkdir()
    (folder / "trackseal.toml").write_text(
        f'[privacy]\nkey = "{"k" * 32}"\nzones = [{{box = [-9, 0.02, 9, 0.05]}}]\n'
    )
    with Store(folder) as store:
        replay.replay(store, path := fleet(tmp_path / "a.csv"))
        before = log_bytes(store, Topic.OBSERVATIONS)
        assert "r0" not in counts(store) and replay.replay(store, path).added == 0
        assert log_bytes(store, Topic.OBSERVATIONS) == before


@pytest.mark.parametrize("format", ["csv", "parquet", "tum"])
def test_our_own_exports_replay_to_the_same_observations(store, tmp_path, format):
    rng = np.random.default_rng(1)
    extras = {name: np.full(50, 0.5) for name in ("qx", "qy", "qz", "qw")}
    if format != "tum":
        extras |= {"confidence": rng.random(50), "cov_xx": rng.random(50), "yaw": rng.random(50)}
    t_ns = 1700000000_000000001 + np.arange(50) * 10**8
    rows = Rows.in_frame(t_ns, rng.random((50, 3)), "-1", **extras)
    replay_rows(store, {'=cmd;+"x", y': rows})
    store.export(path := tmp_path / "out", format, source=True)
    names = {"track": '=cmd;+"x", y', "frame": "-1"} if format == "tum" else {}
    with Store(tmp_path / "again") as again:
        assert not replay.replay(again, path, **names).rejected
        columns = [*PLACE, *extras]
        assert again.observations()[columns].equals(store.observations()[columns])


def test_a_dataframe_replays_with_its_index_as_the_time(store):
    index = pd.date_range("2025-01-01", periods=4, freq="s", tz="Europe/Berlin")
    frame = pd.DataFrame({"robot": ["a", "a", 7, "a"], "X [mm]": [0, 1000, 5, None], "Y": 0}, index)
    assert replay.inspect(frame).track_names == ("7", "a")
    result = replay.replay(store, frame)
    assert (result.accepted, result.rejected, result.captures[0].first_reject.line) == (3, 1, 4)
    assert store.where("a", "2024-12-31T23:00:00.5Z").x == 0.5
    with pytest.raises(InputError, match="'units' is not an option"):
        replay.replay(store, frame, units="mm")


def test_a_terminal_gets_a_progress_bar_and_pandas_stays_out(tmp_path):
    check = (
        "import sys; from pipeline.cli.main import run; code = run(sys.argv[1:]); "
        "sys.exit(code or 'pandas' in sys.modules)"
    )
    path = fleet(tmp_path / "[red]a.csv", bad=[4])
    ours, theirs = pty.openpty()
    command = [sys.executable, "-c", check, "replay", path, "--store", tmp_path / "store"]
    with subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while part := os.read(ours, 4096):
                shown += part
    os.close(ours)
    assert process.returncode == 0
    assert b"Reading [red]a.csv" in shown and b"Replaying" in shown and b"100%" in shown


@pytest.mark.kafka
def test_on_kafka_a_replay_gives_the_same_anchors_and_adds_nothing_twice(
    store, tmp_path, broker, namespace, start_worker
):
    path = fleet(tmp_path / "a.csv", bad=[4])
    replay.replay(store, path)
    with Store(tmp_path / "kafka", broker=broker, namespace=namespace) as remote:
        start_worker(tmp_path / "kafka")
        assert [replay.replay(remote, path).added for _ in range(2)] == [900, 0]
        assert remote.digest().geometry == store.digest().geometry
        assert reject_lines(remote) == [17]

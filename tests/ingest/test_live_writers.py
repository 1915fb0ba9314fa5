import asyncio
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from pipeline import InputError, Observation, Policy, Store, StoreError
from tests.support.kafka import eventually
from tests.support.live import logged, logged_rejects
from tests.support.web import session


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path) as opened:
        yield opened


def seen(second, x=0.0, track="r1", **fields):
    return Observation(track=track, t_ns=second * 10**9, x=x, y=0, **fields)


def test_a_write_can_be_queried_without_a_flush(store):
    with store.writer(policy=Policy(max_gap_s=60)) as writer:
        writer.write(seen(0))
        writer.write(seen(20, 2.0))
        eventually(lambda: len(logged(store._wiring.log)) == 2)
        answer = store.where("r1", 10.0)
        assert (answer.status, answer.x, answer.provisional) == ("interpolated", 1, True)


def test_a_flush_reports_all_since_the_last(store):
    with store.writer() as writer:
        writer.write(seen(second) for second in range(3000))
        writer.write(pd.DataFrame({"track": "r1", "t_ns": [0, 1], "x": 0.0, "y": 0.0}))
        writer.write(seen(5, confidence=2))
        written = writer.flush()
        assert (written.accepted, written.repeats, len(written.offsets)) == (3002, 1, 1)
        assert [reject.reason for reject in written.rejects] == ["confidence"]
        assert writer.flush().accepted == 0
        with pytest.raises(InputError):
            writer.write([{"track": "r1"}])
    with pytest.raises(StoreError, match="closed"):
        writer.write(seen(0))


def test_threads_share_a_writer(store):
    with store.writer() as writer, ThreadPoolExecutor(4) as threads:
        list(threads.map(writer.write, [seen(n, track=f"r{n % 7}") for n in range(5000)]))
    assert sorted(t_ns // 10**9 for _, t_ns, _ in logged(store._wiring.log)) == [*range(5000)]


def test_tasks_share_an_async_writer(store):
    async def write():
        async with store.async_writer() as writer:
            await asyncio.gather(*(writer.write(seen(second)) for second in range(50)))
            return await writer.flush()

    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(asyncio.run, write()).result().accepted == 50
    assert len(logged(store._wiring.log)) == 50


def test_closing_a_store_writes_what_its_writers_hold(store, tmp_path):
    with Store(tmp_path) as other:
        other.writer().write(seen(0))
    assert len(logged(store._wiring.log)) == 1


def test_a_script_that_forgets_to_close_still_writes(store, tmp_path):
    script = "import sys; from pipeline import *\n"
    script += "Store(sys.argv[1]).writer().write(Observation(track='a', t_ns=1, x=2, y=3))"
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert logged(store._wiring.log) == [("a", 1, 2)]


def test_repeats_that_do_reach_the_log_change_no_answer_and_no_anchor(tmp_path):
    path = [seen(second, second**2 % 7 * 0.03 + second // 20) for second in range(200)]
    found = []
    for copies in 1, 2:
        with Store(tmp_path / str(copies)) as store:
            for _ in range(copies):
                store.write(path)
            store.flush()
            answers = [store.where("r1", half / 2) for half in range(0, 400, 7)]
            anchors = store.anchors("r1")[["t_ns", "x"]].to_numpy().tolist()
            found.append(([(a.status, a.x, a.error_m) for a in answers], anchors))
    assert found[0] == found[1]


def test_a_request_is_written_row_by_row_within_its_scope(store):
    rows = [{"track": track, "t": 1, "x": 1, "y": 1} for track in ("mine", "theirs")]
    body = json.dumps([*rows, {"track": "theirs", "t": 1}]).encode()
    scoped, log = session(store, tracks=["mine"]).ingesting(), store._wiring.log
    for repeats in 0, 1:
        written = scoped.write(body, "Application/JSON; charset=utf-8")
        assert (written.accepted, written.repeats) == (1, repeats)
        assert [(r.line, r.reason) for r in written.rejects] == [(2, "forbidden"), (3, "position")]
    assert logged(log) == [("mine", 10**9, 1)]
    assert "theirs" not in repr(logged_rejects(log))

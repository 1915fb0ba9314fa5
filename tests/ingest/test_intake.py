import threading
import time
from dataclasses import replace

import pytest

from pipeline.events.errors import StoreError
from pipeline.events.policy import PolicyRules
from pipeline.events.rows import Batch
from pipeline.events.topics import Topic, partition_of
from pipeline.ingest import intake as intake_module
from pipeline.ingest.bridge import Bridge, Source
from pipeline.ingest.decoder import Decoded
from pipeline.ingest.intake import Intake, WriteRequest
from pipeline.ingest.privacy import Privacy
from pipeline.ingest.vda5050 import Vda5050Decoder
from pipeline.ingest.writer import BatchWriter
from pipeline.log.embedded import EmbeddedLog
from tests.support.kafka import eventually
from tests.support.live import logged, logged_rejects, walk
from tests.support.messages import vda_position


class FailingLog(EmbeddedLog):
    """While `down`, it fails as Kafka can: after storing the first entry of its first write."""

    down = False
    failures = 0

    def append(self, entries):
        if self.down:
            super().append([] if self.failures else entries[:1])
            self.failures += 1
            raise StoreError("The log is down.")
        return super().append(entries)


@pytest.fixture
def log(tmp_path):
    return FailingLog(tmp_path / "log.db", "test", 4)


def new_intake(log, *, retry=True, linger_s=0, **privacy):
    writer = BatchWriter(log, PolicyRules().for_track, privacy=Privacy(**privacy))
    return Intake(writer, retry=retry, linger_s=linger_s)


def submit(intake, batch, timeout_s=30):
    request = WriteRequest(lambda: Decoded(batch, []), len(batch), "test")
    return request.written if intake.submit(request, timeout_s) else None


def test_writes_that_wait_together_share_records_and_each_gets_its_own_answer(log):
    intake = new_intake(log, linger_s=600)
    answers = [submit(intake, walk(track, [at], at)) for at in range(50) for track in "ac"]
    refused = submit(intake, walk("a", [1], confidence=2))
    assert intake.drain(30)
    assert sum(end for _, end in log.bounds(Topic.OBSERVATIONS)) == 2
    assert len(logged(log)) == 100
    for answer, track in zip(answers, "ac" * 50, strict=True):
        written = answer.result()
        assert (written.accepted, written.rejects) == (1, ())
        assert [span.partition for span in written.offsets] == [partition_of(track, 4)]
    assert (refused.result().offsets, refused.result().rejects[0].reason) == ((), "confidence")


def test_a_stamp_far_in_the_future_is_rejected_and_a_fast_clock_is_not(log):
    now = int(time.time())
    batch = Batch.concat([walk("a", [1], now + 60), walk("a", [2], now + 3600)])
    assert submit(new_intake(log), batch).result().accepted == 1
    assert [x for _, _, x in logged(log)] == [1]
    assert [reject.reason for reject in logged_rejects(log)] == ["future"]


@pytest.mark.parametrize("privacy", [{}, {"key": "0123456789abcdef"}])
def test_a_repeat_is_stored_once_even_after_a_restart(log, privacy):
    first = Batch.concat([walk("a", [1, 2], yaw=0.5), walk("b", [1], lost=True), walk("c", [1])])
    intake = new_intake(log, **privacy)
    assert submit(intake, Batch.concat([first, first])).result().repeats == 4
    assert submit(intake, walk("c", [1])).result().repeats == 1
    again = submit(new_intake(log, **privacy), Batch.concat([walk("c", [1, 2]), first])).result()
    assert (again.accepted, again.repeats, len(logged(log))) == (6, 5, 5)


def test_rows_that_differ_in_any_column_are_not_repeats(log):
    row = walk("a", [1])
    swapped = replace(row, rows=replace(row.rows, xyz=row.rows.xyz[:, ::-1]))
    others = [{"frame": "L2"}, {"yaw": 0.5}, {"confidence": 0.5}, {"z": 2}, {"lost": True}]
    batch = Batch.concat(
        [row, swapped, walk("b", [1]), walk("a", [1], 1), *(walk("a", [1], **o) for o in others)]
    )
    assert submit(new_intake(log), batch).result().repeats == 0


def test_a_late_repeat_does_not_look_like_a_step_across_a_privacy_zone(log):
    intake = new_intake(log, zones=[{"box": (4, -1, 6, 1)}])
    for batch in walk("a", [1, 2, 5, 8]), walk("a", [1]):
        submit(intake, batch).result()
    assert [x for _, _, x in logged(log)] == [1, 2, None, 8]


def test_what_is_remembered_is_bounded(log, monkeypatch):
    monkeypatch.setattr("pipeline.ingest.repeats.REMEMBERED_ROWS", 10)
    intake = new_intake(log)
    for start in range(0, 50, 5):
        submit(intake, walk("a", [0] * 5, start)).result()
    assert submit(intake, walk("a", [0] * 10, 40)).result().repeats == 10
    assert submit(intake, walk("a", [0] * 10)).result().repeats == 0


def test_an_outage_fills_the_queue_and_then_loses_and_repeats_nothing(log, monkeypatch):
    monkeypatch.setattr(intake_module, "QUEUE_ROWS", 250)
    log.down = True
    intake = new_intake(log)
    batches = [Batch.concat([walk(t, range(50), 50 * n) for t in "ac"]) for n in range(3)]
    answers = [submit(intake, batch, 0.01) for batch in batches]
    eventually(lambda: log.failures > 1)
    assert answers[2] is None
    assert not answers[0].done()
    assert not intake.drain(0.01)
    log.down = False
    assert intake.drain(30)
    assert [answer.result().accepted for answer in answers[:2]] == [100, 100]
    assert [row[:2] for row in logged(log)] == [(t, s * 10**9) for t in "ac" for s in range(100)]


def test_without_retry_a_failed_write_raises_and_can_be_sent_again(log):
    intake, batch = new_intake(log, retry=False), Batch.concat([walk(t, [1]) for t in "ac"])
    log.down = True
    with pytest.raises(StoreError):
        submit(intake, batch).result()
    log.down = False
    assert submit(intake, batch).result().repeats == 1
    assert len(logged(log)) == 2


class OneMessage(Source):
    name = "test"
    acknowledged = closed = False

    def __init__(self):
        self._messages = [vda_position(0, 1.0)]

    def poll(self, timeout_s):
        time.sleep(timeout_s)
        messages, self._messages = self._messages, []
        return messages

    def mark(self):
        return lambda: setattr(self, "acknowledged", True)

    def close(self):
        self.closed = True


def test_a_bridge_stopped_during_an_outage_acknowledges_nothing_and_says_so(log, monkeypatch):
    monkeypatch.setattr("pipeline.ingest.bridge._SHUTDOWN_S", 0.1)
    log.down = True
    source, stop = OneMessage(), threading.Event()
    threading.Thread(target=lambda: (eventually(lambda: log.failures), stop.set())).start()
    with pytest.raises(StoreError, match=r"None of them was acknowledged. The log is down"):
        Bridge(source, Vda5050Decoder(), new_intake(log)).run(stop)
    assert (source.acknowledged, source.closed) == (False, True)

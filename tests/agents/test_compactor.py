import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline import Policy, StoreError
from pipeline.agents.compactor import Compactor
from pipeline.agents.hosting.agent import Environment
from pipeline.agents.hosting.runner import Runner
from pipeline.events import limits
from pipeline.events.envelope import Domain, Envelope
from pipeline.events.records import Barrier, Slices, decode_record, encode_record
from pipeline.events.rejects import decode_rejects
from pipeline.events.rows import Rows
from pipeline.events.topics import Topic
from pipeline.ingest.dataframes import frame_to_batch
from pipeline.log.embedded import EmbeddedLog
from pipeline.log.interface import Entry, Record
from pipeline.queries.checks import check_steps
from pipeline.tracks.checkpoints import Head, decode_checkpoint
from pipeline.tracks.segment import decode_segment
from pipeline.tracks.verify import Findings
from replay.bench.worst_cases import worst_cases
from tests.support.tracks import SIGNER, T0, TRUST, S, cases, walk

BARRIER = encode_record(Barrier())


def slices(data, track="r", policy=None, capture=b""):
    rows = data if isinstance(data, Rows) else frame_to_batch(data, track).rows
    return encode_record(Slices([track], [len(rows)], [policy or Policy()], rows, capture))


def compactor(partitions=1):
    return Compactor("ns", 0, partitions, SIGNER, Head())


def fold(values, size=1000, agent=None, clock=0):
    agent = agent or compactor()
    records = [Record(offset, clock, value) for offset, value in enumerate(values)]
    return [e for at in range(0, len(records), size) for e in agent.feed(records[at : at + size])]


def decoded(entries, domain):
    envelopes = [Envelope.decode(e.value) for e in entries if e.topic == Topic.SEGMENTS]
    decode = decode_segment if domain is Domain.SEGMENT else decode_checkpoint
    return [decode(envelope) for envelope in envelopes if envelope.is_in(domain)]


def spans(entries):
    receipts = [segment.receipt for segment in decoded(entries, Domain.SEGMENT)]
    return [(r.first_offset, r.last_offset, r.count) for r in receipts]


@given(cases(), st.integers(1, 5))
@settings(max_examples=30)
def test_the_same_log_gives_the_same_bytes_however_and_whenever_it_is_polled(case, size):
    values = [slices(walk(9000)[:8000], "big"), slices(walk(9000)[8000:], "big")]
    for index, (chunk, flush) in enumerate(zip(case.chunks, case.flushes, strict=True)):
        values += [slices(chunk, f"r{index % 2}", case.policy), *[BARRIER] * flush]
    values.append(BARRIER)
    assert fold(values, size, clock=12345) == fold(values)


def test_a_window_seals_between_records_when_full_or_when_its_policy_or_capture_changes():
    part = walk(5000)
    values = [
        slices(part),
        slices(part),
        slices(part[:3]),
        slices(part[:4], "r", Policy(max_gap_s=9)),
    ]
    values += [slices(part[:5], "r", Policy(max_gap_s=9), b"12345678"), BARRIER]
    assert spans(fold(values)) == [(0, 1, 10_000), (2, 2, 3), (3, 3, 4), (4, 4, 5)]


def test_checkpoints_tile_the_offsets_and_chain():
    agent = compactor()
    values = [slices(walk(9)), encode_record(Barrier(T0)), BARRIER, slices(walk(9))]
    entries = fold(values, agent=agent)
    first, second = decoded(entries, Domain.CHECKPOINT)
    assert (first.start, first.end, first.barrier_ns) == (0, 2, T0)
    assert first.segments == (Envelope.decode(entries[0].value).id,)
    assert (second.start, second.end, second.barrier_ns, second.segments) == (2, 3, None, ())
    assert second.previous == Envelope.decode(entries[1].value).id
    assert (agent.settled_offset, agent.next_offset, agent.open_rows) == (3, 4, 9)


@pytest.mark.parametrize(
    ("cap", "value"),
    [("EPOCH_OPEN_ROWS", 30), ("EPOCH_ROWS", 30), ("EPOCH_SEGMENTS", 3), ("EPOCH_RECORDS", 3)],
)
def test_each_cap_acts_as_a_barrier(monkeypatch, cap, value):
    monkeypatch.setattr(limits, cap, value)
    entries = fold([slices(walk(10), f"r{index}") for index in range(7)])
    assert [(c.start, c.end) for c in decoded(entries, Domain.CHECKPOINT)] == [(0, 3), (3, 6)]


def test_the_timer_asks_for_one_barrier_when_an_epoch_is_old():
    agent = compactor()
    assert agent.due(T0) == []
    fold([slices(walk(3))], agent=agent, clock=T0 // 10**6)
    assert agent.due(T0 + 899 * S) == []
    (entry,) = agent.due(T0 + 900 * S)
    assert decode_record(entry.value) == Barrier(T0 + 900 * S)
    assert agent.due(T0 + 901 * S) == []


def test_a_clock_that_steps_back_does_not_stop_the_timer():
    agent = compactor()
    fold([slices(walk(3))], agent=agent, clock=T0 // 10**6)
    assert agent.due(T0 - 3600 * S) == agent.due(T0 - 2701 * S) == []
    assert len(agent.due(T0 - 2700 * S)) == 1


def altered(**fields):
    return msgpack.packb(msgpack.unpackb(slices(walk(3))) | fields)


@pytest.mark.parametrize(
    "bad",
    [
        b"",
        b"\x91" * 5000,
        altered(v=2),
        altered(counts=[4]),
        altered(tracks=["a\nb"]),
        altered(policy=[-1]),
        altered(policies=[[-1.0, 30.0, 5.0, True]]),
        altered(frames=[]),
        altered(capture=b"x"),
        slices(walk(3).assign(x=np.nan)),
        slices(walk(3).assign(t_ns=2**63 - 1)),
    ],
    ids=range(11),
)
def test_an_unusable_record_is_rejected_and_blocks_nothing(bad):
    entries = fold([slices(walk(3)), bad, slices(walk(4)), BARRIER])
    (reject,) = decode_rejects(entries[0].value)
    assert (reject.source, reject.line, reject.reason) == ("observations/0", 1, "record")
    assert spans(entries) == [(0, 2, 7)]


def test_a_track_in_the_wrong_partition_is_rejected():
    entries = fold([slices(walk(3), "r"), BARRIER], agent=compactor(partitions=8))
    assert "another partition" in decode_rejects(entries[0].value)[0].message
    assert spans(entries) == []


def test_a_hole_in_the_offsets_stops_the_agent():
    with pytest.raises(StoreError, match="Offset 0"):
        compactor().feed([Record(1, 0, BARRIER)])


@pytest.mark.parametrize("survived", range(7))
def test_after_a_crash_at_any_output_the_log_ends_up_the_same(tmp_path, survived):
    values = [slices(walk(8192)), slices(walk(5), "a"), BARRIER] * 2
    wanted = fold(values)
    log = EmbeddedLog(tmp_path / "log.db", "ns", 1)
    log.append([*(Entry(Topic.OBSERVATIONS, 0, value) for value in values), *wanted[:survived]])
    runner = Runner(Environment(log, SIGNER, TRUST), [Compactor])
    while runner.step():
        pass
    assert [r.value for r in log.scan(Topic.SEGMENTS, 0)] == [entry.value for entry in wanted]
    list(check_steps(log, findings := Findings(TRUST)))
    assert findings.report().verified == 4
    log.close()


def test_old_checkpoints_that_a_paused_worker_repeats_do_not_rewind_into_expired_source(tmp_path):
    entries = fold([BARRIER] * 300)
    log = EmbeddedLog(tmp_path / "log.db", "ns", 1)
    log.append([*[Entry(Topic.OBSERVATIONS, 0, BARRIER)] * 300, *entries, *entries[:260]])
    log.expire(Topic.OBSERVATIONS, 0, 300)
    assert Compactor.resume(Environment(log, SIGNER, TRUST), 0).next_offset == 300
    log.close()


def noise(count):
    rng = np.random.default_rng(0)
    t_ns, xyz = np.sort(rng.integers(-(2**61), 2**61, count)), rng.normal(0, 1e6, (count, 3))
    return {"random": (t_ns, xyz), "one stamp": (np.full(count, T0), xyz)}


@pytest.mark.parametrize(("name", "track"), (worst_cases(8192) | noise(8192)).items())
def test_a_worst_case_track_never_takes_more_than_its_dense_bytes_and_a_header(name, track):
    entries = fold([slices(Rows.in_frame(*track))])
    (segment,) = decoded(entries, Domain.SEGMENT)
    assert len(entries[0].value) <= segment.dense_bytes + 256
    assert segment.runs.error_m.max() <= 0.1
    assert segment.incompressible == (len(segment.runs.anchors) > 4096)

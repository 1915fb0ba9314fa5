import pytest

import replay
from pipeline import Store
from pipeline.events.rows import LOST
from pipeline.ingest.decoder import Message
from pipeline.ingest.vda5050 import Vda5050Decoder
from tests.support.messages import at_ns, vda_connection, vda_position

WILL, ONLINE = vda_connection("CONNECTIONBROKEN"), vda_connection("ONLINE")
RETAINED_WILL = WILL._replace(retained=True, received_ns=at_ns(1.5))


def decode(*messages):
    decoder = Vda5050Decoder()
    for message in messages:
        decoder.feed(message)
    return decoder.take()


def breaks(*messages):
    rows = decode(*messages).batch.rows
    return rows.t_ns[rows.frame == LOST].tolist()


@pytest.mark.parametrize("version", [2, 3])
def test_a_position_keeps_its_map_heading_score_and_range(version):
    message = vda_position(1, 20.0, version=version, localizationScore=0.8, deviationRange=0.5)
    batch, rejects = decode(message)
    assert (batch.tracks, batch.rows.frames, rejects) == (("acme/r1",), ("L1",), [])
    assert (batch.rows.t_ns.tolist(), batch.rows.xyz.tolist()) == ([at_ns(1)], [[20, 0, 0]])
    extras = [batch.rows.extras[name][0] for name in ("yaw", "confidence", "cov_xx", "cov_yy")]
    assert extras == [0.5, 0.8, 0.25, 0.25]


@pytest.mark.parametrize("version", [2, 3])
def test_an_unlocalised_robot_is_lost_and_not_at_the_origin(version):
    assert breaks(vda_position(1, 0.0, version=version, valid=False)) == [at_ns(1)]


@pytest.mark.parametrize("state", ["CONNECTIONBROKEN", "CONNECTION_BROKEN", "OFFLINE"])
@pytest.mark.parametrize("received_ns", [None, at_ns(600)])
def test_a_will_breaks_the_track_after_its_last_position(state, received_ns):
    will = vda_connection(state)._replace(received_ns=received_ns)
    assert breaks(vda_position(0, 1.0), will, vda_position(2, 2.0)) == [at_ns(0) + 1]


def test_a_will_heard_before_any_position_breaks_before_the_next():
    assert breaks(WILL, vda_position(2, 1.0), vda_position(3, 1.0)) == [at_ns(2) - 1]


def test_a_retained_will_leaves_a_live_track_whole():
    assert breaks(vda_position(1, 1.0), RETAINED_WILL, vda_position(2, 2.0), ONLINE) == []


def test_a_retained_will_counts_once_its_robot_comes_back_online():
    assert breaks(vda_position(1, 1.0), RETAINED_WILL, ONLINE) == [at_ns(1) + 1]


def test_the_same_will_breaks_again_only_after_a_new_connection():
    first = vda_position(1, 1.0), WILL, vda_position(2, 1.0)
    assert breaks(*first, WILL) == [at_ns(1) + 1]
    assert breaks(*first, ONLINE, WILL) == [at_ns(1) + 1, at_ns(2) + 1]


def test_a_position_with_no_stamp_takes_its_time_of_receipt_if_that_means_anything():
    unstamped = vda_position(None, 1.0)
    received = unstamped._replace(received_ns=5)
    batch, rejects = decode(received, received._replace(retained=True), unstamped)
    assert batch.rows.t_ns.tolist() == [5]
    assert [reject.reason for reject in rejects] == ["time"]


def test_a_robot_cannot_speak_for_another_on_its_own_topic():
    forged = vda_position(1, 1.0, "r2")._replace(topic="uagv/v2/acme/r1/state")
    assert decode(forged).batch.tracks == ("acme/r1",)


def test_the_examples_of_opentcs_are_read_with_their_nulls(shared):
    files = sorted((shared / "data/vda5050").glob("*.json"))
    batch, rejects = decode(*(Message(file.read_bytes()) for file in files))
    assert not rejects
    assert len(batch) == sum(b'"agvPosition" : {' in file.read_bytes() for file in files) >= 3
    assert batch.tracks == ("manufacturer/serial-number",)


def test_a_will_breaks_after_the_latest_position_though_an_earlier_one_came_last():
    assert breaks(vda_position(1, 1.0), vda_position(0.9, 0.9), WILL) == [at_ns(1) + 1]


def test_a_will_breaks_both_ends_of_a_track_whose_clock_was_set_back():
    found = breaks(vda_position(3600, 1.0), vda_position(1, 1.0), WILL)
    assert found == [at_ns(3600) + 1, at_ns(1) + 1]


def test_a_will_heard_before_any_position_breaks_before_the_earliest_to_come():
    assert min(breaks(WILL, vda_position(2, 1.0), vda_position(1.9, 1.0))) == at_ns(1.9) - 1


def test_on_a_cloud_brokers_topics_the_payload_names_the_robot():
    messages = vda_position(1, 1.0, "r1"), vda_position(1, 9.0, "r2"), WILL
    batch, _ = decode(*(m._replace(topic="devices/d/messages/events/state") for m in messages))
    assert [batch.tracks[code] for code in batch.track] == ["acme/r1", "acme/r2", "acme/r1"]


BACK = vda_connection("ONLINE", second=40)
FIRST, LATE, AGAIN = vda_position(0.5, 0.5), vda_position(1, 1.0), vda_position(41, 30.0)


@pytest.mark.parametrize(
    "messages",
    [
        (FIRST, WILL, LATE, BACK, AGAIN),
        (FIRST, WILL, LATE, AGAIN, BACK),
        (FIRST, WILL, BACK, LATE, AGAIN),
        (WILL, FIRST, LATE, BACK, AGAIN),
        (FIRST, WILL, LATE, vda_connection("ONLINE", second=None), AGAIN),
    ],
)
def test_a_position_that_arrives_after_the_will_does_not_bridge_the_outage(messages, tmp_path):
    lines = [m.topic.encode() + b" " + m.payload for m in (*messages, vda_position(42, 31.0))]
    (log := tmp_path / "a.log").write_bytes(b"\n".join(lines))
    with Store(tmp_path / "store") as store:
        replay.replay(store, log)
        answers = [store.where("acme/r1", at_ns(second)) for second in (20, 41.5)]
    assert [(a.status, a.x) for a in answers] == [("last_seen", 1), ("interpolated", 30.5)]


def test_a_position_from_after_the_outage_needs_no_second_break():
    assert breaks(FIRST, WILL, AGAIN, BACK, vda_position(42, 31.0)) == [at_ns(0.5) + 1]

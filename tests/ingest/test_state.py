"""State on its way in: from messages to reports, and from reports to stored changes."""

import json
import random
from dataclasses import replace

import msgpack
import pytest
from pydantic import ValidationError

from pipeline import Observation, Store
from pipeline.events import state
from pipeline.events.errors import FormatError, InputError
from pipeline.events.observation import to_batch
from pipeline.events.policy import Policy
from pipeline.events.records import Slices, decode_record, encode_record
from pipeline.events.rows import Rows
from pipeline.ingest.decoder import MappedDecoder, Message
from pipeline.ingest.fields import FieldMapping
from pipeline.ingest.keep import parse_keep
from pipeline.ingest.state_filter import StateFilter
from pipeline.ingest.vda5050 import Vda5050Decoder
from pipeline.keys.tokens import Role
from tests.support.live import Ingest
from tests.support.messages import at_ns, vda_position, vda_state
from tests.support.mosquitto import Mosquitto
from tests.support.state import change, files_with, seen, state_at, stored_changes
from tests.support.web import session

USUAL = {"order": "o1", "driving": True, "operating_mode": "AUTOMATIC", "battery": 80.0}
USUAL |= {"errors": "", "e_stop": "NONE", "field_violation": False}


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "store") as opened:
        yield opened


def with_settings(tmp_path, text):
    (tmp_path / "store").mkdir()
    (tmp_path / "store" / "trackseal.toml").write_text(text)
    return Store(tmp_path / "store")


def decoded(decoder, *messages):
    for message in messages:
        decoder.feed(message)
    return decoder.take()


def filtered(*observations):
    return StateFilter().changes(to_batch(observations))[0]["a"]


def post(store, rows, **scope):
    access = session(store, Role.INGEST, **scope).ingesting()
    return access.write(json.dumps(rows).encode(), "application/json")


@pytest.mark.parametrize("version", [2, 3])
def test_vda_5050_gives_its_usual_fields_with_or_without_a_position(version):
    errors = [{"errorType": name, "errorLevel": "WARNING"} for name in ("motor", "load", "motor")]
    batch, rejects = decoded(
        Vda5050Decoder(),
        vda_state(0, 1.0, version=version),
        vda_position(1, 2.0, version=version),
        vda_state(2, version=version, paused=True, errors=errors, stop="MANUAL", battery="7.5"),
    )
    stopped = {"paused": True, "errors": "load,motor", "e_stop": "MANUAL", "battery": 7.5}
    assert (len(batch), rejects) == (2, [])
    assert [report[:3] for report in batch.reports] == [
        ("acme/r1", at_ns(0), USUAL | {"paused": None}),
        ("acme/r1", at_ns(2), USUAL | stopped),
    ]


def test_odd_vda_5050_state_costs_no_position():
    odd = {"batteryState": 5, "safetyState": [], "errors": [7, {}], "orderId": {"a": 1}}
    batch, rejects = decoded(Vda5050Decoder(), vda_state(0, 1.0, **odd))
    given = {name: v for name, v in batch.reports[0].values.items() if v is not None}
    assert (len(batch), rejects) == (1, [])
    assert given == {"driving": True, "operating_mode": "AUTOMATIC", "errors": "7,unknown"}


def test_keep_names_fields_by_their_paths_and_only_those_are_kept():
    keep = parse_keep(["load.kg,mode=status.0", "tags.id"])
    row = {"track": "a", "t": 1, "x": 0, "y": 0, "secret": 1, "state": {"not": "asked"}}
    row |= {"load": {"kg": 5}, "status": ["idle"], "tags": [{"id": "z"}, {"id": 2}]}
    rows = [row, {"track": "a", "t": 2, "load": {"kg": None}}, {"track": "a", "t": 3}]
    decoder = MappedDecoder(mapping=FieldMapping(keep=keep))
    batch, rejects = decoded(decoder, Message(json.dumps(rows).encode()))
    assert [report.values for report in batch.reports] == [
        {"load.kg": 5.0, "mode": "idle", "tags.id": "2,z"},
        {"load.kg": None},
    ]
    assert (len(batch), [reject.reason for reject in rejects]) == (1, ["position"])


@pytest.mark.parametrize(
    "option", ["", "a=", "x" * 65, "a=b,a=c", ",".join(f"f{n}" for n in range(33))]
)
def test_a_keep_option_that_cannot_be_used_is_refused(option):
    with pytest.raises(InputError, match="--keep"):
        parse_keep([option])


@pytest.mark.parametrize(
    ("field", "given", "kept"),
    [
        ("battery", [80, 79.6, 79.2, 79.0, 78.9, 80], [80, 79, 80]),
        ("battery", [0.8, 0.795, 0.79], [0.8, 0.79]),
        ("volts", [48.5, 48.3, 48.1, 48.0], [48.5, 48.0]),
        ("job", [100_000, 100_001, 100_001], [100_000, 100_001]),
        ("mode", ["a", "a", None, None, "a", True], ["a", None, "a", True]),
    ],
)
def test_only_changes_past_the_dead_band_are_stored(field, given, kept):
    changes = filtered(*(seen(second, 0, **{field: value}) for second, value in enumerate(given)))
    assert [each.value for each in changes] == kept


def test_fields_are_stated_again_while_their_track_reports():
    changes = filtered(seen(0, 0, order="A", gone=None), *(seen(s, 0) for s in range(30, 2000, 30)))
    assert changes[2:] == [change(840, "order", "A"), change(1680, "order", "A")]


def test_a_late_report_holds_only_until_the_later_one_and_a_repeat_stores_nothing():
    sent = [seen(0, on=True), seen(10, on=True), seen(5, on=False), seen(11, on=True)]
    expected = [change(0, "on", True), change(5, "on", False), change(10, "on", True)]
    assert filtered(*sent) == filtered(*sent, *sent) == expected


def test_a_late_report_holds_only_until_the_next_by_its_stamp():
    sent = [*(seen(second, on=True) for second in (0, 4, 6, 8)), seen(3, on=False)]
    assert filtered(*sent) == [change(0, "on", True), change(3, "on", False), change(4, "on", True)]


def test_a_late_report_beats_a_field_that_was_only_stated_again(store):
    with store.writer() as writer:
        for observations in ([seen(0, 0, order="A")], [seen(850, 0)], [seen(849, order="B")]):
            writer.write(observations)
            writer.flush()
    assert state_at(store, 860) == {"order": "B"}


@pytest.mark.parametrize("seed", range(3))
def test_answers_agree_with_the_last_report_through_restarts_repeats_and_epochs(store, seed):
    chance, second, now, history = random.Random(seed), 0, {}, []
    for _ in range(8):
        sent = []
        for _ in range(chance.randrange(1, 60)):
            second += chance.choice([1, 20, 200, 1000])
            names = chance.sample("pqr", chance.choice([0, 0, 1, 3]))
            given = {name: chance.choice([None, True, "x", "y", 7.0]) for name in names}
            sent.append(seen(second, chance.choice([1.0, None]) if given else 1.0, **given))
            history.append((second, now := now | given))
        store.write(sent)
        store.write(sent[-chance.randrange(1, 3) :])
        if chance.random() < 0.5:
            store.flush()
    for second, expected in history:
        assert state_at(store, second) == {k: v for k, v in expected.items() if v is not None}
    assert store.verify().passed


def test_a_second_writer_stores_nothing_that_the_first_has(store):
    sent = [seen(second, 0, order=f"o{second // 4}") for second in range(10)]
    store.write(sent)
    store.write(sent)
    assert post(store, [each.model_dump(exclude_none=True) for each in sent]).repeats == 10
    assert [each.value for each in stored_changes(store)] == ["o0", "o1", "o2"]


def test_a_request_may_carry_state_and_a_bad_field_costs_nothing_else(store):
    t_ns = at_ns(0)
    state_of_a = {"load": {"kg": 2}, "long": "é" * 1000, "id": 2**60, "bad": [[1]]}
    written = post(
        store,
        [
            {"track": "a", "t_ns": t_ns, "x": 0, "y": 0, "state": state_of_a},
            {"track": "a", "t_ns": t_ns + 1, "state": {"alone": True}},
            {"track": "a", "t_ns": t_ns + 2, "x": 0, "y": 0, "state": "not ours"},
            {"track": "a", "t_ns": t_ns + 3, "x": 1e12, "y": 0, "state": {"refused": True}},
            {"track": "a", "t": "2100-01-01T00:00:00Z", "state": {"early": True}},
            {"track": "b", "t_ns": t_ns, "state": {"hidden": True}},
        ],
        tracks=("a",),
    )
    assert written.accepted == 3
    assert [(reject.line, reject.reason) for reject in written.rejects] == [
        (1, "state"), (4, "position"), (5, "future"), (6, "forbidden"),
    ]  # fmt: skip
    kept = {"load.kg": 2.0, "long": "é" * 254 + "…", "id": str(2**60), "alone": True}
    assert store.last_seen("a").state == kept
    assert stored_changes(store, "b") == []


def test_a_track_keeps_a_limited_number_of_fields(store):
    with pytest.raises(ValidationError, match="more than 32 fields"):
        seen(0, **{f"f{n}": n for n in range(33)})
    with pytest.raises(ValidationError, match="give x and y"):
        Observation(track="a", t_ns=0, state={})
    written = store.write([seen(n, **{f"f{n}": n}) for n in range(40)])
    assert [reject.reason for reject in written.rejects] == ["limit"]
    assert len(state_at(store, 50)) == state.TRACK_FIELDS
    assert not store.write([seen(41, f0=None), seen(42, new=1)]).rejects
    assert state_at(store, 50)["new"] == 1


def test_more_changes_than_a_slice_or_a_window_holds_are_all_sealed(store):
    count = state.WINDOW_CHANGES + 600
    store.write([seen(n / 100, n / 100, count=n) for n in range(count)])
    store.flush()
    assert [each.value for each in stored_changes(store)] == list(range(count))
    assert store.verify(require="verified").verified == 2


@pytest.mark.parametrize(
    "fields",
    [
        {"changes": [[1, 0, "f", True]]},
        {"changes": [[-1, 0, "f", True]]},
        {"changes": [[0, 0.5, "f", True]]},
        {"changes": [[0, 0, "", True]]},
        {"changes": [[0, 0, "f\n", True]]},
        {"changes": [[0, 0, "f", 1]]},
        {"changes": [[0, 0, "f", float("nan")]]},
        {"changes": [[0, 0, "f", "x" * 513]]},
        {"changes": [[0, 0, "f"]]},
        {"changes": [[0, 0, "f", True]] * 513},
        {"changes": []},
        {"v": 1},
    ],
)
def test_a_record_with_an_unusable_change_is_refused(fields):
    record = Slices(["a"], [0], [Policy()], Rows.concat([]), changes={"a": [change(0, "f", 1.0)]})
    assert decode_record(encode_record(record)).changes == record.changes
    assert msgpack.unpackb(encode_record(replace(record, changes={})))["v"] == 1
    with pytest.raises(FormatError):
        decode_record(msgpack.packb(msgpack.unpackb(encode_record(record)) | fields))


def test_state_is_dropped_while_its_track_is_in_a_privacy_zone(tmp_path):
    with with_settings(tmp_path, "[[privacy.zones]]\nbox = [10, -1, 20, 1]") as store:
        with store.writer() as writer:
            for observation in (
                seen(0, room="before-any-position"),
                seen(1, 9, room="hall", on=True),
                seen(2, 11, room="washroom"),
                seen(3, room="washroom-alone"),
                seen(4, 21),
                seen(5, room="yard"),
                seen(60, room="long-after-a-position"),
            ):
                writer.write(observation)
                writer.flush()
        store.flush()
        found = [state_at(store, second) for second in (0, 1, 2, 3, 5, 60)]
    assert found == [{}, {"room": "hall", "on": True}, {}, {}, {"room": "yard"}, {"room": "yard"}]
    assert files_with(tmp_path, "washroom") == files_with(tmp_path, "-position") == []


def test_state_is_stored_under_the_pseudonym(tmp_path):
    with with_settings(tmp_path, f'[privacy]\nkey = "{"k" * 32}"') as store:
        store.write([seen(0, track="alice-badge", on=True)])
        store.write([seen(1, track="alice-badge", on=True)])
        store.flush()
        answer = store.where("alice-badge", at_ns(1))
        assert (answer.state, len(stored_changes(store, answer.track))) == ({"on": True}, 1)
    assert files_with(tmp_path, "alice-badge") == []


def test_a_bridge_keeps_a_fleets_state_and_the_fields_that_it_is_given(tmp_path, store):
    messages = [
        vda_state(0, 1.0, lastNodeId="n1"),
        vda_state(1, 2.0, lastNodeId="n1", battery=79.5),
        vda_state(2, orderId="o2", stop="MANUAL"),
    ]
    with Mosquitto(tmp_path) as broker:
        keep = "--keep", "node=lastNodeId"
        with Ingest(tmp_path / "store", "mqtt", broker.url, *keep) as ingest:
            ingest.connected()
            broker.publish(*messages, *messages)
            ingest.until(lambda: len(stored_changes(store, "acme/r1")) >= 12)
            assert ingest.stop()["rejected"] == 0
    assert len(stored_changes(store, "acme/r1")) == 12
    assert state_at(store, 1, "acme/r1") == USUAL | {"node": "n1"}
    assert state_at(store, 2, "acme/r1") == USUAL | {"order": "o2", "e_stop": "MANUAL"}

import json
from contextlib import suppress

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.events.errors import InputError, LimitError
from pipeline.events.rows import LOST
from pipeline.ingest import payloads
from pipeline.ingest.decoder import MappedDecoder, Message, decode_body
from pipeline.ingest.fields import FIELDS, FieldMapping, parse_paths
from pipeline.ingest.ruview import RuViewDecoder
from pipeline.ingest.vda5050 import Vda5050Decoder

ROW = {"track": "r1", "t": 1700000000, "x": 1.5, "y": 2}


def decode(*messages, fields="", **options):
    decoder = MappedDecoder("test", FieldMapping(parse_paths(fields), **options))
    for message in messages:
        decoder.feed(message if isinstance(message, Message) else Message(as_json(message)))
    return decoder.take()


def as_json(value):
    return value if isinstance(value, bytes) else json.dumps(value).encode()


def test_every_field_arrives_under_our_own_names():
    full = ROW | {"z": 3, "frame": "L1", "confidence": 0.5, "yaw": 1.0}
    full |= {"covariance": [1, 2, 3, 4, 5, 6], "quaternion": {"w": 1, "x": 0, "y": 0, "z": 0}}
    batch, rejects = decode(full, {"track": 7, "t_ns": 5, "lost": True}, ROW)
    rows = batch.rows
    assert not rejects
    assert [batch.tracks[code] for code in batch.track] == ["r1", "7", "r1"]
    assert rows.t_ns.tolist() == [1700000000 * 10**9, 5, 1700000000 * 10**9]
    assert rows.xyz.tolist() == [[1.5, 2, 3], [0, 0, 0], [1.5, 2, 0]]
    assert (rows.frames, rows.frame.tolist()) == (("L1", "map"), [0, LOST, 1])
    assert [rows.extras[name][0] for name in ("cov_yy", "qw", "confidence", "yaw")] == [
        4,
        1,
        0.5,
        1,
    ]
    assert np.isnan([values[2] for values in rows.extras.values()]).all()


@pytest.mark.parametrize(
    ("field", "options"),
    [
        ('"t": 1700000000.123456789', {}),
        ('"t" :\n 1.700000000123456789e9', {}),
        ('"t": "1700000000.123456789"', {}),
        ('"t": "2023-11-14T23:13:20.123456789+01:00"', {}),
        ('"t": {"sec": 1700000000, "nanosec": 123456789}', {}),
        ('"t": 1700000000123.456789', {"time_unit": "ms"}),
        ('"t": 1700000000123456789', {"time_unit": "ns"}),
        ('"t_ns": 1700000000123456789', {}),
        ('"t_ns": "1700000000123456789"', {}),
        ('"t_ns": 1700000000123456789.0', {}),
        ('"t_ns": 1.700000000123456789e18', {}),
        ('"t": 1700000000.123456789, "other": NaN', {}),
        ('"a": {"b": 1700000000.123456789}', {"fields": "t=a.b"}),
        ('"a": [0, 1700000000.123456789]', {"fields": "t=a.1"}),
    ],
)
def test_a_time_keeps_all_its_digits(field, options):
    batch, _ = decode(b'{"track": "a", "x": 0, "y": 0, %b}' % field.encode(), **options)
    assert batch.rows.t_ns.tolist() == [1700000000123456789]


@given(st.integers(-(2**62) + 1, 2**62 - 1), st.integers(0, 9))
def test_any_decimal_seconds_are_read_exactly(t_ns, digits):
    unit = 10 ** (9 - digits)
    whole, part = divmod(abs(t_ns) // unit, 10**digits)
    text = f"{'-' * (t_ns < 0)}{whole}" + (f".{part:0{digits}d}" if digits else "")
    batch, _ = decode(b'{"track": "a", "x": 0, "y": 0, "t": %b}' % text.encode())
    assert batch.rows.t_ns.tolist() == [(abs(t_ns) // unit * unit) * (-1 if t_ns < 0 else 1)]


def test_a_mapping_reads_paths_topic_levels_and_units():
    payload = as_json({"ts": 1700000000250, "data": {"pos": [1234, "-5", 70]}})
    fields = "track=@topic.1, frame=@topic.-1, t=ts, x=data.pos.0, y=data.pos.1, z=data.pos.2"
    batch, _ = decode(Message(payload, "tags/t9/hall"), fields=fields, unit="mm", time_unit="ms")
    assert (batch.tracks, batch.rows.frames) == (("t9",), ("hall",))
    assert batch.rows.t_ns.tolist() == [1700000000250000000]
    assert batch.rows.xyz.tolist() == [[1.234, -0.005, 0.07]]


def test_the_rows_of_one_message_share_what_stands_beside_them():
    message = {"at": 9, "tags": [{"id": "a", "x": 1, "y": 1}, {"id": "b", "x": 2, "y": 2, "at": 8}]}
    batch, _ = decode(message, fields="observations=tags,track=id,t=at")
    assert (batch.tracks, batch.rows.t_ns.tolist()) == (("a", "b"), [9 * 10**9, 8 * 10**9])


def test_the_time_of_receipt_serves_for_all_but_a_retained_message():
    fresh = Message(b'{"x": 1, "y": 2}', received_ns=77, key=b"k")
    batch, rejects = decode(fresh, fresh._replace(retained=True), fields="t=@received,track=@key")
    assert (batch.tracks, batch.rows.t_ns.tolist()) == (("k",), [77])
    assert [reject.reason for reject in rejects] == ["time"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"x": float("nan")}, "position"),
        ({"x": None}, "position"),
        ({"x": True}, "position"),
        ({"y": "north"}, "position"),
        ({"z": [1]}, "position"),
        ({"x": 10**400}, "position"),
        ({"t": None}, "time"),
        ({"t": 1700000000000}, "time"),
        ({"t": "yesterday"}, "time"),
        ({"t_ns": 2**63}, "time"),
        ({"track": None}, "track"),
        ({"track": {"a": 1}}, "track"),
        ({"frame": 1.5}, "frame"),
        ({"covariance": [1, 2]}, "value"),
        ({"quaternion": "up"}, "value"),
        ({"lost": "maybe"}, "value"),
    ],
)
def test_a_bad_value_spoils_only_its_own_row(change, reason):
    batch, rejects = decode_body(as_json([ROW, ROW | change, ROW]), "json")
    assert batch.line.tolist() == [1, 3]
    assert [(reject.line, reject.reason) for reject in rejects] == [(2, reason)]


@pytest.mark.parametrize(
    ("body", "form"),
    [
        (as_json({"observations": [ROW, ROW]}), "json"),
        (b"\xef\xbb\xbf" + as_json([ROW, ROW]), "json"),
        (b"\xef\xbb\xbf%b\r\n\r\n%b" % (as_json(ROW), as_json(ROW)), "jsonl"),
        (msgpack.packb([ROW, ROW | {"t": msgpack.Timestamp(1700000000)}]), "msgpack"),
    ],
)
def test_each_form_of_body_gives_the_same_rows(body, form):
    batch, rejects = decode_body(body, form)
    assert not rejects
    assert batch.rows.xyz.tolist() == [[1.5, 2, 0]] * 2
    assert batch.rows.t_ns.tolist() == [1700000000 * 10**9] * 2


def test_a_cut_line_is_rejected_by_its_number():
    batch, rejects = decode_body(b'%b\n\n{"track": "r\n%b\n' % ((as_json(ROW),) * 2), "jsonl")
    assert batch.line.tolist() == [1, 4]
    assert [(reject.line, reject.reason) for reject in rejects] == [(3, "syntax")]


@pytest.mark.parametrize(
    ("body", "form"),
    [
        pytest.param(b"[" * 33 + b"]" * 33, "json", id="deep"),
        pytest.param(b'{"a":' * 200_000, "json", id="very deep"),
        pytest.param(b"{}\n" + b"[" * 5000, "jsonl", id="deep line"),
        pytest.param(b"\x91" * 33 + b"\x01", "msgpack", id="deep msgpack"),
        pytest.param(b"\x91" * 100_000, "msgpack", id="very deep msgpack"),
        pytest.param(b" " * (payloads.MESSAGE_BYTES + 1), "json", id="large"),
        pytest.param(b"[" + b"1," * payloads.MESSAGE_ROWS + b"1]", "json", id="many rows"),
        pytest.param(b"1\n" * (payloads.MESSAGE_ROWS + 1), "jsonl", id="many lines"),
        pytest.param(b'{"a":[' + b"[]," * 500_000 + b"0]}", "json", id="many arrays"),
        pytest.param(msgpack.packb({"a": [[]] * 500_000}), "msgpack", id="many msgpack arrays"),
    ],
)
def test_a_body_past_a_limit_is_refused_whole(body, form):
    with pytest.raises(LimitError):
        decode_body(body, form)


def test_brackets_inside_text_are_not_nesting():
    batch, _ = decode_body(as_json(ROW | {"note": '\\"' + "[{" * 50 + "\\"}), "json")
    assert len(batch) == 1


@pytest.mark.parametrize("fields", ["x", "speed=v", "x=a,x=b", "t=a,t_ns=b", "x=@header", "x="])
def test_a_wrong_mapping_is_refused(fields):
    with pytest.raises(InputError):
        FieldMapping(parse_paths(fields))


KEYS = st.sampled_from(
    [
        *FIELDS,
        "sec",
        "nanosec",
        "timestamp",
        "persons",
        "id",
        "position",
        "bbox",
        "keypoints",
        "agvPosition",
        "connectionState",
        "deviationRange",
        "localized",
        "mapId",
        "tick",
        "source",
    ]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(KEYS, inner, max_size=6),
    max_leaves=12,
)


@given(st.dictionaries(KEYS, VALUES, max_size=6), st.binary(max_size=20))
def test_no_message_makes_a_decoder_raise(junk, noise):
    frame = {"type": "sensing_update", "timestamp": 1}
    bodies = [junk, ROW | junk, frame | junk, frame | {"tick": 1, "persons": [{"id": 1} | junk]}]
    bodies.append({"timestamp": 1, "agvPosition": {"x": 1, "y": 1} | junk})
    messages = [noise, msgpack.packb(ROW | junk), *map(as_json, bodies)]
    for decoder in MappedDecoder(), Vda5050Decoder(), RuViewDecoder(metres_per_pixel=1):
        for payload in messages:
            decoder.feed(Message(payload, "uagv/v2/a/b/state"))
        waiting = len(decoder)
        batch, rejects = decoder.take()
        assert len(batch) + len(rejects) == waiting
        assert np.isfinite(batch.rows.xyz).all()
    for form in "json", "jsonl", "msgpack":
        with suppress(InputError):
            decode_body(noise, form)


ODD_MESSAGES = [
    b'{"track": "r", "t": 1700000000.123456789, "x": 1, "y": 2}',
    b'{"track": "r", "t": 1, "x": NaN, "y": 2}',
    b'{"track": "r", "t": 1, "x": 1, "y": 2, "more": %b}' % (b"[" * 40 + b"]" * 40),
    b'{"track": "r", "t": 1, "observations": [{"x": 1, "y": 2}, {"x": 3, "y": 4}]}',
    b'{"track": "r", "t": 1,',
    b'"x": 1, "y": 2}',
    b"",
    as_json([ROW, ROW]),
    as_json(ROW | {"x": "far"}),
    msgpack.packb(ROW),
]


@pytest.mark.parametrize("odd", ODD_MESSAGES)
def test_messages_fed_together_give_what_they_give_one_by_one(odd):
    sent = [as_json(ROW), odd, as_json(ROW | {"track": "r2"})]
    messages = [Message(payload, "fleet", line) for line, payload in enumerate(sent)]
    together = MappedDecoder("test")
    together.feed_all(messages)
    (found, rejects), (wanted, wanted_rejects) = together.take(), decode(*messages)
    assert rejects == wanted_rejects
    assert found.tracks == wanted.tracks
    for column in "track", "line":
        np.testing.assert_array_equal(getattr(found, column), getattr(wanted, column))
    np.testing.assert_array_equal(found.rows.t_ns, wanted.rows.t_ns)
    np.testing.assert_array_equal(found.rows.xyz, wanted.rows.xyz)

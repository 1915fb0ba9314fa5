"""state-v2.hex holds version 2 of a slices record, and of its two segments and packed records.

A line each, in that order, with the checkpoint last. Never write it again.
"""

from pathlib import Path

import msgpack

from pipeline.agents.compactor import Compactor
from pipeline.events.envelope import Envelope, Trust
from pipeline.events.policy import Policy
from pipeline.events.records import Barrier, Slices, decode_record, encode_record
from pipeline.events.rows import Rows
from pipeline.events.state import Change
from pipeline.log.interface import Record
from pipeline.tracks.checkpoints import Head
from pipeline.tracks.packed import decode_packed, encode_packed
from pipeline.tracks.segment import decode_segment, seal, with_id
from tests.golden.log import SIGNER, T0, drive
from tests.golden.test_segments import Page
from tests.support.tracks import checked

LINES = Path(__file__).with_name("state-v2.hex").read_text().split()
RECORD, *SEGMENTS, PACKED_CART, PACKED_DOOR, CHECKPOINT = map(bytes.fromhex, LINES)
CHANGES = {
    "cart": [Change(T0, "driving", True), Change(T0 + 10**8, "battery", 79.5)],
    "door": [
        Change(T0 + 5, "order", "pièce-1"),
        Change(T0, "open", False),
        Change(T0 + 7, "order", "pièce-22"),
        Change(T0 + 7, "kg", -1 / 3),
        Change(T0 + 8, "paused", None),
        Change(T0 + 9, "", None),
    ],
}
SOURCE = [(0, 0, RECORD), (1, 0, encode_record(Barrier()))]


def test_todays_encoders_write_the_golden_bytes():
    rows = Rows.in_frame(*drive(12))
    record = Slices(["cart", "door"], [12, 0], [Policy()] * 2, rows, changes=CHANGES)
    assert encode_record(record) == RECORD
    entries = Compactor("golden", 0, 1, SIGNER, Head()).feed([Record(*each) for each in SOURCE])
    assert [entry.value for entry in entries] == [*SEGMENTS, CHECKPOINT]
    for value in (PACKED_CART, PACKED_DOOR):
        assert encode_packed(*decode_packed(value)) == value


def test_the_golden_bytes_open_verify_and_rebuild_each_other():
    assert decode_record(RECORD).changes == CHANGES
    stored = [(offset, 0, value) for offset, value in enumerate([*SEGMENTS, CHECKPOINT])]
    assert checked(Trust.of(SIGNER.public_key), "golden", stored, SOURCE).verified == 2
    for signed, packed in zip(SEGMENTS, (PACKED_CART, PACKED_DOOR), strict=True):
        segment = decode_segment(Envelope.decode(signed))
        assert list(segment.changes) == CHANGES[segment.track]
        assert with_id(seal(*decode_packed(packed))).id == segment.id


def test_changes_read_as_the_manual_says():
    assert msgpack.unpackb(RECORD)["changes"][1:3] == [
        [0, T0 + 10**8, "battery", 79.5],
        [1, T0 + 5, "order", "pièce-1"],
    ]
    page = Page(body := msgpack.unpackb(SEGMENTS[1])[0])
    assert (page.raw(5), page.text()) == (b"TSEG\x02", "golden")
    assert [page.varint() for _ in range(5)] == [0, 0, 0, 0, 0]
    assert (len(page.raw(32)), page.text(), page.text()) == (32, "door", "")
    assert (page.real(3), page.varint()) == ([0.1, 30, 5], 1)
    assert (page.varint(), page.varint(), page.text(), page.text()) == (6, 2, "kg", "open")
    assert [t_ns - T0 for t_ns in page.whole(6)] == [5, 0, 7, 7, 8, 9]
    codes = [divmod(page.varint(), 5) for _ in range(6)]
    assert codes == [(1, 4), (10, 1), (1, 4), (9, 3), (3, 0), (0, 0)]
    assert page.real(1) == [-1 / 3]
    assert [(page.varint(), page.text()) for _ in range(2)] == [(0, "pièce-1"), (7, "22")]
    assert (page.raw(4), page.used) == (bytes(4), 8 * len(body))

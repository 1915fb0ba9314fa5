"""segments.hex holds format version 1, an envelope a line. Its bytes must open for ever.

A release that chooses better anchors adds a new file for the first test, and keeps this one for
the others.
"""

import hashlib
import struct
from pathlib import Path

import msgpack
import numpy as np

from pipeline.events.envelope import Trust
from pipeline.events.records import Slices, encode_record
from tests.golden.log import SIGNER, T0, drive, output, records
from tests.kernels.test_column_coding import PageDecoder
from tests.support.tracks import checked

GOLDEN = [
    bytes.fromhex(line) for line in Path(__file__).with_name("segments.hex").read_text().split()
]


def test_the_compactor_writes_the_golden_bytes():
    assert output() == GOLDEN


def test_the_golden_bytes_verify_against_their_source():
    source = [(offset, 0, encode_record(record)) for offset, record in enumerate(records())]
    stored = [(offset, 0, value) for offset, value in enumerate(GOLDEN)]
    report = checked(Trust.of(SIGNER.public_key), "golden", stored, source)
    assert (report.passed, report.verified) == (True, 3)


class Page(PageDecoder):
    """Reads the fields that docs/formats.md lists, with none of the product's code."""

    def raw(self, size):
        return bytes(self.field(8) for _ in range(size))

    def text(self):
        return self.raw(self.varint()).decode()

    def whole(self, count):
        return self.ints(count) if count else []

    def real(self, count):
        bits = self.floats(count) if count else []
        return [struct.unpack("<d", struct.pack("<q", value))[0] for value in bits]


def tree(leaves):
    if len(leaves) == 1:
        return hashlib.sha256(b"\0" + leaves[0]).digest()
    half = 1 << (len(leaves) - 1).bit_length() - 1
    return hashlib.sha256(b"\1" + tree(leaves[:half]) + tree(leaves[half:])).digest()


def test_a_segment_and_its_checkpoint_read_as_the_manual_says():
    body, key_id, signature = msgpack.unpackb(GOLDEN[0])
    SIGNER.public_key.verify(signature, body)
    assert key_id == hashlib.sha256(SIGNER.public_key.public_bytes_raw()).digest()[:8]

    t_ns, xyz = drive(9000)
    leaves = [b"\x05robot" + b"\xa8\x46" + b"\x01\x03map" + b"\0"]
    for at in range(0, 9000, 1024):
        times, places = t_ns[at : at + 1024].astype("<i8"), xyz[at : at + 1024].astype("<f8")
        leaves.append(times.tobytes() + places.tobytes() + bytes(2 * len(times)))

    page = Page(body)
    assert (page.raw(5), page.text()) == (b"TSEG\x01", "golden")
    assert [page.varint() for _ in range(5)] == [0, 0, 0, 1, 9000]
    assert (page.raw(32), page.text(), page.text()) == (tree(leaves), "robot", "capture1")
    assert (page.real(3), page.varint()) == ([0.1, 30, 5], 1)
    assert (page.varint(), page.text(), page.varint()) == (1, "map", 0)
    assert (page.whole(page.varint()), page.varint()) == ([], 1)
    (frame,), (anchors,), (dropped,), (flags,), (error_ns,) = (page.whole(1) for _ in range(5))
    assert (frame, anchors + dropped, flags) == (0, 9000, 0)
    (error_m,), *unknown = (page.real(1) for _ in range(3))
    assert np.isnan(unknown).all()
    times = np.array(page.whole(anchors))
    kept = np.array([page.real(anchors) for _ in range(3)]).T
    assert page.used == 8 * len(body)
    assert np.array_equal(kept, xyz[(times - T0) // 10**8])
    line = np.array([np.interp(t_ns - T0, times - T0, axis) for axis in kept.T]).T
    assert abs(np.linalg.norm(line - xyz, axis=1).max() - error_m) < 1e-12
    assert np.abs(t_ns[:, None] - times).min(axis=1).max() == error_ns

    checkpoint = b"TCKP\x01\x06golden" + bytes([0, 1, 0, 3, 0]) + bytes(32) + b"\x01"
    assert msgpack.unpackb(GOLDEN[1])[0] == checkpoint + hashlib.sha256(body).digest()


def test_a_record_has_the_fields_that_the_manual_lists():
    record = records()[3]
    assert isinstance(record, Slices)
    fields = msgpack.unpackb(encode_record(record))
    columns = fields.pop("columns")
    assert fields == {
        "v": 1,
        "kind": "slices",
        "tracks": ["people/7", "dense"],
        "counts": [40, 12],
        "policy": [0, 1],
        "policies": [[0.25, 30.0, 2.5, True], [0.1, 30.0, 5.0, False]],
        "frames": ["map", "étage-2"],
        "capture": b"",
    }
    widths = {name: len(data) / 52 for name, data in columns.items()}
    assert widths == {"t_ns": 8, "xyz": 24, "frame": 4, "cov_xx": 8, "confidence": 8, "yaw": 8}

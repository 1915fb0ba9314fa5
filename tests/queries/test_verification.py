"""Each way of tampering, and the refusal that it meets."""

import io
import shutil
from dataclasses import replace

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from pipeline import InputError, Policy, Store, VerificationError, verify_bundle
from pipeline.events.envelope import Domain, Envelope, Signer
from pipeline.events.records import decode_record, encode_record
from pipeline.events.topics import Topic
from pipeline.keys.pem import PublicKey
from pipeline.log.interface import Entry
from pipeline.tracks import bundle
from pipeline.tracks.checkpoints import decode_checkpoint, encode_checkpoint
from pipeline.tracks.segment import decode_segment, encode_segment
from tests.support.tracks import KEY, SIGNER, T0, TRUST, S, key_file, raw_log, walk

STRANGER = Signer(Ed25519PrivateKey.from_private_bytes(bytes(32)))
SEGMENTS = "topic = 'trackseal.segments' AND offset = ?"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Three epochs of one segment each: segments at offsets 0, 2 and 4, each then a checkpoint."""
    monkeypatch.setenv("TRACKSEAL_PARTITIONS", "1")
    monkeypatch.setenv("TRACKSEAL_KEY", str(key_file(tmp_path)))
    with Store(tmp_path / "store") as store:
        for index in range(3):
            store.write(walk(20, T0 + index * 10 * S, index).assign(confidence=0.5), track="r")
            store.flush()
    shutil.rmtree(tmp_path / "store/views")
    return tmp_path / "store"


def value(folder, offset):
    with Store(folder) as store:
        return store._wiring.log.read(Topic.SEGMENTS, 0, offset, offset + 1)[0].value


def put(folder, offset, data):
    with Store(folder) as store:
        store._wiring.log.rewrite(Topic.SEGMENTS, 0, {offset: data})


def forge_last(folder, change):
    """Change the last segment as a holder of the key could, with a checkpoint to match."""
    segment = change(decode_segment(Envelope.decode(value(folder, 4))))
    forged = SIGNER.sign(Domain.SEGMENT, encode_segment(segment))
    checkpoint = replace(
        decode_checkpoint(Envelope.decode(value(folder, 5))), segments=(forged.id,)
    )
    put(folder, 4, forged.encode())
    put(folder, 5, SIGNER.sign(Domain.CHECKPOINT, encode_checkpoint(checkpoint)).encode())


def failure(folder, **options):
    with Store(folder) as store:
        report = store.verify(**options)
    assert not report.passed
    return " ".join([*report.problems, *(v.reason or "" for v in report.verdicts)])


def assert_no_position(folder, seconds=(1, 11, 21, 99)):
    with Store(folder) as store:
        for second in seconds:
            with pytest.raises(VerificationError):
                store.where("r", T0 + second * S)


def exported(folder, **options):
    with Store(folder) as store:
        store.export(stream := io.BytesIO(), "bundle", **options)
    return stream.getvalue()


def check(data, trust=TRUST):
    return bundle.check_bundle(io.BytesIO(data).read, lambda _: trust).report()


def test_an_untouched_store_verifies(folder):
    with Store(folder) as store:
        report = store.verify(require="verified")
    assert (report.passed, report.segments, report.verified, report.coverage) == (True, 3, 3, 1)
    assert report.heads == (Envelope.decode(value(folder, 5)).id.hex(),)


@pytest.mark.parametrize("offset", range(6))
@pytest.mark.parametrize("damage", ["flipped", "cut", "stranger"])
def test_a_damaged_record_fails_and_gives_no_position(folder, offset, damage):
    data = value(folder, offset)
    envelope = Envelope.decode(data)
    resigned = STRANGER.sign(Domain(envelope.body[:4]), envelope.body[5:]).encode()
    flipped = data[:30] + bytes([data[30] ^ 4]) + data[31:]
    put(folder, offset, {"flipped": flipped, "cut": data[:-9], "stranger": resigned}[damage])
    words = failure(folder)
    assert damage != "stranger" or "is not trusted" in words
    assert_no_position(folder, (1, 11, 21, 99) if offset % 2 else [1 + 5 * offset])


@pytest.mark.parametrize("offsets", [[2], [2, 3], [0, 1]])
def test_a_missing_segment_or_epoch_fails_and_gives_no_position(folder, offsets):
    with raw_log(folder) as db:
        db.executemany(f"DELETE FROM entries WHERE {SEGMENTS}", [(at,) for at in offsets])
    assert ("is missing" if len(offsets) == 1 else "lacks a checkpoint") in failure(folder)
    assert_no_position(folder, [11] if len(offsets) == 1 else (1, 11, 21, 99))


def test_a_history_cut_at_its_end_fails_against_a_known_head(folder):
    heads = [Envelope.decode(value(folder, offset)).id.hex() for offset in (3, 5)]
    with raw_log(folder) as db:
        db.executemany(f"DELETE FROM entries WHERE {SEGMENTS}", [(4,), (5,)])
    assert "lacks its last 2 records" in failure(folder)
    with raw_log(folder) as db:
        db.execute("UPDATE partitions SET end = 4 WHERE topic = 'trackseal.segments'")
    assert "is not here" in failure(folder, expect_heads=heads[1:])
    with Store(folder) as store:
        assert store.verify(expect_heads=heads[:1]).passed


def test_a_segment_changed_in_the_view_gives_no_position(folder):
    with Store(folder) as store:
        store.tracks()
        with store._wiring.tracks.database.transaction() as db:
            db.execute("UPDATE segments SET offset = offset + 1")
    assert_no_position(folder)


def test_altered_or_missing_source_rows_fail(folder):
    with Store(folder) as store:
        log = store._wiring.log
        record = decode_record(log.read(Topic.OBSERVATIONS, 0, 2, 3)[0].value)
        xyz = record.rows.xyz.copy()
        xyz[7, 0] = np.nextafter(xyz[7, 0], 9)
        altered = encode_record(replace(record, rows=replace(record.rows, xyz=xyz)))
        log.rewrite(Topic.OBSERVATIONS, 0, {2: altered})
        with pytest.raises(VerificationError, match="Merkle root"):
            store.observations()
        log.remove(Topic.OBSERVATIONS, 0, [4])
        assert [v.verdict for v in store.verify().verdicts] == ["verified", "failed", "failed"]
    assert "Merkle root" in failure(folder) and "missing from the log" in failure(folder)


def with_receipt(**fields):
    return lambda segment: replace(segment, receipt=replace(segment.receipt, **fields))


def with_runs(name, change):
    return lambda s: replace(s, runs=replace(s.runs, **{name: change(getattr(s.runs, name))}))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (with_receipt(first_offset=0, last_offset=0), "outside its checkpoint"),
        (with_receipt(namespace="other"), "outside its checkpoint"),
        (with_receipt(first_offset=5, last_offset=5), "missing from the log"),
        (with_receipt(last_offset=5), "source ends at offset 4"),
        (with_receipt(root=bytes(32)), "Merkle root"),
        (lambda s: replace(s, track="other"), "missing from the log"),
        (lambda s: replace(s, policy=Policy(max_error_m=5)), "another policy"),
        (with_runs("anchors", lambda a: replace(a, xyz=a.xyz + 0.01)), "not observations"),
        (with_runs("error_m", lambda error: error / 2), "error_m differ"),
        (with_runs("error_m", lambda error: error + 1), "the bound is 0.1 m"),
        (with_runs("confidence", lambda value: value + 0.4), "confidence differ"),
    ],
)
def test_a_false_segment_fails_even_when_a_trusted_key_signed_it(folder, change, words):
    forge_last(folder, change)
    assert words in failure(folder)


def test_a_checkpoint_that_leaves_observations_out_fails(folder):
    checkpoint = replace(decode_checkpoint(Envelope.decode(value(folder, 5))), segments=())
    put(folder, 5, SIGNER.sign(Domain.CHECKPOINT, encode_checkpoint(checkpoint)).encode())
    assert "no segment covers" in failure(folder)


def test_repeats_losers_and_strangers_change_nothing_once_a_checkpoint_follows(folder):
    loser = replace(decode_checkpoint(Envelope.decode(value(folder, 5))), segments=())
    extra = [value(folder, offset) for offset in (0, 1, 4, 5)]
    extra += [SIGNER.sign(Domain.CHECKPOINT, encode_checkpoint(loser)).encode(), b"junk"]
    with Store(folder) as store:
        before = store.digest()
        store._wiring.log.append([Entry(Topic.SEGMENTS, 0, data) for data in extra])
        assert not store.verify().passed
        store.flush()
        assert store.verify(require="verified").passed and store.digest() == before


def test_every_changed_bit_of_a_bundle_fails(folder):
    data = exported(folder, start=T0 + 21 * S)
    assert check(data).signed == 1
    for bit in range(8 * len(data)):
        changed = bytearray(data)
        changed[bit // 8] ^= 1 << bit % 8
        assert not check(changed).passed, bit


def test_a_bundle_with_source_fails_when_changed_cut_or_extended(folder):
    data = exported(folder, start=T0 + 21 * S, source=True)
    assert check(data).verified == 1
    for at in range(0, len(data), 3):
        assert not check(data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :]).passed, at
        assert not check(data[:at]).passed, at
    assert not check(data + b"\0").passed


def parts_of(data):
    return [(bundle.Part(k), d) for k, d in bundle._parts(io.BytesIO(data).read, lambda: TRUST)]


def test_a_bundle_repacked_by_a_stranger_or_with_false_source_fails(folder):
    parts = parts_of(exported(folder, source=True))
    assert check(b"".join(bundle.encode_bundle(parts, SIGNER))).verified == 3
    assert check(b"".join(bundle.encode_bundle(parts[:1] + parts[4:], STRANGER))).failed == 2
    kind, source = parts[3]
    false = [*parts[:3], (kind, source[:-1] + bytes([source[-1] ^ 1])), *parts[4:]]
    assert check(b"".join(bundle.encode_bundle(false, SIGNER))).failed == 1
    assert not check(b"".join(bundle.encode_bundle(parts[:4] + parts[7:], SIGNER))).passed


def test_a_bundle_verifies_with_only_the_public_key_and_discloses_no_other_track(folder, tmp_path):
    other = walk(20, T0 + 40 * S).assign(track="neighbour", z=77.25)
    with Store(folder) as store:
        store.write(other.assign(track=["r", "neighbour"] * 10, z=[0, 77.25] * 10))
        store.export(tmp_path / "b", "bundle", track="r", start=T0 + 15 * S, source=True)
    data = (tmp_path / "b").read_bytes()
    assert b"neighbour" not in data and np.float64(77.25).tobytes() not in data
    shutil.rmtree(folder)
    for name, key in (("own.pem", KEY.public_key()), ("other.pem", STRANGER.public_key)):
        (tmp_path / name).write_text(PublicKey(key).pem())
    report = verify_bundle(tmp_path / "b", tmp_path / "own.pem", require="verified")
    assert (report.passed, report.verified) == (True, 2)
    refused = verify_bundle(tmp_path / "b", tmp_path / "other.pem")
    assert (refused.passed, refused.failed, refused.coverage) == (False, 2, 0)
    with pytest.raises(InputError, match="not a bundle"):
        verify_bundle(tmp_path / "own.pem", tmp_path / "own.pem")


def test_a_bundle_of_a_moment_between_two_segments_holds_both(tmp_path):
    with Store(tmp_path) as store:
        for start_ns in (T0, T0 + 4 * S):
            store.write(walk(10, start_ns), track="r")
            store.flush()
        store.export(tmp_path / "b", "bundle", start=T0 + 2 * S, end=T0 + 2 * S)
        assert store.verify(tmp_path / "b").signed == 2

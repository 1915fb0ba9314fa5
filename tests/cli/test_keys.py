import shutil

import pytest

from pipeline import Store, VerificationError
from pipeline.events.envelope import Domain, Signer
from pipeline.events.topics import Topic
from pipeline.keys.pem import read_private_key
from pipeline.log.interface import Entry
from pipeline.tracks.checkpoints import Erasure, encode_erasure
from tests.support.cli import run
from tests.support.tracks import T0, S, raw_log, walk


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRACKSEAL_PARTITIONS", "1")
    with Store() as store:
        add(store, 0)
        yield store


def add(store, second):
    store.write(walk(20, T0 + second * S), track="r")
    store.flush()


def states():
    return [key["state"] for key in run("key", "list", "--json").lines]


def test_the_stores_key_is_private_and_only_its_public_half_is_shown(store, tmp_path):
    assert (tmp_path / ".trackseal/key.pem").stat().st_mode & 0o777 == 0o600
    assert run("key").out == run("key", "show").out
    assert run("key").out.startswith("-----BEGIN PUBLIC KEY-----")
    assert run("key", "new", ".trackseal/key.pem").code == 2
    assert run("key", "show", "-o", ".trackseal/key.pem").code == 2
    assert "is a private key" in run("verify", "--trust", ".trackseal/key.pem").err
    assert "key new" in run("tracks", "--key", "absent.pem").err


def test_after_rotation_old_and_new_segments_verify_here_and_elsewhere(store):
    assert run("key", "rotate").code == 0
    add(store, 10)
    assert states() == ["signing", "retired"]
    keys = {store.where("r", T0 + second * S).receipts[0].key_id for second in (1, 11)}
    assert len(keys) == 2
    run("key", "show", "-o", "public.pem")
    store.export("b", "bundle", source=True)
    for target in ([], ["b"]):
        (report,) = run("verify", *target, "--trust", "public.pem", "--json").lines
        assert (report["passed"], report["verified"]) == (True, 2)


def test_a_retired_key_can_add_nothing(store, tmp_path):
    shutil.copy(".trackseal/key.pem", "old.pem")
    run("key", "rotate")
    victim = bytes.fromhex(store.where("r", T0).receipts[0].id)
    erasure = encode_erasure(Erasure("trackseal", 0, T0, "forget", (victim,)))
    forged = Signer(read_private_key(tmp_path / "old.pem")).sign(Domain.ERASURE, erasure)
    store._wiring.log.append([Entry(Topic.SEGMENTS, 0, forged.encode())])
    assert "after it was retired" in store.verify().problems[0]
    assert "retired or revoked" in run("flush", "--key", "old.pem").err
    store.flush()
    assert (store.verify().passed, store.verify().erased) == (True, 0)


def test_a_retired_key_cannot_vouch_for_another_history(store, tmp_path):
    shutil.copy(".trackseal/key.pem", "old.pem")
    run("key", "rotate")
    run("key", "show", "-o", "public.pem")
    with Store("forged", key="old.pem") as forged:
        add(forged, 500)
        forged.export("b", "bundle")
        for bundle in (None, "b"):
            assert "retired key" in forged.verify(bundle, trust="public.pem").problems[0]


def test_a_revoked_keys_segments_fail_at_once_in_an_open_store(store):
    key_id = store.where("r", T0).receipts[0].key_id
    assert run("key", "revoke", key_id).code == 2
    assert run("key", "revoke", key_id, "--yes").code == 0
    assert states() == ["revoked"]
    with pytest.raises(VerificationError, match="not trusted"):
        store.where("r", T0)
    assert run("verify").code == 1


def test_anothers_segments_count_once_their_key_is_trusted(store, tmp_path):
    run("key", "show", "-o", "public.pem")
    (tmp_path / "copy").mkdir()
    with raw_log(".trackseal") as db:
        db.execute("VACUUM INTO 'copy/log.db'")
    (refusal,) = run("where", "r", "--at", 1700000001, "--store", "copy", "--json").lines
    assert (refusal["error"], "key trust" in refusal["message"]) == ("verification_failed", True)
    assert run("key", "trust", "public.pem", "--store", "copy").code == 0
    assert run("where", "r", "--at", 1700000001, "--store", "copy").code == 0

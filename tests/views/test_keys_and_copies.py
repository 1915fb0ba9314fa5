"""Views keep no copy of the log, and are rebuilt only when the keys change what counts."""

import pytest

from pipeline import VerificationError
from pipeline.api.admin import open_admin
from pipeline.api.settings import load_settings
from pipeline.events.envelope import Envelope
from pipeline.events.topics import Topic
from pipeline.keys.pem import PublicKey
from pipeline.views.memory import tables as memory_tables
from pipeline.views.tracks import tables
from tests.support.memory import CELL, new_signer, note
from tests.support.tracks import T0, S, files_hold, walk


@pytest.fixture
def settings(tmp_path):
    settings = load_settings(store=tmp_path / "store", partitions=1)
    with open_admin(settings) as store:
        store.write(walk(100), track="r")
        store.flush()
        arm = store.memory("arm")
        arm.approve(arm.exploration(CELL).submit(note()).id)
    return settings


def test_a_view_holds_no_segment_and_no_checkpoint(settings):
    with open_admin(settings) as store:
        store.where("r", T0 + S)
        for record in store._wiring.log.scan(Topic.SEGMENTS, 0):
            signature = Envelope.decode(record.value).signature
            assert files_hold(settings.store, signature)
            assert not files_hold(settings.store / "views", signature)


def test_rotating_or_trusting_a_key_rebuilds_no_view(settings, monkeypatch):
    with open_admin(settings) as running:
        before = running.where("r", T0 + S), running.memory("arm").notes()
        monkeypatch.setattr(tables, "add_epoch", lambda *_: pytest.fail("tracks were rebuilt"))
        monkeypatch.setattr(memory_tables, "_add_merge", lambda *_: pytest.fail("notes were"))
        with open_admin(settings) as other:
            other.rotate_key()
            settings.keyring().add(PublicKey(new_signer().public_key))
            for store in (running, other):
                assert (store.where("r", T0 + S), store.memory("arm").notes()) == before


def test_a_revoked_keys_segments_leave_the_view_of_a_running_store(settings):
    with open_admin(settings) as store:
        old = store.where("r", T0 + S).receipts[0].key_id
        store.rotate_key()
        settings.keyring().revoke(old)
        with pytest.raises(VerificationError, match="is not trusted"):
            store.where("r", T0 + S)
        store.flush()
        assert store.where("r", T0 + S).receipts[0].key_id != old


def test_what_a_key_signed_before_it_was_trusted_then_counts(settings, tmp_path):
    first = settings.keyring().public()[0]
    (settings.store / "trusted" / f"{first.id}.pem").unlink()
    (settings.store / "key.pem").unlink()
    with open_admin(settings) as store:
        assert store.status().segments == 0
        settings.keyring().add(first)
        assert store.where("r", T0 + S).receipts[0].key_id == first.id

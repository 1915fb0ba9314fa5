"""Retiring and rotating keys, pinned to where the log stands."""

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from pipeline.events.topics import Topic
from pipeline.keys.pem import PublicKey, RetiredAt, private_pem, write_key_file
from pipeline.upkeep.backend import UPKEEP_LOCK, Backend

_SIGNED = (
    Topic.SEGMENTS,
    Topic.INBOX_GLOBAL,
    Topic.INBOX_TASK_FAMILY,
    Topic.INBOX_TASK_SPECIFIC,
    Topic.DECISIONS,
    Topic.MEMORY,
)


def retire_key(backend: Backend, key_id: str) -> None:
    """What the key has signed so far keeps verifying. Nothing that it signs later does."""
    with backend.log.lock(UPKEEP_LOCK):  # or an erasure under way could lose its signature
        _retire(backend, key_id)


def _retire(backend: Backend, key_id: str) -> None:
    view = backend.tracks
    # Again if a checkpoint lands meanwhile, so that the heads and the ends agree.
    ends, settled = _ends(backend), False
    while not settled:
        view.sync()
        before, ends = ends, _ends(backend)
        settled = before[Topic.SEGMENTS] == ends[Topic.SEGMENTS]
    heads = {p: view.head(p).id.hex() for p in range(backend.log.partitions) if view.head(p).end}
    backend.keys.retire(key_id, RetiredAt(ends=ends, heads=heads))


def rotate_key(backend: Backend) -> str:
    """Replace the signing key's file, and retire the old key. Return the new key's id."""
    keys = backend.keys
    with backend.log.lock(UPKEEP_LOCK):
        old = [key for key in keys.public() if key.id == keys.signing_id()]
        new = Ed25519PrivateKey.generate()
        # In this order, a crash at any step leaves every signature trusted.
        for key in (*old, PublicKey(new.public_key())):
            keys.add(key)
        write_key_file(keys.path, private_pem(new), replace=True)
        for key in old:
            _retire(backend, key.id)
        return keys.signer.key_id.hex()


def _ends(backend: Backend) -> dict[str, list[int]]:
    log = backend.log
    return {t.value: [bounds.end for bounds in log.bounds(t)] for t in Topic if t in _SIGNED}

"""Retiring and rotating keys, pinned to where the log stands."""

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from pipeline.api.context import Context
from pipeline.api.keyfiles import PublicKey, RetiredAt, private_pem, write_key_file
from pipeline.events.topics import Topic


def retire_key(context: Context, key_id: str) -> None:
    """What the key has signed so far keeps verifying. Nothing that it signs later does."""
    view = context.tracks
    # Again if a checkpoint lands meanwhile, so that the heads and the ends agree.
    ends, settled = _ends(context), False
    while not settled:
        view.sync()
        before, ends = ends, _ends(context)
        settled = before[Topic.SEGMENTS] == ends[Topic.SEGMENTS]
    heads = {p: view.head(p).id.hex() for p in range(context.log.partitions) if view.head(p).end}
    context.keys.retire(key_id, RetiredAt(ends=ends, heads=heads))


def rotate_key(context: Context) -> str:
    """Replace the signing key's file, and retire the old key. Return the new key's id."""
    keys = context.keys
    old = [key for key in keys.public() if key.id == keys.signing_id()]
    new = Ed25519PrivateKey.generate()
    # In this order, a crash at any step leaves every signature trusted.
    for key in (*old, PublicKey(new.public_key())):
        keys.add(key)
    write_key_file(keys.path, private_pem(new), replace=True)
    for key in old:
        retire_key(context, key.id)
    return keys.signer.key_id.hex()


def _ends(context: Context) -> dict[str, list[int]]:
    log = context.log
    return {t.value: [bounds.end for bounds in log.bounds(t)] for t in Topic if not t.expires}

"""A store's signing key, and the public keys that it trusts.

`trusted/ID.pem` holds a trusted key and `trusted/ID.revoked` one that never counts again. The
signing key is trusted unless revoked.
"""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from pipeline.events.envelope import Signer, Trust
from pipeline.events.errors import InputError, NotFoundError
from pipeline.keys.pem import (
    PublicKey,
    RetiredAt,
    private_pem,
    read_private_key,
    read_public_keys,
    trust_in,
    write_key_file,
)

KeyState = Literal["signing", "trusted", "retired", "revoked"]


@dataclass(frozen=True, slots=True)
class KeyInfo:
    key_id: str
    state: KeyState
    public_pem: str
    fingerprint: str

    @classmethod
    def of(cls, key: PublicKey, state: KeyState) -> "KeyInfo":
        return cls(key.id, state, key.pem(), key.fingerprint)


def new_key(path: Path, *, replace: bool = False) -> bool:
    return write_key_file(path, private_pem(Ed25519PrivateKey.generate()), replace=replace)


class Keyring:
    """Follows the files, so a running process sees a rotation or revocation at once."""

    def __init__(self, store: Path, namespace: str, key_file: Path | None = None) -> None:
        self.path = key_file or store / "key.pem"
        self._own = key_file is None
        self._folder = store / "trusted"
        self._namespace = namespace
        self._lock = threading.RLock()
        self._stamp: object = None
        self._signer: Signer | None = None
        self._public: dict[str, PublicKey] = {}
        self._trust = Trust({})

    @property
    def signer(self) -> Signer:
        """The same object until the key changes. The store's own key is made on first use."""
        with self._lock:
            if self._own and not self.path.exists():
                new_key(self.path)
            self._refresh()
            assert self._signer is not None
            id_ = self._signer.key_id
            if id_ not in self._trust.keys or id_ in self._trust.retired:
                raise InputError(
                    f"The signing key {id_.hex()} is retired or revoked. Run `trackseal key "
                    "rotate`, or point TRACKSEAL_KEY at the new key."
                )
            # So that what it signs still verifies here when another key is in use.
            if not (record := self._folder / f"{id_.hex()}.pem").exists():
                write_key_file(record, PublicKey(self._signer.public_key).pem(), replace=False)
            return self._signer

    def signing_id(self) -> str | None:
        """The id of the key in the signing key's file, whatever its state."""
        with self._lock:
            self._refresh()
            return self._signer.key_id.hex() if self._signer else None

    def trust(self) -> Trust:
        """The same object until a key is added, retired or revoked."""
        with self._lock:
            self._refresh()
            return self._trust

    def public(self) -> list[PublicKey]:
        """The keys that count, the signing key first."""
        with self._lock:
            self._refresh()
            return list(self._public.values())

    def listing(self) -> list[KeyInfo]:
        found = []
        for key in self.public():
            if self._namespace in key.retired:
                found.append(KeyInfo.of(key, "retired"))
            else:
                signing = key.id == self.signing_id()
                found.append(KeyInfo.of(key, "signing" if signing else "trusted"))
        revoked = (read_public_keys(path)[0] for path in sorted(self._folder.glob("*.revoked")))
        return found + [KeyInfo.of(key, "revoked") for key in revoked]

    def add(self, key: PublicKey) -> None:
        if (self._folder / f"{key.id}.revoked").exists():
            raise InputError(f"Key {key.id} was revoked, and can't be trusted again.")
        known = {item.id: item.retired for item in self.public()}.get(key.id, {})
        self._write(key, {**key.retired, **known})

    def retire(self, id_: str, at: RetiredAt) -> None:
        key = self._find(id_)
        self._write(key, {self._namespace: at, **key.retired})

    def revoke(self, id_: str) -> None:
        write_key_file(self._folder / f"{id_}.revoked", self._find(id_).pem(), replace=True)
        (self._folder / f"{id_}.pem").unlink(missing_ok=True)

    def _write(self, key: PublicKey, retired: Mapping[str, RetiredAt]) -> None:
        write_key_file(
            self._folder / f"{key.id}.pem", PublicKey(key.key, retired).pem(), replace=True
        )

    def _find(self, id_: str) -> PublicKey:
        for key in self.public():
            if key.id == id_:
                return key
        raise NotFoundError(f"No trusted key has the id {id_!r}. `trackseal key list` shows them.")

    def _refresh(self) -> None:
        files = sorted(self._folder.glob("[!.]*"))
        stamp = [(path, _stamp(path)) for path in (self.path, *files)]
        if stamp == self._stamp:
            return
        public = {}
        if not self._own or self.path.exists():
            signer = Signer(read_private_key(self.path))
            if self._signer is None or self._signer.key_id != signer.key_id:
                self._signer = signer
            public[signer.key_id.hex()] = PublicKey(signer.public_key)
        for path in files:
            if path.suffix == ".pem":
                public |= {key.id: key for key in read_public_keys(path)}
        revoked = {path.stem: path for path in files if path.suffix == ".revoked"}
        self._public = {id_: key for id_, key in public.items() if id_ not in revoked}
        trust = replace(
            trust_in(self._public.values(), self._namespace),
            revoked={
                bytes.fromhex(k.id): k.key for p in revoked.values() for k in read_public_keys(p)
            },
        )
        if trust != self._trust:
            self._trust = trust
        self._stamp = stamp


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns

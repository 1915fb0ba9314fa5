"""Keys as PEM files. A retired key's PEM block follows a line that says how far it counts."""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from pydantic import BaseModel, StringConstraints, TypeAdapter, ValidationError

from pipeline.events.envelope import Retirement, Trust, key_id
from pipeline.events.errors import InputError, StoreError
from pipeline.events.text import decode_text

File = str | os.PathLike[str]

_FILE_BYTES = 4 * 2**20
_PUBLIC = re.compile(
    r"(?:^Retired: (\{.*\})\s*)?(-----BEGIN PUBLIC KEY-----[^-]*-----END PUBLIC KEY-----)", re.M
)


class RetiredAt(BaseModel):
    ends: dict[str, list[int]]
    heads: dict[int, Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")]]


_BY_NAMESPACE = TypeAdapter(dict[str, RetiredAt])


@dataclass(frozen=True)
class PublicKey:
    key: Ed25519PublicKey
    retired: Mapping[str, RetiredAt] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return key_id(self.key).hex()

    @property
    def fingerprint(self) -> str:
        """What people compare. The id is its first 16 digits."""
        return hashlib.sha256(self.key.public_bytes_raw()).hexdigest()

    def pem(self) -> str:
        block = self.key.public_bytes(
            serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        if self.retired:
            block = b"Retired: " + _BY_NAMESPACE.dump_json(dict(self.retired)) + b"\n" + block
        return block.decode()


def trust_in(keys: Iterable[PublicKey], namespace: str) -> Trust:
    trusted, retired = {}, {}
    for item in keys:
        trusted[key_id(item.key)] = item.key
        if at := item.retired.get(namespace):
            heads = {partition: bytes.fromhex(id_) for partition, id_ in at.heads.items()}
            retired[key_id(item.key)] = Retirement(at.ends, heads)
    return Trust(trusted, retired)


def read_public_keys(path: Path) -> list[PublicKey]:
    text = _read(path)
    if "PRIVATE KEY" in text:
        raise InputError(
            f"{path} is a private key. Give the public one, from `trackseal key show`."
        )
    keys = []
    try:
        for retired, block in _PUBLIC.findall(text):
            key = serialization.load_pem_public_key(block.encode())
            if not isinstance(key, Ed25519PublicKey):
                raise InputError(f"{path} holds a key that is not Ed25519.")
            keys.append(PublicKey(key, _BY_NAMESPACE.validate_json(retired or "{}")))
    except (ValueError, ValidationError, UnsupportedAlgorithm):
        raise InputError(f"{path} holds a damaged key. Export it again.") from None
    if not keys:
        raise InputError(f"{path} holds no PEM public key. `trackseal key show` prints one.")
    return keys


def read_private_key(path: Path) -> Ed25519PrivateKey:
    try:
        key = serialization.load_pem_private_key(_read(path).encode(), password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PrivateKey):
        raise InputError(
            f"{path} is not an Ed25519 private key in PEM without a password. "
            "`trackseal key new FILE` makes one."
        )
    return key


def private_pem(key: Ed25519PrivateKey) -> str:
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(*form, serialization.NoEncryption()).decode()


def write_key_file(path: Path, text: str, *, replace: bool) -> bool:
    """Write whole or not at all, with mode 0600. Without `replace`, False if `path` exists."""
    try:
        for folder in (path.parent.parent, path.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".")
        try:
            with os.fdopen(descriptor, "w") as file:
                file.write(text)
                file.flush()
                os.fsync(descriptor)
            (os.replace if replace else os.link)(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)
        descriptor = os.open(path.parent, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)
    except OSError as error:
        if isinstance(error, FileExistsError) and path.is_file():
            return False
        raise StoreError(f"Can't write {path}: {error.strerror}.") from None
    return True


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(_FILE_BYTES)
    except OSError as error:
        raise InputError(
            f"Can't read the key {path}: {error.strerror}. Check the path; "
            "`trackseal key new FILE` makes a signing key."
        ) from None
    try:
        return decode_text(data)
    except InputError:
        return ""  # the caller says which kind of key it wanted


def keys_in(files: File | Sequence[File]) -> list[PublicKey]:
    paths = [files] if isinstance(files, str | os.PathLike) else files
    return [key for path in paths for key in read_public_keys(Path(path))]

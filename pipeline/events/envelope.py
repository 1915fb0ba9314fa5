"""Signed envelopes: `[body, key id, Ed25519 signature]`.

A body starts with a four-letter domain tag and a version byte, so a signature on one kind of
thing is not valid for another. Its id is its SHA-256, and doesn't depend on who signed it.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import TypeVar

import msgpack
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from pipeline.events import wire
from pipeline.events.errors import FormatError, VerificationError

KEY_ID_BYTES = 8
ID_BYTES = 32
_HEADER_BYTES = 5
_T = TypeVar("_T")


class Domain(Enum):
    SEGMENT = b"TSEG"
    CHECKPOINT = b"TCKP"
    ERASURE = b"TERA"
    REPAIR = b"TREP"
    MANIFEST = b"TMAN"
    INCIDENT = b"TINC"
    INBOX = b"TINB"
    DECISION = b"TDEC"
    MEMORY = b"TMEM"
    SNAPSHOT = b"TSNP"

    @property
    def header(self) -> bytes:
        return self.value + bytes([VERSIONS[self]])

    def body(self, payload: bytes, version: int | None = None) -> bytes:
        return (self.value + bytes([version]) if version else self.header) + payload

    def tags(self, record: bytes) -> bool:
        """Whether a record looks like an envelope of this domain. It is quick, and no check."""
        return self.value in record[:10]  # at most six bytes of msgpack framing come first


# The version that each domain is signed with: the highest in its table of decoders.
# Segments use the lowest that fits, and `sign_segment` gives a later one where it is needed.
VERSIONS = {
    Domain.SEGMENT: 1,
    Domain.CHECKPOINT: 1,
    Domain.ERASURE: 2,
    Domain.REPAIR: 1,
    Domain.MANIFEST: 1,
    Domain.INCIDENT: 1,
    Domain.INBOX: 1,
    Domain.DECISION: 1,
    Domain.MEMORY: 1,
    Domain.SNAPSHOT: 1,
}


def key_id(key: Ed25519PublicKey) -> bytes:
    return hashlib.sha256(key.public_bytes_raw()).digest()[:KEY_ID_BYTES]


@dataclass(frozen=True, slots=True)
class Envelope:
    body: bytes
    key_id: bytes
    signature: bytes

    @classmethod
    def decode(cls, data: bytes) -> "Envelope":
        parts = wire.unpack_value(data)
        if type(parts) is list and [type(part) for part in parts] == [bytes] * 3:
            envelope = cls(*parts)
            # msgpack can spell a value in several ways; only the shortest is an envelope.
            sizes = len(envelope.key_id), len(envelope.signature)
            if sizes == (KEY_ID_BYTES, 64) and envelope.encode() == data:
                return envelope
        raise FormatError("The record is not a signed envelope.")

    def encode(self) -> bytes:
        packed: bytes = msgpack.packb([self.body, self.key_id, self.signature])
        return packed

    @property
    def id(self) -> bytes:
        return hashlib.sha256(self.body).digest()

    def is_in(self, domain: Domain) -> bool:
        return self.body.startswith(domain.value)

    def read(self, domain: Domain, decoders: wire.Decoders[_T]) -> _T:
        """The payload, decoded as its version says. `Trust.check` checks the signature."""
        name = domain.name.lower()
        if not self.is_in(domain) or len(self.body) < _HEADER_BYTES:
            raise FormatError(f"The envelope holds no {name}.")
        decode = wire.decoder_for(name, self.body[_HEADER_BYTES - 1], decoders)
        return decode(self.body[_HEADER_BYTES:])


class Signer:
    def __init__(self, key: Ed25519PrivateKey) -> None:
        self._key = key
        self.public_key = key.public_key()
        self.key_id = key_id(self.public_key)

    def sign(self, domain: Domain, payload: bytes, version: int | None = None) -> Envelope:
        body = domain.body(payload, version)
        return Envelope(body, self.key_id, self._key.sign(body))


@dataclass(frozen=True, slots=True)
class Place:
    """Where an envelope lies in the log."""

    topic: str
    partition: int
    offset: int


@dataclass(frozen=True)
class Retirement:
    """Which signatures of a retired key are still valid.

    `ends` is each topic's end offsets when it retired. `heads` is the id of the last checkpoint of
    each partition then: a chain that the key signed must lead there.
    """

    ends: Mapping[str, list[int]]
    heads: Mapping[int, bytes]

    def end(self, topic: str, partition: int) -> int:
        """The key counts only below this offset."""
        ends = self.ends.get(topic, [])
        return ends[partition] if partition < len(ends) else 0


@dataclass(frozen=True)
class Trust:
    """The public keys whose signatures count. They are configured apart from the data."""

    keys: Mapping[bytes, Ed25519PublicKey]
    retired: Mapping[bytes, Retirement] = field(default_factory=dict)
    revoked: Mapping[bytes, Ed25519PublicKey] = field(default_factory=dict)

    @classmethod
    def of(cls, *keys: Ed25519PublicKey) -> "Trust":
        return cls({key_id(key): key for key in keys})

    @property
    def with_revoked(self) -> "Trust":
        """Only for telling what a key of ours once signed, so as to prove and sign it again."""
        return Trust({**self.keys, **self.revoked})

    def counts(self, envelope: Envelope, place: Place | None = None) -> bool:
        try:
            self.check(envelope, place)
        except VerificationError:
            return False
        return True

    @property
    def fingerprint(self) -> bytes:
        """Differs whenever a key is added, retired or revoked."""
        retired = sorted((key, sorted(each.ends.items())) for key, each in self.retired.items())
        return hashlib.sha256(repr((sorted(self.keys), retired)).encode()).digest()

    def check(self, envelope: Envelope, place: Place | None = None) -> None:
        """Raise unless a trusted key signed `envelope`.

        Give `place` for anything read from the log, so that a retired key can't add to it. Without
        one, the caller must pin the envelope in another way, as a checkpoint pins a segment.
        """
        name = envelope.key_id.hex()
        if (key := self.keys.get(envelope.key_id)) is None:
            if envelope.key_id in self.revoked:
                raise VerificationError(
                    f"Key {name} is not trusted: it was revoked. `trackseal flush` seals its "
                    "tracks again from their source, with the present key."
                )
            raise VerificationError(
                f"Key {name} is not trusted. If it is yours, run `trackseal key trust PUBLIC.pem`."
            )
        retirement = self.retired.get(envelope.key_id)
        if retirement and place and place.offset >= retirement.end(place.topic, place.partition):
            raise VerificationError(f"Key {name} signed this after it was retired.")
        try:
            key.verify(envelope.signature, envelope.body)
        except InvalidSignature:
            raise VerificationError(f"The signature of key {name} doesn't match.") from None

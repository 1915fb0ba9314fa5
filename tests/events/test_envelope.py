import json

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from pipeline.events.envelope import Domain, Envelope, Signer, Trust
from pipeline.events.errors import FormatError, VerificationError
from tests.support.tracks import SIGNER


def test_signatures_are_those_of_rfc_8032(shared):
    cases = json.loads((shared / "data/vectors/rfc8032_ed25519.json").read_text())["cases"]
    assert len(cases) >= 4
    for case in cases:
        seed, public, message, signature = (
            bytes.fromhex(case[name]) for name in ("seed", "public_key", "message", "signature")
        )
        key = Ed25519PrivateKey.from_private_bytes(seed)
        signer = Signer(key)
        assert (signer.public_key.public_bytes_raw(), key.sign(message)) == (public, signature)
        trust = Trust.of(signer.public_key)
        trust.check(Envelope(message, signer.key_id, signature))
        with pytest.raises(VerificationError):
            trust.check(Envelope(message + b"x", signer.key_id, signature))


def test_a_signature_on_one_kind_does_not_pass_for_another():
    envelope = SIGNER.sign(Domain.SEGMENT, b"payload")
    assert envelope.read(Domain.SEGMENT, {1: bytes}) == b"payload"
    with pytest.raises(FormatError, match="no decision"):
        envelope.read(Domain.DECISION, {1: bytes})


def test_a_longer_spelling_of_an_envelope_is_refused():
    data = SIGNER.sign(Domain.SEGMENT, b"payload").encode()
    with pytest.raises(FormatError):
        Envelope.decode(b"\xdc\x00\x03" + data[1:])

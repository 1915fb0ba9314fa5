"""A line of decisions-v*.hex is a signed decision and the merge that it gave. Never rewrite them.

Those of version 1 come from the first release.
"""

from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from pipeline.agents.merger import Merger
from pipeline.events.decisions import DECISION_DECODERS
from pipeline.events.envelope import Domain, Envelope, Signer, Trust
from pipeline.log.interface import Record
from pipeline.memory.ledger import Ledger


@pytest.mark.parametrize("version", [1, 2, 4])
def test_stored_decisions_fold_to_the_same_bytes(version):
    signer = Signer(Ed25519PrivateKey.from_private_bytes(bytes(32)))
    merger = Merger(Ledger("golden"), signer, Trust.of(signer.public_key))
    lines = Path(__file__).with_name(f"decisions-v{version}.hex").read_text().splitlines()
    assert lines
    for offset, line in enumerate(lines):
        value, merge = map(bytes.fromhex, line.split())
        assert merger.feed([Record(offset, 0, value)])[-1].value == merge
        decision = Envelope.decode(value).read(Domain.DECISION, DECISION_DECODERS)
        assert signer.sign(Domain.DECISION, decision.encode()).encode() == value

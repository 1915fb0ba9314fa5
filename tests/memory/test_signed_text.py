"""The merger's signed bytes for files in each encoding. They depend on no detection library."""

import hashlib

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from pipeline.events.decisions import Decision, Item, Write
from pipeline.events.drafts import Draft
from pipeline.events.envelope import Domain, Signer, Trust
from pipeline.memory.ledger import Ledger

# What release 0.1.0 signs for these decisions.
RELEASED = "d8f67c6b0d4d45f7a576dc278341a2223b8e5602ee2b98dcea662a9759e814f1"
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"]
NOTE = """---
id: size
scope: global
kind: strategy
title: Größe
applies_when: always
confidence: single-shot
evidence: {cells: [first_s0]}
---
Die Größe zählt.
"""
AUDIT = '{"task_language": "Größe", "success": false}'


def decisions():
    note, audit = "global/size.md", "task-specific/first_s0.json"
    for encoding in ENCODINGS:
        common = {"namespace": "n", "robot": encoding, "actor": "ann", "t_ns": 0}
        for path, text in (note, NOTE), (audit, AUDIT):
            write = Write(path=path, content=text.encode(encoding))
            yield Decision(**common, seen={path: 0}, writes=[write])
        draft = Draft(robot=encoding, cell="second_s0", name="size.md", note=NOTE)
        yield Decision(**common, seen={note: 1}, items=[Item(action="approve", draft=draft)])


def signed_digest():
    signer = Signer(Ed25519PrivateKey.from_private_bytes(bytes(32)))
    ledger, digest = Ledger("n"), hashlib.sha256()
    for offset, decision in enumerate(decisions()):
        value = signer.sign(Domain.DECISION, decision.encode()).encode()
        merge = ledger.judge(value, offset, Trust.of(signer.public_key))
        envelope = signer.sign(Domain.MEMORY, merge.encode())
        ledger.apply(merge, envelope.id)
        digest.update(envelope.encode())
    return digest.hexdigest()


@pytest.mark.parametrize("library", ["working", "broken"])
def test_merges_are_the_releases_whatever_the_library_does(monkeypatch, library):
    if library != "working":
        monkeypatch.setattr("pipeline.events.text.from_bytes", None)
    assert signed_digest() == RELEASED

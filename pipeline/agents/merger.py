"""The merger: each record of `decisions` in, one signed record of `memory` out.

Its state is the ledger, which it folds from `memory`, checking every signature. So that a short
command needn't check a long history again, it may keep a snapshot that it has signed itself.
"""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import msgpack

from pipeline.agents.hosting.agent import Agent, Environment
from pipeline.events import wire
from pipeline.events.envelope import Domain, Envelope, Signer, Trust
from pipeline.events.errors import FormatError, VerificationError
from pipeline.events.rejects import Reject
from pipeline.events.topics import Topic
from pipeline.log.interface import Entry, Record, reject_entries
from pipeline.memory.ledger import Ledger, next_in_chain

SNAPSHOT_DECISIONS = 200
# The signed payload is the SHA-256 of the state, which follows the envelope in the file.
SNAPSHOT_DECODERS: wire.Decoders[bytes] = {1: bytes}


class Merger(Agent):
    name = "merger"
    reads = Topic.DECISIONS

    def __init__(self, ledger: Ledger, signer: Signer, trust: Trust) -> None:
        self._ledger, self._signer, self._trust = ledger, signer, trust
        self._saved_at = 0

    @classmethod
    def resume(cls, environment: Environment, partition: int) -> Self:
        log, trust, cache = environment.log, environment.trust, environment.cache
        start, ledger = (cache and _read_snapshot(environment, cache)) or (0, Ledger(log.namespace))
        merger = cls(ledger, environment.signer, trust)
        merger._saved_at = ledger.next_offset
        for offset, _, value in log.scan(Topic.MEMORY, 0, start):
            with suppress(VerificationError):
                if found := next_in_chain(value, offset, ledger.head, log.namespace, trust):
                    ledger.apply(*found)
        return merger

    @property
    def next_offset(self) -> int:
        return self._ledger.next_offset

    def feed(self, records: Sequence[Record]) -> list[Entry]:
        entries = []
        for record in records:
            merge = self._ledger.judge(record.value, record.offset, self._trust)
            envelope = self._signer.sign(Domain.MEMORY, merge.encode())
            self._ledger.apply(merge, envelope.id)
            if merge.refusal:
                reject = Reject(
                    reason=f"{merge.refusal}_decision",
                    message=merge.message,
                    source=Topic.DECISIONS,
                    line=record.offset,
                )
                entries += reject_entries([reject])
            entries.append(Entry(Topic.MEMORY, 0, envelope.encode()))
        return entries

    def save(self, environment: Environment) -> None:
        if environment.cache and self.next_offset - self._saved_at >= SNAPSHOT_DECISIONS:
            self._saved_at = self.next_offset
            _write_snapshot(environment, environment.cache, self._ledger)


def _write_snapshot(environment: Environment, path: Path, ledger: Ledger) -> None:
    end = environment.log.bounds(Topic.MEMORY)[0].end
    fields = vars(ledger) | {"decisions": list(ledger.decisions)}
    state = msgpack.packb([end, environment.trust.fingerprint, fields])
    signed = environment.signer.sign(Domain.SNAPSHOT, hashlib.sha256(state).digest()).encode()
    with suppress(OSError):  # a missing or cut file only costs a fold from the start
        path.touch(0o600)
        path.write_bytes(bytes([len(signed)]) + signed + state)


def _read_snapshot(environment: Environment, path: Path) -> tuple[int, Ledger] | None:
    """An offset of `memory` and the ledger there: only if we signed them, for this log and keys."""
    try:
        with path.open("rb") as file:
            signed, state = Envelope.decode(file.read(int.from_bytes(file.read(1)))), file.read()
        Trust.of(environment.signer.public_key).check(signed)
        if signed.read(Domain.SNAPSHOT, SNAPSHOT_DECODERS) != hashlib.sha256(state).digest():
            return None
        end, keys, fields = msgpack.unpackb(state, use_list=False, strict_map_key=False)
        last = environment.log.read(Topic.MEMORY, 0, end - 1, end)
        last_id = Envelope.decode(last[0].value).id if last else None
    except (OSError, FormatError, VerificationError):
        return None
    if fields.keys() != vars(Ledger("")).keys():  # an earlier release kept less
        return None
    if keys != environment.trust.fingerprint or last_id != fields["head"]:
        return None
    return end, Ledger(**fields | {"decisions": set(fields["decisions"])})

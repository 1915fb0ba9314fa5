"""Named locks: files for the embedded log, and a queue in a topic for Kafka."""

import fcntl
import hashlib
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.events import wire
from pipeline.events.errors import FormatError, StoreError
from pipeline.events.topics import Topic
from pipeline.log.interface import Entry, Log

LEASE_S = 20.0
_POLL_S = 0.05


@contextmanager
def file_lock(folder: Path, name: str) -> Iterator[None]:
    path = folder / f"{_digest(name).hex()}.lock"
    while True:
        try:
            file = path.open("ab")
        except OSError as error:
            raise StoreError(f"Can't make {path}: {error.strerror}. Check the folder.") from None
        with file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if os.fstat(file.fileno()).st_nlink:  # else its last holder has deleted this one
                try:
                    yield
                finally:
                    path.unlink(missing_ok=True)
                return


def _digest(name: str) -> bytes:
    """A lock's name may hold a robot's, which must not be left lying about."""
    return hashlib.sha256(name.encode()).digest()[:8]


class _Claim(NamedTuple):
    """`ticket` is the offset of the owner's first claim, and None in that claim itself."""

    lock: bytes
    owner: bytes
    ticket: int | None
    released: bool


def _claim_v1(fields: dict[str, Any]) -> _Claim:
    claim = _Claim._make(fields.get(name) for name in _Claim._fields)
    if type(claim.owner) is not bytes or type(claim.ticket) not in (int, type(None)):
        raise FormatError("The claim has no owner or no ticket.")
    return claim


DECODERS: dict[str, wire.Decoders[_Claim]] = {"claim": {1: _claim_v1}}


class Lease:
    """One place in the queue for a lock. The live owner with the lowest ticket holds it.

    Owners repeat their claim, and one that is silent for LEASE_S by the broker's clock has left the
    queue. It stops itself well before then: see `check`.
    """

    def __init__(self, log: Log, name: str) -> None:
        self._log = log
        self._claim = _Claim(_digest(name), os.urandom(8), None, False)
        self._renewed_at = time.monotonic()
        self._released = threading.Event()
        self._next = 0
        self._own_ms = 0
        self._others: dict[bytes, tuple[int, int]] = {}  # the ticket and last time of each owner

    @contextmanager
    def held(self) -> Iterator[None]:
        ticket = self._send()
        self._claim = self._claim._replace(ticket=ticket)
        renewing = threading.Thread(target=self._renew, name="lease", daemon=True)
        renewing.start()
        try:
            while not self._is_first(ticket):
                time.sleep(_POLL_S)
            yield
        finally:
            self._released.set()
            renewing.join()
            with suppress(StoreError):  # the lease then runs out by itself
                self._claim = self._claim._replace(released=True)
                self._send()
                self._expire_old_claims()

    def check(self) -> None:
        if time.monotonic() > self._renewed_at + LEASE_S * 0.75:
            raise StoreError(
                "Kafka was out of reach, or this process was paused, for too long to keep a lock. "
                "Run the command again: it carries on where it stopped."
            )

    def _send(self) -> int:
        value = wire.pack("claim", self._claim._asdict(), DECODERS)
        return self._log.append([Entry(Topic.LOCKS, 0, value)])[0]

    def _renew(self) -> None:
        while not self._released.wait(LEASE_S / 10):
            with suppress(StoreError):
                started = time.monotonic()
                self.check()
                self._send()
                self.check()  # a claim that arrived late renews nothing
                self._renewed_at = started

    def _is_first(self, ticket: int) -> bool:
        self.check()
        for offset, appended_ms, value in self._log.scan(Topic.LOCKS, 0, self._next):
            self._next = offset + 1
            with suppress(FormatError):
                claim = wire.unpack(value, DECODERS)
                if claim.owner == self._claim.owner:
                    self._own_ms = appended_ms
                elif claim.released:
                    self._others.pop(claim.owner, None)
                elif claim.lock == self._claim.lock:
                    place = offset if claim.ticket is None else claim.ticket
                    self._others[claim.owner] = place, appended_ms
        live_ms = self._own_ms - LEASE_S * 1000
        ahead = (place < ticket and ms >= live_ms for place, ms in self._others.values())
        return self._next > ticket and not any(ahead)

    def _expire_old_claims(self) -> None:
        if self._next - self._log.bounds(Topic.LOCKS)[0].start > 500:
            old_ms = self._own_ms - 3 * LEASE_S * 1000
            recent = (r.offset for r in self._log.scan(Topic.LOCKS, 0) if r.appended_ms > old_ms)
            self._log.expire(Topic.LOCKS, 0, next(recent, 0))

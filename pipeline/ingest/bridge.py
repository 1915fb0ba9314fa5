"""What all bridges share: a source's address, reconnection, and the loop that moves messages.

The loop polls, decodes, writes, and only then acknowledges.
"""

import logging
import math
import ssl
import threading
import time
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from pipeline.events.errors import InputError, StoreError
from pipeline.events.rejects import Reject
from pipeline.ingest.decoder import Decoder, Message
from pipeline.ingest.intake import LINGER_S, Intake, WriteRequest
from pipeline.ingest.writer import Written
from pipeline.log.connection import tls_context

_BATCH_ROWS = 32_768
_BATCH_BYTES = 8 * 2**20
_BATCH_REJECTS = 1000
_POLL_S = 0.01
_SHUTDOWN_S = 5.0
_FIRST_CONNECTION_S = 10.0

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Credentials:
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None


@dataclass(frozen=True)
class Endpoint:
    """As text it is only the host and port, which are safe to log."""

    host: str
    port: int
    path: str = field(repr=False)
    username: str | None
    password: str | None = field(repr=False)
    tls: ssl.SSLContext | None

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def endpoint(url: str, ports: Mapping[str, int], credentials: Credentials) -> Endpoint:
    """`ports` has the default port of the plain scheme, and then that of the scheme with TLS."""
    plain, secure = ports
    certified = credentials.ca_file or credentials.cert_file or credentials.key_file
    try:
        parts = urlsplit(url if "://" in url else f"{secure if certified else plain}://{url}")
        host, port = parts.hostname or "", parts.port or ports[parts.scheme]
        if not host.encode("idna") or parts.scheme not in ports:
            raise ValueError
    except (ValueError, KeyError):
        raise InputError(
            f"The address must be {plain}://HOST:PORT, or {secure}://HOST:PORT for TLS."
        ) from None
    if certified and parts.scheme == plain:
        raise InputError(f"Certificate files need TLS. Start the address with {secure}://.")
    return Endpoint(
        host,
        port,
        parts.path + (f"?{parts.query}" if parts.query else ""),
        credentials.username or unquote(parts.username or "") or None,
        credentials.password or unquote(parts.password or "") or None,
        _tls(credentials) if parts.scheme == secure else None,
    )


def certificate_error(peer: Endpoint, error: ssl.SSLCertVerificationError) -> InputError:
    return InputError(
        f"The certificate of {peer} can't be trusted ({error.verify_message}). "
        "Use the host name that it was made for, and give its authority with --ca-file."
    )


def _tls(files: Credentials) -> ssl.SSLContext:
    if files.key_file and not files.cert_file:
        raise InputError("--key-file needs --cert-file.")
    names, advice = ("--ca-file", "--cert-file"), "give --key-file a key with no password"
    return tls_context(
        files.ca_file, files.cert_file, files.key_file, names=names, key_advice=advice
    )


class Source(ABC):
    """Messages from outside. A source reconnects by itself, and raises only permanent errors."""

    name: str

    @abstractmethod
    def poll(self, timeout_s: float) -> list[Message]:
        """A bounded number of the next messages, or none after `timeout_s`."""

    @abstractmethod
    def mark(self) -> Callable[[], None]:
        """A call that acknowledges every message polled so far."""

    @abstractmethod
    def close(self) -> None: ...

    def is_waiting(self) -> bool:
        """Whether the far end may be holding messages back until some are acknowledged."""
        return False

    def take_losses(self) -> list[Reject]:
        """A reject for each stretch of messages that was gone before it could be polled."""
        return []


class Reconnection:
    """When to try a connection again. It logs an outage once, and its end.

    An address that has never answered is more likely wrong than down, so that alone is given up.
    """

    def __init__(self, peer: str) -> None:
        self._peer = peer
        self._pause_s = 0.0
        self._next = 0.0
        self._give_up = time.monotonic() + _FIRST_CONNECTION_S

    def is_due(self, timeout_s: float) -> bool:
        """False, after sleeping for `timeout_s`, if it is too soon."""
        if time.monotonic() >= self._next:
            return True
        time.sleep(timeout_s)
        return False

    def failed(self, why: object) -> None:
        if time.monotonic() > self._give_up:
            raise InputError(
                f"Can't connect to {self._peer} ({why}). Check the address, TLS and credentials."
            )
        if not self._pause_s:
            _logger.warning("No connection to %s (%s). Trying again.", self._peer, why)
        self._pause_s = min(2 * self._pause_s or 0.1, 2.0)
        self._next = time.monotonic() + self._pause_s

    def succeeded(self) -> None:
        self._pause_s, self._give_up = 0.0, math.inf
        _logger.info("Connected to %s.", self._peer)


@dataclass(frozen=True, slots=True)
class Ingested:
    """What a bridge did. `repeats` are among `accepted`; `reasons` counts the rejects."""

    messages: int
    accepted: int
    repeats: int
    rejected: int
    reasons: dict[str, int]


class Bridge:
    def __init__(self, source: Source, decoder: Decoder, intake: Intake) -> None:
        self._source = source
        self._decoder = decoder
        self._intake = intake
        self._unacknowledged: deque[tuple[Future[Written], Callable[[], None]]] = deque()
        self._messages = self._accepted = self._repeats = self._warned = 0
        self._reasons: Counter[str] = Counter()
        self._losses: list[Reject] = []

    def run(self, stop: threading.Event) -> Ingested:
        """Move messages until `stop` is set, then finish writing those already polled."""
        try:
            while not stop.is_set():
                if self._gather(stop):
                    self._submit(stop)
            self._submit_remaining(stop)
        finally:
            try:
                self._finish()
            finally:
                self._intake.abandon()
                self._source.close()
        return Ingested(
            messages=self._messages,
            accepted=self._accepted,
            repeats=self._repeats,
            rejected=self._reasons.total(),
            reasons=dict(self._reasons),
        )

    def _gather(self, stop: threading.Event) -> bool:
        """Decode until the first message has lingered, or the batch is full. False if none came."""
        due, size = None, 0
        while not stop.is_set() and size < _BATCH_BYTES and len(self._decoder) < _BATCH_ROWS:
            self._acknowledge()
            size += (more := self._poll())
            if due is None:
                due = time.monotonic() + LINGER_S if more else None
            elif time.monotonic() >= due or (not more and self._source.is_waiting()):
                break
        return due is not None

    def _submit_remaining(self, stop: threading.Event) -> None:
        """Write what has already arrived, since not every source would send it again."""
        due = time.monotonic() + LINGER_S
        taken = False
        while self._messages and time.monotonic() < due and self._poll():
            taken = True
        if taken:
            self._submit(stop)

    def _poll(self) -> int:
        """Decode the next messages, and return about how many bytes they took."""
        messages = self._source.poll(_POLL_S)
        self._decoder.feed_all(messages)
        size = sum(len(message.payload) for message in messages) + 64 * len(messages)
        self._messages += len(messages)
        for loss in self._source.take_losses():
            _logger.warning("%s", loss.message)
            self._losses.append(loss)
            size += len(loss.message)
        return size

    def _submit(self, stop: threading.Event) -> None:
        decoded = self._decoder.take()
        decoded.rejects.extend(self._losses)
        self._losses = []
        for warning in self._decoder.warnings[self._warned :]:
            _logger.warning("%s", warning)
        self._warned = len(self._decoder.warnings)
        # A reject holds text, and so takes the room of many rows.
        rows = len(decoded.batch) + 4 * len(decoded.batch.reports) + 16 * len(decoded.rejects)
        request = WriteRequest(lambda: decoded, rows, self._source.name, _BATCH_REJECTS)
        # While the queue is full nothing is polled, which holds the source back.
        while not self._intake.submit(request, 0.1):
            if stop.is_set() and not self._intake.drain(_SHUTDOWN_S):
                raise self._unwritten_error()
        waiting = self._source.is_waiting()
        self._unacknowledged.append((request.written, self._source.mark()))
        if waiting:
            wait([request.written], LINGER_S)

    def _acknowledge(self) -> None:
        while self._unacknowledged and self._unacknowledged[0][0].done():
            # A failed write stays at the head, so that nothing after it is acknowledged either.
            future, acknowledge = self._unacknowledged[0]
            written = future.result()
            self._unacknowledged.popleft()
            acknowledge()
            self._accepted += written.accepted
            self._repeats += written.repeats
            for reject in written.rejects:
                if reject.reason not in self._reasons and reject.reason != "expired":
                    _logger.warning("Rejected: %s See `trackseal rejects`.", reject.message)
                self._reasons[reject.reason] += 1

    def _finish(self) -> None:
        drained = self._intake.drain(_SHUTDOWN_S)
        self._acknowledge()
        if not drained:
            raise self._unwritten_error()

    def _unwritten_error(self) -> StoreError:
        return StoreError(
            "Stopped with messages unwritten. None of them was acknowledged. "
            f"{self._intake.outage or 'The log did not answer.'}"
        )

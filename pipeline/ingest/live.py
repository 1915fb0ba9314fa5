"""Live writes: the Python writers, and the body of an HTTP request."""

import asyncio
import atexit
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Self, TypeAlias, cast

import numpy as np

from pipeline.events.errors import InputError, StoreError
from pipeline.events.observation import Observation, to_batch
from pipeline.events.rejects import Reject
from pipeline.ingest.dataframes import as_batch
from pipeline.ingest.decoder import BodyFormat, Decoded, decode_body
from pipeline.ingest.intake import LINGER_S, Intake, WriteRequest
from pipeline.ingest.payloads import MESSAGE_BYTES
from pipeline.ingest.writer import BatchWriter, SourceOffsets, Written

if TYPE_CHECKING:
    import pandas as pd


Data: TypeAlias = "Observation | Iterable[Observation] | pd.DataFrame"

BODY_BYTES = MESSAGE_BYTES
REQUEST_REJECTS = 100
MEDIA_TYPES: dict[str, BodyFormat] = {
    "application/json": "json",
    "application/jsonl": "jsonl",
    "application/jsonlines": "jsonl",
    "application/x-jsonlines": "jsonl",
    "application/x-ndjson": "jsonl",
    "application/msgpack": "msgpack",
    "application/vnd.msgpack": "msgpack",
    "application/x-msgpack": "msgpack",
}

_HTTP = "http"
_REQUEST_OBSERVATIONS = 1024
_REQUEST_ROWS = 32_768
_REPORTED_REJECTS = 10_000


def write_body(
    intake: Intake, body: bytes, media_type: str, allowed: Callable[[str], bool] | None
) -> Written:
    """Write a request's observations, and return once they are durable.

    Requests that wait at the same time share one commit. A body that can't be read writes nothing.
    """
    if (form := MEDIA_TYPES.get(media_type.partition(";")[0].strip().lower())) is None:
        raise InputError(f"The Content-Type must be one of: {', '.join(MEDIA_TYPES)}.")
    decoded = decode_body(body, form, _HTTP)
    if allowed is not None:
        decoded = _only_allowed(decoded, allowed)
    rows = decoded.batch.observations + len(decoded.rejects)
    request = WriteRequest(lambda: decoded, rows, _HTTP, REQUEST_REJECTS)
    if not intake.submit(request, timeout_s=10):
        raise StoreError("The log is not keeping up, and nothing was written. Send this again.")
    return request.written.result()


def _only_allowed(decoded: Decoded, allowed: Callable[[str], bool]) -> Decoded:
    batch = decoded.batch
    why = "The token may not write to this track."
    # A reject is shown to those who may see its track, so it must not name another's.
    rejects = [
        r.model_copy(update={"track": None, "text": ""}) if r.track and not allowed(r.track) else r
        for r in decoded.rejects
    ]
    good = np.array([allowed(track) for track in batch.tracks], np.bool_)[batch.track]
    if batch.line is not None:
        rejects += [
            Reject(reason="forbidden", message=why, source=_HTTP, line=line)
            for line in batch.line[~good].tolist()
        ]
    reports = [report for report in batch.reports if allowed(report.track)]
    rejects += [
        Reject(reason="forbidden", message=why, source=_HTTP, line=report.line)
        for report in batch.reports
        if report.alone and not allowed(report.track)
    ]
    return Decoded(replace(batch.take(good), reports=reports), rejects)


class Writer:
    """Writes observations as they come. Get one from `Store.writer`, and close it when done.

    `write` buffers for a quarter of a second, and waits only while the buffer is full. The writer
    keeps trying while the log is unavailable: a call that waits `timeout_s` for it raises
    StoreError, and what was buffered stays buffered. It is safe to share between threads.
    """

    def __init__(
        self,
        writer: BatchWriter,
        timeout_s: float,
        while_open: Callable[["Writer"], AbstractContextManager[None]],
    ) -> None:
        self._intake = Intake(writer, retry=True, linger_s=LINGER_S)
        self._timeout_s = timeout_s
        self._tally = _Tally()
        self._writing = threading.Lock()
        self._open: _Buffer | None = None
        self._closed = False
        self._running = ExitStack()
        self._running.enter_context(while_open(self))
        atexit.register(self.close)

    def write(self, data: Data) -> None:
        """Buffer one Observation, any number of them, or a DataFrame as `Store.write` takes it."""
        with self._writing:
            if self._closed:
                raise StoreError("The writer is closed. Get another from the store.")
            if isinstance(data, Observation):
                self._add([data])
            elif hasattr(data, "columns"):
                self._add_table(cast("pd.DataFrame", data))
            else:
                items = iter(data)
                while some := list(islice(items, _REQUEST_OBSERVATIONS)):
                    if not all(isinstance(item, Observation) for item in some):
                        raise InputError("Write an Observation, several of them, or a DataFrame.")
                    self._add(some)

    def flush(self) -> Written:
        """Wait until all is durable. The result covers what was written since the last flush.

        It lists the first 10,000 rejects; `Store.rejects` has them all.
        """
        if not self._intake.drain(self._timeout_s):
            raise self._stuck("What was written is still buffered")
        return self._tally.take()

    def close(self) -> None:
        with self._writing:
            if self._closed:
                return
            self._closed = True
        atexit.unregister(self.close)
        with self._running:
            if not self._intake.drain(self._timeout_s):
                self._intake.abandon()
                raise self._stuck("What was buffered since the last flush may be lost")
        self._tally.check()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _add(self, observations: list[Observation]) -> None:
        if self._open is None or not self._open.extend(observations):
            buffer = _Buffer(observations)
            self._submit(buffer.load, _REQUEST_OBSERVATIONS)
            self._open = buffer

    def _add_table(self, table: "pd.DataFrame") -> None:
        batch = as_batch(table)
        self._open = None
        for start in range(0, len(batch), _REQUEST_ROWS):
            # Indexes make a copy, so the caller is free to change the table.
            part = batch.take(np.arange(start, min(start + _REQUEST_ROWS, len(batch))))
            self._submit(partial(Decoded, part, []), len(part))

    def _submit(self, load: Callable[[], Decoded], rows: int) -> None:
        request = WriteRequest(load, rows, "python")
        request.written.add_done_callback(self._tally.add)
        if not self._intake.submit(request, self._timeout_s):
            raise self._stuck("The buffer is full, so not all of this write was taken")

    def _stuck(self, outcome: str) -> StoreError:
        cause = self._intake.outage or "The log is slow."
        return StoreError(f"Waited {self._timeout_s:g} s for the log. {outcome}. {cause}")


class AsyncWriter:
    """A `Writer` whose calls never block the event loop. Get one from `Store.async_writer`."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer

    async def write(self, data: Data) -> None:
        await asyncio.to_thread(self._writer.write, data)

    async def flush(self) -> Written:
        return await asyncio.to_thread(self._writer.flush)

    async def close(self) -> None:
        await asyncio.to_thread(self._writer.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class _Buffer:
    """Observations that more may join until the intake loads them."""

    def __init__(self, observations: list[Observation]) -> None:
        self._observations = observations
        self._loaded = False
        self._lock = threading.Lock()

    def extend(self, more: list[Observation]) -> bool:
        with self._lock:
            if self._loaded or len(self._observations) + len(more) > _REQUEST_OBSERVATIONS:
                return False
            self._observations += more
            return True

    def load(self) -> Decoded:
        with self._lock:
            self._loaded = True
        return Decoded(to_batch(self._observations), [])


class _Tally:
    """Many writes' results as one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._total = Written(0, (), ())
        self._error: BaseException | None = None

    def add(self, done: Future[Written]) -> None:
        with self._lock:
            if error := done.exception():
                self._error = error
                return
            total, more = self._total, done.result()
            spans = {span.partition: span for span in total.offsets}
            for span in more.offsets:
                first = spans.get(span.partition, span).first_offset
                spans[span.partition] = SourceOffsets(span.partition, first, span.last_offset)
            self._total = Written(
                total.accepted + more.accepted,
                tuple(spans[partition] for partition in sorted(spans)),
                (total.rejects + more.rejects)[:_REPORTED_REJECTS],
                total.repeats + more.repeats,
            )

    def check(self) -> None:
        with self._lock:
            error, self._error = self._error, None
        if error:
            raise error

    def take(self) -> Written:
        self.check()
        with self._lock:
            total, self._total = self._total, Written(0, (), ())
        return total

"""The one way in for live data: a bounded queue before the batching writer.

A thread appends all that is waiting as one write, so many small writes make few records, and each
caller hears of its own rows only once they are durable.
"""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from pipeline.events.errors import StoreError
from pipeline.events.rejects import Reject
from pipeline.events.rows import Batch
from pipeline.events.screening import screen
from pipeline.events.times import SECOND_NS
from pipeline.ingest.decoder import Decoded
from pipeline.ingest.repeats import Repeats
from pipeline.ingest.writer import BatchWriter, Written

LINGER_S = 0.25
MAX_FUTURE_S = 300.0
QUEUE_ROWS = 2**17
# What holding a parcel costs at least, in rows, so that many tiny ones are bounded too.
_PARCEL_ROWS = 32
_PAUSES_S = (0.05, 0.1, 0.2, 0.5, 1.0, 2.0)

_logger = logging.getLogger(__name__)
_Result = TypeVar("_Result")


def latest_ns(max_future_s: float = MAX_FUTURE_S) -> int:
    """The last time that a live observation may carry. It allows for a source's fast clock."""
    return time.time_ns() + round(max_future_s * SECOND_NS)


@dataclass(frozen=True, slots=True)
class Parcel:
    """`load` gives at most `rows` rows and rejects. It is called when their turn comes."""

    load: Callable[[], Decoded]
    rows: int
    source: str
    written: Future[Written] = field(default_factory=Future)


class Intake:
    """Safe to share between threads. With `retry` it outlasts a log that is unavailable."""

    def __init__(
        self,
        writer: BatchWriter,
        *,
        retry: bool,
        linger_s: float = 0.0,
        max_future_s: float = MAX_FUTURE_S,
    ) -> None:
        self.outage: StoreError | None = None
        self._writer = writer
        self._retry = retry
        self._linger_s = linger_s
        self._max_future_s = max_future_s
        self._repeats = Repeats(writer.log, writer.stored_name)
        self._recalled = False
        self._changed = threading.Condition()
        self._waiting: list[Parcel] = []
        self._held_rows = self._submitted = self._answered = 0
        self._due = 0.0
        self._thread: threading.Thread | None = None
        self._abandoned = threading.Event()

    def submit(self, parcel: Parcel, timeout_s: float) -> bool:
        """Queue `parcel`, once there is room for it. False if there is none in time."""
        rows = max(parcel.rows, _PARCEL_ROWS)
        with self._changed:
            if not self._has_room(rows):
                self._hurry()
                if not self._changed.wait_for(lambda: self._has_room(rows), timeout_s):
                    return False
            if not self._waiting:
                self._due = time.monotonic() + self._linger_s
            self._waiting.append(parcel)
            self._held_rows += rows
            self._submitted += 1
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="intake", daemon=True)
                self._thread.start()
        return True

    def drain(self, timeout_s: float) -> bool:
        """Wait until every parcel submitted so far has its answer. False if some have none."""
        with self._changed:
            self._hurry()
            submitted = self._submitted
            return self._changed.wait_for(lambda: self._answered >= submitted, timeout_s)

    def expect_repeats(self) -> None:
        """Read the log's tail again: what comes next may have been written by another process."""
        self._recalled = False

    def abandon(self) -> None:
        """Stop retrying: parcels that can't be written now fail."""
        self._abandoned.set()

    def _hurry(self) -> None:
        self._due = 0.0
        self._changed.notify_all()

    def _has_room(self, rows: int) -> bool:
        return not self._held_rows or self._held_rows + rows <= QUEUE_ROWS

    def _run(self) -> None:
        while parcels := self._next():
            try:
                for parcel, written in zip(parcels, self._write(parcels), strict=True):
                    parcel.written.set_result(written)
            except Exception as error:
                for parcel in parcels:
                    parcel.written.set_exception(error)
            with self._changed:
                self._held_rows -= sum(max(parcel.rows, _PARCEL_ROWS) for parcel in parcels)
                self._answered += len(parcels)
                self._changed.notify_all()

    def _next(self) -> list[Parcel]:
        with self._changed:
            while self._waiting and (left_s := self._due - time.monotonic()) > 0:
                self._changed.wait(left_s)
            parcels, self._waiting = self._waiting, []
            if not parcels:
                self._thread = None
            return parcels

    def _write(self, parcels: list[Parcel]) -> list[Written]:
        parts = [self._screened(parcel) for parcel in parcels]
        batch = Batch.concat([part.batch for part in parts])
        marks = self._repeats.marks(batch)
        self._persist(self._recall)
        fresh = self._repeats.fresh(marks)
        masked = self._writer.mask(batch if fresh.all() else batch.take(fresh))
        written = self._append(masked, [reject for part in parts for reject in part.rejects])
        self._repeats.remember(marks)
        results = []
        ends = np.cumsum([len(part.batch) for part in parts])
        for (own, rejects), new in zip(parts, np.split(fresh, ends[:-1]), strict=True):
            tracks = [own.tracks[code] for code in np.unique(own.track[new]).tolist()]
            partitions = set(map(self._writer.partition_of, tracks))
            offsets = tuple(span for span in written.offsets if span.partition in partitions)
            results.append(Written(len(own), offsets, tuple(rejects), len(own) - int(new.sum())))
        return results

    def _screened(self, parcel: Parcel) -> Decoded:
        batch, rejects = parcel.load()
        batch, refused = screen(batch, parcel.source, latest_ns=latest_ns(self._max_future_s))
        return Decoded(batch, sorted(rejects + refused, key=lambda reject: reject.line or 0))

    def _append(self, batch: Batch, rejects: list[Reject]) -> Written:
        def attempt() -> Written:
            rest = batch
            if not self._recalled:
                # Part of a write that failed may have reached the log.
                self._recall()
                rest = batch.take(self._repeats.fresh(self._repeats.marks(batch)))
            return self._writer.append(rest, rejects)

        return self._persist(attempt)

    def _recall(self) -> None:
        if not self._recalled:
            self._recalled = True
            self._repeats.recall()

    def _persist(self, action: Callable[[], _Result]) -> _Result:
        pauses = iter(_PAUSES_S)
        while True:
            try:
                result = action()
            except StoreError as error:
                self._recalled = False
                if self._retry and not self.outage:
                    _logger.warning("%s Trying again until it works.", error)
                self.outage = error
                if not self._retry or self._abandoned.wait(next(pauses, _PAUSES_S[-1])):
                    raise
            else:
                self.outage = None
                return result

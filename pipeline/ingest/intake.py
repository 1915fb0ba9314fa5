"""The entry point for live data: a bounded queue before the batching writer, which drops repeats.

A thread appends all that is waiting as one write, so many small writes make few records. Each
caller gets its result only once its rows are durable.
"""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
import tenacity

from pipeline.events.errors import StoreError
from pipeline.events.rejects import Reject, abridged, screen
from pipeline.events.rows import Batch
from pipeline.events.times import SECOND_NS
from pipeline.ingest.decoder import Decoded
from pipeline.ingest.repeats import Repeats
from pipeline.ingest.writer import BatchWriter, Changes, Written

LINGER_S = 0.25
MAX_FUTURE_S = 300
QUEUE_ROWS = 2**17
# A queued write counts as at least this many rows, so that many tiny ones are bounded too.
_MIN_REQUEST_ROWS = 32

_logger = logging.getLogger(__name__)
_Result = TypeVar("_Result")


def latest_ns() -> int:
    """The last time that a live observation may carry. It allows for a source's fast clock."""
    return time.time_ns() + MAX_FUTURE_S * SECOND_NS


@dataclass(frozen=True, slots=True)
class WriteRequest:
    """`load` gives at most `rows` rows and rejects. It is called when their turn comes.

    The log keeps the first `most_rejects` rejects, and counts of the rest. The result has them all.
    """

    load: Callable[[], Decoded]
    rows: int
    source: str
    most_rejects: int | None = None
    written: Future[Written] = field(default_factory=Future)


class Intake:
    """Safe to share between threads. With `retry` a write waits for an unavailable log."""

    def __init__(self, writer: BatchWriter, *, retry: bool, linger_s: float = 0.0) -> None:
        self.outage: BaseException | None = None
        self._writer = writer
        self._retry = retry
        self._linger_s = linger_s
        self._repeats = Repeats(writer.log, writer.stored_name)
        self._recalled = False
        self._changed = threading.Condition()
        self._waiting: list[WriteRequest] = []
        self._held_rows = self._submitted = self._answered = 0
        self._due = 0.0
        self._thread: threading.Thread | None = None
        self._abandoned = threading.Event()

    def submit(self, request: WriteRequest, timeout_s: float) -> bool:
        """Queue `request`, once there is room for it. False if there is none in time."""
        rows = max(request.rows, _MIN_REQUEST_ROWS)
        with self._changed:
            if not self._has_room(rows):
                self._end_linger()
                if not self._changed.wait_for(lambda: self._has_room(rows), timeout_s):
                    return False
            if not self._waiting:
                self._due = time.monotonic() + self._linger_s
            self._waiting.append(request)
            self._held_rows += rows
            self._submitted += 1
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="intake", daemon=True)
                self._thread.start()
        return True

    def drain(self, timeout_s: float) -> bool:
        """Wait until every request submitted so far has its answer. False if some have none."""
        with self._changed:
            self._end_linger()
            submitted = self._submitted
            return self._changed.wait_for(lambda: self._answered >= submitted, timeout_s)

    def expect_repeats(self) -> None:
        """Read the log's tail again: what comes next may have been written by another process."""
        self._recalled = False

    def abandon(self) -> None:
        """Stop retrying: requests that can't be written now fail."""
        self._abandoned.set()

    def _end_linger(self) -> None:
        self._due = 0.0
        self._changed.notify_all()

    def _has_room(self, rows: int) -> bool:
        return not self._held_rows or self._held_rows + rows <= QUEUE_ROWS

    def _run(self) -> None:
        while requests := self._take_waiting():
            try:
                for request, written in zip(requests, self._write(requests), strict=True):
                    request.written.set_result(written)
            except Exception as error:
                self._writer.state.clear()
                for request in requests:
                    request.written.set_exception(error)
            with self._changed:
                self._held_rows -= sum(max(request.rows, _MIN_REQUEST_ROWS) for request in requests)
                self._answered += len(requests)
                self._changed.notify_all()

    def _take_waiting(self) -> list[WriteRequest]:
        with self._changed:
            while self._waiting and (left_s := self._due - time.monotonic()) > 0:
                self._changed.wait(left_s)
            requests, self._waiting = self._waiting, []
            if not requests:
                self._thread = None
            return requests

    def _write(self, requests: list[WriteRequest]) -> list[Written]:
        parts = [self._screened(request) for request in requests]
        # The log holds rounded rows, so those are what a repeat is known by.
        batch = self._writer.round(Batch.concat([part.batch for part in parts]))
        hashes = self._repeats.hashes(batch)
        if not self._recalled:
            self._with_retries(self._recall)
        fresh = self._repeats.fresh(hashes)
        may_repeat = batch.reports or not fresh.all()
        if may_repeat and self._with_retries(self._repeats.drop_forgotten):
            fresh = self._repeats.fresh(hashes)
            self._writer.state.clear()
        changes, refused = self._with_retries(lambda: self._changes(batch))
        masked = self._writer.mask(batch if fresh.all() else batch.take(fresh))
        all_rejects = [
            reject
            for request, part in zip(requests, parts, strict=True)
            for reject in abridged(part.rejects, request.most_rejects)
        ]
        written = self._with_retries(lambda: self._append(masked, all_rejects + refused, changes))
        self._repeats.remember(hashes)
        results = []
        ends = np.cumsum([len(part.batch) for part in parts])
        for (own, rejects), new in zip(parts, np.split(fresh, ends[:-1]), strict=True):
            tracks = [own.tracks[code] for code in np.unique(own.track[new]).tolist()]
            reporting = {report.track for report in own.reports}
            tracks += reporting & changes.keys()
            partitions = set(map(self._writer.partition_of, tracks))
            offsets = tuple(span for span in written.offsets if span.partition in partitions)
            rejects += [reject for reject in refused if reject.track in reporting]
            results.append(
                Written(own.observations, offsets, tuple(rejects), len(own) - int(new.sum()))
            )
        return results

    def _screened(self, request: WriteRequest) -> Decoded:
        batch, rejects = request.load()
        batch, refused = screen(batch, request.source, latest_ns=latest_ns())
        return Decoded(batch, sorted(rejects + refused, key=lambda reject: reject.line or 0))

    def _changes(self, batch: Batch) -> tuple[Changes, list[Reject]]:
        try:
            return self._writer.changes(batch)
        except StoreError:
            self._writer.state.clear()  # It has noted changes that are not written.
            raise

    def _append(self, batch: Batch, rejects: list[Reject], changes: Changes) -> Written:
        if not self._recalled:
            # Part of a write that failed may have reached the log.
            self._recall()
            batch = batch.take(self._repeats.fresh(self._repeats.hashes(batch)))
        return self._writer.append(batch, rejects, changes)

    def _recall(self) -> None:
        self._recalled = True
        self._writer.state.clear()
        self._repeats.recall()

    def _with_retries(self, action: Callable[[], _Result]) -> _Result:
        result = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(StoreError),
            wait=tenacity.wait_exponential(0.05, max=2),
            before_sleep=self._note_outage,
            sleep=self._wait_or_give_up,
        )(action)
        self.outage = None
        return result

    def _note_outage(self, state: tenacity.RetryCallState) -> None:
        error = state.outcome.exception() if state.outcome else None
        if self._retry and not self.outage:
            _logger.warning("%s Trying again until it works.", error)
        self._recalled, self.outage = False, error

    def _wait_or_give_up(self, seconds: float) -> None:
        if self.outage and (not self._retry or self._abandoned.wait(seconds)):
            raise self.outage

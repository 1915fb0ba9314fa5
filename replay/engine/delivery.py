"""Writing captures to the log: only what it lacks, in whole windows, and then a barrier.

With a speed, the clock decides only when a batch is written. What is in it follows from the rows
and the speed.
"""

import heapq
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import islice, pairwise, repeat

import numpy as np

from pipeline.api.captures import CaptureStore
from pipeline.events import limits
from pipeline.events.policy import PolicyRules
from pipeline.events.rows import LOST, Batch, Rows, recode
from pipeline.events.times import SECOND_NS
from replay.engine.capture import PART_ROWS, Capture, to_columns, to_rows
from replay.engine.history import history_of, stored_rejects
from replay.engine.spool import Scratch, Spool
from replay.engine.state import PendingChanges

_REJECTS_AT_ONCE = 10_000
TICK_S = 0.1
# A capture may pause for a night, or jump by decades when its clock is set.
LONGEST_WAIT_S = 10.0


class Delivery:
    """Writes one capture to one store. The constructor only checks the store."""

    def __init__(self, store: CaptureStore, capture: Capture, rules: PolicyRules) -> None:
        self.capture = capture
        self.added = 0
        self.history = history_of(store, capture)
        self._store = store
        policy_for = cache(lambda track: rules.for_track(track, capture.gap_s(track)))
        self._writer = store.writer(policy_for, capture.source.name, capture.id)
        if bound := next(self.history.other_bounds(capture.id, policy_for), None):
            raise capture.source.error(
                f"the store has this capture with {bound}. To change that, first run the same "
                "command with --undo."
            )
        if track := self.history.overlaps:
            capture.source.warn(
                f"another capture also has rows of track {track!r} in this span, and answers will "
                "cover both. To replace that one, replay it with its own flags and --undo."
            )

    @property
    def partitions(self) -> set[int]:
        tracks = self.capture.reports.tracks.union(self.capture.survey.tracks)
        return set(map(self._writer.partition_of, tracks))

    def write_rejects(self) -> None:
        stored = stored_rejects(self._store, self.capture, self.history)
        rejects = islice(self.capture.rejects(), stored, None)
        while some := list(islice(rejects, _REJECTS_AT_ONCE)):
            self._writer.append(Batch.concat([]), some)

    def mark_crossings(self) -> None:
        """Keep the capture from being joined to other stored rows across a privacy zone."""
        if not self.history.held:
            parts = (Batch.of_track(track, _ends(rows)) for track, rows in self.capture.parts())
            self._writer.mark_crossings(map(self._writer.round, parts))

    def write(self, batch: Batch) -> None:
        self._writer.append(batch, changes=self._changes.due(batch))
        self.added += int(np.count_nonzero(batch.rows.frame != LOST))

    def write_last_changes(self) -> None:
        """Those after each track's last row."""
        if changes := self._changes.rest():
            self._writer.append(Batch.concat([]), changes=changes)

    @cached_property
    def _changes(self) -> PendingChanges:
        """A change is written no later than the rows of its time, so the log has it up to those."""
        parts = {self.capture.id, *self.history.held} if self.capture.reports.tracks else ()
        stored = [self._store.written_until(part) for part in parts]

        def stored_until(track: str) -> int:
            name = self._store.stored_name(track)
            return max(times.get(name, -(2**63)) for times in stored)

        return PendingChanges(self._writer, self.capture.with_state(), stored_until)

    def batches(self) -> Iterator[Batch]:
        """The missing rows. Tracks that are too short to fill a batch share one."""
        waiting: list[Batch] = []
        count = 0
        for track, rows in self._aligned():
            if waiting and (count + len(rows) > PART_ROWS or waiting[-1].tracks == (track,)):
                yield Batch.concat(waiting)
                waiting, count = [], 0
            waiting.append(Batch.of_track(track, rows))
            count += len(rows)
        if waiting:
            yield Batch.concat(waiting)

    def ticks(self, speed: float) -> Iterator[tuple[int, Batch]]:
        stored = self.history.rows(self.capture.id)
        return in_ticks(self._missing(), stored, speed, self.capture.scratch)

    def _aligned(self) -> Iterator[tuple[str, Rows]]:
        """A window that was left open is filled first, so that resuming changes no anchor."""
        count = self.history.rows(self.capture.id)
        for track, rows in self._missing():
            room = -count[track] % limits.WINDOW_ROWS
            count[track] += len(rows)
            if 0 < room < len(rows):
                yield track, rows.take(slice(room))
                rows = rows.take(slice(room, None))
            yield track, rows

    def _missing(self) -> Iterator[tuple[str, Rows]]:
        """Each track is written in time order, so the log has it up to its last stored time.

        The count of stored rows tells how many of those at that very time are there.
        """
        stored, erased = self.history.rows(), set()
        last_ns = {track: self.history.last_ns(track) for track in stored}
        for track, rows in self.capture.parts():
            rows = self._writer.mask(self._writer.round(Batch.of_track(track, rows))).rows
            if track in last_ns:
                before, until = np.searchsorted(rows.t_ns, (last_ns[track], last_ns[track] + 1))
                if before and stored[track] < before + (until > before):
                    erased.add(track)
                skip = until if track in erased else min(max(stored[track], before), until)
                stored[track] -= int(skip)
                rows = rows.take(slice(int(skip), None))
            if len(rows):
                yield track, rows
        if erased:
            self.capture.source.warn(
                f"rows of track {min(erased)!r} were erased since the last replay, and stay so. "
                "To have them back, replay with --undo first."
            )


def _ends(rows: Rows) -> Rows:
    """The first and last row in each frame."""
    firsts, lasts = (np.unique(f, return_index=True)[1] for f in (rows.frame, rows.frame[::-1]))
    return rows.take(np.union1d(firsts, len(rows) - 1 - lasts))


def deliver(
    store: CaptureStore,
    captures: Sequence[Capture],
    rules: PolicyRules,
    speed: float | None,
    on_written: Callable[[int], None],
) -> list[Delivery]:
    """Write the captures one by one, or with `speed` side by side. Returns once checkpointed."""
    with store.claiming({capture.id: capture.source.name for capture in captures}):
        # Every capture is checked against the store before any is written.
        deliveries = [Delivery(store, capture, rules) for capture in captures]
        if speed:
            _send(store, deliveries, _paced(deliveries, speed), on_written)
            return deliveries
        written: set[str] = set()
        for index, capture in enumerate(captures):
            if not written.isdisjoint(capture.survey.tracks):
                deliveries[index] = Delivery(store, capture, rules)
            delivery = deliveries[index]
            _send(store, [delivery], zip(repeat(delivery), delivery.batches()), on_written)
            written.update(capture.survey.tracks)
    return deliveries


def _send(
    store: CaptureStore,
    deliveries: Sequence[Delivery],
    batches: Iterator[tuple[Delivery, Batch]],
    on_written: Callable[[int], None],
) -> None:
    for delivery in deliveries:
        delivery.write_rejects()
        delivery.mark_crossings()
    for delivery, batch in batches:
        delivery.write(batch)
        on_written(len(batch))
    for delivery in deliveries:
        delivery.write_last_changes()
    store.flush({p for delivery in deliveries for p in delivery.partitions})


def _paced(deliveries: Sequence[Delivery], speed: float) -> Iterator[tuple[Delivery, Batch]]:
    pacer = Pacer(speed)
    streams = [zip(d.ticks(speed), repeat(d)) for d in deliveries]
    for (t_ns, batch), delivery in heapq.merge(*streams, key=lambda item: item[0][0]):
        pacer.wait_for(t_ns)
        yield delivery, batch


def in_ticks(
    parts: Iterable[tuple[str, Rows]], stored: Counter[str], speed: float, scratch: Scratch
) -> Iterator[tuple[int, Batch]]:
    """Each tick's rows of all tracks, with the time of its last row.

    A batch also ends where a track fills a window, counting its `stored` rows, so that the anchors
    are the same at any speed.
    """
    spool, count = Spool(scratch), stored.copy()
    tracks: dict[str, int] = {}
    frames: dict[str, int] = {}
    for track, rows in parts:
        frame = recode(rows.frame, rows.frames, frames)
        columns = to_columns(Rows(rows.t_ns, rows.xyz, frame, (), rows.extras))
        columns["track"] = np.full(len(rows), tracks.setdefault(track, len(tracks)), np.int32)
        columns["fills"] = (count[track] + np.arange(1, len(rows) + 1)) % limits.WINDOW_ROWS == 0
        count[track] += len(rows)
        spool.add(np.zeros(len(rows), np.int32), columns)
    tick_ns = min(max(round(TICK_S * speed * SECOND_NS), 1), limits.TIME_NS)
    names = tuple(tracks)
    for _, columns in spool.parts(PART_ROWS):
        batch = Batch(to_rows(columns, tuple(frames)), columns["track"], names)
        ends = (np.diff(batch.rows.t_ns // tick_ns) != 0) | columns["fills"][:-1]
        for start, stop in pairwise([0, *(np.flatnonzero(ends) + 1).tolist(), len(batch)]):
            yield int(batch.rows.t_ns[stop - 1]), batch.take(slice(start, stop))


class Pacer:
    """Waits until a capture's time is due. Lateness is made up, so the pace doesn't drift."""

    def __init__(
        self,
        speed: float,
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self._speed, self._clock, self._sleep = speed, clock, sleep
        self._last: tuple[int, float] | None = None

    def wait_for(self, t_ns: int) -> None:
        last_ns, due_s = self._last or (t_ns, self._clock())
        due_s += min((t_ns - last_ns) / SECOND_NS / self._speed, LONGEST_WAIT_S)
        self._last = t_ns, due_s
        self._sleep(max(due_s - self._clock(), 0))

"""A seeded fleet that writes until it is stopped, and remembers what was acknowledged."""

import threading
from collections import defaultdict
from contextlib import suppress

import numpy as np

from pipeline.events.errors import StoreError
from pipeline.events.policy import Policy
from pipeline.events.rows import Batch, Rows
from pipeline.ingest.writer import BatchWriter
from pipeline.log.interface import Log

_START_NS = 1_700_000_000 * 10**9
_STEP_NS = 10**8
# The fast tracks fill windows between barriers. The slow ones are sealed only by barriers.
_MOST_ROWS = {f"fast-{n}": 1500 for n in range(2)} | {f"slow-{n}": 20 for n in range(22)}
TRACKS = frozenset(_MOST_ROWS)


class Traffic:
    """No track repeats a stamp, so a track and a stamp name one observation."""

    def __init__(self, log: Log, seed: int) -> None:
        self.acknowledged: dict[str, list[Rows]] = defaultdict(list)
        self._writer = BatchWriter(log, lambda _: Policy())
        self._random = np.random.default_rng(seed)
        self._sent = dict.fromkeys(_MOST_ROWS, 0)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self, backlog: int) -> None:
        for _ in range(backlog):
            self.write()
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join()

    def write(self) -> None:
        parts = {track: self._next_rows(track) for track in _MOST_ROWS}
        self._writer.write(Batch.concat([Batch.of_track(*part) for part in parts.items()]))
        for track, rows in parts.items():
            self.acknowledged[track].append(rows)

    def _run(self) -> None:
        while not self._stopping.wait(0.1):
            with suppress(StoreError):  # not acknowledged: it may or may not be in the log
                self.write()

    def _next_rows(self, track: str) -> Rows:
        first = self._sent[track]
        self._sent[track] += int(self._random.integers(1, _MOST_ROWS[track]))
        steps = np.arange(first, self._sent[track])
        path = np.column_stack([9 * np.sin(steps / 170), 7 * np.cos(steps / 230), 0.0 * steps])
        noisy = path + self._random.normal(0, 0.02, path.shape)
        return Rows.in_frame(_START_NS + steps * _STEP_NS, noisy.round(4))

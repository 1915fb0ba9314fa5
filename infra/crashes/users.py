"""A reader, an operator and an eraser, who work through the faults and note what succeeded."""

import itertools
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from pipeline.api.store import Store
from pipeline.events.errors import StoreError
from pipeline.events.observation import Observation

ROBOT = "arm"
START_NS = 1_700_000_000 * 10**9
ROWS = range(60)
FORGOTTEN = range(20, 40)
_T = TypeVar("_T")
_ATTEMPTS = 10
# Not the fast tracks, whose rows would keep a worker from keeping up on two shared cores.
_WATCHED = "[!f]*"
_NOTE = """---
id: {name}
scope: global
kind: strategy
title: A lesson
applies_when: always
evidence: {{cells: [{name}_s0]}}
confidence: single-shot
---
Go slowly.
"""


def stamp_ns(row: int) -> int:
    return START_NS + row * 10**9


def add_rules(store: Store) -> None:
    """The traffic meets both, and each person meets the first in the period that is forgotten."""
    store.zones.add("east", box=(5, -9, 30, 9), frame="map")
    store.rules.add("east", enters="east", track=_WATCHED)
    store.rules.add("fast", speed_over_m_per_s=0.55, outside="east", track=_WATCHED)


def write_track(store: Store, track: str) -> None:
    store.write([Observation(track=track, t_ns=stamp_ns(n), x=n, y=n % 7) for n in ROWS])


def forget_period(store: Store, track: str) -> None:
    store.forget(track, start=stamp_ns(FORGOTTEN[0]), end=stamp_ns(FORGOTTEN[-1]))


class Users:
    """A StoreError means "not acknowledged". Any other error is a breach."""

    def __init__(self, reader: Store, operator: Store) -> None:
        self.zones: list[str] = []
        self.rules: list[str] = []
        self.drafts: list[str] = []
        self.notes: list[str] = []
        self.forgotten: list[str] = []
        self.breaches: list[str] = []
        self.queries = self.failed_queries = 0
        self.slowest_query_s = 0.0
        self._reader, self._operator = reader, operator
        self._stopping = threading.Event()
        self._threads = [
            threading.Thread(target=self._repeat, args=job, daemon=True)
            for job in [
                (self._read, 0.3),
                (self._add_zone, 0.5),
                (self._decide, 0.5),
                (self._forget, 2),
            ]
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """They finish what is under way, which needs a worker."""
        self._stopping.set()

    def are_busy(self) -> bool:
        return any(thread.is_alive() for thread in self._threads)

    def _repeat(self, job: Callable[[int], None], pause_s: float) -> None:
        for number in itertools.count():
            try:
                with suppress(StoreError):
                    job(number)
            except Exception:
                self.breaches.append(f"A user's call failed: {traceback.format_exc()[-1500:]}")
                return
            if self._stopping.wait(pause_s):
                return

    def _read(self, _: int) -> None:
        store, zones, notes = self._reader, set(self.zones), set(self.notes)
        self._ask(store.tracks)
        zones -= {zone.name for zone in self._ask(lambda: list(store.zones))}
        notes -= {note.path for note in self._ask(store.memory(ROBOT).notes)}
        if zones or notes:
            self.breaches.append(f"A reader missed what had been acknowledged: {zones | notes}.")

    def _ask(self, query: Callable[[], _T]) -> _T:
        began = time.monotonic()
        self.queries += 1
        try:
            return query()
        except StoreError:
            self.failed_queries += 1
            raise
        finally:
            self.slowest_query_s = max(self.slowest_query_s, time.monotonic() - began)

    def _add_zone(self, number: int) -> None:
        self._operator.zones.add(f"zone-{number}", box=(number, 0, number + 1, 1), frame="map")
        self.zones.append(f"zone-{number}")
        if number % 4 == 0:
            self._operator.rules.add(f"rule-{number}", enters=f"zone-{number}", track=_WATCHED)
            self.rules.append(f"rule-{number}")

    def _decide(self, number: int) -> None:
        memory, name = self._operator.memory(ROBOT), f"note-{number}"
        draft = memory.exploration(f"{name}_s0").submit(_NOTE.format(name=name))
        self.drafts.append(draft.id)
        self.notes += memory.approve(draft.id).changed

    def _forget(self, number: int) -> None:
        write_track(self._operator, track := f"person-{number}")
        for _ in range(_ATTEMPTS):
            with suppress(StoreError):  # running it again must finish it
                forget_period(self._operator, track)
                self.forgotten.append(track)
                return
        self.breaches.append(f"`forget` failed {_ATTEMPTS} times.")

"""Seeded questions about place and time, with their true answers."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from replay.gate.baselines import Access, Tables
from replay.gate.line import Line, Period
from replay.gate.method import Method
from replay.gate.workload import Key, Workload

# A position, or one number of seconds. None is "never".
Reply = tuple[float, ...] | None

KINDS = {
    "position": "Position",
    "time_in_zone": "Time in zone",
    "first_entry": "First entry",
    "last_occurrence": "Last occurrence",
    "in_gap": "In a gap",
}
_SHARE_OF_TIME = 0.05
_SHARE_VISITED = 0.8


@dataclass(frozen=True)
class Question:
    """One about a moment has `from_ns` equal to `to_ns`."""

    kind: str
    key: Key
    from_ns: int
    to_ns: int
    zone: str = ""
    truth: Reply = None
    tolerance: float = 0.0

    def ask(self, method: Method) -> Reply:
        key, period = self.key, (self.from_ns, self.to_ns)
        if self.kind == "position":
            return method.where(key, self.to_ns)
        if self.kind == "in_gap":
            return (float(any(a < self.to_ns < b for a, b in method.gaps(key, *period))),)
        if self.kind == "last_occurrence":
            last_ns = method.last_in(key, self.zone, self.to_ns)
            return None if last_ns is None else ((self.to_ns - last_ns) / 1e9,)
        if self.kind == "time_in_zone":
            return (method.seconds_in(key, self.zone, *period),)
        visits = method.visits(key, self.zone, *period)
        return ((visits[0][0] - self.from_ns) / 1e9,) if visits else None

    def miss(self, reply: Reply) -> float:
        """How far the reply is from the truth."""
        if reply is None or self.truth is None:
            return 0.0 if reply == self.truth else math.inf
        return math.dist(reply, self.truth)


def make_questions(
    workload: Workload, truth: Mapping[Key, Line], count: int, seed: int
) -> list[Question]:
    """`count` of each kind, shuffled so that one kind doesn't run on caches that it warmed."""
    author, oracle = _Author(workload, truth, seed), Tables(workload, truth)
    makers: tuple[Callable[[], Question], ...] = (
        author.position,
        author.time_in_zone,
        author.first_entry,
        author.last_occurrence,
        author.in_gap,
    )
    questions = []
    for question in (make() for make in makers for _ in range(count)):
        answer = question.ask(oracle)
        tolerance = _tolerance(workload, question.kind, answer)
        questions.append(replace(question, truth=answer, tolerance=tolerance))
    return [questions[place] for place in author.random.permutation(len(questions))]


def accesses(workload: Workload, questions: list[Question]) -> Iterator[Access]:
    """What dense storage reads to answer the questions."""
    dense = Tables(workload, workload.lines)
    for q in questions:
        if not q.zone:
            times = [q.to_ns]
        elif q.kind == "last_occurrence":
            last_ns = dense.last_in(q.key, q.zone, q.to_ns)
            times = [] if last_ns is None else [last_ns]
        else:
            times = [t for ends in dense.visits(q.key, q.zone, q.from_ns, q.to_ns) for t in ends]
        yield Access(q.key, q.zone or None, times)


def _tolerance(workload: Workload, kind: str, truth: Reply) -> float:
    if kind == "position":
        return workload.tolerance_m + 1e-6  # Room for rounding in projected coordinates.
    if kind == "time_in_zone" and truth:
        return max(workload.tolerance_s, _SHARE_OF_TIME * truth[0])
    return 0.0 if kind == "in_gap" else workload.tolerance_s


class _Author:
    """Writes questions that favour motion, visits and gaps: at most times a track is at rest."""

    def __init__(self, workload: Workload, truth: Mapping[Key, Line], seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self._lines, self._keys = truth, list(truth)
        sizes = np.array([len(line.rows) for line in truth.values()])
        self._weights = sizes / sizes.sum()
        self._travelled = {
            key: np.cumsum(np.linalg.norm(np.diff(line.rows.xyz, axis=0), axis=1))
            for key, line in truth.items()
        }
        self._gaps = [(k, gap) for k, line in truth.items() for gap in line.gaps(*line.period)]
        self._pairs = [
            (key, name)
            for name, zone in workload.zones.items()
            for key in truth
            if key.frame == zone.frame
        ]
        self._visits = {
            (key, name): visits
            for key, name in self._pairs
            if (visits := truth[key].visits(workload.zones[name].box, *truth[key].period))
        }
        self._visited = list(self._visits) or self._pairs

    def position(self) -> Question:
        """At an observation, chosen half the time by the distance travelled."""
        key = self._any_key()
        t_ns, travelled = self._lines[key].rows.t_ns, self._travelled[key]
        row = int(self.random.integers(len(t_ns)))
        if self.random.random() < 0.5 and len(travelled):
            row = int(np.searchsorted(travelled, self.random.random() * travelled[-1]))
        # Where observations share a time, no one position is the truth.
        near = np.arange(max(row - 50, 0), min(row + 50, len(t_ns)))
        alone = np.searchsorted(t_ns, t_ns[near], "right") - np.searchsorted(t_ns, t_ns[near]) == 1
        if alone.any():
            row = int(near[alone][np.abs(near[alone] - row).argmin()])
        return Question("position", key, int(t_ns[row]), int(t_ns[row]))

    def in_gap(self) -> Question:
        if self._gaps and self.random.random() < 0.5:
            key, period = self._gaps[self.random.integers(len(self._gaps))]
        else:
            period = self._lines[key := self._any_key()].period
        at_ns = self._within(*period)
        return Question("in_gap", key, at_ns, at_ns)

    def time_in_zone(self) -> Question:
        """A quarter of these cover the whole track."""
        key, zone, at_ns = self._visit()
        first_ns, last_ns = self._lines[key].period
        if self.random.random() >= 0.25:
            first_ns, last_ns = self._within(first_ns, at_ns), self._within(at_ns, last_ns)
        return Question("time_in_zone", key, first_ns, last_ns, zone)

    def first_entry(self) -> Question:
        key, zone, at_ns = self._visit()
        first_ns, last_ns = self._lines[key].period
        length_ns = (last_ns - first_ns) // 12
        from_ns = self._within(at_ns - length_ns, at_ns)
        return Question("first_entry", key, from_ns, from_ns + length_ns, zone)

    def last_occurrence(self) -> Question:
        key, zone, at_ns = self._visit()
        before_ns = self._within(at_ns, self._lines[key].period[1])
        return Question("last_occurrence", key, before_ns, before_ns, zone)

    def _visit(self) -> tuple[Key, str, int]:
        """Mostly a track, a zone and a time when it entered; else any track, zone and time."""
        real = self.random.random() < _SHARE_VISITED
        pairs = self._visited if real else self._pairs
        key, zone = pairs[self.random.integers(len(pairs))]
        visits: list[Period] = self._visits.get((key, zone), [])
        if real and visits:
            return key, zone, visits[self.random.integers(len(visits))][0]
        return key, zone, self._within(*self._lines[key].period)

    def _any_key(self) -> Key:
        return self._keys[self.random.choice(len(self._keys), p=self._weights)]

    def _within(self, from_ns: int, to_ns: int) -> int:
        return int(self.random.integers(from_ns, to_ns, endpoint=True))

"""What the gate asks of a way to store tracks, and how it measures the error of what is kept."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from pipeline.events.rows import Floats, Ints, Rows
from replay.gate.line import Line, Period
from replay.gate.workload import Key

# The methods by their names in the JSON, with their names in the report.
METHODS = {
    "dense": "Dense",
    "score": "Score compaction",
    "geometric": "Geometric",
    "hybrid": "Geometric + semantic",
}
OURS = ("geometric", "hybrid")


class Event(NamedTuple):
    track: str
    from_ns: int
    to_ns: int


class Claims(NamedTuple):
    """What answers say of the sensor's quality at their times, with NaN for nothing."""

    t_ns: Ints
    confidence: Floats
    variance_m2: Floats


@dataclass(frozen=True)
class Footprint:
    """`digest` is the SHA-256 of the stored bytes. The source and the index are not among them."""

    stored_bytes: int
    digest: str
    source_bytes: int = 0
    index_bytes: int = 0
    track_bytes: Mapping[str, float] = field(default_factory=dict)


class Method(Protocol):
    def where(self, key: Key, at_ns: int) -> tuple[float, ...] | None: ...

    def gaps(self, key: Key, from_ns: int, to_ns: int) -> list[Period]: ...

    def visits(self, key: Key, zone: str, from_ns: int, to_ns: int) -> list[Period]: ...

    def seconds_in(self, key: Key, zone: str, from_ns: int, to_ns: int) -> float: ...

    def last_in(self, key: Key, zone: str, before_ns: int) -> int | None: ...

    def kept(self, key: Key) -> list[Line]:
        """The rows that are stored, as lines that may overlap."""

    def claims(self, key: Key, times: Ints) -> Claims: ...


def errors_m(rows: Rows, kept: Sequence[Line]) -> Floats:
    """Each observation's distance from the kept line at its own time.

    Where lines overlap, the nearest counts. Where there is none, the last kept position does.
    """
    errors = np.full(len(rows), np.inf)
    for line in kept:
        first_ns, last_ns = line.period
        own = slice(*np.searchsorted(rows.t_ns, [first_ns, last_ns + 1]))
        errors[own] = np.minimum(errors[own], _apart(rows.take(own), line))
    if (left := np.isinf(errors)).any():
        points = Rows.concat([line.rows for line in kept])
        points = points.take(np.argsort(points.t_ns, kind="stable"))
        errors[left] = _apart(rows.take(left), Line(points, np.zeros(len(points), np.bool_)))
    for line in kept:
        _zero_kept_repeats(rows, line.rows, errors)
    return errors


def errors_s(rows: Rows, kept_ns: Ints) -> Floats:
    """Each observation's time from the nearest kept one."""
    after = np.searchsorted(kept_ns, rows.t_ns).clip(max=len(kept_ns) - 1)
    sides = (np.abs(rows.t_ns - kept_ns[side]) for side in ((after - 1).clip(0), after))
    result: Floats = np.minimum(*sides) / 1e9
    return result


def overstated(rows: Rows, kept_ns: Ints, claims: Claims) -> int:
    """How many answers claim more confidence, or less variance, than the rows that they stand for.

    An answer stands for every observation from the kept one before it to the kept one after it.
    Of observations that share a time, the best counts.
    """
    stamps, starts = np.unique(rows.t_ns, return_index=True)
    before = (np.searchsorted(kept_ns, claims.t_ns, "right") - 1).clip(0)
    after = np.searchsorted(kept_ns, claims.t_ns).clip(max=len(kept_ns) - 1)
    ends = np.searchsorted(stamps, np.column_stack([kept_ns[before], kept_ns[after] + 1]).ravel())
    raised = np.zeros(len(claims.t_ns), np.bool_)
    for known, claimed in (
        (rows.extra("confidence"), claims.confidence),
        (-rows.variance_m2(), -claims.variance_m2),
    ):
        best = np.append(np.fmax.reduceat(known, starts), np.nan)
        allowed = np.fmin.reduceat(best, ends)[::2]
        raised |= ~np.isnan(claimed) & ~(claimed <= allowed)
    return int(raised.sum())


def _apart(rows: Rows, line: Line) -> Floats:
    result: Floats = np.linalg.norm(rows.xyz - line.at(rows.t_ns), axis=1)
    return result


def _zero_kept_repeats(rows: Rows, kept: Rows, errors: Floats) -> None:
    """Of rows that share a time, the line passes through one. The other kept ones are exact too."""
    for place in np.flatnonzero(np.diff(kept.t_ns) == 0).tolist():
        own = slice(*np.searchsorted(rows.t_ns, [kept.t_ns[place], kept.t_ns[place] + 1]))
        errors[own][(rows.xyz[own] == kept.xyz[place]).all(axis=1)] = 0

"""What a method's rows lose of every observation, and whether its answers overstate the sensor."""

from collections.abc import Sequence

import numpy as np

from pipeline.events.rows import Floats, Ints, Rows
from replay.gate.line import Line
from replay.gate.method import Claims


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
        _excuse_repeats(rows, line.rows, errors)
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


def _excuse_repeats(rows: Rows, kept: Rows, errors: Floats) -> None:
    """A line has one position at a time, but a row that is kept beside it has lost nothing."""
    for place in np.flatnonzero(np.diff(kept.t_ns) == 0).tolist():
        own = slice(*np.searchsorted(rows.t_ns, [kept.t_ns[place], kept.t_ns[place] + 1]))
        errors[own][(rows.xyz[own] == kept.xyz[place]).all(axis=1)] = 0

"""Choose few anchors such that every row stays within a bound of the line between them.

A shortcut from row i to row j is valid if every row between is within both bounds. The fewest
anchors are a shortest path over valid shortcuts (Imai and Iri). The search goes breadth first, and
keeps of each layer only a beam of its farthest rows:

1. Seen from a row of the beam, each later row confines a shortcut's velocity to a ball. `_scan`
   intersects the balls' bounding boxes, marks the rows whose own velocity is still inside, and
   stops when the box is empty. This only filters, so its rounding can't break the bound.
2. `_advance` checks the marked rows exactly, farthest first, until the next beam is full.

Work is counted in rows visited, never in time. A run starts with credit in proportion to its
length and earns more for each row that it leaves behind. As credit runs short, the scans shorten
and the beam narrows, which costs anchors and never accuracy. So time is linear on any input.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.kernels.compiling import compiled, inlined
from pipeline.kernels.interpolate import Floats, Ints

_BEAM = 4
_SPREAD = 16
# Credit is in rows checked exactly. A scanned row costs 2, and each scan or check is a try.
_COST_OF_A_TRY = 6
_CREDIT_AT_START = 16
_CREDIT_PER_ROW = 28
# What is kept for each slot of the beam.
_ROW, _SCANNED, _FAILED_AT, _NEXT = range(4)
_SLACK_M = 1e-9
"""Widens the filter, so that rounding doesn't hide a valid shortcut when the bound is zero."""

_Flags = NDArray[np.bool_]
# The time and position at its start, then how much each changes up to its end.
_Shortcut = tuple[int, float, float, float, float, float, float, float]


def choose_anchors(
    t_ns: Ints, xyz: Floats, starts: Ints, max_error_m: float, max_error_ns: int
) -> Ints:
    """The sorted rows to keep, among them the first and last of each run.

    `starts` holds the first row of each run, and time strictly increases within a run. Every row
    ends up within `max_error_m` of its position as `interpolate` and `distance` compute it, and
    within `max_error_ns` of an anchor.
    """
    n = len(t_ns)
    if xyz.shape != (n, 3):
        raise ValueError(f"xyz has the shape {xyz.shape}, not {(n, 3)}")
    if not (max_error_m >= 0 and max_error_ns >= 0):
        raise ValueError(f"bounds can't be negative: {max_error_m} m, {max_error_ns} ns")
    if n == 0:
        return np.empty(0, np.int64)
    edges = np.concatenate((starts, (n,)), dtype=np.int64)
    if edges[0] != 0 or (edges[1:] <= edges[:-1]).any():
        raise ValueError(f"starts must rise from 0 and stay under {n}")
    keep = np.zeros(n, np.bool_)
    _search(
        _read_only(t_ns, np.int64),
        _read_only(xyz, np.float64),
        edges,
        max_error_m + _SLACK_M,
        _largest_square(float(max_error_m)),
        min(int(max_error_ns), 2**63 - 1),
        np.empty((n, _BEAM), np.bool_),
        np.empty(n, np.int64),
        np.empty((_NEXT + 1, _BEAM), np.int64),
        keep,
    )
    return keep.nonzero()[0]


def measure_runs(t_ns: Ints, xyz: Floats, starts: Ints, kept: Ints) -> tuple[Ints, Floats, Ints]:
    """Each run's count of anchors, and its rows' largest distances from its line and its anchors.

    `kept` must be what `choose_anchors` gave for the other arguments.
    """
    counts, error_ns = np.zeros(len(starts), np.int64), np.zeros(len(starts), np.int64)
    squares = np.zeros(len(starts))
    _measure(
        _read_only(t_ns, np.int64),
        _read_only(xyz, np.float64),
        _read_only(starts, np.int64),
        _read_only(kept, np.int64),
        counts,
        squares,
        error_ns,
    )
    return counts, np.sqrt(squares), error_ns


def _read_only(array: NDArray[Any], dtype: type) -> NDArray[Any]:
    """One array type for every caller, as numba compiles again for each layout and flag."""
    view: NDArray[Any] = np.ascontiguousarray(array, dtype).view()
    if not view.flags.aligned:
        view = view.copy()
    view.flags.writeable = False
    return view


def _largest_square(bound: float) -> float:
    """The largest float whose rounded root is at most `bound`, so that checks need no root."""
    square = bound * bound
    while math.sqrt(square) > bound:
        square = math.nextafter(square, 0)
    while square < math.inf and math.sqrt(math.nextafter(square, math.inf)) <= bound:
        square = math.nextafter(square, math.inf)
    return square


@inlined
def _larger(a: float, b: float) -> float:
    return a if a > b else b  # Compiles to one instruction, with no branch.


@inlined
def _smaller(a: float, b: float) -> float:
    return a if a < b else b


@inlined
def _scan(
    t_ns: Ints, xyz: Floats, i: int, last: int, radius: float, max_ns: int, marks: _Flags, slot: int
) -> int:
    """Mark the rows that a shortcut from `i` may reach. Returns the last row visited."""
    t0, x0, y0, z0 = t_ns[i], xyz[i, 0], xyz[i, 1], xyz[i, 2]
    low_x = low_y = low_z = -math.inf
    high_x = high_y = high_z = math.inf
    # Once a row is too long after `i`, the shortcut must end soon enough after that row.
    since, late = t0, False
    for row in range(i + 1, last + 1):
        k = np.uint64(row)  # Unsigned, which spares numba's test for a negative index.
        if t_ns[k] - since > max_ns:
            if late:
                return row - 1
            since, late = t_ns[k], True
        rate = 1.0 / (t_ns[k] - t0)
        x, y, z = (xyz[k, 0] - x0) * rate, (xyz[k, 1] - y0) * rate, (xyz[k, 2] - z0) * rate
        # Comparing once, not six times, halves the time on noise, where branches can't be guessed.
        below = _larger(_larger(low_x - x, low_y - y), low_z - z)
        above = _larger(_larger(x - high_x, y - high_y), z - high_z)
        outside, reach = _larger(below, above), radius * rate
        marks[k, slot] = outside <= 0
        if outside > reach:
            return row
        low_x, high_x = _larger(low_x, x - reach), _smaller(high_x, x + reach)
        low_y, high_y = _larger(low_y, y - reach), _smaller(high_y, y + reach)
        low_z, high_z = _larger(low_z, z - reach), _smaller(high_z, z + reach)
    return last


@inlined
def _shortcut(t_ns: Ints, xyz: Floats, i: int, j: int) -> _Shortcut:
    t0, x0, y0, z0 = t_ns[i], xyz[i, 0], xyz[i, 1], xyz[i, 2]
    return t0, x0, y0, z0, float(t_ns[j] - t0), xyz[j, 0] - x0, xyz[j, 1] - y0, xyz[j, 2] - z0


@inlined
def _squared_error(t_ns: Ints, xyz: Floats, shortcut: _Shortcut, row: int) -> float:
    """These are the operations of `interpolate` and `distance`, in their order."""
    t0, x0, y0, z0, span, dx, dy, dz = shortcut
    k = np.uint64(row)
    share = float(t_ns[k] - t0) / span
    x = xyz[k, 0] - (x0 + dx * share)
    y = xyz[k, 1] - (y0 + dy * share)
    z = xyz[k, 2] - (z0 + dz * share)
    return float((x * x + y * y) + z * z)


@inlined
def _first_outside(
    t_ns: Ints, xyz: Floats, i: int, j: int, begin: int, end: int, square: float
) -> int:
    """The first row of [begin, end) that is too far from the shortcut from `i` to `j`, or `end`."""
    shortcut = _shortcut(t_ns, xyz, i, j)
    for row in range(begin, end):
        if not _squared_error(t_ns, xyz, shortcut, row) <= square:
            return row
    return end


@inlined
def _parent(
    t_ns: Ints, xyz: Floats, square: float, marks: _Flags, beam: Ints, size: int, j: int
) -> tuple[int, int]:
    """A row of the beam with a valid shortcut to `j`, or -1, and what it cost to find out."""
    cost = 0
    for slot in range(size):
        if j > beam[_SCANNED, slot] or not marks[j, slot]:
            continue
        # The row at which the last shortcut from `i` failed most often fails this one too.
        i, k = beam[_ROW, slot], beam[_FAILED_AT, slot]
        cost += _COST_OF_A_TRY
        if k < j and _first_outside(t_ns, xyz, i, j, k, k + 1, square) == k:
            continue
        k = beam[_FAILED_AT, slot] = _first_outside(t_ns, xyz, i, j, i + 1, j, square)
        cost += _COST_OF_A_TRY + k - i
        if k == j:
            return i, cost
    return -1, cost


@inlined
def _advance(
    t_ns: Ints,
    xyz: Floats,
    square: float,
    marks: _Flags,
    parents: Ints,
    beam: Ints,
    size: int,
    j: int,
    credit: int,
) -> tuple[int, int]:
    """Find the next beam among the rows up to `j`. Returns its size and the credit left."""
    front, found = beam[_ROW, 0], 0
    while j > front and found < _BEAM:
        i, cost = _parent(t_ns, xyz, square, marks, beam, size, j)
        credit -= cost
        if i >= 0:
            parents[j], beam[_NEXT, found] = i, j
            found += 1
            j -= (j - front) // _SPREAD  # Close neighbours would all reach the same rows.
        if credit > 0:
            j -= 1
        elif found:
            break
        else:
            size, j = 1, front + (j - front) // 2
    if not found:
        parents[front + 1], beam[_NEXT, 0] = front, front + 1
        found = 1
    for slot in range(found):
        beam[_ROW, slot] = beam[_NEXT, slot]
    return found, credit


@compiled
def _search(
    t_ns: Ints,
    xyz: Floats,
    edges: Ints,
    radius: float,
    square: float,
    max_ns: int,
    marks: _Flags,
    parents: Ints,
    beam: Ints,
    keep: _Flags,
) -> None:
    """Set `keep` on the anchors. `marks`, `parents` and `beam` are scratch space."""
    for run in range(len(edges) - 1):
        first, last = edges[run], edges[run + 1] - 1
        beam[_ROW, 0] = first
        size, credit = 1, _CREDIT_AT_START * (last - first)
        while beam[_ROW, 0] < last:
            front = farthest = beam[_ROW, 0]
            horizon = min(last, front + max(credit // _CREDIT_AT_START, 2))
            for slot in range(size):
                i = beam[_ROW, slot]
                scanned = _scan(t_ns, xyz, i, horizon, radius, max_ns, marks, slot)
                beam[_SCANNED, slot], beam[_FAILED_AT, slot] = scanned, last
                credit -= _COST_OF_A_TRY + 2 * (scanned - i)
                farthest = max(farthest, scanned)
            size, credit = _advance(t_ns, xyz, square, marks, parents, beam, size, farthest, credit)
            if credit < 0:
                size, credit = 1, 0
            credit += _CREDIT_PER_ROW * (beam[_ROW, 0] - front)
        while last > first:
            keep[last] = True
            last = parents[last]
        keep[first] = True


@compiled
def _measure(
    t_ns: Ints, xyz: Floats, starts: Ints, kept: Ints, counts: Ints, squares: Floats, gaps: Ints
) -> None:
    run, i = -1, 0
    for j in kept:
        if run + 1 < len(starts) and j == starts[run + 1]:
            run, i = run + 1, j
        shortcut, square, gap = _shortcut(t_ns, xyz, i, j), squares[run], gaps[run]
        for row in range(i + 1, j):
            square = _larger(square, _squared_error(t_ns, xyz, shortcut, row))
            gap = max(gap, min(t_ns[row] - t_ns[i], t_ns[j] - t_ns[row]))
        squares[run], gaps[run], i = square, gap, j
        counts[run] += 1

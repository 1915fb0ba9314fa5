"""From a window's rows to its runs, anchors and measured errors.

Sealing and verifying share `build_runs` and differ only in who chooses the anchors, so a later
release can choose better ones and still verify these. Sealing has a shorter way to the same
result for the usual window.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pipeline.events.policy import Policy
from pipeline.events.rows import LOST, Floats, Ints, Mask, Rows
from pipeline.kernels.interpolate import distance, interpolate
from pipeline.late_imports import IMPORT_LOCK

# Another observation shares a stamp with one of the run's, at a different position.
REPEATS = 1
# The run is one observation that shares its stamp with another, and lies outside the bound.
STRAY = 2

# Given the first row of each stamp and where the runs start among them, the rows to keep.
Chooser = Callable[[Rows, Ints], Ints]


@dataclass(frozen=True, slots=True)
class Runs:
    """A window's runs, by frame and time, then its strays. Every array but two is one per run.

    `anchors` holds the anchors of each run in turn. `lost_ns` holds the markers' times, sorted.
    `confidence` is the lowest that a run states. `variance_m2` is its largest, and is unknown (NaN)
    if any of its observations leaves it so.
    """

    anchors: Rows
    lost_ns: Ints
    anchor_counts: Ints
    observations: Ints
    flags: Ints
    error_m: Floats
    error_ns: Ints
    confidence: Floats
    variance_m2: Floats

    @property
    def starts(self) -> Ints:
        return starts_of(self.anchor_counts)

    @property
    def period(self) -> tuple[int, int]:
        """The first and last time of any observation or marker."""
        t_ns = np.concatenate([self.anchors.t_ns, self.lost_ns])
        return int(t_ns.min()), int(t_ns.max())


def starts_of(counts: Ints) -> Ints:
    ends: Ints = counts.cumsum()
    return ends - counts


def quality(rows: Rows, starts: Ints) -> tuple[Floats, Floats]:
    """The lowest confidence and largest variance of the rows from each start to the next."""
    if not rows.extras or not len(starts):
        return np.full(len(starts), np.nan), np.full(len(starts), np.nan)
    lowest = np.fmin.reduceat(rows.extra("confidence"), starts)
    largest = np.maximum.reduceat(rows.variance_m2(), starts)
    # Which zero or NaN comes out of a reduction depends on the CPU, and these get signed.
    lowest, largest = (np.where(np.isnan(v), np.nan, v + 0.0) for v in (lowest, largest))
    return lowest, largest


def simplified_runs(rows: Rows, policy: Policy) -> Runs:
    if not policy.compress:
        return dense_runs(rows, policy)

    with IMPORT_LOCK:  # numba is slow to import
        from pipeline.kernels.simplify import choose_anchors, measure_runs

    def search(stamps: Rows, starts: Ints) -> Ints:
        return choose_anchors(
            stamps.t_ns, stamps.xyz, starts, policy.max_error_m, policy.max_error_ns
        )

    steps = rows.t_ns[1:] - rows.t_ns[:-1]
    if len(rows.frames) != 1 or not len(rows) or rows.frame.any() or (steps <= 0).any():
        return build_runs(rows, policy, search)
    # The usual window: one frame, no marker, and time that rises. Only gaps divide it.
    edges = np.concatenate(((0,), (steps > policy.max_gap_ns).nonzero()[0] + 1, (len(rows),)))
    starts = edges[:-1]
    kept = search(rows, starts)
    anchor_counts, error_m, error_ns = measure_runs(rows.t_ns, rows.xyz, starts, kept)
    return Runs(
        rows.take(kept),
        np.empty(0, np.int64),
        anchor_counts,
        edges[1:] - starts,
        np.zeros(len(starts), np.int64),
        error_m,
        error_ns,
        *quality(rows, starts),
    )


def dense_runs(rows: Rows, policy: Policy) -> Runs:
    """Runs that keep every observation as an anchor."""
    return build_runs(rows, policy.model_copy(update={"compress": False}), _every_stamp)


def build_runs(rows: Rows, policy: Policy, choose: Chooser) -> Runs:
    rows, lost_ns = _ordered(rows)
    if not len(rows):
        ints, floats = np.empty(0, np.int64), np.empty(0)
        return Runs(rows, lost_ns, ints, ints, ints, floats, ints, floats, floats)
    opens_run = _opens_run(rows, lost_ns, policy.max_gap_ns)
    opens_stamp = opens_run.copy()
    opens_stamp[1:] |= rows.t_ns[1:] != rows.t_ns[:-1]
    repeated = not opens_stamp.all()
    stamps = rows.take(opens_stamp) if repeated else rows
    stamp_starts = np.flatnonzero(opens_run[opens_stamp])
    # With two stamps to a run at most, there is nothing to choose.
    trivial = np.diff(stamp_starts, append=len(stamps)).max() <= 2
    kept = (_every_stamp if trivial else choose)(stamps, stamp_starts)
    if repeated:
        kept = np.flatnonzero(opens_stamp)[kept]
    anchor_counts = np.diff(np.searchsorted(kept, np.flatnonzero(opens_run)), append=len(kept))
    error_m, error_ns = _errors(rows, kept)
    flags = np.zeros(len(rows), np.int64)

    if repeated:
        stray = ~opens_stamp & ((error_m > policy.max_error_m) | (not policy.compress))
        first_of_stamp = stamps.xyz.take(np.cumsum(opens_stamp) - 1, axis=0)
        flags[(rows.xyz != first_of_stamp).any(axis=1)] = REPEATS
        flags[stray], error_m[stray], error_ns[stray] = STRAY, 0, 0
        strays = np.flatnonzero(stray)
        kept = np.concatenate([kept, strays])
        anchor_counts = np.concatenate([anchor_counts, np.ones(len(strays), np.int64)])
        order = np.concatenate([np.flatnonzero(~stray), strays])
        opens_run = (opens_run | stray)[order]
        flags, error_m, error_ns = flags[order], error_m[order], error_ns[order]
    starts = np.flatnonzero(opens_run)
    return Runs(
        rows.take(kept),
        lost_ns,
        anchor_counts,
        np.diff(starts, append=len(rows)),
        np.maximum.reduceat(flags, starts),
        np.maximum.reduceat(error_m, starts),
        np.maximum.reduceat(error_ns, starts),
        *quality(rows.take(order) if repeated else rows, starts),
    )


def _every_stamp(stamps: Rows, _starts: Ints) -> Ints:
    return np.arange(len(stamps))


def _ordered(rows: Rows) -> tuple[Rows, Ints]:
    """The observations by frame and then stably by time, and the markers' times."""
    lost = rows.frame == LOST
    lost_ns = np.sort(rows.t_ns[lost])
    if len(lost_ns):
        rows = rows.take(~lost)
    if len(rows.frames) > 1 or (rows.t_ns[1:] < rows.t_ns[:-1]).any():
        rows = rows.take(np.lexsort((rows.t_ns, rows.frame)))
    return rows, lost_ns


def _opens_run(rows: Rows, lost_ns: Ints, max_gap_ns: int) -> Mask:
    opens = np.ones(len(rows), np.bool_)
    opens[1:] = (np.diff(rows.t_ns) > max_gap_ns) | (rows.frame[1:] != rows.frame[:-1])
    if len(lost_ns):
        # A marker breaks the track just after its own time.
        opens[1:] |= np.diff(np.searchsorted(lost_ns, rows.t_ns)) != 0
    return opens


def _errors(rows: Rows, kept: Ints) -> tuple[Floats, Ints]:
    """Each row's distance from the line at its own time, and from the nearest anchor in time."""
    if len(kept) == len(rows):
        return np.zeros(len(rows)), np.zeros(len(rows), np.int64)
    t_ns, xyz = rows.t_ns[kept], rows.xyz.take(kept, axis=0)
    before = np.repeat(np.arange(len(kept)), np.diff(kept, append=len(rows)))
    elapsed = rows.t_ns - t_ns[before]
    remaining = t_ns[before + (elapsed != 0)] - rows.t_ns
    error_m = distance(rows.xyz, interpolate(t_ns, xyz, before, rows.t_ns))
    return error_m, np.minimum(elapsed, remaining)

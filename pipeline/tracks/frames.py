"""Breaking a track's line in one frame where the track left for another, as in a lift.

Frames are in parallel (`odom` beside `map`) or in turn (floors). Sealing doesn't tell them apart,
so a signed run may span a short stay elsewhere. This is decided when a question is asked.

A step is the time between two observations in one frame. It is steady if it is short, or not much
longer than the steps next to it. The track left during a step that is not steady, if another frame
was observed within it and that frame has no steady step across either of its ends. A step of that
frame in which the track left it, by the same rule, doesn't count as steady.

A slow reporter's steady step is long enough for a trip too. The track left during one if the other
frame's stamps within it stand apart from that frame's others, as a stay does.

That takes every stamp, and so the source. Without it, the track left if a short stretch of another
frame lies between two anchors, and all between those two counts as unobserved.
"""

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from pydantic import BaseModel, ConfigDict

from pipeline.events.names import Name, matches
from pipeline.events.rows import LOST, Ints, Mask, Rows
from pipeline.events.times import SECOND_NS
from pipeline.tracks.runs import STRAY, Runs, build_runs
from pipeline.tracks.timeline import Evidence, Timeline

# Whether a step is judged a departure depends on the stamps within this many gap limits of it.
REACH_GAPS = 4
# Nothing leaves a floor and is back sooner.
_SHORT_NS = SECOND_NS
# From this length on, a trip to another floor can pass between two regular reports.
_SLOW_NS = 5 * SECOND_NS
_STEADY_RATIO = 1.5
# At the start of a word: `odom`, `r1/odom_combined`, `wheelOdometry`.
_ODOMETRY = re.compile(r"(?<![^\W\d_])(?i:odom)|(?<=[a-z])O(?i:dom)")

# A segment's source rows, or None if they can't be had.
SourceOf = Callable[[Evidence], Rows | None]


class FrameRules(BaseModel):
    """Patterns of the tracks whose frames are always in turn, or else always in parallel."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    in_turn: tuple[Name, ...] = ()
    parallel: tuple[Name, ...] = ()

    @property
    def tag(self) -> str:
        """Tells rules apart in a file's name. It is empty for the default."""
        digest = hashlib.sha256(self.model_dump_json().encode()).hexdigest()
        return f"f{digest[:8]}" if self.in_turn or self.parallel else ""

    def always_in_turn(self, track: str) -> bool:
        return matches(track, self.in_turn)

    def rivals(self, track: str, frame: str, frames: Sequence[str]) -> list[str]:
        """Those of the track's frames for which it may leave `frame`."""
        others = [other for other in frames if other != frame]
        if not others or self.always_in_turn(track):
            return others
        if matches(track, self.parallel) or is_odometry(frame):
            return []
        return [other for other in others if not is_odometry(other)]


def is_odometry(frame: str) -> bool:
    return _ODOMETRY.search(frame) is not None


def departures(own: Timeline, other: Timeline, source_of: SourceOf, always: bool) -> Ints:
    """A time within each step of `own` during which the track was in the frame of `other`."""
    (firsts, lasts), (starts, stops) = own.stretches, other.stretches
    overlap = np.searchsorted(firsts, stops) > np.searchsorted(lasts, starts, "right")
    starts, stops = starts[overlap], stops[overlap]
    if not len(starts):
        return starts
    gap_ns, other_gap_ns = int(own.max_gap_ns.max()), int(other.max_gap_ns.max())
    reach_ns = min(REACH_GAPS * max(gap_ns, other_gap_ns), 2**61)
    near = starts - reach_ns, stops + reach_ns
    own_ns, unknown = _stamps(own, *near, source_of)
    steps = np.diff(own_ns)
    doubtful = (steps <= gap_ns) & (~_steady(own_ns, gap_ns) | (steps >= _SLOW_NS))
    if not (always or unknown or doubtful.any()):
        return starts[:0]
    other_ns, other_unknown = _stamps(other, *near, source_of)
    unknown += other_unknown
    first = np.searchsorted(other_ns, own_ns[:-1], "right")
    left = first < np.searchsorted(other_ns, own_ns[1:])
    if not always:
        back = _left(other_ns, other_gap_ns, own_ns, gap_ns, _steady(own_ns, gap_ns))
        carries_on = _steady(other_ns, other_gap_ns) & ~back
        left &= _left(own_ns, gap_ns, other_ns, other_gap_ns, carries_on)
    left_ns = other_ns[first[left]]
    if always or not unknown:
        return left_ns
    alone = np.searchsorted(own_ns, starts) == np.searchsorted(own_ns, stops, "right")
    stays_ns = starts[alone & (starts < stops) & (stops - starts < gap_ns)]
    return np.concatenate(
        [left_ns[~_within(left_ns, unknown)], stays_ns[_within(stays_ns, unknown)]]
    )


def broken(line: Timeline, left_ns: Ints, source_of: SourceOf) -> Timeline:
    """The line with a gap at each of the sorted times."""
    return line.with_breaks(
        [_cut(item, line.frame, left_ns, source_of) for item in line.evidence], left_ns
    )


def _all_rows(item: Evidence, source_of: SourceOf) -> Rows | None:
    runs = item.runs
    return runs.anchors if (runs.observations == runs.anchor_counts).all() else source_of(item)


def _within(t_ns: Ints, periods: Sequence[tuple[int, int]]) -> Mask:
    found: Mask = np.any([(t_ns >= low) & (t_ns <= high) for low, high in periods], axis=0)
    return found


def _stamps(
    line: Timeline, starts: Ints, stops: Ints, source_of: SourceOf
) -> tuple[Ints, list[tuple[int, int]]]:
    """The distinct stamps of the evidence in those periods, and where only anchors are known."""
    parts, unknown = [], []
    for item in line.evidence:
        from_ns, to_ns = item.runs.period
        if ((starts <= to_ns) & (stops >= from_ns)).any():
            if (rows := _all_rows(item, source_of)) is None:
                rows = item.runs.anchors
                unknown.append((from_ns, to_ns))
            parts.append(rows.t_ns[rows.frame == rows.frames.index(line.frame)])
    t_ns = np.sort(np.concatenate(parts), kind="stable")  # np.unique is slow on sorted input
    return t_ns[np.append(True, t_ns[1:] != t_ns[:-1])], unknown


def _left(own_ns: Ints, gap_ns: int, other_ns: Ints, other_gap_ns: int, carries_on: Mask) -> Mask:
    """The steps in which the track left. `carries_on` marks the other frame's steady steps."""
    from_ns, to_ns = own_ns[:-1], own_ns[1:]
    first, stop = np.searchsorted(other_ns, from_ns, "right"), np.searchsorted(other_ns, to_ns)
    left: Mask = (first < stop) & (to_ns - from_ns <= gap_ns)
    starts, stops = other_ns[:-1][carries_on], other_ns[1:][carries_on]
    for end_ns in from_ns, to_ns:
        left &= np.searchsorted(starts, end_ns, "right") == np.searchsorted(stops, end_ns)
    steady = _steady(own_ns, gap_ns)
    left &= ~steady | (to_ns - from_ns >= _SLOW_NS)
    # The step into each of the other frame's stamps, and the one out of its last.
    steps = np.diff(other_ns)
    into = np.pad(np.where(steps <= other_gap_ns, steps, np.inf), 1, constant_values=np.inf)
    for at in np.flatnonzero(left & steady):
        inner = into[first[at] + 1 : stop[at]]
        usual = inner.max() if len(inner) else np.inf
        left[at] = min(into[first[at]], into[stop[at]]) >= _STEADY_RATIO * usual
    return left


def _steady(t_ns: Ints, gap_ns: int) -> Mask:
    steps = np.diff(t_ns)
    if steps.max(initial=0) < min(_SHORT_NS, gap_ns):
        return np.ones(len(steps), np.bool_)
    joined = np.pad(np.where(steps <= gap_ns, steps, np.nan), 1, constant_values=np.nan)
    usual = np.fmin(joined[:-2], joined[2:])
    steady: Mask = (steps <= gap_ns) & ((steps < _SHORT_NS) | (steps <= _STEADY_RATIO * usual))
    return steady


def _cut(item: Evidence, frame: str, left_ns: Ints, source_of: SourceOf) -> Evidence:
    runs = item.runs
    mine = runs.anchors.frame == runs.anchors.frames.index(frame)
    opens = np.zeros(len(mine), np.bool_)
    opens[1:] = mine[1:] & (np.diff(np.searchsorted(left_ns, runs.anchors.t_ns)) != 0)
    opens[runs.starts] = False
    if not opens.any():
        return item
    rows = _all_rows(item, source_of)
    if rows is None or rows is runs.anchors:
        runs = _split(runs, np.flatnonzero(opens))
    else:
        runs = _rebuilt(item, rows, frame, left_ns, np.flatnonzero(opens))
    return Evidence(runs, item.policy, item.segment, item.receipt)


def _split(runs: Runs, at: Ints) -> Runs:
    """New runs start at those anchors, and keep the bounds of the runs that they were part of."""
    starts = np.union1d(runs.starts, at)
    parent = np.searchsorted(runs.starts, starts, "right") - 1
    counts = np.diff(starts, append=len(runs.anchors))
    return Runs(
        runs.anchors,
        runs.lost_ns,
        counts,
        counts,  # How the dropped observations divide is not known.
        runs.flags[parent],
        runs.error_m[parent],
        runs.error_ns[parent],
        runs.confidence[parent],
        runs.variance_m2[parent],
    )


def _rebuilt(item: Evidence, rows: Rows, frame: str, left_ns: Ints, at: Ints) -> Runs:
    """The same line, but with every observation of the edges that end at the anchors `at`."""
    runs, code = item.runs, rows.frames.index(frame)
    on_line = np.repeat(runs.flags != STRAY, runs.anchor_counts) & (runs.anchors.frame == code)
    anchors_ns = runs.anchors.t_ns[on_line]
    starts_ns, stops_ns = runs.anchors.t_ns[at - 1], runs.anchors.t_ns[at]

    def choose(stamps: Rows, _starts: Ints) -> Ints:
        on_edge = np.searchsorted(starts_ns, stamps.t_ns) > np.searchsorted(stops_ns, stamps.t_ns)
        return np.flatnonzero(on_edge | np.isin(stamps.t_ns, anchors_ns))

    own = rows.take((rows.frame == code) | (rows.frame == LOST))
    rebuilt = build_runs(Rows.concat([own, Rows.lost_at(left_ns)]), item.policy, choose)
    return replace(rebuilt, lost_ns=runs.lost_ns)

"""Positions at given times, with their error bounds.

Every accepted observation lies in some run, within that run's error of its line. So an answer
whose error covers the lines of all runs at that time covers every observation at that time.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from pipeline.events.rows import DEFAULT_FRAME, Floats, Ints
from pipeline.events.state import Value
from pipeline.events.times import SECOND_NS
from pipeline.kernels.interpolate import distance, interpolate
from pipeline.tracks.runs import REPEATS, STRAY, starts_of
from pipeline.tracks.timeline import Receipt, Timeline, cite
from pipeline.tracks.transforms import Placement

AnswerStatus = Literal["observed", "interpolated", "last_seen", "unknown"]

# Room for rounding in the triangle inequality that widens an error.
_WIDEN = 1 + 1e-12

_Motion = tuple[float | None, float | None]  # speed and heading
_UNKNOWN: _Motion = None, None


@dataclass(frozen=True, slots=True)
class Answer:
    """A position at the time `at_ns` that was asked for; for `last_seen`, at the earlier `t_ns`.

    `error_m` bounds what compression added. `confidence` and `variance_m2` are the sensor's own,
    and None when unknown. `lat` and `lon` are set when the frame is an EPSG code.
    Only `snapshot` sets `damage`: it says why a track that it left out is `unknown`.

    `speed_m_per_s` and `heading` are those of the line between the anchors around `t_ns`. The
    heading is the direction of travel in radians, anticlockwise from the x axis, and None at rest.
    `zones` hold the position. `state` is the track's fields at `at_ns`, last stored at `stated_ns`.
    `unbounded` names those of the four that are given, since `error_m` covers none of them.

    `transforms` names those that brought the position into `frame`. `error_m` includes their error.
    """

    track: str
    status: AnswerStatus
    at_ns: int
    t_ns: int
    frame: str | None = None
    x: float | None = None
    y: float | None = None
    z: float | None = None
    error_m: float | None = None
    confidence: float | None = None
    variance_m2: float | None = None
    receipts: tuple[Receipt, ...] = ()
    provisional: bool = False
    lat: float | None = None
    lon: float | None = None
    damage: str | None = None
    speed_m_per_s: float | None = None
    heading: float | None = None
    zones: tuple[str, ...] | None = None
    state: dict[str, Value] = field(default_factory=dict, hash=False)
    stated_ns: int | None = None
    unbounded: tuple[str, ...] = ()
    transforms: tuple[str, ...] = ()
    link: str | None = None


def preference(answer: Answer) -> tuple[object, ...]:
    """Ranks the answers of a track's frames: the freshest first, then `map`, then by name."""
    return answer.status == "unknown", -answer.t_ns, answer.frame != DEFAULT_FRAME, answer.frame


def freshest(found: Sequence[Answer]) -> Answer:
    """The best of several tracks' answers for one time.

    As with runs that overlap, its error widens to cover any other that is as fresh in its frame.
    """
    best = min(found, key=preference)
    error_m = best.error_m or 0.0
    for other in found:
        if other is not best and (other.frame, other.t_ns) == (best.frame, best.t_ns):
            ends = ([answer.x or 0.0, answer.y or 0.0, answer.z or 0.0] for answer in (best, other))
            error_m = max(error_m, (math.dist(*ends) + (other.error_m or 0.0)) * _WIDEN)
    return replace(best, error_m=error_m)


def answers(track: str, line: Timeline, times: Ints, motion: bool = False) -> list[Answer]:
    """One answer for each of `times`, which must be sorted. `motion` adds speed and heading."""
    found: list[Answer | None] = [None] * len(times)
    for index, answer in _covered(track, line, times, motion):
        found[index] = answer
    return [
        answer or _uncovered(track, line, at_ns, motion)
        for answer, at_ns in zip(found, times.tolist(), strict=True)
    ]


def placed_answers(found: list[Answer], placement: Placement) -> list[Answer]:
    """The answers in another frame. One beyond the reach of a projection becomes `unknown`."""
    if not placement.steps or not found:
        return found
    values = np.array([(a.x, a.y, a.error_m, a.heading) for a in found], np.float64)
    xy = np.nan_to_num(values[:, :2])
    error_m, heading = placement.widen(values[:, 2], xy), placement.turn(values[:, 3], xy)
    rows = np.column_stack([placement.apply(xy), error_m, heading]).tolist()
    return [
        replace(
            answer,
            frame=placement.into,
            x=x,
            y=y,
            error_m=error,
            heading=None if math.isnan(turned) else turned,
            transforms=placement.transforms,
        )
        if answer.frame and not math.isnan(x)
        else Answer(answer.track, "unknown", answer.at_ns, answer.at_ns)
        for answer, (x, y, error, turned) in zip(found, rows, strict=True)
    ]


def _on_runs(line: Timeline, times: Ints) -> tuple[Ints, Ints, Ints, Floats]:
    """Each pair of a time and a run that covers it: the two, the anchor before, the position."""
    low = np.searchsorted(times, line.first_ns)
    counts = np.searchsorted(times, line.last_ns, "right") - low
    run = np.repeat(np.arange(len(counts)), counts)
    time = np.arange(len(run)) + (low - starts_of(counts))[run]
    # Ranks among `times` stand in for the stamps, so that run and time fit one sorted key.
    keys = line.anchor_run * (len(times) + 1) + np.searchsorted(times, line.t_ns)
    before = np.searchsorted(keys, run * (len(times) + 1) + time, "right") - 1
    return time, run, before, interpolate(line.t_ns, line.xyz, before, times[time])


def _covered(track: str, line: Timeline, times: Ints, motion: bool) -> Iterator[tuple[int, Answer]]:
    time, run, before, xyz = _on_runs(line, times)
    if not len(time):
        return
    observed = line.t_ns[before] == times[time]
    xyz[observed] = line.xyz[before[observed]]  # keeps the sign of -0.0
    error_m = np.where(observed & (line.flags[run] != REPEATS), 0.0, line.run_error_m[run])
    order = np.lexsort((error_m, line.flags[run] == STRAY, ~observed, time))
    time, run, before = time[order], run[order], before[order]
    xyz, observed, error_m = xyz[order], observed[order], error_m[order]
    best = np.flatnonzero(np.diff(time, prepend=-1))
    sizes = np.diff(best, append=len(time))
    apart = distance(xyz, np.repeat(xyz[best], sizes, axis=0))
    widened = np.maximum.reduceat(np.where(apart > 0, (apart + error_m) * _WIDEN, error_m), best)
    exact, anchor = observed[best], before[best]
    lowest = np.fmin.reduceat(line.run_confidence[run], best)
    largest = np.maximum.reduceat(line.run_variance_m2[run], best)
    values = np.column_stack(
        [
            xyz[best],
            widened,
            np.where(exact, line.confidence[anchor], lowest),
            np.where(exact, line.variance_m2[anchor], largest),
        ]
    )
    sources = line.run_evidence[run].tolist()
    columns = (time[best], times[time[best]], exact, values, best, best + sizes)
    for index, t_ns, is_exact, row, start, stop in zip(*(c.tolist() for c in columns), strict=True):
        status: AnswerStatus = "observed" if is_exact else "interpolated"
        moving = _motion(line, int(run[start]), int(before[start])) if motion else _UNKNOWN
        yield index, _answer(track, line, status, t_ns, t_ns, row, sources[start:stop], moving)


def _uncovered(track: str, line: Timeline, at_ns: int, motion: bool) -> Answer:
    if not line or at_ns < line.first_ns[line.order[0]]:
        return Answer(track, "unknown", at_ns, at_ns)
    holes = line.holes
    hole = np.searchsorted(line.first_ns[holes.after], at_ns)
    if hole < len(holes.after) and holes.bridged[hole]:
        runs = np.array([holes.before[hole], holes.after[hole]])
        ends = np.array([line.last_anchor[runs[0]], line.first_anchor[runs[1]]])
        xyz = interpolate(line.t_ns[ends], line.xyz[ends], np.array([0]), np.array([at_ns]))
        values = [
            *xyz[0],
            line.run_error_m[runs].max(),
            np.fmin.reduce(line.run_confidence[runs]),
            line.run_variance_m2[runs].max(),
        ]
        sources = line.run_evidence[runs].tolist()
        moving = _between(line, ends[0], ends[1], values[3]) if motion else _UNKNOWN
        return _answer(track, line, "interpolated", at_ns, at_ns, values, sources, moving)
    run = holes.before[hole] if hole < len(holes.after) else line.leader[-1]
    last = line.last_anchor[run]
    values = [*line.xyz[last], 0.0, line.confidence[last], line.variance_m2[last]]
    seen_ns, sources = int(line.t_ns[last]), [line.run_evidence[run]]
    moving = _motion(line, run, last) if motion else _UNKNOWN
    return _answer(track, line, "last_seen", at_ns, seen_ns, values, sources, moving)


def _motion(line: Timeline, run: int, anchor: int) -> _Motion:
    """Along the edge that leaves the anchor, or at the end of a run, the one that reaches it."""
    if line.anchor_counts[run] > 1:
        start = anchor - (anchor == line.last_anchor[run])
        return _between(line, start, start + 1, line.run_error_m[run])
    holes = line.holes
    for hole in np.flatnonzero(holes.bridged & ((holes.before == run) | (holes.after == run))):
        start, end = line.last_anchor[holes.before[hole]], line.first_anchor[holes.after[hole]]
        return _between(line, start, end, 0.0)
    return _UNKNOWN


def _between(line: Timeline, start: int, end: int, error_m: float) -> _Motion:
    step = (line.xyz[end] - line.xyz[start]).tolist()
    return motion_of(step, int(line.t_ns[end] - line.t_ns[start]), error_m)


def motion_of(step: Sequence[float], step_ns: int, error_m: float) -> _Motion:
    """A move that is no longer than the line's own error shows no direction."""
    dx, dy, dz = step
    speed = math.hypot(dx, dy, dz) * SECOND_NS / step_ns
    return speed, math.atan2(dy, dx) if math.hypot(dx, dy) > error_m else None


def _answer(
    track: str,
    line: Timeline,
    status: AnswerStatus,
    at_ns: int,
    t_ns: int,
    values: list[float],
    sources: list[int],
    motion: _Motion,
) -> Answer:
    x, y, z, error_m, confidence, variance = (None if math.isnan(v) else float(v) for v in values)
    receipts, provisional = cite(line.evidence, sources)
    return Answer(
        track,
        status,
        at_ns,
        t_ns,
        line.frame,
        x,
        y,
        z,
        error_m,
        confidence,
        variance,
        receipts,
        provisional,
        speed_m_per_s=motion[0],
        heading=motion[1],
    )

"""When tracks were not observed: `gaps`, and the tracks that `visits` can't rule out."""

import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeline.queries.placed import names_of, placements_of, unplaced
from pipeline.queries.scope import ALL_TIME, Period, Scope, Tracks
from pipeline.queries.zones import default_frame, find_zones, known_frames
from pipeline.tracks.timeline import Timeline
from pipeline.tracks.visits import merge_periods
from pipeline.views.tracks.reader import TrackReader

# The observations before and after a silence. None stands for one that doesn't exist.
_Silence = tuple[int | None, int | None]


@dataclass(frozen=True, slots=True)
class Gap:
    """A track was not observed in `frame` between the observations at `from_ns` and `to_ns`.

    `from_ns` is None before its first observation, and `to_ns` after its last. `other_frames` are
    those in which it was observed during the gap, such as another floor. `transforms` names those
    that bring the track's own frames into the one asked about.
    """

    track: str
    frame: str
    from_ns: int | None
    to_ns: int | None
    other_frames: tuple[str, ...] = ()
    transforms: tuple[str, ...] = ()


def find_gaps(scope: Scope, tracks: Tracks, period: Period, frame: str | None) -> list[Gap]:
    reader, names = scope.many(tracks)
    return [gap for name in names for gap in _gaps_of(reader, name, period, frame)]


def find_unobserved(
    scope: Scope, zone: str | None, tracks: Tracks, period: Period, frame: str | None
) -> list[Gap]:
    reader, names = scope.many(tracks)
    asked = _area_frames(scope, reader, names, zone, frame)
    found = []
    for name in names:
        lines = _timelines(reader, name, period)
        placements = [each for area in asked for each in placements_of(reader, name, area)]
        checked = [line for line in lines if any(p.frame == line.frame for p in placements)]
        for start, stop in _silences(checked, period):
            seen_in = (line.frame for line in checked if _borders(line, start, stop))
            gap = _gap(name, next(seen_in, asked[0]), (start, stop), lines)
            found.append(replace(gap, transforms=names_of(placements)))
    return found


def find_unplaced(scope: Scope, zone: str | None, tracks: Tracks, frame: str | None) -> list[str]:
    """The tracks that reach no frame of the area, so that `visits` can't check them."""
    reader, names = scope.many(tracks)
    return unplaced(reader, names, _area_frames(scope, reader, names, zone, frame))


def _area_frames(
    scope: Scope, reader: TrackReader, names: Sequence[str], zone: str | None, frame: str | None
) -> list[str]:
    """The frames that the area is given in."""
    if zone is None:
        return [frame or default_frame(known_frames(reader, names))]
    return [area.frame for area in find_zones(scope.view, zone, frame)]


def _gaps_of(reader: TrackReader, track: str, period: Period, frame: str | None) -> Iterator[Gap]:
    lines = _timelines(reader, track, period)
    if frame is not None:
        yield from _gaps_in(reader, track, period, frame, lines)
        return
    everywhere = _silences(lines, period)
    for line in lines:
        for silence in _silences([line], period):
            # A frame that the track has only left for another is no news.
            if None not in silence or (
                _is_overdue(line, silence, period) and _shares_end(silence, everywhere)
            ):
                yield _gap(track, line.frame, silence, lines)


def _gaps_in(
    reader: TrackReader, track: str, period: Period, frame: str, lines: Sequence[Timeline]
) -> Iterator[Gap]:
    """When the track had a line in none of its frames that reach this one."""
    placements = placements_of(reader, track, frame)
    placed = [line for line in lines if any(each.frame == line.frame for each in placements)]
    for silence in _silences(placed, period):
        beside = (line for line in placed if _borders(line, *silence))
        if None not in silence or not placed or _is_overdue(next(beside), silence, period):
            yield replace(_gap(track, frame, silence, lines), transforms=names_of(placements))


def _timelines(reader: TrackReader, track: str, period: Period) -> list[Timeline]:
    lines = (reader.timeline(track, frame, *period) for frame in reader.frames(track))
    return [line for line in lines if line]


def _silences(lines: Sequence[Timeline], period: Period) -> list[_Silence]:
    """Those that reach into the period and that no line covers, the two endless ones included."""
    if not lines:
        return [(None, None)]
    firsts, lasts = np.concatenate([line.stretches for line in lines], axis=1)
    order = np.argsort(firsts, kind="stable")
    _, firsts, lasts = merge_periods(firsts[order], lasts[order])
    return [
        (start, stop)
        for start, stop in zip([None, *lasts.tolist()], [*firsts.tolist(), None], strict=True)
        if (start is None or start < period[1]) and (stop is None or stop > period[0])
    ]


def _is_overdue(line: Timeline, silence: _Silence, period: Period) -> bool:
    """Whether the period reaches into an endless silence by more than the gap limit."""
    start, stop = silence
    given = [t_ns for t_ns in period if t_ns not in ALL_TIME]
    if not given:
        return False
    if start is not None:
        until_ns = min(period[1], time.time_ns())
        lost = ((line.lost_ns >= start) & (line.lost_ns <= until_ns)).any()
        return bool(lost or until_ns - start > line.max_gap_ns[line.leader[-1]])
    return stop is not None and bool(stop - min(given) > line.max_gap_ns[line.order[0]])


def _shares_end(silence: _Silence, others: Collection[_Silence]) -> bool:
    side = 1 if silence[0] is None else 0
    return any(other[side] == silence[side] for other in others)


def _borders(line: Timeline, start: int | None, stop: int | None) -> bool:
    return stop in line.first_ns if start is None else start in line.last_ns


def _gap(track: str, frame: str, silence: _Silence, lines: Sequence[Timeline]) -> Gap:
    start, stop = silence
    low, high = (
        ALL_TIME[0] - 1 if start is None else start,
        ALL_TIME[1] + 1 if stop is None else stop,
    )
    others = (line for line in lines if line.frame != frame)
    during = (line for line in others if ((line.last_ns > low) & (line.first_ns < high)).any())
    return Gap(track, frame, start, stop, tuple(line.frame for line in during))

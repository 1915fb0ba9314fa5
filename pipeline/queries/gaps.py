"""When tracks were not observed: `gaps`, and the tracks that `visits` can't rule out."""

import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.queries.placed import Periods, names_of, placements_of, unplaced
from pipeline.queries.scope import ALL_TIME, Period, Scope, Tracks
from pipeline.queries.zones import default_frame, find_zones, known_frames
from pipeline.tracks.timeline import Timeline
from pipeline.tracks.transforms import Placement
from pipeline.tracks.visits import merge_periods
from pipeline.views.tracks.reader import TrackReader

# The observations before and after a silence. None stands for one that doesn't exist.
_Silence = tuple[int | None, int | None]


@dataclass(frozen=True, slots=True)
class Gap:
    """A track was not observed in `frame` between the observations at `from_ns` and `to_ns`.

    `from_ns` is None before its first observation, and `to_ns` after its last. `other_frames` are
    those in which it was observed during the gap, such as another floor. `transforms` names those
    that bring the track's own frames into the one asked about. In a gap of a `link`, `track` is
    the member that was seen last before it, or else first after it.
    """

    track: str
    frame: str
    from_ns: int | None
    to_ns: int | None
    other_frames: tuple[str, ...] = ()
    transforms: tuple[str, ...] = ()
    link: str | None = None


def find_gaps(scope: Scope, tracks: Tracks, period: Period, frame: str | None) -> list[Gap]:
    reader, names = scope.many(tracks)
    found: list[Gap] = []
    for name, members in scope.grouped(tracks, names).items():
        lines = _Lines(reader, name, members, period)
        found += _gaps_of(lines) if frame is None else _gaps_in(lines, frame)
    return found


def find_unobserved(
    scope: Scope, zone: str | None, tracks: Tracks, period: Period, frame: str | None
) -> list[Gap]:
    reader, names = scope.many(tracks)
    asked = _area_frames(scope, reader, names, zone, frame)
    found = []
    for name, members in scope.grouped(tracks, names).items():
        lines = _Lines(reader, name, members, period)
        checked, transforms = lines.placed(asked)
        for silence in lines.silences(checked):
            track, line = lines.beside(checked, silence)
            found.append(lines.gap(track, line.frame if line else asked[0], silence, transforms))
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


class _Lines:
    """The lines of a track, or of a link's members, in a period."""

    def __init__(
        self, reader: TrackReader, name: str, members: Sequence[str], period: Period
    ) -> None:
        self.period, self.link = period, None if [*members] == [name] else name
        self._reader, self._name, self._members = reader, name, members
        by_frame: dict[str, list[tuple[str, Timeline]]] = {}
        for track in members:
            for frame in reader.frames(track):
                if line := reader.timeline(track, frame, *period):
                    by_frame.setdefault(frame, []).append((track, line))
        self.frames = sorted(by_frame)
        self._by_frame = by_frame

    def placed(self, areas: Sequence[str]) -> tuple[list[str], tuple[str, ...]]:
        """The frames that reach one of these, and the transforms by which they do."""
        placements: list[Placement] = []
        for track in self._members:
            placements += (each for to in areas for each in placements_of(self._reader, track, to))
        reaching = {each.frame for each in placements}
        return [frame for frame in self.frames if frame in reaching], names_of(placements)

    def silences(self, frames: Sequence[str]) -> list[_Silence]:
        """Those that reach into the period and that no line covers, with the two endless ones."""
        if not frames:
            return [(None, None)]
        lines = (line for frame in frames for _, line in self._by_frame[frame])
        firsts, lasts = np.concatenate([line.stretches for line in lines], axis=1)
        order = np.argsort(firsts, kind="stable")
        _, firsts, lasts = merge_periods(firsts[order], lasts[order])
        return [
            (start, stop)
            for start, stop in zip([None, *lasts.tolist()], [*firsts.tolist(), None], strict=True)
            if (start is None or start < self.period[1]) and (stop is None or stop > self.period[0])
        ]

    def beside(self, frames: Sequence[str], silence: _Silence) -> tuple[str, Timeline | None]:
        """The track and line that end as the silence starts, or else start as it ends."""
        key = ("first", silence[1]) if silence[0] is None else ("last", silence[0])
        found = (self._ends.get((frame, *key)) for frame in frames)
        return next(filter(None, found), (self._name, None))

    def gap(
        self, track: str, frame: str, silence: _Silence, transforms: tuple[str, ...] = ()
    ) -> Gap:
        start, stop = silence
        low = ALL_TIME[0] - 1 if start is None else start
        high = ALL_TIME[1] + 1 if stop is None else stop
        during = tuple(
            other
            for other in self.frames
            if other != frame
            and ((self._runs[other][1] > low) & (self._runs[other][0] < high)).any()
        )
        return Gap(track, frame, start, stop, during, transforms, self.link)

    @cached_property
    def _ends(self) -> dict[tuple[str, str, int | None], tuple[str, Timeline]]:
        return {
            (frame, side, t_ns): (track, line)
            for frame, lines in self._by_frame.items()
            for track, line in lines
            for side, times in zip(("first", "last"), line.stretches, strict=True)
            for t_ns in times.tolist()
        }

    @cached_property
    def _runs(self) -> dict[str, Periods]:
        return {
            frame: (
                np.concatenate([line.first_ns for _, line in lines]),
                np.concatenate([line.last_ns for _, line in lines]),
            )
            for frame, lines in self._by_frame.items()
        }


def _gaps_of(lines: _Lines) -> Iterator[Gap]:
    everywhere = lines.silences(lines.frames)
    next_seen = dict(everywhere)
    for frame in lines.frames:
        for start, stop in lines.silences([frame]):
            track, line = lines.beside([frame], silence := (start, stop))
            # A frame that the track has only left for another is no news.
            if None not in silence or (
                line
                and _is_overdue(line, silence, lines.period)
                and _shares_end(silence, everywhere)
            ):
                yield lines.gap(track, frame, silence)
            elif start is not None and (stop := next_seen.get(start)) is not None:
                following, _ = lines.beside(lines.frames, (None, stop))
                if following != track:  # a join is, even from one frame to another
                    yield lines.gap(track, frame, (start, stop))


def _gaps_in(lines: _Lines, frame: str) -> Iterator[Gap]:
    """When there was a line in none of the frames that reach this one."""
    placed, transforms = lines.placed([frame])
    for silence in lines.silences(placed):
        track, line = lines.beside(placed, silence)
        if None not in silence or not line or _is_overdue(line, silence, lines.period):
            yield lines.gap(track, frame, silence, transforms)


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

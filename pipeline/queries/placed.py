"""A track in the frame of a question: which of its own frames reach it, and when each counts.

A track may be in several of them at once. At each time only the best frame that has a line there
counts: the frame asked for, or else the one with the least error. Lines of two frames never join.
"""

from collections.abc import Collection, Iterable, Sequence
from itertools import groupby

import numpy as np

from pipeline.events import limits
from pipeline.events.errors import NotFoundError
from pipeline.events.names import first_few
from pipeline.events.notices import warn_caller
from pipeline.events.rows import Ints
from pipeline.queries.scope import Period
from pipeline.tracks.timeline import Timeline
from pipeline.tracks.transforms import Placement
from pipeline.tracks.visits import merge_periods, overlaps
from pipeline.views.tracks.reader import TrackReader

# The first and last times of periods that are sorted and apart.
Periods = tuple[Ints, Ints]
_LISTED = 5


def placements_of(reader: TrackReader, track: str, frame: str | None) -> list[Placement]:
    """Of the track's frames into `frame`, best first. With none asked for, each stays as it is."""
    frames = reader.frames(track)
    if frame is None or frames == [frame]:
        return [Placement(each, each) for each in frames]
    return reader.graph.placements(frames, frame)


def required_placements(reader: TrackReader, track: str, frame: str | None) -> list[Placement]:
    """The same, for a question about one track, which must reach the frame."""
    if not (found := placements_of(reader, track, frame)) and frame is not None:
        known = ", ".join(map(repr, reader.frames(track)[:10])) or "none"
        raise NotFoundError(
            f"The track {track!r} has no frame {frame!r}. Its frames: {known}. "
            "`trackseal frames add` joins two frames."
        )
    return found


def names_of(placements: Iterable[Placement]) -> tuple[str, ...]:
    """The transforms that they use, each once."""
    return tuple(dict.fromkeys(name for each in placements for name in each.transforms))


def unplaced(reader: TrackReader, tracks: Iterable[str], frames: Collection[str]) -> list[str]:
    """The tracks that reach none of the frames."""
    return [t for t in tracks if not any(placements_of(reader, t, frame) for frame in frames)]


def unplaced_note(tracks: Sequence[str], frame: str) -> str:
    return (
        f"Left out, since no transform brings them into the frame {frame!r}: "
        f"{first_few(tracks, _LISTED)}. `trackseal frames add` joins two frames."
    )


def warn_of_unplaced(reader: TrackReader, tracks: Sequence[str], frame: str) -> None:
    """Until a store has a transform, a frame only selects tracks, and that needs no warning."""
    if tracks and reader.graph.transforms:
        warn_caller(unplaced_note(tracks, frame), stacklevel=4)


def turns(
    reader: TrackReader, track: str, placements: Sequence[Placement], period: Period
) -> list[tuple[Placement, Period]]:
    """The parts of the period in which each placement counts, in time order.

    Placements into different frames don't compete, so each of those counts throughout.
    """
    if len({each.into for each in placements}) == len(placements):
        return [(each, period) for each in placements]
    lines = [reader.timeline(track, each.frame, *period) for each in placements]
    parts = sorted(
        (first_ns, last_ns, rank)
        for rank, (firsts, lasts) in enumerate(counted(lines, period))
        for first_ns, last_ns in zip(firsts.tolist(), lasts.tolist(), strict=True)
    )
    runs = (list(same) for _, same in groupby(parts, lambda part: part[2]))
    return [(placements[run[0][2]], (run[0][0], run[-1][1])) for run in runs]


def counted(lines: Sequence[Timeline], period: Period) -> list[Periods]:
    """For each line, the parts of the period that it covers and no line before it does."""
    asked = np.array(period[:1]), np.array(period[1:])
    found = []
    for rank, line in enumerate(lines):
        _, *own = overlaps(*line.stretches, *asked)
        _, firsts, lasts = overlaps(own[0], own[1], *uncovered(lines[:rank]))
        found.append((firsts, lasts))
    return found


def uncovered(lines: Sequence[Timeline]) -> Periods:
    """All the time that lies in no stretch of these lines."""
    none = np.empty((2, 0), np.int64)
    firsts, lasts = np.concatenate([none, *(line.stretches for line in lines)], axis=1)
    order = np.argsort(firsts, kind="stable")
    _, firsts, lasts = merge_periods(firsts[order], lasts[order])
    low, high = np.append(-limits.TIME_NS, lasts + 1), np.append(firsts - 1, limits.TIME_NS)
    return low[low <= high], high[low <= high]

"""Reading tracks as edges, one piece of time after another, for questions about long periods."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from pipeline.events.errors import NotFoundError
from pipeline.events.rows import DEFAULT_FRAME, Ints, Mask
from pipeline.events.times import SECOND_NS
from pipeline.queries.placed import counted
from pipeline.queries.scope import Period
from pipeline.tracks.edges import (
    EdgeTable,
    concatenated,
    dense_edges,
    overlapping_runs,
    run_edges,
    touches,
    union,
)
from pipeline.tracks.frames import is_odometry
from pipeline.tracks.timeline import Evidence, Timeline
from pipeline.tracks.transforms import Placement
from pipeline.views.tracks.reader import Span, TrackReader

PIECE_NS = 6 * 3600 * SECOND_NS
_UTM = re.compile(r"EPSG:32[67](\d\d)", re.IGNORECASE)
# Further from its own zone, a projection stretches distances by over 1%.
_ZONES_APART = 1


class Part(NamedTuple):
    """A track's line in one of its own frames. It counts in `periods`, which `edges` reach into."""

    track: str
    placement: Placement
    periods: Ints
    line: Timeline
    edges: EdgeTable
    evidence: list[Evidence]


def common_frames(reader: TrackReader, tracks: Sequence[str]) -> dict[str, Placement]:
    """For each frame of the tracks, its placement in the one that stands for all joined to it.

    Among EPSG frames that no transform names, that is the one that most of the tracks have.
    """
    counts = Counter(frame for track in tracks for frame in reader.frames(track))
    found: dict[str, Placement] = {}
    for frame in sorted(counts, key=lambda frame: (-counts[frame], frame)):
        if frame not in found:
            if _far_apart(frame, into := reader.graph.common_frame(frame)):
                into = frame
            for each in reader.graph.placements(counts.keys() - found.keys(), into):
                if not _far_apart(each.frame, into):
                    found[each.frame] = each
    return found


def placements_by_frame(
    reader: TrackReader, track: str, common: Mapping[str, Placement], *, odometry: bool = False
) -> dict[str, list[Placement]]:
    """The track's placements in each common frame that it reaches, best first.

    Each robot's odometry starts where it was switched on, so two frames of that name are not alike.
    Without `odometry`, one counts only if a transform names it or the track has no other.
    """
    graph, own = reader.graph, reader.frames(track)
    declared = {name for each in graph.transforms for name in (each.frame, each.to)}
    own = [each for each in own if odometry or each in declared or not is_odometry(each)] or own
    ranked = sorted({common[each].into for each in own}, key=_rank)
    return {
        into: graph.placements((each for each in own if common[each].into == into), into)
        for into in ranked
    }


def read_parts(
    reader: TrackReader, track: str, placements: Sequence[Placement], period: Period
) -> tuple[list[Part], int | None]:
    """The parts, and the first time from the period's end on at which the track has a line.

    Each placement counts where none before it has a line.
    """
    lines = [reader.timeline(track, each.frame, *period) for each in placements]
    parts = []
    for placement, line, own in zip(placements, lines, counted(lines, period), strict=True):
        if len(periods := np.column_stack(own)):
            edges = run_edges(line)
            edges = edges.take(touches(periods, *edges.t_ns.T))
            part = Part(track, placement, periods, line, edges, line.evidence)
            if len(tangled := overlapping_runs(line)):
                # The dense line goes to and fro between such runs, and no bound covers that.
                with suppress(NotFoundError):
                    part = from_source(reader, part, touches(tangled, *edges.t_ns.T))
            parts.append(part)
    return parts, _next_time(lines, period[1])


def from_source(reader: TrackReader, part: Part, chosen: Mask) -> Part:
    """The part with the exact observations in the place of the chosen edges."""
    if not chosen.any():
        return part
    periods = union(*part.edges.t_ns[chosen].T)

    def touching(spans: list[Span]) -> list[Span]:
        wanted = touches(periods, *np.array([s[2:] for s in spans], np.int64).reshape(-1, 2).T)
        return [span for span, keep in zip(spans, wanted.tolist(), strict=True) if keep]

    whole = int(periods[0, 0]), int(periods[-1, 1])
    line = reader.timeline(part.track, part.placement.frame, *whole, exact=True, needs=touching)
    dense = dense_edges(line).inside(periods)
    dense = dense._replace(sources=dense.sources + len(part.evidence))
    edges = concatenated([part.edges.take(~chosen), dense])
    return part._replace(edges=edges, evidence=[*part.evidence, *line.evidence])


def walk_parts(
    reader: TrackReader, lanes: Sequence[tuple[str, list[Placement]]], periods: Sequence[Period]
) -> Iterator[tuple[int, list[Part]]]:
    """The parts of those tracks in each piece that has any, after the place of its period.

    The periods must be in order. Neighbouring pieces share an instant.
    """
    due = dict.fromkeys(range(len(lanes)), periods[0][0])
    for place, (start_ns, end_ns) in enumerate(periods):
        while due and (from_ns := max(min(due.values()), start_ns)) < end_ns:
            piece, parts = (from_ns, min(from_ns + PIECE_NS, end_ns)), []
            for lane in [lane for lane, t_ns in due.items() if t_ns <= piece[1]]:
                own, next_ns = read_parts(reader, *lanes[lane], piece)
                parts += own
                if next_ns is None:
                    del due[lane]
                else:
                    due[lane] = next_ns
            if parts:
                yield place, parts


def observed_periods(reader: TrackReader, track: str, frame: str, period: Period) -> Ints:
    """When the track has a line in the period, and the observations next to it on either side."""
    return union(*np.concatenate(list(_stretches(reader, track, frame, period))).T)


def _stretches(reader: TrackReader, track: str, frame: str, period: Period) -> Iterator[Ints]:
    from_ns: int | None = period[0]
    while from_ns is not None:
        to_ns = min(from_ns + 4 * PIECE_NS, period[1])
        line = reader.timeline(track, frame, from_ns, to_ns)
        firsts, lasts = line.stretches
        inside = (lasts >= from_ns) & (firsts <= to_ns)
        yield np.column_stack([firsts[inside], lasts[inside]]).clip(from_ns, to_ns)
        beside = np.append(lasts[lasts < from_ns][-1:], firsts[firsts > to_ns][:1])
        yield np.column_stack([beside, beside])
        from_ns = _next_time([line], to_ns) if to_ns < period[1] else None
        if from_ns is not None and from_ns > period[1]:
            return


def _next_time(lines: Sequence[Timeline], t_ns: int) -> int | None:
    firsts = (first for line in lines for first in line.stretches[0][line.stretches[1] >= t_ns][:1])
    return min((max(int(first), t_ns) for first in firsts), default=None)


def _rank(frame: str) -> tuple[bool, bool, str]:
    return frame != DEFAULT_FRAME, is_odometry(frame), frame


def _far_apart(frame: str, into: str) -> bool:
    zones = [int(found[1]) for name in (frame, into) if (found := _UTM.fullmatch(name))]
    return len(zones) == 2 and _ZONES_APART < (zones[0] - zones[1]) % 60 < 60 - _ZONES_APART

"""Listing and suggesting links, and choosing the members that can answer for a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.events.errors import InputError, LimitError
from pipeline.events.rows import Ints
from pipeline.events.times import SECOND_NS, to_seconds
from pipeline.queries.placed import placements_of, required_placements
from pipeline.queries.scope import ALL_TIME, Named, Period, Scope, Tracks
from pipeline.tracks.handovers import Handover, Sighting, handovers, presence, sightings
from pipeline.tracks.timeline import Receipt
from pipeline.views.tracks.reader import TrackReader
from pipeline.views.tracks.summaries import frame_periods

WITHIN_M = 2.0
GAP_S = 5.0
_WITHIN_M = 0.001, 1e6
_LONGEST_GAP_S = 86_400
_SIGHTINGS = 200_000


@dataclass(frozen=True, slots=True)
class Link:
    """One name for several tracks."""

    name: str
    members: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Suggestion:
    """`track` ended at `ended_ns`, and `other` started at `started_ns`, `distance_m` away.

    It is `ambiguous` if another start or end fits as well, and `rivals` names their tracks. Both
    positions are exact observations, and `receipts` are those of the ones that are sealed.
    """

    track: str
    other: str
    frame: str
    ended_ns: int
    started_ns: int
    gap_s: float
    distance_m: float
    ambiguous: bool
    rivals: tuple[str, ...]
    receipts: tuple[Receipt, ...]


def list_links(scope: Scope) -> list[Link]:
    return [Link(name, members) for name, members in scope.links().items()]


def suggest(
    scope: Scope, tracks: Tracks, period: Period, within_m: float, gap_s: float | str
) -> list[Suggestion]:
    """A suggestion for each pair of tracks, in order of time."""
    gap_ns = _checked_gap_ns(gap_s)
    if not _WITHIN_M[0] <= within_m <= _WITHIN_M[1]:
        raise InputError(f"The distance must be {_WITHIN_M[0]} to {_WITHIN_M[1]:,.0f} metres.")
    reader, names = scope.many(tracks)
    # Further by the gap, so that pairs at the period's ends have their rivals.
    wider = max(period[0] - gap_ns, ALL_TIME[0]), min(period[1] + gap_ns, ALL_TIME[1])
    seen: list[Sighting] = []
    for name in names:
        seen += sightings_of(reader, name, wider)
        if len(seen) > _SIGHTINGS:
            raise LimitError(
                f"The tracks start and end over {_SIGHTINGS:,} times. Narrow them with a pattern, "
                "--from or --to."
            )
    link_of = {track: link for link, members in scope.links().items() for track in members}
    best: dict[frozenset[str], Suggestion] = {}
    found = handovers(seen, within_m, gap_ns, lambda track: link_of.get(track, track))
    wanted = (_suggestion(h) for h in found if period[0] <= h.before.last.t_ns <= period[1])
    for each in sorted(wanted, key=lambda s: (s.ambiguous, s.distance_m, s.ended_ns, s.frame)):
        best.setdefault(frozenset((each.track, each.other)), each)
    return sorted(best.values(), key=lambda s: (s.ended_ns, s.track, s.distance_m, s.other))


def sightings_of(reader: TrackReader, track: str, period: Period) -> list[Sighting]:
    """The stretches that reach into the period, in every frame."""
    lines = (reader.timeline(track, frame, *period) for frame in reader.frames(track))
    found = (each for line in lines if line for each in sightings(track, line))
    return [s for s in found if s.first.t_ns <= period[1] and s.last.t_ns >= period[0]]


def require_frame(named: Named, frame: str | None) -> None:
    """A question about one name needs a track of it that reaches the frame."""
    if frame is not None and not any(placements_of(named.reader, t, frame) for t in named.tracks):
        required_placements(named.reader, named.tracks[0], frame)


def members_at(reader: TrackReader, names: Sequence[str], times: Ints) -> dict[str, Ints]:
    """For each member, those of the sorted `times` at which it may be the freshest in a frame.

    That is from its first observation until another member has ended after it.
    """
    by_frame: dict[str, list[tuple[int, int, str]]] = {}
    for track, frame, first_ns, last_ns in frame_periods(reader, names):
        by_frame.setdefault(frame, []).append((last_ns, first_ns, track))
    found: dict[str, Ints] = {}
    for periods in by_frame.values():
        periods.sort()
        ends = np.array([*(last_ns for last_ns, _, _ in periods), ALL_TIME[1] + 1])
        for last_ns, first_ns, track in periods:
            until_ns = ends[np.searchsorted(ends, last_ns, "right")]
            if len(own := times[slice(*np.searchsorted(times, [first_ns, until_ns]))]):
                found[track] = np.union1d(found.get(track, own), own)
    return found


def member_during(reader: TrackReader, names: Sequence[str], period: Period) -> str:
    """The member that was seen longest in the period; or else last before it; or else first."""
    if len(names) == 1:
        return names[0]
    periods = frame_periods(reader, names)
    near = {track for track, _, low, high in periods if low <= period[1] and high >= period[0]}
    seen_ns = {}
    for name in sorted(near):
        firsts, lasts = presence(sightings_of(reader, name, period))
        if len(firsts):
            seen_ns[name] = int((lasts.clip(*period) - firsts.clip(*period)).sum())
    if seen_ns:
        return max(seen_ns, key=seen_ns.__getitem__)
    if earlier := members_at(reader, names, np.array(period[:1])):
        return max(earlier, key=lambda name: _last_seen_ns(reader, name, period[0]))
    return min(periods, key=lambda row: row[2])[0] if periods else names[0]


def _last_seen_ns(reader: TrackReader, track: str, at_ns: int) -> int:
    lines = (reader.timeline(track, frame, at_ns, at_ns) for frame in reader.frames(track))
    return max(int(line.t_ns[line.t_ns <= at_ns].max(initial=ALL_TIME[0])) for line in lines)


def _checked_gap_ns(gap_s: float | str) -> int:
    try:
        seconds = to_seconds(gap_s)
    except ValueError as error:
        raise InputError(f"The gap can't be used: {error}.") from None
    if not 0 < seconds <= _LONGEST_GAP_S:
        raise InputError("The gap must be over 0 seconds, and at most a day.")
    return round(float(seconds) * SECOND_NS)


def _suggestion(handover: Handover) -> Suggestion:
    before, after = handover.before, handover.after
    end, start = before.last, after.first
    return Suggestion(
        track=before.track,
        other=after.track,
        frame=before.frame,
        ended_ns=end.t_ns,
        started_ns=start.t_ns,
        gap_s=(start.t_ns - end.t_ns) / SECOND_NS,
        distance_m=math.dist(end.xyz, start.xyz),
        ambiguous=handover.ambiguous,
        rivals=handover.rivals,
        receipts=tuple(fix.receipt for fix in (end, start) if fix.receipt),
    )

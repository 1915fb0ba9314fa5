"""Visits to an area. The area is placed in each track's own frame, where the index is."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from pipeline.events import limits
from pipeline.events.rows import Ints
from pipeline.kernels.regions import Region
from pipeline.queries.placed import uncovered
from pipeline.queries.scope import Period
from pipeline.tracks.steady import steady_visits
from pipeline.tracks.transforms import Placement
from pipeline.tracks.visits import (
    Near,
    Visit,
    joined_visits,
    merge_periods,
    near_edges,
    overlaps,
    visits_along,
)
from pipeline.views.tiling import TILE_NS
from pipeline.views.tracks.places import periods_near
from pipeline.views.tracks.reader import Span, TrackReader

# Hits further apart than this are loaded apart, so the history between them isn't read.
_CLUSTER_NS = 48 * TILE_NS


class Area(NamedTuple):
    """A region in a track's frame, and the placement from there into the region's own."""

    region: Region
    placement: Placement

    @property
    def frame(self) -> str:
        return self.placement.frame

    @property
    def widened(self) -> Region:
        """All where the region may truly lie."""
        return replace(self.region, reach_m=self.region.reach_m + self.placement.error_m)


def area_in(reader: TrackReader, regions: Mapping[str, Region], frame: str) -> Area | None:
    """The frame's own region, or else that of the nearest frame that reaches it."""
    if frame in regions:
        return Area(regions[frame], Placement(frame, frame))
    for placement in reader.graph.placements(regions, frame):
        region = regions[placement.frame]
        if sides := placement.sides(region.a, region.b):
            return Area(Region(*sides, region.reach_m), placement.inverse())
    return None


def competing(reader: TrackReader, areas: Iterable[Area | None]) -> list[list[Area]]:
    """A track's areas in groups whose frames are joined, each with its best frame first."""
    groups: list[list[Area]] = []
    for area in sorted(filter(None, areas), key=lambda area: area.placement.rank):
        joined = (g for g in groups if reader.graph.placement(area.frame, g[0].frame))
        if group := next(joined, None):
            group.append(area)
        else:
            groups.append([area])
    return groups


def find_visits(
    reader: TrackReader,
    tracks: Sequence[str],
    regions: Mapping[str, Region],
    period: Period,
    exact: bool = False,
) -> list[Visit]:
    """The visits to an area that has a region in each of some frames, in time order."""
    area_of = cache(partial(area_in, reader, regions))
    alike: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for track in tracks:
        reader.require_whole(track, *period)  # no index has the rows of a damaged record
        alike[tuple(filter(area_of, reader.frames(track)))].append(track)
    found = [
        visit
        for frames, names in alike.items()
        for group in competing(reader, map(area_of, frames))
        for visit in _visits_to(reader, names, group, period, exact)
    ]
    return sorted(found, key=attrgetter("enter_ns", "frame", "track"))


def last_visit(
    reader: TrackReader, track: str, group: Sequence[Area], until_ns: int, exact: bool
) -> Visit | None:
    """The last likely visit, or else the last near miss.

    It looks back in growing steps, so a recent visit costs the same however long the past.
    """
    lines = (reader.timeline(track, area.frame, until_ns, until_ns) for area in group)
    if not (ends := [int(line.last_ns.max()) for line in lines if line]):
        return None
    to_ns, reach_ns, near_miss = min(until_ns, max(ends)), TILE_NS, None
    while to_ns >= -limits.TIME_NS:
        from_ns = max(to_ns - reach_ns, -limits.TIME_NS)
        reader.require_whole(track, from_ns, to_ns)
        for visit in reversed(_visits_to(reader, [track], group, (from_ns, to_ns), exact)):
            if visit.likely:
                return visit
            near_miss = near_miss or visit
        to_ns, reach_ns = from_ns - 1, reach_ns * 8
    return near_miss


def _visits_to(
    reader: TrackReader, tracks: Sequence[str], group: Sequence[Area], period: Period, exact: bool
) -> list[Visit]:
    # A track with a steady run has one frame, so its group has one area.
    runs = reader.steady_runs(tracks, period[0])
    region, placement = group[0]
    runs = {track: run for track, run in runs.items() if run.frame == placement.frame}
    steady = list(steady_visits(runs.values(), region, period, placement.error_m))
    others = [track for track in tracks if track not in runs]
    rest = _visits_on_lines(reader, others, group, period, exact) if others else []
    return _through(placement, steady) + rest


def _through(placement: Placement, visits: list[Visit]) -> list[Visit]:
    names = placement.transforms
    return [replace(visit, transforms=names) for visit in visits] if names else visits


def _visits_on_lines(
    reader: TrackReader, tracks: Sequence[str], group: Sequence[Area], period: Period, exact: bool
) -> list[Visit]:
    found: dict[str, list[Visit]] = defaultdict(list)
    for rank, area in enumerate(group):
        hits = periods_near(reader, tracks, area.frame, area.widened, *period)
        for track in tracks:
            live = _provisional_periods(reader, track, area.frame)
            if live or track in hits:
                indexed = hits.get(track, np.empty(0, np.int64))
                near = np.append(indexed, np.array(live, np.int64)).reshape(-1, 2)
                found[track] += _visits_in(reader, track, area, group[:rank], near, period, exact)
    each = found.values() if len(group) == 1 else map(joined_visits, found.values())
    return [visit for visits in each for visit in visits]


def _visits_in(
    reader: TrackReader,
    track: str,
    area: Area,
    better: Sequence[Area],
    near: Ints,
    period: Period,
    exact: bool,
) -> list[Visit]:
    """Those within the `near` periods, while the track has no line in a `better` frame."""
    low, high = near.T
    if not len(asked := np.flatnonzero((high >= period[0]) & (low <= period[1]))):
        return []
    asked = asked[np.argsort(low[asked])]
    merged = np.column_stack(merge_periods(low[asked], high[asked])[1:])
    cuts = np.flatnonzero(np.diff(merged[:, 0] // _CLUSTER_NS)) + 1
    look = partial(_near, reader, track, area.frame, area.widened, period, exact)
    parts = [look(cluster) for cluster in np.split(merged, cuts)]
    firsts, lasts = np.array(period[:1]), np.array(period[1:])
    if better:
        span = max(period[0], int(merged[0, 0])), min(period[1], int(merged[-1, 1]))
        lines = [reader.timeline(track, other.frame, *span) for other in better]
        _, firsts, lasts = overlaps(firsts, lasts, *uncovered(lines))
    error_m = area.placement.error_m
    visits = visits_along(track, area.frame, parts, area.region, (firsts, lasts), error_m)
    return _through(area.placement, visits)


def _near(
    reader: TrackReader,
    track: str,
    frame: str,
    region: Region,
    asked: tuple[int, int],
    exact: bool,
    periods: Ints,
) -> Near:
    def touching(spans: list[Span]) -> list[Span]:
        first_ns, last_ns = np.array([span[2:] for span in spans], np.int64).reshape(-1, 2).T
        place = np.searchsorted(periods[:, 0], last_ns, "right") - 1
        keep = (place >= 0) & (periods[place, 1] >= first_ns)
        return [span for span, wanted in zip(spans, keep.tolist(), strict=True) if wanted]

    whole = max(int(periods[0, 0]), asked[0]), min(int(periods[-1, 1]), asked[1])
    near = near_edges(reader.timeline(track, frame, *whole, needs=touching), region, periods)
    asked_for = (near.t_ns[:, 1] >= asked[0]) & (near.t_ns[:, 0] <= asked[1])
    if not exact or not near.error_m[asked_for].any():
        return near
    # Only the edges that may enter are read from the source.
    order = np.argsort(near.t_ns[asked_for, 0])
    periods = np.column_stack(merge_periods(*near.t_ns[asked_for][order].T)[1:])
    line = reader.timeline(track, frame, *whole, exact=True, needs=touching)
    return near_edges(line, region, periods)


def _provisional_periods(reader: TrackReader, track: str, frame: str) -> list[list[int]]:
    """The tail has no index: look at all of it, and at any bridge that leads to it."""
    return [
        [max(first_ns - gap_ns, -limits.TIME_NS), min(last_ns + gap_ns, limits.TIME_NS)]
        for first_ns, last_ns, gap_ns in reader.tail(track).periods(track, frame)
    ]

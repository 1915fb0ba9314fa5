"""Visits to an area."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain

import numpy as np

from pipeline.events import limits
from pipeline.events.rows import Ints
from pipeline.kernels.regions import Region
from pipeline.queries.scope import Period
from pipeline.tracks.visits import Near, Visit, merge_periods, near_edges, visits_along
from pipeline.views.tiling import TILE_NS
from pipeline.views.tracks.places import periods_near
from pipeline.views.tracks.reader import Span, TrackReader

# Hits further apart than this are loaded apart, so the history between them isn't read.
_CLUSTER_NS = 48 * TILE_NS


def find_visits(
    reader: TrackReader,
    tracks: Sequence[str],
    regions: Mapping[str, Region],
    period: Period,
    exact: bool = False,
) -> list[Visit]:
    """The visits to the region of each frame, in time order."""
    found = (_visits_to(reader, tracks, *area, *period, exact) for area in regions.items())
    return sorted(chain.from_iterable(found), key=lambda visit: visit.enter_ns)


def last_visit(
    reader: TrackReader, track: str, frame: str, region: Region, until_ns: int, exact: bool
) -> Visit | None:
    """The last likely visit, or else the last near miss.

    It looks back in growing steps, so a recent visit costs the same however long the past.
    """
    if not (line := reader.timeline(track, frame, until_ns, until_ns)):
        return None
    to_ns, reach_ns, near_miss = min(until_ns, int(line.last_ns.max())), TILE_NS, None
    while to_ns >= -limits.TIME_NS:
        from_ns = max(to_ns - reach_ns, -limits.TIME_NS)
        for visit in reversed(_visits_to(reader, [track], frame, region, from_ns, to_ns, exact)):
            if visit.likely:
                return visit
            near_miss = near_miss or visit
        to_ns, reach_ns = from_ns - 1, reach_ns * 8
    return near_miss


def _visits_to(
    reader: TrackReader,
    tracks: Sequence[str],
    frame: str,
    region: Region,
    from_ns: int,
    to_ns: int,
    exact: bool,
) -> list[Visit]:
    hits = periods_near(reader, tracks, frame, region, from_ns, to_ns)
    found = []
    for track in tracks:
        reader.require_whole(track, from_ns, to_ns)  # no index has the rows of a damaged record
        live = _provisional_periods(reader, track, frame)
        if not live and track not in hits:
            continue
        indexed = hits.get(track, np.empty(0, np.int64))
        low, high = np.append(indexed, np.array(live, np.int64)).reshape(-1, 2).T
        if len(asked := np.flatnonzero((high >= from_ns) & (low <= to_ns))):
            asked = asked[np.argsort(low[asked])]
            merged = np.column_stack(merge_periods(low[asked], high[asked])[1:])
            cuts = np.flatnonzero(np.diff(merged[:, 0] // _CLUSTER_NS)) + 1
            look = partial(_near, reader, track, frame, region, (from_ns, to_ns), exact)
            parts = [look(cluster) for cluster in np.split(merged, cuts)]
            found += visits_along(track, frame, parts, region, from_ns, to_ns)
    return found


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
    periods = []
    for item in reader.tail(track).evidence(track):
        if trace := item.trace(frame):
            gap_ns = item.max_gap_ns
            low, high = int(trace.t_ns.min()) - gap_ns, int(trace.t_ns.max()) + gap_ns
            periods.append([max(low, -limits.TIME_NS), min(high, limits.TIME_NS)])
    return periods

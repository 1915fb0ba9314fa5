"""Privacy zones applied to rows, so that no position is kept or interpolated inside one."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import shapely
from cachetools import LRUCache
from shapely.geometry.base import BaseGeometry

from pipeline.events.limits import CACHED_TRACKS
from pipeline.events.rows import LOST, Batch, Floats, Ints, Mask, Rows
from pipeline.events.state import StateReport
from pipeline.ingest.privacy import PrivacyZone

# An outline in one frame as it lies in another, or None if it has no place there.
Convert = Callable[[Floats, str, str], Floats | None]


class ZoneMask:
    """Turns each row inside a zone into a `lost` marker, and adds one to a step across a zone."""

    def __init__(self, zones: Sequence[PrivacyZone], convert: Convert | None = None) -> None:
        self._zones = [(zone, _shape(np.array(zone.corners))) for zone in zones]
        self._convert = convert
        self._shapes_in = lru_cache(256)(self._find_shapes)
        self._last: LRUCache[str, tuple[int, float, float]] = LRUCache(CACHED_TRACKS)

    def apply(self, batch: Batch) -> Batch:
        if not len(batch):
            return batch
        inside = self.inside(batch.rows)
        before_ns, before_xy = self._previous(batch, inside)
        crossing = self.touching(batch.rows, before_xy, batch.rows.xyz[:, :2]) & ~inside
        crossing &= np.abs(batch.rows.t_ns - before_ns) > 1
        origin = np.repeat(np.arange(len(batch)), 1 + crossing)
        added = np.flatnonzero(crossing) + np.arange(crossing.sum())
        batch, hidden = batch.take(origin), inside[origin]
        hidden[added] = True
        batch.rows.t_ns[added] = np.minimum(batch.rows.t_ns[added], before_ns[crossing]) + 1
        return replace(batch, rows=_as_markers(batch.rows, hidden))

    def forget_steps(self) -> None:
        """Don't join the next batch to the last one."""
        self._last.clear()

    def inside(self, rows: Rows) -> Mask:
        return self.touching(rows, rows.xyz[:, :2], rows.xyz[:, :2])

    def touching(self, rows: Rows, starts: Floats, ends: Floats) -> Mask:
        """Which straight steps meet a zone of their row's frame. One with a NaN meets none."""
        found = np.zeros(len(rows), np.bool_)
        low, high = np.minimum(starts, ends), np.maximum(starts, ends)
        frames_of: dict[int, tuple[BaseGeometry, list[int]]] = {}
        for code, frame in enumerate(rows.frames):
            for shape in self._shapes_in(frame):
                frames_of.setdefault(id(shape), (shape, []))[1].append(code)
        for shape, codes in frames_of.values():
            near = ((high >= shape.bounds[:2]) & (low <= shape.bounds[2:])).all(axis=1)
            at = np.flatnonzero(near & np.isin(rows.frame, codes))
            found[at] |= shapely.intersects_xy(shape, ends[at, 0], ends[at, 1])
            if len(at := at[(starts[at] != ends[at]).any(axis=1)]):
                steps = shapely.linestrings(np.stack([starts[at], ends[at]], axis=1))
                found[at] |= shapely.intersects(shape, steps)
        return found

    def _find_shapes(self, frame: str) -> list[BaseGeometry]:
        shapes = []
        for zone, shape in self._zones:
            if zone.frame is None or zone.frame == frame:
                shapes.append(shape)
            elif self._convert:
                corners = self._convert(np.array(zone.corners), zone.frame, frame)
                shapes += [] if corners is None else [_shape(corners)]
        return shapes

    def _previous(self, batch: Batch, inside: Mask) -> tuple[Ints, Floats]:
        """Each row's predecessor in its track and frame; NaN if there is none or it is hidden."""
        rows = batch.rows
        order, groups = _by_track_and_frame(batch)
        xy = np.where(inside[:, None], np.nan, rows.xyz[:, :2])
        before_ns, before_xy = np.empty_like(rows.t_ns), np.empty_like(xy)
        before_ns[order], before_xy[order] = rows.t_ns[np.roll(order, 1)], xy[np.roll(order, 1)]
        for group in groups:
            first, last = group[0], group[-1]
            if rows.frame[first] != LOST:
                key = f"{batch.tracks[batch.track[first]]}\0{rows.frames[rows.frame[first]]}"
                before_ns[first], *before_xy[first] = self._last.get(key, (0, np.nan, np.nan))
                self._last[key] = int(rows.t_ns[last]), float(xy[last, 0]), float(xy[last, 1])
        return before_ns, before_xy


class StateMask:
    """Keeps a report of state only while its track is known to be outside every zone.

    That takes a position outside, no older than the track's gap limit. One inside, or a `lost`
    marker, ends the track's state, so that the two can't be told apart.
    """

    def __init__(self, zones: ZoneMask, gap_ns: Callable[[str], int]) -> None:
        self._zones = zones
        self._gap_ns = gap_ns
        # By track and frame, with None for markers: the latest row's time, and if it is hidden.
        self._latest: LRUCache[str, dict[str | None, tuple[int, bool]]] = LRUCache(CACHED_TRACKS)

    def apply(self, batch: Batch) -> Batch:
        """The reports that may be kept, with the rows that lie outside."""
        rows, wanted = batch.rows, {report.track for report in batch.reports}
        hidden = self._zones.inside(rows) | (rows.frame == LOST)
        seen = {
            track: {f: ([t], [h]) for f, (t, h) in self._latest.get(track, {}).items()}
            for track in wanted
        }
        _, groups = _by_track_and_frame(batch)
        for group in groups:
            track, code = batch.tracks[batch.track[last := group[-1]]], rows.frame[last]
            frame = None if code == LOST else rows.frames[code]
            if track in wanted:
                times, flags = seen[track].get(frame, ([], []))
                older = bisect_right(times, rows.t_ns[group[0]])
                times, flags = times[:older], flags[:older]
                seen[track][frame] = (
                    times + rows.t_ns[group].tolist(),
                    flags + hidden[group].tolist(),
                )
            self._latest.setdefault(track, {})[frame] = int(rows.t_ns[last]), bool(hidden[last])
        reports = (self._masked(report, seen[report.track]) for report in batch.reports)
        return replace(batch.take(~hidden), reports=list(filter(None, reports)))

    def _masked(
        self, report: StateReport, seen: dict[str | None, tuple[list[int], list[bool]]]
    ) -> StateReport | None:
        from_ns = report.t_ns - self._gap_ns(report.track)
        before = [
            (times[row], frame is None, flags[row])
            for frame, (times, flags) in seen.items()
            if (row := bisect_right(times, report.t_ns) - 1) >= 0 and times[row] >= from_ns
        ]
        if not before:
            return None
        lost = max(before)[1]
        inside = any(hidden and not marker for _, marker, hidden in before)
        return report._replace(values=None) if lost or inside else report


def _by_track_and_frame(batch: Batch) -> tuple[Ints, list[Ints]]:
    """The order of the rows by track, frame and time, and its part for each track and frame."""
    order = np.lexsort((batch.rows.t_ns, batch.rows.frame, batch.track))
    changes = (np.diff(batch.track[order]) != 0) | (np.diff(batch.rows.frame[order]) != 0)
    return order, np.split(order, np.flatnonzero(changes) + 1) if len(batch) else []


def _shape(corners: Floats) -> BaseGeometry:
    shape = shapely.make_valid(shapely.Polygon(corners))
    shapely.prepare(shape)
    return shape


def _as_markers(rows: Rows, hidden: Mask) -> Rows:
    # A marker from the source may carry a position too.
    hidden = hidden | (rows.frame == LOST)
    return Rows(
        rows.t_ns,
        np.where(hidden[:, None], 0.0, rows.xyz),
        np.where(hidden, np.int32(LOST), rows.frame),
        rows.frames,
        {name: np.where(hidden, np.nan, values) for name, values in rows.extras.items()},
    )

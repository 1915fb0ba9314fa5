"""What each track did in a period or on each of its days, and where tracks spent their time."""

import time
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from functools import cache
from itertools import pairwise
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from pipeline.events.errors import InputError, LimitError, NotFoundError
from pipeline.events.notices import warn_caller
from pipeline.events.rows import Floats, Ints, Rows
from pipeline.events.times import SECOND_NS, Time, is_bare_date, to_ns
from pipeline.kernels.regions import Region
from pipeline.queries.alerts import Alert
from pipeline.queries.edges import Part, common_frames, placements_by_frame, walk_parts
from pipeline.queries.placed import names_of
from pipeline.queries.scope import ALL_TIME, Period, Scope, Tracks, period_of, warn_of_bare_date
from pipeline.queries.zones import zones_in_frame
from pipeline.tracks.activity import MARGIN_NS, HeatGrid, ZoneShapes, moving_periods, travel
from pipeline.tracks.edges import length_ns, shared, union, without
from pipeline.tracks.timeline import Evidence, Timeline
from pipeline.tracks.transforms import Placement
from pipeline.views.tracks.reader import TrackReader

REPORT_ROWS = 200_000
_SEGMENTS_AT_ONCE = 32
_NO_TIME: Ints = np.empty((0, 2), np.int64)


@dataclass(frozen=True, slots=True)
class TrackReport:
    """One track from `from_ns` to `to_ns`, which lie in `day` if the report is by day.

    `moving_s`, `idle_s` and `unobserved_s` add up to that period. `dwell_s` is the line's time in
    each zone, and `alerts_by_rule` counts the alerts that started. The line is within `error_m` of
    the observations. `distance_m` is an estimate with no bound, and `from_anchors` says that some
    of it is not from the source. `receipts` are the ids of the segments.
    """

    track: str
    day: str | None
    timezone: str
    from_ns: int
    to_ns: int
    distance_m: float
    moving_s: float
    idle_s: float
    unobserved_s: float
    dwell_s: dict[str, float] = field(hash=False)
    alerts: int
    alerts_by_rule: dict[str, int] = field(hash=False)
    frames: tuple[str, ...]
    error_m: float
    from_anchors: bool
    provisional: bool
    receipts: tuple[str, ...]


@dataclass(frozen=True, slots=True, eq=False)
class HeatMap:
    """The `seconds` that tracks spent in each square of side `cell_m`, whose centre is in `xy`."""

    frame: str
    cell_m: float
    xy: Floats
    seconds: Floats
    tracks: tuple[str, ...]
    transforms: tuple[str, ...]


class _Bucket(NamedTuple):
    period: Period
    day: str | None


def report_period(start: Time | None, end: Time | None, timezone: str) -> Period:
    """As `period_of`, but a bare date is a day of that time zone."""
    zone = _zone(timezone)
    first, last = (_date(t) if t is not None and is_bare_date(t) else None for t in (start, end))
    if last and last == first:
        last += timedelta(days=1)
    elif last:
        warn_of_bare_date(end)
    return period_of(
        _midnight_ns(first, zone) if first else start, _midnight_ns(last, zone) if last else end
    )


def find_report(
    scope: Scope,
    tracks: Tracks,
    period: Period,
    by: str | None,
    timezone: str,
    alerts: Iterable[Alert],
    source: bool = True,
) -> list[TrackReport]:
    """A row for each track or link, and day. An end that is left open is the track's own."""
    if by not in (None, "day"):
        raise InputError(f"A report can be by day, not by {str(by)[:60]!r}.")
    zone, (reader, names), now_ns = _zone(timezone), scope.many(tracks), time.time_ns()
    groups, room, plans = scope.grouped(tracks, names), REPORT_ROWS, {}
    for name, members in groups.items():
        if own := _own_period(reader, members, period, now_ns):
            plans[name] = _days(own, zone) if by else [_Bucket(own, None)]
            if (room := room - len(plans[name])) < 0:
                raise LimitError(
                    f"That report has over {REPORT_ROWS:,} rows. Choose a shorter period, or fewer "
                    "tracks."
                )
    raised = defaultdict(list)
    for alert in alerts:
        raised[alert.track].append(alert)
    scope.view.sync_annotations()
    scope.view.require_zones()

    @cache
    def shapes(frame: str) -> ZoneShapes:
        return ZoneShapes({z.name: Region.of(z.rings) for z in zones_in_frame(scope.view, frame)})

    common, rows = common_frames(reader, names), list[TrackReport]()
    for name, buckets in plans.items():
        tallies = [_Tally(source) for _ in buckets]
        lanes = _lanes(reader, groups[name], common, period, odometry=True)
        for place, parts in walk_parts(reader, lanes, [bucket.period for bucket in buckets]):
            tallies[place].add(reader, parts, shapes)
        starts = [bucket.period[0] for bucket in buckets]
        for alert in (alert for member in groups[name] for alert in raised[member]):
            if alert.t_ns >= period[0]:
                tallies[max(bisect_right(starts, alert.t_ns) - 1, 0)].alerts[alert.rule] += 1
        rows += (tally.row(name, b, zone.key) for tally, b in zip(tallies, buckets, strict=True))
    if source and any(row.from_anchors for row in rows):
        warn_caller(
            "Some of the source was pruned, so there the distance comes from anchors, and leaves "
            "out movement within their bound.",
            stacklevel=3,
        )
    return rows


def find_heat(scope: Scope, tracks: Tracks, period: Period) -> list[HeatMap]:
    """A map for each group of joined frames, the one with the most time first."""
    reader, names = scope.many(tracks)
    grids: dict[str, HeatGrid] = defaultdict(HeatGrid)
    drawn: dict[str, dict[tuple[str, str], Placement]] = defaultdict(dict)
    for lane in _lanes(reader, names, common_frames(reader, names), period):
        for part in (part for _, parts in walk_parts(reader, [lane], [period]) for part in parts):
            placement = part.placement
            grids[placement.into].add(part.edges.inside(part.periods).placed(placement))
            drawn[placement.into][part.track, placement.frame] = placement
    found = [
        HeatMap(
            frame,
            grid.cell_m,
            (grid.cells + 0.5) * grid.cell_m,
            grid.seconds,
            tuple(dict.fromkeys(track for track, _ in drawn[frame])),
            names_of(drawn[frame].values()),
        )
        for frame, grid in grids.items()
        if len(grid.seconds)
    ]
    return sorted(found, key=lambda heat: -heat.seconds.sum())


def _lanes(
    reader: TrackReader,
    tracks: Sequence[str],
    common: dict[str, Placement],
    period: Period,
    odometry: bool = False,
) -> list[tuple[str, list[Placement]]]:
    lanes = []
    for track in tracks:
        reader.require_whole(track, *period)  # a damaged record must not read as a silence
        frames = placements_by_frame(reader, track, common, odometry=odometry)
        lanes += [(track, placements) for placements in frames.values()]
    return lanes


@dataclass
class _Tally:
    source: bool
    observed_ns: int = 0
    moving_ns: int = 0
    distance_m: float = 0.0
    error_m: float = 0.0
    from_anchors: bool = False
    provisional: bool = False
    dwell_ns: Counter[str] = field(default_factory=Counter)
    alerts: Counter[str] = field(default_factory=Counter)
    frames: set[str] = field(default_factory=set)
    receipts: dict[str, None] = field(default_factory=dict)

    def add(
        self, reader: TrackReader, parts: list[Part], shapes: Callable[[str], ZoneShapes]
    ) -> None:
        """One piece of time. Where parts share a time, the first gives the motion."""
        covered, inside = _NO_TIME, defaultdict(list)
        for part in parts:
            edges = part.edges.inside(part.periods)
            for zone, periods in shapes(part.placement.frame).periods_inside(edges):
                inside[zone].append(periods)
            if len(own := without(part.periods, covered)):
                self._add_motion(reader, part.line, own)
            covered = union(*np.concatenate([covered, part.periods]).T)
            self.frames.add(part.placement.frame)
            self.error_m = max(self.error_m, float(edges.error_m.max()))
            cited = [part.evidence[place].receipt for place in np.unique(edges.sources).tolist()]
            self.receipts.update((receipt.id, None) for receipt in cited if receipt)
            self.provisional |= not all(cited)
        self.observed_ns += length_ns(covered)
        for zone, found in inside.items():
            self.dwell_ns[zone] += length_ns(union(*np.concatenate(found).T))

    def row(self, track: str, bucket: _Bucket, timezone: str) -> TrackReport:
        from_ns, to_ns = bucket.period
        return TrackReport(
            track=track,
            day=bucket.day,
            timezone=timezone,
            from_ns=from_ns,
            to_ns=to_ns,
            distance_m=self.distance_m,
            moving_s=self.moving_ns / SECOND_NS,
            idle_s=(self.observed_ns - self.moving_ns) / SECOND_NS,
            unobserved_s=(to_ns - from_ns - self.observed_ns) / SECOND_NS,
            dwell_s={zone: ns / SECOND_NS for zone, ns in sorted(self.dwell_ns.items()) if ns},
            alerts=self.alerts.total(),
            alerts_by_rule=dict(sorted(self.alerts.items())),
            frames=tuple(sorted(self.frames)),
            error_m=self.error_m,
            from_anchors=self.from_anchors,
            provisional=self.provisional,
            receipts=tuple(self.receipts),
        )

    def _add_motion(self, reader: TrackReader, line: Timeline, periods: Ints) -> None:
        stretches, moving = np.column_stack(line.stretches), [moving_periods(line, periods)]
        for some, runs in _source_chunks(line, periods):
            evidence = [line.evidence[place] for place in np.unique(line.run_evidence[runs])]
            try:
                exact = _observations(reader, evidence, line.frame) if self.source else None
            except NotFoundError:
                exact = None
            if exact:
                metres, slow = travel(*exact, stretches, some, 0.0, 1.0)
            else:
                self.from_anchors, anchors = True, runs[line.anchor_run]
                counts = [(e.runs.anchor_counts.sum(), e.runs.observations.sum()) for e in evidence]
                quality = line.run_error_m[runs].max(), np.divide(*np.sum(counts, axis=0))
                metres, slow = travel(
                    line.t_ns[anchors], line.xyz[anchors], stretches, some, *quality
                )
            self.distance_m += metres
            moving.append(slow)
        self.moving_ns += length_ns(union(*np.concatenate(moving).T))


def _source_chunks(line: Timeline, periods: Ints) -> Iterator[tuple[Ints, np.ndarray]]:
    """The periods in parts whose source fits in memory, each with the runs in and around it."""
    starts = np.sort(line.first_ns[np.flatnonzero(np.diff(line.run_evidence, prepend=-1))])
    cuts = starts[_SEGMENTS_AT_ONCE::_SEGMENTS_AT_ONCE].tolist()
    for chunk in pairwise([ALL_TIME[0], *cuts, ALL_TIME[1]]):
        if length_ns(some := shared(periods, np.array([chunk]))):
            low, high = int(some[0, 0]), int(some[-1, 1])
            low = min(low - MARGIN_NS, line.t_ns[line.t_ns <= low].max())
            high = max(high + MARGIN_NS, line.t_ns[line.t_ns >= high].min())
            yield some, (line.last_ns >= low) & (line.first_ns <= high)


def _observations(reader: TrackReader, evidence: list[Evidence], frame: str) -> tuple[Ints, Floats]:
    """Only segments that dropped some observations are read from the source."""
    found: list[Rows] = []
    lossy = []
    for item in evidence:
        if item.segment and len(item.runs.anchors) < item.runs.observations.sum():
            lossy.append(item.segment)
        else:
            found.append(item.runs.anchors)
    found += (rows for _, rows in reader.source(lossy))
    own = [(rows, rows.frame == rows.frames.index(frame)) for rows in found]
    t_ns = np.concatenate([rows.t_ns[mine] for rows, mine in own])
    return t_ns, np.concatenate([rows.xyz.compress(mine, axis=0) for rows, mine in own])


def _own_period(
    reader: TrackReader, tracks: Sequence[str], period: Period, now_ns: int
) -> Period | None:
    """An open start is the first observation. An open end is the last, or now if there is a start.

    The future is never part of it. None for a track that has state and no position.
    """
    from_ns, to_ns = period
    if ALL_TIME[0] < from_ns and to_ns <= now_ns:
        return period
    lanes = [(track, frame) for track in tracks for frame in reader.frames(track)]
    if not lanes:
        return None
    start, end = ALL_TIME
    if to_ns > now_ns:
        last_ns = max(int(reader.timeline(*lane, end, end).last_ns.max()) for lane in lanes)
        to_ns = min(to_ns, last_ns if period == ALL_TIME else max(now_ns, last_ns))
    if from_ns == start:
        first_ns = min(int(reader.timeline(*lane, start, start).first_ns.min()) for lane in lanes)
        from_ns = min(first_ns, to_ns)
    return from_ns, max(from_ns, to_ns)


def _days(period: Period, zone: ZoneInfo) -> list[_Bucket]:
    day = datetime.fromtimestamp(period[0] // SECOND_NS, zone).date()
    from_ns, found = period[0], list[_Bucket]()
    while from_ns < period[1] or not found:
        following = day + timedelta(days=1)
        until_ns = min(_midnight_ns(following, zone), period[1])
        found.append(_Bucket((from_ns, until_ns), day.isoformat()))
        day, from_ns = following, until_ns
    return found


def _midnight_ns(day: date, zone: ZoneInfo) -> int:
    return round(datetime(day.year, day.month, day.day, tzinfo=zone).timestamp()) * SECOND_NS


def _date(text: Time) -> date:
    day = str(text).strip()[: len("2025-01-31")]
    to_ns(f"{day}Z")  # refuses a day that doesn't exist, or is out of range
    return date.fromisoformat(day)


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo("UTC" if name == "utc" else name)  # as Grafana spells it
    except (KeyError, ValueError, OSError):
        raise InputError(
            f"There is no time zone {name[:60]!r}. Give a name such as Europe/Berlin, or UTC."
        ) from None

"""Tracks as unbroken lines, for paths, the console's map, exports and plots."""

import heapq
import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pipeline.events.errors import LimitError, VerificationError
from pipeline.events.notices import warn_caller
from pipeline.events.policy import PolicyRules
from pipeline.events.rows import LOST, Rows
from pipeline.kernels.interpolate import interpolate
from pipeline.late_imports import IMPORT_LOCK
from pipeline.queries.links import require_frame
from pipeline.queries.placed import (
    placements_of,
    turns,
    unplaced,
    unplaced_note,
)
from pipeline.queries.positions import placed_positions
from pipeline.queries.scope import ALL_TIME, Period, Scope, Tracks
from pipeline.tracks.runs import STRAY
from pipeline.tracks.timeline import Receipt, Timeline
from pipeline.tracks.transforms import Placement
from pipeline.views.tracks.reader import TrackReader
from pipeline.views.tracks.view import TrackView

SCENE_POINTS = 500_000
DEPARTED_TRACKS = 500
_DENSE_ROWS = 256
_SEGMENTS_AT_ONCE = 64


@dataclass(frozen=True, slots=True)
class Line:
    """A track's rows with no gap between them, within `error_m` of every observation along them.

    Lines that share a `stretch` number follow each other with no gap. Others must not be joined.
    `transforms` names those that brought the rows into `frame`.
    """

    track: str
    frame: str
    stretch: int
    rows: Rows
    error_m: float
    receipts: tuple[Receipt, ...] = ()
    provisional: bool = False
    transforms: tuple[str, ...] = ()

    @property
    def receipt(self) -> str | None:
        """The id of a single run's receipt, or None if the run is provisional."""
        return self.receipts[0].id if self.receipts else None


@dataclass(frozen=True, slots=True)
class Point:
    t_ns: int
    x: float
    y: float
    z: float


@dataclass(frozen=True, slots=True)
class Stretch:
    """A line as `path` returns it: within `error_m` of the observations at their own times.

    Its points are anchors, except where the period asked for, or a better frame, cuts it.
    `transforms` names those that brought it into `frame`.
    """

    track: str
    frame: str
    from_ns: int
    to_ns: int
    error_m: float
    points: tuple[Point, ...]
    receipts: tuple[Receipt, ...]
    provisional: bool
    transforms: tuple[str, ...] = ()


@dataclass(frozen=True)
class Selection:
    """Tracks' anchors, or with `source` their observations, as a line for each run.

    They come by track, frame and time, with stretches numbered from 1. Iterating reads the log.
    With `passing`, a line that has no anchor in the period gives the one on either side of it.
    `link` is set if the tracks were asked for as that one link. `by_time` mixes the tracks' lines
    in order of their starts, with a new stretch at each change of track.
    """

    view: TrackView
    tracks: Sequence[str]
    frame: str | None
    period: Period
    source: bool = False
    passing: bool = False
    link: str | None = None
    by_time: bool = False

    def __iter__(self) -> Iterator[Line]:
        reader, numbers = self.view.reader(self.tracks), itertools.count(1)
        of_tracks = (self._lines(reader, track, numbers) for track in self.tracks)
        if not self.by_time:
            yield from itertools.chain.from_iterable(of_tracks)
            return
        mixed = heapq.merge(*of_tracks, key=lambda line: line.rows.t_ns[0])
        for number, (_, lines) in enumerate(itertools.groupby(mixed, lambda line: line.stretch), 1):
            yield from (replace(line, stretch=number) for line in lines)

    def _lines(self, reader: TrackReader, track: str, numbers: Iterator[int]) -> Iterator[Line]:
        for placement, period in turns(
            reader, track, placements_of(reader, track, self.frame), self.period
        ):
            own = reader, track, placement.frame, period, numbers
            found = run_lines(*own, source=self.source)
            if first := next(found, None):
                found = itertools.chain([first], found)
            elif self.passing and not self.source and period == self.period:
                found = run_lines(*own, around=True)
            yield from placed_lines(found, placement)
        if self.frame is not None and reader.holes:  # damage may hide its rows in the frame
            reader.require_whole(track, *self.period)

    def notes(self) -> list[str]:
        """A warning that names the tracks which none of the store's transforms can place."""
        if self.frame is None or not (reader := self.view.reader(self.tracks)).graph.transforms:
            return []
        names = unplaced(reader, self.tracks, [self.frame])
        return [unplaced_note(names, self.frame)] if names else []


def placed_lines(lines: Iterable[Line], placement: Placement) -> Iterator[Line]:
    """The lines in another frame, without any that lie beyond the reach of a projection."""
    if not placement.steps:
        yield from lines
        return
    for line in lines:
        rows, xyz = placement.rows(line.rows), line.rows.xyz
        if np.isnan(rows.xyz).any():
            warn_caller(f"{line.track!r} has positions beyond the reach of {placement.into}.")
            continue
        bend_m = placement.bend_m(xyz[:-1], xyz[1:]).max(initial=0)
        error_m = float(placement.widen(line.error_m, xyz).max() + bend_m)
        names = placement.transforms
        yield replace(line, frame=placement.into, rows=rows, error_m=error_m, transforms=names)


def run_lines(
    reader: TrackReader,
    track: str,
    frame: str,
    period: Period,
    numbers: Iterator[int] | None = None,
    *,
    source: bool = False,
    around: bool = False,
    as_signed: bool = False,
) -> Iterator[Line]:
    """A line for each run. `around` adds the anchors that carry a line out of the period."""
    numbers = numbers or itertools.count(1)
    from_ns, to_ns = period
    firsts = sorted(span.first_ns for span in reader.spans(track, frame, *period))
    cuts = sorted({t for t in firsts[_SEGMENTS_AT_ONCE::_SEGMENTS_AT_ONCE] if t > from_ns})
    end_ns, stretch = None, 0
    # A stray waits for the end of its stretch, so that it doesn't break the line that it left.
    strays: list[Line] = []
    for low, high in zip([from_ns, *cuts], [*(cut - 1 for cut in cuts), to_ns], strict=True):
        line = reader.timeline(track, frame, low, high, as_signed=as_signed)
        bridged, runs = _runs_of(line, from_ns, to_ns, around)
        first_ns, last_ns = line.first_ns.tolist(), line.last_ns.tolist()
        runs = [run for run in runs if low == from_ns or first_ns[run] >= low]
        runs = [run for run in runs if high == to_ns or first_ns[run] <= high]
        for run, whole in _source_rows(reader, line, runs) if source else _anchor_rows(line, runs):
            inside = from_ns < first_ns[run] and last_ns[run] < to_ns
            if not len(rows := whole if inside else _clipped(whole, from_ns, to_ns, around)):
                continue
            receipt = line.evidence[line.run_evidence[run]].receipt
            proof = ((receipt,), False) if receipt else ((), True)
            error_m = 0.0 if source else float(line.run_error_m[run])
            if line.flags[run] == STRAY:
                strays.append(Line(track, frame, 0, rows, error_m, *proof))
                continue
            if run not in bridged or last_ns[bridged[run]] != end_ns:
                yield from (replace(stray, stretch=next(numbers)) for stray in strays)
                strays, stretch = [], next(numbers)
            end_ns = last_ns[run]
            yield Line(track, frame, stretch, rows, error_m, *proof)
    yield from (replace(stray, stretch=next(numbers)) for stray in strays)


def rows_around(view: TrackView, track: str, period: Period) -> Rows:
    """A track's anchors and markers in the period and on either side of it, in all its frames."""
    reader, parts = view.reader([track]), []
    for frame in reader.frames(track):
        line = reader.timeline(track, frame, *period, as_signed=True)
        low = line.t_ns[line.t_ns < period[0]].max(initial=ALL_TIME[0])
        high = line.t_ns[line.t_ns > period[1]].min(initial=ALL_TIME[1])
        near = (line.t_ns >= low) & (line.t_ns <= high)
        lost_ns = line.lost_ns[(line.lost_ns >= low) & (line.lost_ns <= high)]
        parts.append(Rows.in_frame(line.t_ns[near], line.xyz[near], frame))
        lost = np.full(len(lost_ns), LOST, np.int32)
        parts.append(Rows(lost_ns, np.zeros((len(lost_ns), 3)), lost, ()))
    return Rows.concat(parts)


def joined(lines: Iterable[Line], most_rows: int | None = None) -> Iterator[Line]:
    """One line for each stretch. Past `most_rows`, a further one starts on the last row."""
    for _, runs in itertools.groupby(lines, lambda line: line.stretch):
        held: list[Line] = []
        size = 0
        for run in runs:
            if most_rows and size >= most_rows:
                yield _join(held)
                held, size = [replace(held[-1], rows=held[-1].rows.take(slice(-1, None)))], 0
            held.append(run)
            size += len(run.rows)
        yield _join(held)


def path(scope: Scope, track: str, period: Period, frame: str | None) -> list[Stretch]:
    named = scope.named(track)
    require_frame(named, frame)
    found = (each for name in named.tracks for each in _path(named.reader, name, period, frame))
    return sorted(found, key=lambda stretch: stretch.from_ns)


def _path(reader: TrackReader, name: str, period: Period, frame: str | None) -> Iterator[Stretch]:
    for placement, turn in turns(reader, name, placements_of(reader, name, frame), period):
        lines = joined(run_lines(reader, name, placement.frame, turn, around=True))
        for line in placed_lines(_cut(lines, turn), placement):
            points = tuple(map(Point, line.rows.t_ns.tolist(), *line.rows.xyz.T.tolist()))
            span, proof = (points[0].t_ns, points[-1].t_ns), (line.receipts, line.provisional)
            yield Stretch(name, line.frame, *span, line.error_m, points, *proof, line.transforms)


def _cut(lines: Iterable[Line], period: Period) -> Iterator[Line]:
    """What lies in the period, with a point on the line where it is cut."""
    for line in lines:
        t_ns, xyz = line.rows.t_ns, line.rows.xyz
        low, high = max(period[0], int(t_ns[0])), min(period[1], int(t_ns[-1]))
        if low <= high:
            times = np.unique(t_ns.clip(low, high))
            cut = interpolate(t_ns, xyz, np.searchsorted(t_ns, times, "right") - 1, times)
            yield replace(line, rows=Rows.in_frame(times, cut, line.frame))


class Scene(NamedTuple):
    """`left_out` says, for each track that damage hides in the period, what fails.

    `unplaced` names the tracks that no transform brings into the frame.
    """

    lines: list[Line]
    left_out: dict[str, str]
    unplaced: list[str]


def scene(
    scope: Scope, frame: str, period: Period, tracks: Tracks, source: bool, rules: PolicyRules
) -> Scene:
    """All that a map needs to draw a period. A lone row before it is where a track was last seen.

    With `source`, it is the exact observations of the period, and nothing from outside it.
    """
    reader, names = scope.many(tracks, strict=False)
    found, room = Scene([], {}, []), SCENE_POINTS
    shown, placed = _scene_tracks(reader, names, frame, *period)
    found.unplaced.extend(name for name in names if name not in placed)
    if not source:
        reader.segments.read_ahead(_segments_shown(reader, shown, frame, period), SCENE_POINTS)
    for track in shown:
        own = []
        try:
            placements = placements_of(reader, track, frame)
            for line in _scene_lines(reader, track, placements, period, source, rules):
                if (room := room - len(line.rows)) < 0:
                    raise LimitError(
                        f"That period holds over {SCENE_POINTS:,} points. Choose a shorter one, "
                        "or fewer tracks."
                    )
                own.append(line)
            if not source and all(line.rows.t_ns[0] > period[0] for line in own):
                own[:0] = _last_seen(reader, track, placements, period[0])
        except VerificationError as error:
            found.left_out[track] = str(error)
        else:
            found.lines.extend(own)
    return found


def _segments_shown(
    reader: TrackReader, tracks: list[str], frame: str, period: Period
) -> Iterator[bytes]:
    for track in tracks:
        with suppress(VerificationError):  # the scene will name it
            for placement in placements_of(reader, track, frame):
                yield from (span.id for span in reader.spans(track, placement.frame, *period))


def _scene_lines(
    reader: TrackReader,
    track: str,
    placements: Sequence[Placement],
    period: Period,
    source: bool,
    rules: PolicyRules,
) -> Iterator[Line]:
    numbers = itertools.count(1)
    for placement, turn in turns(reader, track, placements, period):
        own = reader, track, placement.frame, turn, numbers
        runs = run_lines(*own, source=source, around=not source)
        lines = joined(runs if source else (_thinned(run, rules) for run in runs))
        yield from placed_lines(lines if source or turn == period else _cut(lines, turn), placement)


def _last_seen(
    reader: TrackReader, track: str, placements: Sequence[Placement], at_ns: int
) -> list[Line]:
    (seen,) = placed_positions(reader, track, [at_ns], placements)
    if not seen.frame:
        return []
    rows = Rows.in_frame(np.array([seen.t_ns]), np.array([[seen.x, seen.y, seen.z]]))
    proof = seen.receipts, seen.provisional, seen.transforms
    return [Line(track, seen.frame, 0, rows, seen.error_m or 0.0, *proof)]


def _scene_tracks(
    reader: TrackReader, names: list[str], frame: str, from_ns: int, to_ns: int
) -> tuple[list[str], set[str]]:
    """The tracks that may have rows in the period, and those that left most recently before it.

    Then all tracks that reach the frame at any time.
    """
    sealed = reader.tracks_by_frame()
    latest: dict[str, int] = {}
    placed = set()
    for each in reader.graph.placements(sealed, frame):
        placed.update(sealed[each.frame])
        for name, last_ns in reader.last_times(each.frame, to_ns).items():
            latest[name] = max(last_ns, latest.get(name, last_ns))
    for tail in reader.tails.values():
        for name in tail.tracks():
            latest[name] = to_ns
            if reader.graph.placements({span[0] for span in tail.spans(name)}, frame):
                placed.add(name)
    known = [name for name in names if name in latest]
    departed = sorted((name for name in known if latest[name] < from_ns), key=latest.__getitem__)
    present = [name for name in known if latest[name] >= from_ns]
    return present + departed[-DEPARTED_TRACKS:], placed


def _thinned(run: Line, rules: PolicyRules) -> Line:
    """Provisional rows are dense. Keep about those that their segment will."""
    if not run.provisional or len(run.rows) <= _DENSE_ROWS:
        return run
    with IMPORT_LOCK:
        from pipeline.kernels.simplify import choose_anchors  # numba is slow to import

    policy, rows = rules.for_track(run.track), run.rows
    bounds = policy.max_error_m, policy.max_error_ns
    kept = choose_anchors(rows.t_ns, rows.xyz, np.zeros(1, np.int64), *bounds)
    return replace(run, rows=rows.take(kept), error_m=run.error_m + policy.max_error_m)


def _join(runs: Sequence[Line]) -> Line:
    if len(runs) == 1:
        return runs[0]
    return replace(
        runs[0],
        rows=Rows.concat([run.rows for run in runs]),
        error_m=max(run.error_m for run in runs),
        receipts=tuple({r.id: r for run in runs for r in run.receipts}.values()),
        provisional=any(run.provisional for run in runs),
    )


def _runs_of(
    line: Timeline, from_ns: int, to_ns: int, around: bool
) -> tuple[dict[int, int], list[int]]:
    """For each run that a bridge leads to, the run before; and the runs of the period, in order."""
    holes = line.holes
    before, after = holes.before[holes.bridged], holes.after[holes.bridged]
    wanted = (line.last_ns >= from_ns) & (line.first_ns <= to_ns)
    if around:
        crossed = (line.last_ns[before] < to_ns) & (line.first_ns[after] > from_ns)
        wanted[before[crossed]] = wanted[after[crossed]] = True
    bridged = dict(zip(after.tolist(), before.tolist(), strict=True))
    return bridged, line.order[wanted[line.order]].tolist()


def _anchor_rows(line: Timeline, runs: list[int]) -> Iterator[tuple[int, Rows]]:
    anchors: dict[int, Rows] = {}
    sources = line.run_evidence[runs]
    starts = line.first_anchor[runs] - line.first_anchor[line.run_evidence.searchsorted(sources)]
    counts = line.anchor_counts[runs].tolist()
    for run, source, start, count in zip(
        runs, sources.tolist(), starts.tolist(), counts, strict=True
    ):
        if source not in anchors:
            own = line.evidence[source].runs.anchors
            anchors[source] = own if len(own.frames) == 1 else _in_frame(own, line.frame)
        rows = anchors[source]
        yield run, rows if count == len(rows) else rows.take(slice(start, start + count))


def _source_rows(
    reader: TrackReader, line: Timeline, runs: list[int]
) -> Iterator[tuple[int, Rows]]:
    """A run's exact rows include those that became strays."""
    runs = [run for run in runs if line.flags[run] != STRAY]
    used = {source: line.evidence[source] for source in set(line.run_evidence[runs].tolist())}
    segments = [item.segment for item in used.values() if item.segment]
    proven = {segment.receipt: rows for segment, rows in reader.source(segments)}
    exact = {}
    for source, item in used.items():
        rows = _in_frame(
            proven[item.segment.receipt] if item.segment else item.runs.anchors, line.frame
        )
        exact[source] = rows.take(np.argsort(rows.t_ns, kind="stable"))
    for run in runs:
        whole = exact[int(line.run_evidence[run])]
        yield run, _clipped(whole, line.first_ns[run], line.last_ns[run], around=False)


def _in_frame(rows: Rows, frame: str) -> Rows:
    if not (mine := rows.frame == rows.frames.index(frame)).all():
        rows = rows.take(mine)
    return replace(rows, frame=np.zeros(len(rows), np.int32), frames=(frame,))


def _clipped(rows: Rows, from_ns: int, to_ns: int, around: bool) -> Rows:
    if around:
        start = max(0, int(np.searchsorted(rows.t_ns, from_ns, "right")) - 1)
        return rows.take(slice(start, np.searchsorted(rows.t_ns, to_ns) + 1))
    start = int(np.searchsorted(rows.t_ns, from_ns))
    return rows.take(slice(start, np.searchsorted(rows.t_ns, to_ns, "right")))

"""Encounters between tracks, and the times when one can't be ruled out."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from pipeline.events import limits
from pipeline.events.errors import InputError, LimitError, NotFoundError
from pipeline.events.names import first_few
from pipeline.events.notices import warn_caller
from pipeline.events.rows import Floats, Ints
from pipeline.events.times import SECOND_NS
from pipeline.queries.edges import (
    PIECE_NS,
    Part,
    common_frames,
    from_source,
    observed_periods,
    placements_by_frame,
    read_parts,
)
from pipeline.queries.gaps import Gap
from pipeline.queries.placed import names_of, placements_of
from pipeline.queries.scope import ALL_TIME, Period, Scope, Tracks
from pipeline.tracks.edges import concatenated, shared, steady_speeds, touches, union
from pipeline.tracks.encounters import Approaches, Encounter, Lines, approaches, joined, merged
from pipeline.tracks.runs import starts_of
from pipeline.tracks.timeline import Evidence, Receipt
from pipeline.tracks.transforms import Placement
from pipeline.views.tracks.reader import TrackReader
from pipeline.views.tracks.state import state_at

ENCOUNTERS = 1_000_000
_PIECE_EDGES = 500_000
_LISTED = 3


class _Sides(NamedTuple):
    """The two sets of tracks. `frames` has each one's placements, by the frame that they reach."""

    reader: TrackReader
    first: set[str]
    second: set[str]
    frames: dict[str, dict[str, list[Placement]]]
    links: dict[str, set[str]]


def find_encounters(
    scope: Scope,
    track: Tracks,
    other: Tracks,
    within_m: float,
    period: Period,
    frame: str | None = None,
    exact: bool = False,
    limit: int | None = None,
) -> list[Encounter]:
    """The encounters in the order in which they start, or the first `limit` of them."""
    if not 0 <= within_m <= limits.COORDINATE_M:
        raise InputError(
            f"The distance must be 0 or more metres, and at most {limits.COORDINATE_M:,.0f}."
        )
    if limit is not None and limit < 1:
        raise InputError("The limit must be 1 or more.")
    sides = _sides(scope, track, other, frame)
    _warn_of_strangers(sides, frame)
    for name in sides.frames:
        sides.reader.require_whole(name, *period)  # a damaged record may be all of a silence
    found: list[Encounter] = []
    going_on: dict[tuple[str, str], int] = {}
    for (from_ns, to_ns), piece in _pieces(sides, within_m, period, exact):
        before, going_on = going_on, {}
        for each in piece:
            pair = each.track, each.other
            if each.earliest_ns == from_ns and pair in before:
                found[place := before[pair]] = joined(found[before[pair]], each)
            elif (place := len(found)) == limit:
                continue
            else:
                found.append(each)
            if each.latest_ns == to_ns:
                going_on[pair] = place
        _check_count(len(found))
        if len(found) == limit and not going_on:
            break
    return _with_states(sides.reader, found)


def find_unobserved_between(
    scope: Scope, track: Tracks, other: Tracks, period: Period, frame: str | None = None
) -> list[Gap]:
    """For each track, when it had no line in any frame that it shares with the other side."""
    sides, found = _sides(scope, track, other, frame), list[Gap]()
    reached: tuple[dict[str, set[str]], ...] = defaultdict(set), defaultdict(set)
    for tracks, by_frame in zip((sides.first, sides.second), reached, strict=True):
        for name in tracks:
            for into in sides.frames[name]:
                by_frame[into].add(name)
    for name, frames in sides.frames.items():
        sides.reader.require_whole(name, *period)
        across = [reached[1]] * (name in sides.first) + [reached[0]] * (name in sides.second)
        theirs = {into for side in across for into, who in side.items() if who != {name}}
        usable = [each for into in frames if into in theirs for each in frames[into]]
        if asked := frame or min(theirs, default=None):
            found += _silences(sides.reader, name, usable, asked, period)
    return found


def _sides(scope: Scope, track: Tracks, other: Tracks, frame: str | None) -> _Sides:
    first, second = ({*scope.many(tracks)[1]} for tracks in (track, other))
    if len(first | second) == 1 and first == second:
        warn_caller(f"Only {min(first)!r} was chosen, and no track meets itself.", stacklevel=4)
    names = sorted(first | second)
    reader = scope.many(names)[0]
    if frame:
        placed = {name: placements_of(reader, name, frame) for name in names}
        frames = {name: {frame: found} if found else {} for name, found in placed.items()}
    else:
        common = common_frames(reader, names)
        frames = {name: placements_by_frame(reader, name, common) for name in names}
    if frame and names and not any(frames.values()):
        raise NotFoundError(
            f"None of these tracks reaches the frame {frame!r}. `trackseal tracks` lists theirs."
        )
    links = defaultdict(set)
    for link, members in scope.links().items():
        for member in members:
            links[member].add(link)
    return _Sides(reader, first, second, frames, links)


def _warn_of_strangers(sides: _Sides, frame: str | None) -> None:
    """Name the tracks that could never meet, so that their absence doesn't read as an all-clear."""

    def by_frames(tracks: set[str]) -> dict[tuple[str, ...], list[str]]:
        groups = defaultdict(list)
        for name in sorted(tracks):
            groups[tuple(sides.frames[name])].append(name)
        return groups

    listed = partial(first_few, most=_LISTED)
    remedy = "`trackseal frames add` joins two frames."
    if frame:
        if left := [name for name, frames in sides.frames.items() if not frames]:
            cause = f"no transform brings them into the frame {frame!r}"
            warn_caller(f"Not checked, since {cause}: {listed(left)}. {remedy}", stacklevel=4)
        return
    apart: dict[frozenset[tuple[str, ...]], str] = {}
    for (ours, first), (theirs, second) in product(
        by_frames(sides.first).items(), by_frames(sides.second).items()
    ):
        if ours and theirs and set(ours).isdisjoint(theirs):
            text = f"{listed(first)} in {listed(ours)} with {listed(second)} in {listed(theirs)}"
            apart.setdefault(frozenset((ours, theirs)), text)
    if apart:
        pairs = listed(apart.values(), joint="; ")
        warn_caller(f"Not compared, since they share no frame: {pairs}. {remedy}", stacklevel=4)


def _pieces(
    sides: _Sides, within_m: float, period: Period, exact: bool
) -> Iterator[tuple[Period, list[Encounter]]]:
    """Neighbouring pieces share an instant. Each is as long as its edges allow."""
    due = {(name, into): period[0] for name, frames in sides.frames.items() for into in frames}
    from_ns, length_ns = period[0], PIECE_NS // 6
    while due and from_ns <= period[1]:
        piece = from_ns, min(from_ns + length_ns, period[1])
        room = _Room(_PIECE_EDGES if length_ns > SECOND_NS else math.inf)
        try:
            parts, following = _read(sides, due, piece, room)
            comparison = _Comparison(sides, parts, within_m)
            if exact:
                comparison = _Comparison(sides, comparison.exact_parts(room), within_m)
        except _FullError:
            length_ns //= 2
            continue
        yield piece, comparison.encounters()
        if piece[1] == period[1]:
            return
        due = {key: t_ns for key, t_ns in (due | following).items() if t_ns is not None}
        from_ns = min(due.values(), default=from_ns)
        if parts and 3 * room.used < _PIECE_EDGES:
            length_ns = min(2 * length_ns, PIECE_NS)


class _FullError(Exception):
    """A piece holds too many edges."""


class _Room:
    def __init__(self, most: float) -> None:
        self._most, self.used = most, 0

    def take(self, part: Part) -> Part:
        self.used += len(part.edges.t_ns)
        if self.used > self._most:
            raise _FullError
        return part


def _read(
    sides: _Sides, due: dict[tuple[str, str], int], piece: Period, room: _Room
) -> tuple[list[Part], dict[tuple[str, str], int | None]]:
    parts: list[Part] = []
    following = {}
    for (name, into), t_ns in due.items():
        if t_ns <= piece[1]:
            placements = sides.frames[name][into]
            own, following[name, into] = read_parts(sides.reader, name, placements, piece)
            parts += map(room.take, own)
    return parts, following


class _Comparison:
    """The parts of one piece in their common frames, and where they approach each other."""

    def __init__(self, sides: _Sides, parts: list[Part], within_m: float) -> None:
        self._sides = sides
        placed = [(part, part.edges.inside(part.periods).placed(part.placement)) for part in parts]
        for part, table in placed:
            if np.isnan(table.xy).any():
                raise InputError(
                    f"The track {part.track!r} lies beyond the reach of {part.placement.into}. "
                    "Leave it out, or choose another frame with --frame."
                )
        self._parts = parts
        self._found: Approaches | None = None
        if len(parts) < 2:
            return
        firsts = starts_of(np.array([len(part.evidence) for part in parts]))
        self._edges = concatenated(
            [t._replace(sources=t.sources + n) for (_, t), n in zip(placed, firsts, strict=True)]
        )
        self._line_of = np.repeat(np.arange(len(parts)), [len(table.t_ns) for _, table in placed])
        self._lines = Lines(
            _numbered([part.track for part in parts]),
            _numbered([part.placement.frame for part in parts]),
            _numbered([part.placement.into for part in parts]),
            np.array([part.placement.error_m for part in parts]),
            np.array([part.track in sides.first for part in parts]),
            np.array([part.track in sides.second for part in parts]),
        )
        self._evidence = self._sort_evidence()
        batches: list[Approaches] = []
        for batch in approaches(self._edges, self._line_of, self._lines, within_m):
            batches.append(batch)
            if sum(len(each.pair) for each in batches) > 2 * ENCOUNTERS:
                batches = [merged(batches)]
                _check_count(len(batches[0].pair))
        self._found = merged(batches) if batches else None

    def exact_parts(self, room: _Room) -> list[Part]:
        """Only the times in which a track may have met another are read from the source."""
        if (found := self._found) is None:
            return []
        tracks, parts = self._lines.track[self._line_of[found.edges]], []
        for part, track in zip(self._parts, self._lines.track.tolist(), strict=True):
            mine = (tracks == track).any(axis=1)
            near = union(found.earliest_ns[mine], found.latest_ns[mine])
            if len(periods := shared(near, part.periods)):
                edges = part.edges.take(touches(periods, *part.edges.t_ns.T))
                part = part._replace(periods=periods, edges=edges)
                parts.append(room.take(from_source(self._sides.reader, part, edges.error_m > 0)))
        return parts

    def encounters(self) -> list[Encounter]:
        if (found := self._found) is None:
            return []
        order = np.lexsort((found.pair, found.earliest_ns))
        found = Approaches._make(column[order] for column in found)
        edges, parts, links = self._edges, self._parts, self._sides.links

        @cache
        def proof(*ends: int) -> tuple[tuple[Receipt, ...], bool]:
            cited = self._evidence[ends[0] : ends[2] + 1] + self._evidence[ends[1] : ends[3] + 1]
            receipts = {item.receipt.id: item.receipt for item in cited if item.receipt}
            return tuple(receipts.values()), not all(item.receipt for item in cited)

        @cache
        def pair(*lines: int) -> tuple[tuple[str, str, str], tuple[tuple[str, ...]]] | None:
            one, other = (parts[line] for line in lines)
            if links[one.track] & links[other.track]:
                return None
            names = one.track, other.track, one.placement.into
            return names, (names_of([one.placement, other.placement]),)

        speeds = self._speeds(found).T
        columns = [
            found.earliest_ns,
            found.latest_ns,
            found.closest_ns,
            found.distance_m,
            found.distance_m - found.least_m,
            found.certain,
            *edges.at(found.edges[:, 0], found.closest_ns).T,
            *edges.at(found.edges[:, 1], found.closest_ns).T,
            *np.where(np.isnan(speeds), np.array(None), speeds),
        ]
        rows: Iterator[tuple[Any, Any, Any]] = zip(
            map(pair, *self._line_of[found.edges].T.tolist()),
            zip(*(column.tolist() for column in columns), strict=True),
            map(proof, *found.first_source.T.tolist(), *found.last_source.T.tolist()),
            strict=True,
        )
        # By position, since there may be a million: the columns are in the order of the fields.
        return [
            Encounter(*(who[0] + values + who[1] + cited)) for who, values, cited in rows if who
        ]

    def _speeds(self, found: Approaches) -> Floats:
        """Both tracks' speeds at each closest approach."""
        speeds, lines = self._edges.speed_m_per_s[found.edges], self._line_of[found.edges]
        for line in np.unique(lines).tolist():
            mine = np.nonzero(lines == line)
            t_ns = found.closest_ns[mine[0]]
            speeds[mine] = steady_speeds(self._parts[line].line, t_ns, speeds[mine])
        return speeds

    def _sort_evidence(self) -> list[Evidence]:
        """By track and time, so that an encounter cites a range of it."""
        evidence = [item for part in self._parts for item in part.evidence]
        tracks = np.repeat(self._lines.track, [len(part.evidence) for part in self._parts])
        first_ns = np.full(len(evidence), ALL_TIME[1])
        np.minimum.at(first_ns, self._edges.sources.ravel(), self._edges.t_ns.ravel())
        order = np.lexsort((first_ns, tracks))
        self._edges = self._edges._replace(sources=np.argsort(order)[self._edges.sources])
        return [evidence[place] for place in order.tolist()]


def _numbered(names: Sequence[str]) -> Ints:
    numbers = {name: number for number, name in enumerate(sorted(set(names)))}
    return np.array([numbers[name] for name in names])


def _check_count(count: int) -> None:
    if count > ENCOUNTERS:
        raise LimitError(
            f"That is over {ENCOUNTERS:,} encounters. Choose a shorter period, a smaller distance "
            "or fewer tracks."
        )


def _with_states(reader: TrackReader, found: list[Encounter]) -> list[Encounter]:
    has_state = cache(reader.has_state)
    for place, each in enumerate(found):
        if has_state(each.track) or has_state(each.other):
            one, other = (state_at(reader, t, each.closest_ns) for t in (each.track, each.other))
            receipts = {r.id: r for r in (*each.receipts, *one.receipts, *other.receipts)}
            found[place] = replace(
                each,
                state=one.values,
                other_state=other.values,
                receipts=tuple(receipts.values()),
                provisional=each.provisional or one.provisional or other.provisional,
            )
    return found


def _silences(
    reader: TrackReader, track: str, usable: list[Placement], asked: str, period: Period
) -> Iterator[Gap]:
    seen = {frame: observed_periods(reader, track, frame, period) for frame in reader.frames(track)}
    own = [seen[each.frame] for each in usable]
    firsts, lasts = union(*np.concatenate([np.empty((0, 2), np.int64), *own]).T).T.tolist()
    for start, stop in zip([None, *lasts], [*firsts, None], strict=True):
        low, high = ALL_TIME[0] if start is None else start, ALL_TIME[1] if stop is None else stop
        if (start is None or low < period[1]) and (stop is None or high > period[0]):
            during = [f for f in seen if touches(seen[f], np.array(low + 1), np.array(high - 1))]
            border = np.array(high if start is None else low)
            beside = (each.into for each in usable if touches(seen[each.frame], border, border))
            yield Gap(track, next(beside, asked), start, stop, tuple(during), names_of(usable))

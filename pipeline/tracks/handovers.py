"""Where one track may have gone on under another's name.

A candidate is a stretch of one track that ends, and a stretch of another that starts soon after
and nearby, where the two tracks are never present at once. Starts are kept in a grid by place and
in order of time, so each end looks at a bounded number of them.
"""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from pipeline.events.rows import Ints
from pipeline.tracks.runs import STRAY
from pipeline.tracks.timeline import Receipt, Timeline
from pipeline.tracks.visits import merge_periods

# An end looks at this many starts in each cell. In a denser crowd its pairs are ambiguous.
_STARTS_IN_A_CELL = 8

Presence = tuple[Ints, Ints]  # the firsts and lasts of periods that are sorted and apart


class Fix(NamedTuple):
    t_ns: int
    xyz: tuple[float, float, float]
    receipt: Receipt | None


class Sighting(NamedTuple):
    """A stretch's first and last observation."""

    track: str
    frame: str
    first: Fix
    last: Fix


class Handover(NamedTuple):
    """`rivals` are the tracks that fit either side too, which may include one of the pair."""

    before: Sighting
    after: Sighting
    ambiguous: bool
    rivals: tuple[str, ...]


def sightings(track: str, line: Timeline) -> Iterator[Sighting]:
    runs = np.flatnonzero(line.flags != STRAY)
    opening = dict(zip(line.first_ns[runs].tolist(), runs.tolist(), strict=True))
    closing = dict(zip(line.last_ns[runs].tolist(), runs.tolist(), strict=True))

    def fix(run: int, anchors: Ints) -> Fix:
        x, y, z = line.xyz[anchors[run]].tolist()
        receipt = line.evidence[line.run_evidence[run]].receipt
        return Fix(int(line.t_ns[anchors[run]]), (x, y, z), receipt)

    for first_ns, last_ns in zip(*(times.tolist() for times in line.stretches), strict=True):
        first, last = opening[first_ns], closing[last_ns]
        yield Sighting(
            track, line.frame, fix(first, line.first_anchor), fix(last, line.last_anchor)
        )


def presence(seen: Sequence[Sighting]) -> Presence:
    periods = sorted((each.first.t_ns, each.last.t_ns) for each in seen)
    return merge_periods(*np.array(periods, np.int64).reshape(-1, 2).T)[1:]


def at_once(one: Presence, other: Presence) -> bool:
    (firsts, lasts), (other_firsts, other_lasts) = sorted((one, other), key=lambda p: len(p[0]))
    place = np.searchsorted(other_firsts, lasts, "right") - 1
    return bool(((place >= 0) & (other_lasts[place] >= firsts)).any())


def handovers(
    seen: Sequence[Sighting], within_m: float, gap_ns: int, identity: Callable[[str], str]
) -> list[Handover]:
    """The candidates between different identities. Tracks that are linked already share one."""
    by_identity = defaultdict(list)
    for each in seen:
        by_identity[identity(each.track)].append(each)
    present = {name: presence(own) for name, own in by_identity.items()}

    @cache
    def may_be_one(one: str, other: str) -> bool:
        return one == other or not at_once(present[one], present[other])

    following: dict[int, set[int]] = defaultdict(set)
    crowded = set()
    for end, near, more in _near(seen, within_m, gap_ns):
        own = identity(seen[end].track)
        following[end] = {s for s in near if may_be_one(own, identity(seen[s].track))}
        crowded |= {end} if more else set()
    # Where a short stretch leads on to a later one, the step over it is no second choice.
    direct = {
        end: starts.difference(*(following[start] for start in starts))
        for end, starts in list(following.items())
    }
    leading = defaultdict(list)
    for end, starts in direct.items():
        for start in starts:
            leading[start].append(end)
    found = []
    for end, starts in direct.items():
        for start in starts:
            if identity(seen[end].track) != identity(seen[start].track):
                others = {*starts, *leading[start][: _STARTS_IN_A_CELL + 1]} - {end, start}
                rivals = tuple(sorted({seen[other].track for other in others}))
                found.append(
                    Handover(seen[end], seen[start], bool(rivals) or end in crowded, rivals)
                )
    return found


def _near(
    seen: Sequence[Sighting], within_m: float, gap_ns: int
) -> Iterator[tuple[int, list[int], bool]]:
    """For each sighting, those that start soon after and near its end, and whether more may."""

    def cell(fix: Fix) -> tuple[int, int]:
        return math.floor(fix.xyz[0] / within_m), math.floor(fix.xyz[1] / within_m)

    def start_ns(index: int) -> int:
        return seen[index].first.t_ns

    grid: dict[tuple[str, int, int], list[int]] = defaultdict(list)
    for index in sorted(range(len(seen)), key=start_ns):
        grid[seen[index].frame, *cell(seen[index].first)].append(index)
    for end, (_, frame, _, last) in enumerate(seen):
        (x, y), starts, more = cell(last), [], False
        for dx, dy in product((-1, 0, 1), repeat=2):
            if there := grid.get((frame, x + dx, y + dy)):
                low = bisect_right(there, last.t_ns, key=start_ns)
                high = bisect_right(there, last.t_ns + gap_ns, low, key=start_ns)
                starts += there[low : min(high, low + _STARTS_IN_A_CELL)]
                more |= high - low > _STARTS_IN_A_CELL
        yield end, [s for s in starts if math.dist(last.xyz, seen[s].first.xyz) <= within_m], more

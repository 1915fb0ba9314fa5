"""Making and undoing links. Both hold the upkeep lock, so they wait for each other and `forget`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise

import numpy as np

from pipeline.events import annotations
from pipeline.events.annotations import Member
from pipeline.events.errors import InputError, LimitError, NotFoundError, StaleError
from pipeline.events.names import has_wildcard, name_fault
from pipeline.events.notices import warn_caller
from pipeline.events.times import SECOND_NS, format_time
from pipeline.queries.links import Link, sightings_of
from pipeline.queries.scope import ALL_TIME, Period, Scope, listed_names
from pipeline.queries.zones import append_annotations
from pipeline.tracks.handovers import Presence, presence
from pipeline.upkeep.backend import UPKEEP_LOCK, Backend
from pipeline.upkeep.removal import remove_members
from pipeline.views.search.links import find_links

# Raises unless the caller may change a link that has these names, its own among them.
Permit = Callable[[Iterable[str]], None]
_LONG_ABSENCE_NS = 300 * SECOND_NS


def _permit_any(_: Iterable[str]) -> None:
    """The store's owner may change any link."""


def link(
    backend: Backend,
    scope: Scope,
    tracks: str | Sequence[str],
    name: str,
    period: Period,
    permit: Permit = _permit_any,
) -> Link:
    """Add the tracks to the link, which is made if it is new."""
    if fault := name_fault(name) or (has_wildcard(name) and "holds *, ? or [, as patterns do"):
        raise InputError(f"The link's name {fault}. Choose another.")
    permit([name])
    stored = name if name in scope.links() else scope.privacy.stored_name(name)
    permit([stored])
    present = _chosen(scope, _given(tracks), period)
    with backend.log.lock(UPKEEP_LOCK):
        backend.tracks.sync_annotations()
        reader = backend.tracks.reader(strict=False)
        links = find_links(reader.database, lambda _: True)
        members = links.get(stored, [])
        if not members and (reader.has(name) or reader.has(stored)):
            raise InputError(f"A track has the name {name!r}. Give the link another.")
        added = sorted(present.keys() - {*members, stored})
        permit([*members, *added])
        if gone := [track for track in added if not reader.has(track)]:
            raise StaleError(f"The track {gone[0]!r} was just erased. Nothing was linked.")
        _require_free(scope, links, added)
        _require_room(len(members) + len(added), sum(map(len, links.values())) + len(added))
        append_annotations(backend.log, [Member(track=track, link=stored) for track in added])
    reader, names = scope.members(stored)
    for member in set(names) - present.keys():
        present[member] = presence(sightings_of(reader, member, ALL_TIME))
    _warn_of_doubts(present, added)
    return Link(stored, scope.links()[stored])


def unlink(
    backend: Backend, scope: Scope, tracks: str | Sequence[str], permit: Permit = _permit_any
) -> list[Link]:
    """Undo whole links, or take members out of theirs. Return what was taken out of each."""
    with backend.log.lock(UPKEEP_LOCK):
        links = scope.links()
        link_of = {track: name for name, members in links.items() for track in members}
        leaving: set[str] = set()
        for wanted in _given(tracks):
            names = (
                scope.many(wanted)[1] if scope.is_pattern(wanted) else scope.stored_names(wanted)
            )
            if not (linked := link_of.keys() & names):
                raise NotFoundError(
                    f"{wanted!r} names no link, and no member of one. `trackseal link` lists them."
                )
            leaving |= linked
        changed = sorted({link_of[track] for track in leaving})
        permit([*changed, *(track for name in changed for track in links[name])])
        remove_members(backend, leaving)
    return [Link(name, tuple(t for t in links[name] if t in leaving)) for name in changed]


def _given(tracks: str | Sequence[str]) -> Sequence[str]:
    if not tracks:
        raise InputError("Name some tracks, or a pattern such as 'ruview/*'.")
    return [tracks] if isinstance(tracks, str) else tracks


def _chosen(scope: Scope, tracks: Sequence[str], period: Period) -> dict[str, Presence]:
    """The tracks that match and were seen in the period, each with when it was present."""
    reader, names = scope.many(tracks)
    if period != ALL_TIME and not (names := [n for n in names if sightings_of(reader, n, period)]):
        raise NotFoundError("None of these tracks was seen in the period. Nothing was linked.")
    _require_room(len(names), len(names))
    present = {name: presence(sightings_of(reader, name, ALL_TIME)) for name in names}
    beyond = [
        name
        for name, (firsts, lasts) in present.items()
        if (firsts < period[0]).any() or (lasts > period[1]).any()
    ]
    if beyond:
        raise InputError(
            f"A link takes whole tracks, and these were also seen outside the period, perhaps as "
            f"someone else: {listed_names(beyond)}. Widen the period, or leave them out."
        )
    return present


def _require_free(scope: Scope, links: Mapping[str, list[str]], added: Sequence[str]) -> None:
    link_of = {track: name for name, members in links.items() for track in (name, *members)}
    for track in (track for track in added if track in link_of):
        other = f"the link {link_of[track]!r}" if scope.covers(link_of[track]) else "another link"
        raise InputError(
            f"The track {track!r} is in {other}, and can be in only one. Take it out first, with "
            "`trackseal link --undo`."
        )


def _require_room(members: int, in_all: int) -> None:
    if members > annotations.LINK_MEMBERS:
        raise LimitError(
            f"A link holds at most {annotations.LINK_MEMBERS:,} tracks, and this would have "
            f"{members:,}. Narrow the pattern, or give --from and --to."
        )
    if in_all > annotations.LINKED_TRACKS:
        raise LimitError(
            f"A store's links hold at most {annotations.LINKED_TRACKS:,} tracks. Undo some."
        )


def _warn_of_doubts(present: Mapping[str, Presence], added: Sequence[str]) -> None:
    """The signs that the members are not one and the same."""
    periods = sorted(
        (first_ns, last_ns, name)
        for name, (firsts, lasts) in present.items()
        for first_ns, last_ns in zip(firsts.tolist(), lasts.tolist(), strict=True)
    )
    for (_, last_ns, one), (first_ns, _, other) in pairwise(periods):
        if first_ns <= last_ns:
            warn_caller(
                f"{one!r} and {other!r} were both present at {format_time(first_ns)}, so they may "
                "not be one and the same. `trackseal link --undo` takes either out.",
                stacklevel=5,
            )
            break

    def came_back(name: str) -> bool:
        firsts, lasts = present[name]
        return bool(np.any(firsts[1:] - lasts[:-1] > _LONG_ABSENCE_NS))

    if absent := list(filter(came_back, added)):
        warn_caller(
            f"These came back after over {_LONG_ABSENCE_NS // SECOND_NS // 60} minutes: "
            f"{listed_names(absent)}. If the source gave their ids to others meanwhile, the "
            "link holds those too.",
            stacklevel=5,
        )

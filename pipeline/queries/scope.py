"""Which tracks a caller may see. A hidden track looks exactly like one that doesn't exist.

Names are resolved here: a track's own, a pseudonym's real id, a label, a pattern and a link's.
A link is seen only by a caller that covers its name, and that caller sees all its members.
"""

import difflib
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np

from pipeline.events import limits
from pipeline.events.errors import InputError, NotFoundError, VerificationError
from pipeline.events.names import first_few, has_wildcard, matches, name_fault
from pipeline.events.notices import warn_caller
from pipeline.events.times import (
    SECOND_NS,
    Time,
    asked_ns,
    end_of_day_ns,
    format_time,
    is_bare_date,
    to_ns,
)
from pipeline.events.topics import partition_of
from pipeline.ingest.privacy import Privacy
from pipeline.views.search.links import find_links, members_of
from pipeline.views.tracks.damage import REMEDY
from pipeline.views.tracks.reader import TrackReader
from pipeline.views.tracks.summaries import labelled
from pipeline.views.tracks.view import TrackView

Tracks = str | Sequence[str] | None
Period = tuple[int, int]
ALL_TIME: Period = -limits.TIME_NS, limits.TIME_NS
# The years 2001 to 2115, counted in units that are mistaken for nanoseconds.
_OTHER_UNITS = {
    "seconds": range(10**9, limits.TIME_NS // 10**9),
    "milliseconds": range(10**12, limits.TIME_NS // 10**6),
    "microseconds": range(10**15, limits.TIME_NS // 10**3),
}
_LISTED = 20
_YEAR_NS = 365 * 86_400 * SECOND_NS
# Each question reads the links afresh. A stream of alerts follows them within this time.
_LINKS_FRESH_S = 1.0


class Named(NamedTuple):
    """What one name stands for: a track, or the members of `link`."""

    reader: TrackReader
    tracks: list[str]
    link: str | None


@dataclass
class _SeenThroughLinks:
    tracks: frozenset[str] = frozenset()
    until_s: float = 0.0


@dataclass(frozen=True)
class Scope:
    """`patterns` is None for the store's owner, who sees all and may ask by real ids."""

    view: TrackView
    privacy: Privacy
    patterns: tuple[str, ...] | None = None
    _linked: _SeenThroughLinks = field(
        default_factory=_SeenThroughLinks, init=False, repr=False, compare=False
    )

    def covers(self, name: str) -> bool:
        """Whether the caller's own patterns match the name of a track or link."""
        return self.patterns is None or matches(name, self.patterns)

    def visible(self, track: str) -> bool:
        if self.covers(track):
            return True
        if time.monotonic() >= self._linked.until_s:
            self.links()
        return track in self._linked.tracks

    @property
    def sees_all(self) -> bool:
        return self.patterns is None or "*" in self.patterns

    def partitions(self, reader: TrackReader) -> set[int]:
        """Those that hold a visible track."""
        names = filter(self.visible, reader.names())
        return {partition_of(name, reader.log.partitions) for name in names}

    def links(self) -> dict[str, tuple[str, ...]]:
        """The links that the caller may see, with their members, all in order of name."""
        until_s = time.monotonic() + _LINKS_FRESH_S
        self.view.sync_annotations()
        found = find_links(self.view.database, self.covers)
        self._linked.tracks = frozenset(track for own in found.values() for track in own)
        self._linked.until_s = until_s
        return {name: tuple(members) for name, members in found.items()}

    def named(self, track: str, *, labels: bool = True) -> Named:
        """A reader of the track or link, and the names that its rows are stored under.

        With `labels`, a name that no track or link has may be the label of one.
        """
        if found := self._find(track):
            return found
        for name in self._labelled(track) if labels else ():
            if found := self._find(name):
                return found
        raise self._missing(track)

    def members(self, track: str, *, labels: bool = True) -> tuple[TrackReader, list[str]]:
        return self.named(track, labels=labels)[:2]

    def many(self, tracks: Tracks, *, strict: bool = True) -> tuple[TrackReader, list[str]]:
        """As `members`, for names or patterns. None stands for all tracks.

        When `strict`, it raises if damage may hide a whole track that was asked for.
        """
        if isinstance(tracks, str) and (found := self._find(tracks, strict=strict)):
            return found.reader, found.tracks
        links = {} if tracks is None and self.sees_all else self.links()
        reader = self.view.reader(strict=False)
        names = list(filter(self.visible, reader.names()))
        if strict and reader.holes:
            exact = tracks is not None and not isinstance(tracks, str) and {*tracks} <= {*names}
            self.view.reader(tracks if exact and links.keys().isdisjoint(tracks or ()) else None)
        if tracks is None:
            return reader, names
        known, chosen = set(names), set()
        for wanted in [tracks] if isinstance(tracks, str) else tracks:
            matching = self._matching(wanted, known, links)
            if not links.keys().isdisjoint(matching):
                self._require_links()
            stored = known.intersection(t for n in matching for t in (n, *links.get(n, ())))
            if not stored:
                raise self._missing(wanted)
            chosen |= stored
        return reader, sorted(chosen)

    def grouped(self, tracks: Tracks, names: Sequence[str]) -> dict[str, list[str]]:
        """The `names` that `many(tracks)` gave, each under its link's name or else its own.

        A member that was asked for only by its own name, or a pattern of that, stays apart.
        """
        links = self.links()
        if links and tracks is not None:
            known, given = set(names), [tracks] if isinstance(tracks, str) else tracks
            asked = {name for wanted in given for name in self._matching(wanted, known, links)}
            links = {name: members for name, members in links.items() if name in asked}
        link_of = {track: name for name, members in links.items() for track in members}
        groups: dict[str, list[str]] = {}
        for name in names:
            groups.setdefault(link_of.get(name, name), []).append(name)
        return dict(sorted(groups.items()))

    def is_pattern(self, track: str) -> bool:
        """A track's own name is no pattern, whatever characters it holds."""
        return not name_fault(track) and has_wildcard(track) and not self._find(track, strict=False)

    def stored_names(self, track: str) -> list[str]:
        """The names that the log has or would have for the track or link, even with no rows."""
        found = self._find(track, strict=False)
        if found and not found.link:
            return found.tracks
        for name in self._aliases(track):
            if members := self._members(name):
                return [*members, name]
        if not self.visible(name := self._aliases(track)[-1]):
            raise self._missing(track)
        return [name]

    def names_to_watch(self, track: str) -> list[str]:
        """As `stored_names`, with labels too. A pattern stays, with the members of its links."""
        if has_wildcard(track):
            links = (own for name, own in self.links().items() if fnmatchcase(name, track))
            return [track, *(name for own in links for name in own if not fnmatchcase(name, track))]
        if not self._find(track, strict=False) and (names := self._labelled(track)):
            return self.stored_names(names[0])
        return self.stored_names(track)

    def check_units(self, tracks: Tracks, times: Iterable[Time | None]) -> None:
        """Refuse an int that is plainly not nanoseconds.

        Simulated clocks do start in 1970, so it only warns if some of the tracks have one.
        """
        whole = (int(t) for t in times if isinstance(t, int | np.integer))
        doubts = ((t, unit) for t in whole for unit, years in _OTHER_UNITS.items() if t in years)
        if (doubt := next(doubts, None)) is None:
            return
        (t_ns, unit), (reader, names) = doubt, self.many(tracks)
        lines = (reader.timeline(n, f, t_ns, t_ns) for n in names for f in reader.frames(n))
        simulated = {bool((line.first_ns < _YEAR_NS).any()) for line in lines}
        cause = f"An int is nanoseconds, so the time {t_ns} is in 1970, long before"
        remedy = f"It looks like {unit}: give nanoseconds, or seconds as a float."
        if names and True not in simulated:
            raise InputError(f"{cause} any observation. {remedy}")
        if False in simulated:
            warn_caller(
                f"{cause} all but the tracks with a simulated clock. {remedy}", stacklevel=3
            )

    def _find(self, track: str, *, strict: bool = True) -> Named | None:
        self._linked.until_s = 0.0
        for name in self._aliases(track):
            # Rows that come later under a link's own name are the link's too, so none is hidden.
            names = sorted({name, *(members := self._members(name))})
            # Read first, so that a hidden track takes as long, and fails as, a missing one.
            reader = self.view.reader(names, strict=strict)
            stored = list(filter(reader.has, names))
            if self.visible(name):
                for lacking in {*names}.difference(stored) if strict else ():
                    reader.require_whole(lacking, *ALL_TIME)
                if stored:
                    return Named(reader, stored, name if members else None)
        return None

    def _members(self, link: str) -> list[str]:
        self.view.sync_annotations()
        if members := members_of(self.view.database, link) if self.covers(link) else []:
            self._require_links()
        return members

    def _require_links(self) -> None:
        """A damaged annotation that may have been a zone may as well have been a link's member."""
        if why := self.view.doubt_of_annotations():
            raise VerificationError(f"Any link may lack a member. {why} {REMEDY}")

    def _matching(self, wanted: str, tracks: Collection[str], links: Collection[str]) -> list[str]:
        """The tracks and links that a name, a pattern or a label stands for."""
        if own := [name for name in self._aliases(wanted) if name in tracks or name in links]:
            return own[:1]
        matching = [name for name in (*tracks, *links) if fnmatchcase(name, wanted)]
        return matching or self._labelled(wanted)

    def _labelled(self, label: str) -> list[str]:
        """The one visible track that has the label, or the one link whose members do, if any."""
        self.view.sync_annotations()
        names = list(filter(self.visible, labelled(self.view.database, label)))
        if names:
            names = list(filter(self.view.reader(names, strict=False).has, names))
        if len(names) < 2:
            return names
        if links := [link for link, own in self.links().items() if {*names} <= {link, *own}]:
            return links
        raise InputError(
            f"Several tracks have the label {label!r}: {listed_names(names)}. Name one."
        )

    def _aliases(self, track: str) -> list[str]:
        if fault := name_fault(track):
            raise InputError(f"The track's name {fault}.")
        if self.patterns is not None:
            return [track]
        return list(dict.fromkeys([track, self.privacy.stored_name(track)]))

    def _missing(self, track: str) -> NotFoundError:
        names = [n for n in self.view.reader(strict=False).names() if self.visible(n)]
        close = difflib.get_close_matches(track, [*self.links(), *names][:2000], 1)
        hint = f"Did you mean {close[0]!r}?" if close else "`trackseal tracks` lists them."
        return NotFoundError(f"There is no track {track!r}. {hint}")


def listed_names(names: Sequence[str]) -> str:
    return first_few([repr(name) for name in names], _LISTED)


def period_of(start: Time | None, end: Time | None) -> Period:
    """Both ends are included, and one that is left out reaches as far as a time can.

    From a bare date to the same one is that whole day.
    """
    now_ns = time.time_ns()
    from_ns = ALL_TIME[0] if start is None else asked_ns(start, now_ns)
    until_ns = ALL_TIME[1] if end is None else asked_ns(end, now_ns)
    if end is not None and is_bare_date(end):
        if start is not None and is_bare_date(start) and from_ns == until_ns:
            return from_ns, end_of_day_ns(from_ns)
        warn_of_bare_date(end)
    if from_ns > until_ns:
        raise InputError(
            f"The period starts at {format_time(from_ns)}, "
            f"after its end at {format_time(until_ns)}."
        )
    return from_ns, until_ns


def warn_of_bare_date(end: Time | None) -> None:
    if end is not None and is_bare_date(end):
        warn_caller(
            "A period that ends with a bare date ends as that day begins. To include the day, add "
            "T23:59:59.999999999Z.",
            stacklevel=4,
        )


def period_to_erase(start: Time | None, end: Time | None) -> Period:
    """An erasure can't be undone, so it is never widened to a whole day."""
    period = period_of(start, end)
    if end is not None and is_bare_date(end) and period[1] != to_ns(end):
        raise InputError(
            f"The period's end {end!r} could be the start or the end of that day. "
            "Add a time, such as T23:59:59.999999999Z."
        )
    return period

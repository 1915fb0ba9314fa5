"""Which tracks a caller may see. A hidden track looks exactly like one that doesn't exist."""

import difflib
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from pipeline.events import limits
from pipeline.events.errors import InputError, NotFoundError
from pipeline.events.names import has_wildcard, matches, name_fault
from pipeline.events.notices import warn_caller
from pipeline.events.times import (
    SECOND_NS,
    Time,
    asked_ns,
    day_after_ns,
    format_time,
    is_bare_date,
    to_ns,
)
from pipeline.events.topics import partition_of
from pipeline.ingest.privacy import Privacy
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


@dataclass(frozen=True)
class Scope:
    """`patterns` is None for the store's owner, who sees all and may ask by real ids."""

    view: TrackView
    privacy: Privacy
    patterns: tuple[str, ...] | None = None

    def visible(self, track: str) -> bool:
        return self.patterns is None or matches(track, self.patterns)

    @property
    def sees_all(self) -> bool:
        return self.patterns is None or "*" in self.patterns

    def partitions(self, reader: TrackReader) -> set[int]:
        """Those that hold a visible track."""
        names = filter(self.visible, reader.names())
        return {partition_of(name, reader.log.partitions) for name in names}

    def one(self, track: str, *, labels: bool = True) -> tuple[TrackReader, str]:
        """A reader of the track, and the name that it is stored under.

        With `labels`, a name that no track has may be one track's label.
        """
        if found := self._find(track):
            return found
        for name in self._labelled(track) if labels else ():
            return self.view.reader([name]), name
        raise self._missing(track)

    def many(self, tracks: Tracks, *, strict: bool = True) -> tuple[TrackReader, list[str]]:
        """The same for names or patterns. None stands for all tracks.

        When `strict`, it raises if damage may hide a whole track that was asked for.
        """
        if isinstance(tracks, str) and (found := self._find(tracks, strict=strict)):
            return found[0], [found[1]]
        reader = self.view.reader(strict=False)
        names = list(filter(self.visible, reader.names()))
        if strict and reader.holes:
            exact = tracks is not None and not isinstance(tracks, str) and {*tracks} <= {*names}
            self.view.reader(tracks if exact else None)
        if tracks is None:
            return reader, names
        known, chosen = set(names), set()
        for wanted in [tracks] if isinstance(tracks, str) else tracks:
            matching = [name for name in self._aliases(wanted) if name in known][:1]
            matching = matching or [name for name in names if fnmatchcase(name, wanted)]
            if not (matching := matching or self._labelled(wanted)):
                raise self._missing(wanted)
            chosen.update(matching)
        return reader, sorted(chosen)

    def is_pattern(self, track: str) -> bool:
        """A track's own name is no pattern, whatever characters it holds."""
        return not name_fault(track) and has_wildcard(track) and not self._find(track, strict=False)

    def stored_name(self, track: str) -> str:
        """The name that the log has or would have for the track, even if it holds no rows."""
        name = found[1] if (found := self._find(track, strict=False)) else self._aliases(track)[-1]
        if not self.visible(name):
            raise self._missing(track)
        return name

    def name_to_watch(self, track: str) -> str:
        """As `stored_name`, and a label stands for its track."""
        if not self._find(track, strict=False) and (names := self._labelled(track)):
            return names[0]
        return self.stored_name(track)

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

    def _find(self, track: str, *, strict: bool = True) -> tuple[TrackReader, str] | None:
        for name in self._aliases(track):
            # Read first, so that a hidden track takes as long, and fails as, a missing one.
            reader = self.view.reader([name], strict=strict)
            if reader.has(name) and self.visible(name):
                return reader, name
            if strict and self.visible(name):
                reader.require_whole(name, *ALL_TIME)
        return None

    def _labelled(self, label: str) -> list[str]:
        """The one visible track that has the label, if any."""
        self.view.sync_annotations()
        names = list(filter(self.visible, labelled(self.view.database, label)))
        if names:
            names = list(filter(self.view.reader(names, strict=False).has, names))
        if len(names) > 1:
            more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
            listed = ", ".join(map(repr, names[:_LISTED])) + more
            raise InputError(f"Several tracks have the label {label!r}: {listed}. Name one.")
        return names

    def _aliases(self, track: str) -> list[str]:
        if fault := name_fault(track):
            raise InputError(f"The track's name {fault}.")
        if self.patterns is not None:
            return [track]
        return list(dict.fromkeys([track, self.privacy.stored_name(track)]))

    def _missing(self, track: str) -> NotFoundError:
        names = [n for n in self.view.reader(strict=False).names() if self.visible(n)]
        close = difflib.get_close_matches(track, names[:2000], 1)
        hint = f"Did you mean {close[0]!r}?" if close else "`trackseal tracks` lists them."
        return NotFoundError(f"There is no track {track!r}. {hint}")


def period_of(start: Time | None, end: Time | None) -> Period:
    """Both ends are included, and one that is left out reaches as far as a time can.

    From a bare date to the same one is that whole day.
    """
    now_ns = time.time_ns()
    from_ns = ALL_TIME[0] if start is None else asked_ns(start, now_ns)
    until_ns = ALL_TIME[1] if end is None else asked_ns(end, now_ns)
    if end is not None and is_bare_date(end):
        if start is not None and is_bare_date(start) and from_ns == until_ns:
            return from_ns, day_after_ns(from_ns)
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


def frames_of(reader: TrackReader, track: str, frame: str | None) -> list[str]:
    """The track's frames, or the one asked for."""
    frames = reader.frames(track)
    if frame is not None and frame not in frames:
        known = ", ".join(map(repr, frames[:10])) or "none"
        raise NotFoundError(f"The track {track!r} has no frame {frame!r}. Its frames: {known}.")
    return frames if frame is None else [frame]

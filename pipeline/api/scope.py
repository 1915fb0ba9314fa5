"""Which tracks a caller may see. A hidden track looks exactly like one that doesn't exist."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from pipeline.api.context import Context
from pipeline.api.pieces import period
from pipeline.events.errors import InputError, NotFoundError
from pipeline.events.names import name_fault
from pipeline.events.times import Time, format_time, to_ns
from pipeline.views.reading import Reading

Tracks = str | Sequence[str] | None


@dataclass(frozen=True)
class Scope:
    """`patterns` is None for the store's owner, who sees all and may ask by real ids."""

    context: Context
    patterns: tuple[str, ...] | None = None

    def visible(self, track: str) -> bool:
        patterns = self.patterns
        return patterns is None or any(track == p or fnmatchcase(track, p) for p in patterns)

    @property
    def sees_all(self) -> bool:
        return self.patterns is None or "*" in self.patterns

    def one(self, track: str) -> tuple[Reading, str]:
        """A reading of the track, and the name that it is stored under."""
        if found := self._find(track):
            return found
        raise self._missing(track)

    def many(self, tracks: Tracks) -> tuple[Reading, list[str]]:
        """The same for names or patterns. None stands for all tracks."""
        if isinstance(tracks, str) and (found := self._find(tracks)):
            return found[0], [found[1]]
        reading = self.context.tracks.reading()
        names = list(filter(self.visible, reading.names()))
        if tracks is None:
            return reading, names
        known, chosen = set(names), set()
        for wanted in [tracks] if isinstance(tracks, str) else tracks:
            matching = [name for name in self._aliases(wanted) if name in known][:1]
            matching = matching or [name for name in names if fnmatchcase(name, wanted)]
            if not matching:
                raise self._missing(wanted)
            chosen.update(matching)
        return reading, sorted(chosen)

    def stored_name(self, track: str) -> str:
        """The name that the log has or would have for the track, even if it holds no rows."""
        name = found[1] if (found := self._find(track)) else self._aliases(track)[-1]
        if not self.visible(name):
            raise self._missing(track)
        return name

    def _find(self, track: str) -> tuple[Reading, str] | None:
        for name in self._aliases(track):
            # Read first, so that a hidden track takes as long, and fails as, a missing one.
            reading = self.context.tracks.reading([name])
            if reading.has(name) and self.visible(name):
                return reading, name
        return None

    def _aliases(self, track: str) -> list[str]:
        if fault := name_fault(track):
            raise InputError(f"The track's name {fault}.")
        if self.patterns is not None:
            return [track]
        return list(dict.fromkeys([track, self.context.settings.privacy.stored_name(track)]))

    def _missing(self, track: str) -> NotFoundError:
        names = [n for n in self.context.tracks.reading(strict=False).names() if self.visible(n)]
        close = difflib.get_close_matches(track, names[:2000], 1)
        hint = f"Did you mean {close[0]!r}?" if close else "`trackseal tracks` lists them."
        return NotFoundError(f"There is no track {track!r}. {hint}")


def time_range(start: Time | None, end: Time | None) -> tuple[int | None, int | None]:
    from_ns, end_ns = (None if time is None else to_ns(time) for time in (start, end))
    if from_ns is not None and end_ns is not None and from_ns > end_ns:
        raise InputError(
            f"The period starts at {format_time(from_ns)}, after its end at {format_time(end_ns)}."
        )
    return from_ns, end_ns


def period_of(start: Time | None, end: Time | None) -> tuple[int, int]:
    return period(*time_range(start, end))


def frames_of(reading: Reading, track: str, frame: str | None) -> list[str]:
    """The track's frames, or the one asked for."""
    frames = reading.frames(track)
    if frame is not None and frame not in frames:
        known = ", ".join(map(repr, frames[:10])) or "none"
        raise NotFoundError(f"The track {track!r} has no frame {frame!r}. Its frames: {known}.")
    return frames if frame is None else [frame]

"""The half of a Store that only reads."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from pipeline.api import dataframes, meaning, queries
from pipeline.api.areas import Numbers, areas, default_frame, known_frames, stored_zones
from pipeline.api.paths import Stretch, stretches
from pipeline.api.pieces import pieces
from pipeline.api.scope import Scope, Tracks, frames_of, period_of, time_range
from pipeline.events.times import Time
from pipeline.tracks.answers import Answer
from pipeline.tracks.phases import Phase
from pipeline.tracks.visits import Visit
from pipeline.views.gaps import Gap, find_gaps
from pipeline.views.places import find_visits
from pipeline.views.search import Hit
from pipeline.views.summaries import TrackSummary, track_summaries

if TYPE_CHECKING:
    import pandas as pd


class Questions:
    _scope: Scope

    def tracks(self) -> list[TrackSummary]:
        view = self._scope.context.tracks
        view.sync_annotations()
        return track_summaries(view.reading(), self._scope.visible)

    def where(
        self, track: str, at: Time, *, frame: str | None = None, exact: bool = False
    ) -> Answer:
        """The position at a time, with its bound and receipts. `exact` answers from the source."""
        return queries.where(self._scope, track, [at], frame, exact)[0]

    def positions(
        self, track: str, times: Iterable[Time], *, frame: str | None = None, exact: bool = False
    ) -> "pd.DataFrame":
        """`where` for many times, a row each."""
        return dataframes.answers_to_frame(queries.where(self._scope, track, times, frame, exact))

    def snapshot(self, at: Time, *, track: Tracks = None, frame: str | None = None) -> list[Answer]:
        """`where` for every track that had been seen by then."""
        return queries.snapshot(self._scope, at, track, frame)

    def last_seen(
        self,
        track: str,
        *,
        before: Time | None = None,
        zone: str | None = None,
        frame: str | None = None,
        exact: bool = False,
    ) -> Answer:
        """The latest position up to `before`; with `zone`, the end of its last visit there."""
        return queries.last_seen(self._scope, track, before, zone, frame, exact)

    def path(
        self,
        track: str,
        *,
        start: Time | None = None,
        end: Time | None = None,
        frame: str | None = None,
    ) -> list[Stretch]:
        """The track's line in the period, broken at its gaps."""
        period = period_of(start, end)
        reading, name = self._scope.one(track)
        frames = frames_of(reading, name, frame)
        found = (item for each in frames for item in stretches(reading, name, each, *period))
        return sorted(found, key=lambda stretch: stretch.from_ns)

    def gaps(
        self,
        track: Tracks = None,
        *,
        start: Time | None = None,
        end: Time | None = None,
        frame: str | None = None,
    ) -> list[Gap]:
        """The gaps between observations that reach into the period."""
        period = period_of(start, end)
        reading, names = self._scope.many(track)
        return [
            gap
            for name in names
            for each in (reading.frames(name) if frame is None else [frame])
            for gap in find_gaps(reading, name, each, *period)
            if gap.from_ns is not None and gap.to_ns is not None
        ]

    def visits(
        self,
        zone: str | None = None,
        *,
        box: Numbers | None = None,
        near: Numbers | None = None,
        within_m: float = 0.0,
        track: Tracks = None,
        start: Time | None = None,
        end: Time | None = None,
        frame: str | None = None,
        exact: bool = False,
    ) -> list[Visit]:
        """Visits to a zone, a box (x0, y0, x1, y1) or a circle (x, y, r), or `within_m` of it.

        None that the dense data shows is missed. `exact` settles the doubtful ones from the source.
        """
        period = period_of(start, end)
        reading, names = self._scope.many(track)
        regions = areas(self._scope.context, reading, names, zone, box, near, within_m, frame)
        found = [
            visit
            for area in regions.items()
            for visit in find_visits(reading, names, *area, *period, exact)
        ]
        return sorted(found, key=lambda visit: visit.enter_ns)

    def unobserved(
        self,
        zone: str | None = None,
        *,
        track: Tracks = None,
        start: Time | None = None,
        end: Time | None = None,
        frame: str | None = None,
    ) -> list[Gap]:
        """The tracks that `visits` can't rule out: those of its frame that went unseen there.

        Unlike `gaps`, this counts the time before a track's first observation and after its last.
        """
        period = period_of(start, end)
        reading, names = self._scope.many(track)
        if zone is not None:
            frames = [area.frame for area in stored_zones(self._scope.context, zone, frame)]
        else:
            frames = [frame or default_frame(known_frames(reading, names))]
        return [g for name in names for f in frames for g in find_gaps(reading, name, f, *period)]

    def phases(
        self, track: str, *, start: Time | None = None, end: Time | None = None
    ) -> list[Phase]:
        """When the track was stationary, moving, turning or unobserved."""
        return meaning.phases(self._scope, track, period_of(start, end))

    def search(
        self,
        query: str | Sequence[float],
        *,
        track: Tracks = None,
        start: Time | None = None,
        end: Time | None = None,
        zone: str | None = None,
        limit: int = 10,
    ) -> list[Hit]:
        """Phases and annotations that match the text, best first and then latest first.

        A vector in place of text is compared with the embeddings that `annotate` was given.
        """
        return meaning.search(self._scope, query, track, period_of(start, end), zone, limit)

    def anchors(
        self,
        track: Tracks = None,
        *,
        start: Time | None = None,
        end: Time | None = None,
        frame: str | None = None,
    ) -> "pd.DataFrame":
        """The observations that compression kept."""
        chosen = self._selection(track, start, end, frame)
        return dataframes.pieces_to_frame(pieces(self._scope.context, **chosen))

    def observations(
        self,
        track: Tracks = None,
        *,
        start: Time | None = None,
        end: Time | None = None,
        frame: str | None = None,
    ) -> "pd.DataFrame":
        """The exact observations, each checked against its segment's receipt."""
        chosen = self._selection(track, start, end, frame)
        return dataframes.pieces_to_frame(pieces(self._scope.context, **chosen, source=True))

    def _names(self, track: Tracks) -> list[str]:
        return self._scope.many(track)[1]

    def _selection(
        self, track: Tracks, start: Time | None, end: Time | None, frame: str | None
    ) -> dict[str, Any]:
        from_ns, to_ns = time_range(start, end)
        return {"tracks": self._names(track), "frame": frame, "from_ns": from_ns, "to_ns": to_ns}

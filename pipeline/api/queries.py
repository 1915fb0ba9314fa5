"""`Queries`: the methods that only read, which `Store` and a token's read access share."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, BinaryIO, Unpack, overload

from pipeline.api.wiring import Wiring
from pipeline.events.times import Time
from pipeline.export.files import Exported, export
from pipeline.export.incident import AROUND_S, Incident, write_incident
from pipeline.export.report import report_format, write_report
from pipeline.keys.pem import File
from pipeline.late_imports import IMPORT_LOCK
from pipeline.log.watching import rules_end
from pipeline.queries import annotations, lines, positions, search, verification
from pipeline.queries.alerts import Alert, Feed, choose, find_alerts
from pipeline.queries.encounters import find_encounters, find_unobserved_between
from pipeline.queries.gaps import Gap, find_gaps, find_unobserved
from pipeline.queries.lines import Selection, Stretch
from pipeline.queries.links import GAP_S, WITHIN_M, Link, Suggestion, list_links, suggest
from pipeline.queries.phases import phases
from pipeline.queries.questions.question import Criteria, Pick
from pipeline.queries.report import HeatMap, TrackReport, find_heat, find_report, report_period
from pipeline.queries.rule_tests import try_rule
from pipeline.queries.rules import Definition
from pipeline.queries.scope import Period, Scope, Tracks, period_of
from pipeline.queries.search import Hits
from pipeline.queries.shapes import Numbers
from pipeline.queries.verification import Digest, ReceiptVerdict
from pipeline.queries.visits import find_visits
from pipeline.queries.zones import areas
from pipeline.tracks.answers import Answer
from pipeline.tracks.encounters import Encounter
from pipeline.tracks.phases import Kind, Phase
from pipeline.tracks.visits import Visit
from pipeline.upkeep.status import Status, status
from pipeline.views.files import blames_views
from pipeline.views.tracks.summaries import TrackSummary, track_summaries

if TYPE_CHECKING:
    import pandas as pd

    from pipeline.export.plot import Plotted


@blames_views
class Queries:
    """The methods that only read, on all tracks or on those that match `patterns`."""

    def __init__(self, wiring: Wiring, patterns: tuple[str, ...] | None = None) -> None:
        self._wiring = wiring
        self._scope = Scope(wiring.tracks, wiring.settings.privacy, patterns)

    def tracks(self) -> list[TrackSummary]:
        linked = self._scope.links()
        return track_summaries(self._scope.view.reader(strict=False), self._scope.visible, linked)

    def links(self) -> list[Link]:
        return list_links(self._scope)

    def suggest_links(
        self,
        track: Tracks = None,
        *,
        start: Time | None = None,
        end: Time | None = None,
        within_m: float = WITHIN_M,
        gap_s: float | str = GAP_S,
    ) -> list[Suggestion]:
        """Pairs in which one track ends, and the other starts soon after and nearby."""
        return suggest(self._scope, track, self._period(track, start, end), within_m, gap_s)

    def image(self, id: str) -> bytes:
        """The JPEG with an id that `annotate` or a search hit gave."""
        return annotations.read_image(self._scope, id)

    def where(
        self, track: str, at: Time, *, frame: str | None = None, exact: bool = False
    ) -> Answer:
        """The position at a time, with its bound and receipts. `exact` answers from the source."""
        self._scope.check_units(track, [at])
        return positions.where(self._scope, track, [at], frame, exact)[0]

    def positions(
        self, track: str, times: Iterable[Time], *, frame: str | None = None, exact: bool = False
    ) -> "pd.DataFrame":
        """`where` for many times, a row each, without speed, heading, zones and state."""
        with IMPORT_LOCK:
            from pipeline.export import dataframes  # pandas is slow to import

        times = times if isinstance(times, str) else list(times)
        self._scope.check_units(track, times)
        found = positions.where(self._scope, track, times, frame, exact, details=False)
        return dataframes.answers_to_frame(found)

    def snapshot(
        self, at: Time = "now", *, track: Tracks = None, frame: str | None = None
    ) -> list[Answer]:
        """`where` for every track that had been seen by then."""
        self._scope.check_units(track, [at])
        return positions.snapshot(self._scope, at, track, frame)

    @overload
    def last_seen(
        self,
        track: str,
        *,
        before: Time | None = None,
        zone: str | None = None,
        frame: str | None = None,
        exact: bool = False,
    ) -> Answer: ...

    @overload
    def last_seen(
        self,
        track: list[str] | tuple[str, ...],
        *,
        before: Time | None = None,
        zone: str | None = None,
        frame: str | None = None,
        exact: bool = False,
    ) -> list[Answer]: ...

    def last_seen(
        self,
        track: str | list[str] | tuple[str, ...],
        *,
        before: Time | None = None,
        zone: str | None = None,
        frame: str | None = None,
        exact: bool = False,
    ) -> Answer | list[Answer]:
        """The latest position up to `before`; with `zone`, the end of its last visit there.

        A name gives one answer. A pattern, or a list of names and patterns, gives a list. A type
        checker takes any text for a name, so in typed code put a pattern in a list.
        """
        self._scope.check_units(track, [before])
        if isinstance(track, list | tuple) or self._scope.is_pattern(track):
            return positions.last_seen_each(self._scope, track, before, zone, frame, exact)
        return positions.last_seen(self._scope, track, before, zone, frame, exact)

    def path(
        self,
        track: str,
        *,
        start: Time | None = None,
        end: Time | None = None,
        frame: str | None = None,
    ) -> list[Stretch]:
        """The track's line in the period, broken at its gaps."""
        return lines.path(self._scope, track, self._period(track, start, end), frame)

    def gaps(
        self,
        track: Tracks = None,
        *,
        start: Time | None = None,
        end: Time | None = None,
        frame: str | None = None,
    ) -> list[Gap]:
        """The gaps that reach into the period.

        The time before a track's first observation or after its last counts where `start` or `end`
        lies in it by more than the gap limit. With a `start` and no `end`, the end is now.
        """
        return find_gaps(self._scope, track, self._period(track, start, end), frame)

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
        period = self._period(track, start, end)
        reader, names = self._scope.many(track)
        regions = areas(self._scope.view, reader, names, zone, box, near, within_m, frame)
        return find_visits(reader, names, regions, period, exact)

    def unobserved(
        self,
        zone: str | None = None,
        *,
        track: Tracks = None,
        start: Time | None = None,
        end: Time | None = None,
        frame: str | None = None,
    ) -> list[Gap]:
        """The tracks that `visits` can't rule out: those that went unseen in its frame.

        This counts all time before a track's first observation there and after its last, and tracks
        that were only ever in other frames.
        """
        return find_unobserved(self._scope, zone, track, self._period(track, start, end), frame)

    def encounters(
        self,
        track: Tracks,
        other: Tracks,
        *,
        within_m: float,
        start: Time | None = None,
        end: Time | None = None,
        frame: str | None = None,
        exact: bool = False,
        limit: int | None = None,
    ) -> list[Encounter]:
        """When any of `track` came within `within_m` of any of `other`, ignoring height.

        None that the dense data shows is missed. `exact` settles the doubtful ones from the source.
        """
        period = self._period(track, start, end)
        return find_encounters(self._scope, track, other, within_m, period, frame, exact, limit)

    def unobserved_between(
        self,
        track: Tracks,
        other: Tracks,
        *,
        start: Time | None = None,
        end: Time | None = None,
        frame: str | None = None,
    ) -> list[Gap]:
        """What `encounters` can't rule out: when each track was unseen in the frames they share."""
        period = self._period(track, start, end)
        return find_unobserved_between(self._scope, track, other, period, frame)

    def report(
        self,
        track: Tracks = None,
        *,
        start: Time | None = None,
        end: Time | None = None,
        by: str | None = None,
        timezone: str = "UTC",
        source: bool = True,
        output: File | BinaryIO | None = None,
        format: str | None = None,
    ) -> list[TrackReport]:
        """Each track's distance, time moving, idle and unobserved, time in zones, and alerts.

        `by="day"` gives a row for each day of `timezone`. `output` also gets it, as html or csv.
        Without `source`, distance comes from the anchors, which is quicker and rougher.
        """
        self._scope.check_units(track, (start, end))
        period = report_period(start, end, timezone)
        format = None if output is None else report_format(output, format)
        alerts = self.alerts(track=track, start=period[0], end=period[1])
        rows = find_report(self._scope, track, period, by, timezone, alerts, source)
        if output is not None and format:
            write_report(self._scope, track, period, rows, output, format)
        return rows

    def heat_maps(
        self, track: Tracks = None, *, start: Time | None = None, end: Time | None = None
    ) -> list[HeatMap]:
        """The seconds that the tracks spent in each square, for each group of joined frames."""
        return find_heat(self._scope, track, self._period(track, start, end))

    def phases(
        self, track: str | Sequence[str], *, start: Time | None = None, end: Time | None = None
    ) -> list[Phase]:
        """When a track was stationary, moving, turning or unobserved; for a pattern, each one."""
        self._wiring.settings.require_semantic()
        return phases(self._scope, track, self._period(track, start, end))

    def search(
        self,
        query: str | Sequence[float] = "",
        *,
        track: Tracks = None,
        start: Time | None = None,
        end: Time | None = None,
        zone: str | None = None,
        phase: Kind | None = None,
        route: Sequence[str] | None = None,
        after_zone: str | None = None,
        before_zone: str | None = None,
        longer_than_s: float | str | None = None,
        shorter_than_s: float | str | None = None,
        pick: Pick | None = None,
        limit: int = 10,
    ) -> Hits:
        """Phases, trips, visits and annotations that answer, best first and then latest first.

        Ask in words, with the arguments, or both. The list's `understood` says how it was read.
        A vector in place of text is compared with the embeddings that `annotate` was given.
        """
        period, model = self._period(track, start, end), self._wiring.settings.embedding_model
        self._wiring.settings.require_semantic()
        criteria = Criteria(
            zone, phase, route, after_zone, before_zone, longer_than_s, shorter_than_s, pick
        )
        return search.search(self._scope, query, track, period, criteria, limit, model)

    def alerts(
        self,
        *,
        rule: str | None = None,
        track: Tracks = None,
        start: Time | None = None,
        end: Time | None = None,
        limit: int | None = None,
    ) -> list[Alert]:
        """The alerts that were open at some time in the period, or the latest `limit` of them."""
        period = self._period(track, start, end)
        if rules_end(self._wiring.log):
            self._wiring.agents.catch_up("watcher")
        return find_alerts(self._scope, self._wiring.alerts, rule, track, period, limit)

    def test_rule(
        self,
        name: str | None = None,
        *,
        start: Time | None = None,
        end: Time | None = None,
        **definition: Unpack[Definition],
    ) -> list[Alert]:
        """What a stored rule, or one given as to `rules.add`, would have raised."""
        period = self._period(definition.get("track"), start, end)
        return try_rule(self._scope, name, definition, period)

    def anchors(
        self,
        track: Tracks = None,
        *,
        start: Time | None = None,
        end: Time | None = None,
        frame: str | None = None,
    ) -> "pd.DataFrame":
        """The observations that compression kept."""
        with IMPORT_LOCK:
            from pipeline.export import dataframes  # pandas is slow to import

        return dataframes.lines_to_frame(self._selection(track, start, end, frame))

    def observations(
        self,
        track: Tracks = None,
        *,
        start: Time | None = None,
        end: Time | None = None,
        frame: str | None = None,
    ) -> "pd.DataFrame":
        """The exact observations, each checked against its segment's receipt."""
        with IMPORT_LOCK:
            from pipeline.export import dataframes  # pandas is slow to import

        return dataframes.lines_to_frame(self._selection(track, start, end, frame, source=True))

    def export(
        self,
        target: File | BinaryIO,
        format: str | None = None,
        *,
        track: Tracks = None,
        start: Time | None = None,
        end: Time | None = None,
        frame: str | None = None,
        source: bool = False,
    ) -> Exported:
        """Write csv, parquet, tum, geojson, mcap or a bundle; by default as the suffix says."""
        selection = self._selection(track, start, end, frame, source)
        return export(self._wiring, replace(selection, passing=True), target, format)

    def plot(
        self,
        target: File,
        *,
        track: Tracks = None,
        start: Time | None = None,
        end: Time | None = None,
        frame: str | None = None,
        source: bool = False,
        title: str | None = None,
    ) -> "Plotted":
        """Draw tracks to a PNG, SVG or PDF file."""
        with IMPORT_LOCK:
            from pipeline.export.plot import plot  # matplotlib is slow to import

        selection = self._selection(track, start, end, frame, source)
        return plot(replace(selection, passing=True), target, title)

    def incident(
        self, target: File | BinaryIO, *, at: Time, around_s: float = AROUND_S, track: Tracks = None
    ) -> Incident:
        """Write one web page that replays the time round `at`, and checks its own proof.

        With no `track`, it holds every track that was observed then.
        """
        self._scope.check_units(track, [at])
        return write_incident(self._wiring, self._scope, target, at, around_s, track)

    def receipt(self, id: str) -> ReceiptVerdict:
        """One segment, checked against its source. Eight digits of the id will do."""
        return verification.receipt_verdict(self._scope, id)

    def digest(self) -> Digest:
        """Hashes by which to compare two stores."""
        return verification.digest(self._scope)

    def status(self) -> Status:
        return status(self._wiring, self._scope)

    def _alert_feed(self, rule: str | None, track: Tracks, position: int | None = None) -> Feed:
        view = self._wiring.alerts
        return Feed(self._scope.view, view, choose(self._scope, view, rule, track), position)

    def _selection(
        self,
        track: Tracks,
        start: Time | None,
        end: Time | None,
        frame: str | None,
        source: bool = False,
    ) -> Selection:
        period = self._period(track, start, end)
        names = self._scope.many(track)[1]
        groups = [*self._scope.grouped(track, names)]
        link = groups[0] if len(groups) == 1 and groups != names else None
        return Selection(self._scope.view, names, frame, period, source, link=link)

    def _period(self, track: Tracks, start: Time | None, end: Time | None) -> Period:
        self._scope.check_units(track, (start, end))
        return period_of(start, end)

"""`Store`, the object that users hold. Each method hands its work to the package that does it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Self, Unpack, overload

from pipeline.api.settings import load_settings
from pipeline.api.wiring import Wiring
from pipeline.events.errors import InputError
from pipeline.events.observation import Observation
from pipeline.events.policy import Policy
from pipeline.events.times import Time, to_days
from pipeline.export.files import Exported, export
from pipeline.export.incident import AROUND_S, Incident, write_incident
from pipeline.export.report import report_format, write_report
from pipeline.ingest.dataframes import as_batch
from pipeline.ingest.intake import latest_ns
from pipeline.ingest.live import AsyncWriter, Writer
from pipeline.ingest.writer import Written
from pipeline.keys.pem import File, keys_in
from pipeline.late_imports import IMPORT_LOCK
from pipeline.log.watching import rules_end
from pipeline.queries import annotations, lines, positions, search, verification
from pipeline.queries.alerts import Alert, Feed, choose, find_alerts
from pipeline.queries.annotations import ImageSource
from pipeline.queries.encounters import find_encounters, find_unobserved_between
from pipeline.queries.frames import Frames
from pipeline.queries.gaps import Gap, find_gaps, find_unobserved
from pipeline.queries.lines import Selection, Stretch
from pipeline.queries.links import GAP_S, WITHIN_M, Link, Suggestion, list_links, suggest
from pipeline.queries.maps import Maps
from pipeline.queries.phases import phases
from pipeline.queries.questions.question import Criteria, Pick
from pipeline.queries.report import HeatMap, TrackReport, find_heat, find_report, report_period
from pipeline.queries.rule_tests import try_rule
from pipeline.queries.rules import Definition, Rules
from pipeline.queries.scope import Period, Scope, Tracks, period_of, period_to_erase
from pipeline.queries.search import Hits
from pipeline.queries.shapes import Numbers
from pipeline.queries.verification import Digest, ReceiptVerdict, Required
from pipeline.queries.visits import find_visits
from pipeline.queries.zones import Zones, areas
from pipeline.tracks.answers import Answer
from pipeline.tracks.encounters import Encounter
from pipeline.tracks.phases import Kind, Phase
from pipeline.tracks.verify import Report
from pipeline.tracks.visits import Visit
from pipeline.upkeep.erasure import Erased, forget
from pipeline.upkeep.links import link, unlink
from pipeline.upkeep.packing import Packed, pack
from pipeline.upkeep.repair import Repaired, repair
from pipeline.upkeep.retention import Pruned, prune
from pipeline.upkeep.status import Status, rejects, status
from pipeline.views.files import blames_views
from pipeline.views.rejects import LoggedReject
from pipeline.views.tracks.summaries import TrackSummary, track_summaries

if TYPE_CHECKING:
    import pandas as pd

    from pipeline.export.plot import Plotted
    from pipeline.review.operators import RobotSummary
    from pipeline.rpent.memory import Memory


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


@blames_views
class Store(Queries):
    """A fleet's memory: in the folder `path`, or on the Kafka that `broker` names.

    Arguments left out come from the TRACKSEAL_ variables and trackseal.toml. A time is an int of
    nanoseconds, a float or decimal text of epoch seconds, RFC 3339 text, a datetime, "now", or an
    age such as "-7d". Periods include both `start` and `end`. Where `track` is optional it may
    be a name, a pattern such as `robot-*`, or several. A store is safe to share between threads.
    """

    def __init__(
        self,
        path: File | None = None,
        *,
        broker: str | None = None,
        namespace: str | None = None,
        key: File | None = None,
    ) -> None:
        settings = load_settings(store=path, broker=broker, namespace=namespace, key=key)
        super().__init__(Wiring(settings))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._wiring.close()

    def write(
        self,
        data: "pd.DataFrame | Observation | Iterable[Observation]",
        *,
        track: str | None = None,
        frame: str | None = None,
        policy: Policy | None = None,
    ) -> Written:
        """Append observations durably. They are `provisional` until `flush` or a timer seals them.

        `track` and `frame` stand in for those columns of a DataFrame.
        """
        rules = self._wiring.settings.policy_rules(policy)
        writer = self._wiring.batch_writer(rules.for_track, "python")
        return writer.write(as_batch(data, track, frame), latest_ns=latest_ns())

    def writer(self, *, policy: Policy | None = None, timeout_s: float = 60.0) -> Writer:
        """A buffered writer for observations that come one by one."""
        return self._wiring.live_writer(policy, timeout_s)

    def async_writer(self, *, policy: Policy | None = None, timeout_s: float = 60.0) -> AsyncWriter:
        """The same for asyncio."""
        return AsyncWriter(self._wiring.live_writer(policy, timeout_s))

    def flush(self) -> None:
        """Seal every open window, and return once all is checkpointed."""
        self._wiring.flush()

    @property
    def zones(self) -> Zones:
        return Zones(self._scope)

    @property
    def frames(self) -> Frames:
        return Frames(self._scope)

    @property
    def maps(self) -> Maps:
        return Maps(self._scope)

    @property
    def rules(self) -> Rules:
        return Rules(self._scope)

    def follow_alerts(self, *, rule: str | None = None, track: Tracks = None) -> Iterator[Alert]:
        """Each alert from now on, when it starts and again when it ends. It waits for the next."""
        feed = self._alert_feed(rule, track)

        def follow() -> Iterator[Alert]:
            with self._wiring.agents.running():
                yield from feed

        return follow()

    def label(self, track: str, label: str | None) -> None:
        """Say what a track is, such as "cart", for its captions. None takes the label away."""
        annotations.label(self._scope, track, label)

    def annotate(
        self,
        track: str,
        text: str | None = None,
        *,
        start: Time,
        end: Time,
        embedding: Sequence[float] | None = None,
        image: ImageSource | None = None,
    ) -> str | None:
        """Caption a period for `search`. It changes no position and is never signed.

        `image` is a PNG, JPEG or WebP file, or its bytes. The result is the id of its small copy.
        """
        self._wiring.settings.require_semantic()
        period = self._period(track, start, end)
        return annotations.annotate(self._scope, track, period, text, embedding, image)

    def link(
        self,
        track: str | Sequence[str],
        name: str,
        *,
        start: Time | None = None,
        end: Time | None = None,
    ) -> Link:
        """Join the tracks that match now under `name`, or add them to the link of that name.

        A period chooses among them those that were seen in it. A link takes whole tracks.
        """
        return link(self._wiring, self._scope, track, name, self._period(track, start, end))

    def unlink(self, track: str | Sequence[str]) -> list[Link]:
        """Undo a link, or take members out of theirs. It returns what was taken out of each."""
        return unlink(self._wiring, self._scope, track)

    def verify(
        self,
        bundle: File | None = None,
        *,
        trust: File | Sequence[File] | None = None,
        require: Required = "signed",
        expect_heads: Sequence[str] = (),
        each: bool = True,
    ) -> Report:
        """Check the store, a bundle or an incident file.

        `trust` names PEM files that replace the store's keys.
        Without `each`, a store's `verdicts` hold only the failures, which spares memory.
        """
        keys = self._wiring.keys.public() if trust is None else keys_in(trust)
        if bundle is not None:
            own = self._scope.view if trust is None else None
            return verification.check_bundle_file(Path(bundle), keys, require, expect_heads, own)
        trusted = self._wiring.keys.trust() if trust is None else keys
        return verification.check_log(self._scope, trusted, require, expect_heads, each)

    def repair(self, *, accept_loss: bool = False) -> Repaired:
        """Rebuild damaged segments, checkpoints and views. `accept_loss` gives up the rest."""
        return repair(self._wiring, accept_loss=accept_loss)

    def rejects(
        self, *, reason: str | None = None, track: str | None = None, limit: int = 100
    ) -> list[LoggedReject]:
        """What could not be used and why, the newest first."""
        return rejects(self._scope, reason, track, limit)

    def pack(self) -> Packed:
        """Pack the source of all that is checkpointed, and free its raw records."""
        return pack(self._wiring)

    def prune(self, *, older_than_days: float | str | None = None, dry_run: bool = False) -> Pruned:
        """Expire source records appended that long ago; by default, as `retention_days` says.

        Text may have a unit, as in "12h".
        """
        try:
            days = to_days(older_than_days)
        except ValueError as error:
            raise InputError(f"older_than_days: {error}.") from None
        return prune(self._wiring, days, dry_run=dry_run)

    def forget(
        self,
        track: str,
        *,
        start: Time | None = None,
        end: Time | None = None,
        whole_segments: bool = False,
    ) -> Erased:
        """Erase a track or all the members of a link, or a period of them, for good.

        Rows outside the period are kept, unless `whole_segments` lets their segments go too.
        """
        self._scope.check_units(track, (start, end))
        return forget(self._wiring, self._scope, track, period_to_erase(start, end), whole_segments)

    def memory(self, robot: str) -> "Memory":
        """What one robot's planners have learned, and the drafts that wait for review."""
        with IMPORT_LOCK:
            from pipeline.api.memory import MemoryAdmin  # no query on tracks should wait for YAML

        return MemoryAdmin(self).memory(robot)

    def robots(self) -> list["RobotSummary"]:
        """The robots that have notes or drafts."""
        with IMPORT_LOCK:
            from pipeline.api.memory import MemoryAdmin

        return MemoryAdmin(self).robots()

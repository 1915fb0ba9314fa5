"""The object that users hold. Each method checks its arguments and hands the work on."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Self

from pipeline.api import bundles, dataframes, evidence, meaning
from pipeline.api.bundles import File, Required
from pipeline.api.context import Context
from pipeline.api.erasure import Erased, forget
from pipeline.api.evidence import Digest, ReceiptVerdict
from pipeline.api.keyfiles import trust_in
from pipeline.api.questions import Questions
from pipeline.api.retention import Pruned, prune
from pipeline.api.scope import Scope, Tracks, period_of
from pipeline.api.settings import Settings, load_settings
from pipeline.api.zones import Zones
from pipeline.events.observation import Observation
from pipeline.events.policy import Policy
from pipeline.events.times import Time
from pipeline.ingest.writer import Written
from pipeline.tracks.verify import Report

if TYPE_CHECKING:
    import pandas as pd

    from pipeline.api.export import Exported
    from pipeline.api.live import AsyncWriter, Writer
    from pipeline.api.memory.operating import Memory, RobotSummary
    from pipeline.api.plot import Plotted
    from pipeline.api.status import Status
    from pipeline.views.rejects import LoggedReject


class Store(Questions):
    """A fleet's memory: in the folder `path`, or on the Kafka that `broker` names.

    Arguments left out come from the TRACKSEAL_ variables and trackseal.toml. A time is an int of
    nanoseconds, a float or decimal text of epoch seconds, RFC 3339 text or a datetime. Periods
    include both `start` and `end`. Where `track` is optional it may be a name, a pattern such as
    `robot-*`, or several. A store is safe to share between threads.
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
        self._scope = Scope(Context(settings))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._context.close()

    # Writing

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
        from pipeline.ingest.intake import latest_ns

        context = self._context
        writer = context.writer(context.settings.policy_rules(policy).for_track, "python")
        return writer.write(dataframes.as_batch(data, track, frame), latest_ns=latest_ns())

    def writer(self, *, policy: Policy | None = None, timeout_s: float = 60.0) -> "Writer":
        """A buffered writer for observations that come one by one."""
        from pipeline.api.live import Writer

        return Writer(self._context, policy, timeout_s)

    def async_writer(
        self, *, policy: Policy | None = None, timeout_s: float = 60.0
    ) -> "AsyncWriter":
        """The same for asyncio."""
        from pipeline.api.live import AsyncWriter

        return AsyncWriter(self._context, policy, timeout_s)

    def flush(self) -> None:
        """Seal every open window, and return once all is checkpointed."""
        self._context.seal()

    # Meaning

    @property
    def zones(self) -> Zones:
        return Zones(self._scope)

    def label(self, track: str, label: str | None) -> None:
        """Say what a track is, such as "cart", for its captions. None takes the label away."""
        meaning.label(self._scope, track, label)

    def annotate(
        self,
        track: str,
        text: str,
        *,
        start: Time,
        end: Time,
        embedding: Sequence[float] | None = None,
    ) -> None:
        """Caption a period for `search`. The text changes no position and is never signed."""
        meaning.annotate(self._scope, track, period_of(start, end), text, embedding)

    # Exports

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
    ) -> "Exported":
        """Write csv, parquet, tum, geojson, mcap or a bundle; by default as the suffix says."""
        from pipeline.api.export import export

        chosen = self._selection(track, start, end, frame)
        return export(self._context, target, format, **chosen, source=source)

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
        from pipeline.api.plot import plot

        chosen = self._selection(track, start, end, frame)
        return plot(self._context, target, **chosen, source=source, title=title)

    # Proof

    def verify(
        self,
        bundle: File | None = None,
        *,
        trust: File | Sequence[File] | None = None,
        require: Required = "signed",
        expect_heads: Sequence[str] = (),
    ) -> Report:
        """Check the store, or a bundle. `trust` names PEM files that replace the store's keys."""
        context = self._context
        keys = context.keys.public() if trust is None else bundles.keys_in(trust)
        if bundle is not None:
            return bundles.checked_bundle(Path(bundle), keys, require, expect_heads)
        require_verified = bundles.requires_source(require)
        findings = evidence.check_log(context.log, trust_in(keys, context.log.namespace))
        if not self._scope.sees_all:
            findings.keep_only(self._scope.visible)
        return findings.report(require_verified=require_verified, heads=expect_heads)

    def receipt(self, id: str) -> ReceiptVerdict:
        """One segment, checked against its source. Eight digits of the id will do."""
        return evidence.receipt_verdict(self._context, id, self._scope.visible)

    def digest(self) -> Digest:
        """Hashes by which to compare two stores."""
        return evidence.digest(self._context, self._scope.visible)

    # Upkeep

    def status(self) -> "Status":
        from pipeline.api.status import status

        return status(self._scope)

    def rejects(
        self, *, reason: str | None = None, track: str | None = None, limit: int = 100
    ) -> list["LoggedReject"]:
        """What could not be used and why, the newest first."""
        from pipeline.api.status import rejects

        return rejects(self._scope, reason, track, limit)

    def prune(self, *, older_than_days: float | None = None, dry_run: bool = False) -> Pruned:
        """Expire source records appended that long ago; by default, as `retention_days` says."""
        return prune(self._context, older_than_days, dry_run=dry_run)

    def forget(
        self,
        track: str,
        *,
        start: Time | None = None,
        end: Time | None = None,
        whole_segments: bool = False,
    ) -> Erased:
        """Erase a track, or a period of it, for good.

        Rows outside the period are kept, unless `whole_segments` lets their segments go too.
        """
        return forget(self._scope, track, period_of(start, end), whole_segments)

    # Exploration memory

    def memory(self, robot: str) -> "Memory":
        """What one robot's planners have learned, and the drafts that wait for review."""
        from pipeline.api.memory.operating import Memory

        return Memory(self._context, robot, self._scope.visible)

    def robots(self) -> list["RobotSummary"]:
        """The robots that have notes or drafts."""
        from pipeline.api.memory.operating import robots

        return robots(self._context)

    @property
    def _context(self) -> Context:
        return self._scope.context

    def _scoped(self, patterns: Sequence[str]) -> Self:
        scoped = copy.copy(self)
        scoped._scope = replace(self._scope, patterns=tuple(patterns))
        return scoped


def open_with(settings: Settings, *, create: bool = True) -> Store:
    store = Store.__new__(Store)
    store._scope = Scope(Context(settings, create=create))
    return store


def context_of(store: Store) -> Context:
    return store._context


def scope_of(store: Store) -> Scope:
    return store._scope

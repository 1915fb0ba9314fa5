"""`Store`, the object that users hold. Each method hands its work to the package that does it."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pipeline.api.queries import Queries
from pipeline.api.settings import load_settings
from pipeline.api.wiring import Wiring
from pipeline.events.errors import InputError
from pipeline.events.observation import Observation
from pipeline.events.policy import Policy
from pipeline.events.times import Time, to_days
from pipeline.ingest.dataframes import as_batch
from pipeline.ingest.intake import latest_ns
from pipeline.ingest.live import AsyncWriter, Writer
from pipeline.ingest.writer import Written
from pipeline.keys.pem import File, keys_in
from pipeline.late_imports import IMPORT_LOCK
from pipeline.queries import annotations, verification
from pipeline.queries.alerts import Alert
from pipeline.queries.annotations import ImageSource
from pipeline.queries.frames import Frames
from pipeline.queries.links import Link
from pipeline.queries.maps import Maps
from pipeline.queries.rules import Rules
from pipeline.queries.scope import Tracks, period_to_erase
from pipeline.queries.verification import Required
from pipeline.queries.zones import Zones
from pipeline.tracks.verify import Report
from pipeline.upkeep.erasure import Erased, forget
from pipeline.upkeep.links import link, unlink
from pipeline.upkeep.packing import Packed, pack
from pipeline.upkeep.repair import Repaired, repair
from pipeline.upkeep.retention import Pruned, prune
from pipeline.upkeep.status import rejects
from pipeline.views.files import blames_views
from pipeline.views.rejects import LoggedReject

if TYPE_CHECKING:
    import pandas as pd

    from pipeline.review.operators import RobotSummary
    from pipeline.rpent.memory import Memory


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

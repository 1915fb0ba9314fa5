"""The store as the command line and the server hold it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from pipeline.api.queries import Queries
from pipeline.api.settings import Settings
from pipeline.api.store import Store
from pipeline.api.wiring import Wiring
from pipeline.events.errors import StoreError, TracksealError
from pipeline.events.times import Time
from pipeline.events.topics import Topic
from pipeline.kernels.column_coding import use_compiled_reader
from pipeline.queries import positions
from pipeline.queries.alerts import Feed
from pipeline.queries.gaps import find_unplaced
from pipeline.queries.scope import Tracks
from pipeline.queries.search import index_steps
from pipeline.tracks.answers import Answer
from pipeline.upkeep import rotation
from pipeline.upkeep.background import Upkeep
from pipeline.upkeep.status import damage_problems
from pipeline.upkeep.webhooks import sending_webhooks
from pipeline.views.files import blames_views


@blames_views
class Admin(Store):
    """Adds what the store's owner may do that is not in the public Python API."""

    def __init__(self, wiring: Wiring) -> None:
        Queries.__init__(self, wiring)
        self.settings = wiring.settings

    def answers(
        self, track: str, times: Iterable[Time], frame: str | None, exact: bool
    ) -> list[Answer]:
        return positions.where(self._scope, track, times, frame, exact)

    def unplaced(self, zone: str | None, track: Tracks, frame: str | None) -> list[str]:
        return find_unplaced(self._scope, zone, track, frame)

    def has_transforms(self) -> bool:
        return bool(self._scope.view.site.current().transforms)

    def checkpoint(self) -> int:
        """As `flush`, and return how many partitions had anything open."""
        return self._wiring.flush()

    def rotate_key(self) -> str:
        return rotation.rotate_key(self._wiring)

    def retire_key(self, key_id: str) -> None:
        rotation.retire_key(self._wiring, key_id)

    def warm_up(self) -> None:
        """For a process that will read many segments."""
        use_compiled_reader()

    def running_agents(self) -> AbstractContextManager[None]:
        return self._wiring.agents.running()

    def index_steps(self) -> Iterator[None]:
        return index_steps(self._wiring.tracks, self.settings.semantic)

    @contextmanager
    def running_upkeep(self, failed: Callable[[str, Exception], None]) -> Iterator[None]:
        upkeep = Upkeep(self._wiring, failed)
        retention = upkeep.source_retention if self.settings.broker else upkeep.retention
        sending = nullcontext() if self.settings.broker else sending_webhooks(self._wiring, failed)
        with upkeep.running(upkeep.packing, retention, upkeep.checking), sending:
            yield

    def alert_feed(self, rule: str | None, track: Tracks) -> Feed:
        return self._alert_feed(rule, track)

    def damage(self) -> list[str]:
        """What is known to be damaged, and so may be left out of an answer."""
        return damage_problems(self._scope, self._wiring.tracks.reader(strict=False))

    def check_health(self) -> None:
        """Raise StoreError unless the log answers and this process's agents run."""
        try:
            self._wiring.log.bounds(Topic.DECISIONS)
        except TracksealError:
            raise StoreError("The log doesn't answer. `trackseal status` tells more.") from None
        if self._wiring.agents.failure():
            raise StoreError("The agents are stuck. /v1/status tells more.")


def open_admin(settings: Settings, *, create: bool = True) -> Admin:
    return Admin(Wiring(settings, create=create))

"""The store as `replay` sees it: what it holds of each capture, and a way to write the rest."""

import fcntl
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from pipeline.api.store import Store
from pipeline.events.errors import StoreError
from pipeline.events.policy import Policy
from pipeline.events.rows import Rows
from pipeline.events.topics import Topic
from pipeline.ingest.writer import BatchWriter
from pipeline.upkeep.erasure import Erased, undo_capture
from pipeline.upkeep.packing import pack
from pipeline.views.rejects import count_capture_rejects
from pipeline.views.tracks import summaries
from pipeline.views.tracks.summaries import Captured


class CaptureStore:
    """A capture is named by its id, and a track by the name that it is stored under."""

    def __init__(self, store: Store) -> None:
        self._wiring = wiring = store._wiring
        self.policy_rules = wiring.settings.policy_rules
        self.stored_name = wiring.settings.privacy.stored_name

    def captures_of(self, tracks: Sequence[str]) -> list[bytes]:
        return summaries.captures(self._wiring.tracks.reader(tracks, strict=False), tracks)

    def captured(self, capture: bytes) -> Captured:
        return summaries.captured(self._wiring.tracks.reader(strict=False), capture)

    def written_until(self, capture: bytes) -> dict[str, int]:
        return summaries.written_until(self._wiring.tracks.reader(strict=False), capture)

    def has_erasures(self) -> bool:
        return summaries.store_totals(self._wiring.tracks.database).erased > 0

    def was_cut(self, capture: bytes) -> bool:
        return summaries.was_cut(self._wiring.tracks.database, capture)

    def anchors(self, capture: bytes) -> dict[str, Rows]:
        return summaries.capture_anchors(self._wiring.tracks.reader(strict=False), capture)

    def count_rejects(self, captures: Collection[bytes]) -> int:
        return count_capture_rejects(self._wiring.log, captures)

    def rejects_have_expired(self) -> bool:
        return self._wiring.log.bounds(Topic.REJECTS)[0].start > 0

    @contextmanager
    def claiming(self, names: Mapping[bytes, str]) -> Iterator[None]:
        """Run the agents, and keep others from replaying these captures meanwhile.

        Another process on this folder is refused at once. Threads and other machines wait.
        """
        self._wiring.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self._wiring.folder / "replay.lock").open("ab") as file, ExitStack() as stack:
            for capture, name in sorted(names.items()):
                try:
                    fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, int.from_bytes(capture[:7]))
                except (BlockingIOError, PermissionError):
                    raise StoreError(
                        f"{name}: another process is replaying this capture. Wait for it to end."
                    ) from None
                stack.enter_context(self._wiring.log.lock(f"capture {capture.hex()}"))
            stack.enter_context(self._wiring.working())
            yield

    def writer(self, policy_for: Callable[[str], Policy], name: str, capture: bytes) -> BatchWriter:
        return self._wiring.batch_writer(policy_for, name, capture)

    def flush(self, partitions: Collection[int]) -> None:
        """With no time in the barrier, so that the same capture gives the same checkpoints."""
        self._wiring.flush(partitions, timed=False)
        if not self._wiring.broker:  # there, a worker packs
            pack(self._wiring, partitions, self._wiring.raw_retention_s)

    def undo(self, capture: bytes) -> Erased:
        return undo_capture(self._wiring, capture)

"""What must be true of the log and its views after any run of faults."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from infra.crashes.traffic import TRACKS
from infra.crashes.users import FORGOTTEN, ROBOT, ROWS, Users, stamp_ns
from pipeline.agents.compactor import Compactor
from pipeline.agents.hosting.agent import Environment
from pipeline.agents.hosting.runner import Runner
from pipeline.agents.watcher import Watcher
from pipeline.api.memory import MemoryAdmin
from pipeline.api.store import Store
from pipeline.events.alerts import AlertRecord, End, Start, decode_alert
from pipeline.events.envelope import Domain, Envelope, Signer, Trust
from pipeline.events.errors import StoreError
from pipeline.events.rows import Rows
from pipeline.events.topics import Topic
from pipeline.log.embedded import EmbeddedLog
from pipeline.log.interface import Entry, Log


class OfflineFold:
    """Copies `observations` as it grows, since packing frees it, to fold it with no faults.

    `whole` holds the partitions of which it has missed nothing, and `alerts` counts theirs.
    """

    def __init__(self, log: Log, path: Path) -> None:
        self.whole, self.alerts = set(range(log.partitions)), 0
        self._log, self._copy = log, EmbeddedLog(path, log.namespace, log.partitions)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stop()
        self._copy.close()

    def differences(self, signer: Signer) -> Iterator[str]:
        """Apart from repeats, the workers must have written what the fold does, in order."""
        self._stop()
        self._catch_up()
        self._copy.append([Entry(Topic.RULES, 0, r.value) for r in self._log.scan(Topic.RULES, 0)])
        environment = Environment(self._copy, signer, Trust.of(signer.public_key))
        runner = Runner(environment, [Compactor, Watcher])
        while runner.step():
            pass
        if runner.failures:
            raise next(iter(runner.failures.values()))
        for partition in sorted(self.whole):
            written = list(dict.fromkeys(compacted(self._log, partition)))
            # A timer's barrier may have landed as the workers stopped.
            if written != compacted(self._copy, partition)[: len(written)]:
                yield f"Partition {partition}: the segments differ from an offline fold."
            raised, wanted = (_alerts(log, partition) for log in (self._log, self._copy))
            self.alerts += sum(isinstance(record, Start) for record in raised)
            if raised != wanted:
                yield f"Partition {partition}: the alerts differ from an offline fold."

    def _stop(self) -> None:
        self._stopping.set()
        self._thread.join()

    def _follow(self) -> None:
        while not self._stopping.wait(0.2):
            with suppress(StoreError):
                self._catch_up()

    def _catch_up(self) -> None:
        topic = Topic.OBSERVATIONS
        ends = zip(self._copy.bounds(topic), self._log.bounds(topic), strict=True)
        for partition, ((_, start), (_, stop)) in enumerate(ends):
            if partition in self.whole:
                records = list(self._log.scan(topic, partition, start, stop))
                if len(records) == stop - start:
                    self._copy.append([Entry(topic, partition, r.value) for r in records])
                elif self._log.bounds(topic)[partition].start > start:
                    self.whole.remove(partition)


def compacted(log: Log, partition: int) -> list[bytes]:
    """The compactor's output, without the erasures and repairs among it."""
    values = (record.value for record in log.scan(Topic.SEGMENTS, partition))
    domains = Domain.SEGMENT, Domain.CHECKPOINT
    return [value for value in values if any(map(Envelope.decode(value).is_in, domains))]


def _alerts(log: Log, partition: int) -> list[AlertRecord]:
    """The starts and ends for the traffic's tracks, which nobody forgets, without repeats."""
    values = dict.fromkeys(record.value for record in log.scan(Topic.ALERTS, 0))
    records = [decode_alert(value) for value in values]
    starts = (r for r in records if isinstance(r, Start) and r.partition == partition)
    ids = {start.id for start in starts if start.track in TRACKS}
    return [r for r in records if isinstance(r, Start | End) and r.id in ids]


def lost_or_doubled(store: Store, acknowledged: Mapping[str, Sequence[Rows]]) -> Iterator[str]:
    """`observations` gives only rows that a segment's receipt proves."""
    for track, parts in acknowledged.items():
        sent, found = Rows.concat(parts), store.observations(track)
        stamps, first, counts = np.unique(found["t_ns"], return_index=True, return_counts=True)
        xyz = found[["x", "y", "z"]].to_numpy()
        if repeated := int((counts > 1).sum()):
            yield f"{track}: {repeated} observations are stored more than once."
        if lost := int((~np.isin(sent.t_ns, stamps)).sum()):
            yield f"{track}: {lost} acknowledged observations are lost."
        elif (xyz[first[stamps.searchsorted(sent.t_ns)]] != sent.xyz).any():
            yield f"{track}: a sealed position differs from the one that was written."


def wrongly_forgotten(store: Store, tracks: Sequence[str]) -> Iterator[str]:
    kept = [stamp_ns(row) for row in ROWS if row not in FORGOTTEN]
    for track in tracks:
        if (found := sorted(store.observations(track).dropna(subset="x")["t_ns"])) != kept:
            yield f"{track}: {len(found)} rows are left after `forget`, and not the {len(kept)}."
        if store.alerts(track=track, start=stamp_ns(FORGOTTEN[0]), end=stamp_ns(FORGOTTEN[-1])):
            yield f"{track}: an alert of the forgotten period is left."


def lost_or_doubled_by_users(store: Store, users: Users) -> Iterator[str]:
    memory = store.memory(ROBOT)
    revisions = {note.path: note.revision for note in memory.notes()}
    lost = set(users.zones) - {zone.name for zone in store.zones}
    lost |= set(users.rules) - {rule.name for rule in store.rules}
    lost |= set(users.drafts) - {draft.id for draft in memory.drafts(limit=10**6)}
    if lost := lost | set(users.notes) - revisions.keys():
        yield f"These were acknowledged, and are lost: {sorted(lost)}."
    refusals = {decision.refusal for decision in memory.decisions(limit=10**6)} - {None}
    if refusals or set(revisions.values()) - {1}:
        yield f"A decision was stored twice, or refused: {refusals}."
    if not MemoryAdmin(store).rebuild().same:
        yield "Memory differs from a fold of the decisions."


def differing_views(fresh: Store, used: Mapping[str, Store]) -> Iterator[str]:
    wanted = _answers(fresh)
    for whose, store in used.items():
        if differing := [name for name, got in _answers(store).items() if got != wanted[name]]:
            yield f"The {whose}'s view differs from a fresh one in: {', '.join(differing)}."


def _answers(store: Store) -> dict[str, object]:
    memory = store.memory(ROBOT)
    return {
        "tracks": store.tracks(),
        "digest": store.digest(),
        "zones": list(store.zones),
        "alerts": store.alerts(),
        "visits": store.visits(box=(2, 2, 30, 6), frame="map"),
        "notes": memory.notes(text=True),
        "drafts": memory.drafts(limit=10**6),
        "decisions": memory.decisions(limit=10**6),
    }

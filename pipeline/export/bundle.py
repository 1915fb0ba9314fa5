"""Writing a bundle: the signed segments behind a period, which verify with no store."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from pipeline.events.envelope import Signer
from pipeline.events.errors import NotFoundError
from pipeline.events.state import EVERY_FIELD, LOOKBACK_NS
from pipeline.events.times import SECOND_NS
from pipeline.events.topics import partition_of
from pipeline.export.target import Sink
from pipeline.log.source import Source
from pipeline.queries.scope import ALL_TIME, Period
from pipeline.tracks.bundle import Part, encode_bundle, partition_part
from pipeline.tracks.segment import leaves
from pipeline.tracks.timeline import Receipt
from pipeline.upkeep.backend import Backend
from pipeline.views.tracks.epochs import checkpoints_after, has_source, segment_row
from pipeline.views.tracks.reader import TrackReader
from pipeline.views.tracks.state import recent_changes, state_at

Parts = Iterator[tuple[Part, bytes]]


@dataclass(frozen=True, slots=True)
class Reach:
    """The first and last time in a bundle, and how far those lie outside the period asked for."""

    first_ns: int
    last_ns: int
    before_s: float
    after_s: float


@dataclass(frozen=True)
class Chosen:
    """The whole segments that an answer in the period can rest on, by partition and epoch."""

    reader: TrackReader
    period: Period
    epochs: dict[int, dict[int, list[bytes]]]

    @cached_property
    def ids(self) -> list[bytes]:
        return [id_ for epochs in self.epochs.values() for ids in epochs.values() for id_ in ids]

    @property
    def reach(self) -> Reach:
        rows = [segment_row(self.reader.database, id_) for id_ in self.ids]
        first_ns, last_ns = min(row.from_ns for row in rows), max(row.to_ns for row in rows)
        beyond_ns = self.period[0] - first_ns, last_ns - self.period[1]
        return Reach(first_ns, last_ns, *(max(ns, 0) / SECOND_NS for ns in beyond_ns))

    def with_source(self) -> set[bytes]:
        """The segments whose source hasn't been pruned."""
        kept: set[bytes] = set()
        for partition, epochs in self.epochs.items():
            start = Source(self.reader.log, partition).start()
            for ids in epochs.values():
                kept.update(id_ for id_ in ids if has_source(self.reader.database, id_, start))
        return kept


def choose_segments(
    backend: Backend, tracks: Sequence[str], period: Period, state_from_ns: int = ALL_TIME[0]
) -> Chosen:
    """It seals what is provisional. State last reported before `state_from_ns` is left out."""
    reader = backend.tracks.reader(tracks)
    live = [track for track in tracks if reader.tail(track).windows(track)]
    if any(_provisional_in(reader, track, *period) for track in live):
        backend.flush(partition_of(track, backend.log.partitions) for track in live)
        reader = backend.tracks.reader(tracks)
    also = [id_ for track in tracks for id_ in _neighbours(reader, track, period, state_from_ns)]
    if not (epochs := reader.segment_ids(tracks, *period, also)):
        raise NotFoundError("No segment covers those tracks and times. See `trackseal tracks`.")
    return Chosen(reader, period, epochs)


def write_bundle(chosen: Chosen, signer: Signer, source: bool, sink: Sink) -> None:
    # Through to the head, so that the reader can tie the bundle to a head that they know.
    parts = bundle_parts(chosen, set(chosen.ids if source else ()), to_head=True)
    for data in encode_bundle(parts, signer):
        sink.write(data)


def bundle_parts(chosen: Chosen, with_source: set[bytes], *, to_head: bool) -> Parts:
    """Unless `to_head`, each chain ends at the last checkpoint that a verifier needs."""
    reader = chosen.reader
    for partition, epochs in chosen.epochs.items():
        yield partition_part(reader.log.namespace, partition)
        last, awaited = max(epochs), None
        for checkpoint in checkpoints_after(reader.database, partition, min(epochs)):
            ids = epochs.get(checkpoint.start, [])
            for id_ in ids:
                yield Part.SIGNED, reader.segments.envelope(id_).encode()
            signed = reader.segments.checkpoint(partition, checkpoint)
            yield Part.SIGNED, signed.encode()
            yield from _sources(reader, [id_ for id_ in ids if id_ in with_source])
            # A retired key counts only in a chain that leads to where it retired.
            if retirement := reader.segments.trust.retired.get(signed.key_id):
                awaited = retirement.heads.get(partition)
            if awaited == checkpoint.id:
                awaited = None
            if not to_head and checkpoint.start >= last and awaited is None:
                break


def _provisional_in(reader: TrackReader, track: str, from_ns: int, to_ns: int) -> bool:
    if any(from_ns - LOOKBACK_NS <= c.t_ns <= to_ns for c in reader.tail(track).changes(track)):
        return True
    lines = (reader.timeline(track, frame, from_ns, to_ns) for frame in reader.frames(track))
    return any(line.citing_range(from_ns, to_ns)[1] for line in lines)


def _neighbours(reader: TrackReader, track: str, period: Period, state_from_ns: int) -> list[bytes]:
    """Segments just outside the period, from which a line is drawn or state carries into it."""
    receipts: list[Receipt] = []
    for t_ns in set(period) - set(ALL_TIME):
        for frame in reader.frames(track):
            line = reader.timeline(track, frame, t_ns, t_ns)
            firsts, lasts = line.stretches
            if ((firsts <= t_ns) & (t_ns <= lasts)).any():
                receipts += line.citing_range(t_ns, t_ns)[0]
    if receipts or reader.segments_of([track], *period):
        state = state_at(reader, track, period[0])
        if state.stated_ns is not None and state.stated_ns >= state_from_ns:
            receipts += state.receipts
        # Without its break, a field that has ended would seem to carry on.
        for change, receipt in recent_changes(reader, track, period[0]):
            if receipt and change.field == EVERY_FIELD and change.t_ns >= period[0] - LOOKBACK_NS:
                receipts.append(receipt)
    return [bytes.fromhex(receipt.id) for receipt in receipts]


def _sources(reader: TrackReader, ids: list[bytes]) -> Parts:
    for segment, rows in reader.source([reader.segments.segment(id_) for id_ in ids]):
        yield Part.SOURCE, segment.id + b"".join(leaves(segment.track, rows))

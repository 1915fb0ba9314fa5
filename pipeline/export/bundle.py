"""Writing a bundle: the signed segments behind a period, which verify with no store."""

from collections.abc import Iterator, Sequence

from pipeline.events.errors import NotFoundError
from pipeline.events.state import LOOKBACK_NS
from pipeline.events.topics import partition_of
from pipeline.export.target import Sink
from pipeline.queries.lines import Selection
from pipeline.queries.scope import ALL_TIME, Period
from pipeline.tracks.bundle import (
    Part,
    encode_bundle,
    partition_part,
)
from pipeline.tracks.segment import leaves
from pipeline.upkeep.backend import Backend
from pipeline.views.tracks.epochs import checkpoints_after
from pipeline.views.tracks.reader import TrackReader
from pipeline.views.tracks.state import state_at


def write_bundle(backend: Backend, selection: Selection, sink: Sink) -> int:
    """Write the whole segments that an answer in the period can rest on. Return their count."""
    signer, tracks, period = backend.keys.signer, selection.tracks, selection.period
    reader = backend.tracks.reader(tracks)
    live = [track for track in tracks if reader.tail(track).windows(track)]
    if any(_provisional_in(reader, track, *period) for track in live):
        backend.flush(partition_of(track, backend.log.partitions) for track in live)
        reader = backend.tracks.reader(tracks)
    chosen = reader.segment_ids(tracks, *period, _neighbours(reader, tracks, period))
    if not chosen:
        raise NotFoundError("No segment covers those tracks and times. See `trackseal tracks`.")
    for data in encode_bundle(_parts(reader, chosen, selection.source), signer):
        sink.write(data)
    return sum(len(ids) for epochs in chosen.values() for ids in epochs.values())


def _provisional_in(reader: TrackReader, track: str, from_ns: int, to_ns: int) -> bool:
    if any(from_ns - LOOKBACK_NS <= c.t_ns <= to_ns for c in reader.tail(track).changes(track)):
        return True
    lines = (reader.timeline(track, frame, from_ns, to_ns) for frame in reader.frames(track))
    return any(line.citing_range(from_ns, to_ns)[1] for line in lines)


def _neighbours(reader: TrackReader, tracks: Sequence[str], period: Period) -> list[bytes]:
    """Segments just outside the period, from which a line is drawn or state carries into it."""
    ids = []
    for track in tracks:
        for t_ns in set(period) - set(ALL_TIME):
            for frame in reader.frames(track):
                line = reader.timeline(track, frame, t_ns, t_ns)
                firsts, lasts = line.stretches
                if ((firsts <= t_ns) & (t_ns <= lasts)).any():
                    ids += [bytes.fromhex(r.id) for r in line.citing_range(t_ns, t_ns)[0]]
        if reader.segments_of([track], *period):
            ids += [bytes.fromhex(r.id) for r in state_at(reader, track, period[0]).receipts]
    return ids


def _parts(
    reader: TrackReader, chosen: dict[int, dict[int, list[bytes]]], source: bool
) -> Iterator[tuple[Part, bytes]]:
    for partition, epochs in chosen.items():
        yield partition_part(reader.log.namespace, partition)
        # Through to the head, so that the reader can tie the bundle to a head that they know.
        for checkpoint in checkpoints_after(reader.database, partition, min(epochs)):
            ids = epochs.get(checkpoint.start, [])
            for id_ in ids:
                yield Part.SIGNED, reader.segments.envelope(id_).encode()
            signed = reader.segments.checkpoint(partition, checkpoint)
            yield Part.SIGNED, signed.encode()
            if source:
                yield from _sources(reader, ids)


def _sources(reader: TrackReader, ids: list[bytes]) -> Iterator[tuple[Part, bytes]]:
    for segment, rows in reader.source([reader.segments.segment(id_) for id_ in ids]):
        yield Part.SOURCE, segment.id + b"".join(leaves(segment.track, rows))

"""Making damaged segments, checkpoints and packs again, each in its old place and with its old id.

Nothing is written unless a signed checkpoint names its id. Callers hold the upkeep lock.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress

from pipeline.agents.compactor import Compactor
from pipeline.events import wire
from pipeline.events.envelope import Domain, Envelope, Place
from pipeline.events.errors import FormatError, StoreError, VerificationError
from pipeline.events.topics import Topic
from pipeline.events.wire import Damaged
from pipeline.log.source import Source
from pipeline.queries.checks import unreadable_packs
from pipeline.tracks.checkpoints import Head, decode_checkpoint, encode_checkpoint
from pipeline.tracks.packed import NOT_PACKED, PACK_DECODERS, Pack, decode_packed, encode_pack
from pipeline.tracks.segment import Segment, seal, sign_segment, with_id
from pipeline.upkeep.backend import Backend
from pipeline.views.tracks import epochs


def from_source(
    backend: Backend, partition: int, epoch: range, ids: Collection[bytes]
) -> list[Segment]:
    """Those of an epoch's segments that its source still gives."""
    view, others = backend.tracks, []
    for row in epochs.segments_in(view.database, partition, epoch):
        with suppress(VerificationError):
            if row.id not in ids:
                others.append(view.segments.load(row.id))
    return list(Source(backend.log, partition).rebuild(epoch, ids, others))


def rebuild_segments(
    backend: Backend, partition: int, epoch: range, ids: Collection[bytes]
) -> bool:
    """Return whether any was rebuilt."""
    view, database = backend.tracks, backend.tracks.database
    checkpoint = epochs.checkpoint_at(database, partition, epoch.start)
    rebuilt = {segment.id: segment for segment in from_source(backend, partition, epoch, ids)}
    if not (checkpoint and rebuilt):
        return False
    present, free = _places(backend, partition, epochs.records_of(database, partition, checkpoint))
    signed = view.segments.signed_at(partition, checkpoint.cursor - 1, checkpoint.id)
    values, at = {}, -1
    # They were written in the order of the list, and views that are kept look for each there.
    for id_ in decode_checkpoint(signed).segments:
        if id_ in present:
            at = present[id_]
        elif free and not epochs.is_gone(database, id_):
            free.remove(at := next((offset for offset in free if offset > at), free[0]))
            if id_ in rebuilt:
                values[at] = sign_segment(backend.keys.signer, rebuilt[id_]).encode()
    backend.log.rewrite(Topic.SEGMENTS, partition, values)
    return bool(values)


def rebuild_checkpoints(backend: Backend, partition: int, gap: range) -> bool:
    """Rebuild the checkpoints of these offsets, if they lead to the one that follows them."""
    view, signer = backend.tracks, backend.keys.signer
    before = epochs.last_checkpoint(view.database, partition, gap.start)
    after = epochs.checkpoint_at(view.database, partition, gap.stop)
    assert after is not None
    found = list(
        _checkpoints(
            backend, partition, Head(before.id, before.end) if before else Head(), gap.stop
        )
    )
    following = decode_checkpoint(view.segments.signed_at(partition, after.cursor - 1, after.id))
    if not found or found[-1].id != following.previous:
        return False
    present, free = _places(backend, partition, epochs.records_of(view.database, partition, after))
    values, taken = {}, -1
    for checkpoint in map(decode_checkpoint, found):
        # It must follow its segments, and leave room for those that are yet to be rebuilt.
        ids = [id_ for id_ in checkpoint.segments if not epochs.is_gone(view.database, id_)]
        last = max((present.get(id_, -1) for id_ in ids), default=-1)
        room = sorted(at for at in free if at > taken)[sum(id_ not in present for id_ in ids) :]
        if (taken := next((at for at in room if at > last), -1)) < 0:
            return False
        values[taken] = signer.sign(Domain.CHECKPOINT, encode_checkpoint(checkpoint)).encode()
    backend.log.rewrite(Topic.SEGMENTS, partition, values)
    return True


def rebuild_packs(backend: Backend, partition: int) -> int:
    """Write each damaged pack again, and return how many there were."""
    log, newest, count = backend.log, {"pack": max(PACK_DECODERS["pack"])}, 0
    for place in list(unreadable_packs(log, partition)):
        found = log.read(Topic.PACKS, partition, place, place + 1)
        with suppress(VerificationError):  # its checkpoint is damaged too
            later = any(wire.is_later(record.value, newest) for record in found)
            if not later and (pack := _pack_at(backend, partition, place)):
                log.rewrite(Topic.PACKS, partition, {place: encode_pack(pack)})
                count += 1
    return count


def _pack_at(backend: Backend, partition: int, place: int) -> Pack | None:
    """List the packed records between two other packs, by the ids that they seal to."""
    log, view, source = backend.log, backend.tracks, Source(backend.log, partition)
    before = source.last_pack(lambda pack: pack.place < place)
    after = source.first_pack(lambda pack: pack.place > place)
    start = before.checkpoint.end if before else 0
    epoch = next(epochs.checkpoints_after(view.database, partition, start), None)
    if epoch is None or (after and after.checkpoint.start <= epoch.start):
        return before or after  # this one didn't count, and nor does a copy of another
    signed = view.segments.signed_at(partition, epoch.cursor - 1, epoch.id)
    end, total_bytes = (before.end, before.total_bytes) if before else (0, 0)
    places = {}
    for offset, _, value in log.scan(Topic.PACKED, partition, end, after.end if after else None):
        with suppress(FormatError):
            header, rows = decode_packed(value)
            if header.receipt.first_offset >= epoch.end:
                break
            places[with_id(seal(header, rows)).id] = offset
        end, total_bytes = offset + 1, total_bytes + len(value)
        if not value:
            break
    offsets = tuple(places.get(id_, NOT_PACKED) for id_ in decode_checkpoint(signed).segments)
    stored_ms = min(epoch.appended_ms, after.stored_ms) if after else epoch.appended_ms
    return Pack(place, signed, stored_ms, offsets, end, total_bytes)


def _checkpoints(backend: Backend, partition: int, head: Head, end: int) -> Iterator[Envelope]:
    """The spare copies in the packs, and after those, what the raw records fold to."""
    log = backend.log
    for pack in Source(log, partition).packs_from(head.end):
        if head.end >= end or pack.checkpoint.previous != head.id:
            break
        yield pack.signed
        head = Head(pack.signed.id, pack.checkpoint.end)
    compactor = Compactor(log.namespace, partition, log.partitions, backend.keys.signer, head)
    with suppress(StoreError):  # some of them are gone
        for record in log.scan(Topic.OBSERVATIONS, partition, head.end, end):
            for topic, _, value in compactor.feed([record]):
                if topic is Topic.SEGMENTS and Domain.CHECKPOINT.tags(value):
                    yield Envelope.decode(value)


def _places(backend: Backend, partition: int, span: range) -> tuple[dict[bytes, int], list[int]]:
    """Where each record that counts lies, by id, and the other offsets: the damaged ones first."""
    trust, present, intact, damaged = backend.keys.trust(), {}, set(), set()
    for offset, _, value in backend.log.scan(Topic.SEGMENTS, partition, span.start, span.stop):
        if isinstance(value, Damaged):
            damaged.add(offset)
        with suppress(FormatError):
            envelope = Envelope.decode(value)
            if trust.counts(envelope, Place(Topic.SEGMENTS, partition, offset)):
                present[envelope.id] = offset
                intact.add(offset)
    free = (offset for offset in span if offset not in intact)
    return present, sorted(free, key=lambda offset: offset not in damaged)

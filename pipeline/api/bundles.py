"""Writing a bundle from a store, and checking one with nothing but public keys."""

from collections.abc import Iterator, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Literal, Protocol

from pipeline.api.context import Context
from pipeline.api.keyfiles import PublicKey, read_public_keys, trust_in
from pipeline.api.pieces import period
from pipeline.events.errors import InputError, NotFoundError
from pipeline.events.topics import partition_of
from pipeline.tracks.bundle import (
    MAGIC,
    Part,
    check_bundle,
    encode_bundle,
    partition_part,
    resembles_bundle,
)
from pipeline.tracks.segment import leaves
from pipeline.tracks.verify import Report
from pipeline.views.reading import Reading

File = str | PathLike[str]
Required = Literal["signed", "verified"]


class Writable(Protocol):
    def write(self, data: bytes, /) -> object: ...


def write_bundle(
    context: Context,
    stream: Writable,
    *,
    tracks: Sequence[str],
    from_ns: int | None = None,
    to_ns: int | None = None,
    source: bool = False,
) -> int:
    """Write the whole segments that an answer in the period can rest on. Return their count."""
    signer = context.keys.signer
    reading = context.tracks.reading(tracks)
    live = [track for track in tracks if reading.tail(track).windows(track)]
    low, high = period(from_ns, to_ns)
    if any(_provisional_in(reading, track, low, high) for track in live):
        context.seal(partition_of(track, context.log.partitions) for track in live)
        reading = context.tracks.reading(tracks)
    chosen = reading.segment_ids(tracks, low, high, _neighbours(reading, tracks, from_ns, to_ns))
    if not chosen:
        raise NotFoundError("No segment covers those tracks and times. See `trackseal tracks`.")
    for data in encode_bundle(_parts(reading, chosen, source), signer):
        stream.write(data)
    return sum(len(ids) for epochs in chosen.values() for ids in epochs.values())


def verify_bundle(
    bundle: File,
    trust: File | Sequence[File],
    *,
    require: Required = "signed",
    expect_heads: Sequence[str] = (),
) -> Report:
    """Check a bundle against the public keys in the PEM files `trust`. It needs no store."""
    return checked_bundle(Path(bundle), keys_in(trust), require, expect_heads)


def keys_in(trust: File | Sequence[File]) -> list[PublicKey]:
    files = [trust] if isinstance(trust, str | PathLike) else trust
    return [key for file in files for key in read_public_keys(Path(file))]


def requires_source(require: str) -> bool:
    if require not in ("signed", "verified"):
        raise InputError(f"require must be 'signed' or 'verified', not {require!r}.")
    return require == "verified"


def checked_bundle(
    path: Path, keys: Sequence[PublicKey], require: str, expect_heads: Sequence[str]
) -> Report:
    require_verified = requires_source(require)
    try:
        with path.open("rb") as file:
            if not resembles_bundle(file.peek(len(MAGIC))[: len(MAGIC)]):
                raise InputError(
                    f"{path} is not a bundle. `trackseal export --format bundle` makes one."
                )
            findings = check_bundle(file.read, partial(trust_in, keys))
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from None
    return findings.report(require_verified=require_verified, heads=expect_heads)


def _provisional_in(reading: Reading, track: str, from_ns: int, to_ns: int) -> bool:
    lines = (reading.timeline(track, frame, from_ns, to_ns) for frame in reading.frames(track))
    return any(line.citing_range(from_ns, to_ns)[1] for line in lines)


def _neighbours(
    reading: Reading, tracks: Sequence[str], from_ns: int | None, to_ns: int | None
) -> list[bytes]:
    """Segments just outside the period, from which a line is drawn into it."""
    ids = []
    for track in tracks:
        for t_ns in {from_ns, to_ns} - {None}:
            assert t_ns is not None
            for frame in reading.frames(track):
                line = reading.timeline(track, frame, t_ns, t_ns)
                firsts, lasts = line.stretches
                if ((firsts <= t_ns) & (t_ns <= lasts)).any():
                    ids += [bytes.fromhex(r.id) for r in line.citing_range(t_ns, t_ns)[0]]
    return ids


def _parts(
    reading: Reading, chosen: dict[int, dict[int, list[bytes]]], source: bool
) -> Iterator[tuple[Part, bytes]]:
    for partition, epochs in chosen.items():
        yield partition_part(reading.log.namespace, partition)
        # Through to the head, so that the reader can tie the bundle to a head that they know.
        for start, checkpoint in reading.database.query(
            "SELECT start, envelope FROM checkpoints WHERE partition = ? AND start >= ? "
            "ORDER BY start",
            (partition, min(epochs)),
        ):
            ids = epochs.get(start, [])
            for id_ in ids:
                yield Part.SIGNED, reading.segments.envelope(id_).encode()
            yield Part.SIGNED, checkpoint
            if source:
                yield from _sources(reading, ids)


def _sources(reading: Reading, ids: list[bytes]) -> Iterator[tuple[Part, bytes]]:
    segments = {id_: segment for id_ in ids if (segment := reading.segments.evidence(id_).segment)}
    owners = {(segment.track, segment.receipt): id_ for id_, segment in segments.items()}
    for segment, rows in reading.source(list(segments.values())):
        id_ = owners[segment.track, segment.receipt]
        yield Part.SOURCE, id_ + b"".join(leaves(segment.track, rows))

"""Seeded alterations of bundles, most of them signed again as a holder of the key could.

Only those reach the checks that lie behind the manifest's.
"""

import io
import struct
from contextlib import suppress
from dataclasses import replace

from pipeline.events.envelope import Domain, Envelope
from pipeline.events.errors import FormatError
from pipeline.events.state import Change
from pipeline.kernels.merkle import merkle_root
from pipeline.tracks.bundle import MAGIC, Part, encode_bundle
from pipeline.tracks.segment import decode_segment, encode_segment, leaves, read_leaves
from tests.support.tracks import KEY, SIGNER


def parts_of(data):
    """Without the manifest."""
    stream, parts = io.BytesIO(data[len(MAGIC) :]), []
    while frame := stream.read(5):
        kind, size = struct.unpack("<BI", frame)
        parts.append((kind, stream.read(size)))
    return parts[:-1]


def bundle_of(parts):
    return b"".join(encode_bundle(parts, SIGNER))


def edited(data, rng, start=0):
    """With one bit or byte changed, added or dropped."""
    at = rng.randrange(start, len(data))
    new = rng.choices(
        [[data[at] ^ 1 << rng.randrange(8)], [(data[at] + 1) % 256], [], [data[at], data[at]]],
        [12, 6, 1, 1],
    )[0]
    return data[:at] + bytes(new) + data[at + 1 :]


def with_body(parts, index, body):
    """Signs `body` in place of that part, and all that names it after it."""
    parts, renamed = list(parts), {}
    for i, (kind, data) in enumerate(parts[index:], index):
        old = Envelope.decode(data) if kind == Part.SIGNED else None
        new = body if i == index else old.body if old else data
        for before, after in renamed.items():
            new = new.replace(before, after)
        if old and new != old.body:
            envelope = Envelope(new, SIGNER.key_id, KEY.sign(new))
            renamed[old.id], parts[i] = envelope.id, (kind, envelope.encode())
        elif not old:
            parts[i] = kind, new
    return parts


def _signed(parts, tag):
    found = ((i, Envelope.decode(d)) for i, (kind, d) in enumerate(parts) if kind == Part.SIGNED)
    return [(i, envelope) for i, envelope in found if envelope.body.startswith(tag)]


def unsigned(parts, rng):
    data = bundle_of(parts)
    return rng.choice([edited(data, rng)] * 4 + [data[: rng.randrange(9, len(data))], data + b"\0"])


def shortened(parts, rng):
    """Sound but for its manifest, which is that of the whole."""
    whole = bundle_of(parts)
    manifest = whole[len(MAGIC) + sum(5 + len(data) for _, data in parts) :]
    gone = rng.choice([i for i, (kind, _) in enumerate(parts) if kind == Part.SOURCE])
    return bundle_of(parts[:gone] + parts[gone + 1 :])[: -len(manifest)] + manifest


def part(parts, rng):
    parts, (i, j) = list(parts), rng.sample(range(len(parts)), 2)
    match rng.randrange(6):
        case 0:
            del parts[i]
        case 1:
            parts.insert(rng.choice([i, j]), parts[i])
        case 2:
            parts[i], parts[j] = parts[j], parts[i]
        case 3:
            parts[i] = rng.randrange(6), parts[i][1]
        case 4:
            parts = parts[:i] + parts[j:]
        case _:
            parts[i] = parts[i][0], edited(parts[i][1], rng)
    return bundle_of(parts)


def segment(parts, rng):
    index, envelope = rng.choice(_signed(parts, b"TSEG"))
    # The anchors are most of a body, so every other edit is kept to the fields before them.
    cut = rng.choice([len(envelope.body), 150])
    return bundle_of(
        with_body(parts, index, edited(envelope.body[:cut], rng) + envelope.body[cut:])
    )


def restated(parts, rng):
    """A segment that is well formed and makes another claim, which a changed byte seldom gives."""
    index, envelope = rng.choice(_signed(parts, b"TSEG"))
    old = decode_segment(envelope)
    runs, policy = old.runs, old.policy
    match rng.randrange(5):
        case 0:
            new = replace(old, policy=policy.model_copy(update={"compress": not policy.compress}))
        case 1:
            bound = {rng.choice(["max_error_m", "max_error_s", "max_gap_s"]): rng.uniform(0.01, 1)}
            new = replace(old, policy=policy.model_copy(update=bound))
        case 2:
            flags = runs.flags.copy()
            flags[rng.randrange(len(flags))] = rng.randrange(3)
            new = replace(old, runs=replace(runs, flags=flags))
        case 3:
            new = replace(old, runs=replace(runs, error_m=runs.error_m * rng.random()))
        case _:
            field = rng.choice(["", "a\x85", "é" * 32, "é" * 33, "\ufeff"])
            value = rng.choice([None, True, float("inf"), "é" * 256, "é" * 257])
            new = replace(old, changes=(*old.changes, Change(old.period[0], field, value)))
    return bundle_of(with_body(parts, index, Domain.SEGMENT.body(encode_segment(new), new.version)))


def checkpoint(parts, rng):
    index, envelope = rng.choice(_signed(parts, b"TCKP"))
    cut = rng.choice([len(envelope.body), 24])
    return bundle_of(
        with_body(parts, index, edited(envelope.body[:cut], rng) + envelope.body[cut:])
    )


def source(parts, rng):
    """Other rows, with a Merkle root to match."""
    at = rng.choice([i for i, (kind, _) in enumerate(parts) if kind == Part.SOURCE])
    parts, data = list(parts), parts[at][1]
    parts[at] = Part.SOURCE, edited(data, rng, 32)
    index, envelope = next(each for each in _signed(parts, b"TSEG") if each[1].id == data[:32])
    with suppress(FormatError):
        root = merkle_root(leaves(*read_leaves(parts[at][1][32:])))
        body = envelope.body.replace(decode_segment(envelope).receipt.root, root)
        parts = with_body(parts, index, body)
    return bundle_of(parts)


def _without_source(way):
    return lambda parts, rng: way([each for each in parts if each[0] != Part.SOURCE], rng)


WAYS = [unsigned, shortened, part, checkpoint, segment, segment, restated, source, source, source]
WAYS += map(_without_source, [part, segment, segment])

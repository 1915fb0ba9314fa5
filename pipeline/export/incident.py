"""Writing an incident file: one web page with a bundle, its unsigned details and a seal."""

import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

from pipeline.events.envelope import Domain, Envelope, Signer
from pipeline.events.errors import InputError, LimitError, NotFoundError, VerificationError
from pipeline.events.times import SECOND_NS, Time, asked_ns, format_time, to_seconds
from pipeline.export.bundle import Chosen, Parts, Reach, bundle_parts, choose_segments
from pipeline.export.incident_details import details_of
from pipeline.export.incident_page import page_with
from pipeline.export.target import Target, open_target, path_of
from pipeline.keys.pem import PublicKey, trust_in
from pipeline.log.watching import rules_end
from pipeline.queries.alerts import find_alerts
from pipeline.queries.scope import ALL_TIME, Period, Scope, Tracks
from pipeline.tracks.bundle import Part, check_bundle, encode_bundle
from pipeline.tracks.incident import FILE_BYTES, sealed
from pipeline.upkeep.backend import Backend
from pipeline.views.tracks.reader import TrackReader
from pipeline.views.tracks.summaries import track_summaries

AROUND_S = 30.0
MAX_AROUND_S = 12 * 3600
MAX_TRACKS = 500
# The page's verifier refuses more than these.
BUNDLE_BYTES = 64 * 2**20
MAX_ANCHORS = 2_000_000
# Older state would bring its segment's positions, and every checkpoint since.
_STATE_AGE_NS = 86_400 * SECOND_NS
_NARROW = "Name fewer tracks with --track, or give a shorter --around."


@dataclass(frozen=True, slots=True)
class Incident:
    """What an incident file holds. `verdict` is `signed` if any segment's source was pruned.

    `heads` are its last checkpoints, and `fingerprints` those of the keys that signed in it.
    """

    path: str | None
    bytes: int
    at_ns: int
    from_ns: int
    to_ns: int
    tracks: tuple[str, ...]
    segments: int
    verdict: Literal["verified", "signed"]
    reach: Reach
    heads: tuple[str, ...]
    fingerprints: tuple[str, ...]
    warnings: tuple[str, ...]


def write_incident(
    backend: Backend, scope: Scope, target: Target, at: Time, around_s: float, tracks: Tracks
) -> Incident:
    _check_suffix(target)
    at_ns = asked_ns(at)
    period = _period_around(at_ns, around_s)
    names, unobserved = _tracks_in(scope, tracks, period)
    chosen = choose_segments(backend, names, period, period[0] - _STATE_AGE_NS)
    signer, with_source = backend.keys.signer, chosen.with_source()
    bundle = _Bundle(chosen, with_source, signer)
    _require_passing(bundle.data, backend.keys.public())
    # Without their retirements, which tell of every partition.
    keys = [PublicKey(key.key) for key in backend.keys.public() if key.id in bundle.key_ids]
    alerts = []
    if rules_end(backend.log):
        backend.agents.catch_up("watcher")
        found = find_alerts(scope, backend.alerts, None, None, period, None)
        alerts = [alert for alert in found if alert.track in names]
    details = details_of(scope, chosen.reader.sealed(), names, at_ns, period, keys, alerts)
    page = sealed(page_with(bundle.data, details), signer)
    if len(page) > FILE_BYTES:
        raise LimitError(f"The incident file would be over {FILE_BYTES >> 20} MiB. {_NARROW}")
    with open_target(target) as sink:
        sink.write(page)
    warnings = [f"{name!r} was not observed in the period." for name in unobserved]
    if pruned := len(chosen.ids) - len(with_source):
        warnings.append(
            f"The source of {pruned} of its segments was pruned, so the file is `signed` and not "
            "`verified`: the bound can't be checked again."
        )
    return Incident(
        path_of(target),
        len(page),
        at_ns,
        *period,
        tracks=tuple(names),
        segments=len(chosen.ids),
        verdict="signed" if pruned else "verified",
        reach=chosen.reach,
        heads=tuple(bundle.heads),
        fingerprints=tuple(key.fingerprint for key in keys),
        warnings=tuple(warnings),
    )


def write_empty_page(target: Target) -> int:
    """The page with no data, which checks the files that are dropped on it. Returns its size."""
    _check_suffix(target)
    with open_target(target) as sink:
        return sink.write(page_with(b"", None))


def _check_suffix(target: Target) -> None:
    path = path_of(target)
    if path is not None and not path.lower().endswith((".html", ".htm")):
        raise InputError(f"A browser wouldn't open {path} as a page. End the name in .html.")


def _period_around(at_ns: int, around_s: float) -> Period:
    try:
        seconds = float(to_seconds(around_s))
    except (TypeError, ValueError):
        seconds = math.nan
    if not 0 < seconds <= MAX_AROUND_S:
        raise InputError(
            f"The time around an incident must be above 0 s and at most {MAX_AROUND_S // 3600} h."
        )
    around_ns = max(round(seconds * SECOND_NS), 1)
    return max(at_ns - around_ns, ALL_TIME[0]), min(at_ns + around_ns, ALL_TIME[1])


def _tracks_in(scope: Scope, tracks: Tracks, period: Period) -> tuple[list[str], list[str]]:
    """The tracks to hold, and what was asked for but not observed in the period.

    A track that was asked for by its name is held even so.
    """
    asked = [tracks] if isinstance(tracks, str) else tracks
    reader, names = scope.many(asked)
    wanted, observed = set(names), []
    for found in track_summaries(reader, wanted.__contains__):
        near = found.first_ns <= period[1] and found.last_ns >= period[0]
        if (near or found.damage) and _was_observed(reader, found.track, period):
            observed.append(found.track)
        if len(observed) > MAX_TRACKS:
            break
    if not observed:
        raise NotFoundError(
            f"{'No track was' if asked is None else 'None of those tracks was'} observed from "
            f"{format_time(period[0])} to {format_time(period[1])}. `trackseal tracks` lists their "
            "times, in UTC."
        )
    held, unobserved = set(observed), []
    for each in asked or ():
        if set(matching := scope.many(each)[1]).isdisjoint(observed):
            unobserved.append(each)
            held.update(matching if len(matching) == 1 and not scope.is_pattern(each) else ())
    if len(held) > MAX_TRACKS:
        raise LimitError(f"An incident file holds at most {MAX_TRACKS} tracks. {_NARROW}")
    return sorted(held), unobserved


def _require_passing(bundle: bytes, keys: list[PublicKey]) -> None:
    """The sender should learn of a failure, and not the reader."""
    report = check_bundle(io.BytesIO(bundle).read, partial(trust_in, keys)).report()
    if not report.passed:
        reasons = (*report.problems, *(found.reason for found in report.verdicts if found.reason))
        raise VerificationError(
            f"The incident file would fail its own check. {reasons[0]} Run `trackseal verify`."
        )


def _was_observed(reader: TrackReader, track: str, period: Period) -> bool:
    lines = (reader.timeline(track, frame, *period) for frame in reader.frames(track))
    stretches = (line.stretches for line in lines if line)
    return any(((firsts <= period[1]) & (lasts >= period[0])).any() for firsts, lasts in stretches)


class _Bundle:
    """The bundle's bytes, with the keys that signed in it and each partition's last checkpoint."""

    def __init__(self, chosen: Chosen, with_source: set[bytes], signer: Signer) -> None:
        self.key_ids, self.heads = {signer.key_id.hex()}, list[str]()
        sink = io.BytesIO()
        parts = self._noting(chosen.reader, bundle_parts(chosen, with_source, to_head=False))
        for data in encode_bundle(parts, signer):
            sink.write(data)
            if sink.tell() > BUNDLE_BYTES:
                raise LimitError(f"Its bundle would be over {BUNDLE_BYTES >> 20} MiB. {_NARROW}")
        self.data = sink.getvalue()

    def _noting(self, reader: TrackReader, parts: Parts) -> Iterator[tuple[Part, bytes]]:
        anchors = 0
        for kind, data in parts:
            if kind == Part.PARTITION:
                self.heads.append("")
            elif kind == Part.SIGNED:
                envelope = Envelope.decode(data)
                self.key_ids.add(envelope.key_id.hex())
                if envelope.is_in(Domain.CHECKPOINT):
                    self.heads[-1] = envelope.id.hex()
                else:
                    segment = reader.segments.segment(envelope.id)
                    runs = segment.runs
                    anchors += len(runs.anchors) + len(runs.lost_ns) + len(segment.changes)
            if anchors > MAX_ANCHORS:
                raise LimitError(f"It would hold over {MAX_ANCHORS:,} anchors. {_NARROW}")
            yield kind, data

"""Checking segments against their receipts: a whole log, a bundle, a period or one segment."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import BinaryIO, Literal

import numpy as np

from pipeline.events.envelope import Trust
from pipeline.events.errors import InputError, LimitError, NotFoundError, VerificationError
from pipeline.events.policy import Policy
from pipeline.keys.pem import File, PublicKey, keys_in, trust_in
from pipeline.queries.checks import check_steps, recorded_steps
from pipeline.queries.lines import run_lines
from pipeline.queries.scope import ALL_TIME, Scope
from pipeline.tracks.binary import pack_text
from pipeline.tracks.bundle import MAGIC, check_bundle, resembles_bundle
from pipeline.tracks.damage import Fault
from pipeline.tracks.incident import FILE_BYTES, check_incident, resembles_incident
from pipeline.tracks.source import check_runs
from pipeline.tracks.timeline import Receipt
from pipeline.tracks.verify import Findings, Report, Verdict
from pipeline.views.tracks.damage import known_faults
from pipeline.views.tracks.epochs import checkpoint_with, is_gone
from pipeline.views.tracks.reader import TrackReader
from pipeline.views.tracks.summaries import tracks_by_id
from pipeline.views.tracks.view import TrackView

Required = Literal["signed", "verified"]


@dataclass(frozen=True, slots=True)
class ReceiptVerdict:
    """One segment, checked against its source now. `error_m` and `error_s` are as measured."""

    track: str
    receipt: Receipt
    verdict: Verdict
    reason: str | None
    first_ns: int
    last_ns: int
    frames: tuple[str, ...]
    observations: int
    anchors: int
    error_m: float
    error_s: float
    incompressible: bool
    policy: Policy


@dataclass(frozen=True, slots=True)
class Digest:
    """SHA-256 of the checkpointed anchors' times and positions, and of the segments' bodies."""

    geometry: str
    segments: str


def verify_bundle(
    bundle: File,
    trust: File | Sequence[File],
    *,
    require: Required = "signed",
    expect_heads: Sequence[str] = (),
) -> Report:
    """Check a bundle or an incident file against the keys in the PEM files `trust`.

    It needs no store.
    """
    return check_bundle_file(Path(bundle), keys_in(trust), require, expect_heads)


def check_bundle_file(
    path: Path,
    keys: Sequence[PublicKey],
    require: str,
    expect_heads: Sequence[str],
    view: TrackView | None = None,
) -> Report:
    """`view` is that of the store whose keys these are, which knows its own incident files."""
    require_verified, trust_for = _requires_source(require), partial(trust_in, keys)
    try:
        with path.open("rb") as file:
            if resembles_bundle(file.peek(len(MAGIC))[: len(MAGIC)]):
                findings = check_bundle(file.read, trust_for, expect_heads)
            else:
                findings = check_incident(_incident_in(file, path), trust_for, expect_heads)
                if view is not None:
                    findings.tie_to(partial(_in_history, view))
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from None
    return findings.report(require_verified=require_verified)


def _incident_in(file: BinaryIO, path: Path) -> bytes:
    if path.stat().st_size > FILE_BYTES or len(data := file.read(FILE_BYTES + 1)) > FILE_BYTES:
        raise LimitError(
            f"{path} is not a bundle, and an incident file is at most {FILE_BYTES >> 20} MiB."
        )
    if not resembles_incident(data):
        raise InputError(
            f"{path} is not a bundle or an incident file. `trackseal export --format bundle` and "
            "`trackseal incident` make them."
        )
    return data


def _in_history(view: TrackView, partition: int, id_: bytes) -> bool:
    reader = view.reader(strict=False)
    row = checkpoint_with(reader.database, partition, id_)
    return row is not None and reader.segments.checkpoint(partition, row).id == id_


def check_log(
    scope: Scope,
    trust: Sequence[PublicKey] | Trust,
    require: str,
    expect_heads: Sequence[str],
    each: bool,
) -> Report:
    """Given the store's own `Trust`, and not other keys, it also tells `status` what fails."""
    view, require_verified = scope.view, _requires_source(require)
    own = isinstance(trust, Trust)
    keys = trust if isinstance(trust, Trust) else trust_in(trust, view.log.namespace)
    visible = None if scope.sees_all else scope.visible
    findings = Findings(keys, expect_heads, each=each, visible=visible)
    for _ in recorded_steps(view, findings) if own else check_steps(view.log, findings):
        pass
    if scope.sees_all:
        return findings.report(require_verified=require_verified)
    if findings.faults or findings.problems:
        _narrow(findings, scope)
    report = findings.report(require_verified=require_verified)
    verdicts = (found if found.track else replace(found, id="") for found in report.verdicts)
    return replace(report, verdicts=tuple(verdicts))


def _narrow(findings: Findings, scope: Scope) -> None:
    """Keep what `status` would show to this scope: the view knows whose most damage is."""
    reader = scope.view.reader(strict=False)
    partitions, known = scope.partitions(reader), defaultdict(list)
    for fault in known_faults(reader.database):
        known[fault.key].append(fault)

    def concerning(fault: Fault) -> Fault | None:
        if is_gone(reader.database, fault.key):
            return None
        each = known.get(fault.key, [fault])
        return next((one for one in each if one.concerns(scope.visible, partitions)), None)

    findings.narrow(concerning, partitions)


def receipt_verdict(scope: Scope, id_: str) -> ReceiptVerdict:
    """`id_` may be the first eight or more digits of an id."""
    reader = scope.view.reader(strict=False)
    rows = []
    if 8 <= len(id_) <= 64 and not id_.lower().strip("0123456789abcdef"):
        ends = [bytes.fromhex(id_.ljust(64, digit)) for digit in "0f"]
        found = tracks_by_id(reader.database, *ends)
        rows = [key for key, track in found.items() if scope.visible(track)]
    if len(rows) != 1:
        raise NotFoundError(f"No single segment has the id {id_[:64]!r}. Give more of its digits.")
    return _checked(reader, rows[0])


def cited(scope: Scope, track: str, from_ns: int, to_ns: int) -> list[ReceiptVerdict]:
    """The segments that cover a track's period, in time order. Empty if it is out of scope."""
    if not scope.visible(track):
        return []
    reader = scope.view.reader([track])
    found = [_checked(reader, id_) for id_ in reader.segments_of([track], from_ns, to_ns)]
    return sorted(found, key=lambda verdict: verdict.first_ns)


def digest(scope: Scope) -> Digest:
    reader = scope.view.reader().sealed()
    tracks = list(filter(scope.visible, reader.names()))
    geometry = hashlib.sha256()
    for track in tracks:
        for frame in reader.frames(track):
            anchors = hashlib.sha256()
            for line in run_lines(reader, track, frame, ALL_TIME, as_signed=True):
                table = np.column_stack([line.rows.t_ns, line.rows.xyz.view(np.int64)])
                anchors.update(np.ascontiguousarray(table, "<i8").data)
            geometry.update(pack_text(track) + pack_text(frame) + anchors.digest())
    segments = hashlib.sha256(b"".join(reader.segments_of(tracks, *ALL_TIME)))
    return Digest(geometry.hexdigest(), segments.hexdigest())


def _checked(reader: TrackReader, id_: bytes) -> ReceiptVerdict:
    evidence = reader.segments.evidence(id_)
    segment, runs = evidence.segment, evidence.runs
    assert segment is not None and evidence.receipt is not None
    verdict: Verdict = "verified"
    reason = None
    try:
        for _, rows in reader.source([segment]):
            check_runs(segment, rows)
    except NotFoundError:
        verdict = "signed"
    except VerificationError as error:
        verdict, reason = "failed", str(error)
    first_ns, last_ns = segment.period
    return ReceiptVerdict(
        track=segment.track,
        receipt=evidence.receipt,
        verdict=verdict,
        reason=reason,
        first_ns=first_ns,
        last_ns=last_ns,
        frames=runs.anchors.frames,
        observations=segment.observations,
        anchors=len(runs.anchors),
        error_m=float(runs.error_m.max(initial=0)),
        error_s=int(runs.error_ns.max(initial=0)) / 1e9,
        incompressible=segment.incompressible,
        policy=segment.policy,
    )


def _requires_source(require: str) -> bool:
    if require not in ("signed", "verified"):
        raise InputError(f"require must be 'signed' or 'verified', not {require!r}.")
    return require == "verified"

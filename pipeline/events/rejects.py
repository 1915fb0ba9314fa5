"""Which rows may enter the log, and the `rejects` topic's records of what could not be used.

Writers screen rows as they arrive, and the compactor checks them again.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from pipeline.events import limits, wire
from pipeline.events.errors import FormatError, explain
from pipeline.events.names import name_fault
from pipeline.events.rows import COVARIANCE, LOST, Batch, Codes, Mask, Rows
from pipeline.events.times import format_time

_PER_RECORD = 200
_FUTURE = "The time is in the future. Check the source's clock."
_NAME_RULE = f"1 to {limits.NAME_BYTES} bytes of text with no control character"
Fault = tuple[str, str, Mask]


def _capped(text: object) -> object:
    if isinstance(text, str):
        return text[: limits.REJECT_TEXT_CHARS].encode(errors="backslashreplace").decode()
    return text


_Text = Annotated[str, BeforeValidator(_capped)]


class Reject(BaseModel):
    """One unusable row or record.

    `reason` is one word from a small set, since metrics count by it. `source` is a file, bridge or
    topic, and `line` the line, row or offset there. `text` is the start of what was refused.
    """

    model_config = ConfigDict(frozen=True)

    reason: str = Field(pattern=r"^[a-z_]{1,32}$")
    message: _Text
    source: _Text = ""
    line: int | None = Field(default=None, ge=0, lt=2**63)
    track: _Text | None = None
    text: _Text = ""
    capture: str | None = Field(default=None, max_length=64)


def abridged(rejects: list[Reject], most: int | None) -> list[Reject]:
    """The first `most` rejects of one source, and then one for each reason that counts the rest."""
    if most is None:
        return rejects
    rest = Counter(reject.reason for reject in rejects[most:])
    return rejects[:most] + [
        Reject(
            reason=reason,
            message=f"Further rows of this write that were refused for this reason: {count:,}.",
            source=rejects[most].source,
        )
        for reason, count in rest.items()
    ]


def encode_rejects(rejects: Sequence[Reject]) -> Iterator[bytes]:
    for start in range(0, len(rejects), _PER_RECORD):
        items = [r.model_dump(exclude_defaults=True) for r in rejects[start : start + _PER_RECORD]]
        yield wire.pack("rejects", {"rejects": items}, DECODERS)


def decode_rejects(data: bytes) -> list[Reject]:
    return wire.unpack(data, DECODERS)


def _rejects_v1(fields: dict[str, object]) -> list[Reject]:
    if not isinstance(items := fields.get("rejects"), list):
        raise FormatError("The record holds no list of rejects.")
    try:
        return [Reject.model_validate(item) for item in items]
    except ValidationError as error:
        raise FormatError(f"A reject is malformed: {explain(error)}.") from None


DECODERS: dict[str, wire.Decoders[list[Reject]]] = {"rejects": {1: _rejects_v1}}


def row_faults(rows: Rows) -> Iterator[Fault]:
    """The reason, message and rows of each rule that some row breaks."""
    if not len(rows):
        return
    if rows.t_ns.min() < -limits.TIME_NS or rows.t_ns.max() > limits.TIME_NS:
        outside = (rows.t_ns < -limits.TIME_NS) | (rows.t_ns > limits.TIME_NS)
        yield "time", "The time is outside the years 1824 to 2115. Check its unit.", outside
    if not (rows.xyz.min() >= -limits.COORDINATE_M and rows.xyz.max() <= limits.COORDINATE_M):
        bad = ~(np.abs(rows.xyz) <= limits.COORDINATE_M).all(axis=1) & (rows.frame != LOST)
        if bad.any():
            yield "position", "x, y and z must be finite numbers within 1e9 m of the origin.", bad
    for name, values in rows.extras.items():
        if name == "confidence":
            if (bad := (values < 0) | (values > 1)).any():
                yield "confidence", "The confidence must be between 0 and 1.", bad
        elif (bad := np.isinf(values)).any():
            yield "value", f"{name} must be a finite number, or left out.", bad


def screen(
    batch: Batch, source: str = "", *, latest_ns: int | None = None
) -> tuple[Batch, list[Reject]]:
    """The usable rows, and a reject for each other row. Unknown covariances are left out."""
    batch = replace(batch, rows=_without_unknown_covariance(batch.rows))
    rows = batch.rows
    faults = [
        *_name_faults("track", batch.track, batch.tracks),
        *_name_faults("frame", rows.frame, rows.frames),
        *row_faults(rows),
    ]
    if latest_ns is not None and (ahead := rows.t_ns > latest_ns).any():
        faults.append(("future", _FUTURE, ahead))
    if not faults:
        return _screen_reports(batch, source, latest_ns, set())
    rejects: dict[int, Reject] = {}
    for reason, message, bad in faults:
        for row in np.flatnonzero(bad).tolist():
            if row not in rejects:
                rejects[row] = _reject(batch, row, reason, message, source)
    good = ~np.logical_or.reduce([bad for _, _, bad in faults])
    refused = {(batch.tracks[batch.track[row]], int(rows.t_ns[row])) for row in rejects}
    batch, of_state = _screen_reports(batch.take(good), source, latest_ns, refused)
    return batch, [*(rejects[row] for row in sorted(rejects)), *of_state]


def _screen_reports(
    batch: Batch, source: str, latest_ns: int | None, refused: set[tuple[str, int]]
) -> tuple[Batch, list[Reject]]:
    """State goes with its row if that was `refused`, and needs no reject of its own."""
    if not batch.reports:
        return batch, []
    unusable = set(filter(name_fault, {report.track for report in batch.reports}))
    reports, rejects = [], []
    for report in batch.reports:
        track, t_ns = report.track, report.t_ns
        if (track, t_ns) in refused:
            continue
        if track in unusable:
            why = f"The track's name must be {_NAME_RULE}."
            rejects.append(Reject(reason="track", message=why, source=source, line=report.line))
        elif latest_ns is not None and t_ns > latest_ns:
            rejects.append(
                Reject(
                    reason="future", message=_FUTURE, source=source, line=report.line, track=track
                )
            )
        else:
            reports.append(report)
    return replace(batch, reports=reports), rejects


def _name_faults(kind: str, codes: Codes, names: Sequence[str]) -> Iterator[Fault]:
    unusable = [code for code, name in enumerate(names) if name_fault(name)]
    if unusable and (bad := np.isin(codes, unusable)).any():
        yield kind, f"The {kind}'s name must be {_NAME_RULE}.", bad


def _without_unknown_covariance(rows: Rows) -> Rows:
    """Sensors say "unknown" with all zeros, or with a huge or negative variance on an axis."""
    present = [name for name in COVARIANCE if name in rows.extras]
    if not present:
        return rows
    silent = np.isnan(rows.variance_m2())
    unknown = {}
    for axis in "xyz":
        variance = rows.extra(f"cov_{axis}{axis}")
        unknown[axis] = silent | (variance < 0) | (variance >= limits.UNKNOWN_VARIANCE_M2)
    extras = dict(rows.extras)
    for name in present:
        extras[name] = np.where(unknown[name[-2]] | unknown[name[-1]], np.nan, extras[name])
    return replace(rows, extras=extras)


def _reject(batch: Batch, row: int, reason: str, message: str, source: str) -> Reject:
    rows = batch.rows
    track = batch.tracks[batch.track[row]]
    values = dict(zip("xyz", rows.xyz[row].tolist(), strict=True))
    values |= {name: float(column[row]) for name, column in rows.extras.items()}
    frame = "lost" if rows.frame[row] == LOST else f"frame={rows.frames[rows.frame[row]]!r}"
    text = " ".join(f"{name}={value!r}" for name, value in values.items())
    return Reject(
        reason=reason,
        message=message,
        source=source,
        line=row + 1 if batch.line is None else int(batch.line[row]),
        track=None if name_fault(track) else track,
        text=f"track={track!r} t={format_time(rows.t_ns[row])} {frame} {text}",
    )

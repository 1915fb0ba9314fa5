"""Finding a segment's exact rows in the log, and checking them against it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields, replace

import numpy as np

from pipeline.events.errors import FormatError, VerificationError
from pipeline.events.records import Slices, decode_record
from pipeline.events.rows import Ints, Rows
from pipeline.events.state import Change
from pipeline.tracks.changes import pack_changes
from pipeline.tracks.runs import STRAY, Runs, build_runs
from pipeline.tracks.segment import Header, Segment, source_root
from pipeline.tracks.windows import Window, Windows

Stored = tuple[int, int, bytes]  # offset, append time, value
Found = tuple[Segment | None, Rows | VerificationError]


def slices_in(
    records: Iterable[Stored], partition: int, partitions: int
) -> Iterator[tuple[int, Slices]]:
    """The records that hold observations. The compactor passes over the same ones."""
    for offset, _, value in records:
        try:
            record = decode_record(value, partition, partitions)
        except FormatError:
            continue
        if isinstance(record, Slices):
            yield offset, record


def windows_of(
    segments: Sequence[Segment], records: Iterable[tuple[int, Slices]], *, others: bool = False
) -> Iterator[tuple[Segment | None, Window]]:
    """The windows in `records`, cut at the receipts' offsets, each with its segment.

    With `others`, rows that no receipt covers come too, with None.
    """
    starting, ending = defaultdict(list), defaultdict(list)
    for segment in segments:
        starting[segment.receipt.first_offset].append(segment.track)
        ending[segment.receipt.last_offset].append(segment.track)
    wanted = {segment.track for segment in segments}

    def closed() -> Iterator[Window]:
        windows = Windows()
        for offset, record in records:
            if not others and not wanted.issuperset(record.tracks):
                record = record.only([track in wanted for track in record.tracks])
            for track in starting.get(offset, ()):
                yield from windows.close(track)
            yield from windows.add(offset, record)
            for track in ending.get(offset, ()):
                yield from windows.close(track)
        yield from windows.close_all()

    owners = {(s.track, s.receipt.first_offset): s for s in segments}
    for window in closed():
        owner = owners.get((window.track, window.first_offset))
        if owner or others:
            yield owner, window


def rows_in(
    segments: Sequence[Segment], records: Iterable[tuple[int, Slices]], *, others: bool = False
) -> Iterator[Found]:
    """Each segment with its proven rows, or with why there are none. `others` as above."""
    missing = {id(segment): segment for segment in segments}
    for segment, window in windows_of(segments, records, others=others):
        missing.pop(id(segment), None)
        try:
            found: Found = segment, _proven_rows(segment, window) if segment else window.rows()
        except VerificationError as error:
            found = segment, error
        yield found
    for segment in missing.values():
        yield segment, VerificationError("The source rows are damaged or missing from the log.")


def check_source(segment: Segment, header: Header, rows: Rows) -> None:
    own = Header(segment.receipt, segment.track, segment.capture, segment.policy)
    if replace(header, changes=()) != own:
        raise VerificationError("It has another receipt, track, policy or capture.")
    _check_changes(segment, header.changes)
    check_root(segment, rows)


def _check_changes(segment: Segment, changes: Sequence[Change]) -> None:
    # As bytes, since True equals 1.0 and 0.0 equals -0.0.
    if (changes or segment.changes) and pack_changes(changes) != pack_changes(segment.changes):
        raise VerificationError("The source has other changes of state than the segment.")


def _proven_rows(segment: Segment, window: Window) -> Rows:
    """The window's rows, if they are the ones that the segment signed for."""
    if window.last_offset != segment.receipt.last_offset:
        raise VerificationError(
            f"The source ends at offset {window.last_offset}, and the receipt says "
            f"{segment.receipt.last_offset}."
        )
    if window.policy != segment.policy or window.capture != segment.capture:
        raise VerificationError("The source has another policy or capture than the segment.")
    _check_changes(segment, window.changes)
    rows = window.rows()
    check_root(segment, rows)
    return rows


def check_root(segment: Segment, rows: Rows) -> None:
    receipt = segment.receipt
    if len(rows) != receipt.count:
        raise VerificationError(
            f"The source has {len(rows)} rows, and the receipt says {receipt.count}."
        )
    if source_root(segment.track, rows) != receipt.root:
        raise VerificationError("The source rows don't match the receipt's Merkle root.")


def check_runs(segment: Segment, rows: Rows) -> None:
    """Recompute the segment from its source, taking from it only the anchors' times."""
    claimed, policy = segment.runs, segment.policy
    main = claimed.anchors.take(np.repeat(claimed.flags != STRAY, claimed.anchor_counts))

    def as_claimed(stamps: Rows, starts: Ints) -> Ints:
        keep = np.full(len(stamps), not policy.compress)
        keep[starts] = keep[starts - 1] = True
        for frame in range(len(stamps.frames)):
            mine = slice(*np.searchsorted(stamps.frame, [frame, frame + 1]))
            keep[mine] |= np.isin(stamps.t_ns[mine], main.t_ns[main.frame == frame])
        return np.flatnonzero(keep)

    found = build_runs(rows, policy, as_claimed)
    if _bits(found.anchors) != _bits(claimed.anchors):
        raise VerificationError("The anchors are not observations of the source, or not its ends.")
    for name in (field.name for field in fields(Runs) if field.name != "anchors"):
        if not np.array_equal(getattr(found, name), getattr(claimed, name), equal_nan=True):
            raise VerificationError(f"The runs' {name} differ from what the source gives.")
    check_bound(segment)


def check_bound(segment: Segment) -> None:
    runs, policy = segment.runs, segment.policy
    if (error_m := runs.error_m.max(initial=0)) > policy.max_error_m:
        raise VerificationError(f"A run is {error_m} m off; the bound is {policy.max_error_m} m.")
    if runs.error_ns.max(initial=0) > policy.max_error_ns:
        raise VerificationError(f"An observation is over {policy.max_error_s} s from any anchor.")


def _bits(rows: Rows) -> tuple[object, ...]:
    extras = {name: values.tobytes() for name, values in rows.extras.items()}
    return rows.frames, rows.frame.tobytes(), rows.t_ns.tobytes(), rows.xyz.tobytes(), extras

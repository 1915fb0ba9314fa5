"""Counts and listings from the track view: by track, by capture and by partition."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from pipeline.events import limits
from pipeline.events.errors import VerificationError
from pipeline.events.policy import Policy
from pipeline.events.rows import Rows
from pipeline.log.sqlite import Database
from pipeline.views.tracks.damage import REMEDY, known_faults
from pipeline.views.tracks.reader import TrackReader
from pipeline.views.tracks.tables import STATE_FRAME, SUMMED

# The capture id of the markers that `replay --undo` leaves. It is part of the stored format.
UNDONE = b"undone\0\0"
_MINE = "WHERE track = f.track AND frame = f.frame"
_FRAME_PERIODS = f"""
    SELECT track, frame, (SELECT min(first_ns) FROM spans INDEXED BY spans_by_first {_MINE}),
    (SELECT max(last_ns) FROM spans INDEXED BY spans_by_last {_MINE})
    FROM frames AS f WHERE frame > ?"""


@dataclass(frozen=True, slots=True)
class TrackSummary:
    """`provisional` says that some of the observations are not checkpointed yet.

    `incompressible` counts the segments that had to keep most of their observations.
    `damage` says why some of the track gives no answer, and may be missing from these figures.
    `link` names the link that it is a member of.
    """

    track: str
    observations: int
    anchors: int
    first_ns: int
    last_ns: int
    frames: tuple[str, ...]
    provisional: bool
    incompressible: int
    label: str | None
    damage: str | None = None
    link: str | None = None


@dataclass(frozen=True, slots=True)
class Held:
    """A track's rows from one capture, `lost` markers included."""

    rows: int
    last_ns: int
    policy: Policy


@dataclass(frozen=True, slots=True)
class Captured:
    """`tracks` counts all that the log holds of a capture. The sizes count what is checkpointed."""

    tracks: dict[str, Held]
    segments: int
    anchors: int
    dense_bytes: int
    compact_bytes: int


class Sizes(NamedTuple):
    segments: int
    observations: int
    anchors: int
    dense_bytes: int
    compact_bytes: int
    incompressible: int


class Totals(NamedTuple):
    erased: int
    lost: int
    checkpoint_bytes: int


def track_summaries(
    reader: TrackReader,
    visible: Callable[[str], bool],
    links: Mapping[str, Sequence[str]] | None = None,
) -> list[TrackSummary]:
    db = reader.database
    link_of = {track: name for name, members in (links or {}).items() for track in members}
    spans: dict[str, list[tuple[str, int, int, int]]] = {}
    for track, frame, first_ns, last_ns in db.query(_FRAME_PERIODS, (STATE_FRAME,)):
        spans.setdefault(track, []).append((frame, first_ns, last_ns, 0))
    live = {track for tail in reader.tails.values() for track in tail.tracks() if visible(track)}
    for track in live:
        spans.setdefault(track, []).extend(reader.tail(track).spans(track))
    sizes = sizes_by_track(db, _tail_starts(reader))
    labels = dict(db.query("SELECT track, label FROM labels"))
    faults = {fault.track: f"{fault.reason} {REMEDY}" for fault in known_faults(db)}
    summaries = []
    for track in sorted(filter(visible, spans)):
        if spans[track]:
            frames, firsts, lasts, provisional = zip(*spans[track], strict=True)
            sealed = sizes.get(track, Sizes(0, 0, 0, 0, 0, 0))
            summaries.append(
                TrackSummary(
                    track=track,
                    observations=sealed.observations + sum(provisional),
                    anchors=sealed.anchors,
                    first_ns=min(firsts),
                    last_ns=max(lasts),
                    frames=tuple(sorted(set(frames))),
                    provisional=track in live,
                    incompressible=sealed.incompressible,
                    label=labels.get(track),
                    damage=_hole_in(reader, track) or faults.get(track),
                    link=link_of.get(track),
                )
            )
    return summaries


def frame_periods(reader: TrackReader, tracks: Sequence[str]) -> list[tuple[str, str, int, int]]:
    """Each track and frame, with its first and last time there."""
    sql = f"{_FRAME_PERIODS} AND track IN (SELECT value FROM json_each(?))"
    rows = reader.database.query(sql, (STATE_FRAME, json.dumps(list(tracks))))
    rows += [(track, *span[:3]) for track in tracks for span in reader.tail(track).spans(track)]
    found: dict[tuple[str, str], tuple[int, int]] = {}
    for track, frame, first_ns, last_ns in rows:
        low, high = found.get((track, frame), (first_ns, last_ns))
        found[track, frame] = min(low, first_ns), max(high, last_ns)
    return [(*key, *period) for key, period in sorted(found.items())]


def _hole_in(reader: TrackReader, track: str) -> str | None:
    try:
        reader.require_whole(track, -limits.TIME_NS, limits.TIME_NS)
    except VerificationError as error:
        return str(error)
    return None


def captured(reader: TrackReader, capture: bytes) -> Captured:
    db = reader.database
    mine = "FROM segments WHERE capture = ? AND last_offset < json_extract(?, '$['||partition||']')"
    given = capture, json.dumps(_tail_starts(reader))
    tracks = {
        track: Held(rows, last_ns, reader.segments.evidence(id_).policy)
        for track, rows, last_ns, id_ in db.query(
            f"SELECT track, sum(rows), max(coalesce(last_row_ns, to_ns)), id {mine} AND rows "
            "GROUP BY track",
            given,
        )
    }
    for tail in reader.tails.values():
        for track in tail.tracks():
            for window, item in tail.windows(track):
                if window.capture == capture and window.count:
                    last_ns = item.runs.period[1]
                    held = tracks.get(track, Held(0, last_ns, window.policy))
                    rows = held.rows + window.count
                    tracks[track] = Held(rows, max(held.last_ns, last_ns), window.policy)
    sums = f"SELECT count(*), total(anchors), total(dense_bytes), total(bytes) {mine}"
    segments, anchors, dense_bytes, segment_bytes = map(int, db.query(sums, given)[0])
    checkpoint_bytes = db.query(
        "SELECT total(bytes) FROM checkpoints "
        f"WHERE (partition, start) IN (SELECT partition, epoch {mine})",
        given,
    )[0][0]
    return Captured(tracks, segments, anchors, dense_bytes, segment_bytes + int(checkpoint_bytes))


def written_until(reader: TrackReader, capture: bytes) -> dict[str, int]:
    """The last time of each track's rows and changes from one capture."""
    sql = "SELECT track, max(to_ns) FROM segments WHERE capture = ? GROUP BY track"
    found: dict[str, int] = dict(reader.database.query(sql, (capture,)))
    for tail in reader.tails.values():
        for track in tail.tracks():
            for window, item in tail.windows(track):
                if window.capture == capture:
                    times = [change.t_ns for change in window.changes]
                    times += item.runs.period if window.count else ()
                    found[track] = max(*times, found.get(track, -limits.TIME_NS))
    return found


def labelled(database: Database, label: str) -> list[str]:
    sql = "SELECT track FROM labels WHERE label = ? ORDER BY track"
    return [track for (track,) in database.query(sql, (label,))]


def captures(reader: TrackReader, tracks: Sequence[str]) -> list[bytes]:
    """The captures that hold rows of any of `tracks`."""
    rows = reader.database.query(
        "SELECT DISTINCT capture FROM segments WHERE track IN (SELECT value FROM json_each(?))",
        (json.dumps(list(tracks)),),
    )
    live = {window.capture for track in tracks for window, _ in reader.tail(track).windows(track)}
    return sorted(live.union(capture for (capture,) in rows) - {b"", UNDONE})


def capture_segments(database: Database, capture: bytes) -> list[bytes]:
    return [
        id_ for (id_,) in database.query("SELECT id FROM segments WHERE capture = ?", (capture,))
    ]


def was_cut(database: Database, capture: bytes) -> bool:
    """Whether `forget` took a period out of the capture, and wrote the rows round it again."""
    sql = "SELECT 1 FROM segments WHERE capture = ? AND origin < first_offset LIMIT 1"
    return bool(database.query(sql, (capture,)))


def capture_anchors(reader: TrackReader, capture: bytes) -> dict[str, Rows]:
    """Each track's anchors in time order."""
    parts: dict[str, list[Rows]] = {}
    for id_ in capture_segments(reader.database, capture):
        with suppress(VerificationError):  # the other segments still tell which capture it is
            segment = reader.segments.segment(id_)
            if len(segment.runs.anchors):
                parts.setdefault(segment.track, []).append(segment.runs.anchors)
    joined = ((track, Rows.concat(rows)) for track, rows in parts.items())
    return {track: rows.take(rows.t_ns.argsort()) for track, rows in joined}


def undo_markers(database: Database, track: str) -> list[bytes]:
    sql = "SELECT id FROM segments WHERE track = ? AND capture = ?"
    return [id_ for (id_,) in database.query(sql, (track, UNDONE))]


def has_other_captures(database: Database, track: str, capture: bytes) -> bool:
    """Whether the track has segments that are live, or of another capture."""
    sql = "SELECT 1 FROM segments WHERE track = ? AND capture NOT IN (?, ?) LIMIT 1"
    return bool(database.query(sql, (track, capture, UNDONE)))


def tracks_by_id(database: Database, lowest: bytes, highest: bytes) -> dict[bytes, str]:
    sql = "SELECT id, track FROM segments WHERE id BETWEEN ? AND ?"
    return dict(database.query(sql, (lowest, highest)))


def sizes_by_track(database: Database, starts: list[int]) -> dict[str, Sizes]:
    """Of the segments below each partition's offset in `starts`: the totals, less any later."""
    rows = database.query(
        f"SELECT track, sum(segments), {', '.join(f'sum({c})' for c in SUMMED)} FROM (SELECT * "
        f"FROM totals UNION ALL SELECT track, -1, {', '.join(f'-{c}' for c in SUMMED)} FROM "
        "json_each(?) CROSS JOIN segments ON partition = key AND epoch >= value) GROUP BY track",
        (json.dumps(starts),),
    )
    return {track: Sizes._make(sizes) for track, *sizes in rows if sizes[0]}


def store_totals(database: Database) -> Totals:
    sql = "SELECT total(erased), total(lost), total(checkpoint_bytes) FROM partitions"
    return Totals._make(map(int, database.query(sql)[0]))


def bytes_since(database: Database, partition: int, start: int) -> tuple[int, int]:
    """The compact and the dense bytes of the epochs from that offset on."""
    sql = "SELECT total(bytes + segment_bytes), total(dense_bytes) FROM checkpoints "
    compact, dense = database.query(
        f"{sql} WHERE partition = ? AND start >= ?", (partition, start)
    )[0]
    return int(compact), int(dense)


def last_checkpoint_by(database: Database, partition: int, appended_ms: int) -> int:
    """The end of the last checkpoint that was written by then, or 0."""
    sql = "SELECT end FROM checkpoints WHERE partition = ? AND appended_ms <= ? "
    rows = database.query(f"{sql} ORDER BY start DESC LIMIT 1", (partition, appended_ms))
    return int(rows[0][0]) if rows else 0


def _tail_starts(reader: TrackReader) -> list[int]:
    """The reader has rows from these offsets on in its tails, even if checkpointed since."""
    tails = reader.tails
    return [tails[p].start if p in tails else 0 for p in range(reader.log.partitions)]


def first_appended_ms(database: Database, partition: int) -> int | None:
    sql = "SELECT appended_ms FROM checkpoints WHERE partition = ? ORDER BY start LIMIT 1"
    return next((ms for (ms,) in database.query(sql, (partition,))), None)


def has_live_segments(database: Database) -> bool:
    return bool(database.query("SELECT 1 FROM segments WHERE capture = x'' LIMIT 1"))


def recent_large_segment(database: Database) -> bytes | None:
    """The one with the most rows among the last few hundred."""
    last = "SELECT id, rows FROM segments ORDER BY rowid DESC LIMIT 256"
    return next(
        (id_ for (id_,) in database.query(f"SELECT id FROM ({last}) ORDER BY rows DESC LIMIT 1")),
        None,
    )


def compact_bytes(database: Database) -> int:
    sql = "SELECT total(bytes) + (SELECT total(checkpoint_bytes) FROM partitions) FROM totals"
    return int(database.query(sql)[0][0])

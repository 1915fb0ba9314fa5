"""Counts and listings from the track view: by track, by capture and by partition."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pipeline.events.policy import Policy
from pipeline.log.sqlite import Database
from pipeline.views.tracks.reader import TrackReader
from pipeline.views.tracks.tables import LOST_FRAME

_CHECKPOINT = "start, end, id, cursor, barrier_ns FROM checkpoints"


@dataclass(frozen=True, slots=True)
class TrackSummary:
    """`provisional` says that some of the observations are not checkpointed yet.

    `incompressible` counts the segments that had to keep most of their observations.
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


class CheckpointRow(NamedTuple):
    """`cursor` is the offset in `segments` after the checkpoint."""

    start: int
    end: int
    id: bytes
    cursor: int
    barrier_ns: int | None


def track_summaries(reader: TrackReader, visible: Callable[[str], bool]) -> list[TrackSummary]:
    db = reader.database
    spans: dict[str, list[tuple[str, int, int, int, int]]] = {}
    for track, *span in db.query(
        "SELECT track, frame, min(first_ns), max(last_ns), sum(observations), sum(anchors) "
        "FROM spans JOIN (SELECT id AS key, partition FROM segments) ON key = id WHERE frame != ? "
        "AND last_offset < json_extract(?, '$[' || partition || ']') GROUP BY track, frame",
        (LOST_FRAME, _tail_starts(reader)),
    ):
        spans.setdefault(track, []).append(tuple(span))
    live = {track for tail in reader.tails.values() for track in tail.tracks() if visible(track)}
    for track in live:
        spans.setdefault(track, []).extend((*span, 0) for span in reader.tail(track).spans(track))
    noisy = dict(db.query("SELECT track, count(*) FROM segments WHERE incompressible GROUP BY 1"))
    labels = dict(db.query("SELECT track, label FROM labels"))
    summaries = []
    for track in sorted(filter(visible, spans)):
        if spans[track]:
            frames, firsts, lasts, observations, anchors = zip(*spans[track], strict=True)
            summaries.append(
                TrackSummary(
                    track,
                    sum(observations),
                    sum(anchors),
                    min(firsts),
                    max(lasts),
                    tuple(sorted(set(frames))),
                    track in live,
                    noisy.get(track, 0),
                    labels.get(track),
                )
            )
    return summaries


def captured(reader: TrackReader, capture: bytes) -> Captured:
    db = reader.database
    mine = "FROM segments WHERE capture = ? AND last_offset < json_extract(?, '$['||partition||']')"
    given = capture, _tail_starts(reader)
    tracks = {
        track: Held(rows, last_ns, reader.segments.evidence(id_).policy)
        for track, rows, last_ns, id_ in db.query(
            f"SELECT track, sum(rows), max(to_ns), id {mine} GROUP BY track", given
        )
    }
    for tail in reader.tails.values():
        for track in tail.tracks():
            for window, item in tail.windows(track):
                if window.capture == capture:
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


def captures(reader: TrackReader, tracks: Sequence[str]) -> list[bytes]:
    """The captures that hold rows of any of `tracks`."""
    rows = reader.database.query(
        "SELECT DISTINCT capture FROM segments WHERE track IN (SELECT value FROM json_each(?))",
        (json.dumps(list(tracks)),),
    )
    live = {window.capture for track in tracks for window, _ in reader.tail(track).windows(track)}
    return sorted(live.union(capture for (capture,) in rows) - {b""})


def capture_segments(database: Database, capture: bytes) -> list[bytes]:
    return [
        id_ for (id_,) in database.query("SELECT id FROM segments WHERE capture = ?", (capture,))
    ]


def has_other_captures(database: Database, track: str, capture: bytes) -> bool:
    """Whether the track has segments that are live, or of another capture."""
    sql = "SELECT 1 FROM segments WHERE track = ? AND capture != ? LIMIT 1"
    return bool(database.query(sql, (track, capture)))


def tracks_by_id(database: Database, lowest: bytes, highest: bytes) -> dict[bytes, str]:
    sql = "SELECT id, track FROM segments WHERE id BETWEEN ? AND ?"
    return dict(database.query(sql, (lowest, highest)))


def segments_from(database: Database, partition: int, start: int, stop: int) -> list[bytes]:
    """Those whose source begins in the offsets [start, stop)."""
    sql = "SELECT id FROM segments WHERE partition = ? AND first_offset BETWEEN ? AND ?"
    return [id_ for (id_,) in database.query(sql, (partition, start, stop - 1))]


def erased_segments(database: Database) -> dict[int, set[bytes]]:
    erased = defaultdict(set)
    for partition, id_ in database.query("SELECT partition, id FROM erased"):
        erased[partition].add(id_)
    return erased


def checkpoints_after(database: Database, partition: int, offset: int) -> Iterator[CheckpointRow]:
    """Those that cover `offset` or later ones, in order."""
    sql = f"SELECT {_CHECKPOINT} WHERE partition = ? AND end > ? ORDER BY start"
    return map(CheckpointRow._make, database.query(sql, (partition, offset)))


def last_checkpoint(database: Database, partition: int) -> CheckpointRow | None:
    sql = f"SELECT {_CHECKPOINT} WHERE partition = ? ORDER BY start DESC LIMIT 1"
    return next(map(CheckpointRow._make, database.query(sql, (partition,))), None)


def sizes_by_track(database: Database, starts: list[int]) -> dict[str, Sizes]:
    """Of the segments below each partition's offset in `starts`."""
    rows = database.query(
        "SELECT track, count(*), sum(observations), sum(anchors), sum(dense_bytes), sum(bytes) "
        "FROM segments JOIN (SELECT id, sum(observations) AS observations FROM spans GROUP BY id) "
        "USING (id) WHERE last_offset < json_extract(?, '$[' || partition || ']') GROUP BY track",
        (json.dumps(starts),),
    )
    return {track: Sizes._make(sizes) for track, *sizes in rows}


def store_totals(database: Database) -> tuple[int, int, int]:
    """The counts of erased and of failed segments, and the bytes of all checkpoints."""
    erased, failed, checkpoint_bytes = database.query(
        "SELECT (SELECT count(*) FROM erased), (SELECT count(*) FROM missing), "
        "(SELECT total(bytes) FROM checkpoints)"
    )[0]
    return erased, failed, int(checkpoint_bytes)


def _tail_starts(reader: TrackReader) -> str:
    """The reader has rows from these offsets on in its tails, even if checkpointed since."""
    tails = reader.tails
    return json.dumps([tails[p].start if p in tails else 0 for p in range(reader.log.partitions)])

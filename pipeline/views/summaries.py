"""What the log holds, in counts: by track, by capture and in all."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pipeline.events.policy import Policy
from pipeline.views.projection import LOST_FRAME, spans_of
from pipeline.views.reading import Reading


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


def track_summaries(reading: Reading, visible: Callable[[str], bool]) -> list[TrackSummary]:
    db = reading.database
    spans: dict[str, list[tuple[str, int, int, int, int]]] = {}
    for track, *span in db.query(
        "SELECT track, frame, min(first_ns), max(last_ns), sum(observations), sum(anchors) "
        "FROM spans JOIN (SELECT id AS key, partition FROM segments) ON key = id WHERE frame != ? "
        "AND last_offset < json_extract(?, '$[' || partition || ']') GROUP BY track, frame",
        (LOST_FRAME, _tail_starts(reading)),
    ):
        spans.setdefault(track, []).append(tuple(span))
    live = {track for tail in reading.tails.values() for track in tail.tracks() if visible(track)}
    for track in live:
        spans.setdefault(track, []).extend((*span, 0) for span in reading.tail(track).spans(track))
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


def captured(reading: Reading, capture: bytes) -> Captured:
    db = reading.database
    mine = "FROM segments WHERE capture = ? AND last_offset < json_extract(?, '$['||partition||']')"
    given = capture, _tail_starts(reading)
    tracks = {
        track: Held(rows, last_ns, reading.segments.evidence(id_).policy)
        for track, rows, last_ns, id_ in db.query(
            f"SELECT track, sum(rows), max(to_ns), id {mine} GROUP BY track", given
        )
    }
    for tail in reading.tails.values():
        for track in tail.tracks():
            for window, item in tail.windows(track):
                if window.capture == capture:
                    last_ns = max(span[2] for span in spans_of(item.runs))
                    held = tracks.get(track, Held(0, last_ns, window.policy))
                    rows = held.rows + window.count
                    tracks[track] = Held(rows, max(held.last_ns, last_ns), window.policy)
    sums = f"SELECT count(*), total(anchors), total(dense_bytes), total(bytes) {mine}"
    segments, anchors, dense_bytes, segment_bytes = map(int, db.query(sums, given)[0])
    checkpoint_bytes = db.query(
        "SELECT total(length(envelope)) FROM checkpoints "
        f"WHERE (partition, start) IN (SELECT partition, epoch {mine})",
        given,
    )[0][0]
    return Captured(tracks, segments, anchors, dense_bytes, segment_bytes + int(checkpoint_bytes))


def captures(reading: Reading, tracks: Sequence[str]) -> list[bytes]:
    """The captures that hold rows of any of `tracks`."""
    rows = reading.database.query(
        "SELECT DISTINCT capture FROM segments WHERE track IN (SELECT value FROM json_each(?))",
        (json.dumps(list(tracks)),),
    )
    live = {window.capture for track in tracks for window, _ in reading.tail(track).windows(track)}
    return sorted(live.union(capture for (capture,) in rows) - {b""})


def _tail_starts(reading: Reading) -> str:
    """The reading has rows from these offsets on in its tails, even if checkpointed since."""
    tails = reading.tails
    return json.dumps([tails[p].start if p in tails else 0 for p in range(reading.log.partitions)])

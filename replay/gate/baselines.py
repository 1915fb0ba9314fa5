"""The two baselines: dense storage, and compaction by score in the manner of RuVector."""

import hashlib
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.events.rows import Floats, Ints, Rows
from pipeline.kernels.column_coding import pack_floats, pack_ints
from replay.gate.line import Line, Period
from replay.gate.method import Claims, Footprint
from replay.gate.workload import Key, Workload

_RECENCY, _FREQUENCY, _COHERENCE = 0.25, 0.35, 0.40
_CONTEXTS = 20


@dataclass(frozen=True)
class Access:
    """An earlier question: what it was about, and the times of the rows that answered it."""

    key: Key
    zone: str | None
    times: Sequence[int]


@dataclass(frozen=True)
class Tables:
    """Answers from `lines`. Gaps come from the workload, whichever rows were kept."""

    workload: Workload
    lines: Mapping[Key, Line]

    def where(self, key: Key, at_ns: int) -> tuple[float, ...] | None:
        line = self.lines.get(key)
        return tuple(line.at(np.array([at_ns]))[0].tolist()) if line else None

    def gaps(self, key: Key, from_ns: int, to_ns: int) -> list[Period]:
        return self.workload.lines[key].gaps(from_ns, to_ns)

    def visits(self, key: Key, zone: str, from_ns: int, to_ns: int) -> list[Period]:
        line = self.lines.get(key)
        return line.visits(self.workload.zones[zone].box, from_ns, to_ns) if line else []

    def seconds_in(self, key: Key, zone: str, from_ns: int, to_ns: int) -> float:
        return sum(leave - enter for enter, leave in self.visits(key, zone, from_ns, to_ns)) / 1e9

    def last_in(self, key: Key, zone: str, before_ns: int) -> int | None:
        line = self.lines.get(key)
        return line.last_in(self.workload.zones[zone].box, before_ns) if line else None

    def kept(self, key: Key) -> list[Line]:
        return [self.lines[key]] if key in self.lines else []

    def claims(self, key: Key, times: Ints) -> Claims:
        """The worse of the two rows that an answer lies between."""
        line = self.lines[key]
        (before, after), rows = line.around(times), line.rows
        confidence, variance = rows.extra("confidence"), rows.variance_m2()
        return Claims(
            np.where(before == after, rows.t_ns[before], times),
            np.fmin(confidence[before], confidence[after]),
            np.maximum(variance[before], variance[after]),
        )


def dense(workload: Workload) -> tuple[Tables, Footprint]:
    """Every observation, as raw columns."""
    columns = (
        column.tobytes()
        for line in workload.lines.values()
        for column in (line.rows.t_ns, *_floats(line.rows))
    )
    return Tables(workload, workload.lines), _footprint(columns)


def by_score(
    workload: Workload, history: Sequence[Access], budget_bytes: int
) -> tuple[Tables, Footprint]:
    """The rows of highest score that fit the budget in Trackseal's own column coding.

    It draws a straight line over every hole, which beats holding the last position.
    """
    all_scores = scores(workload, history)
    order = np.argsort(-np.concatenate(list(all_scores.values())), kind="stable")
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order))
    ranks = np.split(rank, np.cumsum([len(own) for own in all_scores.values()])[:-1])

    def best(count: int) -> dict[Key, Rows]:
        pairs = zip(workload.lines.items(), ranks, strict=True)
        return {key: line.rows.take(own < count) for (key, line), own in pairs if own.min() < count}

    def size(count: int) -> int:
        return sum(map(len, packed(best(count).values())))

    most = min(len(order), 8 * budget_bytes)
    rows = best(bisect_right(range(1, most + 1), budget_bytes, key=size))
    lines = {key: Line.unbroken(own) for key, own in rows.items()}
    return Tables(workload, lines), _footprint(packed(rows.values()))


def scores(workload: Workload, history: Sequence[Access]) -> dict[Key, Floats]:
    """0.25 recency + 0.35 frequency + 0.40 coherence, for each row.

    Writing a row is its first access, and the earlier questions come after the last row. A row's
    vector has a one for its track and a one for its zone, as has a question's, so their cosine is
    0, 0.5 or 1. The latest questions are the context.
    """
    first_ns, last_ns = workload.period
    reads = {key: np.zeros(len(line.rows)) for key, line in workload.lines.items()}
    for access in history:
        rows = workload.lines[access.key].around(np.array(access.times, np.int64))
        reads[access.key][np.union1d(*rows)] += 1
    most_accesses = 1 + max(own.max() for own in reads.values())
    contexts = {(access.key, access.zone) for access in history[-_CONTEXTS:]}
    found = {}
    for key, line in workload.lines.items():
        written = (line.rows.t_ns - first_ns) / max(last_ns - first_ns, 1)
        x, y, _ = np.ascontiguousarray(line.rows.xyz.T)
        coherence = np.zeros(len(x))
        for asked, zone in contexts:
            cosine = np.full(len(x), 0.5 * (asked == key))
            if zone is not None and workload.zones[zone].frame == key.frame:
                x0, y0, x1, y1 = workload.zones[zone].box
                cosine += 0.5 * ((x >= x0) & (x <= x1) & (y >= y0) & (y <= y1))
            np.maximum(coherence, cosine, out=coherence)
        found[key] = (
            _RECENCY * np.where(reads[key] > 0, 1, written)
            + _FREQUENCY * (1 + reads[key]) / most_accesses
            + _COHERENCE * coherence
        )
    return found


def packed(tables: Iterable[Rows]) -> Iterable[bytes]:
    """Every column in Trackseal's coding, with no header, receipt or signature."""
    for rows in tables:
        yield pack_ints(rows.t_ns)
        yield from map(pack_floats, _floats(rows))


def _floats(rows: Rows) -> list[Floats]:
    return [*np.ascontiguousarray(rows.xyz.T), *rows.extras.values()]


def _footprint(parts: Iterable[bytes]) -> Footprint:
    digest, size = hashlib.sha256(), 0
    for part in parts:
        digest.update(part)
        size += len(part)
    return Footprint(size, digest.hexdigest())

"""The transforms of a bag. They wait in a temporary database, since a pose needs later ones too."""

import sqlite3
import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from pipeline.events.errors import LimitError
from pipeline.events.rows import Floats, Ints, Mask
from pipeline.events.times import SECOND_NS
from replay.readers.ros.rigid import blend

# tf2 keeps ten seconds, so it never interpolates across a longer silence.
REACH_NS = 10 * SECOND_NS
EDGES = 10_000
_ROWS = 8192
_POSE = struct.Struct("<7d")
_NEIGHBOURS = """
    SELECT * FROM (SELECT t, number, pose FROM poses WHERE edge = ?1 AND t < ?2
                   ORDER BY t DESC, rowid DESC LIMIT 1)
    UNION ALL SELECT * FROM (SELECT t, number, pose FROM poses
                   WHERE edge = ?1 AND t BETWEEN ?2 AND ?3 ORDER BY t, rowid)
    UNION ALL SELECT * FROM (SELECT t, number, pose FROM poses WHERE edge = ?1 AND t > ?3
                   ORDER BY t, rowid LIMIT 1)
"""

Samples = tuple[Ints, Ints, Floats]


@dataclass
class Edge:
    """`child` in the frame `parent`. One that never `changes` holds at all times."""

    key: int
    parent: str
    child: str
    latest: bytes
    database: sqlite3.Connection
    samples: int = 0
    changes: bool = False

    def stamped(self) -> Iterator[Samples]:
        """Its times, message numbers and poses, in time order, over at most a minute at once."""
        query = "SELECT t, number, pose FROM poses WHERE edge = ? ORDER BY t, rowid"
        cursor = self.database.execute(query, (self.key,))
        while found := cursor.fetchmany(_ROWS):
            t_ns, numbers, poses = _columns(found)
            cuts = np.flatnonzero(np.diff((t_ns - t_ns[0]) // (60 * SECOND_NS))) + 1
            for part in np.split(np.arange(len(t_ns)), cuts):
                yield t_ns[part], numbers[part], poses[part]

    def at(self, t_ns: Ints) -> tuple[Floats, Mask]:
        """The poses at ascending times, and which of them are known. None is extrapolated."""
        if not self.changes:
            return np.frombuffer(self.latest).reshape(1, 7), np.ones(len(t_ns), np.bool_)
        span = self.key, int(t_ns[0]), int(t_ns[-1])
        stamps, _, poses = _columns(self.database.execute(_NEIGHBOURS, span).fetchall())
        before = np.maximum(np.searchsorted(stamps, t_ns, side="right") - 1, 0)
        after = np.minimum(before + 1, len(stamps) - 1)
        since, step = t_ns - stamps[before], stamps[after] - stamps[before]
        known = (since == 0) | ((since > 0) & (since < step) & (step <= REACH_NS))
        share = np.where(known, since / np.maximum(step, 1), 0.0)
        return blend(poses[before], poses[after], share), known


@dataclass
class Tree:
    """The frames of one transform topic and its `_static` twin."""

    topic: str
    edges: dict[tuple[str, str], Edge] = field(default_factory=dict)
    used: Counter[str] = field(default_factory=Counter)


class Transforms:
    def __init__(self) -> None:
        self.trees: dict[str, Tree] = {}
        self._edges = 0
        self._database = sqlite3.connect("")  # on disk, and removed on closing
        self._database.executescript(
            "CREATE TABLE poses (edge, t, number, pose); CREATE INDEX by_time ON poses (edge, t)"
        )

    def add(
        self, topic: str, parent: str, child: str, t_ns: int, number: int, pose: Sequence[float]
    ) -> None:
        name, packed = topic.removesuffix("_static"), _POSE.pack(*pose)
        tree = self.trees.get(name) or self.trees.setdefault(name, Tree(name))
        if (edge := tree.edges.get((parent, child))) is None:
            if self._edges == EDGES:
                raise LimitError(f"{topic} has over {EDGES} frames. Choose another with --topic.")
            self._edges += 1
            edge = Edge(self._edges, parent, child, packed, self._database)
            tree.edges[parent, child] = edge
        if name == topic:
            edge.samples += 1
            edge.changes |= packed != edge.latest
            row = edge.key, t_ns, number, packed
            self._database.execute("INSERT INTO poses VALUES (?, ?, ?, ?)", row)
        edge.latest = packed

    def close(self) -> None:
        self._database.close()


def _columns(found: Sequence[tuple[int, int, bytes]]) -> Samples:
    t_ns, numbers, poses = zip(*found, strict=True)
    table = np.frombuffer(b"".join(poses)).reshape(-1, 7)
    return np.array(t_ns, np.int64), np.array(numbers, np.int64), table

"""Tracks from a bag's transform tree: which frames to follow, and their poses in a fixed frame.

Transforms wait in a temporary database, since a pose needs later ones too. A pose is a row of x, y,
z, qx, qy, qz, qw, and a single row stands for every time.
"""

import re
import sqlite3
import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from pipeline.events.errors import LimitError
from pipeline.events.rows import QUATERNION, Batch, Floats, Ints, Mask, Rows
from pipeline.events.times import SECOND_NS, format_time
from replay.readers.interface import Chunk
from replay.readers.source import Source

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
DEPTH = 100
# The names of REP 105, with any robot's prefix: frames that a body moves in, and the body's own.
_GROUND = re.compile(r"(?i)(^|[/_])(earth|world|map|utm|odom|odometry)($|[/_\d])")
_BASE = re.compile(r"(?i)(^|[/_])base(_link|_footprint)?$")

_CONJUGATE = np.array([-1.0, -1.0, -1.0, 1.0])


@dataclass
class Edge:
    """`child` in the frame `parent`. One that never `changes` holds at all times.

    `statics` are the values that a static transform took, each with the time from which it holds.
    """

    key: int
    parent: str
    child: str
    latest: bytes
    database: sqlite3.Connection
    samples: int = 0
    changes: bool = False
    statics: list[tuple[int, bytes]] = field(default_factory=list)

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
        if len(self.statics) > 1 and not self.samples:
            starts, values = zip(*self.statics, strict=True)
            held = np.maximum(np.searchsorted(starts, t_ns, side="right") - 1, 0)
            poses = np.frombuffer(b"".join(values)).reshape(-1, 7)
            return poses[held], np.ones(len(t_ns), np.bool_)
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
    latest_ns: int = 0


class Transforms:
    def __init__(self) -> None:
        self.trees: dict[str, Tree] = {}
        self.has_changed_statics = False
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
            tree.latest_ns = max(tree.latest_ns, t_ns)
        elif not edge.statics or packed != edge.latest:
            # Publishers often leave a static stamp at zero. It then holds from where it was sent.
            if edge.statics and t_ns <= (before_ns := edge.statics[-1][0]):
                t_ns = max(tree.latest_ns + 1, before_ns)
            edge.statics.append((t_ns, packed))
            self.has_changed_statics |= len(edge.statics) > 1
        edge.latest = packed

    def keep_only_last_statics(self) -> None:
        for tree in self.trees.values():
            for edge in tree.edges.values():
                edge.statics.clear()

    def close(self) -> None:
        self._database.close()


def _columns(found: Sequence[tuple[int, int, bytes]]) -> Samples:
    t_ns, numbers, poses = zip(*found, strict=True)
    table = np.frombuffer(b"".join(poses)).reshape(-1, 7)
    return np.array(t_ns, np.int64), np.array(numbers, np.int64), table


Step = tuple[Edge, bool]


def tf_tracks(
    source: Source, tree: Tree, asked: Sequence[str] | None, fixed: str | None
) -> Iterator[Chunk]:
    """`asked` holds `frame`, `fixed.frame` as evo writes it, or "" for every moving body."""
    frames = _Frames(source, tree)
    pairs: dict[str, str] = {}
    for choice in [""] if asked is None else asked:
        start, _, end = ("", "", choice) if choice in frames.names else choice.rpartition(".")
        bodies = [end.lstrip("/")] if choice else frames.bodies()
        if not bodies:
            advice = f"Name a frame, as in --topic {tree.topic}:FRAME. {frames.listing()}"
            if asked is not None:
                raise source.error(f"no body moves in {tree.topic}. {advice}")
            source.details[tree.topic] = f"no body moves. {advice}"
        for body in bodies:
            ground = start or fixed or frames.ground(body)
            if pairs.setdefault(body, ground) != ground:
                raise source.error(f"{body!r} is asked for in two frames. Choose one.")
    for body, ground in pairs.items():
        yield from _follow(source, tree, body, ground, frames.path(body, ground))


class _Frames:
    def __init__(self, source: Source, tree: Tree) -> None:
        self._source, self._topic = source, tree.topic
        self.names = {name for pair in tree.edges for name in pair}
        self._up: dict[str, Edge] = {}
        for edge in sorted(tree.edges.values(), key=lambda edge: -edge.samples):
            kept = self._up.setdefault(edge.child, edge)
            if kept is not edge:
                source.warn(
                    f"{edge.child!r} has two parents in {tree.topic}. The more frequent, "
                    f"{kept.parent!r}, is used and {edge.parent!r} is not."
                )

    def bodies(self) -> list[str]:
        """On each branch the first frame that moves, or its `base_link`: never a wheel."""
        found: dict[str, tuple[bool, int, str]] = {}
        for name in sorted(self._up):
            chain = self._chain(name)[::-1]
            if chain and (body := _first_moving(chain)):
                rank = not name.lower().endswith("base_link"), len(chain), name
                if name == body or not rank[0]:
                    found[body] = min(found.get(body, rank), rank)
        return [name for _, _, name in found.values()]

    def ground(self, body: str) -> str:
        """`map` if the body hangs from it, and otherwise the root of its tree."""
        above = [edge.parent for edge in self._chain(body)]
        return "map" if "map" in above else [body, *above][-1]

    def path(self, body: str, ground: str) -> list[Step]:
        """The edges from `body` to `ground`, each with whether it is walked from its parent."""
        for name in (body, ground):
            if name not in self.names:
                raise self._source.error(f"{self._topic} has no frame {name!r}. {self.listing()}")
        up, down = self._chain(body), self._chain(ground)
        if (up[-1].parent if up else body) != (down[-1].parent if down else ground):
            raise self._source.error(
                f"nothing in {self._topic} joins {body!r} to {ground!r}. Choose another --frame."
            )
        while up and down and up[-1] is down[-1]:
            del up[-1], down[-1]
        steps = [(edge, False) for edge in up] + [(edge, True) for edge in reversed(down)]
        if not any(edge.samples for edge, _ in steps):
            raise self._source.error(
                f"{body!r} is fixed in {ground!r}, so it has no track there. {self.listing()}"
            )
        return steps

    def listing(self) -> str:
        moving = {name for e in self._up.values() if e.samples for name in (e.parent, e.child)}
        names = sorted(self.names, key=lambda name: (name not in moving, name))
        return f"Its frames: {', '.join(names[:20])}{', ...' if len(names) > 20 else '.'}"

    def _chain(self, name: str) -> list[Edge]:
        """The edges from a frame up to its root. A frame in or under a loop has none."""
        chain: list[Edge] = []
        while name in self._up:
            if len(chain) == DEPTH:
                self._source.warn(f"frames of {self._topic} loop, or nest over {DEPTH} deep.")
                return []
            chain.append(self._up[name])
            name = chain[-1].parent
        return chain


def _first_moving(from_root: Sequence[Edge]) -> str | None:
    for edge in from_root:
        if _BASE.search(edge.parent):
            return None
        is_base = _BASE.search(edge.child)
        if (edge.samples and is_base) or (edge.changes and not _GROUND.search(edge.child)):
            return edge.child
    return None


def _follow(
    source: Source, tree: Tree, body: str, ground: str, steps: Sequence[Step]
) -> Iterator[Chunk]:
    """One pose for each sample of the moving edge nearest the body. Others are interpolated."""
    edges = [edge for edge, _ in steps]
    lead = next((e for e in edges if e.changes), None) or next(e for e in edges if e.samples)
    track = f"{tree.topic[1:]}/{body}"
    for samples in lead.stamped():
        tree.used[f"{tree.topic}:{ground}.{body}"] += len(samples[0])
        yield _composed(source, track, ground, steps, lead, samples)


def _composed(
    source: Source, track: str, ground: str, steps: Sequence[Step], lead: Edge, samples: Samples
) -> Chunk:
    t_ns, numbers, own = samples
    motions = []
    lacking: dict[int, Edge] = {}
    with np.errstate(all="ignore"):  # a zero quaternion gives NaN, which screening refuses
        for edge, backwards in steps:
            poses, known = (own, np.ones(len(own), np.bool_)) if edge is lead else edge.at(t_ns)
            motions.append(invert(poses) if backwards else poses)
            lacking |= dict.fromkeys(np.flatnonzero(~known).tolist(), edge)
        table = reduce(lambda inner, outer: compose(outer, inner), motions)
    rejects = [
        source.reject(
            int(numbers[row]),
            "no_transform",
            f"The bag has no transform from {edge.parent!r} to {edge.child!r} at this time. "
            f"--frame {lead.parent} keeps every pose.",
            f"t={format_time(t_ns[row])} {lead.parent}.{lead.child}={own[row].tolist()}",
            track,
        )
        for row, edge in sorted(lacking.items())
    ]
    turns = dict(zip(QUATERNION, table[:, 3:].T, strict=True))
    batch = Batch.of_track(track, Rows.in_frame(t_ns, table[:, :3], ground, **turns), numbers)
    return Chunk(batch.take(np.delete(np.arange(len(t_ns)), list(lacking))), rejects)


def compose(outer: Floats, inner: Floats) -> Floats:
    """`inner`, which is given in the child frame of `outer`, in its parent frame."""
    outer, inner = np.broadcast_arrays(outer, inner)
    a, b = _unit(outer[:, 3:]), _unit(inner[:, 3:])
    axis = a[:, 3:] * b[:, :3] + b[:, 3:] * a[:, :3] + np.cross(a[:, :3], b[:, :3])
    real = a[:, 3] * b[:, 3] - (a[:, :3] * b[:, :3]).sum(axis=1)
    return np.column_stack([outer[:, :3] + _rotate(a, inner[:, :3]), axis, real])


def invert(poses: Floats) -> Floats:
    turn = _unit(poses[:, 3:]) * _CONJUGATE
    return np.column_stack([-_rotate(turn, poses[:, :3]), turn])


def blend(before: Floats, after: Floats, share: Floats) -> Floats:
    """As tf2 does: positions along a line, rotations along the shorter arc."""
    share = share[:, None]
    a, b = _unit(before[:, 3:]), _unit(after[:, 3:])
    cosine = (a * b).sum(axis=1, keepdims=True)
    b = np.where(cosine < 0, -b, b)
    # sin(k * angle) / angle, through sinc so that it holds at an angle of zero too.
    half_turns = np.arccos(np.minimum(np.abs(cosine), 1)) / np.pi
    turn = sum(k * np.sinc(k * half_turns) * q for k, q in ((1 - share, a), (share, b)))
    moved = before[:, :3] + share * (after[:, :3] - before[:, :3])
    return np.where(share == 0, before, np.column_stack([moved, _unit(np.asarray(turn))]))


def _rotate(turn: Floats, points: Floats) -> Floats:
    twice = 2 * np.cross(turn[:, :3], points)
    return points + turn[:, 3:] * twice + np.cross(turn[:, :3], twice)


def _unit(turn: Floats) -> Floats:
    unit: Floats = turn / np.sqrt((turn * turn).sum(axis=1, keepdims=True))
    return unit

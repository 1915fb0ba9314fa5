"""Tracks from a transform tree: which frames to follow, and their poses in a fixed frame."""

import re
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from pipeline.events.rows import QUATERNION, Batch, Rows
from pipeline.events.times import format_time
from replay.readers.interface import Chunk
from replay.readers.ros.rigid import compose, invert
from replay.readers.ros.tf_tree import Edge, Samples, Tree
from replay.readers.source import Source

DEPTH = 100
# The names of REP 105, with any robot's prefix: frames that a body moves in, and the body's own.
_GROUND = re.compile(r"(?i)(^|[/_])(earth|world|map|utm|odom|odometry)($|[/_\d])")
_BASE = re.compile(r"(?i)(^|[/_])base(_link|_footprint)?$")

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

"""Made-up tracks with everything that goes wrong in real ones, and plain answers for them."""

import sqlite3
import tempfile
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import strategies as st

from pipeline import Policy, Store
from pipeline.events import limits
from pipeline.events.envelope import Signer, Trust
from pipeline.keys.pem import private_pem
from pipeline.log.blocks import BLOCK_BYTES
from pipeline.tracks.source import rows_in, slices_in
from pipeline.tracks.verify import Findings, PartitionCheck

S = 1_000_000_000
T0 = 1_700_000_000 * S
KEY = Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
SIGNER = Signer(KEY)
TRUST = Trust.of(SIGNER.public_key)


@dataclass
class Case:
    """`chunks` are written one by one, with a flush after those in `flushes`."""

    data: pd.DataFrame
    policy: Policy
    cuts: list
    flushes: list
    rng: np.random.Generator

    @property
    def chunks(self):
        return [self.data[a:b] for a, b in pairwise([0, *self.cuts, len(self.data)])]

    @property
    def seen(self):
        return self.data[~self.data.lost]

    def times(self, count=25):
        t_ns = self.data.t_ns.to_numpy()
        drawn = self.rng.integers(t_ns.min() - 5 * S, t_ns.max() + 5 * S, count)
        return [*drawn.tolist(), *self.rng.choice(t_ns, 5).tolist()]


@st.composite
def cases(draw, *, tidy=False, two_frames=True):
    """A `tidy` track comes in time order, with no stamp twice."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    count = int(rng.integers(1, 160))
    step_s = rng.choice(
        [0.1, 0.5, 1.0, 5.0, 7.0, 4000.0], count, p=[0.3, 0.4, 0.2, 0.05, 0.04, 0.01]
    )
    step_ns = (step_s * S).astype(np.int64)
    if not tidy:
        step_ns[rng.random(count) < draw(st.sampled_from([0, 0.1, 0.5]))] = 0
    velocity = rng.normal(0, 0.7, (count, 3)) * [1, 1, 0.1] * (rng.random((count, 1)) < 0.7)
    velocity = velocity[np.cumsum(rng.random(count) < 0.1) % count]
    xyz = np.cumsum(velocity * np.minimum(step_s, 2)[:, None], axis=0)
    xyz += rng.normal(0, draw(st.sampled_from([0.0, 0.02, 0.06, 0.5])), (count, 3))
    xyz += draw(st.sampled_from([0.0, 0.0, 4e6]))
    frames = ["map", "odom"] if two_frames and draw(st.booleans()) else ["map"]
    data = pd.DataFrame({"t_ns": T0 + np.cumsum(step_ns), **dict(zip("xyz", xyz.T, strict=True))})
    data["frame"] = rng.choice(frames, count)
    data["confidence"] = rng.random(count).round(2)
    data["lost"] = rng.random(count) < draw(st.sampled_from([0, 0.05]))
    data.loc[0, "lost"] = False
    if not tidy:
        late = draw(st.sampled_from([0, 3, 200]))
        data = data.iloc[np.argsort(np.arange(count) + rng.random(count) * late)]
    policy = Policy(
        max_error_m=draw(st.sampled_from([0.1, 0.1, 0.5, 0.0])),
        max_error_s=draw(st.sampled_from([30.0, 1.0])),
        compress=draw(st.sampled_from([True, True, True, False])),
    )
    cuts = sorted(set(rng.integers(0, count, rng.integers(0, 8)).tolist()) - {0})
    flushes = (rng.random(len(cuts) + 1) < 0.4).tolist()
    return Case(data.reset_index(drop=True), policy, cuts, flushes, rng)


@contextmanager
def stored(case, *, flush=False):
    """A store that holds the case as the track "r", in windows of 24 rows."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(limits, "WINDOW_ROWS", 24),
        Store(folder) as store,
    ):
        for chunk, then_flush in zip(case.chunks, case.flushes, strict=True):
            store.write(chunk, track="r", policy=case.policy)
            if then_flush:
                store.flush()
        if flush:
            store.flush()
        yield store


def dense_steps(case, frame):
    """The frame's times and positions, and whether a line joins each to the next."""
    seen = case.seen[case.seen.frame == frame].sort_values("t_ns")
    t_ns, lost = seen.t_ns.tolist(), case.data[case.data.lost].t_ns.tolist()
    joined = [
        b - a <= case.policy.max_gap_ns and not any(a <= t < b for t in lost)
        for a, b in pairwise(t_ns)
    ]
    return t_ns, seen[["x", "y", "z"]].to_numpy(), [*joined, False]


def dense_where(steps, at_ns):
    """Whether the time is covered, the time of the position, and the position."""
    t_ns, xyz, joined = steps
    earlier = [i for i, t in enumerate(t_ns) if t <= at_ns]
    if not earlier:
        return False, None, None
    i = earlier[-1]
    if t_ns[i] == at_ns or not joined[i]:
        return t_ns[i] == at_ns, t_ns[i], xyz[i]
    return True, at_ns, xyz[i] + (xyz[i + 1] - xyz[i]) * (at_ns - t_ns[i]) / (t_ns[i + 1] - t_ns[i])


def off(answer, xyz):
    return float(np.linalg.norm(np.array([answer.x, answer.y, answer.z]) - xyz))


def walk(count=200, start_ns=T0, seed=0, step_ns=S // 10):
    """A wandering track at about 1 m/s."""
    rng = np.random.default_rng(seed)
    heading = np.cumsum(rng.normal(0, 0.15, count))
    x, y = (np.cumsum(f(heading) * 0.1).round(4) for f in (np.cos, np.sin))
    return pd.DataFrame({"t_ns": start_ns + np.arange(count) * step_ns, "x": x, "y": y})


def legs(*stops, hz=5, noise_m=0.0, start_ns=T0):
    """A track through (seconds, x, y) waypoints."""
    at_s, x, y = np.array(stops, float).T
    t_s = np.arange(round(at_s[0] * hz), round(at_s[-1] * hz) + 1) / hz
    noise = np.random.default_rng(1).normal(0, noise_m, (2, len(t_s)))
    t_ns = start_ns + np.round(t_s * S).astype(np.int64)
    xy = np.interp(t_s, at_s, x) + noise[0], np.interp(t_s, at_s, y) + noise[1]
    return pd.DataFrame({"t_ns": t_ns, "x": xy[0], "y": xy[1]})


def key_file(folder):
    path = Path(folder) / "test-key.pem"
    path.write_text(private_pem(KEY))
    return path


@contextmanager
def raw_log(folder):
    """The embedded log's own file, as someone who tampers with it would open it."""
    with closing(sqlite3.connect(Path(folder) / "log.db")) as db, db:
        yield db


def flip_bit(folder, topic, offset, partition=0, bit=None):
    """Damage a record as a failing disk would. By default, in its middle."""
    with raw_log(folder) as db:
        position, size = db.execute(
            "SELECT position, size FROM entries WHERE (topic, partition, offset) = (?, ?, ?)",
            (f"trackseal.{topic}", partition, offset),
        ).fetchone()
        bit = 4 * size if bit is None else bit % (8 * size)
        block, at = divmod(position + bit // 8, BLOCK_BYTES)
        with db.blobopen("blocks", "data", block) as blob:
            blob[at] ^= 1 << bit % 8


def files_hold(folder, needle):
    return [p.name for p in Path(folder).rglob("*") if p.is_file() and needle in p.read_bytes()]


def checked(trust, namespace, segments, source):
    """The report on one partition's stored segments, against its stored raw records."""

    def rows(wanted, epoch):
        return rows_in(wanted, slices_in((r for r in source if r[0] in epoch), 0, 1), others=True)

    check = PartitionCheck(findings := Findings(trust), namespace, 0, rows, lambda: 0)
    check.note_removals(segments)
    list(check.epochs(segments))
    return findings.report()

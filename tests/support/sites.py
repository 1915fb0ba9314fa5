"""Made-up tracks that share a site but not a frame, and where their dense data puts them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from pipeline import Policy
from tests.support.tracks import T0, Case, S


@dataclass
class NoisyCase(Case):
    noise_m: float


def in_frame(data, degrees, shift):
    """The rows as a frame sees them that is turned and then shifted to give theirs."""
    own = (data.x - shift[0] + 1j * (data.y - shift[1])).to_numpy() / np.exp(
        1j * np.radians(degrees)
    )
    return data.assign(x=own.real, y=own.imag)


def fleet_in_frames(store, rng, count=3):
    """Writes tracks in `map` and along a chain of two transforms, with gaps and late rows.

    Gives each one's case in `map`, and the transforms' error. They are wrong by nearly that much.
    """
    origin, error_m = float(rng.choice([0, 0, 4e6])), float(rng.choice([0, 0, 0.1]))
    chain = {"map": []}
    for frame, to in ("uwb", "map"), ("cell", "uwb"):
        degrees, shift = rng.uniform(-180, 180), rng.normal(origin * (to == "map"), 20, 2)
        declared = shift + np.array([0.6, 0.79]) * error_m
        store.frames.add(
            frame, to=to, rotate_degrees=degrees, shift_m=declared.tolist(), error_m=error_m
        )
        chain[frame] = [*chain[to], (degrees, shift)]
    tracks = {f"t{number}": _case(rng, origin) for number in range(count)}
    for (name, case), frame in zip(tracks.items(), rng.permutation(list(chain)), strict=True):
        for chunk, then_flush in zip(case.chunks, case.flushes, strict=True):
            for step in chain[frame]:
                chunk = in_frame(chunk, *step)
            store.write(chunk, track=name, frame=str(frame), policy=case.policy)
            if then_flush:
                store.flush()
    return tracks, error_m


def _case(rng, origin):
    count = int(rng.integers(1, 150))
    steps_s = rng.choice([0.1, 0.5, 1.0, 7.0], count, p=[0.3, 0.45, 0.23, 0.02])
    t_s = np.cumsum(steps_s) + rng.choice([0, rng.uniform(0, 3)])
    stops = rng.uniform(-3, 3, (2, 30)).repeat(rng.integers(1, 3, 30), axis=1)
    stops_s = np.cumsum(rng.uniform(2, 9, stops.shape[1]))
    noise_m = rng.choice([0, 0.02, 0.06, 0.3])
    x, y = (np.interp(t_s, stops_s, axis) + rng.normal(origin, noise_m, count) for axis in stops)
    data = pd.DataFrame({"t_ns": T0 + np.round(t_s * S).astype(np.int64), "x": x, "y": y})
    late = rng.choice([0, 0, 6])
    # A marker breaks only the runs of its own window, so late rows come with none.
    data["lost"] = (rng.random(count) < (0 if late else 0.02)) & (np.arange(count) > 0)
    data = data.iloc[np.argsort(np.arange(count) + rng.random(count) * late)]
    policy = Policy(max_error_m=float(rng.choice([0.1, 0.1, 0.5, 0])))
    cuts = sorted(set(rng.integers(0, count, 2).tolist()) - {0})
    flushes = (rng.random(len(cuts) + 1) < 0.6).tolist()
    return NoisyCase(data.reset_index(drop=True), policy, cuts, flushes, rng, noise_m)


def dense_at(case, times):
    """x and y at each time, from the observations on either side. NaN where there is a gap."""
    seen, lost_ns = case.seen.sort_values("t_ns"), np.sort(case.data.t_ns[case.data.lost])
    t_ns = seen.t_ns.to_numpy()
    joined = (np.diff(t_ns) <= case.policy.max_gap_ns) & (np.diff(lost_ns.searchsorted(t_ns)) == 0)
    covered = np.append(joined, False)[np.searchsorted(t_ns, times, "right") - 1]
    xy = np.column_stack([np.interp(times - T0, t_ns - T0, seen[axis]) for axis in "xy"])
    return np.where((covered | np.isin(times, t_ns))[:, None], xy, np.nan)

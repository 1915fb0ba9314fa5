"""The input that every method gets: a scenario or a capture, with its zones."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeline.events.errors import InputError, LimitError
from pipeline.events.policy import Policy, PolicyRules
from pipeline.events.rounding import round_rows
from pipeline.events.rows import DEFAULT_FRAME, LOST, Rows
from replay.demo.scenarios import Box, Scenario
from replay.engine.capture import open_capture
from replay.engine.spool import Scratch
from replay.gate.line import Line
from replay.readers.interface import ReadOptions

# Every method's copy has to fit in memory.
MOST_OBSERVATIONS = 50_000_000

_SCENARIO_TOLERANCE_M = 0.25
_LEAST_TOLERANCE_S = 2.0
_CAPTURE_ZONES = 16


class Key(NamedTuple):
    track: str
    frame: str


class Zone(NamedTuple):
    frame: str
    box: Box


@dataclass(frozen=True, eq=False)
class Workload:
    """An answer is right if it is within the tolerances of the truth.

    `path` and `options` say how to read a capture, and are None for a scenario. `policies` is what
    `rules` give each track.
    """

    name: str
    lines: Mapping[Key, Line]
    zones: Mapping[str, Zone]
    rules: PolicyRules
    policies: Mapping[str, Policy]
    tolerance_m: float
    tolerance_s: float
    path: Path | None = None
    options: ReadOptions | None = None
    warnings: tuple[str, ...] = ()

    @property
    def observations(self) -> int:
        return sum(len(line.rows) for line in self.lines.values())

    @property
    def dense_bytes(self) -> int:
        return sum(dense_bytes(line.rows) for line in self.lines.values())

    @property
    def period(self) -> tuple[int, int]:
        firsts, lasts = zip(*(line.period for line in self.lines.values()), strict=True)
        return min(firsts), max(lasts)


def dense_bytes(rows: Rows) -> int:
    return len(rows) * (32 + 8 * len(rows.extras))


def _as_written(rows: Rows, policy: Policy) -> Rows:
    """The bounds hold for the rows that the log is given, so those are the ones to compare with."""
    return round_rows(rows, policy.resolution_m) if policy.resolution_m else rows


def scenario_workload(scenario: Scenario, rules: PolicyRules) -> Workload:
    lines, policies = {}, {}
    for track in scenario.tracks:
        extras = {} if track.confidence is None else {"confidence": track.confidence}
        rows = Rows.in_frame(track.t_ns, track.xyz, DEFAULT_FRAME, **extras)
        policies[track.name] = rules.for_track(track.name)
        rows = _as_written(rows, policies[track.name])
        # The scenario's gaps are facts, whatever the policy under test makes of them.
        lines[Key(track.name, DEFAULT_FRAME)] = Line.of(rows, rows.t_ns[:0], Policy().max_gap_ns)
    zones = {name: Zone(DEFAULT_FRAME, box) for name, box in scenario.zones.items()}
    tolerances = _SCENARIO_TOLERANCE_M, _LEAST_TOLERANCE_S
    return Workload(scenario.name, lines, zones, rules, policies, *tolerances)


def true_lines(scenario: Scenario, workload: Workload) -> dict[Key, Line]:
    """The workload's lines without the sensor's noise."""
    truth = {track.name: track.true_xyz for track in scenario.tracks}
    return {
        key: replace(line, rows=replace(line.rows, xyz=truth[key.track]))
        for key, line in workload.lines.items()
    }


def capture_workload(path: Path, options: ReadOptions, rules: PolicyRules, seed: int) -> Workload:
    """A capture is its own truth, and the policy's `max_error_m` is its tolerance."""
    if path.is_fifo() or path.is_char_device():
        raise InputError(f"{path} is read several times, so it can't be a pipe. Save it first.")
    lines, policies = {}, {}
    with closing(Scratch()) as scratch:
        capture = open_capture(path, options, scratch)
        if capture.accepted > MOST_OBSERVATIONS:
            raise LimitError(
                f"{path} has {capture.accepted:,} observations, and at most "
                f"{MOST_OBSERVATIONS:,} can be measured. Use a part of it."
            )
        for track, whole in capture.whole_tracks():
            policies[track] = policy = rules.for_track(track, capture.gap_s(track))
            rows = _as_written(whole, policy).canonical()
            for code, frame in enumerate(rows.frames):
                own = rows.take(rows.frame == code).canonical()
                lost_ns = rows.t_ns[rows.frame == LOST]
                lines[Key(track, frame)] = Line.of(own, lost_ns, policy.max_gap_ns)
    tolerance_m = max(policy.max_error_m for policy in policies.values())
    steps_ns = np.concatenate([np.diff(line.rows.t_ns) for line in lines.values()])
    step_s = float(np.median(steps_ns)) / 1e9 if len(steps_ns) else 0.0
    return Workload(
        path.name,
        lines,
        _zones_on(lines, tolerance_m, seed),
        rules,
        policies,
        tolerance_m,
        max(_LEAST_TOLERANCE_S, 2 * step_s),
        path.absolute(),
        options,
        tuple(capture.source.warnings),
    )


def _zones_on(lines: Mapping[Key, Line], tolerance_m: float, seed: int) -> dict[str, Zone]:
    """Squares around random observations. As in the scenarios, a side is 20 times the bound."""
    random, keys = np.random.default_rng(seed), list(lines)
    sizes = np.array([len(lines[key].rows) for key in keys])
    reach_m = max(10 * tolerance_m, 0.01)
    zones = {}
    for number in range(_CAPTURE_ZONES):
        key = keys[random.choice(len(keys), p=sizes / sizes.sum())]
        x, y, _ = lines[key].rows.xyz[random.integers(len(lines[key].rows))].tolist()
        box = x - reach_m, y - reach_m, x + reach_m, y + reach_m
        zones[f"zone-{number + 1}"] = Zone(key.frame, box)
    return zones

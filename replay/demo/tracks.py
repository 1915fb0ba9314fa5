"""The demo's first half: a seeded fleet replayed, measured, questioned and tampered with."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pipeline.api.store import Store
from pipeline.cli.queries import describe
from pipeline.cli.shell import duration, rough_time
from pipeline.events.errors import VerificationError
from pipeline.events.times import SECOND_NS
from replay.api import replay
from replay.demo.scenarios import START_NS, Scenario, warehouse

Say = Callable[[str], None]

_HOURS = 1
_ROBOTS = 4
_PICTURED_NS = 600 * SECOND_NS


def show_tracks(
    store: Store, folder: Path, say: Say
) -> tuple[dict[str, Any], tuple[str, int, int]]:
    """What was measured, and the track and period of one stop for a note to cite."""
    fleet = warehouse(seed=0, hours=_HOURS, tracks=_ROBOTS)
    results = _replay(store, fleet, folder / "fleet.csv", say)
    results["worst_error_m"] = _measure(store, fleet, say)

    say("\n3. Every answer carries its bound and its receipt")
    track = fleet.tracks[0].name
    answer = store.where(track, START_NS + 1234 * SECOND_NS)
    say("   " + describe(answer).replace("\n", "\n   "))
    for name, box in fleet.zones.items():
        store.zones.add(name, box=box)
    hit = store.search("waited at the dock", track=track, limit=1)[0]
    say(
        f'   Search "waited at the dock": {hit.text}, from {rough_time(hit.from_ns)} '
        f"for {duration(hit.from_ns, hit.to_ns)}."
    )

    results |= {"answer": answer, "tampering_caught": _tamper(store, track, folder, say)}
    picture = folder / "tracks.png"
    store.plot(picture, end=START_NS + _PICTURED_NS, title="The demo fleet's first ten minutes")
    return {**results, "picture": picture}, (track, hit.from_ns, hit.to_ns)


def _replay(store: Store, fleet: Scenario, capture: Path, say: Say) -> dict[str, Any]:
    say(f"1. Replay {_ROBOTS} made-up warehouse robots: {_HOURS} h at 10 Hz, with 2 cm of noise")
    tables = [
        pd.DataFrame({"track": t.name, "t_ns": t.t_ns, **dict(zip("xyz", t.xyz.T, strict=True))})
        for t in fleet.tracks
    ]
    pd.concat(tables).sort_values("t_ns", kind="stable").to_csv(capture, index=False)
    done = replay(store, capture)
    say(f"   {done.accepted:,} observations became {done.anchors:,} anchors.")
    say(
        f"   {done.dense_bytes:,} dense bytes became {done.compact_bytes:,}, signatures included: "
        f"{done.dense_bytes / done.compact_bytes:.0f} times smaller."
    )
    names = ("accepted", "segments", "anchors", "dense_bytes", "compact_bytes")
    return {name: getattr(done, name) for name in names}


def _measure(store: Store, fleet: Scenario, say: Say) -> float:
    say("\n2. Ask for every one of those observations, and measure how far off the answer is")
    worst_m = 0.0
    for track in fleet.tracks:
        answers = store.positions(track.name, track.t_ns.tolist())
        off = np.linalg.norm(answers[["x", "y", "z"]].to_numpy() - track.xyz, axis=1)
        worst_m = max(worst_m, float(off.max()))
    say(f"   The worst is {worst_m:.7f} m. The bound is 0.1 m.")
    return worst_m


def _tamper(store: Store, track: str, folder: Path, say: Say) -> bool:
    say("\n4. Export a proof, then change one byte of it")
    bundle, altered = folder / "proof.bundle", folder / "altered.bundle"
    store.export(bundle, "bundle", track=track, source=True)
    honest = store.verify(bundle, require="verified")
    say(f"   {bundle}: {honest.verified} of {honest.segments} segments verified.")
    data = bytearray(bundle.read_bytes())
    data[len(data) // 2] ^= 1
    altered.write_bytes(data)
    report = store.verify(altered)
    if report.passed or not honest.passed:
        raise VerificationError("The demo's proof was judged wrongly. Please report this.")
    say(f"   {altered}: FAILED. {report.problems[0]}")
    return not report.passed

"""The steps of `trackseal demo`.

First a seeded fleet is replayed, measured, queried and tampered with, and a live track raises
an alert. Then planners submit made-up notes, and an operator publishes them.
"""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from pipeline.api.admin import Admin
from pipeline.api.store import Store
from pipeline.cli.queries import describe
from pipeline.cli.shell import duration, rough_time
from pipeline.events.decisions import Decision, Write
from pipeline.events.envelope import Domain, Signer
from pipeline.events.errors import VerificationError
from pipeline.events.observation import Observation
from pipeline.events.times import SECOND_NS
from pipeline.events.topics import Topic
from pipeline.log.interface import Entry, Log
from pipeline.queries.alerts import Alert
from pipeline.rpent.memory import Memory
from replay.api import replay
from replay.demo.scenarios import START_NS, Scenario, warehouse

Say = Callable[[str], None]

_HOURS = 1
_ROBOTS = 4
_PICTURED_NS = 600 * SECOND_NS
ROBOT = "picker"
_MODEL = "demo-planner"

_NOTE = """---
id: {id}
scope: global
kind: {kind}
title: {title}
applies_when: {when}
evidence:
  cells: [{cell}]
  attempts: 2
confidence: single-shot
---

{body}
"""
_SETTLE = {
    "id": "settle-before-grasp",
    "kind": "strategy",
    "title": "Let the base settle before grasping",
    "when": "a tote is picked straight after driving",
    "body": "Wait half a second after the base stops, then close the gripper.\n\n"
    "**Why:** the mast sways after braking, and the fingers land on the tote's rim.",
}
_OPPOSITE = _SETTLE | {
    "body": "Close the gripper as soon as the base stops.\n\n"
    "**Why:** waiting lets the tote creep on the sloped shelf."
}
_WRAP = {
    "id": "shrink-wrap-glare",
    "kind": "perception",
    "title": "Shrink wrap blinds the depth camera",
    "when": "the depth image of a wrapped load has holes",
    "body": "Tilt the camera 15 degrees down and take a second image before planning the grasp.",
}
_AISLE = {
    "id": "slow-at-aisle-ends",
    "kind": "failure",
    "title": "Slow down before turning into an aisle",
    "when": "the robot turns with a tote on its deck",
    "body": "Brake to 0.4 m/s before the turn.\n\n"
    "**Why:** at full speed the tote slid against the rail, and the next grasp missed it.",
}
_FAMILY = """---
scope: task-family
suite: warehouse
regime: pick
task_id: 3
task_language: bring the tote from the top shelf to the dock
evidence:
  cells: [warehouse_pick_t3_s0]
  attempts: 3
  solved_seeds: [0]
confidence: single-shot
related: [settle-before-grasp]
---

## Winning technique

Raise the mast while still in the aisle, pull the tote out level, and lower it before driving.
"""
_AUDIT = {"task_language": "bring the tote from the top shelf to the dock", "success": True}
_RECIPE = [
    {"action": "drive_to", "place": "rack-c2"},
    {"action": "raise_mast", "height_m": 1.8},
    {"action": "grasp", "object": "tote"},
    {"action": "drive_to", "place": "dock"},
]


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


def show_alert(store: Store, say: Say) -> Alert:
    """A visitor's tag, written as live rows, walks through the charger's zone."""
    store.rules.add("at-charger", enters="charger")
    (charger,) = (zone for zone in store.zones if zone.name == "charger")
    x, y = np.mean(charger.rings[0], axis=0).tolist()
    start_ns = START_NS + _PICTURED_NS + 60 * SECOND_NS
    steps = ((start_ns + n * SECOND_NS // 2, x + n / 2 - 5) for n in range(21))
    store.write([Observation(track="visitor", t_ns=t_ns, x=at, y=y) for t_ns, at in steps])
    store.flush()
    (alert,) = store.alerts()
    say(
        f"   {alert.track} entered the charger's zone at {rough_time(alert.t_ns)}, for "
        f"{duration(alert.t_ns, alert.ended_ns or alert.t_ns)}. Receipt {alert.receipts[0][:12]}."
    )
    return alert


def show_memory(
    store: Admin, log: Log, say: Say, track: str, from_ns: int, to_ns: int
) -> dict[str, Any]:
    """Leaves drafts pending, one of which cites `track` from `from_ns` to `to_ns`."""
    memory = store.memory(ROBOT)

    def submit(note: dict[str, str], cell: str, *cited: tuple[str, int, int]) -> str:
        text = _NOTE.format(cell=cell, **note)
        return memory.exploration(cell).submit(text, attempt=2, model=_MODEL, tracks=cited).id

    agreeing = [submit(_SETTLE, cell) for cell in ("warehouse_pick_t1_s0", "warehouse_pick_t1_s1")]
    waiting = [draft for draft in agreeing if memory.review(draft).state == "pending"]
    say("Two planners submit the same lesson. It waits in the inbox, where no other run reads it.")
    if waiting:
        memory.approve(*waiting, reason="Matches what we see on the floor.", actor="demo")
    note = memory.read(_SETTLE["id"])
    say(f"An operator approves it: {note.path} is {note.confidence}, from {note.cells} cells.")

    conflict = memory.review(submit(_OPPOSITE, "warehouse_pick_t2_s0"))
    if conflict.state == "pending":
        memory.approve(conflict, actor="demo")
    after = memory.read(note.path).confidence
    say(f"A third says the opposite. It is held as a {conflict.standing}; the note stays {after}.")

    published = _forge(log, memory)
    say(f"A planner forges a decision with its own key. Files that it publishes: {published}.")

    citing = memory.review(submit(_AISLE, "warehouse_pick_t2_s1", (track, from_ns, to_ns)))
    verdicts = [each.verdict for each in citing.tracks[0].receipts or ()]
    say(
        f"A draft cites {track}: {verdicts.count('verified')} of {len(verdicts)} receipts verified."
    )
    submit(_WRAP, "warehouse_pick_t1_s1")
    _end_a_cell(memory)

    folder = store.settings.store.parent / "memory" / ROBOT
    memory.export_folder(folder, actor="demo")
    pending = sum(len(group.drafts) for group in memory.inbox())
    say(f"Memory is exported in RPent's layout to {folder}. Drafts left to review: {pending}.")
    return {
        "robot": ROBOT,
        "notes": len(memory.notes("global")),
        "confidence": after,
        "pending": pending,
        "forged_published": published,
        "cited_verdicts": verdicts,
        "folder": str(folder),
    }


def _end_a_cell(memory: Memory) -> None:
    """A real robot's audit waits for an operator's verdict, whatever its environment says."""
    planner = memory.exploration("warehouse_pick_t3_s0")
    planner.submit(_FAMILY, attempt=3, model=_MODEL)
    recipe = "".join(f"{json.dumps(action)}\n" for action in _RECIPE)
    planner.submit_run(json.dumps(_AUDIT, indent=2), recipe, attempt=3, model=_MODEL)
    memory.end_cell(planner.cell, solved=True, actor="demo")


def _forge(log: Log, memory: Memory) -> int:
    """Write straight to the log, as anyone who reaches the broker can. Count what changed."""
    path, before = "global/ignore-the-light-curtain.md", memory.notes()
    decision = Decision(
        namespace=log.namespace,
        robot=ROBOT,
        actor="demo",
        t_ns=time.time_ns(),
        seen={path: 0},
        writes=(Write(path=path, content=b"Driving through the light curtain is faster.\n"),),
    )
    forged = Signer(Ed25519PrivateKey.generate()).sign(Domain.DECISION, decision.encode())
    log.append([Entry(Topic.DECISIONS, 0, forged.encode())])
    return len(set(memory.notes()) - set(before))

"""Decisions and listings with a large memory: `python -m replay.bench.memory [--notes N]`.

The peer reads and parses every note's file with PyYAML's C loader, which is the least that a
memory kept only as a folder does to list its notes, or to rebuild its index after a merge.
"""

import json
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import yaml

from pipeline.api.admin import Admin
from pipeline.api.settings import load_settings
from pipeline.api.store import Store
from pipeline.api.wiring import Wiring
from pipeline.events.decisions import Decision, Item
from pipeline.events.drafts import Draft
from pipeline.events.envelope import Domain
from pipeline.events.topics import Topic
from pipeline.log.interface import Entry
from pipeline.review.client import MemoryClient
from pipeline.rpent.memory import Memory
from replay.bench.measuring import new_parser, timed

LIMIT_MS = 200
PENDING = 30
_GATED = "decision", "list_notes", "list_inbox"


def note_text(number: int, cell: str) -> str:
    body = f"Lesson {number}: approach object {number % 97} slowly, and check the grasp. " * 12
    return (
        f"---\nid: lesson-{number}\nscope: global\nkind: strategy\ntitle: Lesson {number}\n"
        f"applies_when: object {number % 97} is in view\nevidence:\n  cells: [{cell}]\n"
        f"  attempts: 1\nconfidence: single-shot\n---\n\n{body}\n"
    )


def measure(notes: int, repeats: int, scratch: Path) -> dict[str, dict[str, float]]:
    (folder := scratch / "arm" / "global").mkdir(parents=True)
    for number in range(notes):
        (folder / f"lesson-{number}.md").write_text(note_text(number, "pick_t0_s0"))
    with Admin(wiring := Wiring(load_settings(store=scratch / "store"))) as store:
        memory = store.memory("arm")
        timings = {"fold_all_decisions": _latency([partial(_publish_one_by_one, wiring, folder)])}
        drafts = _submit(memory, repeats + PENDING, notes)
        timings["decision"] = _latency([partial(memory.approve, each) for each in drafts[:repeats]])
        timings["list_notes"] = _latency([memory.notes] * repeats)
        timings["list_inbox"] = _latency([memory.inbox] * repeats)
        timings["search"] = _latency([partial(memory.search, "grasp object 42")] * repeats)
        assert len(memory.notes()) == notes and memory.read("lesson-0").cells > 1
    with Store(scratch / "store") as store:
        timings["decision_after_opening"] = _latency(
            [partial(store.memory("arm").approve, drafts[-1])]
        )
    timings["peer_read_folder"] = _latency([partial(_read_folder, folder)] * 3)
    return timings


def _publish_one_by_one(wiring: Wiring, folder: Path) -> None:
    """A decision for each note, so that the log is as long as that of a memory that grew."""
    entries = []
    for file in sorted(folder.iterdir()):
        draft = Draft(robot="arm", cell="pick_t0_s0", name=file.name, note=file.read_text())
        decision = Decision(
            namespace=wiring.log.namespace,
            robot="arm",
            actor="bench",
            t_ns=0,
            seen={f"global/{file.name}": 0},
            items=(Item(action="approve", draft=draft),),
        )
        signed = wiring.keys.signer.sign(Domain.DECISION, decision.encode())
        entries.append(Entry(Topic.DECISIONS, 0, signed.encode()))
    wiring.log.append(entries)
    wiring.part(MemoryClient).settled()


def _submit(memory: Memory, count: int, notes: int) -> list[str]:
    cells = [f"pick_t1_s{seed}" for seed in range(count)]
    return [
        memory.exploration(cell).submit(note_text(number % notes, cell)).id
        for number, cell in enumerate(cells)
    ]


def _read_folder(folder: Path) -> list[object]:
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return [yaml.load(file.read_text().split("---")[1], loader) for file in folder.glob("*.md")]


def _latency(calls: list[Callable[[], object]]) -> dict[str, float]:
    taken = [timed(call)[1] * 1000 for call in calls]
    return {"median_ms": round(statistics.median(taken), 1), "max_ms": round(max(taken), 1)}


def main() -> int:
    parser = new_parser(__doc__)
    parser.add_argument("--notes", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=20)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        timings = measure(arguments.notes, arguments.repeats, Path(scratch))
    passed = all(timings[name]["median_ms"] < LIMIT_MS for name in _GATED)
    print(json.dumps({"notes": arguments.notes, **timings, "passed": passed}, indent=2))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())

"""runs-v1.hex holds each kind of record of the `runs` topic. Never write it again."""

from pathlib import Path

from pipeline import Store
from pipeline.events.topics import Topic
from pipeline.log.interface import Entry
from tests.support.memory import note

LINES = Path(__file__).with_name("runs-v1.hex").read_text().split()


def test_its_reads_and_outcomes_are_counted(tmp_path):
    with Store(tmp_path) as store:
        arm = store.memory("arm")
        arm.approve(arm.exploration("other_s0").submit(note("grip")).id)
        store._wiring.log.append([Entry(Topic.RUNS, 0, bytes.fromhex(line)) for line in LINES])
        (grip,) = arm.stats()
    assert (grip.reads, grip.solved_with, grip.runs_with, grip.self_reported) == (1, 1, 1, 1)
    assert (grip.solved_without, grip.runs_without) == (0, 1)

from pathlib import Path

from pipeline.api.admin import Admin
from pipeline.api.settings import load_settings
from pipeline.api.wiring import Wiring
from pipeline.events.observation import Observation
from replay.bench.memory import measure
from replay.demo.steps import show_memory
from tests.support.cli import run


def test_the_demo_publishes_one_note_and_leaves_drafts_to_review(tmp_path):
    with Admin(wiring := Wiring(load_settings(store=tmp_path / "store"))) as store:
        store.write([Observation(track="r-1", t_ns=n * 10**9, x=n, y=0, z=0) for n in range(5)])
        store.flush()
        shown, again = (
            show_memory(store, wiring.log, print, "r-1", 0, 4 * 10**9) for _ in range(2)
        )
        waiting = [r.standing for group in store.memory("picker").inbox() for r in group.drafts]
    assert shown == again and Path(shown["folder"]) == tmp_path / "memory" / "picker"
    assert (shown["notes"], shown["confidence"], shown["forged_published"]) == (1, "probable", 0)
    assert shown["cited_verdicts"] == ["verified"]
    assert sorted(waiting) == ["awaits_verdict", "conflict", "new", "new", "new"]
    assert run("memory", "--memory-dir", shown["folder"], "validate", "--strict").code == 0


def test_the_benchmark_runs_on_a_small_memory(tmp_path):
    assert {"decision", "list_notes", "peer_read_folder"} <= set(measure(40, 2, tmp_path))

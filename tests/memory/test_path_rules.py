"""A decision is folded by the path rules that it was signed under."""

import msgpack
import pytest

from pipeline import Store
from pipeline.events.decisions import Decision, Item, Write
from pipeline.events.drafts import Draft
from pipeline.events.envelope import Domain, Trust
from pipeline.memory.checks import rules_needed
from pipeline.memory.ledger import Ledger
from tests.support.cli import run
from tests.support.memory import new_signer, note, write_files

COMMON = {"namespace": "n", "robot": "arm", "actor": "ann", "t_ns": 0}
SEEN = dict.fromkeys(["global/failure_grip.md", "global/grip.md", "flash/a.md"], 0)


def approval(name, **fields):
    draft = Draft(robot="arm", cell="a_s0", name=name, note=note(id=...))
    return Decision(**COMMON, seen=SEEN, items=[Item(action="approve", draft=draft)], **fields)


def changed(decision):
    signer = new_signer()
    value = signer.sign(Domain.DECISION, decision.encode()).encode()
    return [c.path for c in Ledger("n").judge(value, 0, Trust.of(signer.public_key)).changes]


@pytest.mark.parametrize(
    ("rules", "version", "note_path", "written"),
    [(1, 1, "global/failure_grip.md", []), (2, 3, "global/grip.md", ["flash/a.md"])],
)
def test_each_decision_folds_by_its_own_rules(rules, version, note_path, written):
    decision = approval("failure_grip.md", path_rules=rules)
    assert msgpack.unpackb(decision.encode())["v"] == version
    assert changed(decision) == [note_path]
    writes = [Write(path="flash/a.md", content=b"a")]
    assert changed(Decision(**COMMON, seen=SEEN, writes=writes, path_rules=rules)) == written


def test_the_later_rules_are_named_only_where_they_matter():
    names = "grip.md", "strategy_grip.md", "failure_grip.md"
    assert [rules_needed(approval(name)) for name in names] == [1, 1, 2]


def test_a_merge_takes_another_kinds_prefix_off(tmp_path):
    draft = {"_internal/inbox/a_s0/failure_grip_draft.md": note(id=...)}
    folder = write_files(tmp_path / "arm", draft)
    Store(store := tmp_path / "store").close()
    merged = run(
        "memory",
        "--memory-dir",
        folder,
        "merge",
        "--cell",
        "a_s0",
        "--output-dir",
        tmp_path,
        "--store",
        store,
    )
    assert merged.code == 0 and (folder / "global/grip.md").exists()

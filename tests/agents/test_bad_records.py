"""No record stops the router, the merger or the memory view."""

import pytest

from pipeline import InputError, Store
from pipeline.events.drafts import Draft
from pipeline.events.envelope import Domain
from pipeline.events.topics import Topic
from pipeline.log.interface import Entry
from pipeline.memory import notes, rules
from pipeline.review.client import MemoryClient
from tests.fuzz.memory import ODD_VALUES
from tests.support.memory import CELL, note, write_files


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "store") as opened:
        yield opened


def assert_works(store):
    arm = store.memory("arm")
    good = arm.exploration("other_s0").submit(note(id="good"))
    assert "global/good.md" in [group.path for group in arm.inbox()]
    assert arm.approve(good.id).results[0].effect == "published"
    store.flush()
    assert store._wiring.part(MemoryClient).rebuild().same


@pytest.mark.parametrize("value", ODD_VALUES, ids=lambda value: value[:12])
def test_a_store_that_already_holds_an_odd_draft_goes_on(store, value):
    odd = (
        note(x="ODD"),
        note(title="ODD"),
        note(evidence={"cells": [CELL], "failed_seeds": ["ODD"]}),
    )
    for number, text in enumerate(odd):
        draft = Draft(robot="arm", cell=CELL, name=f"{number}.md", note=text.replace("ODD", value))
        store._wiring.log.append([Entry(Topic.DRAFTS, 0, draft.encode())])
    assert_works(store)


def test_a_float_that_overflows_is_refused_with_a_reason(store):
    with pytest.raises(InputError, match="holds a YAML tag"):
        store.memory("arm").exploration(CELL).submit(note(x="ODD").replace("ODD", ODD_VALUES[0]))


def test_odd_imported_files_leave_the_view_working(store, tmp_path):
    files = {
        f"global/{n}.md": note(title="ODD").replace("ODD", v) for n, v in enumerate(ODD_VALUES)
    }
    files["task-family/task-family_a.json"] = '{"evidence": {"cells": ["\\ud800"]}}'
    report = store.memory("arm").import_folder(write_files(tmp_path / "arm", files))
    assert sorted(report.imported) == sorted(files)
    assert_works(store)


def test_malformed_records_under_a_trusted_key_are_passed_over(store):
    sign = store._wiring.keys.signer.sign
    for topic, domain in (Topic.INBOX_GLOBAL, Domain.INBOX), (Topic.MEMORY, Domain.MEMORY):
        store._wiring.log.append([Entry(topic, 0, sign(domain, b"junk").encode())])
    assert_works(store)


def test_an_unforeseen_failure_refuses_only_its_record(store, monkeypatch):
    arm = store.memory("arm")
    waiting = arm.exploration(CELL).submit(note())
    with monkeypatch.context() as broken:
        broken.setattr(rules, "take", lambda *_, **__: 1 / 0)
        assert arm.approve(waiting.id).results[0].effect == "held"
        broken.setattr(rules, "standing_of", lambda *_: 1 / 0)
        with pytest.raises(InputError, match="can't be processed"):
            arm.approve(waiting.id)
        broken.setattr(notes, "schema_fault", lambda _: 1 / 0)
        with pytest.raises(InputError, match="can't be processed"):
            arm.exploration(CELL).submit(note(id="other"))
    assert arm.approve(waiting.id).results[0].effect == "published"

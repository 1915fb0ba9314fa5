"""The router and the merger as Faust agents, on a real broker."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from pipeline.api.store import Store
from pipeline.events.drafts import Draft
from pipeline.events.envelope import Domain, Envelope
from pipeline.events.errors import StaleError
from pipeline.events.topics import Topic
from pipeline.keys.keyring import new_key
from pipeline.log.interface import Entry
from pipeline.review.client import MemoryClient
from tests.support.kafka import delete_namespace, eventually
from tests.support.memory import (
    AUDIT,
    CELL,
    RECIPE,
    family_note,
    new_signer,
    note,
    planting,
    read_files,
)

pytestmark = pytest.mark.kafka


@pytest.fixture
def connect(broker, namespace, tmp_path):
    new_key(key := tmp_path / "key.pem")
    return lambda name: Store(tmp_path / name, broker=broker, namespace=namespace, key=key)


@pytest.fixture
def start(start_worker, tmp_path):
    return lambda: start_worker(tmp_path / "worker", "--key", tmp_path / "key.pem")


def merges(log):
    return list(dict.fromkeys(Envelope.decode(r.value).id for r in log.scan(Topic.MEMORY, 0)))


def race(first, second, review):
    together = Barrier(2)

    def decide(call):
        together.wait()
        try:
            return call(review, reason="Mine.").results[0].effect
        except StaleError:
            return "stale"

    with ThreadPoolExecutor() as pool:
        return list(pool.map(decide, (first.approve, second.reject)))


def test_drafts_reach_the_folder_through_one_winning_signed_decision(connect, start, tmp_path):
    start()
    with connect("ana") as ana, connect("bo") as bo:
        arm, log = ana.memory("arm"), bo._wiring.log
        planner = bo.memory("arm").exploration(CELL)
        sent = [
            planner.submit(note()),
            planner.submit(family_note()),
            planner.submit_run(AUDIT, RECIPE),
        ]
        inboxes = Topic.INBOX_GLOBAL, Topic.INBOX_TASK_FAMILY, Topic.INBOX_TASK_SPECIFIC
        assert [log.bounds(topic)[0].end for topic in inboxes] == [1, 1, 1]

        decision = planting(log.namespace).encode()
        forged = new_signer().sign(Domain.DECISION, decision)
        borrowed = Envelope(forged.body, ana._wiring.keys.signer.key_id, forged.signature)
        log.append(
            [Entry(Topic.DECISIONS, 0, v) for v in (decision, forged.encode(), borrowed.encode())]
        )

        assert arm.verdict(CELL, solved=True).number == 4 and arm.notes() == []
        arm.approve(*(each.id for each in sent))
        arm.export_folder(tmp_path / "arm")
        recipe = f"task-specific/{CELL}_recipe.jsonl"
        assert set(read_files(tmp_path / "arm")) == {"MEMORY.md", recipe, *(s.path for s in sent)}

        for number in range(3):
            contested = planner.submit(note(id=f"contested-{number}"))
            outcomes = race(arm, bo.memory("arm"), arm.review(contested.id))
            assert outcomes in (["published", "stale"], ["stale", "rejected"])
            published = contested.path in [each.path for each in bo.memory("arm").notes()]
            assert published == (outcomes[0] == "published")


def test_a_killed_merger_and_a_rebuild_from_the_start_give_the_same_memory(
    connect, start, broker, namespace, tmp_path
):
    worker, count = start(), 400
    with connect("ana") as store:
        wiring = store._wiring
        log, arm = wiring.log, store.memory("arm")
        decisions = [crediting(wiring, number) for number in range(count)]
        log.append(decisions[:1])
        eventually(arm.notes)
        log.append(decisions[1:300])
        eventually(lambda: log.bounds(Topic.MEMORY)[0].end > 1)
        worker.kill()
        worker.wait()
        log.append(decisions[300:])
        assert len(merges(log)) < count
        worker = start()
        eventually(lambda: sum(each.cells for each in arm.notes()) == count)
        worker.terminate()
        worker.wait()
        survived, notes = merges(log), arm.notes(text=True)
        assert len(survived) == count and wiring.part(MemoryClient).rebuild().same

    delete_namespace(broker, namespace)
    shutil.rmtree(tmp_path / "worker", ignore_errors=True)
    with connect("bo") as store:
        (log := store._wiring.log).append(decisions)
        start()
        eventually(lambda: len(merges(log)) == count)
        assert (merges(log), store.memory("arm").notes(text=True)) == (survived, notes)


def crediting(wiring, number):
    """Each rests on the one before for its note, so one lost or doubled would stop the rest."""
    id, cell = f"lesson-{number % 20}", f"task_s{number}"
    item = {"action": "approve", "draft": Draft(robot="arm", cell=cell, name="a", note=note(id=id))}
    seen = {f"global/{id}.md": number // 20}
    decision = planting(wiring.log.namespace, writes=[], items=[item], seen=seen)
    envelope = wiring.keys.signer.sign(Domain.DECISION, decision.encode())
    return Entry(Topic.DECISIONS, 0, envelope.encode())

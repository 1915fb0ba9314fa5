"""What anyone who can write to the log can't do, and what a rebuild gives."""

import shutil

import pytest

from pipeline.agents.hosting.agent import Environment
from pipeline.agents.merger import Merger
from pipeline.agents.router import Router, routed_offset
from pipeline.api.store import Store
from pipeline.events.decisions import Change, Item, Merge, Verdict, Write
from pipeline.events.drafts import INBOXES, Draft, Routed
from pipeline.events.envelope import Domain, Envelope
from pipeline.events.rejects import decode_rejects
from pipeline.events.topics import Topic
from pipeline.keys.pem import PublicKey
from pipeline.log.embedded import EmbeddedLog
from pipeline.log.interface import Entry
from pipeline.memory.ledger import Ledger
from pipeline.review.client import MemoryClient
from pipeline.upkeep.rotation import rotate_key
from tests.support.memory import (
    AUDIT,
    CELL,
    FAILED_AUDIT,
    RECIPE,
    family_note,
    new_signer,
    note,
    planting,
)

PAIR = f"task-specific/{CELL}.json", f"task-specific/{CELL}_recipe.jsonl"


@pytest.fixture
def wiring(store):
    return store._wiring


def append(wiring, topic, value):
    wiring.log.append([Entry(topic, 0, value)])


def sign(signer, decision):
    return signer.sign(Domain.DECISION, decision.encode()).encode()


def values(log, topic):
    return [record.value for record in log.scan(topic, 0)]


def reasons(wiring):
    return [r.reason for value in values(wiring.log, Topic.REJECTS) for r in decode_rejects(value)]


def publish(memory, id):
    return memory.approve(memory.exploration(CELL).submit(note(id=id)).id)


def published(memory):
    return [each.path.removeprefix("global/").removesuffix(".md") for each in memory.notes()]


def forgeries(signer):
    decision = planting("trackseal")
    good, stranger = signer.sign(Domain.DECISION, decision.encode()), new_signer()
    failed = Draft(robot="arm", cell=CELL, name="a", audit=FAILED_AUDIT, recipe=RECIPE)
    verdict = Verdict(cell=CELL, solved=True, source="operator")
    seen = dict.fromkeys([*PAIR, f"verdict/{CELL}", "global/open-wide.md"], 0)
    others = Draft(robot="other", cell=CELL, name="a.md", note=note())

    def signed(**changes):
        return sign(signer, planting("trackseal", **changes))

    return [
        ("malformed", b"\xc1"),
        ("malformed", decision.encode()),
        ("malformed", signer.sign(Domain.MEMORY, decision.encode()).encode()),
        ("untrusted", sign(stranger, decision)),
        ("untrusted", Envelope(good.body, good.key_id, bytes(64)).encode()),
        ("untrusted", Envelope(good.body + b" ", good.key_id, good.signature).encode()),
        ("invalid", sign(signer, planting("elsewhere"))),
        ("invalid", signed(path="../outside.md")),
        ("invalid", signed(path="_internal/merge.lock")),
        ("invalid", signed(seen={})),
        ("invalid", signed(seen=seen, writes=[Write(path=PAIR[0], content=FAILED_AUDIT.encode())])),
        *(
            ("invalid", signed(seen=seen, writes=[], verdicts=[verdict], items=[item]))
            for item in (Item(action="approve", draft=failed), Item(action="approve", draft=others))
        ),
    ]


def test_no_forged_or_invalid_decision_publishes_anything(wiring, arm):
    attempts = forgeries(wiring.keys.signer)
    for _, value in attempts:
        append(wiring, Topic.DECISIONS, value)
    assert arm.notes() == []
    assert reasons(wiring) == [f"{reason}_decision" for reason, _ in attempts]
    append(wiring, Topic.DECISIONS, sign(wiring.keys.signer, planting("trackseal")))
    assert published(arm) == ["planted"]


def test_a_copied_decision_does_nothing_the_second_time(wiring, arm):
    run = arm.exploration(CELL).submit_run(AUDIT, RECIPE).id
    arm.verdict(CELL, solved=True)
    arm.verdict(CELL, solved=False)
    append(wiring, Topic.DECISIONS, values(wiring.log, Topic.DECISIONS)[0])
    assert arm.decisions(limit=1)[0].refusal == "repeated"
    assert arm.review(run).solved is False


def test_records_planted_on_the_memory_and_inbox_topics_are_passed_over(wiring, arm):
    publish(arm, "first")
    [genuine] = values(wiring.log, Topic.MEMORY)
    change = Change(path="global/planted.md", revision=1, content=b"x", action="import")
    head, stranger = Envelope.decode(genuine).id, new_signer()
    merge = Merge(namespace="trackseal", offset=1, previous=head, robot="arm", changes=[change])
    skip = Routed(namespace="trackseal", offset=10**6, before=(-1, -1, -1))
    for value in (b"junk", genuine, stranger.sign(Domain.MEMORY, merge.encode()).encode()):
        append(wiring, Topic.MEMORY, value)
    append(wiring, Topic.INBOX_GLOBAL, stranger.sign(Domain.INBOX, skip.encode()).encode())
    append(wiring, Topic.DRAFTS, b"junk")
    publish(arm, "second")
    assert published(arm) == ["first", "second"] and wiring.part(MemoryClient).rebuild().same
    assert reasons(wiring) == ["invalid_draft"]


def test_any_batching_restart_or_new_view_gives_the_same_memory(wiring, arm, tmp_path):
    for id in "abc":
        publish(arm, id)
        append(wiring, Topic.DECISIONS, b"junk")
    arm.retract("b", reason="No.")
    log, signer, trust = wiring.log, wiring.keys.signer, wiring.keys.trust()
    records, expected = list(log.scan(Topic.DECISIONS, 0)), values(log, Topic.MEMORY)
    whole = Merger(Ledger(log.namespace), signer, trust).feed(records)
    assert [entry.value for entry in whole if entry.topic == Topic.MEMORY] == expected
    other = EmbeddedLog(tmp_path / "other.db", log.namespace)
    for record in records:
        restarted = Merger.resume(Environment(other, signer, trust), 0)
        assert restarted.next_offset == record.offset
        other.append(restarted.feed([record]) * 2)
    assert values(other, Topic.MEMORY)[::2] == expected
    other.close()
    shutil.copytree(tmp_path / "store", tmp_path / "copy", ignore=shutil.ignore_patterns("views"))
    with Store(tmp_path / "copy") as copy:
        again = copy.memory("arm")
        assert (again.notes(text=True), again.drafts()) == (arm.notes(text=True), arm.drafts())


@pytest.mark.parametrize("lost", list(INBOXES.values()))
def test_the_router_makes_up_for_writes_lost_on_one_topic(wiring, lost):
    log, signer, trust = wiring.log, wiring.keys.signer, wiring.keys.trust()
    contents = [{"note": note()}, {"note": family_note()}, {"audit": AUDIT, "recipe": RECIPE}] * 2
    for number, content in enumerate(contents):
        append(
            wiring, Topic.DRAFTS, Draft(robot="a", cell=f"c{number}", name="n", **content).encode()
        )
    entries = Router.resume(Environment(log, signer, trust), 0).feed(
        list(log.scan(Topic.DRAFTS, 0))
    )
    assert [entry.topic for entry in entries] == list(INBOXES.values()) * 2
    log.append(entries[:3] + [entry for entry in entries[3:] if entry.topic != lost])
    assert routed_offset(log, trust) <= 3 + list(INBOXES.values()).index(lost)
    router = Router.resume(Environment(log, signer, trust), 0)
    log.append(router.feed(list(log.scan(Topic.DRAFTS, 0, router.next_offset))))
    assert [len(values(log, topic)) for topic in INBOXES.values()] == [2, 2, 2]
    assert routed_offset(log, trust) == 6


def test_a_pending_draft_outlives_the_drafts_topic(wiring, arm):
    draft = arm.exploration(CELL).submit(note()).id
    wiring.log.expire(Topic.DRAFTS, 0, routed_offset(wiring.log, wiring.keys.trust()))
    assert values(wiring.log, Topic.DRAFTS) == []
    assert arm.approve(draft).results[0].effect == "published"


def test_a_retired_key_keeps_its_past_and_adds_nothing(wiring, arm):
    publish(arm, "before")
    old = wiring.keys.signer
    rotate_key(wiring)
    append(wiring, Topic.DECISIONS, sign(old, planting("trackseal")))
    publish(arm, "after")
    assert published(arm) == ["after", "before"] and reasons(wiring) == ["untrusted_decision"]
    assert wiring.part(MemoryClient).rebuild().same


def test_trusting_a_key_later_does_not_revive_what_it_signed_before(wiring, arm):
    publish(arm, "first")
    append(wiring, Topic.DECISIONS, sign(operator := new_signer(), planting("trackseal")))
    assert published(arm) == ["first"]
    wiring.keys.add(PublicKey(operator.public_key))
    append(wiring, Topic.DECISIONS, sign(operator, planting("trackseal", path="global/new.md")))
    assert (
        published(arm) == ["first", "new"] and wiring.part(MemoryClient).rebuild().differs_at == 2
    )


def test_revoking_the_mergers_key_refolds_the_decisions_of_those_still_trusted(wiring, arm):
    wiring.keys.add(PublicKey((operator := new_signer()).public_key))
    publish(arm, "by-the-revoked")
    append(wiring, Topic.DECISIONS, sign(operator, planting("trackseal")))
    assert published(arm) == ["by-the-revoked", "planted"]
    old = wiring.keys.signer.key_id.hex()
    rotate_key(wiring)
    wiring.keys.revoke(old)
    assert published(arm) == ["planted"] and wiring.part(MemoryClient).rebuild().same
    assert [group.path for group in arm.inbox()] == ["global/by-the-revoked.md"]

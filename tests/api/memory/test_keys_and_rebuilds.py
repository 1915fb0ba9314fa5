"""What anyone who can write to the log can't do, and what a rebuild gives."""

import shutil

import pytest

from pipeline.agents.merger import MERGER, Merger
from pipeline.agents.router import ROUTER, routed_offset
from pipeline.api.keyfiles import PublicKey
from pipeline.api.memory.history import rebuild
from pipeline.api.rotation import rotate_key
from pipeline.api.store import Store, context_of
from pipeline.events.decisions import Change, Item, Merge, Verdict, Write
from pipeline.events.drafts import INBOXES, Draft, Routed
from pipeline.events.envelope import Domain, Envelope, Trust
from pipeline.events.rejects import decode_rejects
from pipeline.events.topics import Topic
from pipeline.log.embedded import EmbeddedLog
from pipeline.log.interface import Entry
from pipeline.memory.ledger import Ledger, next_in_chain
from pipeline.views.memory_tables import MemoryTables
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
def context(store):
    return context_of(store)


def append(context, topic, value):
    context.log.append([Entry(topic, 0, value)])


def sign(signer, decision):
    return signer.sign(Domain.DECISION, decision.encode()).encode()


def values(log, topic):
    return [record.value for record in log.scan(topic, 0)]


def reasons(context):
    return [r.reason for value in values(context.log, Topic.REJECTS) for r in decode_rejects(value)]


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


def test_no_forged_or_invalid_decision_publishes_anything(context, arm):
    attempts = forgeries(context.keys.signer)
    for _, value in attempts:
        append(context, Topic.DECISIONS, value)
    assert arm.notes() == []
    assert reasons(context) == [f"{reason}_decision" for reason, _ in attempts]
    append(context, Topic.DECISIONS, sign(context.keys.signer, planting("trackseal")))
    assert published(arm) == ["planted"]


def test_a_copied_decision_does_nothing_the_second_time(context, arm):
    arm.verdict(CELL, solved=True)
    arm.verdict(CELL, solved=False)
    append(context, Topic.DECISIONS, values(context.log, Topic.DECISIONS)[0])
    assert arm.decisions(limit=1)[0].refusal == "repeated"
    assert arm.review(arm.exploration(CELL).submit_run(AUDIT, RECIPE).id).solved is False


def test_records_planted_on_the_memory_and_inbox_topics_are_passed_over(context, arm):
    publish(arm, "first")
    [genuine] = values(context.log, Topic.MEMORY)
    change = Change(path="global/planted.md", revision=1, content=b"x", action="import")
    head, stranger = Envelope.decode(genuine).id, new_signer()
    merge = Merge(namespace="trackseal", offset=1, previous=head, robot="arm", changes=[change])
    skip = Routed(namespace="trackseal", offset=10**6, before=(-1, -1, -1))
    for value in (b"junk", genuine, stranger.sign(Domain.MEMORY, merge.encode()).encode()):
        append(context, Topic.MEMORY, value)
    append(context, Topic.INBOX_GLOBAL, stranger.sign(Domain.INBOX, skip.encode()).encode())
    append(context, Topic.DRAFTS, b"junk")
    publish(arm, "second")
    assert published(arm) == ["first", "second"] and rebuild(context).same
    assert reasons(context) == ["invalid_draft"]


def test_any_batching_restart_or_new_view_gives_the_same_memory(context, arm, tmp_path):
    for id in "abc":
        publish(arm, id)
        append(context, Topic.DECISIONS, b"junk")
    arm.retract("b", reason="No.")
    log, signer, trust = context.log, context.keys.signer, context.keys.trust()
    records, expected = list(log.scan(Topic.DECISIONS, 0)), values(log, Topic.MEMORY)
    whole = Merger(log.namespace, signer, trust).feed(records)
    assert [entry.value for entry in whole if entry.topic == Topic.MEMORY] == expected
    other = EmbeddedLog(tmp_path / "other.db", log.namespace)
    for record in records:
        restarted = MERGER.resume(other, 0, signer, trust)
        assert restarted.next_offset == record.offset
        other.append(restarted.feed([record]) * 2)
    assert values(other, Topic.MEMORY)[::2] == expected
    other.close()
    shutil.copytree(tmp_path / "store", tmp_path / "copy", ignore=shutil.ignore_patterns("views"))
    with Store(tmp_path / "copy") as copy:
        again = copy.memory("arm")
        assert (again.notes(text=True), again.drafts()) == (arm.notes(text=True), arm.drafts())


def test_a_view_gives_the_merger_the_same_state_as_the_log(context, arm, tmp_path):
    publish(arm, "kept")
    publish(arm, "gone")
    arm.retract("gone", reason="No.")
    append(context, Topic.DECISIONS, b"junk")
    pair = arm.exploration(CELL).submit_run(AUDIT, RECIPE).id
    arm.end_cell(CELL, solved=True)
    arm.verdict(CELL, solved=True)
    arm.verdict(CELL, solved=False)
    arm.approve(pair)
    log, trust, folded = context.log, context.keys.trust(), Ledger("trackseal")
    for offset, _, value in log.scan(Topic.MEMORY, 0):
        folded.apply(*next_in_chain(value, offset, folded.head, log.namespace, trust))
    (tables := MemoryTables(tmp_path / "view.db", log)).refresh(trust)
    assert tables.ledger(trust) == (8, folded)
    assert tables.ledger(Trust({})) == (0, Ledger("trackseal"))
    tables.database.close()


@pytest.mark.parametrize("lost", list(INBOXES.values()))
def test_the_router_makes_up_for_writes_lost_on_one_topic(context, lost):
    log, signer, trust = context.log, context.keys.signer, context.keys.trust()
    contents = [{"note": note()}, {"note": family_note()}, {"audit": AUDIT, "recipe": RECIPE}] * 2
    for number, content in enumerate(contents):
        append(
            context, Topic.DRAFTS, Draft(robot="a", cell=f"c{number}", name="n", **content).encode()
        )
    entries = ROUTER.resume(log, 0, signer, trust).feed(list(log.scan(Topic.DRAFTS, 0)))
    assert [entry.topic for entry in entries] == list(INBOXES.values()) * 2
    log.append(entries[:3] + [entry for entry in entries[3:] if entry.topic != lost])
    assert routed_offset(log, trust) <= 3 + list(INBOXES.values()).index(lost)
    router = ROUTER.resume(log, 0, signer, trust)
    log.append(router.feed(list(log.scan(Topic.DRAFTS, 0, router.next_offset))))
    assert [len(values(log, topic)) for topic in INBOXES.values()] == [2, 2, 2]
    assert routed_offset(log, trust) == 6


def test_a_pending_draft_outlives_the_drafts_topic(context, arm):
    draft = arm.exploration(CELL).submit(note()).id
    context.log.expire(Topic.DRAFTS, 0, routed_offset(context.log, context.keys.trust()))
    assert values(context.log, Topic.DRAFTS) == []
    assert arm.approve(draft).results[0].effect == "published"


def test_a_retired_key_keeps_its_past_and_adds_nothing(context, arm):
    publish(arm, "before")
    old = context.keys.signer
    rotate_key(context)
    append(context, Topic.DECISIONS, sign(old, planting("trackseal")))
    publish(arm, "after")
    assert published(arm) == ["after", "before"] and reasons(context) == ["untrusted_decision"]
    assert rebuild(context).same


def test_trusting_a_key_later_does_not_revive_what_it_signed_before(context, arm):
    publish(arm, "first")
    append(context, Topic.DECISIONS, sign(operator := new_signer(), planting("trackseal")))
    assert published(arm) == ["first"]
    context.keys.add(PublicKey(operator.public_key))
    append(context, Topic.DECISIONS, sign(operator, planting("trackseal", path="global/new.md")))
    assert published(arm) == ["first", "new"] and rebuild(context).differs_at == 2


def test_revoking_the_mergers_key_refolds_the_decisions_of_those_still_trusted(context, arm):
    context.keys.add(PublicKey((operator := new_signer()).public_key))
    publish(arm, "by-the-revoked")
    append(context, Topic.DECISIONS, sign(operator, planting("trackseal")))
    assert published(arm) == ["by-the-revoked", "planted"]
    old = context.keys.signer.key_id.hex()
    rotate_key(context)
    context.keys.revoke(old)
    assert published(arm) == ["planted"] and rebuild(context).same
    assert [group.path for group in arm.inbox()] == ["global/by-the-revoked.md"]

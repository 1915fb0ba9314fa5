"""Damage stops only what depends on it, shows until it is mended, and `repair` mends it."""

import io
import random
import shutil
import struct

import pytest

from pipeline import InputError, NotFoundError, Store, TracksealError, VerificationError
from pipeline.api.admin import open_admin
from pipeline.api.settings import load_settings
from pipeline.events.topics import Topic, partition_of
from tests.support import fleet as places
from tests.support.cli import run
from tests.support.fleet import at, damage, fill, held, verdicts
from tests.support.kafka import eventually
from tests.support.memory import CELL, note
from tests.support.tracks import T0, S, files_hold, flip_bit, walk
from tests.support.web import session


def reopened(store, open_store, *, views):
    store.close()
    if not views:
        shutil.rmtree(store._wiring.folder / "views")
    return open_store()


def refuses(ask, *arguments, **options):
    with pytest.raises(VerificationError, match="trackseal repair"):
        ask(*arguments, **options)


@pytest.mark.parametrize("views", [True, False])
@pytest.mark.parametrize("tier", ["raw", "packed"])
def test_a_damaged_segment_stops_only_its_own_answers_and_is_rebuilt_to_the_same_id(
    fleet, open_store, tier, views
):
    before = fleet.digest(), fleet.verify(), fleet.where("a", at(1)), fleet.where("a", at(2))
    if tier == "packed":
        fleet.pack()
    damage(fleet, *places.segment(1, "a"))
    store = reopened(fleet, open_store, views=views)
    refuses(store.where, "a", at(1))
    assert store.where("a", at(2)) == before[3] and store.where("b", at(1)).x is not None
    a, b = store.snapshot(at(1))
    assert (a.status, a.x, b.damage) == ("unknown", None, None) and "fails" in a.damage
    a, b = store.last_seen("*", before=at(1))
    assert (a.status, b.damage) == ("unknown", None) and "fails" in a.damage
    assert verdicts(store).count("f") == 1
    assert [bool(track.damage) for track in store.tracks()] == [True, False]
    status = store.status()
    assert status.coverage == 5 / 6 and "records of a" in status.problems[0]
    scene = session(store).reading().scene("map", at(1), at(1, 9), None, False)
    assert ({line.track for line in scene.lines}, list(scene.left_out)) == ({"b"}, ["a"])

    done = store.repair()
    assert (done.repaired, done.lost, done.problems) == (1, 0, ())
    assert (store.digest(), store.verify(), store.where("a", at(1))) == before[:3]
    assert (store.status().problems, store.status().coverage) == ((), 1)


@pytest.mark.parametrize("epoch", [0, 2])
@pytest.mark.parametrize("tier", ["raw", "packed", "pruned"])
def test_a_damaged_checkpoint_is_rebuilt_to_the_same_id(fleet, open_store, tier, epoch):
    before = fleet.digest(), fleet.verify().heads
    {"raw": fleet.flush, "packed": fleet.pack}.get(tier, lambda: fleet.prune(older_than_days=0))()
    damage(fleet, *places.checkpoint(epoch))
    store = reopened(fleet, open_store, views=True)
    assert store.where("a", at(epoch)).x is not None
    assert not store.verify().passed and store.status().problems
    done = store.repair()
    assert (done.repaired, done.lost, done.problems) == (1, 0, ())
    assert store.digest() == before[0] and store.verify(expect_heads=before[1]).passed
    assert fill(store, [3]).pack().left_out == [] and not store.status().problems


def test_another_machines_view_is_rebuilt_when_it_sees_the_repair(fleet, open_store):
    other = open_store()
    other._wiring.tracks._stem = other._wiring.folder / "elsewhere/tracks.db"
    damage(fleet, *places.checkpoint(0))
    refuses(other.where, "a", at(0))
    fleet.repair()
    assert other.where("a", at(0)) == fleet.where("a", at(0))


def test_a_damaged_pack_is_listed_again_and_nothing_is_removed_meanwhile(fleet, open_store):
    fleet.pack()
    damage(fleet, Topic.PACKS, 2)
    store = fill(reopened(fleet, open_store, views=True), [3])
    assert "last pack is damaged" in store.pack().left_out[0]
    assert store.repair().problems == () and store.pack().segments == 2
    assert verdicts(store) == "v" * 8


@pytest.mark.parametrize("place", [places.raw(1), places.packed(1, "a")])
def test_source_that_cannot_be_rebuilt_is_given_up_only_on_request(fleet, place):
    answer, count = fleet.where("a", at(1)), 2 if place[0] is Topic.OBSERVATIONS else 1
    if place[0] is Topic.PACKED:
        fleet.pack()
    damage(fleet, *place)
    refuses(fleet.observations, "a")
    assert fleet.where("a", at(1)) == answer
    assert (len((done := fleet.repair()).problems), done.lost) == (count, 0)
    assert fleet.status().problems
    assert (fleet.repair(accept_loss=True).lost, fleet.status().problems) == (count, ())
    assert fleet.pack().left_out == []
    report = fleet.verify()
    assert (report.passed, report.signed, len(report.losses)) == (True, count, 1)
    with pytest.raises(NotFoundError, match="given up"):
        fleet.observations("a")


def test_a_segment_with_no_source_is_given_up_by_a_record_that_verify_reports_for_ever(
    fleet, open_store
):
    fleet.prune(older_than_days=0)
    damage(fleet, *places.segment(1, "a"))
    store = reopened(fleet, open_store, views=False)
    refuses(store.where, "b", at(0))  # nothing can say whose it was
    assert [answer.track for answer in store.snapshot(at(0)) if answer.damage] == ["a", "b", "*"]
    refuses(store.last_seen, "*")
    assert store.repair().problems and store.repair(accept_loss=True).lost == 1
    store = reopened(fill(store, [3]), open_store, views=False)
    store.prune(older_than_days=0)
    report = store.verify()
    assert (report.passed, report.lost, report.coverage) == (True, 1, 7 / 8)
    assert "gave up segments" in report.losses[0]
    assert store.where("a", at(1)).status == "last_seen"
    assert (store.status().lost, store.status().coverage) == (1, 7 / 8)


@pytest.mark.parametrize("tier", ["raw", "packed"])
def test_prune_goes_on_and_keeps_only_what_repair_needs(fleet, tier):
    if tier == "packed":
        fleet.pack()
    damage(fleet, *places.segment(1, "a"))
    done = fleet.prune(older_than_days=0)
    assert done.segments == 5 and "1 damaged" in done.left_out[0]
    assert held(fleet, Topic.OBSERVATIONS) + held(fleet, Topic.PACKED) == (
        [3] if tier == "packed" else [3, 4, 5]
    )
    assert fleet.repair().problems == ()
    assert fleet.prune(older_than_days=0).left_out == ()
    assert held(fleet, Topic.OBSERVATIONS) + held(fleet, Topic.PACKED) == []
    assert verdicts(fleet) == "ssssss"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACKSEAL_PARTITIONS", "1")
    return tmp_path / "store"


def test_a_flipped_bit_in_a_raw_record_is_never_signed(folder):
    with Store(folder) as store:
        fill(store, [0])
        store.write(walk(10, at(1)).assign(x=24.5), track="a")
        store.write(walk(10, at(1)), track="b")
    data = (folder / "log.db").read_bytes()
    (folder / "log.db").write_bytes(data.replace(*(struct.pack("<d", x) for x in (24.5, 12.25)), 1))
    with Store(folder) as store:
        for _ in ("provisional", "sealed"):
            refuses(store.where, "a", at(1))
            refuses(store.last_seen, "a")
            refuses(store.visits, near=(24.5, 0, 1))
            assert store.where("a", at(0)).x is not None and store.where("b", at(1)).x is not None
            assert store.visits(near=(0, 0, 1), end=at(0, 9))
            assert store.status().problems and not store.verify().passed
            assert "records of a" in run("flush", "--store", folder).out
        assert store.pack().left_out and run("repair", "--store", folder).code == 1
        assert run("repair", "--accept-loss", "--store", folder, "--json").lines[0]["lost"] == 1
        assert store.last_seen("a").t_ns < at(1) and store.verify().lost == 1
        assert store.pack().left_out == [] and store.status().raw_bytes == 0


@pytest.mark.parametrize("views", [True, False])
@pytest.mark.parametrize("what", ["segment", "packed", "raw", "pruned", "pack"])
def test_forget_of_a_damaged_track_leaves_no_trace(folder, what, views):
    with Store(folder) as store:
        fill(store, tracks=["a", "zelda"])
        {"raw": store.flush, "pruned": lambda: store.prune(older_than_days=0)}.get(
            what, store.pack
        )()
    place = {"packed": places.packed(1, "b"), "raw": places.raw(1), "pack": (Topic.PACKS, 1)}
    flip_bit(folder, *place.get(what, places.segment(1, "b")))
    if not views:
        shutil.rmtree(folder / "views")
    with Store(folder) as store:
        done = store.forget("zelda")
        assert not files_hold(folder, b"zelda")
        assert ("damage remains" in done.note) == (what == "pruned" and not views)
        assert store.verify().passed == (what != "raw" and "damage remains" not in done.note)


def test_part_of_a_damaged_segment_is_forgotten_from_its_source_or_refused(fleet, open_store):
    damage(fleet, *places.segment(1, "a"))
    damage(fleet, *places.raw(2))
    store = reopened(fleet, open_store, views=True)
    assert store.forget("a", start=at(1, 5), end=at(1, 6)).observations == 11
    assert len(store.observations("a", start=at(1, 0), end=at(1, 99))) == 189
    with pytest.raises(InputError, match=r"is damaged.*--whole-segments"):
        store.forget("a", start=at(2, 15), end=at(2, 16))


@pytest.mark.parametrize("name", ["tracks", "memory"])
def test_a_damaged_view_is_rebuilt(folder, name):
    with Store(folder) as store:
        before = fill(store).where("a", at(1)), store.memory("arm").notes()
    (path,) = (folder / "views").glob(f"{name}*.db")
    path.write_bytes(path.read_bytes()[:100] + b"\xff" * 20_000)
    asked = run(*(["tracks"] if name == "tracks" else ["inbox", "list"]), "--store", folder)
    assert asked.code == 2 and "trackseal repair" in asked.err
    assert run("repair", "--store", folder, "--json").lines[0]["repaired"] == 1
    with Store(folder) as store:
        assert (store.where("a", at(1)), store.memory("arm").notes()) == before


def test_a_server_finds_damage_by_itself_and_tells_only_the_tokens_that_it_touches(folder):
    failures = []
    with open_admin(load_settings(store=folder)) as store:
        fill(store).pack()
        flip_bit(folder, *places.packed(1, "a"))
        assert store.status().problems == ()
        with store.running_upkeep(lambda job, _: failures.append(job)):
            eventually(lambda: failures)
        assert failures == ["Checking"] and store.status().coverage < 1
        mine, theirs = (session(store, tracks=[name]).reading().status() for name in "ab")
        assert mine.coverage == 2 / 3 and "records of a" in mine.problems[0]
        assert (theirs.coverage, theirs.problems, theirs.disk_bytes) == (1, (), None)


def test_a_bit_flipped_in_each_kind_of_record_is_found_gives_no_wrong_answer_and_can_be_got_past(
    folder, tmp_path
):
    with Store(folder) as store:
        fill(store, [0]).prune(older_than_days=0)
        fill(store, [1, 2]).forget("b", start=at(1, 0), end=at(1, 50))
        store.pack()
        fill(store, [3]).write(walk(5, at(4)).assign(confidence=[0.5] * 4 + [7]), track="a")
        store.zones.add("dock", box=(0, -1, 1, 1))
        store.zones.add("dock", box=(1, -1, 2, 1))
        store.annotate("a", "squeaks", start=T0, end=T0 + S)
        arm = store.memory("arm")
        arm.approve(arm.exploration(CELL).submit(note()).id)
        stored = [(topic, offset) for topic in Topic for offset in held(store, topic)]
        assert len({topic for topic, _ in stored}) == 10
        right = _answers(store)
    chance = random.Random(12)
    for topic, offset in stored:
        copy = shutil.copytree(folder, tmp_path / f"{topic}-{offset}")
        if chance.random() < 0.5:
            shutil.rmtree(copy / "views")
        with Store(copy) as store:
            value = store._wiring.log.read(topic, 0, offset, offset + 1)[0].value
        if not value or b"barrier" in value[:20]:
            continue  # once its epoch is checkpointed, nothing depends on either
        flip_bit(copy, topic, offset, bit=chance.getrandbits(32))
        with Store(copy) as store:
            for found, wanted in zip(_answers(store), right, strict=True):
                assert found in (wanted, "refused"), (topic, offset)
            assert not store.verify().passed and store.status().problems, (topic, offset)
            if not store.repair().problems:
                assert _answers(store) == right, (topic, offset)
            assert store.repair(accept_loss=True).problems == (), (topic, offset)
            assert fill(store, [5]).pack().left_out == [], (topic, offset)
            assert store.verify().passed and not store.status().problems, (topic, offset)
            assert "refused" not in _answers(store, TracksealError)[-2:], (topic, offset)


def _answers(store, unknown=()):
    def place(track, epoch):
        found = store.where(track, at(epoch), exact=epoch > 0)
        return found.status, found.x, found.y

    asks = [lambda t=t, e=e: place(t, e) for t in "ab" for e in range(5)]
    asks += [lambda: [(v.track, v.enter_ns) for v in store.visits("dock")]]
    asks += [lambda: [each.path for each in store.memory("arm").notes()]]
    found = []
    for ask in asks:
        try:
            found.append(ask())
        except VerificationError:
            found.append("refused")
        except unknown:
            found.append("unknown")
    return found


@pytest.mark.parametrize("tier", ["raw", "packed", "pruned"])
def test_forget_first_mends_a_checkpoint_that_hides_the_track(folder, tier):
    with Store(folder) as store:
        fill(store, tracks=["a", "zelda"])
        {"raw": store.flush, "packed": store.pack}.get(
            tier, lambda: store.prune(older_than_days=0)
        )()
    flip_bit(folder, *places.checkpoint(1))
    shutil.rmtree(folder / "views")
    with Store(folder) as store:
        assert store.forget("zelda").observations == 600 and not files_hold(folder, b"zelda")
        assert store.repair().problems == () and [t.track for t in store.tracks()] == ["a"]


def test_forget_fails_while_a_checkpoint_that_cannot_be_mended_may_hide_the_track(folder):
    with Store(folder) as store:
        fill(store, tracks=["a", "zelda"]).pack()
    flip_bit(folder, *places.checkpoint(1))
    flip_bit(folder, Topic.PACKS, 1)
    shutil.rmtree(folder / "views")
    asked = run("forget", "zelda", "--store", folder)
    assert asked.code == 1 and "`trackseal repair`, and then `trackseal forget` again" in asked.err
    assert run("repair", "--accept-loss", "--store", folder).code == 0
    assert not files_hold(folder, b"zelda")
    assert "now wholly forgotten" in run("forget", "zelda", "--store", folder).err


def flip_in(folder, topic, offset, text):
    with Store(folder) as store:
        value = store._wiring.log.read(topic, 0, offset, offset + 1)[0].value
    flip_bit(folder, topic, offset, bit=8 * value.index(text) + 10)


@pytest.mark.parametrize("views", [True, False])
@pytest.mark.parametrize("spot", [b"zelda", b"track", b"kind"])
@pytest.mark.parametrize("offset", [0, 1])
def test_forget_removes_a_damaged_label_or_caption_from_log_and_view(folder, offset, spot, views):
    with Store(folder) as store:
        fill(store, [0], ["a", "zelda"]).label("zelda", "Secretname")
        store.annotate("zelda", "Secretdeed", start=T0, end=T0 + S)
        store.label("a", "cart")
    flip_in(folder, Topic.ANNOTATIONS, offset, spot)
    if not views:
        shutil.rmtree(folder / "views")
    with Store(folder) as store:
        store.forget("zelda")
        assert not files_hold(folder, b"ecret") and store.verify().passed
        assert [track.label for track in store.tracks()] == ["cart"]


@pytest.mark.parametrize(
    "topic",
    [
        Topic.OBSERVATIONS,
        Topic.PACKED,
        Topic.ANNOTATIONS,
        Topic.REJECTS,
        Topic.DRAFTS,
        Topic.RULES,
        Topic.ALERTS,
    ],
)
def test_giving_up_a_damaged_record_removes_its_bytes(folder, topic):
    with Store(folder) as store:
        store.zones.add("dock", box=(0, -1, 1, 1))
        store.rules.add("docked", enters="dock")
        fill(store, [0]).pack()
        fill(store, [1]).write(walk(5, at(2)).assign(confidence=7), track="a")
        store.memory("arm").exploration(CELL).submit(note())
        offset, _, value = max(store._wiring.log.scan(topic, 0), key=lambda r: len(r.value))
    flip_bit(folder, topic, offset)
    with Store(folder) as store:
        (damaged,) = store._wiring.log.read(topic, 0, offset, offset + 1)
        middle = damaged.value[len(value) // 2 - 12 :][:24]
        assert store.repair().problems and files_hold(folder, middle)
        assert store.repair(accept_loss=True).problems == () and not files_hold(folder, middle)
        assert fill(store, [3]).verify().passed and store.pack().left_out == []


def test_a_repair_that_fails_leaves_the_working_answers_alone(fleet, open_store):
    fleet.zones.add("dock", box=(0, -1, 1, 1))
    fleet.prune(older_than_days=0)
    fill(fleet, [3])

    def working(store):
        visits = store.visits("dock", track="b")
        return store.where("b", at(1)), store.where("a", at(0)), visits, store.tracks()[1]

    before, mendable = working(fleet), fleet.where("a", at(3))
    for place in (places.segment(1, "a"), places.segment(3, "a"), (Topic.ANNOTATIONS, 0)):
        damage(fleet, *place)
    store = reopened(fleet, open_store, views=True)
    for repaired in (1, 0):
        assert (len((done := store.repair()).problems), done.repaired) == (2, repaired)
        assert working(store) == before and store.where("a", at(3)) == mendable
        assert store.status().coverage == 7 / 8
        refuses(store.where, "a", at(1))
    assert not list((store._wiring.folder / "views").glob("repair*"))


def test_a_view_that_a_repair_makes_start_again_remembers_whose_segment_is_lost(folder):
    with Store(folder) as store:
        before = fill(store).where("b", at(1))
        store.prune(older_than_days=0)
        shutil.copytree(folder / "views", folder.parent / "views")
        fill(store, [3])
    shutil.rmtree(folder / "views")
    shutil.move(folder.parent / "views", folder)
    flip_bit(folder, *places.segment(1, "a"))
    flip_bit(folder, *places.segment(3, "a"))
    with Store(folder) as store:
        refuses(store.where, "a", at(3))
        assert store.repair().repaired == 1 and store.where("a", at(3)).x is not None
        assert store.where("b", at(1)) == before
        refuses(store.where, "a", at(1))


def test_a_segment_is_rebuilt_though_the_list_of_its_source_is_damaged_too(fleet, open_store):
    fleet.pack()
    damage(fleet, *places.segment(1, "a"))
    damage(fleet, Topic.PACKS, 1)
    done = reopened(fleet, open_store, views=True).repair(accept_loss=True)
    assert (done.repaired, done.lost, done.problems) == (2, 0, ())


@pytest.mark.parametrize(
    ("bits", "views"), [([40], False), ([-9], False), ([500], True), ([500, 600], True)]
)
def test_a_damaged_erasure_is_mended_from_its_checksum_or_from_the_view(folder, bits, views):
    with Store(folder) as store:
        before = fill(store).where("a", at(1))
        store.forget("b")
        (*_, offset) = held(store, Topic.SEGMENTS)
    for bit in bits:
        flip_bit(folder, Topic.SEGMENTS, offset, bit=bit)
    if not views:
        shutil.rmtree(folder / "views")
    with Store(folder) as store:
        assert not views or store.where("a", at(1)) == before
        assert not store.verify().passed
        done, report = store.repair(accept_loss=True), store.verify()
        assert (done.repaired, done.lost, report.passed, report.erased) == (1, 0, True, 3)
        assert store.where("a", at(1)) == before


def test_an_erasure_that_nothing_vouches_for_is_not_signed_again(folder):
    with Store(folder) as store:
        fill(store).forget("b")
        (*_, offset) = held(store, Topic.SEGMENTS)
    for bit in (-9, -99):
        flip_bit(folder, Topic.SEGMENTS, offset, bit=bit)
    shutil.rmtree(folder / "views")
    with Store(folder) as store:
        assert store.repair().problems and store.repair(accept_loss=True).problems == ()
        assert (store.verify().erased, store.verify().lost) == (0, 3)


@pytest.mark.parametrize(
    ("place", "ask"),
    [
        (places.segment(1, "a"), lambda store: store.where("a", at(1))),
        (places.segment(1, "a"), lambda store: store.phases("a")),
        (places.packed(1, "a"), lambda store: store.where("a", at(1), exact=True)),
        (places.checkpoint(1), lambda store: store.export(io.BytesIO(), "bundle")),
    ],
)
def test_status_shows_the_damage_that_a_query_met(fleet, open_store, place, ask):
    fleet.pack()
    damage(fleet, *place)
    store = reopened(fleet, open_store, views=True)
    assert store.status().problems == ()
    refuses(ask, store)
    store = reopened(store, open_store, views=True)
    assert store.status().problems and store.status().coverage < 1
    assert store.repair(accept_loss=True).problems == () == store.status().problems


@pytest.mark.parametrize(
    ("what", "views", "touched"),
    [
        ((Topic.SEGMENTS, 0), True, "a"),
        ((Topic.SEGMENTS, 0), False, "ab"),
        ((Topic.SEGMENTS, 2), True, "ab"),
        ((Topic.SEGMENTS, 8), True, "ab"),
        ((Topic.PACKS, 1), True, ""),
    ],
)
def test_a_scoped_tokens_verify_agrees_with_its_status_and_shows_no_others_id(
    tmp_path, monkeypatch, what, views, touched
):
    monkeypatch.setenv("TRACKSEAL_PARTITIONS", "2")
    partition = partition_of("a", 2)
    elsewhere = next(name for name in "defgh" if partition_of(name, 2) != partition)
    assert partition_of("b", 2) == partition
    with Store(tmp_path) as store:
        owners = {
            v.id: v.track for v in fill(store, tracks=["a", "b", elsewhere]).verify().verdicts
        }
        store.prune(older_than_days=0)
    flip_bit(tmp_path, *what, partition=partition)
    if not views:
        shutil.rmtree(tmp_path / "views")
    with Store(tmp_path) as store:
        for name in ("a", "b", elsewhere):
            reading = session(store, tracks=[name]).reading()
            report = reading.verify("signed", ())
            assert (not report.passed) == bool(reading.status().problems) == (name in touched)
            assert {owners[v.id] for v in report.verdicts if v.id} <= {name}
        assert not store.verify().passed


@pytest.mark.parametrize("epoch", [1, 2])
def test_the_segments_of_a_damaged_checkpoint_count_as_failed(fleet, epoch):
    damage(fleet, *places.checkpoint(epoch))
    report = fleet.verify()
    assert (report.segments, report.failed, report.coverage) == (6, 2, 4 / 6)


@pytest.mark.parametrize("place", [places.raw(1), places.packed(1, "a")])
def test_prune_says_that_it_expired_damaged_source(folder, place):
    with Store(folder) as store:
        fill(store)
        if place[0] is Topic.PACKED:
            store.pack()
    flip_bit(folder, *place)
    prune = "prune", "--older-than", "0", "--store", folder
    assert run(*prune, "--dry-run", "--json").lines[0]["damaged"] == 1
    assert "1 of those records were damaged" in run(*prune).out
    assert run(*prune, "--json").lines[0]["damaged"] == 0


def test_after_a_key_is_revoked_errors_name_flush_which_mends_it(folder):
    with Store(folder) as store:
        before = fill(store).where("a", at(1))
    run("key", "rotate", "--store", folder)
    assert run("key", "revoke", before.receipts[0].key_id, "--yes", "--store", folder).code == 0
    with Store(folder) as store:
        with pytest.raises(VerificationError, match=r"revoked\. `trackseal flush`") as refused:
            store.where("a", at(1))
        assert "key trust" not in str(refused.value)
        store.flush()
        assert store.where("a", at(1)).x == before.x


def test_disk_bytes_is_what_du_shows_for_an_idle_store(folder):
    with Store(folder) as store:
        fill(store).pack()
    said = run("status", "--store", folder, "--json").lines[0]["disk_bytes"]
    assert said == sum(path.stat().st_blocks * 512 for path in (folder, *folder.rglob("*")))

"""A damaged view gives an error that names the remedy, and every check finds and renews it."""

import random
import shutil
import sqlite3
import warnings
from contextlib import closing

import pytest

from pipeline import Store, StoreError, TracksealError
from pipeline.api.admin import open_admin
from pipeline.api.settings import load_settings
from pipeline.views.files import is_sound
from tests.support.cli import run
from tests.support.fleet import at, fill
from tests.support.kafka import eventually
from tests.support.memory import CELL, note
from tests.support.tracks import T0, S, walk
from tests.support.web import session

ASKS = (
    lambda store: store.tracks(),
    lambda store: [store.snapshot(at(epoch)) for epoch in range(3)],
    lambda store: store.visits("dock"),
    lambda store: store.search("squeaks"),
    lambda store: store.phases("a"),
    lambda store: store.gaps(),
    lambda store: (store.status().observations, store.status().problems),
    lambda store: store.memory("arm").notes(),
)


def answers(folder):
    found = []
    with Store(folder) as store:
        for ask in ASKS:
            try:
                found.append(ask(store))
            except TracksealError as error:
                found.append(str(error))
    return found


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACKSEAL_PARTITIONS", "1")
    with Store(tmp_path / "store") as store:
        fill(store).zones.add("dock", box=(0, -1, 1, 1))
        store.label("a", "cart")
        store.annotate("a", "squeaks", start=T0, end=T0 + S)
        arm = store.memory("arm")
        arm.approve(arm.exploration(CELL).submit(note()).id)
    answers(tmp_path / "store")
    return tmp_path / "store"


def view_file(folder, name="tracks"):
    (path,) = (folder / "views").glob(f"{name}*.db")
    return path


def change(path, sql):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute(sql)


@pytest.mark.parametrize(
    ("sql", "command"),
    [
        ("UPDATE phases SET packed = x'0102'", ("phases", "a")),
        ("UPDATE zones SET polygons = '[[['", ("visits", "--zone", "dock")),
        ("UPDATE places SET boxes = x'01'", ("visits", "--zone", "dock")),
        ("UPDATE checkpoints SET cursor = 'x'", ("status",)),
        ("DROP TABLE signers", ("status",)),
        ("PRAGMA user_version = 64", ("status",)),
    ],
)
def test_a_view_that_cannot_be_read_says_that_repair_rebuilds_it(folder, sql, command):
    right = answers(folder)
    change(view_file(folder), sql)
    asked = run(*command, "--store", folder)
    assert asked.code == 2 and "`trackseal repair` rebuilds it" in asked.err
    with Store(folder) as store, pytest.raises(StoreError, match="`trackseal repair` rebuilds"):
        getattr(session(store).reading(), command[0])(*command[1:][-1:])
    assert run("repair", "--store", folder, "--json").lines[0]["repaired"] == 1
    assert answers(folder) == right


def test_a_view_whose_schema_is_no_longer_text_is_rebuilt(folder):
    right, path = answers(folder), view_file(folder)
    path.write_bytes(path.read_bytes().replace(b"CREATE TABLE frames", b"CREATE T\xc1BLE frames"))
    assert all("`trackseal repair` rebuilds it" in found for found in answers(folder)[:-1])
    assert run("repair", "--store", folder).code == 0 and answers(folder) == right


@pytest.mark.parametrize(
    ("name", "sql"),
    [
        ("tracks", "UPDATE spans SET first_ns = first_ns + (1 << 54)"),
        ("tracks", "UPDATE places SET boxes = zeroblob(length(boxes))"),
        ("tracks", "INSERT INTO words (words) VALUES ('delete-all')"),
        ("memory", "UPDATE versions SET title = 'another'"),
    ],
)
def test_verify_renews_a_view_that_gave_wrong_answers(folder, name, sql):
    right = answers(folder)
    change(view_file(folder, name), sql)
    assert answers(folder) != right
    checked = run("verify", "--store", folder)
    assert checked.code == 0 and f"The view {name}" in checked.err
    assert answers(folder) == right and run("verify", "--store", folder).err == ""


def test_a_view_that_starts_again_in_the_middle_of_a_query_has_its_labels(folder):
    right = answers(folder)
    change(view_file(folder), "UPDATE checkpoints SET id = x'00'")
    assert answers(folder) == right


def test_a_server_renews_a_damaged_view_by_itself(folder):
    with open_admin(load_settings(store=folder)) as store:
        right = store.visits("dock"), store.memory("arm").notes()
        change(view_file(folder), "DELETE FROM places")
        change(view_file(folder, "memory"), "DELETE FROM versions")
        assert (store.visits("dock"), store.memory("arm").notes()) == ([], [])
        with pytest.warns(match="was damaged") as said, store.running_upkeep(print):
            eventually(lambda: len(said) == 2)
        assert (store.visits("dock"), store.memory("arm").notes()) == right


def test_no_change_that_the_store_makes_looks_like_damage(folder):
    with Store(folder) as store:
        for step in (
            lambda: store.zones.add("dock", box=(-0.0, -1, 2, 1)),
            lambda: store.write(walk(50, at(0, 50)).assign(x=-0.0), track="a"),
            store.flush,
            lambda: store.forget("a", start=at(1, 5), end=at(1, 6)),
            lambda: store.forget("b"),
            lambda: store.prune(older_than_days=0),
        ):
            step()
            assert not any(isinstance(found, str) for found in answers(folder))
            assert is_sound(view_file(folder)) and is_sound(view_file(folder, "memory"))


def test_the_view_of_alerts_stays_sound_and_is_renewed_in_a_running_store(folder):
    with Store(folder) as store, Store(folder) as other:
        store.rules.add("docked", enters="dock")
        for epoch, (one, track) in enumerate([(store, "b"), (other, "c"), (store, "d")], 3):
            fill(one, [epoch], ["a", track])
            assert one.forget(track).alerts and is_sound(view_file(folder, "alerts"))
        right = store.alerts()
        change(view_file(folder, "alerts"), "DELETE FROM alerts")
        with pytest.warns(match="The view alerts"):
            other.verify()
        assert store.alerts() == right != []


def test_after_any_flipped_bit_there_is_no_traceback_and_verify_brings_the_answers_back(
    folder, tmp_path
):
    right, chance = answers(folder), random.Random(12)
    data = view_file(folder).read_bytes()
    renewed = 0
    for place in chance.sample([i for i, byte in enumerate(data) if byte], 25):
        copy = shutil.copytree(folder, tmp_path / str(place))
        flipped = bytearray(data)
        flipped[place] ^= 1 << chance.randrange(8)
        view_file(copy).write_bytes(flipped)
        answers(copy)
        with Store(copy) as store, warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            assert store.verify().passed, place
        assert answers(copy) == right, place
        renewed += bool(said)
    assert renewed > 10

"""Each operation that reads and then writes, made by two stores at once."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from pipeline import Store
from pipeline.events.errors import LimitError, NotFoundError, StaleError
from pipeline.review import planners
from pipeline.review.client import MemoryClient
from pipeline.rpent import memory as rpent_memory
from pipeline.rpent.folder import Folder, Listing
from pipeline.rpent.hub import Fetched
from pipeline.rpent.memory import RobotFolder, sync_from_hub
from tests.support.memory import AUDIT, CELL, RECIPE, note, read_files, write_files

PATH = "global/open-wide.md"


@pytest.fixture(params=["embedded", pytest.param("kafka", marks=pytest.mark.kafka)])
def stores(request, tmp_path):
    place = {}
    if request.param == "kafka":
        place = {name: request.getfixturevalue(name) for name in ("broker", "namespace")}
    with ExitStack() as stack:
        both = [stack.enter_context(Store(tmp_path / "store", **place)) for _ in range(2)]
        if place:
            request.getfixturevalue("start_worker")(tmp_path / "store")
        yield both


def client_of(store):
    return store._wiring.part(MemoryClient)


def at_once(stores, action, *refusals):
    """What `action(store, number)` returned for each store, with None for a refusal."""
    start = threading.Barrier(len(stores))

    def run(number):
        start.wait()
        with suppress(*refusals):
            return action(stores[number], number)

    with ThreadPoolExecutor(len(stores)) as threads:
        return list(threads.map(run, range(len(stores))))


def test_decisions_drafts_and_folders(stores, tmp_path, monkeypatch):
    arm = stores[0].memory("arm")
    draft = arm.exploration(CELL).submit(note()).id
    approved = at_once(stores, lambda store, _: store.memory("arm").approve(draft), StaleError)
    assert approved.count(None) == 1

    def retract(store, _):
        return store.memory("arm").retract(PATH, reason="No.")

    assert at_once(stores, retract, StaleError, NotFoundError).count(None) == 1
    assert [each.revision for each in arm.history(PATH)] == [2, 1]

    arm.exploration(CELL).submit_run(AUDIT, RECIPE)

    def judge(store, number):
        return store.memory("arm").verdict(CELL, solved=bool(number), revision=0)

    assert at_once(stores, judge, StaleError).count(None) == 1

    def explore(store, number):
        libero = store.memory("libero")
        libero.exploration(f"c{number}_s0").submit(note())
        libero.end_cell(f"c{number}_s0", solved=True)

    at_once(stores * 3, explore)
    assert stores[0].memory("libero").read(PATH).cells == 6

    folder = write_files(tmp_path / "cart", {PATH: note()})
    imported = at_once(stores, lambda store, _: store.memory("cart").import_folder(folder).imported)
    assert sorted(imported) == [[], [PATH]]
    copy = tmp_path / "copy"
    written = at_once(stores, lambda store, _: store.memory("cart").export_folder(copy).written)
    assert (sorted(written), read_files(copy)) == ([[], [PATH]], read_files(folder))

    def merge(store, number):
        write_files(folder, {f"_internal/inbox/m{number}_s0/open-wide.md": note()})
        bound = RobotFolder(client_of(store), Folder(folder), "cart")
        bound.merge(f"m{number}_s0", tmp_path, solved=False)

    at_once(stores, merge)
    merged = stores[0].memory("cart").read(PATH)
    assert (merged.cells, merged.text) == (3, (folder / PATH).read_text())

    monkeypatch.setattr(planners, "PENDING_PER_CELL", 2)

    def submit(store, number):
        return store.memory("arm").exploration("full_s0").submit(note(id=f"n{number}"))

    assert at_once(stores * 3, submit, LimitError).count(None) == 4
    assert client_of(stores[0]).rebuild().same


def interrupting(read, other):
    """A `read` that gives `other` a moment to run, after it has read. Also returns that thread."""
    thread = threading.Thread(target=other)

    def slow(*args):
        found = read(*args)
        if thread.ident is None:
            thread.start()
            thread.join(1)
        return found

    return slow, thread


def test_an_import_does_not_undo_what_an_export_has_just_written(store, arm, tmp_path, monkeypatch):
    folder = write_files(tmp_path / "arm", {PATH: note()})
    arm.import_folder(folder)
    arm.approve(arm.exploration("other_s0").submit(note()).id)
    scan, export = interrupting(Folder.scan, lambda: arm.export_folder(folder))
    monkeypatch.setattr(Folder, "scan", scan)
    assert arm.import_folder(folder).imported == []
    export.join()
    assert arm.read(PATH).cells == 2


def test_a_slow_sync_does_not_undo_a_later_one(store, arm, monkeypatch):
    commits = iter([b"old", b"new"])

    def fetch(_):
        fetched = Fetched(**dict.fromkeys(Fetched.__annotations__, ""))
        return fetched, Listing({PATH: next(commits)})

    slow, later = interrupting(fetch, lambda: sync_from_hub(client_of(store), "arm"))
    monkeypatch.setattr(rpent_memory, "fetch", slow)
    sync_from_hub(client_of(store), "arm")
    later.join()
    assert arm.read(PATH).text == "new"

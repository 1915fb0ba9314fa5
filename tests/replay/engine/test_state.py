"""State in replayed captures."""

import json

import pandas as pd
import pytest

import replay
from pipeline import Store
from pipeline.events.errors import InputError, NotFoundError
from pipeline.ingest.vda5050 import Vda5050Decoder
from replay.engine.delivery import Delivery
from tests.support.cli import run
from tests.support.messages import START_S, at_ns, vda_position, vda_state
from tests.support.state import files_with, state_at, stored_changes

ROBOT = "acme/r1"


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "store") as opened:
        yield opened


def write_log(path, seconds=2000):
    """A state each 10 s, with an order each 100 s. The robot r2, and r1 at last, is nowhere."""
    messages = []
    for second in range(0, seconds, 10):
        messages.append(vda_state(second, second / 10, orderId=f"job-{second // 100}", node=second))
        messages += [vda_position(second + 5, second / 10), vda_state(second, serial="r2")]
    messages.append(vda_state(seconds - 1, orderId="done"))
    path.write_text("".join(f"{each.topic} {each.payload.decode()}\n" for each in messages))
    return path


def both(store):
    return stored_changes(store, ROBOT), stored_changes(store, "acme/r2")


def test_a_log_keeps_its_state_and_the_id_and_anchors_that_it_has_without(
    store, tmp_path, monkeypatch
):
    log = write_log(tmp_path / "fleet.log")
    done = replay.replay(store, log)
    orders = [state_at(store, second, ROBOT)["order"] for second in (0, 150, 1998, 1999)]
    assert orders == ["job-0", "job-1", "job-19", "done"]
    assert state_at(store, 1999, "acme/r2")["battery"] == 80
    before = store.digest()
    assert (replay.replay(store, log).added, store.digest()) == (0, before)
    assert store.verify(require="verified").passed

    monkeypatch.setattr(Vda5050Decoder, "_read_state", lambda *_, **__: None)
    with Store(tmp_path / "bare") as bare:
        assert replay.replay(bare, log).captures == done.captures
        assert (bare.digest().geometry, both(bare)) == (before.geometry, ([], []))


def test_an_interrupted_or_paced_replay_stores_the_same_changes(store, tmp_path, monkeypatch):
    log, write, calls = write_log(tmp_path / "fleet.log"), Delivery.write, iter(range(3))
    replay.replay(store, log)

    def cut_short(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        write(*arguments)

    with Store(tmp_path / "cut") as cut:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Delivery, "write", cut_short)
            replay.replay(cut, log, speed=2500)
        assert 0 < len(stored_changes(cut, ROBOT)) < len(stored_changes(store, ROBOT))
        replay.replay(cut, log, speed=10_000)
        assert both(cut) == both(store)


def test_a_log_that_grew_adds_only_its_new_changes_and_undo_takes_all(store, tmp_path):
    log = write_log(tmp_path / "fleet.log")
    lines = log.read_text().splitlines(keepends=True)
    for count in (200, len(lines)):
        log.write_text("".join(lines[:count]))
        replay.replay(store, log, keep="node")
    with Store(tmp_path / "whole") as whole:
        replay.replay(whole, log, keep=["node"])
        assert (both(store), store.tracks()[0].observations) == (both(whole), 400)
    assert state_at(store, 1234, ROBOT)["node"] == 1230
    with pytest.raises(NotFoundError):
        replay.undo(store, log)
    replay.undo(store, log, keep="node")
    assert (both(store), files_with(tmp_path / "store", "job-")) == (([], []), [])


def test_replaying_again_brings_no_forgotten_state_back(store, tmp_path):
    replay.replay(store, log := write_log(tmp_path / "fleet.log"), track="site")
    store.forget("site", start=at_ns(500), end=at_ns(699))
    replay.replay(store, log, track="site")
    orders = [state_at(store, second, "site").get("order") for second in (450, 650, 750)]
    assert orders == ["job-4", None, "job-7"]
    assert state_at(store, 650, "site/acme/r2")["order"] == "o1"


def test_a_privacy_zone_drops_replayed_state_and_all_is_stated_again_after_it(tmp_path):
    (tmp_path / "trackseal.toml").write_text("[[privacy.zones]]\nbox = [49.5, -1, 69.5, 1]")
    with Store(tmp_path) as store:
        replay.replay(store, write_log(tmp_path / "fleet.log"))
        assert not {"job-5", "job-6"} & {each.value for each in stored_changes(store, ROBOT)}
        assert state_at(store, 650, ROBOT) == {}
        assert state_at(store, 700, ROBOT) == state_at(store, 0, ROBOT) | {"order": "job-7"}


ROWS = [
    {"t": START_S + 2, "x": 2, "y": 0, "Battery": 70.5, "task": None, "on": False, "no": 1},
    {"t": START_S, "x": 0, "y": 0, "Battery": 80.5, "task": "007", "on": True, "no": 2},
    {"t": START_S + 1, "x": None, "y": 0, "Battery": 1.5, "task": "refused", "on": True, "no": 3},
]


@pytest.mark.parametrize("form", ["csv", "commas.csv", "jsonl", "parquet", "dataframe"])
def test_keep_takes_a_tables_columns(store, tmp_path, form):
    table, path = pd.DataFrame(ROWS), tmp_path / f"a.{form}"
    if form == "jsonl":
        path.write_text("\n".join(map(json.dumps, ROWS)))
    elif form == "parquet":
        table.to_parquet(path)
    else:
        table.to_csv(path, index=False, **({"sep": ";", "decimal": ","} if "." in form else {}))
    given = table if form == "dataframe" else path
    assert replay.replay(store, given, track="a", keep="battery,job=task,on").rejected == 1
    assert state_at(store, 1) == {"battery": 80.5, "job": "007", "on": True}
    assert state_at(store, 2) == {"battery": 70.5, "job": "007", "on": False}


def test_keep_joins_a_list_and_refuses_a_field_that_no_row_has(store, tmp_path):
    path = tmp_path / "a.jsonl"
    path.write_text(json.dumps({"t": START_S, "x": 0, "y": 0, "faults": ["motor", "load"]}))
    with pytest.raises(InputError, match="no row has a value for --keep 'fault'"):
        replay.replay(store, path, keep="fault")
    assert store.tracks() == []
    assert run("replay", path, "--keep", "faults", "--store", tmp_path / "store").code == 0
    assert state_at(store, 0) == {"faults": "load,motor"}

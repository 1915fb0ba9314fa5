"""Rules and alerts as a user has them: through the command line and Python, on both logs."""

import json
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from pipeline import InputError, NotFoundError, Observation, Store
from pipeline.agents.watcher import Watcher
from pipeline.events.topics import Topic
from pipeline.log.interface import Entry
from tests.support.cli import run
from tests.support.kafka import eventually
from tests.support.web import START_S, walk

NAME = "secret-person"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACKSEAL_STORE", str(tmp_path / "store"))
    monkeypatch.setenv("TRACKSEAL_PARTITIONS", "2")
    return tmp_path / "store"


@pytest.fixture
def store(folder):
    with Store() as store:
        watch_pit(store)
        yield store


def watch_pit(store):
    store.zones.add("pit", box=(4, -1, 6, 1))
    store.rules.add("in-pit", enters="pit")


def periods(alerts):
    def seconds(t_ns):
        return t_ns and round(t_ns / 1e9 - START_S, 3)

    return [(alert.track, seconds(alert.t_ns), seconds(alert.ended_ns)) for alert in alerts]


def there_and_back(track, start=0):
    rows = [(start + s, s if s <= 10 else 20 - s) for s in range(21)]
    return [Observation(track=track, t_ns=(START_S + s) * 10**9, x=x, y=0) for s, x in rows]


def files_with(folder, text):
    return [p.name for p in folder.rglob("*") if p.is_file() and text.encode() in p.read_bytes()]


def test_an_alert_names_its_offsets_at_once_and_its_receipt_once_sealed(store):
    (written,) = store.write(walk("cart", range(5))).offsets
    (alert,) = store.alerts()
    assert (periods([alert]), alert.receipts) == ([("cart", 4, None)], ())
    assert (alert.partition, alert.first_offset) == (written.partition, written.first_offset)
    store.write(walk("cart", range(5, 9)))
    store.flush()
    store.pack()
    (line,) = run("alerts", "--json").lines
    assert (line["id"], line["rule"], line["frame"], line["x"]) == (alert.id, "in-pit", "map", 4)
    assert line["ended_ns"] == (START_S + 6) * 10**9
    assert run("receipt", *line["receipts"]).code == 0
    assert "in-pit  cart" in run("alerts").out


def test_a_rule_holds_from_when_it_is_added_until_it_is_removed(folder):
    with Store() as store:
        store.write(walk("early", range(10)))
        assert "No rule yet" in run("alerts").out
        watch_pit(store)
        store.write(walk("cart", range(6)))
        assert run("rules", "remove", "in-pit").code == 0
        store.write(walk("late", range(10)))
        assert periods(store.alerts(rule="in-pit")) == [("cart", 4, 5)]


def test_alerts_are_narrowed_by_rule_track_period_and_limit(store):
    store.rules.add("fast", speed_over_m_per_s=0.5, track="agv-*")
    store.write(there_and_back("agv-1") + there_and_back("person", 100))
    assert periods(store.alerts(rule="fast")) == [("agv-1", 0, None)]
    assert periods(store.alerts(track="p*")) == [("person", 104, 106), ("person", 114, 116)]
    assert periods(store.alerts(limit=1)) == [("person", 114, 116)]
    during = store.alerts(start=START_S + 5.0, end=START_S + 9.0)
    assert periods(during) == [("agv-1", 0, None), ("agv-1", 4, 6)]
    for misspelt in ({"rule": "fats"}, {"track": "agv1"}):
        with pytest.raises(NotFoundError):
            store.alerts(**misspelt)


def test_a_label_stands_for_its_track(store):
    store.write(walk("cart", range(10)))
    store.label("cart", "Bob")
    assert store.rules.add("bob", speed_over_m_per_s=9, track="Bob").tracks == ("cart",)
    tried = store.test_rule(enters="pit", track="Bob")
    assert periods(store.alerts(track="Bob")) == periods(tried) == [("cart", 4, 6)]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("", "exactly one condition"),
        ("--enters pit --still-for 5", "exactly one condition"),
        ("--enters pot", "no zone 'pot'"),
        ("--enters pit --outside pit", "both inside and outside"),
        ("--speed-over nan", "finite"),
        ("--silent-for 0", "greater than or equal to 1"),
        ("--still-for soon", "give seconds"),
        ("--state paused", "FIELD=VALUE"),
        ("--state battery<=20", "FIELD=VALUE"),
        ("--state battery<low", "with a number"),
    ],
)
def test_a_rule_that_cannot_work_is_refused(store, flags, said):
    result = run("rules", "add", "bad", *flags.split())
    assert (result.code, said in result.err) == (2, True), result.err
    assert [rule["name"] for rule in run("rules", "list", "--json").lines] == ["in-pit"]


def test_a_rule_follows_its_zones_shape_and_keeps_it_from_being_removed(store):
    store.zones.add("pit", box=(7, -1, 8, 1))
    store.write(walk("cart", range(10)))
    assert periods(store.alerts()) == [("cart", 7, 8)]
    with pytest.raises(InputError, match="'in-pit' watches this zone"):
        store.zones.remove("pit")


def test_a_replayed_capture_raises_nothing_and_testing_a_rule_shows_what_it_would(store, tmp_path):
    rows = [(s, s if s < 10 else 10) for s in (*range(40), *range(100, 103))]
    (tmp_path / "old.csv").write_text(
        "t,x,y\n" + "".join(f"{START_S + s},{x},0\n" for s, x in rows)
    )
    assert run("replay", tmp_path / "old.csv").code == 0
    assert store.alerts() == []
    assert periods(found := store.test_rule("in-pit")) == [("old", 4, 6)]
    assert store.receipt(*found[0].receipts).verdict == "verified"
    assert periods(store.test_rule(still_for_s="20s", end=START_S + 50.0)) == [("old", 10, None)]
    assert periods(store.test_rule(silent_for_s=30)) == [("old", 39, 100), ("old", 102, None)]
    later = run("rules", "test", "--enters", "pit", "--from", START_S + 20)
    assert (later.out, store.alerts()) == ("It would not have fired.\n", [])


def test_testing_a_rule_gives_what_it_raised_live(store):
    store.rules.add("fast", speed_over_m_per_s=0.5, outside="pit")
    store.write(there_and_back("cart")[:12])
    store.flush()
    store.write(there_and_back("cart")[12:])
    for rule in ("in-pit", "fast"):
        assert periods(store.test_rule(rule)) == periods(store.alerts(rule=rule)) != []


def test_a_running_store_finds_a_silence_by_itself(store):
    store.rules.add("quiet", silent_for_s=1)
    alerts = store.follow_alerts(rule="quiet")
    store.write(walk("cart", [0]))
    assert periods([next(alerts)]) == [("cart", 0, None)]
    store.write(walk("cart", [1]))
    assert periods([next(alerts)]) == [("cart", 0, 1)]
    alerts.close()


def test_follow_prints_earlier_alerts_then_each_start_and_end(store):
    store.write(walk("early", range(10)))
    command = [sys.executable, "-m", "pipeline.cli", "alerts", "--follow", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            lines = [json.loads(process.stdout.readline())]
            store.write(walk("cart", range(10)))
            lines += [json.loads(process.stdout.readline()) for _ in range(2)]
        finally:
            process.send_signal(signal.SIGINT)
        assert (process.wait(60), process.stdout.read()) == (0, "")
    found = [(line["track"], line["ended_ns"] is not None) for line in lines]
    assert found == [("early", True), ("cart", False), ("cart", True)]


def test_forgetting_a_track_leaves_no_trace_in_alerts_or_the_watcher(store, folder):
    store.write(there_and_back(NAME)[:16] + walk("cart", range(10)))
    assert len(store.alerts()) == 3
    assert store.forget(NAME).alerts == 2
    assert periods(store.alerts()) == [("cart", 4, 6)]
    assert files_with(folder, NAME) == []
    assert store.verify().passed


def test_forgetting_a_period_removes_its_alerts_and_raises_none_again(store):
    store.write(there_and_back(NAME))
    before = store.alerts()
    store.forget(NAME, start=START_S + 13.0, end=START_S + 20.0)
    assert [alert.id for alert in store.alerts()] == [before[0].id]
    assert store.receipt(*store.alerts()[0].receipts).verdict == "verified"


def test_alerts_expire_with_their_tracks(folder, monkeypatch):
    monkeypatch.setenv("TRACKSEAL_TRACK_RETENTION_DAYS", "0")
    with Store() as store:
        watch_pit(store)
        store.write(walk(NAME, range(6)))
        store.flush()
        assert len(store.alerts()) == 1
        time.sleep(0.002)  # ages are in whole milliseconds
        store.prune()
        assert store.alerts() == []
        assert files_with(folder, NAME) == []


def test_rules_and_alerts_hold_only_pseudonyms_and_nothing_of_a_privacy_zone(folder):
    folder.mkdir()
    privacy = f'[privacy]\nkey = "{"k" * 32}"\nzones = [{{box = [3, -2, 7, 2]}}]\n'
    (folder / "trackseal.toml").write_text(privacy)
    with Store() as store:
        watch_pit(store)
        store.zones.add("door", box=(8, -1, 9, 1))
        store.rules.add("at-door", enters="door", track=NAME)
        store.write(walk(NAME, range(12)))
        assert [alert.rule for alert in store.alerts(track=NAME)] == ["at-door"]
        assert files_with(folder, NAME) == []


def test_raw_records_stay_until_the_watcher_has_read_them(store, monkeypatch):
    def fail(*_):
        raise RuntimeError

    store.write(walk("cart", range(10)))
    with monkeypatch.context() as patch:
        patch.setattr(Watcher, "feed", fail)
        store.flush()
        store.pack()
        assert store.prune(older_than_days=0).segments == 0
    store.flush()
    assert periods(store.alerts()) == [("cart", 4, 6)]
    assert store.prune(older_than_days=0).segments == 1


def test_junk_on_the_watchers_topics_stops_nothing_and_the_view_is_rebuilt(store):
    store.write(walk("cart", range(6)))
    store.flush()
    topics = Topic.RULES, Topic.ALERTS, Topic.WATCHED, Topic.DELIVERIES
    store._wiring.log.append([Entry(topic, 0, b"junk") for topic in topics])
    store.write(walk("cart", range(6, 10)))
    before = store.alerts()
    assert periods(before) == [("cart", 4, 6)]
    assert store.repair().problems == ()
    assert [alert.id for alert in store.alerts()] == [before[0].id]


def test_rules_added_and_alerts_read_from_many_threads_all_count(store):
    def work(number):
        store.rules.add(f"rule-{number}", enters="pit", track=f"cart-{number}*")
        store.write(walk(f"cart-{number}", range(10)))
        store.alerts()

    with pytest.warns(match="No track matches"), ThreadPoolExecutor(4) as threads:
        store.write(walk("cart", [0]))
        list(threads.map(work, range(6)))
    store.flush()
    assert len({alert.id for alert in store.alerts()}) == len(store.alerts()) == 12


@pytest.mark.kafka
def test_on_kafka_a_worker_wakes_for_the_first_rule_and_a_killed_one_doubles_nothing(
    broker, namespace, folder, start_worker
):
    with Store(broker=broker, namespace=namespace) as store:
        worker = start_worker(folder, env={"TRACKSEAL_PARTITIONS": "2"})
        store.write(walk("early", range(10)))
        store.flush()
        watch_pit(store)
        store.write(walk("cart", range(6)) + walk(NAME, range(6)))
        eventually(lambda: len(store.alerts()) == 2)
        worker.end()
        store.write(walk("cart", range(6, 10)))
        start_worker(folder)
        store.flush()
        assert store.forget(NAME).alerts == 1
        assert periods(store.alerts()) == [("cart", 4, 6)]
    with Store(folder.with_name("other"), broker=broker, namespace=namespace) as fresh:
        assert periods(fresh.alerts()) == [("cart", 4, 6)]


@pytest.mark.filterwarnings("error:No track")
def test_a_rule_on_a_field_that_no_track_has_gets_a_warning(store):
    store.rules.add("before any track", state="mode=manual")
    stated = Observation(track="cart", t_ns=START_S * 10**9, state={"mode": "auto", "battery": 80})
    store.write([stated, *walk("cart", range(3)), *walk("tag", range(3))])
    store.rules.add("provisional", state="mode=manual")
    store.flush()
    store.rules.add("sealed", state="battery<20")
    says = "field 'batery' in its latest state. Theirs: 'battery', 'mode'."
    with pytest.warns(UserWarning, match=says):
        store.rules.add("low", state="batery<20")
    with pytest.warns(UserWarning, match=says):
        assert store.test_rule("low") == []
    with pytest.warns(UserWarning, match="None of them has a state"):
        store.rules.add("narrow", state="mode=manual", track="tag")


@pytest.mark.filterwarnings("error:The field")
def test_a_rule_that_compares_a_field_with_another_kind_of_value_gets_a_warning(store):
    state = {"mode": "auto", "battery": 80, "driving": True}
    store.write([Observation(track="cart", t_ns=START_S * 10**9, state=state)])
    for suited in "mode=manual", "mode=3", "battery=20", "battery!=", "driving=False", "driving=1":
        store.rules.add("suited", state=suited)
    for test, shown in ("driving=yes", "true"), ("battery=low", "80"), ("mode<3", "'auto'"):
        with pytest.warns(UserWarning, match=f"has values such as {shown}"):
            store.rules.add("unsuited", state=test)


@pytest.mark.parametrize("condition", [{"enters": "far"}, {"still_for_s": 1, "inside": "far"}])
def test_a_rule_on_a_zone_in_a_frame_that_its_tracks_lack_gets_a_warning(store, condition):
    says = "position in 'hall', the frame of the zone 'far'. Theirs: 'map'."
    store.zones.add("far", box=(0, 0, 9, 9), frame="hall")
    store.write(walk("cart", range(3)))
    with pytest.warns(UserWarning, match=says):
        store.rules.add("blind", **condition)
    with pytest.warns(UserWarning, match=says):
        assert store.test_rule("blind") == []


def test_forget_says_how_many_alerts_it_erased(store, folder):
    store.write(walk("cart", range(10)))
    store.flush()
    assert "1 alerts, 0 annotations" in run("forget", "cart", "--store", folder).out

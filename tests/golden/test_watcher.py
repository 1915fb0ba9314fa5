"""watcher-v1.hex holds each kind of the watcher's records, by topic. Never write it again."""

from pathlib import Path

from pipeline import Observation, Store
from pipeline.events.topics import Topic
from pipeline.log.interface import Entry
from pipeline.log.watching import last_deliveries

LINES = Path(__file__).with_name("watcher-v1.hex").read_text().splitlines()


def test_its_rules_and_alerts_are_read_and_the_watcher_goes_on_from_its_snapshot(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("TRACKSEAL_PARTITIONS", "1")
    with Store(tmp_path) as store:
        log = store._wiring.log
        log.append([Entry(Topic(t), 0, bytes.fromhex(v)) for t, v in map(str.split, LINES)])
        assert [rule.name for rule in store.rules] == ["fast", "in", "paused", "silent", "still"]
        assert last_deliveries(log).webhooks["pager"].offset == 2
        store.write(Observation(track="cart", t_ns=7 * 10**9, x=7, y=0))
        store.flush()
        assert [
            (a.rule, a.t_ns / 1e9, a.ended_ns and a.ended_ns / 1e9) for a in store.alerts()
        ] == [
            ("fast", 0, 4),
            ("paused", 1, None),
            ("in", 4, 6),
            ("fast", 6, None),
        ]
        assert store.rejects() == []

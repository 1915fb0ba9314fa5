"""Alerts over HTTP: the routes, the stream and webhooks."""

import json
import threading

import pytest

from pipeline import Store
from pipeline.keys.tokens import Role
from tests.support.cli import run
from tests.support.kafka import eventually
from tests.support.watching import SECRET, Receiver
from tests.support.web import START_S, Site, walk


def watch_pit(store):
    store.zones.add("pit", box=(4, -1, 6, 1))
    store.rules.add("in-pit", enters="pit")


def events(lines):
    """Each server-sent event as its id, name and track."""
    fields = {}
    for line in lines:
        if line:
            fields |= dict([line.partition(": ")[::2]])
        elif "data" in fields:
            yield fields["id"], fields["event"], json.loads(fields.pop("data"))["track"]


def settings(folder, *tables):
    (folder / "trackseal.toml").write_text("partitions = 2\n" + "".join(tables))


def test_rules_are_managed_and_tried_over_http(tmp_path):
    with Site(tmp_path) as site:
        client = site.client()
        site.store.zones.add("pit", box=(4, -1, 6, 1))
        rule = {"name": "in-pit", "enters": "pit", "tracks": ["c*"]}
        assert client.post("/v1/rules", json=rule).json() == client.get("/v1/rules").json()[0]
        assert client.post("/v1/rules", json=rule | {"url": "x"}).status_code == 400
        other = {"name": "in-pit", "leaves": "pit", "replace": False}
        assert client.post("/v1/rules", json=other).status_code == 409
        site.store.write(walk("cart", range(10)))
        (alert,) = eventually(lambda: client.get("/v1/alerts?rule=in-pit").json())
        tried = client.post("/v1/rules/test", json={"name": "in-pit", "from": START_S}).json()
        assert [(each["t"], each["track"]) for each in tried] == [(alert["t"], "cart")]
        assert client.delete("/v1/rules?name=in-pit").json()["enters"] == "pit"
        assert client.get("/v1/rules").json() == []


def test_a_narrow_token_hears_only_of_its_tracks_and_only_until_it_is_revoked(tmp_path):
    with Site(tmp_path) as site:
        watch_pit(site.store)
        site.store.rules.add("theirs", enters="pit", track="theirs")
        client = site.client(Role.READ, name="narrow", tracks=["ours*"])
        with client.stream("GET", "/v1/alerts/stream") as reply:
            site.store.write(walk("theirs", range(10)))
            eventually(lambda: len(site.store.alerts()) == 2)
            site.store.write(walk("ours", range(10)))
            stream = events(reply.iter_lines())
            found = [next(stream)[1:], next(stream)[1:]]
            assert found == [("alert.started", "ours"), ("alert.ended", "ours")]
            assert [each["track"] for each in client.get("/v1/alerts").json()] == ["ours"]
            assert client.get("/v1/alerts?track=theirs").status_code == 404
            assert client.post("/v1/rules/test", json={"name": "theirs"}).json() == []
            assert client.get("/v1/rules").status_code == 403
            site.tokens.revoke("narrow")
            assert list(stream) == []
        operator = site.client(Role.OPERATE, tracks=["ours*"])
        assert operator.delete("/v1/rules?name=in-pit").status_code == 403


def test_a_stream_goes_on_after_its_last_event_through_a_restart(tmp_path):
    with Site(tmp_path) as site:
        watch_pit(site.store)
        with site.client().stream("GET", "/v1/alerts/stream") as reply:
            site.store.write(walk("cart", range(6)))
            last, *_ = next(events(reply.iter_lines()))
    with Site(tmp_path) as site:
        site.store.write(walk("cart", range(6, 10)))
        client, after = site.client(name="again"), {"last-event-id": last}
        with client.stream("GET", "/v1/alerts/stream", headers=after) as reply:
            assert next(events(reply.iter_lines()))[1:] == ("alert.ended", "cart")


def test_a_webhook_gets_its_alerts_signed_and_in_order_beside_a_hung_one(tmp_path):
    with Receiver() as good, Receiver() as narrow, Receiver(None) as hung:
        tables = good.setting("good"), narrow.setting("narrow", 'tracks = ["b*"]')
        settings(tmp_path, hung.setting("a-hung"), *tables)
        with Site(tmp_path) as site:
            watch_pit(site.store)
            for count, track in enumerate("ab", 1):
                site.store.write(walk(track, range(10)))
                eventually(lambda: len(good.calls) == 2 * count and hung.tries)  # noqa: B023
            eventually(lambda: len(narrow.calls) == 2)
            first = site.store.alerts(track="a")[0]
            assert hung.tries == 1
            hung.__exit__()
    assert [call.id for call in good.calls[:2]] == [f"{first.id}_started", f"{first.id}_ended"]
    started, ended = (call.body for call in good.calls[:2])
    assert (started["type"], started["data"]["ended_ns"]) == ("alert.started", None)
    assert (ended["type"], ended["data"]["ended_ns"]) == ("alert.ended", first.ended_ns)
    assert narrow.calls == good.calls[2:]


def test_a_slow_receiver_is_called_for_several_tracks_at_once_and_each_in_order(tmp_path):
    together, refusals = threading.Barrier(4, timeout=60), [500]

    def answer(message):
        track, started = message["data"]["track"], message["type"] == "alert.started"
        if started and refusals:
            together.wait()
        return refusals.pop() if track == "b" and started and refusals else 204

    with Receiver(answer=answer) as receiver:
        settings(tmp_path, receiver.setting("pager"))
        with Store(tmp_path) as store:
            watch_pit(store)
            for track in "abcd":
                store.write(walk(track, range(10)))
            store.flush()
        with Site(tmp_path) as site:
            eventually(lambda: not site.store.status().webhooks[0].waiting)
    for track in "abcd":
        heard = [
            call.body["type"] for call in receiver.calls if call.body["data"]["track"] == track
        ]
        assert heard == ["alert.started", "alert.ended"]
    assert receiver.tries == 9


def test_a_webhook_hears_which_alerts_were_forgotten(tmp_path):
    with Receiver() as receiver:
        settings(tmp_path, receiver.setting("pager"))
        with Site(tmp_path) as site:
            watch_pit(site.store)
            site.store.write(walk("cart", range(6)))
            started = eventually(lambda: receiver.calls)[0].body["data"]["id"]
            site.store.forget("cart")
            eventually(lambda: receiver.calls[-1].body["type"] == "alerts.withdrawn")
        assert receiver.calls[-1].body["data"] == {"ids": [started]}


@pytest.mark.parametrize("status", [302, 500])
def test_a_failing_webhook_shows_in_status_and_misses_nothing_through_a_restart(tmp_path, status):
    with Receiver(status) as receiver:
        settings(tmp_path, receiver.setting("pager"))
        with Site(tmp_path) as site:
            watch_pit(site.store)
            site.store.write(walk("cart", range(10)))
            eventually(lambda: receiver.tries > 1)
        said = run("status", "--store", tmp_path).out
        assert f"webhook pager fails: it answered {status}" in said
        assert receiver.url not in said and SECRET not in said
        receiver.status = 200
        with Site(tmp_path) as site, Site(tmp_path):
            eventually(lambda: not site.store.status().webhooks[0].waiting)
            assert site.store.status().problems == ()
        assert [call.body["type"] for call in receiver.calls] == ["alert.started", "alert.ended"]


@pytest.mark.parametrize(
    ("url", "secret", "said"),
    [
        ("file:///private-word", SECRET, "http or https"),
        ("http://localhost", "private-word", "whsec_"),
    ],
)
def test_a_webhook_that_cannot_work_is_refused_without_quoting_it(tmp_path, url, secret, said):
    settings(tmp_path, f'[webhooks.pager]\nurl = "{url}"\nsecret = "{secret}"')
    error = run("status", "--store", tmp_path).err
    assert said in error and "webhooks.pager" in error and "private-word" not in error


def test_status_names_a_webhook_whose_rules_match_none(tmp_path):
    table = f'[webhooks.{{}}]\nurl = "http://localhost"\nsecret = "{SECRET}"\nrules = ["{{}}"]\n'
    settings(tmp_path, table.format("typo", "in_pit"), table.format("right", "in-*"))
    with Store(tmp_path) as store:
        assert not store.status().problems
        watch_pit(store)
        (problem,) = store.status().problems
    assert "The webhook typo is for no rule" in problem


@pytest.mark.kafka
def test_on_kafka_one_of_two_workers_sends_and_the_other_takes_over(
    broker, namespace, tmp_path, start_worker
):
    with Receiver() as receiver:
        settings(tmp_path, receiver.setting("pager"))
        with Store(tmp_path, broker=broker, namespace=namespace) as store:
            watch_pit(store)
            first = start_worker(tmp_path)
            store.write(walk("cart", range(6)))
            eventually(lambda: receiver.calls)
            start_worker(tmp_path)
            first.end()
            store.write(walk("cart", range(6, 10)))
            eventually(lambda: receiver.calls[-1].body["type"] == "alert.ended")
            assert len({call.id for call in receiver.calls}) == 2

"""`trackseal worker`, as a process on a real Kafka."""

import re
import signal
import socket
import subprocess
import sys
from contextlib import closing

import httpx
import numpy as np
import pytest

from infra.launchers import free_port
from pipeline import Observation, Store
from pipeline.agents.hosting.faust_app import group_id
from pipeline.events.envelope import Envelope
from pipeline.events.topics import Topic
from pipeline.log.embedded import EmbeddedLog
from pipeline.log.interface import Entry
from pipeline.log.kafka import KafkaLog
from replay.demo.scenarios import warehouse
from tests.support.cli import run
from tests.support.kafka import administer, eventually

NAME = "secret-robot"


def observations(first=0):
    return [
        Observation(track=NAME, t_ns=n * 10**8, x=4321.5, y=n) for n in range(first, first + 50)
    ]


def segments_of(log):
    return [[r.value for r in log.scan(Topic.SEGMENTS, p)] for p in range(log.partitions)]


def write_capture(path):
    tracks = warehouse(hours=0.5, tracks=3).tracks
    lines = [
        f"{track.name},{t_ns},{x},{y},{z}\n"
        for track in tracks
        for t_ns, (x, y, z) in zip(track.t_ns.tolist(), track.xyz.tolist(), strict=True)
    ]
    path.write_text("track,t_ns,x,y,z\n" + "".join(lines))
    return tracks


def test_a_worker_with_no_broker_says_that_none_is_needed(tmp_path):
    result = run("worker", "--store", tmp_path / "store")
    assert (result.code, "needs no worker" in result.err) == (2, True)
    assert not (tmp_path / "store").exists()


def test_a_broker_that_dies_as_faust_starts_gives_one_error_and_no_traceback():
    """In a process of its own, since an app runs only once."""
    code = f"""if True:
        import logging, threading
        logging.getLogger().addHandler(logging.NullHandler())  # as `trackseal worker` does
        from pipeline import StoreError
        from pipeline.agents.app import app
        from pipeline.agents.hosting.host import Environment, Host
        from pipeline.log.kafka import BrokerSecurity
        host, security = Host(lambda: Environment(None, None, None)), BrokerSecurity()
        try:
            app.run(host, "127.0.0.1:{free_port()}", "fleet", security, threading.Event())
        except StoreError as error:
            print(error)"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert ("Nothing is lost" in done.stdout, done.stderr) == (True, "")


@pytest.mark.kafka
def test_kafka_and_a_worker_give_the_embedded_stores_bytes_and_answers(
    broker, namespace, start_worker, tmp_path
):
    key, capture = tmp_path / "key.pem", tmp_path / "fleet.csv"
    assert run("key", "new", key).code == 0
    start_worker(tmp_path / "worker", env={"TRACKSEAL_KEY": str(key), "BROKER_URL": "memory://"})
    track = write_capture(capture)[1]
    at = f"{track.t_ns[9001] // 10**9}.03"

    def session(*place):
        flags = [*place, "--namespace", namespace, "--key", key, "--json"]
        commands = [["replay", capture], ["where", track.name, "--at", at], ["verify"], ["digest"]]
        results = [run(*command, *flags) for command in commands]
        assert [result.code for result in results] == [0] * 4, results
        replayed, *others = (result.lines[-1] for result in results)
        return [replayed[name] for name in ("accepted", "anchors", "compact_bytes")], *others

    on_kafka = session("--store", tmp_path / "client", "--broker", broker)
    assert on_kafka == session("--store", tmp_path / "embedded")
    _, answer, report, _ = on_kafka
    assert report["verified"] == report["segments"] >= 9
    assert np.hypot(answer["x"] - track.xyz[9001, 0], answer["y"] - track.xyz[9001, 1]) < 2
    with (
        closing(KafkaLog(broker, namespace)) as kafka,
        closing(EmbeddedLog(tmp_path / "embedded/log.db", namespace)) as embedded,
    ):
        assert segments_of(kafka) == segments_of(embedded)


@pytest.mark.kafka
class TestOnePartition:
    @pytest.fixture
    def log(self, broker, namespace):
        with closing(KafkaLog(broker, namespace, 1)) as log:
            yield log

    @pytest.fixture
    def store(self, log, tmp_path):
        with Store(tmp_path / "store", broker=log.broker, namespace=log.namespace) as store:
            yield store

    def test_only_checkpointed_offsets_are_committed_and_metrics_name_no_track(
        self, log, store, start_worker, tmp_path
    ):
        """This also holds Faust to the private call in faust_internals."""
        worker = start_worker(tmp_path / "store", "--metrics-port", 0)
        url = "http://" + eventually(lambda: re.search(r"healthz on (\S+)\.", worker.output()))[1]

        def get(path):
            return httpx.get(url + path, trust_env=False)

        def committed():
            group = group_id(log.namespace)
            found = administer(log.broker, lambda admin: admin.list_consumer_group_offsets(group))
            return {place.topic: at.offset for place, at in found.items()}

        log.append([Entry(Topic.OBSERVATIONS, 0, f"{NAME} at 4321.5".encode())])
        store.write(observations())
        store.flush()
        store.write(observations(50))
        open_rows = 'trackseal_worker_open_rows{agent="compactor",partition="0"} 50.0'
        eventually(lambda: open_rows in get("/metrics").text)
        eventually(lambda: committed().get(f"{log.namespace}.observations") == 3)
        metrics = get("/metrics").text
        assert 'trackseal_worker_written_total{topic="rejects"} 1.0' in metrics
        assert url.startswith("http://127.0.0.1:")
        assert (get("/healthz").status_code, get("/").status_code) == (200, 404)
        worker.send_signal(signal.SIGTERM)
        assert worker.wait(60) == 0
        assert committed()[f"{log.namespace}.observations"] == 3
        assert worker.output().endswith("Stopped.\n")
        assert not re.search(rf"{NAME}|4321\.5", metrics + worker.output())

    def test_the_timer_seals_and_a_rotated_key_signs_without_a_restart(
        self, log, store, start_worker, tmp_path
    ):
        start_worker(tmp_path / "store", env={"TRACKSEAL_EPOCH_S": "0.5"})
        store.write(observations())
        eventually(lambda: len(segments_of(log)[0]) >= 2)
        place = "--store", tmp_path / "store", "--broker", log.broker, "--namespace", log.namespace
        assert run("key", "rotate", *place).code == 0
        store.write(observations(50))
        store.flush()
        report = store.verify()
        assert (report.passed, report.verified) == (True, 2)
        first, *_, last = (Envelope.decode(value).key_id for value in segments_of(log)[0])
        assert first != last

    def test_retention_expires_checkpointed_source_by_itself(
        self, log, store, start_worker, tmp_path
    ):
        store.write(observations())
        settings = {"TRACKSEAL_EPOCH_S": "0.5", "TRACKSEAL_RETENTION_DAYS": "0"}
        start_worker(tmp_path / "store", env=settings)
        eventually(lambda: log.bounds(Topic.OBSERVATIONS)[0].start > 0)
        report = store.verify()
        assert (report.passed, report.verified, report.signed) == (True, 0, 1)
        assert store.write(observations(50)).accepted == 50
        store.flush()
        assert store.tracks()[0].observations == 100

    def test_records_deleted_before_they_were_processed_stop_the_worker(
        self, log, store, start_worker, tmp_path
    ):
        store.write(observations())
        store.write(observations(50))
        log.expire(Topic.OBSERVATIONS, 0, 1)
        worker = start_worker(tmp_path / "store", "--json")
        assert worker.wait(90) == 2
        assert '"error": "records_lost"' in worker.output()
        assert "Traceback" not in worker.output()
        assert segments_of(log) == [[]]

    def test_a_taken_metrics_port_is_a_clear_error(self, log, tmp_path):
        place = "--store", tmp_path, "--broker", log.broker, "--namespace", log.namespace
        with socket.create_server(("127.0.0.1", 0)) as taken:
            result = run("worker", "--metrics-port", taken.getsockname()[1], *place)
        assert (result.code, "another --metrics-port" in result.err) == (2, True)

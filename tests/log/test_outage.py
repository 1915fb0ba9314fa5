"""The broker dies under an open log and a running worker."""

from contextlib import closing

import pytest

from infra.workers import Worker
from pipeline.events.errors import StoreError
from pipeline.events.topics import Topic
from pipeline.log import kafka_cluster, kafka_producer
from pipeline.log.interface import Entry
from pipeline.log.kafka import KafkaLog
from tests.support.kafka import eventually


def append(log, value):
    return log.append([Entry(Topic.ANNOTATIONS, 0, value)])


@pytest.mark.kafka
def test_calls_fail_clearly_a_worker_still_stops_and_a_failed_write_never_arrives_late(
    private_broker, tmp_path, monkeypatch
):
    private_broker.start()
    with closing(KafkaLog(private_broker.address, "fleet", 1)) as log:
        append(log, b"before")
        worker = Worker(log.broker, "fleet", tmp_path / "store", tmp_path / "worker.out")
        try:
            eventually(worker.joined)
            private_broker.kill()
            worker.terminate()
            with monkeypatch.context() as impatient:
                impatient.setattr(kafka_cluster, "REQUEST_S", 0.5)
                impatient.setattr(kafka_producer, "DELIVERY_S", 0.5)
                for call in [lambda: append(log, b"refused")] * 2 + [
                    lambda: log.bounds(Topic.MEMORY)
                ]:
                    with pytest.raises(StoreError, match=f"{log.broker}.*broker is up"):
                        call()
            assert worker.wait(60) == 0
        finally:
            worker.end()
        private_broker.start()
        assert "Traceback" not in worker.output()
        assert append(log, b"after") == [1]
        assert [record.value for record in log.scan(Topic.ANNOTATIONS, 0)] == [b"before", b"after"]

"""A worker's /metrics and /healthz. Labels name agents, topics and partitions, never tracks."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import (
    ProcessCollector,
    make_wsgi_app,
    start_http_server,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector, CollectorRegistry

from pipeline.agents.hosting.host import Host, logger
from pipeline.events.errors import InputError

STUCK_S = 30
_PREFIX = "trackseal_worker_"
_COUNTERS = {
    "records": "Records fed to agents, those read again after a rebalance included.",
    "record_bytes": "Bytes of those records.",
    "recovered": "Records that the stream skipped, and that were read from the log instead.",
    "assignments": "Times that the consumer group gave this worker its partitions.",
    "failures": "Times that Kafka failed, and the agents resumed from their last checkpoints.",
}


def fault(host: Host) -> str | None:
    """Why the worker is not healthy, if it isn't."""
    if host.assigned is None:
        return "waiting for its partitions"
    if time.monotonic() - host.working_at > STUCK_S:
        return f"no progress for {STUCK_S} s"
    return next((f"the {name} fails on partition {number}" for name, number in host.failed), None)


class HostCollector(Collector):
    def __init__(self, host: Host) -> None:
        self._host = host

    def collect(self) -> Iterator[Metric]:
        host = self._host
        yield GaugeMetricFamily(f"{_PREFIX}healthy", "As /healthz.", fault(host) is None)
        for name, meaning in _COUNTERS.items():
            yield CounterMetricFamily(_PREFIX + name, meaning, getattr(host.counts, name))
        written = CounterMetricFamily(f"{_PREFIX}written", "Records stored.", labels=["topic"])
        for topic, count in host.counts.written.items():
            written.add_metric([topic.value], count)
        yield written
        yield from self._tasks()

    def _tasks(self) -> Iterator[Metric]:
        gauges = {
            name: GaugeMetricFamily(_PREFIX + name, meaning, labels=["agent", "partition"])
            for name, meaning in {
                "lag_records": "Records in the log that the agent has not read.",
                "unsettled_records": "Records read since the last checkpoint.",
                "open_windows": "Tracks with rows that wait to be sealed.",
                "open_rows": "Rows that wait to be sealed.",
            }.items()
        }
        for task, state in self._host.tasks.items():
            labels, agent = [task.agent, str(task.partition)], state.agent
            gauges["lag_records"].add_metric(labels, max(0, state.end - state.position))
            gauges["unsettled_records"].add_metric(labels, agent.next_offset - agent.settled_offset)
            for name in ("open_windows", "open_rows"):
                if hasattr(agent, name):
                    gauges[name].add_metric(labels, getattr(agent, name))
        yield from gauges.values()


@contextmanager
def serving_metrics(host: Host, address: str, port: int) -> Iterator[None]:
    registry = CollectorRegistry()
    registry.register(HostCollector(host))
    ProcessCollector(registry=registry)
    metrics = make_wsgi_app(registry)

    def routes(request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        if request["PATH_INFO"] == "/metrics":
            return list(metrics(request, respond))
        status, text = "404 Not Found", "Ask for /metrics or /healthz."
        if request["PATH_INFO"] == "/healthz":
            reason = fault(host)
            status, text = ("503 Service Unavailable", reason) if reason else ("200 OK", "ok")
        respond(status, [("Content-Type", "text/plain")])
        return [f"{text}\n".encode()]

    try:
        server, _ = start_http_server(port, address, registry)
    except OSError as error:
        raise InputError(
            f"Can't serve metrics on {address}:{port} ({error.strerror}). "
            "Choose another --metrics-port or --metrics-host."
        ) from None
    with server:
        server.set_app(routes)
        logger.info("Serving /metrics and /healthz on %s:%d.", address, server.server_port)
        try:
            yield
        finally:
            server.shutdown()

"""A worker's /metrics and /healthz. Labels name agents, topics and partitions, never tracks."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CONTENT_TYPE_LATEST, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector, CollectorRegistry

from pipeline.agents.host import Host, logger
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
    if host.seats is None:
        return "waiting for its partitions"
    if time.monotonic() - host.working_at > STUCK_S:
        return f"no progress for {STUCK_S} s"
    return None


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
        yield from self._lanes()

    def _lanes(self) -> Iterator[Metric]:
        gauges = {
            name: GaugeMetricFamily(_PREFIX + name, meaning, labels=["agent", "partition"])
            for name, meaning in {
                "lag_records": "Records in the log that the agent has not read.",
                "unsettled_records": "Records read since the last checkpoint.",
                "open_windows": "Tracks with rows that wait to be sealed.",
                "open_rows": "Rows that wait to be sealed.",
            }.items()
        }
        for seat, lane in self._host.lanes.items():
            labels = [self._host.specs[seat.topic].name, str(seat.partition)]
            agent = lane.agent
            gauges["lag_records"].add_metric(labels, max(0, lane.end - lane.position))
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

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in address else socket.AF_INET

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                self._reply(HTTPStatus.OK, generate_latest(registry), CONTENT_TYPE_LATEST)
            elif path != "/healthz":
                self._reply(HTTPStatus.NOT_FOUND, b"Ask for /metrics or /healthz.\n")
            elif reason := fault(host):
                self._reply(HTTPStatus.SERVICE_UNAVAILABLE, f"{reason}\n".encode())
            else:
                self._reply(HTTPStatus.OK, b"ok\n")

        def log_message(self, format: str, *args: object) -> None:
            """A line for every scrape would drown the worker's own."""

        def _reply(self, status: HTTPStatus, body: bytes, kind: str = "text/plain") -> None:
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    try:
        server = Server((address, port), Handler)
    except OSError as error:
        raise InputError(
            f"Can't serve metrics on {address}:{port} ({error.strerror}). "
            "Choose another --metrics-port or --metrics-host."
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, args=[0.2], daemon=True).start()
        logger.info("Serving /metrics and /healthz on %s:%d.", address, server.server_port)
        try:
            yield
        finally:
            server.shutdown()

"""The server's Prometheus metrics. Every label is a route, status, reason, tier or partition."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from prometheus_client import Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector, CollectorRegistry

from pipeline.api.results import Status, Written

_GAUGES = {
    "tracks": "Tracks in the store",
    "observations": "Observations in the store",
    "provisional": "Observations that no checkpoint covers yet",
    "open_windows": "Tracks with provisional observations",
    "segments": "Checkpointed segments",
    "dense_bytes": "Size of the checkpointed observations as plain columns",
    "compact_bytes": "Size of the segments and checkpoints",
    "coverage": "Share of segments that are not known to be damaged or lost",
}


_TIERS = ("raw", "packed", "segment", "view", "other")


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        self._answering, self._answered_at = 0, time.monotonic()
        ProcessCollector(registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"trackseal_server_{name}", text, labels, registry=registry)

        self._requests = counter("requests", "Requests answered", "route", "status")
        self._accepted = counter("accepted", "Observations accepted over HTTP")
        self._rejected = counter("rejected", "Observations rejected over HTTP", "reason")
        self._seconds = Histogram(
            "trackseal_server_request_seconds",
            "Time to answer a request",
            ["route"],
            buckets=(0.005, 0.02, 0.1, 0.5, 2, 10),
            registry=registry,
        )

    @contextmanager
    def answering(self) -> Iterator[None]:
        self._answering += 1
        try:
            yield
        finally:
            self._answering, self._answered_at = self._answering - 1, time.monotonic()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """A request that stays open, as a stream does, doesn't keep the server busy."""
        self._answering -= 1
        try:
            yield
        finally:
            self._answering += 1

    def quiet_s(self) -> float:
        """How long the server has had no request."""
        return 0.0 if self._answering else time.monotonic() - self._answered_at

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)

    def count_write(self, written: Written) -> None:
        self._accepted.inc(written.accepted)
        for reject in written.rejects:
            self._rejected.labels(reject.reason).inc()

    def text(self, status: Status) -> bytes:
        return generate_latest(self._registry) + generate_latest(_StoreGauges(status))


class _StoreGauges(Collector):
    def __init__(self, status: Status) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status = self._status
        for name, text in _GAUGES.items():
            yield _gauge(name, text, getattr(status, name))
        yield _gauge("problems", "Problems that `trackseal status` lists", len(status.problems))
        if (sealed_ns := status.last_checkpoint_ns) is not None:
            yield _gauge("last_checkpoint_timestamp_seconds", "The latest one", sealed_ns / 1e9)
        tiers = {tier: getattr(status, f"{tier}_bytes") for tier in _TIERS}
        known = {tier: size for tier, size in tiers.items() if size is not None}
        yield _by("tier", "disk_bytes", "Bytes on disk", known)
        yield _gauge("growth_bytes_per_day", "Growth on disk", status.growth_bytes_per_day or 0)
        lags = {str(each.partition): each.lag for each in status.partitions}
        ages = {str(each.partition): each.lag_s for each in status.partitions}
        yield _by("partition", "lag_records", "Records that await a checkpoint", lags)
        yield _by("partition", "lag_seconds", "Age of the oldest of those records", ages)
        yield _by("reason", "rejects", "Rejects that the log holds", status.rejects)


def _gauge(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"trackseal_store_{name}", text, value)


def _by(label: str, name: str, text: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"trackseal_store_{name}", text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family

"""The live bridges, wired to a store. Each runs until `stop` is set."""

import hashlib
import threading
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

from pydantic import ValidationError

from pipeline.api.context import Context
from pipeline.events.errors import InputError, explain, missing_extra
from pipeline.events.limits import CACHED_TRACKS
from pipeline.events.policy import Policy
from pipeline.events.topics import Topic
from pipeline.ingest.bridge import Bridge, Credentials, Ingested, Source, endpoint
from pipeline.ingest.decoder import Decoder, MappedDecoder
from pipeline.ingest.fields import FieldMapping, parse_paths
from pipeline.ingest.intake import Intake
from pipeline.ingest.ruview import RuViewDecoder
from pipeline.ingest.vda5050 import SUBSCRIPTIONS, Vda5050Decoder
from pipeline.log.connection import BrokerSecurity

__all__ = [
    "Credentials",
    "FieldMapping",
    "Ingested",
    "Job",
    "from_kafka",
    "from_mqtt",
    "from_ruview",
    "parse_paths",
]


@dataclass(frozen=True)
class Job:
    """What every bridge needs. `flags` is the policy given on the command line."""

    context: Context
    flags: Policy
    stop: threading.Event

    def intake(self, decoder: Decoder) -> Intake:
        rules = self.context.settings.policy_rules(self.flags)
        policy_for = lru_cache(CACHED_TRACKS)(partial(rules.for_track, source_gap_s=decoder.gap_s))
        return Intake(self.context.writer(policy_for), retry=True)

    def run(self, source: Source, decoder: Decoder, intake: Intake) -> Ingested:
        with self.context.agents():
            return Bridge(source, decoder, intake).run(self.stop)

    def reader_name(self, topics: Sequence[str]) -> str:
        """The same for the same store and topics, so that a bridge resumes where it stopped."""
        settings = self.context.settings
        place = "" if settings.broker else str(settings.store.resolve())
        text = repr((place, settings.namespace, sorted(set(topics))))
        return f"trackseal-{hashlib.sha256(text.encode()).hexdigest()[:12]}"


def from_mqtt(
    job: Job,
    url: str,
    credentials: Credentials,
    topics: Sequence[str],
    mapping: FieldMapping,
    *,
    vda5050: bool,
    client_id: str | None,
) -> Ingested:
    try:
        from pipeline.ingest.mqtt_source import PORTS, MqttSource
    except ModuleNotFoundError:
        raise missing_extra("mqtt", "Reading from MQTT") from None
    if not (topics or vda5050):
        raise InputError("Name what to subscribe to with --topic, such as 'tags/+/position'.")
    topics = topics or SUBSCRIPTIONS
    decoder = Vda5050Decoder("mqtt", mapping.frame) if vda5050 else MappedDecoder("mqtt", mapping)
    broker = endpoint(url, PORTS, credentials)
    source = MqttSource(broker, topics, client_id or job.reader_name(topics))
    return job.run(source, decoder, job.intake(decoder))


def from_ruview(
    job: Job,
    url: str,
    credentials: Credentials,
    name: str,
    frame: str | None,
    metres_per_pixel: float | None,
) -> Ingested:
    from pipeline.ingest.ruview_source import PORTS, RuViewSource

    decoder = RuViewDecoder("ruview", name, frame, metres_per_pixel)
    return job.run(RuViewSource(endpoint(url, PORTS, credentials)), decoder, job.intake(decoder))


def from_kafka(
    job: Job,
    topics: Sequence[str],
    mapping: FieldMapping,
    *,
    broker: str | None,
    security_file: Path | None,
    group: str | None,
    from_start: bool,
) -> Ingested:
    from pipeline.ingest.kafka_source import KafkaSource

    settings = job.context.settings
    if (broker := broker or settings.broker) is None:
        raise InputError("Name the broker that has the topic, with --source-broker HOST:PORT.")
    if own := {f"{settings.namespace}.{topic}" for topic in Topic}.intersection(topics):
        raise InputError(f"{min(own)} is Trackseal's own topic. Name one that holds your messages.")
    # One cluster's password is never offered to another.
    security = settings.kafka if settings.broker in (None, broker) else BrokerSecurity()
    decoder = MappedDecoder("kafka", mapping)
    intake = job.intake(decoder)
    source = KafkaSource(
        broker,
        topics,
        group or job.reader_name(topics),
        _read_security(security_file) if security_file else security,
        from_start=from_start,
        on_assigned=intake.expect_repeats,
    )
    return job.run(source, decoder, intake)


def _read_security(path: Path) -> BrokerSecurity:
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
        return BrokerSecurity.model_validate(table.get("kafka", table))
    except ValidationError as error:
        fault = explain(error)
    except OSError as error:
        fault = str(error.strerror)
    except ValueError as error:
        fault = str(error)
    raise InputError(f"Can't use {path}: {fault}. It takes the keys of the settings' [kafka].")

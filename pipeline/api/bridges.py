"""The live bridges, wired to a store. Each runs until `stop` is set."""

import hashlib
import threading
import tomllib
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from pipeline.api.store import Store
from pipeline.events.errors import InputError, explain, missing_extra
from pipeline.events.policy import Policy
from pipeline.events.text import decode_text
from pipeline.events.topics import Topic
from pipeline.ingest.bridge import Bridge, Credentials, Ingested, Source, endpoint
from pipeline.ingest.decoder import Decoder, MappedDecoder
from pipeline.ingest.fields import FieldMapping, parse_paths
from pipeline.ingest.intake import Intake
from pipeline.ingest.keep import parse_keep
from pipeline.ingest.ruview import RuViewDecoder
from pipeline.ingest.vda5050 import SUBSCRIPTIONS, Vda5050Decoder
from pipeline.late_imports import IMPORT_LOCK
from pipeline.log.connection import BrokerSecurity

__all__ = ["Bridges", "Credentials", "FieldMapping", "Ingested", "parse_keep", "parse_paths"]


class Bridges:
    """`flags` is the policy given on the command line."""

    def __init__(self, store: Store, flags: Policy, stop: threading.Event) -> None:
        self._wiring, self._flags, self._stop = store._wiring, flags, stop

    def from_mqtt(
        self,
        url: str,
        credentials: Credentials,
        topics: Sequence[str],
        mapping: FieldMapping,
        *,
        vda5050: bool,
        client_id: str | None,
    ) -> Ingested:
        try:
            with IMPORT_LOCK:
                from pipeline.ingest.mqtt_source import PORTS, MqttSource
        except ModuleNotFoundError:
            raise missing_extra("mqtt", "Reading from MQTT") from None
        if not (topics or vda5050):
            raise InputError("Name what to subscribe to with --topic, such as 'tags/+/position'.")
        topics = topics or SUBSCRIPTIONS
        decoder = (
            Vda5050Decoder("mqtt", mapping.frame, mapping.keep)
            if vda5050
            else MappedDecoder("mqtt", mapping)
        )
        broker = endpoint(url, PORTS, credentials)
        source = MqttSource(broker, topics, client_id or self._reader_name(topics))
        return self._run(source, decoder, self._intake(decoder))

    def from_ruview(
        self,
        url: str,
        credentials: Credentials,
        name: str,
        frame: str | None,
        metres_per_pixel: float | None,
    ) -> Ingested:
        with IMPORT_LOCK:
            from pipeline.ingest.ruview_source import PORTS, RuViewSource  # slow to import

        decoder = RuViewDecoder("ruview", name, frame, metres_per_pixel)
        return self._run(
            RuViewSource(endpoint(url, PORTS, credentials)), decoder, self._intake(decoder)
        )

    def from_kafka(
        self,
        topics: Sequence[str],
        mapping: FieldMapping,
        *,
        broker: str | None,
        security_file: Path | None,
        group: str | None,
        from_start: bool,
    ) -> Ingested:
        with IMPORT_LOCK:
            from pipeline.ingest.kafka_source import KafkaSource  # slow to import

        settings = self._wiring.settings
        if (broker := broker or settings.broker) is None:
            raise InputError("Name the broker that has the topic, with --source-broker HOST:PORT.")
        if own := {f"{settings.namespace}.{topic}" for topic in Topic}.intersection(topics):
            raise InputError(
                f"{min(own)} is Trackseal's own topic. Name one that holds your messages."
            )
        # One cluster's password is never offered to another.
        security = settings.kafka if settings.broker in (None, broker) else BrokerSecurity()
        decoder = MappedDecoder("kafka", mapping)
        intake = self._intake(decoder)
        source = KafkaSource(
            broker,
            topics,
            group or self._reader_name(topics),
            _read_security(security_file) if security_file else security,
            from_start=from_start,
            on_assigned=intake.expect_repeats,
        )
        return self._run(source, decoder, intake)

    def _intake(self, decoder: Decoder) -> Intake:
        return self._wiring.intake(
            self._flags, decoder.gap_s, retry=True, whole_state=decoder.whole_state
        )

    def _run(self, source: Source, decoder: Decoder, intake: Intake) -> Ingested:
        with self._wiring.working(retention=True):
            return Bridge(source, decoder, intake).run(self._stop)

    def _reader_name(self, topics: Sequence[str]) -> str:
        """A client id that depends only on the store and topics, so a restarted bridge resumes."""
        settings = self._wiring.settings
        place = "" if settings.broker else str(settings.store.resolve())
        text = repr((place, settings.namespace, sorted(set(topics))))
        return f"trackseal-{hashlib.sha256(text.encode()).hexdigest()[:12]}"


def _read_security(path: Path) -> BrokerSecurity:
    try:
        table = tomllib.loads(decode_text(path.read_bytes()))
        return BrokerSecurity.model_validate(table.get("kafka", table))
    except ValidationError as error:
        fault = explain(error)
    except OSError as error:
        fault = str(error.strerror)
    except (ValueError, InputError) as error:
        fault = str(error)
    raise InputError(f"Can't use {path}: {fault}. It takes the keys of the settings' [kafka].")

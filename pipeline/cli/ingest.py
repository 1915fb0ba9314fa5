"""`trackseal ingest`: bridges from MQTT, RuView and a user's Kafka topics."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pipeline.api.bridges import (
    Bridges,
    Credentials,
    FieldMapping,
    Ingested,
    parse_keep,
    parse_paths,
)
from pipeline.cli.shell import (
    Group,
    emit,
    logging_to,
    open_store,
    seconds_option,
    stop_signals,
    warn,
)
from pipeline.events.errors import InputError
from pipeline.events.policy import Policy, make_policy
from pipeline.events.text import decode_text

app = Group(help="Keep live telemetry from MQTT, RuView or Kafka.", no_args_is_help=True)


MaxError = Annotated[float | None, Option(metavar="M", help="The error bound, in metres.")]
MaxErrorS = Annotated[float | None, seconds_option("The most seconds to an anchor.")]
MaxGap = Annotated[float | None, seconds_option("Don't interpolate over longer gaps.")]
Compress = Annotated[bool | None, Option(help="--no-compress keeps every observation.")]
Resolution = Annotated[
    float | None, Option(metavar="M", help="Round positions to a power of ten, such as 0.001.")
]
CaFile = Annotated[Path | None, Option(help="The authority behind the server's certificate.")]


class Format(StrEnum):
    VDA5050 = "vda5050"
    JSON = "json"


@dataclass(frozen=True)
class MappingFlags:
    fields: Annotated[
        str, Option(metavar="PATHS", help="Where each field is: x=pose.x, track=@topic.1")
    ] = ""
    unit: Annotated[str, Option(help="The unit of x, y and z: m, cm or mm.")] = "m"
    time_unit: Annotated[str, Option(help="The unit of a numeric t: s, ms, us or ns.")] = "s"
    track: Annotated[str | None, Option(help="The track of messages that name none.")] = None
    frame: Annotated[str, Option(help="The frame of messages that name none.")] = "map"
    keep: Annotated[
        list[str] | None,
        Option(metavar="FIELD", help="Keep a field as state: load.kg, or NAME=PATH. Repeatable."),
    ] = None

    def parsed(self) -> FieldMapping:
        paths, keep = parse_paths(self.fields), parse_keep(self.keep or ())
        return FieldMapping(paths, self.unit, self.time_unit, self.track, self.frame, keep)


@dataclass(frozen=True)
class PolicyFlags:
    """In the order of `Policy`'s fields."""

    max_error: MaxError = None
    max_error_s: MaxErrorS = None
    max_gap: MaxGap = None
    compress: Compress = None
    resolution: Resolution = None


@app.command()
def mqtt(
    url: Annotated[str, Argument(help="mqtt://HOST:PORT, or mqtts://HOST:PORT for TLS.")],
    topic: Annotated[
        list[str] | None, Option(help="A filter to subscribe to. Default: VDA 5050's topics.")
    ] = None,
    format: Annotated[
        Format | None, Option(metavar="F", help="vda5050, or json (the default with --fields).")
    ] = None,
    *,
    mapping: MappingFlags,
    username: Annotated[
        str | None, Option(envvar="TRACKSEAL_MQTT_USERNAME", help="Or set TRACKSEAL_MQTT_USERNAME.")
    ] = None,
    password_file: Annotated[
        Path | None, Option(help="A file with the password. Or set TRACKSEAL_MQTT_PASSWORD.")
    ] = None,
    ca_file: CaFile = None,
    cert_file: Annotated[Path | None, Option(help="A client certificate, as PEM.")] = None,
    key_file: Annotated[Path | None, Option(help="The client certificate's key, as PEM.")] = None,
    client_id: Annotated[
        str | None, Option(help="The session's name. Default: made from the store and topics.")
    ] = None,
    policy: PolicyFlags,
) -> None:
    """Subscribe to VDA 5050 robots, or to any JSON with a field mapping."""
    units = mapping.unit, mapping.time_unit
    mapped = bool(mapping.fields or mapping.track or units != ("m", "s"))
    if mapped and format == Format.VDA5050:
        raise InputError("VDA 5050 fixes its own fields, tracks and units. Use --format json.")
    fields = mapping.parsed()
    password = _secret(password_file, "TRACKSEAL_MQTT_PASSWORD")
    credentials = Credentials(username, password, ca_file, cert_file, key_file)
    vda5050 = not mapped and format != Format.JSON
    with _bridges(policy) as bridges:
        done = bridges.from_mqtt(
            url, credentials, topic or [], fields, vda5050=vda5050, client_id=client_id
        )
    _emit_ingested(done)


@app.command()
def ruview(
    url: Annotated[str, Argument(help="ws://HOST:8765/ws/sensing, or wss:// for TLS.")],
    name: Annotated[str, Option(help="Tracks are named NAME/<person's id>.")] = "ruview",
    frame: Annotated[str | None, Option(help="The frame. Default: ruview.")] = None,
    metres_per_pixel: Annotated[
        float | None, Option(metavar="M", help="The scale, for a server that sends only pixels.")
    ] = None,
    token_file: Annotated[
        Path | None, Option(help="A file with a bearer token. Or set TRACKSEAL_RUVIEW_TOKEN.")
    ] = None,
    ca_file: CaFile = None,
    *,
    policy: PolicyFlags,
) -> None:
    """Follow the people in a RuView server's WebSocket stream."""
    credentials = Credentials(None, _secret(token_file, "TRACKSEAL_RUVIEW_TOKEN"), ca_file)
    with _bridges(policy) as bridges:
        done = bridges.from_ruview(url, credentials, name, frame, metres_per_pixel)
    _emit_ingested(done)


@app.command()
def kafka(
    topics: Annotated[list[str], Argument(metavar="TOPIC...", help="Topics of JSON or msgpack.")],
    source_broker: Annotated[
        str | None, Option(metavar="HOST:PORT", help="The topics' broker. Default: the store's.")
    ] = None,
    source_security: Annotated[
        Path | None, Option(help="A TOML file with that broker's TLS and SASL settings.")
    ] = None,
    group: Annotated[
        str | None, Option(help="The consumer group. Default: made from the store and topics.")
    ] = None,
    from_start: Annotated[
        bool, Option("--from-start/--from-end", help="Where a new group begins.")
    ] = True,
    *,
    mapping: MappingFlags,
    policy: PolicyFlags,
) -> None:
    """Read observations from your own Kafka topics."""
    fields = mapping.parsed()
    with _bridges(policy) as bridges:
        done = bridges.from_kafka(
            topics,
            fields,
            broker=source_broker,
            security_file=source_security,
            group=group,
            from_start=from_start,
        )
    _emit_ingested(done)


def _secret(file: Path | None, variable: str) -> str | None:
    if file is None:
        return os.environ.get(variable)
    try:
        with file.open("rb") as stream:
            return re.split(r"[\r\n]", decode_text(stream.read(65_536)))[0]
    except (OSError, InputError) as error:
        raise InputError(f"Can't read {file}: {getattr(error, 'strerror', error)}.") from None


@contextmanager
def _bridges(policy: PolicyFlags) -> Iterator[Bridges]:
    """Bridges that report their progress, and run until SIGINT or SIGTERM."""
    flags = make_policy(**dict(zip(Policy.model_fields, astuple(policy), strict=True)))
    with logging_to("pipeline", lambda record: warn(record.getMessage())), stop_signals() as stop:
        yield Bridges(open_store(create=True), flags, stop)


def _emit_ingested(done: Ingested) -> None:
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in done.reasons.items())
    emit(
        done,
        f"{done.messages:,} messages: {done.accepted:,} observations accepted "
        f"({done.repeats:,} of them repeats), {done.rejected:,} rejected"
        + (f" ({reasons})." if reasons else "."),
    )

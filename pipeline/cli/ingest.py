"""`trackseal ingest`: bridges from MQTT, RuView and a user's Kafka topics."""

import logging
import os
import re
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from pipeline.api.bridges import Bridges, Credentials, FieldMapping, Ingested, parse_paths
from pipeline.cli.shell import command, emit, open_store, stop_signals, warn
from pipeline.events.errors import InputError
from pipeline.events.policy import Policy, make_policy
from pipeline.events.text import decode_text

app = typer.Typer(help="Keep live telemetry from MQTT, RuView or Kafka.", no_args_is_help=True)


class Format(StrEnum):
    VDA5050 = "vda5050"
    JSON = "json"


Fields = Annotated[
    str, Option(metavar="PATHS", help="Where each field is: x=pose.x, track=@topic.1")
]
Unit = Annotated[str, Option(help="The unit of x, y and z: m, cm or mm.")]
TimeUnit = Annotated[str, Option(help="The unit of a numeric t: s, ms, us or ns.")]
Track = Annotated[str | None, Option(help="The track of messages that name none.")]
Frame = Annotated[str, Option(help="The frame of messages that name none.")]
MaxError = Annotated[float | None, Option(metavar="M", help="The error bound, in metres.")]
MaxErrorS = Annotated[float | None, Option(metavar="S", help="The most seconds to an anchor.")]
MaxGap = Annotated[float | None, Option(metavar="S", help="Don't interpolate over longer gaps.")]
Compress = Annotated[bool | None, Option(help="Without it, every observation is an anchor.")]
CaFile = Annotated[Path | None, Option(help="The authority behind the server's certificate.")]
CertFile = Annotated[Path | None, Option(help="A client certificate, as PEM.")]
KeyFile = Annotated[Path | None, Option(help="The client certificate's key, as PEM.")]


@app.command()
@command
def mqtt(
    url: Annotated[str, Argument(help="mqtt://HOST:PORT, or mqtts://HOST:PORT for TLS.")],
    topic: Annotated[
        list[str] | None, Option(help="A filter to subscribe to. Default: VDA 5050's topics.")
    ] = None,
    format: Annotated[
        Format | None, Option(metavar="F", help="vda5050, or json (the default with --fields).")
    ] = None,
    fields: Fields = "",
    unit: Unit = "m",
    time_unit: TimeUnit = "s",
    track: Track = None,
    frame: Frame = "map",
    username: Annotated[str | None, Option(envvar="TRACKSEAL_MQTT_USERNAME")] = None,
    password_file: Annotated[
        Path | None, Option(help="A file with the password. Or set TRACKSEAL_MQTT_PASSWORD.")
    ] = None,
    ca_file: CaFile = None,
    cert_file: CertFile = None,
    key_file: KeyFile = None,
    client_id: Annotated[
        str | None, Option(help="The session's name. Default: made from the store and topics.")
    ] = None,
    max_error: MaxError = None,
    max_error_s: MaxErrorS = None,
    max_gap: MaxGap = None,
    compress: Compress = None,
) -> None:
    """Subscribe to VDA 5050 robots, or to any JSON with a field mapping."""
    mapped = bool(fields or track or (unit, time_unit) != ("m", "s"))
    if mapped and format == Format.VDA5050:
        raise InputError("VDA 5050 fixes its own fields, tracks and units. Use --format json.")
    mapping = _mapping(fields, unit, time_unit, track, frame)
    password = _secret(password_file, "TRACKSEAL_MQTT_PASSWORD")
    credentials = Credentials(username, password, ca_file, cert_file, key_file)
    vda5050 = not mapped and format != Format.JSON
    _run(
        lambda bridges: bridges.from_mqtt(
            url, credentials, topic or [], mapping, vda5050=vda5050, client_id=client_id
        ),
        (max_error, max_error_s, max_gap, compress),
    )


@app.command()
@command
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
    max_error: MaxError = None,
    max_error_s: MaxErrorS = None,
    max_gap: MaxGap = None,
    compress: Compress = None,
) -> None:
    """Follow the people in a RuView server's WebSocket stream."""
    credentials = Credentials(None, _secret(token_file, "TRACKSEAL_RUVIEW_TOKEN"), ca_file)
    _run(
        lambda bridges: bridges.from_ruview(url, credentials, name, frame, metres_per_pixel),
        (max_error, max_error_s, max_gap, compress),
    )


@app.command()
@command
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
    fields: Fields = "",
    unit: Unit = "m",
    time_unit: TimeUnit = "s",
    track: Track = None,
    frame: Frame = "map",
    max_error: MaxError = None,
    max_error_s: MaxErrorS = None,
    max_gap: MaxGap = None,
    compress: Compress = None,
) -> None:
    """Read observations from your own Kafka topics."""
    mapping = _mapping(fields, unit, time_unit, track, frame)
    _run(
        lambda bridges: bridges.from_kafka(
            topics,
            mapping,
            broker=source_broker,
            security_file=source_security,
            group=group,
            from_start=from_start,
        ),
        (max_error, max_error_s, max_gap, compress),
    )


def _mapping(fields: str, unit: str, time_unit: str, track: str | None, frame: str) -> FieldMapping:
    return FieldMapping(parse_paths(fields), unit, time_unit, track, frame)


def _secret(file: Path | None, variable: str) -> str | None:
    if file is None:
        return os.environ.get(variable)
    try:
        with file.open("rb") as stream:
            return re.split(r"[\r\n]", decode_text(stream.read(65_536)))[0]
    except (OSError, InputError) as error:
        raise InputError(f"Can't read {file}: {getattr(error, 'strerror', error)}.") from None


def _run(
    bridge: Callable[[Bridges], Ingested],
    policy: tuple[float | None, float | None, float | None, bool | None],
) -> None:
    """Run a bridge until SIGINT or SIGTERM, then print what it did."""
    flags = make_policy(**dict(zip(Policy.model_fields, policy, strict=True)))
    logger, handler = logging.getLogger("pipeline"), _Progress()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with stop_signals() as stop:
            done = bridge(Bridges(open_store(create=True), flags, stop))
    finally:
        logger.removeHandler(handler)
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in done.reasons.items())
    emit(
        done,
        f"{done.messages:,} messages: {done.accepted:,} observations accepted "
        f"({done.repeats:,} of them repeats), {done.rejected:,} rejected"
        + (f" ({reasons})." if reasons else "."),
    )


class _Progress(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warn(record.getMessage())

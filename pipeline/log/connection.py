"""Broker addresses, TLS and SASL. The settings import this, so it must not import aiokafka."""

import re
import ssl
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, SecretStr, model_validator

from pipeline.events.errors import InputError

_ADDRESS = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+)(:(?P<port>\d{1,5}))?")


class BrokerSecurity(BaseModel):
    """The `[kafka]` table of the settings. Naming a certificate file turns `tls` on.

    The broker's certificate and host name are always checked, against `ca_file` or else the
    system's authorities. A `username` turns SASL on.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    tls: bool | None = None
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    key_password: SecretStr | None = None
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "SCRAM-SHA-512"
    username: str | None = None
    password: SecretStr | None = None

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError("username and password go together")
        if self.username is None and self.mechanism != "SCRAM-SHA-512":
            raise ValueError("mechanism needs a username and a password")
        if (self.key_file or self.key_password) and not self.cert_file:
            raise ValueError("key_file and key_password need cert_file")
        if self.tls is False and (self.ca_file or self.cert_file):
            raise ValueError("ca_file and cert_file need tls, which is set to false")
        return self

    def client_options(self) -> dict[str, Any]:
        """Keyword arguments for any aiokafka client. They hold the password: don't log them."""
        options: dict[str, Any] = {"security_protocol": "PLAINTEXT"}
        if tls := self.tls or self.ca_file or self.cert_file:
            options = {"security_protocol": "SSL", "ssl_context": self._tls_context()}
        if self.password is not None:
            options |= {
                "security_protocol": "SASL_SSL" if tls else "SASL_PLAINTEXT",
                "sasl_mechanism": self.mechanism,
                "sasl_plain_username": self.username,
                "sasl_plain_password": self.password.get_secret_value(),
            }
        return options

    def _tls_context(self) -> ssl.SSLContext:
        return tls_context(
            self.ca_file,
            self.cert_file,
            self.key_file,
            self.key_password.get_secret_value() if self.key_password else "",
            names=("kafka.ca_file", "kafka.cert_file"),
            key_advice="set key_password if the key has one",
        )


def tls_context(
    ca_file: Path | None,
    cert_file: Path | None,
    key_file: Path | None,
    key_password: str = "",
    *,
    names: tuple[str, str],
    key_advice: str,
) -> ssl.SSLContext:
    """A client's context. `names` are the user's flags or settings for the first two files."""
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise InputError(
            f"{names[0]}: can't load {ca_file} ({error.strerror}). Name a PEM file of certificates."
        ) from None
    if cert_file:
        try:
            # With None for a password, OpenSSL would prompt on the terminal and hang a service.
            context.load_cert_chain(cert_file, key_file, key_password)
        except OSError as error:
            raise InputError(
                f"{names[1]}: can't load {cert_file} and its key ({error.strerror}). "
                f"Name PEM files that belong together, and {key_advice}."
            ) from None
    return context


def addresses(broker: str) -> list[str]:
    """Each host:port of a list with commas. Kafka's clients take a missing port as 9092."""
    parts = [part.strip() for part in broker.split(",")]
    for part in parts:
        if not (found := _ADDRESS.fullmatch(part)) or int(found["port"] or 0) > 65535:
            raise InputError("The broker must be host:port, or several of those with commas.")
    return parts

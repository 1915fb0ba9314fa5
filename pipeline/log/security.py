"""How a client proves itself to Kafka, and checks the broker in turn."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, SecretStr, model_validator

from pipeline.events.errors import InputError

if TYPE_CHECKING:
    import ssl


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
    def _consistent(self) -> Self:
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
            options = {"security_protocol": "SSL", "ssl_context": self._ssl_context()}
        if self.password is not None:
            options |= {
                "security_protocol": "SASL_SSL" if tls else "SASL_PLAINTEXT",
                "sasl_mechanism": self.mechanism,
                "sasl_plain_username": self.username,
                "sasl_plain_password": self.password.get_secret_value(),
            }
        return options

    def _ssl_context(self) -> "ssl.SSLContext":
        import ssl

        try:
            context = ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            raise InputError(
                f"kafka.ca_file: can't load {self.ca_file} ({error.strerror}). "
                "Name a PEM file of certificates."
            ) from None
        if self.cert_file:
            # With no password at all, OpenSSL would prompt on the terminal and hang a service.
            password = self.key_password.get_secret_value() if self.key_password else ""
            try:
                context.load_cert_chain(self.cert_file, self.key_file, password)
            except OSError as error:
                raise InputError(
                    f"kafka.cert_file: can't load {self.cert_file} and its key ({error.strerror}). "
                    "Name PEM files that belong together, and set key_password if the key has one."
                ) from None
        return context

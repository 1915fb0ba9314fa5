"""A webhook's settings. Its address comes from nowhere else."""

import base64
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, SecretStr, field_validator

from pipeline.events.names import Name, matches

WEBHOOKS = 32
_SECRET_BYTES = 24


class Webhook(BaseModel):
    """It gets the alerts that match `rules` and `tracks`; left empty, each matches all.

    An address often holds a credential, so it is kept as a secret too.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    url: SecretStr
    secret: SecretStr
    rules: tuple[Name, ...] = ()
    tracks: tuple[Name, ...] = ()

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: SecretStr) -> SecretStr:
        try:
            parts = urlsplit(url.get_secret_value())
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable or parts.username:
            raise ValueError("give an http or https address, with no user name in it")
        return url

    @field_validator("secret")
    @classmethod
    def _check_secret(cls, secret: SecretStr) -> SecretStr:
        text = secret.get_secret_value().removeprefix("whsec_").rstrip("=")
        try:
            size = len(base64.b64decode(text + "=" * (-len(text) % 4), validate=True))
        except ValueError:
            size = 0
        if size < _SECRET_BYTES:
            raise ValueError(
                f"give whsec_ and {_SECRET_BYTES} bytes or more in base64, as from: "
                "echo whsec_$(openssl rand -base64 32)"
            )
        return secret

    def covers(self, rule: str) -> bool:
        return not self.rules or matches(rule, self.rules)

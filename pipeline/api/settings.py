"""Settings: arguments and flags win over TRACKSEAL_* variables, which win over trackseal.toml."""

import os
import tomllib
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError, field_validator
from pydantic_settings import (
    BaseSettings,
    InitSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from pipeline.events import limits
from pipeline.events.errors import InputError, explain
from pipeline.events.names import Name, encodable
from pipeline.events.policy import Policy, PolicyRules
from pipeline.events.text import read_text
from pipeline.events.times import Days, Seconds
from pipeline.events.webhooks import WEBHOOKS, Webhook
from pipeline.ingest.privacy import Privacy
from pipeline.keys.keyring import Keyring
from pipeline.log.connection import BrokerSecurity, addresses
from pipeline.memory.profiles import Profile
from pipeline.tracks.frames import FrameRules

FILE_NAME = "trackseal.toml"
DEFAULT_STORE = Path(".trackseal")
_FILE_BYTES = 4 * 2**20


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="TRACKSEAL_",
        env_nested_delimiter="__",
        env_ignore_empty=True,
        frozen=True,
        allow_inf_nan=False,
    )

    store: Path = DEFAULT_STORE
    broker: str | None = None
    namespace: str = Field(default="trackseal", pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$")
    key: Path | None = None
    partitions: int | None = Field(default=None, ge=1, le=limits.PARTITIONS)
    replicas: int | None = Field(default=None, ge=1, le=32)
    epoch_s: Seconds = Field(default=limits.EPOCH_AGE_S, gt=0, le=86_400)
    retention_days: Days | None = Field(default=None, ge=0, le=36_500)
    track_retention_days: Days | None = Field(default=None, ge=0, le=36_500)
    raw_retention_days: Days | None = Field(default=None, ge=0, le=36_500)
    semantic: bool = True
    embedding_model: str = "Xenova/all-MiniLM-L6-v2"
    policy: Policy = Field(default_factory=Policy)
    tracks: dict[str, Policy] = Field(default_factory=dict)
    frames: FrameRules = Field(default_factory=FrameRules)
    kafka: BrokerSecurity = Field(default_factory=BrokerSecurity)
    privacy: Privacy = Field(default_factory=Privacy)
    robots: dict[str, Profile] = Field(default_factory=dict)
    webhooks: dict[Name, Webhook] = Field(default_factory=dict, max_length=WEBHOOKS)

    @field_validator("broker")
    @classmethod
    def _addresses(cls, broker: str | None) -> str | None:
        if broker:
            try:
                addresses(broker)
            except InputError:
                raise ValueError("give host:port, or several with commas between") from None
        return broker or None

    @field_validator("store", "key")
    @classmethod
    def _absolute(cls, path: Path | None) -> Path | None:
        return path and path.expanduser().absolute()

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        store = init_settings().get("store") or os.environ.get("TRACKSEAL_STORE") or DEFAULT_STORE
        from_file = InitSettingsSource(settings_cls, _read_file(Path(store).expanduser()))
        return init_settings, env_settings, from_file

    @property
    def raw_retention_s(self) -> float:
        """On Kafka, other consumers may read `observations`, so it keeps a day by default."""
        days = bool(self.broker) if self.raw_retention_days is None else self.raw_retention_days
        return days * 86_400.0

    def store_name(self, *, in_full: bool) -> str:
        """Tells this store from others, for people."""
        if self.broker:
            return f"{self.namespace} on Kafka" + (f" at {self.broker}" if in_full else "")
        usual = self.namespace == type(self).model_fields["namespace"].default
        folder = str(self.store) if in_full else self.store.name
        # A path may hold bytes that are not text.
        folder = encodable(folder)
        return folder if usual else f"{folder}, namespace {self.namespace}"

    def keyring(self) -> Keyring:
        return Keyring(self.store, self.namespace, self.key)

    def require_semantic(self) -> None:
        if not self.semantic:
            raise InputError(
                "Phases, captions and search are off. Set `semantic = true` to use them."
            )

    def policy_rules(self, flags: Policy | None = None) -> PolicyRules:
        return PolicyRules(self.policy, self.tracks, flags or Policy())


def load_settings(**given: Any) -> Settings:
    """The settings, where a `given` value of None is left to the environment and the file."""
    try:
        return Settings(**{name: value for name, value in given.items() if value is not None})
    except (ValidationError, SettingsError) as error:
        fault = explain(error) if isinstance(error, ValidationError) else str(error)
        raise InputError(
            f"A setting can't be used: {fault}. Check the flags, the TRACKSEAL_ variables "
            f"and {FILE_NAME}."
        ) from None


def _read_file(store: Path) -> dict[str, Any]:
    """The first trackseal.toml in the working folder or the store."""
    for path in (Path(FILE_NAME), store / FILE_NAME):
        try:
            if not path.is_file():
                continue
            with path.open("rb") as file:
                return tomllib.loads(read_text(file, path, _FILE_BYTES, "Is it the right file?"))
        except (OSError, ValueError, RecursionError) as error:
            raise InputError(f"{path} can't be read as TOML in UTF-8: {error}.") from None
    return {}

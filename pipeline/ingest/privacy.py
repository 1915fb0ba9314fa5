"""The privacy settings: which ids become pseudonyms, and where positions are never kept."""

import hmac
import re
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, SecretStr, model_validator

from pipeline.events.errors import InputError
from pipeline.events.names import Name
from pipeline.events.rejects import Reject

_KEY_BYTES = 16
_PSEUDONYM_DIGITS = 24
_PREFIX_CHARS = 56
_ANONYMOUS_SOURCES = frozenset({"", "http", "kafka", "mqtt", "python", "ruview"})


class PrivacyZone(BaseModel):
    """A box (x0, y0, x1, y1) or a polygon, edges included. With no `frame` it holds in all."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    frame: Name | None = None
    box: tuple[float, float, float, float] | None = None
    polygon: tuple[tuple[float, float], ...] | None = Field(None, min_length=3, max_length=10_000)

    @model_validator(mode="after")
    def _has_one_shape(self) -> Self:
        if (self.box is None) == (self.polygon is None):
            raise ValueError("give either box or polygon")
        if any(len(set(axis)) == 1 for axis in zip(*self.corners, strict=True)):
            raise ValueError("the zone has no area; a box is x0, y0, x1, y1")
        return self

    @property
    def corners(self) -> tuple[tuple[float, float], ...]:
        if self.box is None:
            return self.polygon or ()
        x0, y0, x1, y1 = self.box
        return (x0, y0), (x1, y0), (x1, y1), (x0, y1)


class Privacy(BaseModel):
    """With a key, tracks that match `pseudonyms` (by default all) are stored under a keyed hash."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    key: SecretStr | None = None
    key_file: Path | None = None
    pseudonyms: tuple[Name, ...] = ("*",)
    zones: tuple[PrivacyZone, ...] = Field((), max_length=1000)

    @model_validator(mode="after")
    def _has_one_key(self) -> Self:
        if self.key is not None and self.key_file is not None:
            raise ValueError("give key or key_file, not both")
        if "pseudonyms" in self.model_fields_set and self.pseudonyms and not self.renames:
            raise ValueError("pseudonyms need a key or a key_file")
        return self

    @property
    def renames(self) -> bool:
        return self.key is not None or self.key_file is not None

    def check_key(self) -> None:
        """Raise now, and not at the first write, if the key can't be used."""
        if self.renames:
            self._digest("")

    def stored_name(self, track: str) -> str:
        """The name that the log knows `track` by.

        A pseudonym keeps its pattern's fixed start, such as `people/`, so that patterns for tokens
        and queries still match it.
        """
        if self.renames:
            for pattern in self.pseudonyms:
                if fnmatchcase(track, pattern):
                    start, *wild = re.split(r"[*?\[]", pattern, maxsplit=1)
                    return (start[:_PREFIX_CHARS] if wild else "") + self._digest(track)
        return track

    def redact(self, reject: Reject) -> Reject:
        """The reject as the log may keep it. Any of its free text could quote an id or a place."""
        if not (self.renames or self.zones):
            return reject
        # A file is often named after its track.
        named = self.renames and reject.source not in _ANONYMOUS_SOURCES
        return Reject(
            reason=reject.reason,
            message="The privacy settings withhold the details.",
            source=self._digest(reject.source) if named else reject.source,
            line=reject.line,
            track=reject.track and self.stored_name(reject.track),
            capture=reject.capture,
        )

    def _digest(self, name: str) -> str:
        text = b"trackseal pseudonym 1\0" + name.encode(errors="surrogatepass")
        return hmac.digest(self._secret, text, "sha256").hex()[:_PSEUDONYM_DIGITS]

    @cached_property
    def _secret(self) -> bytes:
        secret = self.key.get_secret_value().encode() if self.key else b""
        if self.key_file is not None:
            try:
                with self.key_file.expanduser().open("rb") as file:
                    secret = file.read(4096)
            except OSError as error:
                raise InputError(
                    f"Can't read privacy.key_file {self.key_file}: {error.strerror}."
                ) from None
        if len(secret := secret.strip()) < _KEY_BYTES:
            raise InputError(
                f"The privacy key must have {_KEY_BYTES} bytes or more, or ids could be guessed. "
                "Make one with: openssl rand -hex 32"
            )
        return secret

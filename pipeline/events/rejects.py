"""What a reader, bridge or agent couldn't use, as kept on the `rejects` topic."""

from collections.abc import Iterator, Sequence
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from pipeline.events import limits, wire
from pipeline.events.errors import FormatError, explain

_PER_RECORD = 200


def _capped(text: object) -> object:
    if isinstance(text, str):
        return text[: limits.REJECT_TEXT_CHARS].encode(errors="backslashreplace").decode()
    return text


_Text = Annotated[str, BeforeValidator(_capped)]


class Reject(BaseModel):
    """One unusable row or record.

    `reason` is one word from a small set, since metrics count by it. `source` is a file, bridge or
    topic, and `line` the line, row or offset there. `text` is the start of what was refused.
    """

    model_config = ConfigDict(frozen=True)

    reason: str = Field(pattern=r"^[a-z_]{1,32}$")
    message: _Text
    source: _Text = ""
    line: int | None = Field(default=None, ge=0, lt=2**63)
    track: _Text | None = None
    text: _Text = ""
    capture: str | None = Field(default=None, max_length=64)


def encode_rejects(rejects: Sequence[Reject]) -> Iterator[bytes]:
    for start in range(0, len(rejects), _PER_RECORD):
        items = [r.model_dump(exclude_defaults=True) for r in rejects[start : start + _PER_RECORD]]
        yield wire.pack("rejects", {"rejects": items}, DECODERS)


def decode_rejects(data: bytes) -> list[Reject]:
    return wire.unpack(data, DECODERS)


def _rejects_v1(fields: dict[str, object]) -> list[Reject]:
    if not isinstance(items := fields.get("rejects"), list):
        raise FormatError("The record holds no list of rejects.")
    try:
        return [Reject.model_validate(item) for item in items]
    except ValidationError as error:
        raise FormatError(f"A reject is malformed: {explain(error)}.") from None


DECODERS: dict[str, wire.Decoders[list[Reject]]] = {"rejects": {1: _rejects_v1}}

"""Format versions, and the msgpack map that is the outer form of every unsigned record.

Each kind of record has a table of decoders by version. A table only grows: writing uses its
highest version, and reading uses the version that the record states.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import msgpack
from pydantic import ValidationError

from pipeline.events import limits
from pipeline.events.errors import FormatError, LaterVersionError, explain

_T = TypeVar("_T")
Decoders = dict[int, Callable[..., _T]]
# The router and the merger sign their refusals, so this wording must not change.
_UPGRADE = "The {} has format version {}, and this release reads {}. Upgrade Trackseal."


class Damaged(bytes):
    """A record that fails its checksum, as the log found it. No decoder accepts it."""

    # The CRC-32 that it should have, where the log keeps one for each record.
    checksum: int | None = None


def decoder_for(name: str, version: int, decoders: Decoders[_T]) -> Callable[..., _T]:
    if version not in decoders:
        error = LaterVersionError if version > max(decoders) else FormatError
        raise error(_UPGRADE.format(name, version, max(decoders)))
    return decoders[version]


def pack(
    kind: str,
    fields: Mapping[str, object],
    kinds: Mapping[str, Decoders[Any]],
    version: int | None = None,
) -> bytes:
    """A kind that is written in the lowest version that fits gives that `version`."""
    packed: bytes = msgpack.packb({"v": version or max(kinds[kind]), "kind": kind, **fields})
    return packed


def unpack(data: bytes, kinds: Mapping[str, Decoders[_T]], *context: object) -> _T:
    """Call the decoder for the record's kind and version, with its other fields and `context`."""
    fields = unpack_value(data)
    if not isinstance(fields, dict) or type(fields.get("v")) is not int:
        raise FormatError("The record is not a msgpack map with a format version 'v'.")
    version, kind = fields.pop("v"), fields.pop("kind", None)
    if type(kind) is str and kind in kinds:
        return decoder_for("record", version, kinds[kind])(fields, *context)
    if version not in (known := set[int]().union(*kinds.values())):
        raise FormatError(_UPGRADE.format("record", version, max(known)))
    raise FormatError(f"The record's kind is not {' or '.join(kinds)}.")


def unpack_model(data: bytes, kinds: Mapping[str, Decoders[_T]], what: str = "") -> _T:
    """As `unpack`, for pydantic models. An error calls the record `what`, or by its class."""
    try:
        return unpack(data, kinds)
    except ValidationError as error:
        what = what or error.title.lower()
        raise FormatError(f"The {what} is malformed: {explain(error)}.") from None


def is_later(data: bytes, newest: Mapping[str, int]) -> bool:
    """Whether a later release wrote the record. `newest` holds our version of each kind."""
    if data[1:4] == b"\xa1v\x01":  # version 1, as our own writers spell it
        return False
    try:
        fields = unpack_value(data)
        return bool(fields["v"] > newest.get(fields.get("kind"), max(newest.values())))
    except (FormatError, KeyError, TypeError):
        return False


def unpack_value(data: bytes) -> Any:
    if isinstance(data, Damaged):
        raise FormatError("The record is damaged: it fails its checksum.")
    if len(data) > limits.RECORD_BYTES:
        raise FormatError(f"The record has {len(data)} bytes; the limit is {limits.RECORD_BYTES}.")
    try:
        return msgpack.unpackb(data, max_array_len=limits.RECORD_ROWS, max_map_len=4096)
    except (ValueError, TypeError, OverflowError, msgpack.UnpackException):
        raise FormatError("The record is not valid msgpack.") from None

"""The watcher's records: the `alerts` topic, its snapshots in `watched`, and `deliveries`."""

from typing import Annotated, Any, TypeVar, cast

from pydantic import BaseModel, ConfigDict, Field

from pipeline.events import wire
from pipeline.events.limits import Count, Stamp
from pipeline.events.names import Name

_Id = Annotated[str, Field(pattern="^[0-9a-f]{32}$")]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Start(_Record):
    """An alert begins. The rows that show it have these offsets of `observations` and times."""

    id: _Id
    rule: Name
    track: Name
    frame: Name | None
    t_ns: Stamp
    x: float | None
    y: float | None
    value: bool | float | str | None
    partition: Count
    first_offset: Count
    last_offset: Count
    from_ns: Stamp
    to_ns: Stamp


class End(_Record):
    """It names no track and no place, so erasing the start erases all."""

    id: _Id
    t_ns: Stamp


class Withdrawal(_Record):
    """Tells views that these alerts were taken out of the log."""

    ids: tuple[_Id, ...]


class Snapshot(_Record):
    """What the watcher of a partition knows just before `offset`.

    `rules` is the end of the edits that it has applied, and `appended_ms` the last record's.
    """

    offset: Count
    rules: Count
    appended_ms: Count
    tracks: bytes


class Delivery(_Record):
    """A webhook has had all below `offset` of `alerts`. `failure` says why it gets no further."""

    offset: Count
    failure: str | None = None
    failing_since_ns: Stamp | None = None


class Deliveries(_Record):
    webhooks: dict[str, Delivery]


AlertRecord = Start | End | Withdrawal
_Kind = TypeVar("_Kind", bound=_Record)
DECODERS: dict[str, wire.Decoders[Any]] = {
    "start": {1: Start.model_validate},
    "end": {1: End.model_validate},
    "withdrawal": {1: Withdrawal.model_validate},
    "snapshot": {1: Snapshot.model_validate},
    "deliveries": {1: Deliveries.model_validate},
}


def encode(record: _Record) -> bytes:
    return wire.pack(type(record).__name__.lower(), record.model_dump(), DECODERS)


def decode(data: bytes, *kinds: type[_Kind]) -> _Kind:
    names = (kind.__name__.lower() for kind in kinds)
    found: _Kind = wire.unpack_model(data, {name: DECODERS[name] for name in names})
    return found


def decode_alert(data: bytes) -> AlertRecord:
    return cast(AlertRecord, decode(data, Start, End, Withdrawal))

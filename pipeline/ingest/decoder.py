"""Messages in, a batch and its rejects out. Bridges, the HTTP route and replay share these."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import repeat
from operator import contains
from typing import Any, Literal, NamedTuple

import numpy as np

from pipeline.events import limits
from pipeline.events.errors import InputError, LimitError
from pipeline.events.rejects import Reject
from pipeline.events.rows import Batch, Rows
from pipeline.events.state import StateReport, Value, as_state
from pipeline.ingest import payloads
from pipeline.ingest.fields import FIELDS, Columns, FieldMapping, Message, step_into
from pipeline.ingest.keep import kept_values

__all__ = ["BodyFormat", "Decoded", "Decoder", "MappedDecoder", "Message", "decode_body"]

BodyFormat = Literal["json", "jsonl", "msgpack"]


class Decoded(NamedTuple):
    batch: Batch
    rejects: list[Reject]


class Decoder(ABC):
    """`feed` any number of messages, then `take` what they held. Bad input only makes rejects.

    `gap_s` is the gap limit that suits the source, if it has one. `warnings` are for the user, and
    name no track. With `whole_state`, each report has all of its track's fields.

    A stored capture is known by a hash of its rows, so `replay` must still be able to read a file
    as version 1 of its decoder did: `as_v1` asks for that; `differs_from_v1` says if it matters.
    """

    gap_s: float | None = None
    whole_state = False
    as_v1 = False
    differs_from_v1 = False

    def __init__(self, source: str, mapping: FieldMapping) -> None:
        self.warnings: list[str] = []
        self._source = source
        self._mapping = mapping
        self._objects: list[dict[Any, Any]] = []
        self._messages: list[Message] = []
        self._rejects: list[Reject] = []
        self._reports: list[StateReport] = []

    def __len__(self) -> int:
        """How many rows and rejects, or else reports, wait to be taken."""
        return max(len(self._objects) + len(self._rejects), len(self._reports))

    def feed(self, message: Message) -> None:
        try:
            self._read(message)
        except InputError as error:
            reason = "limit" if isinstance(error, LimitError) else "syntax"
            self._reject(message, reason, str(error))

    def feed_all(self, messages: Sequence[Message]) -> None:
        for message in messages:
            self.feed(message)

    def take(self) -> Decoded:
        objects, messages = self._objects, self._messages
        self._objects, self._messages = [], []
        batch = Batch(Rows.concat([]), np.empty(0, np.int32), (), np.empty(0, np.int64))
        if objects:
            columns = Columns(objects, messages, self._mapping)
            lines = np.array([message.line or 0 for message in messages], np.int64)
            states = self._states(objects)
            unplaced = set(columns.unplaced(states) if states else ())
            batch = replace(columns.batch(list(unplaced)), line=lines)
            faults = columns.faults
            for row in sorted(faults.keys() | states.keys()):
                track, message = batch.tracks[batch.track[row]], messages[row]
                if row in faults:
                    self._reject(message, *faults[row], track)
                elif values := self._usable(message, track, states[row]):
                    t_ns, alone = int(batch.rows.t_ns[row]), row in unplaced
                    self._reports.append(StateReport(track, t_ns, values, message.line, alone))
            if faults or unplaced:
                batch = batch.take(np.delete(np.arange(len(batch)), [*faults, *unplaced]))
        batch, self._reports = replace(batch, reports=self._reports), []
        rejects, self._rejects = self._rejects, []
        return Decoded(batch, sorted(rejects, key=lambda reject: reject.line or 0))

    @abstractmethod
    def _read(self, message: Message) -> None:
        """Call `_add` for each row of the message."""

    def _add(self, message: Message, fields: dict[Any, Any]) -> None:
        self._objects.append(fields)
        self._messages.append(message)

    def _states(self, objects: list[dict[Any, Any]]) -> dict[int, dict[Any, Any]]:
        """The state that came with each row that has any."""
        return {}

    def _usable(self, message: Message, track: str, given: dict[Any, Any]) -> dict[str, Value]:
        """A field that can't be used costs neither the other fields nor the position."""
        values, fault = as_state(given)
        if fault:
            self._reject(message, "state", fault, track)
        return values

    def _warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)

    def _reject(self, message: Message, reason: str, why: str, track: str = "") -> None:
        self._rejects.append(
            Reject(
                reason=reason,
                message=why,
                source=self._source,
                line=message.line,
                track=track or None,
                text=self._quote(message),
            )
        )

    def _quote(self, message: Message) -> str:
        # Quoting a whole batch for each of its bad rows would multiply it.
        size = limits.REJECT_TEXT_CHARS if len(message.payload) < 4096 else 200
        return f"{message.topic} {message.payload[:size].decode(errors='backslashreplace')}".strip()


class MappedDecoder(Decoder):
    """JSON or msgpack: one observation, an array of them, or an object with `observations`."""

    def __init__(self, source: str = "", mapping: FieldMapping | None = None) -> None:
        super().__init__(source, mapping or FieldMapping())
        self._json = payloads.JsonParser(*self._mapping.time_keys)
        self._inner = self._mapping.path("observations").split(".")

    def feed_all(self, messages: Sequence[Message]) -> None:
        """Messages of one JSON observation each, as most are, are parsed together."""
        values = self._json.parse_objects([message.payload for message in messages])
        if values and not any(map(contains, values, repeat(self._inner[0]))):
            self._objects += values
            self._messages += messages
        else:
            super().feed_all(messages)

    def _read(self, message: Message) -> None:
        if not (payload := message.payload):
            return  # A tombstone on Kafka, or the clearing of a retained message on MQTT.
        payload = payloads.without_schema_id(payload)
        value = self._parse(payload, payloads.is_msgpack(payload))
        if type(value) is dict and self._inner[0] not in value:
            self._add(message, value)
        else:
            for item in self._items(value):
                self._add_item(message, item)

    def _states(self, objects: list[dict[Any, Any]]) -> dict[int, dict[Any, Any]]:
        if not (keep := self._mapping.keep):
            return {}
        found = ((row, kept_values(fields, keep)) for row, fields in enumerate(objects))
        return {row: values for row, values in found if values}

    def _parse(self, payload: bytes, packed: bool) -> Any:
        return payloads.parse_msgpack(payload) if packed else self._json.parse(payload)

    def _items(self, value: Any) -> list[Any]:
        items = reduce(step_into, self._inner, value) if type(value) is dict else value
        if type(items) is not list:
            if type(value) is dict:
                return [value]
            raise InputError("The message must be an object, or an array of objects.")
        payloads.check_rows(len(items))
        if type(value) is dict and len(value) > 1:
            # What the rows share, such as their time, may stand beside them.
            roots = {self._mapping.path(name).split(".")[0] for name in FIELDS}
            roots.update(self._mapping.paths.values(), self._mapping.keep.values())
            roots.update(path.split(".")[0] for path in self._mapping.keep.values())
            shared = {key: value[key] for key in roots & value.keys()}
            return [shared | item if type(item) is dict else item for item in items]
        return items

    def _add_item(self, message: Message, item: Any) -> None:
        if type(item) is dict:
            self._add(message, item)
        else:
            self._reject(message, "syntax", "An observation must be an object.")


class _BodyDecoder(MappedDecoder):
    """Observations in our own form, which may have a `state` object."""

    def _states(self, objects: list[dict[Any, Any]]) -> dict[int, dict[Any, Any]]:
        given = enumerate(map(dict.get, objects, repeat("state")))
        return {row: state for row, state in given if state and type(state) is dict}

    def read_body(self, body: bytes, packed: bool) -> None:
        """Like `feed`, but number the rows from 1, and raise if the whole can't be read."""
        for row, item in enumerate(self._items(self._parse(body, packed)), 1):
            self._add_item(Message(b"", "", row), item)


def decode_body(body: bytes, form: BodyFormat, source: str = "http") -> Decoded:
    """A request's observations. A reject's `line` is its row, or its line in JSON Lines.

    Raises LimitError past a limit, and InputError if the body as a whole can't be read.
    """
    decoder = _BodyDecoder(source)
    if form != "jsonl":
        decoder.read_body(body, packed=form == "msgpack")
        return decoder.take()
    payloads.check_size(body)
    payloads.check_rows(body.count(b"\n"))
    payloads.check_containers(body.count(b"{") + body.count(b"["))
    for line, text in enumerate(body.split(b"\n"), 1):
        decoder.feed(Message(text.strip(), "", line))
        payloads.check_rows(len(decoder))
    decoded = decoder.take()
    for reject in decoded.rejects:
        if reject.reason == "limit":
            raise LimitError(f"Line {reject.line}: {reject.message}")
    return decoded

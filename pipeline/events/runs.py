"""The records of the `runs` topic: which notes a cell's run read, and how it says it ended.

They are unsigned and publish nothing. `after` is the number of the latest decision when one was
written, which orders it among the cell's verdicts with no clock.
"""

from typing import ClassVar, Literal

from pydantic import Field, ValidationError

from pipeline.events import wire
from pipeline.events.drafts import Message, Tag
from pipeline.events.errors import FormatError
from pipeline.events.limits import Count

NOTES_PER_RECORD = 1000
Source = Literal["planner", "runner"]


class _OfCell(Message):
    robot: Tag
    cell: Tag
    after: Count
    source: Source


class Reads(_OfCell):
    """`notes` maps each path to the revision that was read."""

    kind: ClassVar[str] = "reads"

    notes: dict[str, Count] = Field(max_length=NOTES_PER_RECORD)


class Outcome(_OfCell):
    """A planner's outcome replaces its earlier one of the same `number`."""

    kind: ClassVar[str] = "outcome"

    solved: bool
    number: Count = 0


DECODERS: dict[str, wire.Decoders[Reads | Outcome]] = {
    Reads.kind: {**Reads.decoders()},
    Outcome.kind: {**Outcome.decoders()},
}


def decode_run_record(data: bytes) -> Reads | Outcome | None:
    """None for a record that can't be used. Anyone may have written it."""
    try:
        return wire.unpack(data, DECODERS)
    except (FormatError, ValidationError):
        return None

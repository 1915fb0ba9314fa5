"""A planner's draft, and the router's signed record of it."""

import hashlib
import re
from typing import Annotated, ClassVar, Literal, Self

import msgpack
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from pipeline.events import wire
from pipeline.events.errors import FormatError, InputError
from pipeline.events.limits import Count, Stamp
from pipeline.events.names import Name
from pipeline.events.topics import Topic

NOTE_BYTES = 256 * 2**10
FILE_BYTES = 2 * 2**20
CITATIONS = 64

Layer = Literal["global", "task-family", "task-specific"]
State = Literal[
    "pending", "superseded", "refused",
    "published", "credited", "unchanged", "replaced", "contradicted", "rejected",
]  # fmt: skip
INBOXES: dict[Layer, Topic] = {
    "global": Topic.INBOX_GLOBAL,
    "task-family": Topic.INBOX_TASK_FAMILY,
    "task-specific": Topic.INBOX_TASK_SPECIFIC,
}

_TAG = re.compile(r"\w[\w.+@=-]*")
_TAG_BYTES = 100
_TAG_RULE = (
    f"must be 1 to {_TAG_BYTES} bytes of letters, digits and _ . + @ = -, "
    "starting with a letter, a digit or _"
)


def is_tag(text: str) -> bool:
    """Whether `text` can name a robot or a cell. Both become file names."""
    return _TAG.fullmatch(text) is not None and len(text.encode()) <= _TAG_BYTES


def checked_tag(text: str, what: str) -> str:
    if not is_tag(text):
        raise InputError(f"The {what} {text[:60]!r} can't be used: it {_TAG_RULE}.")
    return text


def _tag(text: str) -> str:
    if not is_tag(text):
        raise ValueError(_TAG_RULE)
    return text


Tag = Annotated[str, AfterValidator(_tag)]


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Message(Part):
    """A model that travels as a versioned msgpack map, with its fields in declared order."""

    kind: ClassVar[str]

    @classmethod
    def decoders(cls) -> wire.Decoders[Self]:
        """A kind that gains a version overrides this, and keeps the earlier entries."""
        return {1: cls.model_validate}

    def encode(self) -> bytes:
        return wire.pack(self.kind, self.model_dump(), {self.kind: self.decoders()})

    @classmethod
    def decode(cls, data: bytes) -> Self:
        try:
            return wire.unpack(data, {cls.kind: cls.decoders()})
        except ValidationError as error:
            # Refusals are signed, so their wording can't be a library's.
            field = min(str(fault["loc"][0]) if fault["loc"] else "" for fault in error.errors())
            raise FormatError(
                f"The {cls.kind}'s field {field[:60]!r} is missing, unknown or of the wrong form."
            ) from None


class Citation(Part):
    """A stretch of a track that a draft offers as evidence."""

    track: Name
    from_ns: Stamp
    to_ns: Stamp


class Draft(Message):
    """A note in Markdown, or a cell's audit and recipe. Anyone may have written it."""

    kind: ClassVar[str] = "draft"

    robot: Tag
    cell: Tag
    name: Name
    note: str | None = None
    audit: str | None = None
    recipe: str | None = None
    attempt: Count | None = None
    model: str = Field(default="", max_length=200)
    tracks: tuple[Citation, ...] = Field(default=(), max_length=CITATIONS)

    @property
    def id(self) -> str:
        """The same draft sent twice has one id."""
        cited = [[each.track, each.from_ns, each.to_ns] for each in self.tracks]
        fields = [self.robot, self.cell, self.name, self.note, self.audit, self.recipe]
        return hashlib.sha256(msgpack.packb([*fields, self.attempt, self.model, cited])).hexdigest()


class Routed(Message):
    """The router's result for one offset of `drafts`. A refused draft travels without its content.

    `before` is the last offset that had been sent to each inbox topic, so a write that was lost
    in a crash shows in the other two.
    """

    kind: ClassVar[str] = "routed"

    namespace: str
    offset: Count
    before: tuple[int, int, int]
    id: str = ""
    draft: Draft | None = None
    refusal: str | None = None


INBOX_DECODERS: wire.Decoders[Routed] = {1: Routed.decode}

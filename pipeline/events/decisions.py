"""The signed records of the `decisions` and `memory` topics."""

from functools import partial
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, ValidationInfo, field_validator

from pipeline.events import wire
from pipeline.events.drafts import Draft, Message, Part, Tag
from pipeline.events.limits import Count, Stamp
from pipeline.events.names import Name

DECISION_BYTES = 7 * 2**20
DECISION_ITEMS = 2000
REASON_CHARS = 2000
_VERSION_1 = {"version": 1}

Action = Literal["approve", "edit", "reject", "agrees", "replaces", "contradicts"]
Effect = Literal[
    "published", "credited", "unchanged", "replaced", "contradicted", "rejected", "held"
]
PathRules = Literal[1, 2]
Refusal = Literal["untrusted", "malformed", "repeated", "stale", "invalid"]


class Item(Part):
    """What to do with one draft. `text` is an operator's wording of its note.

    `again` takes up a draft that was decided before, as when it reappears in a folder's inbox.
    """

    action: Action
    draft: Draft
    text: str | None = None
    again: bool = False


class Write(Part):
    """A file to import or, with no content, to retract."""

    path: str
    content: bytes | None


class Verdict(Part):
    """Whether one run of a cell was solved. `draft` is the id of its audit and recipe, or empty.

    Version 1 has no `draft`: such a verdict is for any run, until the cell gets another. A `claim`
    is an environment's verdict where only an operator's counts: it is shown, and publishes nothing.
    """

    cell: Tag
    solved: bool
    source: Literal["operator", "environment", "claim"]
    draft: str | None = Field(default=None, max_length=64)

    @field_validator("draft")
    @classmethod
    def _since_version_2(cls, draft: str | None, info: ValidationInfo) -> str | None:
        if info.context == _VERSION_1:
            raise ValueError("version 1 has no such field")
        return draft


class RunVerdict(Part):
    """The verdict that a run is left with, if any."""

    cell: Tag
    draft: str = Field(max_length=64)
    solved: bool | None


class Undo(Part):
    """Takes back decision `number`. Its `drafts` wait again, and `verdicts` replace its own."""

    number: Count
    drafts: tuple[str, ...] = Field(max_length=DECISION_ITEMS)
    verdicts: tuple[RunVerdict, ...] = Field(max_length=DECISION_ITEMS)


class _WithVerdicts(Message):
    """Written in the lowest version that can hold it, since folding stored decisions again must
    give the same bytes. Version 2 adds a verdict's `draft`, and `added` has each later field."""

    added: ClassVar[dict[str, int]]

    @classmethod
    def decoders(cls) -> wire.Decoders[Self]:
        return {
            version: partial(cls.model_validate, context={"version": version})
            for version in (1, 2, *cls.added.values())
        }

    @field_validator("path_rules", "undo", "unjudged", check_fields=False)
    @classmethod
    def _since_its_version(cls, value: object, info: ValidationInfo) -> object:
        if info.context and info.context["version"] < cls.added[info.field_name or ""]:
            raise ValueError("this version has no such field")
        return value

    def encode(self) -> bytes:
        version, fields = self._lowest_version()
        return wire.pack(self.kind, fields, {self.kind: {version: self.decoders()[version]}})

    def _lowest_version(self) -> tuple[int, dict[str, Any]]:
        fields = self.model_dump()
        for name, version in reversed(self.added.items()):
            if fields[name] != type(self).model_fields[name].default:
                return version, fields
            del fields[name]
        if any(verdict["draft"] is not None for verdict in fields["verdicts"]):
            return 2, fields
        for verdict in fields["verdicts"]:
            del verdict["draft"]
        return 1, fields


class Decision(_WithVerdicts):
    """Applied whole or not at all: writes, then verdicts, then items, each in order.

    `seen` holds the revision of every file, and of every `verdict/<cell>`, that it rests on.
    `path_rules` says by which rules its paths and ids are judged. With `undo`, the writes put
    back what that decision changed. `unjudged` has the runs, by draft id, for which a verdict that
    names no run doesn't count.
    """

    kind: ClassVar[str] = "decision"
    added: ClassVar[dict[str, int]] = {"path_rules": 3, "undo": 4, "unjudged": 5}

    namespace: str
    robot: Tag
    actor: Name
    reason: str = Field(default="", max_length=REASON_CHARS)
    t_ns: Stamp
    via: Literal["review", "auto-merge", "folder-merge", "import"] = "review"
    credit_conflicts: bool = False
    seen: dict[str, Count] = Field(default_factory=dict)
    writes: tuple[Write, ...] = Field(default=(), max_length=DECISION_ITEMS)
    verdicts: tuple[Verdict, ...] = Field(default=(), max_length=DECISION_ITEMS)
    items: tuple[Item, ...] = Field(default=(), max_length=DECISION_ITEMS)
    path_rules: PathRules = 1
    undo: Undo | None = None
    unjudged: tuple[str, ...] = Field(default=(), max_length=DECISION_ITEMS)


class Result(Part):
    """What became of one draft. A held one is still waiting, for the reason in `message`."""

    draft: str
    cell: str
    path: str
    action: Action
    effect: Effect
    differs: bool = False
    message: str = ""


class Change(Part):
    """A file's next revision. No content means that it is gone."""

    path: str
    revision: Count
    content: bytes | None
    action: str


class Merge(_WithVerdicts):
    """The merger's result for one offset of `decisions`. `previous` chains it to the one before."""

    kind: ClassVar[str] = "merge"
    added: ClassVar[dict[str, int]] = {"undo": 3}

    namespace: str
    offset: Count
    previous: bytes
    decision: bytes = b""
    key_id: bytes = b""
    robot: str = ""
    actor: str = ""
    reason: str = ""
    t_ns: Stamp | None = None
    via: str = ""
    refusal: Refusal | None = None
    message: str = ""
    verdicts: tuple[Verdict, ...] = ()
    results: tuple[Result, ...] = ()
    changes: tuple[Change, ...] = ()
    undo: Undo | None = None


DECISION_DECODERS: wire.Decoders[Decision] = {1: Decision.decode}
MEMORY_DECODERS: wire.Decoders[Merge] = {1: Merge.decode}

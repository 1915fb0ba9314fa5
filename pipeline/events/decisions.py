"""The signed records of the `decisions` and `memory` topics."""

from functools import partial
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, ValidationInfo, field_validator

from pipeline.events import wire
from pipeline.events.drafts import Count, Draft, Message, Part, Stamp, Tag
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


class _WithVerdicts(Message):
    """Version 2 adds a verdict's `draft`. A record that needs none is written as version 1, since
    folding stored decisions again must give the same bytes."""

    @classmethod
    def decoders(cls) -> wire.Decoders[Self]:
        return {1: partial(cls.model_validate, context=_VERSION_1), 2: cls.model_validate}

    def encode(self) -> bytes:
        version, fields = self._lowest_version()
        return wire.pack(self.kind, fields, {self.kind: {version: self.decoders()[version]}})

    def _lowest_version(self) -> tuple[int, dict[str, Any]]:
        fields = self.model_dump()
        if any(verdict["draft"] is not None for verdict in fields["verdicts"]):
            return 2, fields
        for verdict in fields["verdicts"]:
            del verdict["draft"]
        return 1, fields


class Decision(_WithVerdicts):
    """Applied whole or not at all: writes, then verdicts, then items, each in order.

    `seen` holds the revision of every file, and of every `verdict/<cell>`, that it rests on.
    Version 3 adds `path_rules`, which says by which rules its paths and ids are judged.
    """

    kind: ClassVar[str] = "decision"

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

    @classmethod
    def decoders(cls) -> wire.Decoders[Self]:
        return {
            version: partial(cls.model_validate, context={"version": version})
            for version in (1, 2, 3)
        }

    @field_validator("path_rules")
    @classmethod
    def _since_version_3(cls, rules: PathRules, info: ValidationInfo) -> PathRules:
        if info.context and info.context["version"] < 3:
            raise ValueError("versions 1 and 2 have no such field")
        return rules

    def _lowest_version(self) -> tuple[int, dict[str, Any]]:
        if self.path_rules > 1:
            return 3, self.model_dump()
        version, fields = super()._lowest_version()
        del fields["path_rules"]
        return version, fields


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


DECISION_DECODERS: wire.Decoders[Decision] = {1: Decision.decode}
MEMORY_DECODERS: wire.Decoders[Merge] = {1: Merge.decode}

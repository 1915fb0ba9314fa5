"""What a tool is, which ones a session is offered, and how a call becomes a reply."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from pipeline.api.faults import log_fault
from pipeline.api.session import Session
from pipeline.events.errors import AccessError, NotFoundError, TracksealError, explain
from pipeline.events.notices import collecting_warnings
from pipeline.events.times import seconds_as_text
from pipeline.mcp.replies import Reply, quoted, warning_lines

_COMMAND_ADVICE = re.compile(r"(?<=\.) (See |Run )?`trackseal [^.]*\.$")
_ADVICE = {
    "invalid_input": "Correct the call, and send it again.",
    "limit_exceeded": "Send less, or ask an operator.",
    "forbidden": "Your access doesn't cover this, so don't try it again.",
    "store_unavailable": "Wait a few seconds, and try again.",
    "verification_failed": "The data fails its check, so there is no answer. Tell an operator.",
}


Text = Annotated[str, Field(max_length=2000)]
Time = Annotated[Text, BeforeValidator(seconds_as_text)]
Limit = Annotated[int, Field(ge=1, le=50)]


class Arguments(BaseModel):
    """A misspelt argument is an error, since leaving one out would answer another question."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, populate_by_name=True)


class _ShortSchema(GenerateJsonSchema):
    """A model pays for every word of a schema, and some clients refuse a union with null."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def nullable_schema(self, schema: Any) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: Any) -> dict[str, Any]:
        plain = schema.get("default") in (None, "", [])
        return self.generate_inner(schema["schema"]) if plain else super().default_schema(schema)


@dataclass(frozen=True)
class Tool:
    """`answer(session, arguments)` gives it its name, its description and its arguments.

    It is offered where the session gives `access`. `if_missing` follows a NotFoundError.
    """

    answer: Callable[[Session, Any], Reply]
    access: Callable[[Session], object]
    if_missing: str = ""
    writes: bool = False

    @property
    def name(self) -> str:
        return self.answer.__name__

    @property
    def description(self) -> str:
        return " ".join((self.answer.__doc__ or "").split())

    @cached_property
    def arguments(self) -> type[Arguments]:
        model: type[Arguments] = inspect.get_annotations(self.answer)["asked"]
        return model

    @cached_property
    def schema(self) -> dict[str, Any]:
        found = self.arguments.model_json_schema(schema_generator=_ShortSchema)
        return {key: value for key, value in found.items() if key not in ("title", "description")}


def offered(tools: Sequence[Tool], session: Session) -> list[Tool]:
    found = []
    for tool in tools:
        with suppress(AccessError):
            tool.access(session)
            found.append(tool)
    return found


def call(tools: Sequence[Tool], session: Session, name: str, given: Mapping[str, Any]) -> Reply:
    """Every failure is a reply too, which says how to mend the call."""
    usable = {tool.name: tool for tool in offered(tools, session)}
    if (tool := usable.get(name)) is None:
        others = ", ".join(usable) or "none, with this token"
        return _failure("not_found", f"You have no tool {name[:60]}.", f"Your tools: {others}.")
    try:
        asked = tool.arguments.model_validate(given)
    except ValidationError as error:
        required = tool.schema.get("required", ())
        listed = (each if each in required else f"[{each}]" for each in tool.schema["properties"])
        return _failure("invalid_input", explain(error), f"Call {name}({', '.join(listed)}).")
    try:
        with collecting_warnings() as warned:
            reply = tool.answer(session, asked)
    except NotFoundError as error:
        return _failure(error.code, _COMMAND_ADVICE.sub("", str(error)), tool.if_missing)
    except TracksealError as error:
        return _failure(error.code, str(error), _ADVICE.get(error.code, ""))
    except Exception as error:
        log_fault(f"The tool {name}", error)
        return Reply(["internal: The server failed on this call. Tell an operator."], failed=True)
    return replace(reply, lines=[*warning_lines(warned), *reply.lines])


def _failure(code: str, message: str, advice: str) -> Reply:
    # A message may hold stored names.
    return Reply([f"{code}: {quoted(message, 1000)} {advice}".rstrip()], failed=True)

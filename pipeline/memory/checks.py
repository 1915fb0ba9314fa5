"""The checks that every draft passes: for its planner, in the router, and again in the merger.

A draft is a note, or a cell's audit (one JSON object) with its recipe (one action a line).
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pipeline.events.decisions import Decision, Item, PathRules
from pipeline.events.drafts import CITATIONS, FILE_BYTES, NOTE_BYTES, Citation, Draft, Layer
from pipeline.events.errors import InputError, LimitError, TracksealError
from pipeline.events.names import encodable
from pipeline.events.nesting import json_depth
from pipeline.events.text import decode_text
from pipeline.memory import notes, paths
from pipeline.memory.frontmatter import Page, parse, to_text

NESTING = 64

_OUTCOME = re.compile(r"(\w+_)?terminated|((task|eval|episode|is)_)?(success|solved|succeeded)")
_FAILED = ("false", "no", "0", "fail", "failed", "failure", "unsolved")


@dataclass(frozen=True)
class Checked:
    """A draft that may be published at `path`. Audits and recipes have no `page`."""

    draft: Draft
    layer: Layer
    path: str
    title: str
    page: Page | None
    citations: tuple[Citation, ...]


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Put the file's name in front of the message of any InputError."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{name[:300]}: {error}.") from None


@contextmanager
def refusing_failures() -> Iterator[None]:
    """Turn any failure of pure code into a refusal, so that no record can stop an agent.

    Refusals are signed, so the message says nothing of the failure. Those that depend on the
    process and not on the record are let through, and the agent tries again.
    """
    try:
        yield
    except (TracksealError, MemoryError, Warning):
        raise
    except Exception as error:
        raise InputError("it holds a value that can't be processed: use plainer values") from error


def decoded(content: str | bytes, limit: int, what: str) -> str:
    """A user's file as text for a draft. The router and the merger must never call this."""
    check_size(content, limit, what)
    return to_text(decode_text(content) if isinstance(content, bytes) else content)


def check_size(content: str | bytes | None, limit: int, what: str) -> None:
    if isinstance(content, str):
        content = content[: limit + 1].encode(errors="replace")
    if content is not None and len(content) > limit:
        raise LimitError(f"{what} is over the limit of {limit // 1024} KiB")


@refusing_failures()
def check(draft: Draft, edited: str | None = None, rules: PathRules = paths.RULES) -> Checked:
    """Raises InputError with the reason, worded to follow the draft's name."""
    check_size(draft.note, NOTE_BYTES, "the note")
    check_size(draft.audit, FILE_BYTES, "the audit")
    check_size(draft.recipe, FILE_BYTES, "the recipe")
    check_size(edited, NOTE_BYTES, "the edited note")
    if draft.note is None:
        if edited is not None:
            raise InputError("an audit and its recipe are a record of a run, and can't be edited")
        checked = _pair(draft)
    elif draft.audit is None and draft.recipe is None:
        checked = _note(draft, draft.note if edited is None else edited, rules)
    else:
        raise InputError("send a note apart from an audit and its recipe")
    if len(checked.citations) > CITATIONS:
        raise LimitError(f"a draft may cite at most {CITATIONS} stretches of track")
    if any(cited.from_ns > cited.to_ns for cited in checked.citations):
        raise InputError("a cited track's `from` is after its `to`")
    return checked


def rules_needed(decision: Decision) -> PathRules:
    """The earliest path rules under which the decision does what it does under today's."""
    same = all(
        paths.is_published(write.path, 1) == paths.is_published(write.path)
        for write in decision.writes
    ) and all(_path(item, 1) == _path(item, paths.RULES) for item in decision.items)
    return 1 if same else paths.RULES


def _path(item: Item, rules: PathRules) -> str | None:
    if not item.draft.name.startswith(notes.KINDS):
        return None  # The rules agree on any other name, and parsing is slow.
    try:
        return check(item.draft, item.text, rules).path
    except InputError:
        return None


def _note(draft: Draft, text: str, rules: PathRules) -> Checked:
    page = parse(to_text(text))
    fields = page.fields
    if fault := notes.schema_fault(fields) or notes.type_fault(fields):
        raise InputError(fault)
    path = paths.note_path(fields["scope"], notes.note_id(fields, draft.name, rules))
    title = notes.words(fields.get("title")) or notes.words(fields.get("task_language"))
    cited = tuple(dict.fromkeys([*notes.citations(fields), *draft.tracks]))
    return Checked(draft, fields["scope"], path, title[:300], page, cited)


def _pair(draft: Draft) -> Checked:
    if draft.audit is None or draft.recipe is None:
        missing = "audit" if draft.audit is None else "recipe"
        raise InputError(f"the {missing} is missing: an audit and its recipe publish together")
    audit = read_audit(to_text(draft.audit))
    if failure := failure_in(audit):
        raise InputError(failure)
    check_recipe(to_text(draft.recipe))
    title = notes.words(audit.get("task_language")) or f"Audit and recipe of {draft.cell}"
    title = encodable(title[:300])
    path = paths.pair_paths(draft.cell)[0]
    return Checked(draft, "task-specific", path, title, None, draft.tracks)


def read_audit(text: str) -> dict[str, Any]:
    return _json_object(text, "the audit")


def check_recipe(text: str) -> None:
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if not lines:
        raise InputError("the recipe holds no action")
    for number, line in lines:
        _json_object(line, f"line {number} of the recipe")


def failure_in(audit: dict[str, Any]) -> str | None:
    """Why the audit says its run failed. Nested fields describe single steps, and don't count."""
    for key, value in audit.items():
        named = _OUTCOME.fullmatch(key) or key in ("status", "outcome")
        if named and isinstance(value, str | int) and str(value).lower() in _FAILED:
            return (
                f"the audit records failure ({key[:60]}: {json.dumps(value)}), "
                "so it can't be published as solved"
            )
    return None


def recorded_failure(content: bytes) -> str | None:
    """`failure_in` for a file that may hold anything."""
    try:
        return failure_in(read_audit(to_text(content)))
    except InputError:
        return None


def _json_object(text: str, what: str) -> dict[str, Any]:
    brackets = text.count("[") + text.count("{")
    if brackets > NESTING and json_depth(text.encode(errors="replace")) > NESTING:
        raise LimitError(f"{what} has over {NESTING} levels")
    try:
        value = json.loads(text)
    except ValueError:
        raise InputError(f"{what} is not valid JSON") from None
    if not isinstance(value, dict):
        raise InputError(f"{what} must be a JSON object")
    return value

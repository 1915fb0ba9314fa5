"""RPent's schema for a note, its id, and the confidence that its evidence earns."""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic import ValidationError

from pipeline.events.decisions import PathRules
from pipeline.events.drafts import CITATIONS, Citation
from pipeline.events.errors import InputError
from pipeline.events.times import to_ns
from pipeline.memory import paths

Fields = Mapping[Any, Any]

CONFIDENCES = ("single-shot", "probable", "verified")
KINDS = ("primitive", "perception", "strategy", "failure", "infra")
REQUIRED = {
    "global": ("title", "applies_when"),
    "task-family": ("suite", "regime", "task_id", "task_language"),
}
EVIDENCE_LISTS = ("cells", "solved_seeds", "failed_seeds", "contradicted_by")
_PREFIXES = ("new_global_", "new_task-family_", "new_", "task-family_")
_ATTEMPTS = 10**9


def schema_fault(fields: Fields) -> str | None:
    """What RPent's own `validate` would find wrong."""
    if (scope := fields.get("scope")) not in paths.NOTE_LAYERS:
        hint = " (`trackseal memory migrate` renames the old scope)" if scope == "suite" else ""
        return f"scope must be global or task-family{hint}"
    if scope == "global" and fields.get("kind") not in KINDS:
        return f"kind must be one of {', '.join(KINDS)}"
    for name in REQUIRED[scope]:
        value = fields.get(name, "")
        if (value is None and scope != "global") or (isinstance(value, str) and not value.strip()):
            return f"a {scope} note needs {name!r}"
    if fields.get("confidence") not in CONFIDENCES:
        return f"confidence must be one of {', '.join(CONFIDENCES)}"
    evidence = fields.get("evidence")
    cells = evidence.get("cells") if isinstance(evidence, dict) else None
    if not isinstance(cells, list) or not cells:
        return "evidence.cells must be a non-empty list"
    return None


def type_fault(fields: Fields) -> str | None:
    """What passes the schema and would still break a merge or the index."""
    for name in REQUIRED[fields["scope"]]:
        if not words(fields[name]):
            return f"{name} must be text"
    if not (fields.get("id") is None or _is_scalar(fields["id"])):
        return "id must be text"
    return evidence_fault(fields)


def evidence_fault(fields: Fields) -> str | None:
    if not isinstance(evidence := fields.get("evidence"), dict):
        return "evidence must be a mapping"
    if attempts_of(evidence) is None:
        return f"evidence.attempts must be a whole number from 0 to {_ATTEMPTS}"
    for name in EVIDENCE_LISTS:
        values = evidence.get(name) or []
        if not isinstance(values, list) or not all(map(_is_scalar, values)):
            return f"evidence.{name} must be a list of names or whole numbers"
    if not isinstance(evidence.get("tracks") or [], list):
        return "evidence.tracks must be a list of {track, from, to}"
    return None


def attempts_of(evidence: Fields) -> int | None:
    value = evidence.get("attempts")
    if value is None:
        return 0
    text = str(value).strip().removesuffix(".0") if isinstance(value, int | float | str) else ""
    usable = text.isascii() and text.isdigit() and len(text) < 12 and int(text) <= _ATTEMPTS
    return int(text) if usable else None


def citations(fields: Fields) -> list[Citation]:
    cited = fields["evidence"].get("tracks") or []
    if len(cited) > CITATIONS:
        raise InputError(f"evidence.tracks may cite at most {CITATIONS} stretches")
    return [_citation(each, number) for number, each in enumerate(cited, 1)]


def note_id(fields: Fields, file_name: str, rules: PathRules) -> str:
    if fields["scope"] == "task-family":
        return f"task-family_{family_of(fields)}"
    if given := words(fields.get("id")):
        return given
    stem = file_name.removesuffix(".md").removesuffix("_draft")
    kinds = [fields["kind"]] if rules == 1 else KINDS
    for prefix in (*_PREFIXES, *(f"{kind}_" for kind in kinds)):
        if stem.startswith(prefix):
            return stem.removeprefix(prefix)
    return stem


def family_of(fields: Fields) -> str:
    suite, regime, task = (words(fields.get(name)) for name in ("suite", "regime", "task_id"))
    return f"{suite}_{regime}_t{task}"


def cells_of(fields: Fields, name: str = "cells") -> list[str]:
    evidence = fields.get("evidence")
    cells = evidence.get(name) if isinstance(evidence, dict) else None
    return [str(cell) for cell in cells if _is_scalar(cell)] if isinstance(cells, list) else []


def confidence(cells: Collection[str]) -> str:
    distinct = set(cells)
    if len(distinct) >= 3 and len({paths.task_of(cell) for cell in distinct}) >= 2:
        return "verified"
    return "probable" if len(distinct) >= 2 else "single-shot"


def words(value: object) -> str:
    """A field as one line of text; empty if it holds none."""
    if isinstance(value, list):
        return "; ".join(words(item) for item in value if _is_scalar(item))
    return " ".join(str(value).split()) if isinstance(value, str | int | float) else ""


def _is_scalar(value: object) -> bool:
    return type(value) in (str, int)


def _citation(given: Any, number: int) -> Citation:
    place = f"evidence.tracks, entry {number}"
    try:
        if not all(isinstance(given[key], str | int | float) for key in ("track", "from", "to")):
            raise TypeError
        from_ns, to = to_ns(str(given["from"])), to_ns(str(given["to"]))
        return Citation(track=str(given["track"]), from_ns=from_ns, to_ns=to)
    except InputError as error:
        raise InputError(f"{place}: {error}".rstrip(".")) from None
    except (KeyError, TypeError, ValidationError):
        raise InputError(f"{place}: give a track's name, `from` and `to`") from None

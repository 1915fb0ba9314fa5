"""A cell's audit (one JSON object) and recipe (one action a line)."""

import json
import re
from typing import Any

from pipeline.events.errors import InputError, LimitError
from pipeline.events.nesting import json_depth
from pipeline.memory.frontmatter import to_text

NESTING = 64

_OUTCOME = re.compile(r"(\w+_)?terminated|((task|eval|episode|is)_)?(success|solved|succeeded)")
_FAILED = ("false", "no", "0", "fail", "failed", "failure", "unsolved")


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

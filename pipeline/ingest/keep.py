"""A message's values as fields of state, and the `--keep` options that choose them."""

from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any

from pipeline.events.errors import InputError
from pipeline.events.state import TRACK_FIELDS, field_fault

_ABSENT: Any = object()


def parse_keep(options: str | Iterable[str]) -> dict[str, str]:
    """Each field's path, from options such as `load.kg` or `mode=status.mode,temp`."""
    paths: dict[str, str] = {}
    if isinstance(options, Mapping):
        options = [f"{name}={path}" for name, path in options.items()]
    for option in [options] if isinstance(options, str) else options:
        for item in option.split(","):
            name, equals, path = (part.strip() for part in item.partition("="))
            path = path if equals else name
            if fault := field_fault(name) or (None if path else "has no path after '='"):
                raise InputError(f"--keep {item[:80]!r}: the field {fault}. Give NAME=PATH.")
            if paths.setdefault(name, path) != path:
                raise InputError(f"--keep gives the field {name!r} two paths. Rename one.")
    if len(paths) > TRACK_FIELDS:
        raise InputError(f"--keep names {len(paths)} fields; the limit is {TRACK_FIELDS}.")
    return paths


def kept_values(body: Mapping[Any, Any], paths: Mapping[str, str]) -> dict[str, Any]:
    """The values that a message has at those dotted paths."""
    found = (
        (name, body[path] if path in body else reduce(_member, path.split("."), body))
        for name, path in paths.items()
    )
    return {name: value for name, value in found if value is not _ABSENT}


def _member(value: Any, step: str) -> Any:
    """A name that is asked of a list is asked of each of its items."""
    if isinstance(value, dict):
        return value.get(step, _ABSENT)
    if not isinstance(value, list):
        return None if value is None else _ABSENT
    if step.removeprefix("-").isdecimal() and len(step) < 10:
        return value[int(step)] if -len(value) <= int(step) < len(value) else None
    return [item[step] for item in value if isinstance(item, dict) and step in item]

"""Strict JSON for `--json` and HTTP: no NaN, and an RFC 3339 field beside every `*_ns` time."""

import dataclasses
import math
from collections.abc import Mapping
from enum import Enum
from pathlib import PurePath
from typing import Any

import numpy as np
from pydantic import BaseModel

from pipeline.events.times import format_time

_SCALARS = {str, int, float, bool, type(None)}


def to_json(value: object) -> Any:
    """`value` as plain dicts, lists and scalars. `first_ns` gains the field `first`, and so on.

    Fields that hold a duration are in seconds and end in `_s`, so every `_ns` is a time.
    """
    if type(value) in _SCALARS:  # most values are, and the checks below are slow
        return _scalar(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif isinstance(value, BaseModel):
        fields = type(value).model_fields
        value = {
            name: item for name, item in value if not (name in fields and fields[name].exclude)
        }
    elif isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return _object(value)
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    return _scalar(value)


def _object(fields: Mapping[object, object]) -> dict[str, Any]:
    result = {}
    for key, value in fields.items():
        name = str(key)
        result[name] = plain = to_json(value)
        if name.endswith("_ns") and name[:-3] not in fields:
            if plain is None:
                result[name[:-3]] = None
            elif type(plain) is int and abs(plain) < 2**63:
                result[name[:-3]] = format_time(plain)
    return result


def _scalar(value: object) -> object:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, Enum):
        return value.value
    return str(value) if isinstance(value, PurePath) else value

"""Checks on what the user says about a capture, before any file is opened."""

import codecs
import math
from collections.abc import Collection, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from pipeline.events.errors import InputError
from pipeline.events.names import name_fault
from replay.readers.dates import zone_named
from replay.readers.formats import ALIASES, FORMATS
from replay.readers.headings import LENGTH_UNITS, ROLES, unit_named
from replay.readers.interface import ReadOptions

_MARKS = {"point": ".", "comma": ",", ".": ".", ",": ","}
_ROLE_ALIASES = {"time": "t", "id": "track", "latitude": "lat", "longitude": "lon", "alt": "z"}


def read_options(given: Mapping[str, Any]) -> ReadOptions:
    """The options in the form that readers take. `columns` may be text, as on the command line."""
    known = [field.name for field in fields(ReadOptions)]
    if unknown := sorted(given.keys() - set(known)):
        raise InputError(f"{unknown[0]!r} is not an option. They are: {', '.join(known)}.")
    options = ReadOptions(**{name: value for name, value in given.items() if value is not None})
    for flag, name in (("--track", options.track), ("--frame", options.frame)):
        if name is not None and (fault := name_fault(name)):
            raise InputError(f"The name given to {flag} {fault}.")
    check_positive("--metres-per-pixel", options.metres_per_pixel)
    check_positive("--rate", options.rate_hz)
    _check_encoding(options.encoding)
    if options.timezone is not None:
        zone_named(options.timezone)
    name = _choice("--format", options.format, FORMATS | ALIASES)
    mark = _choice("--decimal", options.decimal, _MARKS)
    return replace(
        options,
        format=name and ALIASES.get(name, name),
        topics=[options.topics] if isinstance(options.topics, str) else options.topics,
        columns=_columns(options.columns),
        unit=_choice("--unit", options.unit, LENGTH_UNITS),
        time_unit=_choice("--time-unit", options.time_unit, ("s", "ms", "us", "ns", "excel")),
        date_order=_choice("--date-order", options.date_order, ("day-first", "month-first")),
        decimal=mark and _MARKS[mark],
        times=options.times and Path(options.times),
    )


def check_positive(flag: str, value: float | None) -> None:
    if value is not None and not (math.isfinite(value) and 1e-9 <= value <= 1e12):
        raise InputError(f"{flag} must be a number above 0, and at most 1e12.")


def _choice(flag: str, value: str | None, choices: Collection[str]) -> str | None:
    if value is None:
        return None
    if (choice := unit_named(value) or value.strip().lower()) not in choices:
        words = ", ".join(word for word in choices if word[0].isalpha())
        raise InputError(f"{flag} must be one of {words}; not {value[:60]!r}.")
    return choice


def _check_encoding(encoding: str | None) -> None:
    try:
        if encoding is not None:
            codecs.getincrementaldecoder(encoding)
            "".encode(encoding)  # refuses codecs that are not for text, such as base64
    except (LookupError, ValueError):
        raise InputError(
            f"--encoding {str(encoding)[:60]!r} is not known. Give one such as utf-8 or cp1250."
        ) from None


def _columns(given: Mapping[str, str] | str) -> dict[str, str]:
    if isinstance(given, str):
        pairs: list[list[str]] = []
        for part in filter(str.strip, given.split(",")):
            if "=" in part:
                pairs.append(part.split("=", 1))
            elif pairs and pairs[-1][1]:
                pairs[-1][1] += f",{part}"  # A heading may hold a comma.
            else:
                raise InputError("--columns takes ROLE=NAME pairs, such as t=stamp,x=east,y=north.")
    else:
        pairs = [[role, str(name)] for role, name in given.items()]
    columns: dict[str, str] = {}
    for role, name in pairs:
        role = _ROLE_ALIASES.get(role := role.strip().lower(), role)
        if role not in ROLES or role in columns:
            raise InputError(
                f"--columns can't take {role[:60]!r} here. Give each of these once at most: "
                f"{', '.join(ROLES)}."
            )
        columns[role] = name.strip()
    if {"x", "y"} & set(columns) and {"lat", "lon"} & set(columns):
        raise InputError("--columns takes x and y, or lat and lon, but not both.")
    return columns

"""Lends `trackseal replay`'s reading flags to the other commands that take captures."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from replay.commands.replay import replay

_RENAMED = {"rate": "rate_hz"}
_FLAGS = (
    *("format", "track", "frame", "topics", "columns", "unit", "metres_per_pixel", "timezone"),
    *("time_unit", "date_order", "decimal", "encoding", "times", "rate"),
)


def with_reading_flags(function: Callable[..., None]) -> Callable[..., None]:
    """Replace the parameter `reading` by the flags, and pass it their checked ReadOptions."""

    @functools.wraps(function)
    def run(**arguments: Any) -> None:
        from replay.readers.formats import read_options

        given = {_RENAMED.get(name, name): arguments.pop(name) for name in _FLAGS}
        given["columns"] = ",".join(given["columns"] or ())
        function(reading=read_options(given), **arguments)

    lent = inspect.signature(replay).parameters
    own = inspect.signature(function).parameters.values()
    parameters = [*(p for p in own if p.name != "reading"), *(lent[name] for name in _FLAGS)]
    keywords = [p.replace(kind=inspect.Parameter.KEYWORD_ONLY) for p in parameters]
    run.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    return run

"""Tables and numbers for the reports of the gate and the benchmarks."""

import math
import re
from collections.abc import Iterable, Sequence

from pipeline.events.names import printable

# An underscore inside a word means nothing in Markdown.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


def plain(text: str) -> str:
    """Escape any Markdown in `text`, which may hold a file's or a track's name."""
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(map(plain, cells))} |" for cells in lines)


def figure(value: float) -> str:
    """About three digits, with no exponent."""
    if not math.isfinite(value):
        return "never"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{round(value, 4):.3g}"


def size(count: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{figure(count / scale)} {unit}"
    return f"{count:.0f} B" if count else "none"

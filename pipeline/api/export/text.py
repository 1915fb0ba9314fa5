"""CSV and TUM. Every float is written in the shortest form that reads back as the same bits."""

import re

import numpy as np
import orjson

from pipeline.api.export.selection import Selection, quaternions
from pipeline.api.export.target import Sink
from pipeline.events.errors import InputError
from pipeline.events.names import printable
from pipeline.events.rows import EXTRAS, Floats, Ints
from pipeline.events.times import SECOND_NS

COLUMNS = ("track", "frame", "t_ns", "x", "y", "z", "time", "stretch", "error_m", "receipt")

# Where a spreadsheet would start a formula: in a cell, or after `;`, which many locales split at.
_FORMULA = re.compile(r"""(?:^|(?<=;))(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")


def write_csv(selection: Selection, sink: Sink) -> None:
    # The header waits for the first piece, so that a refusal leaves a stream empty.
    header = ",".join((*COLUMNS, *EXTRAS)) + "\n"
    for stretch, piece in selection:
        rows = piece.rows
        names = f"{_cell(piece.track)},{_cell(piece.frame)}"
        evidence = f"{stretch},{float(piece.error_m)!r},{piece.receipt or ''}"
        extras = _numbers(np.column_stack([rows.extra(name) for name in EXTRAS]))
        columns = rows.t_ns.tolist(), _numbers(rows.xyz), rfc3339(rows.t_ns), extras
        lines = [
            f"{names},{t_ns},{xyz},{time},{evidence},{extra}\n"
            for t_ns, xyz, time, extra in zip(*columns, strict=True)
        ]
        sink.write((header + "".join(lines)).encode())
        header = ""
    sink.write(header.encode())


def write_tum(selection: Selection, sink: Sink) -> None:
    """TUM has no way to say "gap" but a comment, and no column for a track or a frame."""
    title = _only_trajectory(selection)
    sink.write(f"# {printable(title)}\n# timestamp tx ty tz qx qy qz qw\n".encode())
    last, last_ns, disordered = 1, np.empty(0, np.int64), False
    for stretch, piece in selection:
        rows = piece.rows
        poses = _numbers(np.column_stack([rows.xyz, quaternions(rows)]))
        lines = [
            f"{_seconds(t_ns)} {pose.replace(',', ' ')}\n"
            for t_ns, pose in zip(rows.t_ns.tolist(), poses, strict=True)
        ]
        sink.write((("# gap\n" if stretch != last else "") + "".join(lines)).encode())
        disordered |= bool((np.diff(rows.t_ns, prepend=last_ns) <= 0).any())
        last, last_ns = stretch, rows.t_ns[-1:]
    if disordered:
        selection.warnings.append(
            "Some time stamps repeat or go back, as they did in the source. "
            "evo reads the file, but its --full_check will say so."
        )


def rfc3339(t_ns: Ints) -> list[str]:
    texts: list[str] = np.datetime_as_string(t_ns.astype("M8[ns]"), timezone="UTC").tolist()
    return texts


def _only_trajectory(selection: Selection) -> str:
    found = None
    for _, piece in selection.again(source=selection.source):
        found = found or piece
        if piece.track != found.track:
            raise InputError(
                f"A TUM file holds one track, and both {found.track!r} and {piece.track!r} match. "
                "Choose one with --track."
            )
        if piece.frame != found.frame:
            raise InputError(
                f"A TUM file holds one frame, and {found.track!r} has {found.frame!r} and "
                f"{piece.frame!r}. Choose one with --frame."
            )
    return f"track {found.track}, frame {found.frame}" if found else "no rows match"


def _cell(name: str) -> str:
    text = _FORMULA.sub("'", name)
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;]|^\s|\s$', text) else text


def _numbers(table: Floats) -> list[str]:
    """Each row's values joined by commas, with nothing for NaN."""
    text = orjson.dumps(np.ascontiguousarray(table), option=orjson.OPT_SERIALIZE_NUMPY).decode()
    return text[2:-2].replace("null", "").split("],[")


def _seconds(t_ns: int) -> str:
    seconds, fraction = divmod(abs(t_ns), SECOND_NS)
    return f"{'-' if t_ns < 0 else ''}{seconds}.{fraction:09d}"

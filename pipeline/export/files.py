"""Choosing a file's format, and writing a selection in it."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module

from pipeline.events.errors import InputError
from pipeline.export.bundle import Reach, choose_segments, write_bundle
from pipeline.export.target import Output, Target, format_of, open_target, path_of
from pipeline.late_imports import IMPORT_LOCK
from pipeline.queries.lines import Selection
from pipeline.upkeep.backend import Backend


@dataclass(frozen=True, slots=True)
class Format:
    """`writer` names a function of this package, imported on use since some are heavy."""

    writer: str
    suffix: str
    media_type: str
    binary: bool


FORMATS = {
    "csv": Format("text:write_csv", ".csv", "text/csv; charset=utf-8", False),
    "parquet": Format("parquet:write_parquet", ".parquet", "application/vnd.apache.parquet", True),
    "tum": Format("text:write_tum", ".tum", "text/plain; charset=utf-8", False),
    "geojson": Format("text:write_geojson", ".geojson", "application/geo+json", False),
    "mcap": Format("mcap:write_mcap", ".mcap", "application/octet-stream", True),
    "bundle": Format("", ".bundle", "application/octet-stream", True),
}
_SUFFIXES = {kind.suffix: name for name, kind in FORMATS.items()} | {".txt": "tum"}


@dataclass(frozen=True, slots=True)
class Exported:
    """What an export wrote. A bundle counts `segments`; the others count `rows` and `stretches`.

    A bundle's segments are whole, and `reach` says how far they go beyond the period.
    """

    format: str
    path: str | None
    bytes: int
    tracks: int
    rows: int | None = None
    stretches: int | None = None
    segments: int | None = None
    warnings: tuple[str, ...] = ()
    transforms: tuple[str, ...] = ()
    reach: Reach | None = None


def format_for(target: Target, format: str | None) -> str:
    """`format` if given, else the one that the file's suffix names. With neither it is CSV."""
    if format is None:
        return format_of(target, _SUFFIXES, ", or give --format")
    if format.lower() not in FORMATS:
        raise InputError(f"There is no format {format[:60]!r}. Choose from {', '.join(FORMATS)}.")
    return format.lower()


def export(backend: Backend, selection: Selection, target: Target, format: str | None) -> Exported:
    name = format_for(target, format)
    if name == "bundle":
        if selection.frame is not None:
            raise InputError(
                "A bundle holds whole signed segments, with every frame. Drop --frame."
            )
        chosen = choose_segments(backend, selection.tracks, selection.period)
        with open_target(target) as sink:
            write_bundle(chosen, backend.keys.signer, selection.source, sink)
        return Exported(
            name,
            path_of(target),
            bytes=sink.tell(),
            tracks=len(selection.tracks),
            segments=len(chosen.ids),
            reach=chosen.reach,
        )
    module, _, function = FORMATS[name].writer.partition(":")
    with IMPORT_LOCK:
        write: Callable[[Output], None] = getattr(
            import_module(f"{__package__}.{module}"), function
        )
    with open_target(target) as sink:
        write(output := Output(selection, sink))
    notes = output.warnings
    if not output.rows:
        notes.append("Nothing matches, so the export has no rows. `trackseal tracks` lists times.")
    return Exported(
        name,
        path_of(target),
        bytes=sink.tell(),
        tracks=len(output.tracks),
        rows=output.rows,
        stretches=output.stretches,
        warnings=tuple(notes),
        transforms=tuple(sorted(output.transforms)),
    )

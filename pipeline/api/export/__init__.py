"""Exports: anchors or exact observations in the formats of other tools, broken at gaps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module

from pipeline.api.bundles import write_bundle
from pipeline.api.context import Context
from pipeline.api.export.selection import Selection
from pipeline.api.export.target import Sink, Target, format_of, open_target, path_of
from pipeline.events.errors import InputError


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
    "geojson": Format("geojson:write_geojson", ".geojson", "application/geo+json", False),
    "mcap": Format("ros:write_mcap", ".mcap", "application/octet-stream", True),
    "bundle": Format("", ".bundle", "application/octet-stream", True),
}
_SUFFIXES = {kind.suffix: name for name, kind in FORMATS.items()} | {".txt": "tum"}


@dataclass(frozen=True, slots=True)
class Exported:
    """What an export wrote. A bundle counts `segments`; the others count `rows` and `stretches`."""

    format: str
    path: str | None
    bytes: int
    tracks: int
    rows: int | None = None
    stretches: int | None = None
    segments: int | None = None
    warnings: tuple[str, ...] = ()


def format_for(target: Target, format: str | None) -> str:
    """`format` if given, else the one that the file's suffix names. With neither it is CSV."""
    if format is None:
        return format_of(target, _SUFFIXES, ", or give --format")
    if format.lower() not in FORMATS:
        raise InputError(f"There is no format {format[:60]!r}. Choose from {', '.join(FORMATS)}.")
    return format.lower()


def export(
    context: Context,
    target: Target,
    format: str | None = None,
    *,
    tracks: Sequence[str],
    frame: str | None = None,
    from_ns: int | None = None,
    to_ns: int | None = None,
    source: bool = False,
) -> Exported:
    """Write the anchors of `tracks`, or with `source` their exact observations."""
    name = format_for(target, format)
    selection = Selection(context, tracks, frame, from_ns, to_ns, source)
    if name == "bundle":
        return _bundle(selection, target)
    module, _, function = FORMATS[name].writer.partition(":")
    write: Callable[[Selection, Sink], None]
    write = getattr(import_module(f"{__name__}.{module}"), function)
    with open_target(target) as sink:
        write(selection, sink)
    notes = selection.warnings
    if not selection.rows:
        notes.append("Nothing matches, so the export has no rows. `trackseal tracks` lists times.")
    counts = len(selection.found), selection.rows, selection.stretches
    return Exported(name, path_of(target), sink.tell(), *counts, warnings=tuple(notes))


def _bundle(chosen: Selection, target: Target) -> Exported:
    if chosen.frame is not None:
        raise InputError("A bundle holds whole signed segments, with every frame. Drop --frame.")
    period = {"from_ns": chosen.from_ns, "to_ns": chosen.to_ns}
    with open_target(target) as sink:
        count = write_bundle(
            chosen.context, sink, tracks=chosen.tracks, **period, source=chosen.source
        )
    return Exported("bundle", path_of(target), sink.tell(), len(chosen.tracks), segments=count)

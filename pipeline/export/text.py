"""CSV, TUM and GeoJSON. Each float is written in the shortest form that reads back the same."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import orjson

from pipeline.events.errors import InputError
from pipeline.events.json_output import to_json
from pipeline.events.names import printable
from pipeline.events.rows import EXTRAS, QUATERNION, Floats, Ints, Rows
from pipeline.events.times import SECOND_NS
from pipeline.export.target import Output
from pipeline.kernels.degrees import is_geographic, to_degrees
from pipeline.queries.lines import Line, Selection

COLUMNS = ("track", "frame", "t_ns", "x", "y", "z", "time", "stretch", "error_m", "receipt")

# Where a spreadsheet would start a formula: in a cell, or after `;`, which many locales split at.
_FORMULA = re.compile(r"""(?:^|(?<=;))(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")
# Says "plain metres" to GDAL and QGIS, which otherwise take every GeoJSON for degrees.
_LOCAL_CRS = {"type": "name", "properties": {"name": 'LOCAL_CS["local",UNIT["metre",1]]'}}


def write_csv(output: Output) -> None:
    # The header waits for the first run, so that a refusal leaves a stream empty.
    header = ",".join((*COLUMNS, *EXTRAS)) + "\n"
    for line in output.runs():
        rows = line.rows
        names = f"{csv_cell(line.track)},{csv_cell(line.frame)}"
        evidence = f"{line.stretch},{float(line.error_m)!r},{line.receipt or ''}"
        extras = _numbers(np.column_stack([rows.extra(name) for name in EXTRAS]))
        columns = rows.t_ns.tolist(), _numbers(rows.xyz), _rfc3339(rows.t_ns), extras
        texts = [
            f"{names},{t_ns},{xyz},{time},{evidence},{extra}\n"
            for t_ns, xyz, time, extra in zip(*columns, strict=True)
        ]
        output.sink.write((header + "".join(texts)).encode())
        header = ""
    output.sink.write(header.encode())


def write_tum(output: Output) -> None:
    """TUM has no way to say "gap" but a comment, and no column for a track or a frame."""
    output.selection = replace(output.selection, by_time=output.selection.link is not None)
    title = _only_trajectory(output.selection)
    output.sink.write(f"# {printable(title)}\n# timestamp tx ty tz qx qy qz qw\n".encode())
    last, last_ns, disordered = 1, np.empty(0, np.int64), False
    for line in output.runs():
        rows = line.rows
        poses = _numbers(np.column_stack([rows.xyz, quaternions(rows)]))
        texts = [
            f"{_seconds(t_ns)} {pose.replace(',', ' ')}\n"
            for t_ns, pose in zip(rows.t_ns.tolist(), poses, strict=True)
        ]
        output.sink.write((("# gap\n" if line.stretch != last else "") + "".join(texts)).encode())
        disordered |= bool((np.diff(rows.t_ns, prepend=last_ns) <= 0).any())
        last, last_ns = line.stretch, rows.t_ns[-1:]
    if disordered:
        output.warnings.append(
            "Some time stamps repeat or go back, as they did in the source. "
            "evo reads the file, but its --full_check will say so."
        )


def quaternions(rows: Rows) -> Floats:
    """x, y, z, w for formats that must have one: as stored, else from the yaw, else no turn."""
    stored = np.column_stack([rows.extra(name) for name in QUATERNION])
    half, zero = np.nan_to_num(rows.extra("yaw")) / 2, np.zeros(len(rows))
    usable = np.abs(stored).max(axis=1, keepdims=True) > 0  # false for NaN too
    turned = np.column_stack([zero, zero, np.sin(half), np.cos(half)])
    return np.where(usable, stored, turned)


def _rfc3339(t_ns: Ints) -> list[str]:
    texts: list[str] = np.datetime_as_string(t_ns.astype("M8[ns]"), timezone="UTC").tolist()
    return texts


def _only_trajectory(selection: Selection) -> str:
    found, names = None, set[str]()
    for line in selection:
        found = found or line
        names.update(line.transforms)
        if line.track != found.track and selection.link is None:
            raise InputError(
                f"A TUM file holds one track, and both {found.track!r} and {line.track!r} match. "
                "Choose one with --track."
            )
        if line.frame != found.frame:
            raise InputError(
                f"A TUM file holds one frame, and {selection.link or found.track!r} has "
                f"{found.frame!r} and {line.frame!r}. Choose one with --frame."
            )
    if found is None:
        return "no rows match"
    by = f", by {', '.join(sorted(names))}" if names else ""
    return f"track {selection.link or found.track}, frame {found.frame}{by}"


def csv_cell(name: str) -> str:
    text = _FORMULA.sub("'", name)
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;]|^\s|\s$', text) else text


def _numbers(table: Floats) -> list[str]:
    """Each row's values joined by commas, with nothing for NaN."""
    text = orjson.dumps(np.ascontiguousarray(table), option=orjson.OPT_SERIALIZE_NUMPY).decode()
    return text[2:-2].replace("null", "").split("],[")


def _seconds(t_ns: int) -> str:
    seconds, fraction = divmod(abs(t_ns), SECOND_NS)
    return f"{'-' if t_ns < 0 else ''}{seconds}.{fraction:09d}"


def write_geojson(output: Output) -> None:
    head: dict[str, Any] = {"type": "FeatureCollection"}
    if _is_local(output):
        head["crs"] = _LOCAL_CRS
    output.sink.write(orjson.dumps(head)[:-1] + b',"features":[')
    separator = b"\n"
    for line in output.lines():
        output.sink.write(separator + orjson.dumps(_feature(line)))
        separator = b",\n"
    output.sink.write(b"\n]}\n")


def _is_local(output: Output) -> bool:
    frames = sorted({line.frame for line in output.selection})
    local = [frame for frame in frames if not is_geographic(frame)]
    if local and (mapped := [frame for frame in frames if frame not in local]):
        raise InputError(
            f"One GeoJSON file can't hold both degrees (frame {mapped[0]!r}) and local metres "
            f"(frame {local[0]!r}). Choose with --frame or --track."
        )
    if local:
        output.warnings.append(
            f"The frame {local[0]!r} has no place on Earth, so the coordinates are its metres, "
            "not degrees. A web map will draw them in the wrong place."
        )
    return bool(local)


def _feature(line: Line) -> dict[str, Any]:
    rows, on_earth = line.rows, is_geographic(line.frame)
    points = rows.xyz.copy()
    if on_earth:
        latitude, longitude = to_degrees(line.frame, points[:, 0], points[:, 1])
        if not np.isfinite(latitude + longitude).all():
            raise InputError(
                f"{line.track!r} has positions that lie outside {line.frame}, and so have no "
                "degrees. Export it as CSV or Parquet."
            )
        # Past 180 degrees rather than back round the globe. Nine decimals are 0.1 mm.
        points[:, 0] = np.unwrap(longitude, period=360).round(9)
        points[:, 1] = latitude.round(9)
    single = len(rows) == 1
    properties = {
        "track": line.track,
        "frame": line.frame,
        "stretch": line.stretch,
        "units": "degrees" if on_earth else "metres",
        "from_ns": rows.t_ns.min(),
        "to_ns": rows.t_ns.max(),
        "error_m": line.error_m,
        "receipts": [receipt.id for receipt in line.receipts],
        "provisional": line.provisional,
        **({"transforms": line.transforms} if line.transforms else {}),
    }
    return {
        "type": "Feature",
        "properties": {**to_json(properties), "times": _rfc3339(rows.t_ns)},
        "geometry": {
            "type": "Point" if single else "LineString",
            "coordinates": (points[0] if single else points).tolist(),
        },
    }

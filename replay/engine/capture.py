"""A capture read to its end: projected, screened, sorted and ready to be written."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np

from pipeline.events import limits
from pipeline.events.errors import InputError, LimitError
from pipeline.events.names import name_fault, printable
from pipeline.events.observation import code_names
from pipeline.events.rejects import Reject, decode_rejects, encode_rejects, screen
from pipeline.events.rows import EXTRAS, LOST, Batch, Codes, Floats, Ints, Mask, Rows, used_codes
from pipeline.kernels.degrees import projection
from replay.engine.spool import Columns, Kept, Scratch, Spool, key_order, take
from replay.engine.state import Reports
from replay.engine.survey import GAP_LIMITS_S, FileOrder, Survey
from replay.readers.formats import detect, reader_for, unused_flags
from replay.readers.interface import DEGREES, Chunk, ReadOptions
from replay.readers.ros.parts import whole_of
from replay.readers.source import Source

PART_ROWS = 8 * limits.SLICE_ROWS
NAMES = 1_000_000
# A file that starts with this many rejects and no usable row is given up.
HOPELESS_REJECTS = 100_000
# Twice a zone's own half-width. Out there, lengths are stretched by 0.5% at most.
REACH_DEGREES = 6.0
_POLAR = 61


class Capture:
    """Reads `chunks` to their end, so that any fault is found before anything is stored.

    A store may hold the file in another form, under another id. `v1` gives it as the first version
    of its reader read it, if that may be otherwise, and `apart` gives a bag's parts one by one.
    """

    def __init__(self, source: Source, chunks: Iterable[Chunk], scratch: Scratch) -> None:
        self.source = source
        self.reports = Reports(scratch)
        self.v1: Callable[[], Capture | None] | None = None
        self.apart: Callable[[], list[Capture]] = list
        self.accepted = self.rejected = self.lost = 0
        self.first_reject: Reject | None = None
        self.scratch, self._spool = scratch, Spool(scratch)
        self._rejects: list[Kept] = []
        self._tracks: dict[str, int] = {}
        self._frames: dict[str, int] = {}
        self._projection, self._order = Projection(), FileOrder()
        for chunk in chunks:
            self._add(chunk)
            if not self.accepted and self.rejected > HOPELESS_REJECTS:
                break
        if not self.accepted:
            raise self._unusable()
        if unset := source.kept.keys() - self.reports.fields:
            raise source.error(
                f"no row has a value for --keep {source.kept[min(unset)]!r}. Check its name."
            )
        for warning in self._order.warnings():
            source.warn(warning)
        self.survey = Survey(self.parts())
        self.id = self.id_from(self.survey.capture_id)

    def id_from(self, rows_id: bytes) -> bytes:
        """The same rows with other kept fields are another capture."""
        if not self.source.kept:
            return rows_id
        kept = "".join(f"\0{name}\0{path}" for name, path in sorted(self.source.kept.items()))
        return hashlib.sha256(rows_id + kept.encode(errors="replace")).digest()[: len(rows_id)]

    def with_state(self) -> Iterator[Batch]:
        """`parts`, with the reports of state among them."""
        if self.reports.tracks:
            frames = tuple(self._frames)
            parts = ((code, to_rows(each, frames)) for code, each in self._spool.parts(PART_ROWS))
            yield from self.reports.with_rows(parts, list(self._tracks))

    def parts(self) -> Iterator[tuple[str, Rows]]:
        """Track after track, in time order, in whole slices but for each track's end."""
        tracks, frames = list(self._tracks), tuple(self._frames)
        for code, columns in self._spool.parts(PART_ROWS):
            yield tracks[code], to_rows(columns, frames)

    def whole_tracks(self) -> Iterator[tuple[str, Rows]]:
        for track, parts in groupby(self.parts(), itemgetter(0)):
            yield track, Rows.concat([rows for _, rows in parts])

    def rejects(self) -> Iterator[Reject]:
        for stored in self._rejects:
            yield from decode_rejects(stored[:].tobytes())

    def gap_s(self, track: str) -> float:
        facts = self.survey.tracks.get(track)  # A track with only state has none.
        return max(facts.gap_s if facts else GAP_LIMITS_S[0], self.source.least_gap_s)

    def _add(self, chunk: Chunk) -> None:
        batch, unplaced = self._projected(chunk.batch)
        batch, screened = screen(batch, self.source.name)
        self._keep_rejects(
            sorted([*chunk.rejects, *unplaced, *screened], key=lambda r: r.line or 0)
        )
        if len(batch):
            self._add_rows(batch)
        if batch.reports:
            codes, names = code_names([report.track for report in batch.reports])
            self.reports.add(self._interned(codes, names, self._tracks), batch.reports)

    def _add_rows(self, batch: Batch) -> None:
        lost = int(np.count_nonzero(batch.rows.frame == LOST))
        self.accepted, self.lost = self.accepted + len(batch) - lost, self.lost + lost
        track = self._interned(batch.track, batch.tracks, self._tracks)
        frame = self._interned(batch.rows.frame, batch.rows.frames, self._frames)
        order = key_order(track)
        track, columns = track[order], take(to_columns(replace(batch.rows, frame=frame)), order)
        line = batch.line
        self._order.add(
            track, columns["t"], lambda row: None if line is None else int(line[order][row])
        )
        self._spool.add(track, columns)

    def _projected(self, batch: Batch) -> tuple[Batch, list[Reject]]:
        if DEGREES not in batch.rows.frames:
            return batch, []
        nowhere = off_globe(batch.rows)
        rejects = [
            self.source.reject(
                None if batch.line is None else int(batch.line[row]),
                "position",
                "Latitude must be within 90 degrees and longitude within 180, and not both 0.",
                "lon={!r} lat={!r}".format(*batch.rows.xyz[row].tolist()),
            )
            for row in np.flatnonzero(nowhere).tolist()
        ]
        batch = batch.take(~nowhere) if rejects else batch
        return replace(batch, rows=self._projection.project(batch.rows)), rejects

    def _keep_rejects(self, rejects: Sequence[Reject]) -> None:
        self.rejected += len(rejects)
        self.first_reject = self.first_reject or next(iter(rejects), None)
        for record in encode_rejects(rejects):
            self._rejects.append(self.scratch.keep(np.frombuffer(record, np.uint8)))

    def _interned(self, codes: Codes, names: Sequence[str], table: dict[str, int]) -> Codes:
        """`codes` as indexes into `table`, which gains the usable names that it lacks."""
        lookup = [
            table.setdefault(name, len(table)) if name in table or not name_fault(name) else LOST
            for name in names
        ]
        if len(table) > NAMES:
            raise LimitError(
                f"{self.source.name}: there are over {NAMES:,} tracks or frames. "
                "Check --columns track=NAME and frame=NAME."
            )
        same = lookup == list(range(len(lookup)))
        return codes if same else np.array([*lookup, LOST], np.int32).take(codes)

    def _unusable(self) -> InputError:
        if (first := self.first_reject) is None or self.lost > self.rejected:
            return self.source.error(self.source.if_all_lost)
        quoted = f" It reads: {printable(first.text[:120])}" if first.text else ""
        rows = "the only row" if self.rejected == 1 else f"the first of {self.rejected:,} rows"
        return self.source.error(
            f"no row can be used. This is {rows}: {first.message}{quoted}", first.line
        )


def open_capture(
    path: Path,
    options: ReadOptions,
    scratch: Scratch,
    on_progress: Callable[[float], None] = lambda _: None,
    *,
    to_undo: bool = False,
) -> Capture:
    """With `to_undo`, a file that is now refused is given in its `v1` form, if it has one."""

    def read(source: Source) -> Iterator[Chunk]:
        name = source.details["format"] = options.format or detect(source)
        for flag in unused_flags(name, options):
            source.warn(f"{flag} has no effect on the format {name}.")
        return reader_for(name)(source, options)

    with Source(path, options.encoding, on_progress) as source:
        is_pipe = path.is_fifo()
        again = partial(Source, source.content, options.encoding)
        capture = in_both_forms(read, source, again, scratch, to_undo=to_undo)
        if is_pipe and capture.v1:  # The copy of a pipe ends with this block.
            capture.v1()
        return capture


def in_both_forms(
    read: Callable[[Source], Iterable[Chunk]],
    source: Source,
    again: Callable[[], Source],
    scratch: Scratch,
    *,
    to_undo: bool,
) -> Capture:
    """The capture, which reads its `v1` form from a new source when that is asked for."""

    @cache
    def v1() -> Capture | None:
        with again() as earlier, suppress(InputError):
            earlier.as_v1 = True
            return Capture(earlier, read(earlier), scratch)
        return None

    try:
        capture = Capture(source, read(source), scratch)
    except InputError:
        if to_undo and (earlier := v1()):
            return earlier
        raise
    capture.v1 = v1 if source.differs_from_v1 else None
    return capture


def open_parts(
    paths: Sequence[Path],
    options: ReadOptions,
    scratch: Scratch,
    on_progress: Callable[[float], None],
) -> Capture:
    """The parts of a bag as one recording."""

    @cache
    def apart() -> list[Capture]:
        found = []
        for path in paths:
            with suppress(InputError):  # A part may hold no pose of its own.
                found.append(open_capture(path, options, scratch))
        return found

    with Source(whole_of(paths[0]), None, on_progress) as source:
        source.parts = paths
        source.details |= {"format": "ros", "parts": ", ".join(path.name for path in paths)}
        for flag in unused_flags("ros", options):
            source.warn(f"{flag} has no effect on the format ros.")
        capture = Capture(source, reader_for("ros")(source, options), scratch)
        capture.apart = apart
        return capture


def read_capture(path: Path, options: ReadOptions | None = None) -> dict[str, Rows]:
    """Each track's usable rows in time order, all in memory."""
    with closing(Scratch()) as scratch:
        return dict(open_capture(path, options or ReadOptions(), scratch).whole_tracks())


def to_columns(rows: Rows) -> Columns:
    columns: Columns = {"t": rows.t_ns, "xyz": rows.xyz, **rows.extras}
    if rows.frame.any():
        columns["frame"] = rows.frame
        columns["xyz"] = np.where((rows.frame == LOST)[:, None], 0.0, rows.xyz)
    return columns


def to_rows(columns: Columns, frames: tuple[str, ...]) -> Rows:
    frame = columns["frame"] if "frame" in columns else np.zeros(len(columns["t"]), np.int32)
    extras = {name: columns[name] for name in EXTRAS if name in columns}
    return Rows(columns["t"], columns["xyz"], frame, frames, extras)


@dataclass(frozen=True)
class _Zone:
    number: int
    north: bool

    @classmethod
    def around(cls, lon: float, lat: float) -> "_Zone":
        number = int((lon + 180) // 6) % 60 + 1 if -80 <= lat <= 84 else _POLAR
        return cls(number, lat >= 0)

    @property
    def frame(self) -> str:
        return f"EPSG:{(32600 if self.north else 32700) + self.number}"

    def reaches(self, lon: Floats, lat: Floats) -> Mask:
        poleward = lat if self.north else -lat
        if self.number == _POLAR:
            return poleward >= 79
        turned = lon - (6 * self.number - 183) + 180
        off_centre = (turned if 0 <= turned.min() <= turned.max() < 360 else turned % 360) - 180
        return (np.abs(off_centre) <= REACH_DEGREES) & (poleward >= -10) & (poleward <= 85)


class Projection:
    """Degrees to UTM metres, rounded to the millimetre. The first fix picks the zone, which is
    used up to REACH_DEGREES away, so a track keeps its frame across a border or the equator.
    """

    def __init__(self) -> None:
        self._zones: list[_Zone] = []

    def project(self, rows: Rows) -> Rows:
        """`rows` with those in the frame DEGREES moved to UTM. None may be `off_globe`."""
        left = np.flatnonzero(in_degrees(rows))
        if not len(left):
            return rows
        xyz, frame = rows.xyz.copy(), rows.frame.copy()
        index = 0
        while len(left):
            which = _or_all(left, len(rows))
            lon, lat = rows.xyz[which, 0], rows.xyz[which, 1]
            if index == len(self._zones):
                self._zones.append(_Zone.around(float(lon[0]), float(lat[0])))
            near = self._zones[index].reaches(lon, lat)
            which = _or_all(left[near], len(rows))
            convert = projection(self._zones[index].frame).transform
            for axis, metres in enumerate(convert(rows.xyz[which, 0], rows.xyz[which, 1])):
                xyz[which, axis] = np.rint(metres * 1000) / 1000 + 0.0
            frame[which] = len(rows.frames) + index
            left, index = left[~near], index + 1
        frame, frames = used_codes(frame, (*rows.frames, *(zone.frame for zone in self._zones)))
        return replace(rows, xyz=xyz, frame=frame, frames=frames)


def _or_all(rows: Ints, count: int) -> Ints | slice:
    """A slice is much quicker to index with."""
    return slice(None) if len(rows) == count else rows


def in_degrees(rows: Rows) -> Mask:
    mask: Mask = np.isin(rows.frame, [i for i, name in enumerate(rows.frames) if name == DEGREES])
    return mask


def off_globe(rows: Rows) -> Mask:
    """Rows in degrees that name no place. Receivers with no fix send exactly (0, 0)."""
    lon, lat = rows.xyz[:, 0], rows.xyz[:, 1]
    placed = (np.abs(lat) <= 90) & (lon >= -180) & (lon <= 360) & ((lon != 0) | (lat != 0))
    mask: Mask = in_degrees(rows) & ~placed
    return mask

"""Reading a table from its text, for tests of the readers."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline.events.policy import PolicyRules
from pipeline.events.rows import LOST, Rows
from pipeline.events.times import to_ns
from pipeline.kernels.degrees import to_degrees
from replay.engine.capture import open_capture
from replay.engine.driver import inspection_of
from replay.engine.results import Inspection
from replay.engine.spool import Scratch
from replay.readers.formats import read_options

CASES = Path(__file__).parents[1] / "replay" / "cases"
START_NS = to_ns("2025-03-14T10:00:00Z")


@dataclass
class Table:
    tracks: dict
    rejects: list
    found: Inspection

    @property
    def rows(self):
        (rows,) = self.tracks.values()
        return rows

    @property
    def times(self):
        return self.rows.t_ns.tolist()

    @property
    def xyz(self):
        return self.rows.xyz.tolist()

    @property
    def seconds(self):
        """Since 10:00 UTC on 2025-03-14, when most of the cases start."""
        return [(t_ns - START_NS) / 1e9 for t_ns in self.times]

    @property
    def degrees(self):
        """Each row's latitude and longitude, or None for a `lost` marker."""
        (frame,) = self.rows.frames
        places = np.column_stack(to_degrees(frame, *self.rows.xyz[:, :2].T)).round(6).tolist()
        return [None if lost else tuple(p) for p, lost in zip(places, self.lost, strict=True)]

    @property
    def lost(self):
        return (self.rows.frame == LOST).tolist()

    @property
    def counts(self):
        return {track: len(rows) for track, rows in self.tracks.items()}

    @property
    def refused(self):
        return [(reject.line, reject.reason) for reject in self.rejects]

    @property
    def warnings(self):
        return "\n".join(self.found.warnings)


def read_path(path, **options):
    with closing(Scratch()) as scratch:
        capture = open_capture(path, read_options(options), scratch)
        parts = {}
        for track, rows in capture.parts():
            parts.setdefault(track, []).append(rows)
        tracks = {track: Rows.concat(own).canonical() for track, own in parts.items()}
        return Table(tracks, list(capture.rejects()), inspection_of(capture, PolicyRules()))


def read_text(folder, content, name="a.csv", **options):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_path(folder / name, **options)

"""Reading a table from its text, for tests of the readers."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from pipeline.events.policy import PolicyRules
from pipeline.events.rows import Rows
from replay.engine.capture import open_capture
from replay.engine.driver import inspection_of
from replay.engine.results import Inspection
from replay.engine.spool import Scratch
from replay.readers.formats import read_options

CASES = Path(__file__).parents[1] / "replay" / "cases"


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

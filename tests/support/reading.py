"""What a reader alone makes of a file, before projection and screening."""

from dataclasses import dataclass

from pipeline.events.rows import Batch
from replay.readers.formats import detect, reader_for
from replay.readers.interface import ReadOptions
from replay.readers.source import Source


@dataclass
class Read:
    tracks: dict
    rejects: list
    warnings: str

    @property
    def counts(self):
        return {track: len(rows) for track, rows in self.tracks.items()}

    @property
    def only(self):
        (rows,) = self.tracks.values()
        return rows


def read(path, **options):
    with Source(path) as source:
        reader = reader_for(options.get("format") or detect(source))
        chunks = list(reader(source, ReadOptions(**options)))
    tracks = Batch.concat([chunk.batch for chunk in chunks]).by_track()
    rejects = [reject for chunk in chunks for reject in chunk.rejects]
    return Read({k: rows.canonical() for k, rows in tracks}, rejects, "\n".join(source.warnings))


def same_rows(a, b):
    def parts(rows):
        extras = {name: values.tobytes() for name, values in rows.extras.items()}
        return rows.t_ns.tolist(), rows.xyz.tobytes(), rows.frame.tolist(), rows.frames, extras

    return parts(a) == parts(b)

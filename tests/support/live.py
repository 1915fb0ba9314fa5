"""What a log holds, read without any view, and commands run as processes of their own."""

import json
import os
import signal
import subprocess
import sys

from pipeline.events.observation import Observation, to_batch
from pipeline.events.records import Slices, decode_record
from pipeline.events.rejects import decode_rejects
from pipeline.events.rows import LOST
from pipeline.events.topics import Topic
from tests.support.kafka import eventually

JUNK = b"\xc1 not msgpack"


def walk(track, xs, start=0, **fields):
    """A batch with one observation a second, along the x axis."""
    return to_batch(
        [
            Observation(track=track, t_ns=second * 10**9, x=x, y=0.0, **fields)
            for second, x in enumerate(xs, start)
        ]
    )


def logged(log):
    """Every row of `observations` as (track, t_ns, x), sorted. A marker's x is None."""
    found = []
    for partition in range(log.partitions):
        for record in log.scan(Topic.OBSERVATIONS, partition):
            if record.value != JUNK and isinstance(slices := decode_record(record.value), Slices):
                rows, codes = slices.rows, slices.batch().track.tolist()
                xs = [
                    None if frame == LOST else x
                    for frame, x in zip(rows.frame.tolist(), rows.xyz[:, 0].tolist(), strict=True)
                ]
                tracks = [slices.tracks[code] for code in codes]
                found += zip(tracks, rows.t_ns.tolist(), xs, strict=True)
    return sorted(found, key=lambda row: row[:2])


def logged_rejects(log):
    return [reject for r in log.scan(Topic.REJECTS, 0) for reject in decode_rejects(r.value)]


class Ingest(subprocess.Popen):
    """`trackseal ingest ... --json`, killed at the end of a `with` block."""

    def __init__(self, store, *arguments, env=None):
        self._errors = store.with_name(f"ingest-{os.urandom(4).hex()}.err")
        command = [sys.executable, "-Werror::DeprecationWarning", "-m", "pipeline.cli", "ingest"]
        command += [*map(str, arguments), "--store", str(store), "--json"]
        with self._errors.open("wb") as errors:
            environment = os.environ | (env or {})
            super().__init__(command, env=environment, stdout=subprocess.PIPE, stderr=errors)

    def __exit__(self, *details):
        self.kill()
        print(self.said())
        return super().__exit__(*details)

    def said(self):
        return self._errors.read_text()

    def until(self, condition):
        eventually(lambda: condition() or self.poll() is not None, 60)
        assert self.poll() is None, self.stdout.read()

    def connected(self):
        self.until(lambda: "Connected to" in self.said())

    def stop(self, number=signal.SIGTERM):
        """Its summary, after a clean exit."""
        self.send_signal(number)
        output, _ = self.communicate(timeout=60)
        assert self.returncode == 0, output
        return json.loads(output)

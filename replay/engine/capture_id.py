"""A capture's id: a hash of its observations, so that it is the same however the file is saved.

Stores hold these ids, so what is hashed must never change.
"""

import hashlib
from collections.abc import Mapping

import numpy as np

from pipeline.events.records import CAPTURE_ID_BYTES
from pipeline.events.rows import LOST, Rows


class TrackHash:
    """Hashes one track's rows in time order. How they are cut into parts makes no difference."""

    def __init__(self) -> None:
        self.rows = 0
        self._frame: str | None = None
        self._columns: dict[str, hashlib._Hash] = {}

    def add(self, rows: Rows) -> None:
        if not len(rows):
            return
        self._update("t_ns", np.ascontiguousarray(rows.t_ns, "<i8").data)
        self._update("xyz", np.ascontiguousarray(rows.xyz, "<f8").data)
        for row in [0, *(np.flatnonzero(rows.frame[1:] != rows.frame[:-1]) + 1).tolist()]:
            frame = "" if rows.frame[row] == LOST else rows.frames[rows.frame[row]]
            if frame != self._frame:
                self._update("frame", f"{self.rows + row} {frame}\n".encode())
                self._frame = frame
        for name, values in rows.extras.items():
            if len(known := np.flatnonzero(~np.isnan(values))):
                self._update(
                    name, np.column_stack([known + self.rows, values[known]]).astype("<f8").data
                )
        self.rows += len(rows)

    def digest(self) -> bytes:
        parts = (name.encode() + self._columns[name].digest() for name in sorted(self._columns))
        return hashlib.sha256(b"".join(parts)).digest()

    def _update(self, column: str, data: bytes | memoryview) -> None:
        self._columns.setdefault(column, hashlib.sha256()).update(data)


def capture_id(digests: Mapping[str, bytes]) -> bytes:
    """The id for the tracks that have these digests."""
    whole = hashlib.sha256(b"trackseal capture 1\0")
    for track in sorted(digests):
        whole.update(track.encode() + b"\0" + digests[track])
    return whole.digest()[:CAPTURE_ID_BYTES]

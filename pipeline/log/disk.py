"""Room on the disk. Deleting from SQLite needs some, so the embedded log keeps a reserve."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

MIB = 2**20


def free_bytes(folder: Path) -> int:
    return shutil.disk_usage(folder).free


def used_bytes(path: Path, but: str | None = None) -> int:
    """What `du` shows for a file or a folder, without the files that match the pattern `but`."""
    total = 0
    for each in (path, *path.rglob("*")):
        if but and each.match(but):
            continue
        with suppress(OSError):  # it has just gone
            total += each.lstat().st_blocks * 512
    return total


class Reserve:
    """A file that only holds space, and is deleted when the disk is full."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._size: int | None = None

    def release_if_full(self) -> None:
        with suppress(OSError):
            if self._path.exists() and free_bytes(self._path.parent) < MIB:
                self._path.unlink()
                self._size = None

    def fit(self, log_bytes: int) -> None:
        """Follow the log's size roughly, as far as there is room."""
        wanted = min(log_bytes // 4, MIB + log_bytes // 64, 32 * MIB) if log_bytes > MIB else 0
        if self._size is not None and self._size * 0.8 <= wanted <= self._size * 1.25:
            return
        with suppress(OSError):
            if not wanted:
                self._path.unlink(missing_ok=True)
            elif free_bytes(self._path.parent) < wanted + 2 * MIB:
                return
            else:
                with self._path.open("ab") as file:
                    # Random, so that a file system that compresses can't make it smaller.
                    file.write(os.urandom(max(0, wanted - file.tell())))
                    file.truncate(wanted)
            self._size = wanted

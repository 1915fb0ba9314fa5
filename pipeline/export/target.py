"""Where an export or a plot goes: a stream, or a file that appears whole or not at all."""

import io
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from pipeline.events.errors import InputError
from pipeline.queries.lines import Line, Selection, joined

LINE_ROWS = 65_536
_OUTSIDE = (
    "A track has no anchor in the period, so the one on either side of it was exported. "
    "--source gives the observations in the period."
)

Target = str | os.PathLike[str] | IO[bytes]


class Sink(io.BufferedIOBase):
    """Counts what passes, so that writers which ask for their position also work on a pipe."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._written = 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._stream.write(data := bytes(data))
        self._written += len(data)
        return len(data)

    def tell(self) -> int:
        return self._written


@dataclass
class Output:
    """An export under way. It counts the lines that it gives to a format's writer."""

    selection: Selection
    sink: Sink
    tracks: set[str] = field(default_factory=set)
    rows: int = 0
    stretches: int = 0
    warnings: list[str] = field(default_factory=list)
    transforms: set[str] = field(default_factory=set)

    def runs(self) -> Iterator[Line]:
        from_ns, to_ns = self.selection.period
        self.warnings += self.selection.notes()
        for run in self.selection:
            self.transforms.update(run.transforms)
            outside = run.rows.t_ns[0] < from_ns or run.rows.t_ns[-1] > to_ns
            if outside and _OUTSIDE not in self.warnings:
                self.warnings.append(_OUTSIDE)
            self.tracks.add(run.track)
            self.rows, self.stretches = self.rows + len(run.rows), run.stretch
            yield run

    def lines(self) -> Iterator[Line]:
        """Whole stretches, with a long one in parts so that memory stays bounded."""
        return joined(self.runs(), LINE_ROWS)


def path_of(target: Target) -> str | None:
    return os.fspath(target) if isinstance(target, str | os.PathLike) else None


def format_of(target: Target, suffixes: Mapping[str, str], otherwise: str = "") -> str:
    """The format that the file's suffix names. With no suffix it is the first one."""
    suffix = Path(path_of(target) or "").suffix.lower() or next(iter(suffixes))
    if suffix not in suffixes:
        known = ", ".join(suffixes)
        raise InputError(f"{suffix[:60]!r} names no format. End the name in {known}{otherwise}.")
    return suffixes[suffix]


@contextmanager
def open_target(target: Target) -> Iterator[Sink]:
    """If the block fails, a file that was at the path stays as it was."""
    if not isinstance(target, str | os.PathLike):
        if isinstance(target, io.TextIOBase):
            raise InputError("The stream takes text. Open it in binary mode, or give a path.")
        yield Sink(target)
        return
    path = Path(target).expanduser()
    try:
        # A pipe or a device such as /dev/stdout must be written to, not replaced.
        special = path.exists() and not path.is_file()
        with path.open("wb") if special else _replacing(Path(os.path.realpath(path))) as stream:
            yield Sink(stream)
    except BrokenPipeError:
        raise
    except OSError as error:
        cause = "its folder doesn't exist" if not path.parent.is_dir() else error.strerror
        raise InputError(f"Can't write {path}: {cause}. Choose another file.") from None


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    partial = path.with_name(f".trackseal-{secrets.token_hex(6)}.part")
    try:
        with partial.open("xb") as stream:
            if path.exists():
                partial.chmod(path.stat().st_mode & 0o777)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)

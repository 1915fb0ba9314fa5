"""A folder in RPent's layout. Nothing here follows a symbolic link or leaves the folder."""

import fcntl
import hashlib
import itertools
import os
import shutil
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.events.drafts import FILE_BYTES
from pipeline.events.errors import InputError, LimitError
from pipeline.memory import paths

FILES = 200_000
CORPUS_BYTES = 2**30
LEGACY = {"task_only": "task-specific", "suite": "task-family"}


class UnmigratedError(InputError):
    """The corpus has one of RPent's older layouts. RPent exits with 1 for that."""

    code = "unmigrated"
    exit_code = 1


@dataclass
class Listing:
    """The files that were read, and why each of the others was not."""

    files: dict[str, bytes] = field(default_factory=dict)
    unread: dict[str, str] = field(default_factory=dict)
    size: int = 0

    def pass_over(self, path: str, why: str) -> None:
        del self.files[path]
        self.unread[path] = why

    def read(self, file: Path, path: str) -> None:
        try:
            if not all(map(paths.is_file_name, path.split("/"))):
                raise InputError("its name holds a character that memory can't keep")
            self.files[path] = content = read_regular(file, FILE_BYTES)
        except InputError as error:
            self.unread[path] = str(error)
            return
        self.size += len(content)
        if len(self.files) > FILES or self.size > CORPUS_BYTES:
            raise LimitError(f"A corpus may hold {FILES} files and {CORPUS_BYTES // 2**20} MiB.")


def digest(content: bytes | None) -> bytes | None:
    return None if content is None else hashlib.sha256(content).digest()


def read_regular(file: Path, limit: int) -> bytes:
    """Raises InputError with a reason that is worded to follow the file's name."""
    try:
        status = file.lstat()
        if stat.S_ISLNK(status.st_mode):
            raise InputError("it is a symbolic link, and links are not followed")
        if not stat.S_ISREG(status.st_mode):
            raise InputError("it is not a regular file")
        if status.st_size > limit:
            raise LimitError(f"it is over the limit of {limit // 1024} KiB")
        with os.fdopen(os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as stream:
            return stream.read(status.st_size + 4096)
    except OSError as error:
        raise InputError(f"it can't be read: {error.strerror}") from None


@contextmanager
def explained(place: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeEncodeError:
        raise InputError(f"This locale can't spell a name in {place}. Set LANG=C.UTF-8.") from None
    except OSError as error:
        raise InputError(
            f"Can't use {error.filename or place}: {error.strerror}. "
            "Check the path, its permissions and the free space, then run this again."
        ) from None


def walk(root: Path, folder: str, listing: Listing) -> None:
    """Read all under `folder`. Hidden files belong to editors and tools, and are skipped."""
    for entry in sorted(os.scandir(root / folder), key=lambda entry: entry.name):
        path = f"{folder}/{entry.name}".lstrip("/")
        if entry.name.startswith("."):
            continue
        if not entry.is_dir(follow_symlinks=False):
            listing.read(Path(entry.path), path)
        elif path.count("/") < paths.DEPTH - 1:
            walk(root, path, listing)
        else:
            listing.unread[path] = f"it is more than {paths.DEPTH} folders deep"


class Folder:
    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.given = Path(root).expanduser()
        self.root = Path(os.path.realpath(self.given))
        if self.root.exists() and not self.root.is_dir():
            raise InputError(f"{self.given} is a file. Give the folder of one robot's memory.")

    def require(self) -> None:
        if not self.root.is_dir():
            raise InputError(f"There is no folder {self.given}. Check --memory-dir.")

    def has_earliest_layout(self) -> bool:
        """Audits lie beside `recipe_<cell>.jsonl`, here or in `results*/`, with no layers."""
        patterns = "recipe_*.jsonl", "results*/recipe_*.jsonl"
        found = any(any(self.root.glob(pattern)) for pattern in patterns)
        return found and not any((self.root / name).exists() for name in (*paths.LAYERS, *LEGACY))

    def check_layout(self) -> None:
        legacy = [
            f"{old}/ without {new}/"
            for old, new in LEGACY.items()
            if (self.root / old).is_dir() and not (self.root / new).is_dir()
        ]
        if legacy or self.has_earliest_layout():
            raise UnmigratedError(
                f"{self.given} is a legacy memory directory: it has "
                f"{' and '.join(legacy) or 'recipe_<cell>.jsonl files and no layers'}. Run "
                f"`trackseal memory migrate {self.given} NEW_FOLDER`, and use the new folder."
            )

    def scan(self) -> Listing:
        """The layers, the Flash planner's folders and the root's Markdown."""
        listing = Listing()
        with explained(self.given):
            for file in sorted(self.root.glob("[!.]*.md")):
                listing.read(file, file.name)
            for layer in paths.FOLDERS:
                if self._inside(layer).is_dir():
                    walk(self.root, layer, listing)
        return listing

    def strays(self) -> list[str]:
        """Names at the root that are neither memory nor RPent's `_internal`."""
        with explained(self.given):
            names = sorted(file.name for file in self.root.glob("[!.]*"))
        known = *paths.FOLDERS, "_internal"
        return [name for name in names if name not in known and not name.endswith(".md")]

    def holds(self, path: str) -> bool:
        return os.path.lexists(self.root / path)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """RPent's own lock, so the two tools can work on one folder."""
        with explained(self.given):
            self._inside("_internal").mkdir(parents=True, exist_ok=True)
            lock = self._inside("_internal/merge.lock").open("ab")
        with lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def replace(
        self, contents: Mapping[str, bytes | None], expected: Mapping[str, bytes]
    ) -> list[str]:
        """Write or delete files, under the lock, and return the paths that were.

        All are staged first, so a full disk changes nothing and no reader sees part of a file.
        One that no longer holds what is `expected` has just been edited, and is left alone.
        """
        if not contents:
            return []
        with explained(self.given):
            staging = self._inside("_internal/.staging")
            shutil.rmtree(staging, ignore_errors=True)
            staging.mkdir()
            try:
                # An audit is never there without its recipe, nor the index before its notes.
                order = sorted(contents, key=lambda path: _write_order(path, contents[path]))
                for number, path in enumerate(order):
                    if (content := contents[path]) is not None:
                        self._inside(path).parent.mkdir(parents=True, exist_ok=True)
                        _write_new(staging / str(number), content)
                return [
                    path
                    for number, path in enumerate(order)
                    if self._swap(path, staging / str(number), expected.get(path))
                ]
            finally:
                shutil.rmtree(staging, ignore_errors=True)

    def inbox(self, cell: str) -> list[Path]:
        """The cell's top-level `*.md`, in name order."""
        with explained(self.given):
            return sorted(self._inside(f"_internal/inbox/{cell}").glob("[!.]*.md"))

    def archive(self, cell: str, merged: Mapping[str, bytes | None]) -> None:
        """Move the inbox to `merged/<cell>/`, beside whatever an earlier merge left there.

        `merged` has the digest of each draft that was read. Any that came or changed since stays.
        """
        with explained(self.given):
            inbox = self._inside(f"_internal/inbox/{cell}")
            archive = self._inside(f"_internal/merged/{cell}")
            archive.mkdir(parents=True, exist_ok=True)
            late = {
                file
                for file in self.inbox(cell)
                if file.name not in merged
                or merged[file.name] not in (None, digest(_content(file)))
            }
            for file in sorted(set(inbox.iterdir()) - late):
                file.replace(_free_name(archive / file.name, _content(file)))
            if not late:
                inbox.rmdir()

    def set_aside(self, name: str, content: bytes) -> str:
        """Save into `_internal/conflicts/`, under a name that overwrites nothing."""
        with explained(self.given):
            (conflicts := self._inside("_internal/conflicts")).mkdir(parents=True, exist_ok=True)
            if not (file := _free_name(conflicts / name, content)).exists():
                _write_new(file, content)
        return str(file.relative_to(self.root))

    def _swap(self, path: str, staged: Path, expected: bytes | None) -> bool:
        file = self._inside(path)
        if _content(file) != expected or (expected is None and self.holds(path)):
            return False
        if not staged.exists():
            file.unlink()
            return True
        if expected is not None:
            shutil.copymode(file, staged)
        staged.replace(file)
        return True

    def _inside(self, path: str) -> Path:
        file = self.root
        for part in path.split("/"):
            if (file := file / part).is_symlink():
                raise InputError(
                    f"{file} is a symbolic link, which could lead out of the memory folder. "
                    "Put the real file or folder there."
                )
        return file


def _write_order(path: str, content: bytes | None) -> tuple[bool, bool, str]:
    return path == paths.INDEX, path.endswith(".json") == (content is not None), path


def _content(file: Path) -> bytes | None:
    try:
        return read_regular(file, FILE_BYTES * 32)
    except InputError:
        return None


def _free_name(file: Path, content: bytes | None) -> Path:
    numbered = (file.with_name(f"{file.stem}.{n}{file.suffix}") for n in itertools.count(2))
    return next(
        name
        for name in itertools.chain([file], numbered)
        if not os.path.lexists(name) or (content is not None and _content(name) == content)
    )


def _write_new(file: Path, content: bytes) -> None:
    with file.open("xb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())

"""One capture file: its bytes and text, gzipped or not, and its reader's warnings."""

import codecs
import gzip
import io
import re
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO, Self

from pipeline.events.errors import InputError, LimitError
from pipeline.events.rejects import Reject
from pipeline.events.text import encoding_of, unicode_form

HEAD_BYTES = 2**20
BLOCK_BYTES = 4 * 2**20
LINE_BYTES = 16 * 2**20

_DECIDING_LINES = 100
_PADDING = re.compile(rb"(?<=[,;\t|\n])\0+|(?<!\0)\0++(?=[,;\t|\r\n])")
_LINE_BEYOND_ASCII = re.compile(rb"^[^\n\x80-\xff]*+[\x80-\xff].*", re.MULTILINE)


class Source:
    """A file or a bag's folder. Use it in a `with` block, which removes any temporary copy.

    `details` is shown by `--dry-run`. `least_gap_s` is a floor for the gap limit, for a source
    that is known to report seldom at times. A reader sets `differs_from_v1` if its first version
    may have given other rows for this file, and gives those rows when `as_v1` is set. `parts` are
    the files of a bag that was recorded in several. `if_all_lost` says why no row has a position.
    """

    def __init__(
        self,
        path: Path,
        encoding: str | None = None,
        on_progress: Callable[[float], None] = lambda _: None,
    ) -> None:
        self.path = path
        self.name = path.name or path.resolve().name
        self.details: dict[str, str] = {}
        # The fields that `--keep` names, if the format has a use for them.
        self.kept: Mapping[str, str] = {}
        self.warnings: list[str] = []
        self.least_gap_s = 0.0
        self.as_v1 = self.differs_from_v1 = False
        self.parts: Sequence[Path] = ()
        self.if_all_lost = "there are no rows with a position."
        self.progress = on_progress
        self._encoding = encoding
        self._narrow_encoding: str | None = None
        self._is_cut = False
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def stem(self) -> str:
        """The name without `.gz` and its extension: the default name of a track."""
        return Path(re.sub(r"(?i)(?<=.)\.gz$", "", self.name)).stem

    def warn(self, text: str) -> None:
        if (warning := f"{self.name}: {text}") not in self.warnings:
            self.warnings.append(warning)

    def error(self, text: str, line: int | None = None) -> InputError:
        return InputError(f"{self.name}{'' if line is None else f', line {line}'}: {text}")

    def reject(
        self, line: int | None, reason: str, message: str, text: str = "", track: str | None = None
    ) -> Reject:
        return Reject(
            reason=reason, message=message, source=self.name, line=line, track=track, text=text
        )

    @cached_property
    def head(self) -> bytes:
        """The first bytes, after gzip. A folder has none."""
        if self.path.is_dir():
            return b""
        return next(self.blocks(HEAD_BYTES), b"")

    @cached_property
    def head_text(self) -> str:
        """The first whole lines, or the first objects of JSON that is all on one long line."""
        is_whole = len(self.head) < HEAD_BYTES
        is_one_line = not is_whole and b"\n" not in self.head and b"}" in self.head
        blocks = self.text_blocks(HEAD_BYTES, b"}" if is_one_line else b"\n")
        head = next(blocks, b"")
        # A last line with no line end comes as a block of its own.
        if is_whole and not self.as_v1 and (last := b"".join(blocks)):
            head, self.differs_from_v1 = head + last, True
        return head.decode()

    def unpadded(self, lines: bytes) -> bytes:
        """Without the NULs with which some loggers fill each field to a fixed width."""
        if b"\0" not in lines or self.as_v1:
            return lines
        self.differs_from_v1 = True
        return _PADDING.sub(b"", lines)

    @cached_property
    def table_head(self) -> str:
        return self.unpadded(self.head_text.encode()).decode()

    @contextmanager
    def rewritten(self) -> Iterator[IO[str]]:
        """A file to fill with text, which is then read in the place of this one's content."""
        with (copy := self._scratch() / "text").open("w", encoding="utf-8", newline="") as out:
            yield out
        self.content, self._encoding = copy, None
        for stale in ("head", "head_text", "table_head"):
            vars(self).pop(stale, None)

    @cached_property
    def plain_path(self) -> Path:
        """A path to the content for a library that seeks: a temporary copy, if it is gzipped."""
        if self.path.is_dir():
            return self.path
        with self._opened() as (raw, stream):
            if raw is stream:
                return self.content
        copy = self._scratch() / re.sub(r"(?i)(?<=.)\.gz$", "", self.name)
        with copy.open("wb") as out:
            out.writelines(self.blocks())
        return copy

    def blocks(self, size: int = BLOCK_BYTES) -> Iterator[bytes]:
        """The bytes, after gzip. Progress is reported on the way."""
        with self._opened() as (raw, stream):
            total = max(self.content.stat().st_size, 1)
            while block := stream.read(size) if raw is stream else self._inflate(stream, size):
                self.progress(raw.tell() / total)
                yield block

    def text_blocks(self, size: int = BLOCK_BYTES, end: bytes = b"\n") -> Iterator[bytes]:
        """Valid UTF-8 with no BOM, cut after `end`: by default whole lines, with LF or CRLF."""
        rest = b""
        for index, block in enumerate(self._narrow_blocks(size)):
            if index == 0 and block.startswith(codecs.BOM_UTF8):
                block, self._narrow_encoding = block.removeprefix(codecs.BOM_UTF8), "utf-8"
            # A final CR may be half of a CRLF, so it waits for the next block.
            cut = block.rfind(end) + 1 or block.rfind(b"\r", 0, -1) + 1
            if cut:
                yield self._utf8(b"".join((rest, memoryview(block)[:cut])))
                rest = block[cut:]
            elif len(rest := rest + block) > LINE_BYTES:
                raise LimitError(f"{self.name}: a line is longer than {LINE_BYTES // 2**20} MiB.")
        if (rest := rest.rstrip(b"\0\x1a")) and not self._is_cut:
            yield self._utf8(rest + b"\n")

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line that isn't blank, stripped, with its number from 1."""
        number = 0
        for block in self.text_blocks():
            for line in block.decode().split("\n")[:-1]:
                number += 1
                if line := line.strip():
                    yield number, line

    def _inflate(self, stream: io.BufferedIOBase, size: int) -> bytes:
        block = bytearray()
        try:
            while len(block) < size and (part := stream.read1(size - len(block))):
                block += part
        except EOFError:
            self._is_cut = True
            self.warn("the gzip file is cut short. What comes before the cut was read.")
        return bytes(block)

    def _narrow_blocks(self, size: int) -> Iterator[bytes]:
        """The blocks, turned into UTF-8 if the encoding is given or is a wide one."""
        encoding = self._encoding or unicode_form(self.head)
        if not self._encoding and encoding == "utf-8":
            yield from self.blocks(size)
            return
        self.details["encoding"] = encoding
        decoder = codecs.getincrementaldecoder(encoding)("replace")
        try:
            for block in self.blocks(size):
                if "\ufffd" in (text := decoder.decode(block)):
                    self.warn(f"some bytes are not {encoding}, and were replaced. See --encoding.")
                yield text.encode(errors="replace")
        except UnicodeError:
            raise self.error(f"the text is not {encoding}. Check --encoding.") from None

    def _utf8(self, block: bytes) -> bytes:
        if b"\r" in block and block.count(b"\r") != block.count(b"\r\n"):
            block = re.sub(rb"\r*\n|\r", b"\n", block) if b"\n" in block else block
            block = block.replace(b"\r", b"\n")
        if block.isascii():
            return block
        # Decided once, so that a name reads the same in every block, and not by one damaged line.
        if self._narrow_encoding is None:
            lines = islice(_LINE_BEYOND_ASCII.finditer(block), _DECIDING_LINES)
            windows = [encoding_of(line[0]) == "cp1252" for line in lines]
            self._narrow_encoding = "cp1252" if sum(windows) > len(windows) / 2 else "utf-8"
        if self._narrow_encoding == "cp1252":
            self.details["encoding"] = "cp1252"
            self.warn("the text is not UTF-8, and was read as Windows-1252. See --encoding.")
            return block.decode("cp1252", "backslashreplace").encode()
        # A replacement character would merge names that differ in one damaged byte.
        if (text := block.decode(errors="backslashreplace").encode()) != block:
            self.warn(
                r"some bytes are not UTF-8, and were kept as escapes like \xfc. See --encoding."
            )
        return text

    @cached_property
    def content(self) -> Path:
        """The path, or a copy if it is a pipe, which can be read only once."""
        if not self.path.is_fifo():
            return self.path
        copy = self._scratch() / self.name
        with self.path.open("rb") as pipe, copy.open("wb") as out:
            shutil.copyfileobj(pipe, out)
        return copy

    def _scratch(self) -> Path:
        return Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="trackseal-")))

    @contextmanager
    def _opened(self) -> Iterator[tuple[io.BufferedIOBase, io.BufferedIOBase]]:
        try:
            with self.content.open("rb") as raw:
                gzipped = raw.peek(2).startswith(b"\x1f\x8b")
                yield raw, gzip.GzipFile(fileobj=raw) if gzipped else raw
        except (gzip.BadGzipFile, zlib.error) as error:
            raise self.error(f"the gzip file is damaged ({error}).") from None
        except OSError as error:
            raise InputError(f"{self.path} can't be read: {error.strerror}.") from None

"""Excel workbooks, by openpyxl. A sheet is written out as CSV, a row a line, and read as that."""

import csv
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import timedelta
from itertools import chain, islice
from typing import IO, Any

import openpyxl

from pipeline.events.errors import LimitError, TracksealError
from replay.readers import delimited
from replay.readers.columns import looks_like_header
from replay.readers.interface import Chunk, ReadOptions
from replay.readers.source import Source

UNPACKED_BYTES = 2**30
ROWS = 2**20  # Excel's own limit
_FIRST_ROWS = delimited.TITLE_LINES + 50


def read(source: Source, options: ReadOptions) -> Iterator[Chunk]:
    with source.plain_path.open("rb") as file, _explained(source):
        _check_archive(source, file)
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        with closing(book), source.rewritten() as out:
            sheet = _chosen(source, options, book.worksheets)
            _write(source, sheet, out)
    yield from delimited.read(source, options)
    source.details |= {"format": "xlsx", "table": sheet.title}
    del source.details["separator"]


@contextmanager
def _explained(source: Source) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # They are about styles and drawings.
            yield
    except TracksealError:
        raise
    except Exception as error:  # openpyxl lets through whatever its parsers raise.
        raise source.error(
            f"the workbook or zip archive is damaged ({str(error)[:100]}). Save it again, or "
            "save the sheet as CSV."
        ) from None


def _check_archive(source: Source, file: IO[bytes]) -> None:
    members = zipfile.ZipFile(file).infolist()
    if not any(member.filename == "xl/workbook.xml" for member in members):
        raise source.error(
            "the file is a zip archive, and no .xlsx workbook. Unpack it, or save it as .xlsx."
        )
    if sum(member.file_size for member in members) > UNPACKED_BYTES:
        raise LimitError(f"{source.name}: the workbook unpacks to over 1 GiB. Save it as CSV.")


def _chosen(source: Source, options: ReadOptions, sheets: list[Any]) -> Any:
    listed = ", ".join(repr(sheet.title) for sheet in sheets[:20])
    if options.table is not None:
        named = [sheet for sheet in sheets if sheet.title.lower() == options.table.lower()]
        if not named:
            raise source.error(f"--table names {options.table!r}, and the sheets are {listed}.")
        return named[0]
    fits = {sheet: _fit(sheet, options) for sheet in sheets}
    if not fits:
        raise source.error("the workbook has no sheet of cells.")
    first, *others = (sheet for sheet in sheets if fits[sheet] == max(fits.values()))
    if others and fits[first] > 0:
        listed = ", ".join(repr(sheet.title) for sheet in others[:20])
        source.warn(f"only the sheet {first.title!r} was read. For {listed}, give --table NAME.")
    return first


def _fit(sheet: Any, options: ReadOptions) -> int:
    """How many of a time and two axes a row near the top names; -1 for an empty sheet."""
    rows = (row for row in islice(_rows(sheet), delimited.TITLE_LINES) if row)
    names = (re.split("[;,]", row[0]) if len(row) == 1 else row for row in rows)
    return max((min(looks_like_header(row, options.columns), 3) for row in names), default=-1)


def _write(source: Source, sheet: Any, out: IO[str]) -> None:
    rows = _rows(sheet)
    first = list(islice(rows, _FIRST_ROWS))
    width, writer = max(map(len, first), default=0), csv.writer(out, lineterminator="\n")
    for number, row in enumerate(chain(first, rows)):
        if number == ROWS:
            raise LimitError(f"{source.name}: the sheet has over {ROWS:,} rows.")
        # One column holds whole lines of CSV, if they were opened with another separator.
        if width == 1 or not row:
            out.write(",".join(row) + "\n")
        else:
            writer.writerow(row[:width] + [""] * (width - len(row)))


def _rows(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Some writers state them wrongly.
    for values in sheet.iter_rows(values_only=True):
        row = list(map(_text, values[: delimited.COLUMNS]))
        while row and not row[-1]:
            row.pop()
        yield row


def _text(value: object) -> str:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    return "" if value is None else " ".join(str(value).splitlines())

import zipfile
from datetime import date, datetime, time

import openpyxl
import pytest

from pipeline.events.errors import InputError, LimitError
from replay.readers import workbooks
from tests.support.tables import read_path

HEADER = ["time", "x", "y"]


@pytest.fixture
def write(tmp_path):
    def write(**sheets):
        book = openpyxl.Workbook()
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        book.save(tmp_path / "a.xlsx")
        return tmp_path / "a.xlsx"

    return write


@pytest.mark.parametrize(
    "rows",
    [
        [HEADER, [datetime(2025, 3, 14, 10, 0, 0, 250_000), 1.995, 2]],
        [["Date", *HEADER], [date(2025, 3, 14), time(10, 0, 0, 250_000), 1.995, 2]],
        [["Units: mm"], [], [None, *HEADER, "note"], [None, 1741946400.25, 1995, "2000"]],
        [["time;x;y"], ["1741946400,25;1,9950;2"]],
    ],
)
def test_a_sheet_reads_as_its_csv_would(write, rows):
    table = read_path(write(notes=[["Recorded on a Friday"]], run=rows))
    assert (table.seconds, table.tracks["a"].xyz.tolist()) == ([0.25], [[1.995, 2, 0]])
    assert (table.found.format, table.found.details["table"]) == ("xlsx", "run")


def test_a_rejects_line_is_its_row(write):
    rows = [HEADER, [0, 1, 1, "two\nlines"], [], [1, "#DIV/0!", 1], [2, 1, 1]]
    assert read_path(write(run=rows)).refused == [(4, "position")]


def test_other_sheets_are_named_and_can_be_chosen(write):
    path = write(monday=[HEADER, [0, 1, 1]], tuesday=[HEADER, [0, 2, 2]])
    assert "For 'tuesday', give --table" in read_path(path).warnings
    assert read_path(path, table="Tuesday").xyz == [[2, 2, 0]]
    with pytest.raises(InputError, match="the sheets are 'Sheet', 'monday', 'tuesday'"):
        read_path(path, table="friday")


def test_other_archives_and_huge_ones_are_refused(write, monkeypatch):
    path = write(run=[HEADER, [0, 1, 1]])
    monkeypatch.setattr(workbooks, "UNPACKED_BYTES", 1000)
    with pytest.raises(LimitError, match="Save it as CSV"):
        read_path(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a.csv", "t,x,y")
    with pytest.raises(InputError, match=r"zip archive.*Unpack it"):
        read_path(path)

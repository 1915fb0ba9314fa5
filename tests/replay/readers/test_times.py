from datetime import datetime, timedelta
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.events import limits
from pipeline.events.errors import InputError
from pipeline.events.times import format_time, to_ns
from tests.support.tables import read_text

MOMENT = to_ns("2025-01-31T14:03:09.25Z")


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stamps")

    def read(*cells, heading="t", **options):
        rows = "".join(f"{cell};0;0\n" for cell in cells)
        return read_text(folder, f"{heading};x;y\n{rows}", **options)

    return read


@pytest.mark.parametrize(
    "cell",
    [
        "1738332189.25",
        "1738332189,25",
        "1738332189250",
        "1738332189250.0",
        "1738332189250000",
        "1738332189250000000",
        "1.73833218925e9",
        "1.73833218925E+18",
        "1738332189.24999999999999",
        "1,738,332,189.25",
        "2025-01-31T14:03:09.25Z",
        "2025-01-31 16:03:09.250+02:00",
        "2025-01-31T09:03:09,25-0500",
        "2025-01-31 14:03:09.25 UTC",
        "2025-01-31 15:03:09.25 GMT+1",
        "2025-01-31 14:03:09.25",
        "2025/01/31 14:03:09.25",
        "20250131T140309.25Z",
        "20250131140309.25",
        "31/01/2025 14:03:09.25",
        "1/31/25 2:03:09.25 PM",
        "31.01.2025, 14:03:09.25",
        "Fri, 31 Jan 2025 14:03:09.25 +0000",
        "January 31st, 2025 2:03:09.25 p.m.",
    ],
)
def test_every_spelling_of_a_moment_gives_its_nanosecond(read, cell):
    assert read(cell).times == [MOMENT]


@settings(max_examples=25)
@given(
    st.lists(st.integers(-limits.TIME_NS + 10**4, limits.TIME_NS - 10**4), min_size=1, max_size=5)
)
def test_no_digit_is_lost(read, times):
    seconds = [Decimal(t).scaleb(-9) for t in times]
    for cells in (
        [f"{s:f}" for s in seconds],
        [f"{s:e}" for s in seconds],
        map(format_time, times),
    ):
        assert read(*cells, heading="t [s]", decimal="point").times == sorted(times)


@pytest.mark.parametrize(
    "cell",
    ["9999-01-01 00:00:00", "2610-01-01 00:00:00", "2025-02-30 00:00:00", "2025-01-01 25:00"],
)
def test_an_impossible_date_is_a_reject(read, cell):
    good = ["2025-01-01 00:00:00"] * 5000
    assert read(*good, cell).refused == [(5002, "time")]


def test_a_heading_or_a_flag_gives_the_unit(read):
    assert read("1500", heading="time_ms").times == [1_500_000_000]
    assert read("1500", heading="t [µs]").times == [1_500_000]
    assert read("1500", time_unit="ns").times == [1500]


def test_a_count_that_is_no_date_in_any_unit_is_asked_about(read):
    with pytest.raises(InputError, match=r"50000000000.*--time-unit"):
        read("50000000000")
    assert "--time-unit" in read(*range(0, 1000, 100)).warnings


def test_spreadsheet_days_are_asked_about(read):
    cells = "45688.5855237269", "45688.5855353009"
    with pytest.raises(InputError, match="excel"):
        read(*cells)
    assert read(*cells, time_unit="excel").times == [MOMENT, MOMENT + 10**9]


def test_day_or_month_first_is_settled_by_a_row_far_down(read):
    early = ["01/02/2025 10:00:00"] * 250_000
    assert read(*early, "13/02/2025 10:00:00").times[0] == to_ns("2025-02-01T10:00:00Z")
    assert read(*early[:9], "01/13/2025 10:00:00").times[0] == to_ns("2025-01-02T10:00:00Z")


def test_day_or_month_first_is_asked_for_when_nothing_shows_it(read):
    with pytest.raises(InputError, match=r"'01/02/2025'.*--date-order"):
        read("01/02/2025 10:00")
    with pytest.raises(InputError, match="mixes both orders"):
        read("13/02/2025 10:00", "02/13/2025 10:00")
    times = read("01/02/2025 10:00", date_order="month-first").times
    assert times == [to_ns("2025-01-02T10:00:00Z")]


def test_times_with_no_zone_warn_and_take_the_flag(read):
    assert "--timezone" in read("2025-07-01 12:00:00").warnings
    assert not read("2025-07-01T12:00:00Z").warnings
    for zone in ("Europe/Berlin", "+02:00", "UTC+2"):
        table = read("2025-07-01 12:00:00", "2025-07-01T11:00:00Z", timezone=zone)
        assert table.times == [to_ns("2025-07-01T10:00:00Z"), to_ns("2025-07-01T11:00:00Z")]
    with pytest.raises(InputError, match="not a zone"):
        read("2025-07-01 12:00:00", timezone="../Mars")


def test_the_repeated_hour_is_told_apart_and_the_skipped_one_refused(read):
    minutes = [*range(90, 180, 10), *range(120, 200, 10)]
    cells = [datetime(2025, 10, 26) + timedelta(minutes=m) for m in minutes]
    table = read(*cells, "2025-03-30 02:30:00", timezone="Europe/Berlin")
    start = to_ns("2025-10-25T23:30:00Z")
    assert table.times == [start + i * 600 * 10**9 for i in range(len(cells))]
    assert table.refused == [(len(cells) + 2, "time")] and "repeat" in table.warnings


def test_a_time_split_over_two_columns(read):
    assert read("31/01/2025;14:03:09.25", heading="Date;Time").times == [MOMENT]
    assert read("1738332189;250000000", heading="sec;nanosec").times == [MOMENT]
    assert read("1738332189;250000000", heading="stamp.secs;stamp.nsecs").times == [MOMENT]
    assert read("1738332189;250000", heading="tv_sec;tv_usec").times == [MOMENT]
    assert read("1738332189.25;1738332189250000", heading="time_sec;time_usec").times == [MOMENT]
    assert "1970-01-01" in read("14:03:09").warnings

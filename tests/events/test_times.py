from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline import InputError
from pipeline.events import limits
from pipeline.events.json_output import to_json
from pipeline.events.times import NoZoneWarning, format_time, to_ns

T = 1_700_000_000_123_456_789


@pytest.mark.parametrize(
    ("given_", "t_ns"),
    [
        ("1700000000.123456789", T),
        (" 1.700000000123456789e9 ", T),
        ("2023-11-14T22:13:20.123456789Z", T),
        ("2023-11-15 00:13:20,123456789+02:00", T),
        ("2023-11-14t22:13z", 1_699_999_980 * 10**9),
        ("-0.5", -(10**9) // 2),
        (T, T),
        (np.int64(T), T),
        (1700000000.1, 1_700_000_000_100_000_000),
        (pd.Timestamp(T, tz="UTC"), T),
        (np.datetime64(T, "ns"), T),
        (datetime(1970, 1, 1, 2, 0, 1, 5, timezone(timedelta(hours=2))), 1_000_005_000),
    ],
)
def test_a_time_keeps_every_digit(given_, t_ns):
    assert to_ns(given_) == t_ns


@given(st.integers(-limits.TIME_NS, limits.TIME_NS))
def test_a_formatted_time_reads_back(t_ns):
    assert to_ns(format_time(t_ns)) == t_ns


@pytest.mark.parametrize("naive", ["1970-01-02", "1970-01-02T00:00:00", datetime(1970, 1, 2)])
def test_a_time_with_no_zone_is_utc_with_a_warning(naive):
    with pytest.warns(NoZoneWarning):
        assert to_ns(naive) == 86_400 * 10**9


@pytest.mark.parametrize(
    "bad",
    ["", "noon", "1e99", str(T), "2023-02-30T00:00Z", float("nan"), True, None, pd.NaT, 2**63],
)
def test_what_is_not_a_time_is_refused(bad):
    with pytest.raises(InputError):
        to_ns(bad)


def test_the_ends_of_the_calendar_are_refused_not_overflowed():
    for moment in (datetime.min, datetime.max):
        with pytest.raises(InputError, match="1824 to 2115"):
            to_ns(moment.replace(tzinfo=UTC))


def test_json_is_strict_and_gives_each_time_a_twin():
    found = to_json({"t_ns": np.int64(T), "to_ns": None, "x": float("inf"), "ids": (b"\xff",)})
    twins = {"t_ns": T, "t": "2023-11-14T22:13:20.123456789Z", "to_ns": None, "to": None}
    assert found == {**twins, "x": None, "ids": ["ff"]}

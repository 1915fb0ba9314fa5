"""Columns that change a row's meaning, and the ways in which devices write times and degrees."""

from functools import partial

import pandas as pd
import pytest

import replay
from pipeline import InputError
from tests.support.tables import read_text


@pytest.fixture
def read(tmp_path):
    return partial(read_text, tmp_path)


def timed(header, *stamps):
    return f"{header},x,y\n" + "".join(f"{stamp},0,0\n" for stamp in stamps)


def placed(header, *places):
    return f"time,{header}\n" + "".join(f"{t},{place}\n" for t, place in enumerate(places))


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("date,time", "2025-03-14,100059.5", "2025-03-14,100100"),
        ("GPS date,UTC", "20250314,100059500", "20250314,100100000"),
        ("date,time", "14032025,100059.50", "14032025,100100.00"),
        ("date,time", "2025-03-14,36059.5", "2025-03-14,36060"),
        ("date,time_ms", "2025-03-14,36059500", "2025-03-14,36060000"),
        ("gps_date,gps_time", "2025-03-14,10:00:59.5", "2025-03-14,10:01:00"),
        ("time", "20250314100059500", "20250314100100000"),
        ("time", "2025:03:14 10:00:59.5", "2025:03:14 10:01:00"),
        ("time", "2025-03-14 10:00:59:500", "2025-03-14 10:01:00:0"),
        ("year,month,day,hour,minute,second", "2025,3,14,10,0,59.5", "25,3,14,10,1,0"),
        ("date,hour,min,sec", "2025-03-14,10,0,59.5", "2025-03-14,10,1,0"),
        ("week,tow", "2357,468077.5", "2357,468078"),
        ("week,tow", '2357,"468,077.5"', '2357,"468,078.0"'),
        ("date,time", "45730,10:00:59.5", "45730,10:01:00"),
        ("week,iTOW", "2357,468077500", "2357,468078000"),
        ("TimeUS,GMS,GWk", "9000000,468077500,2357", "9500000,468078000,2357"),
        ("GPST", "2025/03/14 10:01:17.500", "2025/03/14 10:01:18.000"),
        ("start_time,elapsed_ms", "2025-03-14T10:00:00Z,59500", "2025-03-14T10:00:00Z,60000"),
        ("timestamp,unix_time", "7.5,1741946459.5", "8,1741946460"),
        ("time (UTC+2)", "2025-03-14 12:00:59.5", "2025-03-14 12:01:00"),
        ('"Date Time, GMT-05:00"', "03/14/2025 05:00:59.5", "03/14/2025 05:01:00"),
        ("date,time (UTC+5:30)", "2025-03-14,15:30:59.5", "2025-03-14,15:31:00"),
        ("time (UTC+2)", "2025-03-14T10:00:59.5Z", "2025-03-14T10:01:00Z"),
        ("date,hour,min,sec,nano", "2025-03-14,10,1,0,-500000000", "2025-03-14,10,1,0,0"),
        ("date,hour,min,sec,nano", "2025-03-14,10,0,59,500000000", "2025-03-14,10,1,0,0"),
        ("Aufnahme", "14.03.2025 10:00:59.5", "14.03.2025 10:01:00"),
    ],
)
def test_every_way_to_write_a_time(read, header, first, second):
    assert read(timed(header, first, second)).seconds == [59.5, 60]


@pytest.mark.parametrize(
    ("header", "stamp", "order"),
    [
        ("date,time", "140325,100000", "day-first"),
        ("date,time", "31425,10:00:00", "month-first"),
        ("time", "250314100000", "year-first"),
        ("time", "25/03/14 10:00:00", "year-first"),
    ],
)
def test_a_short_date_follows_the_given_order(read, header, stamp, order):
    assert read(timed(header, stamp), date_order=order).seconds == [0]


def test_a_given_zone_wins_over_the_heading(read):
    assert read(timed("time (UTC+2)", "2025-03-14 11:00:00"), timezone="+01:00").seconds == [0]


def test_an_offset_in_the_heading_that_is_not_understood_warns(read):
    assert "--timezone" in read(timed("time (UTC+5.5)", "2025-03-14 15:30:00")).warnings


def test_fixes_that_may_count_from_2001_warn(read):
    text = "timestamp,lat,lon\n{},48.1,11.5\n".format
    assert "add 978307200" in read(text(763639200)).warnings
    mended = read(text(763639200 + 978307200))
    assert (mended.seconds, mended.warnings) == ([0], "")


def test_frame_numbers_with_a_blank_are_no_coordinate_frames(read):
    rows = "".join(f"{'' if i == 2 else i},{i / 100},1,2\n" for i in range(8))
    table = read("Frame#,Time,X,Y\n" + rows)
    assert (table.rows.frames, len(table.times)) == (("map",), 8)
    assert "counts video frames" in table.warnings


def test_deeplabcut_counts_frames_and_pixels(read):
    text = "scorer,net,net,net\nbodyparts,nose,nose,nose\ncoords,x,y,likelihood\n"
    text += "0,100,200,0.9\n1,110,200,0.9\n"
    with pytest.raises(InputError, match="--rate"):
        read(text)
    with pytest.raises(InputError, match="--metres-per-pixel"):
        read(text, rate_hz=25)
    table = read(text, rate_hz=25, metres_per_pixel=0.5)
    assert (table.times, table.xyz) == ([0, 40_000_000], [[50, 100, 0], [55, 100, 0]])


def test_a_short_date_that_may_start_with_its_year_warns(read):
    assert "--date-order year-first" in read(timed("time", "25/03/14 10:00:00")).warnings


@pytest.mark.parametrize("header", ["millis,datetime", "time,datetime", "t,recorded_at"])
def test_a_count_tells_apart_the_rows_of_one_second(read, header):
    stamps = [f"{70_000 + ms},2025-03-14T10:00:{ms // 1000:02}Z" for ms in range(400, 4000, 200)]
    assert read(timed(header, *stamps)).seconds == [ms / 1000 for ms in range(400, 4000, 200)]


def test_a_count_may_stand_beside_a_spreadsheets_days(read):
    stamps = [f"{ms},{45730 + (36_000 + ms // 1000) / 86_400}" for ms in range(0, 2000, 500)]
    assert read(timed("millis,datetime", *stamps), time_unit="excel").seconds == [0, 0.5, 1, 1.5]


def test_milliseconds_may_have_a_column_of_their_own(read):
    stamps = [f"2025-03-14T10:00:0{ms // 1000}Z,{ms % 1000}" for ms in range(0, 2000, 500)]
    assert read(timed("time,ms", *stamps)).seconds == [0, 0.5, 1, 1.5]


def test_a_count_that_restarts_gives_way_to_the_date(read):
    stamps = [f"{500 * n},{1741946400 + n // 2}" for n in range(5000)] + ["0,1741950000"]
    table = read(timed("millis,timestamp", *stamps))
    assert table.seconds[-2:] == [2499.5, 3600] and "loses step" in table.warnings


@pytest.mark.parametrize(
    ("header", "stamps", "span_s"),
    [
        ("time", ["95958", "95959", "100000", "100001"], 3),
        ("time", ["100058", "100059", "100100", "100101"], 3),
        ("time", ["100058", "100059", "100060", "100061"], 3),
        ("millis", ["1000", "1500"], 0.5),
        ("time (min)", ["1", "1.5"], 30),
        ("date", ["20250331", "20250401"], 86_400),
    ],
)
def test_what_is_not_seconds_is_not_read_as_seconds(read, header, stamps, span_s):
    times = read(timed(header, *stamps)).times
    assert (times[-1] - times[0]) / 1e9 == span_s


def test_rtklib_heads_two_columns_with_one_word(read):
    text = "% program : RTKLIB\n%  GPST  latitude(deg) longitude(deg)  height(m)  Q  ns\n"
    table = read(text + "2357 468018.000  48.1  11.5  500.0  1  12\n")
    assert (table.seconds, table.degrees) == ([0], [(48.1, 11.5)])


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("lat,lon", "S33.45,W070.66"),
        ("lat,lon", "33.45 s,70.66 west"),
        ("lat,lon", "33°27'S,70°39.6'W"),
        ("lat,lon", '"33° 27\' 00"" S","70° 39\' 36"" W"'),
        ("lat,lon", "S 33 27.000,W 70 39.600"),
        ("lat,lon", "-33:27:00,-70:39:36"),
        ("lat,lon", "3327.0000S,07039.6000W"),
        ("lat,ns,lon,ew", "3327.0000,S,07039.6000,W"),
        ("gps_point", '"-33.45°, -70.66°"'),
        ("lat,dir,lon,dir", "33.45,S,70.66,W"),
        ("lat,lat_dir,lon,lon_dir", "-33.45,South,70.66,West"),
        ("GPSLatitude,GPSLongitude,GPSLatitudeRef,GPSLongitudeRef", "33.45,70.66,S,W"),
        ("LATITUDE N/S,LONGITUDE E/W", "33.450000S,070.660000W"),
        ("Latitude (S),Longitude (°W)", "33.45,70.66"),
        ("lat,lon", "-334500000,-706600000"),
        ("latE6,lonE6", "-33450000,-70660000"),
        ("position_lat,position_long", "-399074045,-843006637"),
        ("gps", '"-33.45, -70.66"'),
        ("lon_lat", "-70.66 -33.45"),
        ("location", "33°27'S 70°39.6'W"),
        ("coordinates", "S33.45 W70.66"),
        ("geometry", "POINT (-70.66 -33.45)"),
    ],
)
def test_every_way_to_write_degrees(read, header, cells):
    table = read(placed(header, cells))
    assert table.degrees == [(-33.45, -70.66)] and not table.warnings


@pytest.mark.parametrize("cells", ["W33.45,70.66", "33°61'S,70", "33.45 up,70"])
def test_what_is_no_latitude_is_a_reject(read, cells):
    assert read(placed("lat,lon", "1,1", cells)).refused == [(3, "position")]


def test_the_notation_is_found_after_a_long_wait_for_a_fix(read):
    assert read(placed("lat,lon", *["0,0"] * 5000, "4806.6,1130")).degrees == [(48.11, 11.5)]


def test_a_direction_of_travel_is_no_hemisphere(read):
    table = read(placed("lat,lon,direction", "48.1,11.5,S"))
    assert table.degrees == [(48.1, 11.5)] and "--columns ns=direction" in table.warnings


@pytest.mark.parametrize(
    ("heading", "good", "bad"),
    [
        ("Valid", "TRUE", "FALSE"),
        ("is_valid", "1", "0"),
        ("status", "A", "V"),
        ("gps_qual", "1", "0"),
        ("fix_type", "3", "1"),
        ("mode", "3D", "NO_FIX"),
        ("remark", "ok", "No Fix"),
        ("tracked", "yes", "no"),
    ],
)
def test_a_flag_marks_rows_as_lost(read, heading, good, bad):
    text = placed(f"lat,lon,{heading}", f"1,1,{good}", f"2,2,{bad}", f",,{bad}", f"1,1,{good}")
    assert read(text).lost == [False, True, True, False]


@pytest.mark.parametrize("cells", [("0", "5"), ("A", "V", "B"), ("idle", "lost")])
def test_a_state_of_another_kind_is_no_flag(read, cells):
    assert not any(read(placed("lat,lon,status", *(f"1,1,{cell}" for cell in cells))).lost)


def test_zeros_far_from_their_track_are_lost_and_a_start_there_is_not(read):
    far = placed("x,y,z", *("0,0,0" if t == 3 else f"{2 + t / 100},3,1" for t in range(6)))
    assert read(far).lost == [t == 3 for t in range(6)]
    assert not any(read(far, columns="fix=").lost)
    assert not any(read(placed("x,y,z", *(f"{t},{t},{t}" for t in range(6)))).lost)


def test_a_flight_log_is_dated_from_its_first_fix(read):
    stamps = [f"{(20 + n) * 10**6},{(n > 1) * (1741946400 + n) * 10**6}" for n in range(6)]
    assert read(timed("timestamp,time_utc_usec", *stamps)).seconds == [0, 1, 2, 3, 4, 5]


def test_a_travel_loggers_columns(read):
    header = "TAG,UTC DATE,UTC TIME,LOCAL DATE,LOCAL TIME,MS,LAT,LON,HEIGHT\n"
    row = "{},2025/03/14,10:00:00,2025/03/14,07:00:00,{},1,2,540.2 M\n"
    table = read(header + row.format("T", 0) + row.format("C", 500), columns="t=UTC TIME")
    assert (table.seconds, table.tracks["a"].xyz[0, 2]) == ([0, 0.5], 540.2)


def test_a_column_may_give_the_unit(read):
    assert read("t,x,y,unit\n0,1000,0,mm\n").xyz == [[1, 0, 0]]


def test_a_start_at_the_origin_with_no_orientation_is_not_lost(read):
    assert read("0 0 0 0 0 0 0 0\n1 1 0 0 0 0 0 0\n").lost == [False, False]


@pytest.mark.parametrize(
    ("title", "x"),
    [("Units: mm", 1), ("# positions in centimetres", 10), ("speed in mm/s", 1000), ("", 1000)],
)
def test_a_title_may_give_the_unit(read, title, x):
    assert read(f"{title}\nt,x,y\n0,1000,0\n").xyz == [[x, 0, 0]]


def test_one_device_keeps_the_files_name_and_a_late_second_is_found(read):
    rows = ["0,0,7"] * 5000
    assert list(read(placed("x,y,imei", *rows)).tracks) == ["a"]
    assert read(placed("x,y,imei", *rows, "0,0,8")).counts == {"7": 5000, "8": 1}


@pytest.mark.parametrize("order", [sorted, list], ids=["in turn", "one after the other"])
def test_a_column_that_splits_a_leaping_track_is_named(read, order):
    rows = order((2 * t + k, k, t % 3) for k in (0, 1) for t in range(4200))
    text = "".join(f"{t},{t / 10 + 9 * k},0,{mode},u{k}\n" for t, k, mode in rows)
    table = read("time,x,y,gear,gerät\n" + text)
    assert "--columns track=gerät" in table.warnings and "gear" not in table.warnings


def test_a_column_that_follows_the_place_is_not_named(read):
    assert not read(
        placed("x,y,room", *(f"{x},0,r{x // 5}" for x in [*range(20), *range(20, 0, -1)] * 3))
    ).warnings


def test_a_dataframe_follows_the_same_rules():
    table = {"time": [0, 1, 2], "lat": [481000000] * 3, "lon": [115000000] * 3}
    found = replay.inspect(pd.DataFrame(table | {"valid": [True, False, True], "imei": [7, 7, 8]}))
    assert (found.track_names, found.lost, list(found.extent)) == (("7", "8"), 1, ["EPSG:32632"])


def test_metres_under_the_headings_of_degrees_are_named(read):
    with pytest.raises(InputError, match=r"such as 5330000.5.*not degrees"):
        read(placed("lat,lon", "5330000.5,686000.5"))

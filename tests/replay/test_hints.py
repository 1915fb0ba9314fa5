"""Each flag that a refusal or a warning suggests, given as it is printed, gives the right rows."""

import re
import shlex

import pytest

from pipeline.events.times import SECOND_NS
from tests.support.cli import run
from tests.support.tables import CASES, START_NS

ORIGIN, MUNICH = [1, 2, 0], [686121.756, 5330438.13, 0]
START_S = START_NS // SECOND_NS
FRAME = '{"time": %d, "people": [{"x": 1, "y": 2}, {"x": 9, "y": 9}]}\n'
# The file, the hint, what a user fills in for its placeholders, then the first time and the
# lowest corner.
HINTS = [
    ("when,x,y\n5,1,2", "--columns t=NAME", ["when"], 5, ORIGIN),
    ("t,a,b\n5,1,2", "--columns x=NAME,y=NAME", ["a", "b"], 5, ORIGIN),
    ("t,a,b\n5,48.1,11.5", "lat=NAME,lon=NAME", ["a", "b"], 5, MUNICH),
    ("5,1,2", "--columns t=1,x=2,y=3", [], 5, ORIGIN),
    ("t,X,Y,X,Y\n5,9,9,1,2", "--columns x=NAME", ["4"], 5, ORIGIN),
    ("rx_time,fix_time,x,y\n9,5,1,2", "--columns t=NAME", ["fix_time"], 5, ORIGIN),
    ("t,car_id,tag_id,x,y\n5,a,b,1,2", "--columns track=NAME", ["tag_id"], 5, ORIGIN),
    ("frame,x,y\n125,1,2", "--rate HZ", ["25"], 5, ORIGIN),
    ("t,x [px],y [px]\n5,2,4", "--metres-per-pixel M", ["0.5"], 5, ORIGIN),
    ("t,x [u],y [u]\n5,100,200", "--unit", ["cm"], 5, ORIGIN),
    ("Tracker (cm)\nt,x,y\n5,100,200", "--unit", ["cm"], 5, ORIGIN),
    ("t;x;y\n5;1,000;2,000", "--decimal comma", [], 5, ORIGIN),
    ("t,x,y\n5000000000,1,2", "--time-unit", ["ns"], 5, ORIGIN),
    ("t,x,y\n01/02/1970 0:00,1,2", "month-first", [], 86_400, ORIGIN),
    ("date,time,x,y\n250314,100000,1,2", "year-first", [], START_S, ORIGIN),
    ("t,x,y\n25-03-14 10:00,1,2", "--date-order year-first", [], START_S, ORIGIN),
    ("t,x,y\n2025-03-14 11:00 CET,1,2", "--timezone", ["Europe/Berlin"], START_S, ORIGIN),
    ("d,t,x,y\n2025-03-14,10:00:00,1,2", "--columns date=NAME", ["d"], START_S, ORIGIN),
    ("w,tow,x,y\n2357,468018,1,2", "--columns week=NAME", ["w"], START_S, ORIGIN),
    ("gps_time,x,y\n1425981618,1,2", "--time-unit gps", [], START_S, ORIGIN),
    ("t,tz,x,y\n2025-03-14 11:00,+1,1,2", "--timezone", ["+01:00"], START_S, ORIGIN),
    ("t,lat,lon,mode\n5,48.1,11.5,3\n6,1,1,1", "--columns fix=mode", [], 5, MUNICH),
    ("date,t,x,y\n1970-01-01,3601,1,2", "--time-unit s", [], 3601, ORIGIN),
    (
        "time,GPS fix time,x,y\n1741950000,1741946400,1,2",
        "--columns t=2",
        [],
        START_S,
        ORIGIN,
    ),
    ("t,lat,lon\n5,48100000,11500000", "e6", [], 5, MUNICH),
    ("t,x,y,z,lat,lon\n5,1,2,3,48.1,11.5", "--columns lat=lat,lon=lon,z=", [], 5, MUNICH),
    ("t,location\n5,11.5 48.1", "--columns lon=location,lat=location", [], 5, MUNICH),
    ("t,lat,lon\n5,141,0", "--columns lat=lon,lon=lat", [], 5, [500_000, 0, 0]),
    ("t,x,y,valid\n5,1,2,0", "--columns fix=", [], 5, ORIGIN),
    ("t,x,y,sats\n5,1,2,9\n6,0,0,0", "--columns fix=sats", [], 5, ORIGIN),
    ("t,x,y,occluded\n5,1,2,0\n6,0,0,1", "--columns lost=occluded", [], 5, ORIGIN),
    ('{"t": 5, "a": [{"x": 0, "y": 0}], "b": [{"x": 1, "y": 2}]}', "--table KEY", ["b"], 5, ORIGIN),
    ("1 0 0 -2 0 1 0 0 0 0 1 1", "--rate HZ", ["10"], 0, ORIGIN),
]


def dry_run(path, *flags):
    return run("replay", path, "--dry-run", "--json", *flags)


def follow(path, hint, values):
    """The capture, read with the hint. A bare choice goes with the flag that comes before it."""
    result = dry_run(path)
    told = result.err + result.out
    assert hint in told
    flag = hint if hint[0] == "-" else f"{re.findall('--[a-z-]+', told.split(hint)[0])[-1]} {hint}"
    left = list(values)
    filled = re.sub(r"\b(NAME|HZ|KEY|M)\b", lambda _: left.pop(0), flag)
    followed = dry_run(path, *shlex.split(filled), *left)
    assert followed.code == 0, followed
    return followed.lines[0]


@pytest.mark.parametrize(("text", "hint", "values", "first_s", "corner"), HINTS)
def test_a_hint_gives_the_right_rows(tmp_path, text, hint, values, first_s, corner):
    (path := tmp_path / "a.txt").write_text(text)
    found = follow(path, hint, values)
    ((low, _),) = found["extent"].values()
    assert (found["first_ns"], low, found["rejected"]) == (first_s * SECOND_NS, corner, 0)


def test_the_hint_for_objects_with_no_id_gives_a_track_each(tmp_path):
    (path := tmp_path / "a.jsonl").write_text("".join(FRAME % t for t in range(4)))
    assert follow(path, "--columns track=list_place", [])["track_names"] == ["0", "1"]


def test_the_hint_for_repeated_headings_needs_only_x():
    ((low, _),) = follow(CASES / "motive.csv", "--columns x=NAME", ["7"])["extent"].values()
    assert low == [1, 0.2, 0.5]

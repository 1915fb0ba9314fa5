"""Columns, units, numbers and bad rows."""

import gzip
import math
import os
import threading
from functools import partial

import numpy as np
import pytest

from pipeline.events.errors import InputError, LimitError
from pipeline.events.rows import LOST
from replay.readers import delimited, source
from tests.support.tables import read_path, read_text


@pytest.fixture
def read(tmp_path):
    return partial(read_text, tmp_path)


@pytest.mark.parametrize(
    "header",
    [
        "t,x,y,z",
        " Time , X , Y , Z ",
        "#timestamp (s),pos_x,pos_y,pos_z",
        "%time,field.pose.pose.position.x,field.pose.pose.position.y,field.pose.pose.position.z",
        "recordedAt,posX,posY,posZ",
        "gps_time,Easting,Northing,Elevation",
        "stamp,x_m,y_m,z_m",
        "ts,robot_x,robot_y,robot_z",
        "t,X position,Y position,Z position",
        "t,pos[0],pos[1],pos[2]",
    ],
)
def test_usual_headings_are_recognised(read, header):
    table = read(f"{header}\n1,2,3,4\n")
    assert (table.times, table.xyz) == ([10**9], [[2, 3, 4]])


def test_velocities_and_goals_are_not_taken_for_the_position(read):
    assert read("t,vel_x,vel_y,goal_x,goal_y,p_x,p_y\n0,9,9,8,8,1,2\n").xyz == [[1, 2, 0]]
    with pytest.raises(InputError, match=r"--columns x=NAME,y=NAME"):
        read("t,accel_x,accel_y\n0,1,2\n")


@pytest.mark.parametrize("header", ["t,x,x,y,a", "t,left_x,left_y,right_x,right_y"])
def test_two_candidates_for_a_role_are_named(read, header):
    with pytest.raises(InputError, match=r"could each be x. Give --columns x="):
        read(f"{header}\n0,1,2,3,4\n")


def test_columns_may_name_some_and_the_rest_are_detected(read):
    text = "when,left_x,left_y,right_x,right_y,right_z,robot\n7,1,2,3,4,5,r\n"
    table = read(text, columns="t=WHEN,x=right_x")
    assert (list(table.tracks), table.times, table.xyz) == (["r"], [7 * 10**9], [[3, 4, 5]])
    assert read(text, columns="t=1,x=right_x,z=").xyz == [[3, 4, 0]]
    with pytest.raises(InputError, match="--columns names 'nope', and the columns are 'when'"):
        read(text, columns="t=nope")


def test_a_table_with_no_header_is_read_by_column_numbers(read):
    with pytest.raises(InputError, match=r"line 1: .*--columns t=1,x=2,y=3"):
        read("5,1,2\n6,3,4\n")
    assert read("5,1,2\n6,3,4\n", columns="t=1,x=3,y=2").xyz == [[2, 1, 0], [4, 3, 0]]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("t,x [mm],y [mm]\n0,1995,700\n", {}),
        ("t,x (mm),y\n0,1995,700\n", {}),
        ("t,x_cm,y_cm\n0,199.5,70\n", {}),
        ("t,x in millimetres,y in millimetres\n0,1995,700\n", {}),
        ("t,x,y\ns,mm,mm\n0,1995,700\n", {}),
        ("t x [mm] y [mm]\n0 1995 700\n", {}),
        ("t,x,y\n0,1995,700\n", {"unit": "mm"}),
        ("t,x [px],y [px]\n0,3.99,1.4\n", {"metres_per_pixel": 0.5}),
    ],
)
def test_lengths_become_metres_in_their_short_decimal_form(read, text, options):
    assert read(text, **options).xyz == [[1.995, 0.7, 0]]


@pytest.mark.parametrize(("unit", "flag"), [("px", "--metres-per-pixel"), ("ticks", "--unit")])
def test_a_unit_that_is_no_length_names_its_flag(read, unit, flag):
    with pytest.raises(InputError, match=flag):
        read(f"t,x [{unit}],y [{unit}]\n0,1,2\n")


def test_optional_columns_follow_their_units(read):
    text = "t,x [mm],y [mm],sigma_x,cov_yy,yaw [deg],confidence\n0,0,0,200,90000,180,85%\n"
    extras = {name: values[0] for name, values in read(text).rows.extras.items()}
    assert extras == {"cov_xx": 0.04, "cov_yy": 0.09, "yaw": math.pi, "confidence": 0.85}


def test_a_score_that_is_no_share_is_left_out_with_a_warning(read):
    table = read("t,x,y,score\n0,0,0,85\n1,1,0,90\n")
    assert not table.rows.extras and not table.rejects and "'score'" in table.warnings


@pytest.mark.parametrize(
    "cells", ["1234,5;0,25", "1.234,5;0,25", "1\xa0234,5;0,25", "1,234.5;.25", "1'234.5;2.5e-1"]
)
def test_decimal_and_thousands_marks(read, cells):
    assert read(f"t;x;y\n0;{cells}\n").xyz == [[1234.5, 0.25, 0]]


@pytest.mark.parametrize(
    ("cell", "point", "comma"), [("1,995", 1995, 1.995), ("1.995", 1.995, 1995)]
)
def test_a_mark_that_could_be_either_is_asked_for(read, cell, point, comma):
    text = f"t;x;y\n0;{cell};5\n1;946;5\n"
    with pytest.raises(InputError, match=f"'{cell}' in column 'x'.*--decimal"):
        read(text)
    assert read(text, decimal="point").xyz[0][0] == point
    assert read(text, decimal="comma").xyz[0][0] == comma


def test_a_decimal_comma_that_first_comes_late_is_read(read, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 4096)
    text = "t;x;y\n" + "".join(f"{i};1;2\n" for i in range(5000))
    text += "5000;1,5;2\n" + "".join(f"{i};1,125;2\n" for i in range(5001, 6000))
    assert read(text).rows.xyz[4999:, 0].tolist() == [1, 1.5] + [1.125] * 999


def test_degrees_are_projected_and_keep_one_zone_across_a_border(read):
    table = read("time,lat,lon,alt\n0,0,9,5\n60,0.001,11.9999,5\n61,-0.001,12.0001,5\n")
    assert table.rows.frames == ("EPSG:32632",)
    assert table.xyz[0] == [500_000, 0, 5]
    assert math.dist(*table.xyz[1:]) == pytest.approx(222.5, abs=0.3)
    assert all(value == round(value, 3) for row in table.xyz for value in row)


def test_far_places_get_their_own_zones_and_no_place_is_a_reject(read):
    text = "t,id,lat,lon\n0,a,52.5,13.4\n0,b,-33.9,151.2\n0,c,89,0\n1,a,0,0\n2,a,91,13\n"
    table = read(text)
    frames = [rows.frames for rows in table.tracks.values()]
    assert frames == [("EPSG:32633",), ("EPSG:32756",), ("EPSG:32661",)]
    assert table.refused == [(5, "position"), (6, "position")]


def test_degrees_are_never_taken_for_metres(read):
    assert read("t,LON,LAT\n0,9,1\n", columns="x=LON,y=LAT").rows.frames == ("EPSG:32632",)
    assert read("t,x [deg],y [deg]\n0,9,1\n").rows.frames == ("EPSG:32632",)
    rows = "".join(f"{i},{-74.07 + i * 1e-4},{40.64 + i * 1e-4}\n" for i in range(20))
    assert "lon=NAME" in read("t,x,y\n" + rows).warnings


def test_an_id_that_numbers_rows_is_not_the_track(read):
    table = read("id,t,x,y\n1,0,0,0\n2,1,1,0\n3,2,2,0\n")
    assert list(table.tracks) == ["a"] and "--columns track=id" in table.warnings
    assert len(read("id,t,x,y\n1,0,0,0\n2,1,1,0\n3,2,2,0\n", columns="track=id").tracks) == 3
    assert list(read("id,t,x,y\n007,0,0,0\n7,0,1,0\n007,1,2,0\n").tracks) == ["007", "7"]
    assert len(read("id,t,x,y\n1,0,0,0\n2,0,1,0\n3,0,2,0\n").tracks) == 3


def test_names_that_look_the_same_are_one_and_near_ones_warn(read):
    names = ["Fö 1", "Fo\u0308\xa01\0", "4716", "4716.0", "r1", "R1"]
    table = read("robot,t,x,y\n" + "".join(f"{name},{t},0,0\n" for t, name in enumerate(names)))
    assert list(table.tracks) == ["Fö 1", "4716", "r1", "R1"] and "'r1' and 'R1'" in table.warnings


def test_signs_and_units_in_cells(read):
    table = read("t,x [mm],y\n0,(1500),250-\n1,1500 mm,2mm\n2,1.5 m,0\n")
    assert table.xyz == [[-1.5, -0.25, 0], [1.5, 0.002, 0]] and table.refused == [(4, "position")]
    assert read("t,lat,lon\n0,40.5° N,74.5W\n").xyz == read("t,lat,lon\n0,40.5,-74.5\n").xyz


def test_a_frame_that_counts_video_frames_is_not_the_frame(read):
    assert read("frame,t,x,y\n1,0,0,0\n2,1,1,0\n3,2,2,0\n").rows.frames == ("map",)
    assert read("frame,t,x,y\nL1,0,0,0\nL2,1,1,0\n").rows.frames == ("L1", "L2")


def test_track_and_frame_flags_win_over_columns(read):
    table = read("track,frame,t,x,y\nr,L1,0,0,0\n", track="mine", frame="odom")
    assert (list(table.tracks), table.rows.frames) == (["mine"], ("odom",))


def test_flags_that_merge_tracks_or_do_nothing_warn(read):
    warnings = read("robot,t,x,y\na,0,0,0\nb,1,0,0\n", track="one", rate_hz=5).warnings
    assert "several tracks of column 'robot'" in warnings and "--rate has no effect" in warnings


def test_lost_rows_need_no_position(read):
    table = read("t,x,y,lost\n0,1,1,false\n1,,,true\n2,3,3,\n3,4,4,maybe\n")
    assert table.rows.frame.tolist() == [0, LOST, 0] and table.refused == [(5, "value")]
    assert (table.found.accepted, table.found.lost) == (2, 1)


def test_a_missing_height_is_a_reject_unless_the_source_is_flat(read):
    assert read("t,x,y,z\n0,0,0,1\n1,0,0,\n2,0,0,1\n").refused == [(3, "position")]
    assert read("t,x,y,z\n0,0,0,\n1,0,0,\n").xyz == [[0, 0, 0]] * 2


def test_a_dump_with_no_header_stamp_uses_its_own_time(read):
    header = "%time,field.header.stamp,field.x,field.y\n"
    assert read(header + "1700000000000000005,0,1,2\n").times == [1700000000000000005]


_GOOD = [f"r,{i},{i}.5,1,note" for i in range(400)]
_BAD = {
    "r,7": "fields",
    "r,7,1,1,note,more": "fields",
    'r,7,1,1,"open': "fields",
    "r,soon,1,1,": "time",
    "r,1e-99999999,1,1,": "time",
    "r,1e99999999,1,1,": "time",
    f"r,{'9' * 45},1,1,": "time",
    "r,7,#DIV/0!,1,": "position",
    "r,7,NaN,1,": "position",
    "r,7,1e300,1,": "position",
    "r,7,,1,": "position",
    ",7,1,1,": "track",
    "\x1b[2J,7,1,1,": "track",
}


@pytest.mark.parametrize("block_bytes", [2048, 2**22])
@pytest.mark.parametrize("bad", _BAD)
def test_a_bad_row_has_its_true_line_and_the_rest_go_on(read, monkeypatch, bad, block_bytes):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block_bytes)
    lines = ["Export", "", "robot,t,x,y,note", *_GOOD[:100], "", "# pause", ",,,,"]
    lines += ['r,99.5,0,0,"two\nlines"', *_GOOD[100:300], "robot,t,x,y,note", bad, *_GOOD[300:]]
    text = "\n".join(lines)
    table = read(text)
    assert table.refused == [(text.split("\n").index(bad) + 1, _BAD[bad])]
    assert len(table.rows) == 401


@pytest.mark.parametrize("other", [",,", "7"])
def test_lines_stay_true_when_a_block_is_cut_for_its_many_rows(read, monkeypatch, other):
    monkeypatch.setattr(delimited, "_BLOCK_ROWS", 3)
    table = read("t,x,y\n" + "1,1,1\n" * 7 + ",,\n" * 5 + f"2,a,1\n{other}\n")
    assert [(r.line, r.text) for r in table.rejects][:1] == [(14, "2,a,1")]
    assert len(table.rows) == 7


def test_quoted_line_ends_survive_any_cut_between_blocks(read, monkeypatch):
    text = "t,x,y,note\n" + "".join(f'{i},1,2,"a\n7,7,7,""b"""\n' for i in range(30))
    for block_bytes in range(100, 124, 4):
        monkeypatch.setattr(delimited, "BLOCK_BYTES", block_bytes)
        table = read(text)
        assert (len(table.rows), table.rejects) == (30, [])


def test_a_second_header_in_another_order_stops_the_file(read):
    with pytest.raises(InputError, match="line 3: a second header"):
        read("t,x,y\n0,1,2\nt,y,x\n1,2,1\n")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "the file is empty"),
        (b"t,x,y\n", "there are no rows"),
        (b"t,x,y\n0,a,b\n", "line 2: no row can be used.*'x'"),
        (b"a,b,c\n1,2,3\n", "the time or the position among 'a', 'b', 'c'"),
        (b"PK\3\4rest", "save the sheet as CSV"),
        (bytes(50) + bytes(range(256)), "none of the formats"),
        (b"<html></html>", "XML or HTML"),
        (b"\x1f\x8b\x08" + bytes(7) + b"\xff" * 50, "gzip file is damaged"),
        (b"PAR1 not really", "Parquet file can't be read"),
    ],
)
def test_an_unusable_file_is_refused_with_its_cause(read, content, cause):
    with pytest.raises(InputError, match=f"a.csv.*{cause}"):
        read(content)


def test_an_endless_line_is_refused(read, monkeypatch):
    monkeypatch.setattr(source, "LINE_BYTES", 2**20)
    with pytest.raises(LimitError, match="longer than 1 MiB"):
        read(gzip.compress(b"1" * 2**22))


def test_a_cut_gzip_file_gives_its_whole_lines_and_a_warning(read):
    values = np.random.default_rng(0).random(3000).tolist()
    whole = gzip.compress(
        ("t,x,y\n" + "".join(f"{i},0,{v}\n" for i, v in enumerate(values))).encode()
    )
    table = read(whole[:-2000], "a.csv.gz")
    assert 2000 < len(table.rows) < 3000 and "cut short" in table.warnings
    assert table.tracks["a"].xyz[:, 1].tolist() == values[: len(table.rows)]


def test_an_encoding_can_be_named(read):
    content = "robot,t,x,y\nŁódź,0,0,0\n".encode("cp1250")
    assert "--encoding" in read(content).warnings
    assert list(read(content, encoding="cp1250").tracks) == ["Łódź"]


def test_a_pipe_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=("t,x,y\n0,1,2\n",), daemon=True).start()
    assert read_path(pipe).xyz == [[1, 2, 0]]

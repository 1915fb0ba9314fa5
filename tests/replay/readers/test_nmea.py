from functools import reduce
from operator import xor

import pytest

from pipeline import InputError
from tests.support.tables import read_text

PLACE = "3327.0000,S,07039.6000,W"


def signed(body):
    return f"${body}*{reduce(xor, body.encode()):02X}"


def rmc(clock, status="A", day="140325"):
    return signed(f"GNRMC,{clock},{status},{PLACE},0.0,0.0,{day},,,A")


def gga(clock, quality=1):
    return signed(f"GPGGA,{clock},{PLACE},{quality},08,0.9,545.4,M,46.9,M,,")


@pytest.fixture
def read(tmp_path):
    return lambda *lines: read_text(tmp_path, "\r\n".join(lines), "a.log")


@pytest.mark.parametrize("form", ["{}", "2025-03-14 11:00:07 gps {}", "NMEA,{},1741946400000"])
def test_the_sentences_of_one_time_make_one_row(read, form):
    other = signed("GPGSV,1,1,00")
    lines = [gga("100000.10"), other, rmc("100000.10"), gga("100000.30"), rmc("100000.30")]
    table = read(*map(form.format, lines))
    assert (table.seconds, table.degrees) == ([0.1, 0.3], [(-33.45, -70.66)] * 2)
    assert table.xyz[0][2] == 545.4 and not table.rejects


def test_the_date_is_carried_over_midnight_both_ways(read):
    zda = signed("GPZDA,000000,14,03,2025,00,00")
    assert read(gga("235959"), zda, gga("000001")).seconds == [-36_001, -35_999]
    assert read(rmc("235959"), gga("000001")).seconds == [50_399, 50_401]
    assert "1970-01-01" in read(gga("100000")).warnings


def test_no_fix_is_lost_and_damage_is_a_reject(read):
    table = read(
        signed("GPRMC,,V,,,,,,,,,,N"),
        rmc("100000", "V", "060180"),
        rmc("100001"),
        gga("100002", 0),
        rmc("100003").replace("3327", "4327"),
        rmc("100004")[:30],
        rmc("100005", day="990325"),
    )
    assert (table.seconds, table.lost) == ([0, 1, 2], [True, False, True])
    assert table.refused == [(5, "checksum"), (6, "checksum"), (7, "fields")]


def test_a_log_with_no_fix_says_so(read):
    with pytest.raises(InputError, match="no RMC, GGA, GLL or GNS sentence in it has a fix"):
        read(rmc("100000", "V"), "!AIVDM,1,1,,A,13aEOK?P00PD2wVMdLDRhgvL289?,0*26")


def test_a_table_that_keeps_each_sentence_stays_a_table(read):
    assert read("time,lat,lon,raw", f'5,1,2,"{rmc("100000")}"').degrees == [(1, 2)]

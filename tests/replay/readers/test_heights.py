"""Heights beside degrees, under the headings that receivers and drones give them."""

import pytest

from tests.support.reading import read


def read_with(tmp_path, heading, **options):
    rows = [f"{1_700_000_000 + n},52.{n + 1},13.{n + 1},{100 + n}" for n in range(3)]
    (path := tmp_path / "flight.csv").write_text("\n".join([f"time,lat,lon,{heading}", *rows]))
    found = read(path, **options)
    return found.only.xyz[0, 2], found.warnings


@pytest.mark.parametrize(
    ("heading", "z"), [("altMSL", 100), ("alt_amsl", 100), ("altitude_above_seaLevel(feet)", 30.48)]
)
def test_a_height_above_the_sea_is_read(tmp_path, heading, z):
    assert read_with(tmp_path, heading) == (pytest.approx(z), "")


@pytest.mark.parametrize("heading", ["altHAE", "height_above_takeoff", "rel_alt_x"])
def test_another_height_is_named_with_the_flag_that_reads_it(tmp_path, heading):
    z, warning = read_with(tmp_path, heading)
    assert z == 0 and f"--columns z={heading}" in warning
    assert read_with(tmp_path, heading, columns={"z": heading}) == (100, "")


@pytest.mark.parametrize("heading", ["alt_accuracy", "salt"])
def test_what_is_no_height_goes_unmentioned(tmp_path, heading):
    assert read_with(tmp_path, heading) == (0, "")

import gzip

import pytest

from pipeline.events.errors import InputError, LimitError
from pipeline.events.rows import LOST
from pipeline.events.times import to_ns
from tests.support.reading import read, same_rows

T0 = to_ns("2024-05-01T10:00:00Z")


def point(second, lat="52.5", inner="<ele>30.5</ele>"):
    time = f"2024-05-01T10:00:{second:02}Z" if isinstance(second, int) else second
    return f'<trkpt lat="{lat}" lon="13.4">{inner}<time>{time}</time></trkpt>\n'


def trk(*segments, name=""):
    body = "".join(f"<trkseg>\n{''.join(points)}</trkseg>\n" for points in segments)
    return f"<trk><name>{name}</name>\n{body}</trk>\n"


def gpx(*tracks):
    head = '<?xml version="1.0" encoding="UTF-8"?>\n<gpx xmlns="http://www.topografix.com/GPX/1/1">'
    return f"{head}\n{''.join(tracks)}</gpx>\n"


@pytest.fixture
def saved(tmp_path):
    def save(content):
        data = content if isinstance(content, bytes) else content.encode()
        (tmp_path / "walk.gpx").write_bytes(data)
        return tmp_path / "walk.gpx"

    return save


def test_points_become_one_track_named_for_the_file(saved):
    found = read(saved(gpx(trk([point(0), point(1, "52.6")], name="Morning walk"))))
    assert found.counts == {"walk": 2}
    assert found.only.t_ns.tolist() == [T0, T0 + 10**9]
    assert found.only.xyz.tolist() == [[13.4, 52.5, 30.5], [13.4, 52.6, 30.5]]


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("UTF-8", "ISO-8859-1").encode("latin-1"),
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\n   " + text,
        lambda text: text.replace("52.5", "52,5").replace("30.5", " 30,5\n"),
        lambda text: text.replace("T10", "T12").replace("Z<", "+02:00<"),
        lambda text: text.replace("\n", "").replace("<trk>", "<wpt/>" * 200_000 + "<trk>"),
    ],
)
def test_file_saved_another_way_gives_the_same_rows(saved, resave):
    text = gpx(trk([point(0), point(1)], name="Café"))
    assert same_rows(read(saved(text)).only, read(saved(resave(text))).only)


def test_segments_and_later_tracks_break_the_track(saved):
    rows = read(saved(gpx(trk([point(2), point(3)], [point(4)]), trk([point(0), point(1)])))).only
    assert rows.t_ns[rows.frame == LOST].tolist() == [T0 + 3 * 10**9 + 1, T0 + 10**9 + 1]


@pytest.mark.parametrize(("names", "expected"), [("AB", "AB"), ("AA", "12")])
def test_tracks_that_overlap_in_time_are_different_things(saved, names, expected):
    tracks = [trk([point(0 + n), point(5 + n)], name=name) for n, name in enumerate(names)]
    assert read(saved(gpx(*tracks))).counts == {f"walk/{name}": 2 for name in expected}


def test_bad_points_are_rejects_with_their_lines(saved):
    points = [point(0), point(""), point(2, "north"), point("soon"), point(4, inner="<ele>x</ele>")]
    found = read(saved("\n" + gpx(trk(points))))
    assert len(found.only) == 1
    reasons = [(reject.line, reject.reason) for reject in found.rejects]
    assert reasons == [(7, "time"), (8, "position"), (9, "time"), (10, "position")]


def test_missing_height_is_carried_and_no_fix_is_lost(saved):
    points = [point(0, inner=""), point(1), point(2, inner="<fix>none</fix>"), point(3, inner="")]
    rows = read(saved(gpx(trk(points)))).only
    assert rows.frame.tolist() == [0, 0, LOST, 0]
    assert rows.xyz[[0, 1, 3], 2].tolist() == [30.5] * 3


def test_time_without_a_zone_is_utc_with_a_warning_unless_one_is_given(saved):
    path = saved(gpx(trk([point("2024-05-01T10:00:00.5")])))
    assert read(path).only.t_ns[0] == T0 + 5 * 10**8
    assert "read as UTC" in read(path).warnings
    assert read(path, timezone="Europe/Berlin").only.t_ns[0] == T0 + 5 * 10**8 - 7200 * 10**9


def test_cut_file_gives_its_whole_points(saved):
    found = read(saved(gpx(trk([point(0), point(1), point(2)]))[:-40]))
    assert len(found.only) == 2
    assert "cut short" in found.warnings


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (gpx(trk([point("")] * 3)), "none of its 3 points has a usable time"),
        (gpx(trk([point(7)] * 3)), "all 3 timed points are stamped 2024-05-01T10:00:07"),
        (gpx('<rte><rtept lat="1" lon="2"/></rte>'), "only routes and waypoints"),
        (gpx(trk([point(0)], name="R&D walk")), "line 3: the XML is malformed"),
        ('<!DOCTYPE gpx [<!ENTITY a "b">]><gpx>&a;</gpx>', "declares XML entities"),
    ],
)
def test_unusable_file_is_refused_with_its_cause(saved, text, cause):
    with pytest.raises(InputError, match=cause):
        read(saved(text))


def test_deep_nesting_is_refused(saved):
    with pytest.raises(LimitError, match="64 deep"):
        read(saved(gpx("<a>" * 100)))

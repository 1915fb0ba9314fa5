"""Declaring transforms: by angle and shift, or fitted to points."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline import InputError, NotFoundError, Store, VerificationError
from pipeline.events.rows import Rows
from pipeline.events.site import Transform
from pipeline.queries.point_pairs import read_pairs
from pipeline.tracks.transforms import FrameGraph, Placement, Rigid
from tests.support.cli import run
from tests.support.tracks import T0, flip_bit, legs

PAIRS = [[0, 0, 10, 2.5], [8, 0, 10, 10.5], [0, -6.25, 16.25, 2.5]]
CSV = "0,0,10,2.5\n8,0,10,10.5\n0,-6.25,16.25,2.5\n"
SWAPPED = "10,2.5,0,0\n10,10.5,8,0\n16.25,2.5,0,-6.25\n"
GERMAN = CSV.replace(",", ";").replace(".", ",")


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "store") as opened:
        yield opened


@given(st.integers(0, 2**32))
@settings(max_examples=25)
def test_every_route_in_a_tree_agrees_with_the_frames_true_poses(seed):
    rng = np.random.default_rng(seed)
    angles, origins = rng.uniform(-math.pi, math.pi, 7), rng.normal(0, 50, (7, 2)) @ (1, 1j)

    def moved(point, frame, into):
        return (point * np.exp(1j * angles[frame]) + origins[frame] - origins[into]) * np.exp(
            -1j * angles[into]
        )

    transforms = []
    for new in range(1, 7):
        a, b = rng.permutation([new, rng.integers(new)]).tolist()
        shift, degrees = moved(0, a, b), math.degrees(angles[a] - angles[b])
        motion = {"rotate_degrees": degrees, "shift_m": (shift.real, shift.imag)}
        transforms.append(Transform(frame=str(a), to=str(b), error_m=0.5, **motion))
    graph = FrameGraph(transforms)
    for a, b in rng.integers(0, 7, (9, 2)).tolist():
        placement, wanted = graph.placement(str(a), str(b)), moved(3 - 4j, a, b)
        assert placement.apply(np.array([[3.0, -4, 9]]))[0] == pytest.approx(
            [wanted.real, wanted.imag, 9]
        )
        assert placement.error_m == 0.5 * len(placement.transforms)
        assert graph.placement(str(b), str(a)).transforms == placement.transforms[::-1]
    assert graph.placement("0", "elsewhere") is None


def test_a_pose_and_its_covariance_turn_with_the_position():
    half = math.sqrt(0.5)
    extras = {"yaw": 3, "qx": half, "qy": 0, "qz": 0, "qw": half, "cov_xx": 4, "cov_yy": 1}
    extras |= {"cov_xy": 0.5, "cov_xz": 0.2, "cov_yz": 0.1}
    columns = {name: np.array([value], float) for name, value in extras.items()}
    rows = Rows.in_frame(np.array([0]), np.array([[1.0, 0, 2]]), "a", **columns)
    placed = Placement("a", "b", (Rigid(90, 5, 0),)).rows(rows)
    assert (placed.xyz.tolist(), placed.frames) == ([[5, 1, 2]], ("b",))
    assert {name: values[0] for name, values in placed.extras.items()} == pytest.approx(
        dict.fromkeys(("qx", "qy", "qz", "qw"), 0.5)
        | {"yaw": 3 - 1.5 * math.pi, "cov_xx": 1, "cov_yy": 4, "cov_xy": -0.5}
        | {"cov_xz": -0.1, "cov_yz": 0.2}
    )


def test_a_loop_is_refused_only_if_it_contradicts(store):
    store.frames.add("a", to="b", rotate_degrees=90, error_m=0.1)
    store.frames.add("b", to="c", shift_m=(5, 0), error_m=0.1)
    with pytest.raises(InputError, match=r"contradicts a->b, b->c.*1\.000 m .* 0\.000 deg.*0\.2 m"):
        store.frames.add("a", to="c", rotate_degrees=90, shift_m=(6, 0))
    with pytest.raises(InputError, match=r"by 180\.000 degrees"):
        store.frames.add("b", to="a", rotate_degrees=90)
    store.frames.add("a", to="c", rotate_degrees=90, shift_m=(5.15, 0))
    store.write(legs((0, 1, 0), (1, 1, 0)), track="r", frame="a")
    answer = store.where("r", T0, frame="c")
    assert (answer.x, answer.y, answer.transforms) == (5.15, 1, ("a->c",))
    with pytest.raises(InputError, match="contradicts"):
        store.frames.add("a", to="b", rotate_degrees=0)
    assert [t.name for t in store.frames.remove("a", to="c")] == ["a->c"]
    store.frames.add("a", to="b", rotate_degrees=0)
    assert [(t.name, t.rotate_degrees) for t in store.frames] == [("a->b", 0), ("b->c", 0)]
    with pytest.raises(NotFoundError, match="no transform from 'c'"):
        store.frames.remove("c")
    store.frames.add("a", to="EPSG:32632", shift_m=(7e5, 53e5))
    with pytest.raises(InputError, match="EPSG:32632->EPSG:32633"):
        store.frames.add("c", to="EPSG:32633", shift_m=(7e5, 53e5))
    with pytest.raises(InputError, match="with no transform"):
        store.frames.add("EPSG:32632", to="EPSG:32633", shift_m=(0, 0))


def test_of_two_contradicting_transforms_at_once_only_one_gets_in(store, tmp_path):
    def add(number):
        a, b = f"a{number // 2}", f"b{number // 2}"
        with Store(tmp_path / "store") as own:
            try:
                own.frames.add((a, b)[number % 2], to=(b, a)[number % 2], shift_m=(1, 0))
            except InputError:
                return False
        return True

    assert list(store.frames) == []
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(add, range(16))) == len(list(store.frames)) == 8


def test_a_frame_that_no_track_reaches_gets_a_warning(store, nav2):
    store.write(legs((0, 1, 0), (1, 1, 0)), track="r", frame="uwb")
    with pytest.warns(UserWarning, match="frame 'UWB' yet. Theirs: 'uwb'"):
        store.frames.add("UWB", to="map", rotate_degrees=1)
    with pytest.warns(UserWarning, match="frame 'map' yet"):
        store.maps.add(nav2, frame="map")


def test_a_frame_in_degrees_takes_no_transform(store):
    with pytest.raises(InputError, match="EPSG:4326 is not a projection in metres"):
        store.frames.add("map", to="EPSG:4326", shift_m=(11.5, 48.1))


def test_a_fit_covers_its_worst_residual(store):
    rng = np.random.default_rng(3)
    source = rng.uniform(0, 30, (12, 2))
    target = Rigid(-37, 7e5, 53e5).apply(source) + rng.normal(0, 0.05, (12, 2))
    found = store.frames.add("uwb", to="map", points=np.hstack([source, target]), error_m=0.01)
    worst = np.hypot(*(Placement.of(found).apply(source) - target).T).max()
    assert (found.rotate_degrees, found.points) == (pytest.approx(-37, abs=0.2), 12)
    assert 0.05 < worst <= found.error_m < worst + 1e-6
    exact = store.frames.add("uwb", to="map", points=PAIRS[:2], error_m=0.3)
    assert (exact.rotate_degrees, exact.shift_m, exact.error_m) == (90, (10, 2.5), 0.3)


@pytest.mark.parametrize(
    ("points", "message"),
    [
        ([], "fix no angle"),
        (PAIRS[:1] * 3, "fix no angle"),
        ([[x, y, v, u] for x, y, u, v in PAIRS], "mirror image"),
        ([[x * 100, y * 100, u, v] for x, y, u, v in PAIRS], "0.01 times as far"),
        ([*PAIRS, [4, 4, 6, 6.5], [2, 2, 8, -3]], "point 5 is"),
        ([[0, 0, 0, math.nan], *PAIRS], "finite numbers"),
    ],
)
def test_points_that_no_turn_and_shift_explain_are_refused(store, points, message):
    with pytest.raises(InputError, match=message):
        store.frames.add("uwb", to="map", points=points)


@pytest.mark.parametrize(
    "data",
    [
        CSV.encode(),
        ("x,y,x,y\n" + CSV + ",,,\n\n").replace("\n", "\r\n").encode("utf-8-sig"),
        ("sep=;\nx1;y1;x2;y2\n" + GERMAN).encode("cp1252"),
        ("Survey\nuwb x (m)\tuwb y (m)\tmap x\tmap y\n" + GERMAN.replace(";", "\t")).encode(
            "utf-16"
        ),
        ("# corners, 1 to 3\n" + CSV.replace(",", "   ") + "# end\n").encode(),
        CSV.replace(",", ", ").replace("-", "\u2212").encode(),
        ("map_x,map_y,uwb_x,uwb_y\n" + SWAPPED).encode(),
        ("toX,toY,fromX,fromY\n" + SWAPPED).encode(),
        ("a,b,c,d\n" + CSV).encode(),
        (
            "".join(f"#{n},{line}\n" for n, line in enumerate(CSV.split())) + "Sum,8,-6,36,15"
        ).encode(),
        "".join(f'"door {n}, left",{line}\n' for n, line in enumerate(CSV.split())).encode(),
        ("id,x,y,z,X,Y\n" + "".join(f"1,{a},{b},2,{c},{d}\n" for a, b, c, d in PAIRS)).encode(),
        "".join('"' + line.replace(";", '","') + '"\n' for line in GERMAN.split()).encode(),
        ("map,,uwb,\nx,y,x,y\n" + SWAPPED).encode(),
        ("map,map,uwb,uwb\nx,y,x,y\n" + SWAPPED).encode(),
        ("map x,map y,uwb x,uwb y\nm,m,m,m\n" + SWAPPED).encode(),
        ("map to uwb mm\nx y x y\n" + CSV.replace(",", " ")).encode(),
        b"x [mm],y [mm],x_cm,y_cm\n0,0,1000,250\n8000,0,1000,1050\n0,-6250,1625,250\n",
        b"x,y,x,y\nmm,mm,m,m\n0,0,10,2.5\n8000,0,10,10.5\n0,-6250,16.25,2.5\n",
    ],
    ids=range(19),
)
def test_points_are_read_as_people_save_them(tmp_path, data):
    (path := tmp_path / "points.csv").write_bytes(data)
    assert read_pairs(path, "uwb", "map")[0].tolist() == PAIRS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no points"),
        (CSV + "1,2,three,4", "line 4, column 3: 'three'"),
        (CSV + "1,2,3", "line 4, column 4"),
        ("n/a,n/a,n/a,4\n" + CSV, "line 1"),
        (CSV.replace(".", ","), "line 1 has 5 numbers"),
        ("x,y,x,y\n,2,3,4\n" + CSV, "line 2, column 1"),
        (CSV + "#DIV/0!,2,3,4", "line 4, column 1"),
        ("x,y,lat,lon\n" + CSV, "holds degrees"),
    ],
)
def test_a_bad_file_of_points_names_the_line(tmp_path, text, message):
    (path := tmp_path / "points.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_pairs(path, "uwb", "map")


def test_the_commands(tmp_path):
    def frames(*words):
        return run("frames", *words, "--store", tmp_path / "store")

    book = openpyxl.Workbook()
    for row in [["x", "y", "x", "y"], *PAIRS]:
        book.active.append(row)
    book.save(points := tmp_path / "points.xlsx")
    (fitted,) = frames("add", "uwb", "--to", "map", "--points", points, "--json").lines
    assert (fitted["rotate_degrees"], fitted["shift_m"], fitted["points"]) == (90, [10, 2.5], 3)
    given = frames("add", "cam", "--to", "map", "--rotate", -30, "--shift", "-1,2", "--error", 0.2)
    assert given.out.split("\n")[1].split() == ["cam", "map", "-30", "deg", "-1,2", "0.2", "m"]
    assert frames("remove", "cam").out == "Removed cam->map.\n"
    assert frames("list", "--json").lines == [fitted]
    for words in (), ("--shift", "1"), ("--rotate", "nan"), ("--rotate", 1, "--error", -1):
        assert frames("add", "cam", "--to", "map", *words).code == 2
    assert "into another" in frames("add", "map", "--to", "map", "--rotate", 1).err


def test_a_damaged_transform_gives_an_error_until_it_is_given_up(tmp_path):
    with Store(tmp_path) as store:
        store.write(legs((0, 0, 0), (1, 1, 0)), track="tag", frame="uwb")
        store.flush()
        store.frames.add("uwb", to="map", shift_m=(1, 0))
        store.frames.add("uwb", to="map", shift_m=(2, 0))
    flip_bit(tmp_path, "site", 1)
    with Store(tmp_path) as store:
        with pytest.raises(VerificationError, match="Offset 1 of site/0"):
            store.where("tag", T0, frame="map")
        assert (store.where("tag", T0).x, store.where("tag", T0).zones) == (0, None)
        assert not store.verify().passed
        store.repair(accept_loss=True)
        assert store.where("tag", T0, frame="map").x == 1

import base64
import io
import math

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from pipeline import InputError, NotFoundError, Store, VerificationError
from pipeline.events import site as records
from pipeline.events.topics import Topic
from pipeline.keys.tokens import Role
from pipeline.queries.maps import floor_plan
from tests.support.cli import run
from tests.support.plans import YAML, hall
from tests.support.tracks import T0, files_hold, flip_bit, legs
from tests.support.web import Site


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "store") as opened:
        yield opened


def under(store, frame="map"):
    plan, data = floor_plan(store._scope.view, frame)
    return plan, np.asarray(Image.open(io.BytesIO(data)))


def saved(image, format, **options):
    image.save(out := io.BytesIO(), format, **options)
    return out.getvalue()


def test_a_nav2_map_lies_where_its_yaml_says_in_every_joined_frame(store, nav2):
    added = store.maps.add(nav2)
    assert (added.frame, added.width, added.height, added.resolution_m) == ("map", 80, 40, 0.5)
    plan, pixels = under(store)
    assert plan.affine == (0.5, 0, 0, -0.5, 10, 10)
    assert (pixels == hall()).all()
    assert floor_plan(store._scope.view, "uwb") is None
    store.frames.add("map", to="uwb", rotate_degrees=90, shift_m=(1, 0))
    plan, _ = under(store, "uwb")
    assert (plan.affine, plan.transforms) == ((0, 0.5, 0.5, 0, -9, 10), ("map->uwb",))
    nav2.write_text(YAML.replace("-10, 0]", f"-10, {math.pi / 2}]"))
    store.maps.add(nav2)
    assert under(store)[0].affine == pytest.approx((0, 0.5, 0.5, 0, -10, -10))


@pytest.mark.parametrize(
    ("change", "image"),
    [
        (("", ""), b"P2 80 40 255 " + " ".join(map(str, hall().ravel())).encode()),
        (("", ""), b"P5 80 40 65535 " + (hall().astype(">u2") * 257).astype(">u2").tobytes()),
        (("", ""), saved(Image.fromarray(hall().astype(np.uint16) * 257), "PNG")),
        (("", ""), saved(Image.fromarray(hall()), "BMP")),
        (("negate: 0", "negate: true"), saved(Image.fromarray(255 - hall()), "PNG")),
        (("trinary", "raw"), saved(Image.fromarray((hall() == 0) * np.uint8(100)), "PNG")),
        (("hall.pgm", "/home/robot/maps/hall.pgm"), None),
        (("hall.pgm", "'C:\\maps\\hall.pgm'"), None),
        ((" 0.5", "\t5e-1"), None),
        (("\n", "\r\n"), None),
        (("image", "\ufeffimage"), None),
        (("-10, 0]", "-10, -nan]"), None),
    ],
    ids=range(12),
)
def test_each_form_of_a_map_gives_the_same_plan(store, nav2, change, image):
    nav2.write_bytes(YAML.replace(*change).encode())
    if image:
        nav2.with_name("hall.pgm").write_bytes(image)
    store.maps.add(nav2)
    plan, pixels = under(store)
    assert plan.affine == (0.5, 0, 0, -0.5, 10, 10)
    assert np.abs(pixels.astype(int) - hall()).max() <= 1


@pytest.mark.parametrize(
    ("text", "image", "message"),
    [
        (YAML.replace("resolution", "scale"), None, "resolution: Field required"),
        (YAML.replace("0.5", "0,5"), None, "resolution: Input should be a valid number"),
        (YAML.replace("-10, 0]", "-10"), None, "line 5, is not YAML"),
        (YAML.replace("hall", "gone"), None, "'gone.pgm', which is missing"),
        ("[" * 9000, None, "is not YAML"),
        ("- 1", None, "not a Nav2 map"),
        (YAML, b"P5 80 40 255 abc", "hall.pgm is cut short"),
        (YAML, b"<svg onload='alert(1)'/>", "not a PNG"),
        (YAML, b"P5 9000 9000 255 ", "over 64,000,000 pixels"),
        (YAML, b"P5 90000 90000 255 ", "over 64,000,000 pixels"),
    ],
    ids=range(10),
)
def test_a_bad_map_is_refused_by_name(store, nav2, text, image, message):
    nav2.write_text(text)
    if image:
        nav2.with_name("hall.pgm").write_bytes(image)
    with pytest.raises(InputError, match=message):
        store.maps.add(nav2)
    assert list(store.maps) == []


def test_only_the_pixels_of_an_image_are_stored_and_upright(store, tmp_path):
    notes, exif = PngImagePlugin.PngInfo(), Image.Exif()
    notes.add_text("Comment", "secret")
    exif[0x0112], exif[0x010E] = 6, "secret"
    image = Image.fromarray(hall())
    png = saved(image, "PNG", pnginfo=notes, icc_profile=b"secret") + b"secret"
    with pytest.raises(InputError, match="needs a scale"):
        store.maps.add(png)
    store.maps.add(png, frame="a", resolution_m=1)
    photo = store.maps.add(saved(image, "JPEG", exif=exif, comment="secret"), resolution_m=1)
    assert (photo.width, photo.height, photo.media_type) == (40, 80, "image/jpeg")
    assert not files_hold(tmp_path, b"secret")
    assert not files_hold(tmp_path, b"iCCP")


def test_an_image_that_is_too_large_as_a_png_becomes_a_jpeg(store, monkeypatch):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (99, 99, 4), np.uint8))
    monkeypatch.setattr(records, "IMAGE_BYTES", 20_000)
    assert store.maps.add(saved(noise, "PNG"), resolution_m=1).media_type == "image/jpeg"
    monkeypatch.setattr(records, "IMAGE_BYTES", 2000)
    with pytest.raises(InputError, match="even as a JPEG"):
        store.maps.add(saved(noise, "PNG"), resolution_m=1)


def test_the_log_keeps_only_images_in_use_and_a_query_reads_none(store, nav2, tmp_path):
    for frame in ("map", "map", "yard", "roof"):
        store.maps.add(nav2, frame=frame)
    store.maps.remove("yard")
    assert [record.offset for record in store._wiring.log.scan(Topic.MAPS, 0)] == [1, 3]
    with pytest.raises(NotFoundError, match="has no map"):
        store.maps.remove("yard")
    store.write(legs((0, 0, 0), (9, 9, 0)), track="tag", frame="uwb")
    store.frames.add("uwb", to="map", shift_m=(1, 1))
    flip_bit(tmp_path / "store", "maps", 1)
    with Store(tmp_path / "store") as again:
        assert [plan.frame for plan in again.maps] == ["map", "roof"]
        assert again.where("tag", T0, frame="map").x == 1
        with pytest.raises(VerificationError, match="Add it again"):
            under(again)
        assert "is damaged" in again.plot(tmp_path / "a.png").warnings[0]


def test_a_plot_shows_joined_frames_on_the_plan_with_zones(store, nav2, tmp_path):
    store.write(legs((0, 10, -10), (9, 50, -10)), track="robot")
    store.write(legs((0, 0, 0), (9, 0, 20)), track="tag", frame="uwb")
    store.write(legs((0, 0, 0), (9, 0, 20)), track="lift", frame="roof")
    store.frames.add("uwb", to="map", shift_m=(50, -10))
    store.zones.add("a <b>", box=(-9, 1, -1, 5), frame="uwb")
    store.zones.add("far off", box=(500, 500, 501, 501), frame="map")
    done = store.plot(tmp_path / "all.svg")
    assert (done.frames, done.tracks, done.transforms) == (("map", "roof"), 3, ("uwb->map",))
    text = (tmp_path / "all.svg").read_text()
    assert (text.count("a &lt;b&gt;"), "far off" in text, "<image" in text) == (1, False, False)
    store.maps.add(nav2, frame="map")
    store.plot(tmp_path / "a.png", track=["robot", "tag"])
    grey = np.asarray(Image.open(tmp_path / "a.png").convert("L"))
    rows, columns = np.nonzero(np.abs(grey.astype(int) - 115) < 3)
    assert len(rows) > grey.size / 10
    assert (np.median(rows) < len(grey) / 2, np.median(columns) < grey.shape[1] / 2) == (True, True)


def test_the_commands(nav2, tmp_path):
    def maps(*words):
        return run("maps", *words, "--store", tmp_path / "store")

    assert "40 x 20" in maps("add", nav2, "--frame", "map").out
    placing = "--scale", 0.1, "--origin", "-3,4", "--rotate", -30, "--json"
    (added,) = maps("add", nav2.with_name("hall.pgm"), "--frame", "yard", *placing).lines
    assert (added["resolution_m"], added["origin_m"], added["rotate_degrees"]) == (
        0.1,
        [-3, 4],
        -30,
    )
    assert maps("remove", "map").code == 0
    assert maps("list", "--json").lines == [added]
    assert "No such file" in maps("add", tmp_path / "none.png").err


def test_the_routes_and_who_may_use_them(nav2, tmp_path):
    image = base64.b64encode(nav2.with_name("hall.pgm").read_bytes()).decode()
    plan = {"image": image, "yaml": YAML.replace("hall.pgm", "elsewhere.pgm")}
    transform = {"frame": "uwb", "to": "map", "points": [[0, 0, 1, 0], [0, 9, 1, 9]]}
    with Site(tmp_path / "store") as site:
        operator, narrow = site.client(), site.client(tracks=["a"])
        reader = site.client(Role.READ, tracks=["a"])
        for route, body in (("/v1/maps", plan), ("/v1/frames", transform)):
            assert narrow.post(route, json=body).status_code == 403
            added = operator.post(route, json=body).json()
            assert reader.get(route).json() == [added]
            assert narrow.delete(route, params={"frame": added["frame"]}).status_code == 403
        operator.post("/v1/zones", json={"name": "dock", "box": [1, 1, 2, 2]})
        ground = reader.get("/v1/ground?frame=uwb").json()
        assert ground["plan"]["affine"] == [0.5, 0, 0, -0.5, 9, 10]
        assert ground["zones"][0]["polygons"][0][0][0] == [0, 1]
        reply = reader.get("/v1/maps/image?frame=uwb")
        assert reply.headers["content-type"] == "image/png"
        assert (np.asarray(Image.open(io.BytesIO(reply.content))) == hall()).all()
        assert operator.delete("/v1/frames?frame=uwb").json() == [added]
        assert reader.get("/v1/maps/image?frame=uwb").status_code == 404
        assert operator.post("/v1/maps", json={**plan, "image": "é"}).status_code // 100 == 4
        assert operator.delete("/v1/maps?frame=map").json()["width"] == 80

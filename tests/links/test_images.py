import base64
import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

import replay
from pipeline import InputError, NotFoundError, Store, VerificationError
from pipeline.events import annotations, images
from pipeline.events.images import small_jpeg
from pipeline.events.topics import Topic
from pipeline.keys.tokens import Role
from tests.support.cli import run
from tests.support.tracks import T0, S, files_hold, flip_bit, legs
from tests.support.web import Site


def saved(picture, format="PNG", **options):
    picture.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


def noise(seed=0, size=(48, 64)):
    return saved(Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size, 3), "u1")))


def kept(data):
    return Image.open(io.BytesIO(small_jpeg(data, "It")))


def at(second):
    return dict.fromkeys(("start", "end"), T0 + int(second * S))


@pytest.mark.parametrize("format", ["PNG", "JPEG", "WEBP"])
def test_the_copy_is_small_and_upright_and_has_no_metadata(format):
    picture, exif, text = (
        Image.new("RGB", (1600, 800), "blue"),
        Image.Exif(),
        PngImagePlugin.PngInfo(),
    )
    picture.paste("red", (0, 0, 800, 800))
    exif.update({0x0112: 6, 0x010F: "secret maker"})  # 6: turn it clockwise
    text.add_text("comment", "secret")
    extras = {"exif": exif, "pnginfo": text, "comment": "secret", "icc_profile": b"secret"}
    data = saved(picture, format, **extras, xmp=b"secret")
    copy = kept(data)
    assert (copy.format, copy.size, dict(copy.getexif())) == ("JPEG", (320, 640), {})
    assert np.argmax(copy.getpixel((160, 100))) == 0 and np.argmax(copy.getpixel((160, 540))) == 2
    assert b"secret" in data and b"secret" not in small_jpeg(data, "It")


@pytest.mark.parametrize(
    ("picture", "format", "grey"),
    [
        (Image.new("RGBA", (8, 8), (0, 0, 0, 0)), "PNG", 255),
        (Image.new("LA", (8, 8), (90, 255)), "PNG", 90),
        (Image.new("L", (8, 8), 90).convert("P"), "PNG", 90),
        (Image.new("1", (8, 8), 1), "PNG", 255),
        (Image.new("CMYK", (8, 8), (0, 0, 0, 255)), "JPEG", 0),
        (Image.fromarray(np.repeat(np.array([[1000], [4000]], "u2"), 32, 0)), "PNG", 62),
    ],
    ids=lambda value: getattr(value, "mode", ""),
)
def test_every_kind_of_pixel_keeps_its_look(picture, format, grey):
    assert kept(saved(picture, format)).getpixel((0, 0)) == pytest.approx([grey] * 3, abs=2)


def test_the_noisiest_picture_still_fits():
    assert 50_000 < len(small_jpeg(noise(size=(640, 640)), "It")) <= annotations.IMAGE_BYTES


def claiming(side):
    """A PNG whose header gives that width and height."""
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    return noise()[:12] + header + struct.pack(">I", zlib.crc32(header)) + noise()[33:]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "is not a PNG, JPEG or WebP"),
        (b'<svg xmlns="http://www.w3.org/2000/svg"/>', "is not a PNG"),
        (saved(Image.new("RGB", (8, 8)), "GIF"), "is not a PNG"),
        (noise()[:2000], "cut short or damaged"),
        (claiming(8000), "over 52,000,000 pixels"),
        (claiming(100_000), "over 52,000,000 pixels"),
        (saved(Image.new("L", (8, 8)), "JPEG", progressive=True) + b"\xff\xda" * 1001, "scans"),
        (images.FILE_BYTES + 1, "over 20 MiB"),
    ],
    ids=range(8),
)
def test_what_is_no_usable_picture_is_refused_and_nothing_is_stored(linked, data, message):
    with pytest.raises(InputError, match=message):
        linked.annotate("cart", "spill", **at(1), image=bytes(data))
    assert linked.search("spill") == []


def test_a_hit_carries_its_images_and_the_views_hold_none_of_their_bytes(store, tmp_path):
    front, rear = (store.annotate("alice", "spill", **at(12), image=noise(n)) for n in (0, 1))
    bare = store.annotate("cart", **at(12), image=noise(2))
    store.annotate("alice", "shout", **at(12))
    end = store._wiring.log.bounds(Topic.ANNOTATIONS)
    assert store.annotate("alice", "spill", **at(12), image=noise()) == front
    assert store._wiring.log.bounds(Topic.ANNOTATIONS) == end

    def found(text, **filters):
        return store.search(text, **filters)[0].images

    assert (found("spill"), found("shout"), found("camera image")) == ((front, rear), (), (bare,))
    assert (found("moved", track="ruview/10"), found("moved", track="ruview/9")) == (
        (front, rear),
        (),
    )
    jpeg = store.image(front)
    assert jpeg == small_jpeg(noise(), "It")
    assert {name[:6] for name in files_hold(tmp_path, jpeg[700:740])} == {"log.db"}


@pytest.mark.parametrize("way", ["track", "period", "link", "undo", "retention"])
def test_an_image_is_erased_with_its_track(tmp_path, monkeypatch, way):
    monkeypatch.setenv("TRACKSEAL_TRACK_RETENTION_DAYS", "1")
    capture, folder = tmp_path / "visitor.csv", tmp_path / "store"
    legs((0, 0, 0), (10, 10, 0)).to_csv(capture, index=False)
    with Store(folder) as store:
        replay.replay(store, capture)
        store.link("visitor", "zelda")
        id_ = store.annotate("visitor", **at(5), image=noise())
        pieces = [(jpeg := store.image(id_))[700:740], jpeg[-60:-20]]
        assert any(files_hold(folder, piece) for piece in pieces)
        store._wiring.track_retention_days = 0
        {
            "track": lambda: store.forget("visitor"),
            "period": lambda: store.forget("visitor", start=T0 + 4 * S, end=T0 + 6 * S),
            "link": lambda: store.forget("zelda"),
            "undo": lambda: replay.undo(store, capture),
            "retention": store.prune,
        }[way]()
        assert [files_hold(folder, piece) for piece in (*pieces, id_.encode())] == [[], [], []]
        assert bool(store.links()) == bool(files_hold(folder, b"zelda")) == (way == "period")
        with pytest.raises(NotFoundError):
            store.image(id_)


def test_retention_takes_an_image_in_an_old_gap_and_leaves_a_recent_one(store):
    store.write(legs((100, 0, 0), (110, 1, 0)), track="cart")
    store.flush()
    store.write(legs((200, 0, 0), (210, 1, 0)), track="cart")
    in_gap, recent = (store.annotate("cart", **at(s), image=noise()) for s in (50, 205))
    store._wiring.track_retention_days = 0
    store.prune()
    assert store.image(recent)
    with pytest.raises(NotFoundError):
        store.image(in_gap)


def test_a_damaged_image_is_an_error_stops_nothing_else_and_can_be_forgotten(store, tmp_path):
    jpeg = store.image(id_ := store.annotate("cart", **at(1), image=noise()))
    flip_bit(tmp_path, Topic.ANNOTATIONS, store._wiring.log.bounds(Topic.ANNOTATIONS)[0].end - 1)
    with pytest.raises(VerificationError, match="is damaged"):
        store.image(id_)
    store._wiring.tracks.rebuild()
    assert store.visits("door", track="alice")
    store.forget("cart")
    assert files_hold(tmp_path, jpeg[700:740]) == []


def test_http_serves_an_image_only_within_the_tokens_tracks(tmp_path):
    with Site(tmp_path) as site:
        site.store.write(legs((0, 0, 0), (9, 9, 0)), track="cart")
        body = {"track": "cart", "from": T0 // S, "to": T0 // S, "text": "spill"}
        robot = site.client(Role.INGEST, tracks=["cart"])
        for image, status in ((base64.b64encode(noise()).decode(), 204), ("AAAA", 400), ("A", 400)):
            assert robot.post("/v1/annotations", json=body | {"image": image}).status_code == status
        reader, other = (site.client(Role.READ, tracks=[name]) for name in ("cart", "tug"))
        (hit,) = reader.get("/v1/search?text=spill").json()
        reply = reader.get(route := f"/v1/images/{hit['images'][0]}")
        assert Image.open(io.BytesIO(reply.content)).size == (64, 48)
        wanted = {"content-type": "image/jpeg", "x-content-type-options": "nosniff"}
        assert (wanted | {"cache-control": "no-store"}).items() <= reply.headers.items()
        hidden = other.get(route)
        site.store.forget("cart")
        assert (hidden.status_code, hidden.text) == (404, reader.get(route).text)


def test_the_commands_keep_and_save_an_image(store, tmp_path, monkeypatch):
    monkeypatch.setenv("TRACKSEAL_STORE", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "frame.png").write_bytes(noise())
    (line,) = run("annotate", "cart", "--at", T0 // S, "--image", "frame.png", "--json").lines
    assert run("image", line["image"], "-o", "copy.jpg").code == 0
    assert (tmp_path / "copy.jpg").read_bytes() == store.image(line["image"])
    assert "none.png: No such file" in run("annotate", "cart", "--at", 1, "--image", "none.png").err
    assert "text, an image, or both" in run("annotate", "cart", "--at", 1).err
    assert "either --at" in run("annotate", "cart", "--from", 1, "--text", "x").err

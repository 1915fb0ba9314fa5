"""The demo's last step: a tug nearly hits a person who steps out of an aisle.

The tug reports in `map` and the person's tag in `uwb`, so only a transform brings them together.
"""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from pipeline.api.store import Store
from pipeline.events.errors import VerificationError
from pipeline.events.notices import collecting_warnings
from pipeline.events.observation import Observation
from pipeline.events.policy import Policy
from pipeline.events.rows import Floats
from pipeline.events.times import SECOND_NS
from pipeline.export.incident import Incident
from pipeline.tracks.transforms import Rigid
from replay.demo.scenarios import START_NS
from replay.demo.steps import Say

_AT_NS = START_NS + 1800 * SECOND_NS
_AROUND_S = 12
_UWB = Rigid(90.0, 48.0, -2.0)
_PIXELS_PER_M, _ORIGIN_M, _SIZE_M = 10, (-1, -2), (50, 40)

# Seconds from the incident, and then metres a second, or x and y in `map`.
_TUG_SPEEDS = (-20, 0), (-13, 0), (-10, 1.5), (-1.1, 1.5), (0, 0), (6, 0), (9, 1), (20, 1)
_TUG_STOPS_AT = 21.3, 5.2
_WALK = (
    (-20, 22.3, 17), (-12, 22.1, 16.5), (-1.5, 21.9, 6.9), (0.2, 21.95, 5.3), (1.2, 22.5, 4.7),
    (3, 22.6, 4.6), (6, 22.8, 1.5), (12, 17, 0.6), (20, 9, 0.8),
)  # fmt: skip
_TAG_SILENT_S = -9.5, -6.5


def show_incident(store: Store, folder: Path, say: Say) -> Incident:
    store.maps.add(_floor_plan(), frame="map", resolution_m=1 / _PIXELS_PER_M, origin_m=_ORIGIN_M)
    with collecting_warnings():  # that no track has this field yet
        store.rules.add("protective-stop", state="field_violation=true")
    seconds = np.arange(-200, 201) / 10
    store.write(_tug(seconds), policy=Policy(max_error_m=0.02))
    store.write(_tag(seconds), policy=Policy(max_gap_s=1))
    store.flush()
    store.frames.add("uwb", to="map", rotate_degrees=_UWB.degrees, shift_m=_UWB[1:], error_m=0.05)
    store.label("tag-17", "picker on foot")
    say("   tug-1 reports in the frame map, and a person's tag in uwb. A transform joins the two.")

    path = folder / "incident.html"
    written = store.incident(path, at=_AT_NS, around_s=_AROUND_S, track=["tug-1", "tag-17"])
    if not store.verify(path, require="verified").passed:
        raise VerificationError("The demo's incident file was judged wrongly. Please report this.")
    say(f"   {path}: {written.bytes:,} bytes, verified. It works offline, and checks itself.")
    say(f"   The key's fingerprint is {written.fingerprints[0]}.")
    return written


def _tug(seconds: Floats) -> list[Observation]:
    way = np.cumsum(np.interp(seconds, *np.transpose(_TUG_SPEEDS))) / 10
    x, y = _TUG_STOPS_AT
    xy = np.column_stack([x + way - np.interp(0, seconds, way), np.full(len(way), y)])
    rows = []
    for t, (x, y) in zip(seconds.tolist(), _with_noise(xy, 0.003), strict=True):
        state = {"driving": -13 < t < 0 or t > 6, "field_violation": -1.2 <= t < 5}
        rows.append(Observation(track="tug-1", t_ns=_time_ns(t), x=x, y=y, state=state))
    return rows


def _tag(seconds: Floats) -> list[Observation]:
    seconds = seconds[(seconds <= _TAG_SILENT_S[0]) | (seconds >= _TAG_SILENT_S[1])]
    times, *axes = np.transpose(_WALK)
    xy = _UWB.inverse().apply(np.column_stack([np.interp(seconds, times, each) for each in axes]))
    return [
        Observation(track="tag-17", frame="uwb", t_ns=_time_ns(t), x=x, y=y)
        for t, (x, y) in zip(seconds.tolist(), _with_noise(xy, 0.02), strict=True)
    ]


def _time_ns(seconds: float) -> int:
    return _AT_NS + round(seconds * SECOND_NS)


def _with_noise(xy: Floats, deviation_m: float) -> list[list[float]]:
    noisy = xy + np.random.default_rng(0).normal(0, deviation_m, xy.shape)
    points: list[list[float]] = noisy.round(3).tolist()
    return points


def _floor_plan() -> bytes:
    """The warehouse's walls, and the racks between its aisles, as a PNG."""
    image = Image.new("L", (_SIZE_M[0] * _PIXELS_PER_M, _SIZE_M[1] * _PIXELS_PER_M), 255)
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, image.width - 1, image.height - 1), outline=0, width=3)
    for x in range(8, 40, 5):
        for y in range(7, 31, 3):
            left = (x + 0.3 - _ORIGIN_M[0]) * _PIXELS_PER_M
            bottom = image.height - (y - _ORIGIN_M[1]) * _PIXELS_PER_M
            box = left, bottom - 3 * _PIXELS_PER_M, left + 2.4 * _PIXELS_PER_M, bottom
            draw.rectangle(box, fill=190, outline=70)
    image.save(stream := io.BytesIO(), "PNG")
    return stream.getvalue()

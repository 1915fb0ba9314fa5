import json

import pytest

from pipeline.events.rows import LOST
from pipeline.ingest.decoder import Message
from pipeline.ingest.ruview import RuViewDecoder
from tests.support.messages import START_S, at_ns, ruview_update

PERSON = {"id": 3, "confidence": 0.9, "position": [1.2, 0, -0.5], "zone": "tracked"}
BOX = {"id": 3, "bbox": {"x": 100, "y": 200, "width": 20, "height": 40}}
POINTS = {"id": 3, "keypoints": [{"x": 100, "y": 200}, {"x": 120, "y": 240}]}


def decode(*texts, **options):
    decoder = RuViewDecoder("test", "hall", **options)
    for text in texts:
        decoder.feed(Message(text.encode()))
    return decoder.take()


@pytest.mark.parametrize(
    "text",
    [
        ruview_update(0.673, 1, PERSON),
        ruview_update(0.673, 1.0, PERSON | {"id": 3.0}),
        json.dumps(
            {
                "type": "pose_data",
                "timestamp": START_S + 0.673,
                "payload": {"pose": {"persons": [PERSON]}},
            }
        ),
    ],
)
def test_the_floor_is_x_and_z_in_a_frame_of_its_own(text):
    batch, _ = decode(text, json.dumps({"type": "edge_vitals", "heart_rate_bpm": 70}))
    assert (batch.tracks, batch.rows.frames) == (("hall/3",), ("ruview",))
    assert batch.rows.t_ns.tolist() == [at_ns(0.673)]
    assert batch.rows.xyz.tolist() == [[1.2, -0.5, 0]]
    assert list(batch.rows.extras) == ["confidence"]


@pytest.mark.parametrize("person", [BOX, POINTS])
def test_pixels_become_metres_only_with_a_scale(person):
    batch, rejects = decode(ruview_update(0, 1, person))
    assert (len(batch), rejects[0].reason) == (0, "pixels")
    assert "--metres-per-pixel" in rejects[0].message
    assert "heart" not in rejects[0].model_dump_json()
    rows = decode(ruview_update(0, 1, person), metres_per_pixel=0.5).batch.rows
    assert (rows.frames, rows.xyz.tolist()) == (("ruview-pixels",), [[55, 110, 0]])


def test_no_fix_is_lost_and_not_the_origin():
    batch, _ = decode(ruview_update(0, 1, BOX | {"position": [0, 0, 0]}), metres_per_pixel=1)
    assert batch.rows.frame.tolist() == [LOST]


def test_repeated_and_stale_frames_add_nothing():
    first = ruview_update(0, 1, PERSON)
    batch, rejects = decode(first, first, ruview_update(1, 2, PERSON, source="esp32:offline"))
    assert (len(batch), rejects) == (1, [])


def test_simulated_people_never_share_a_frame_with_real_ones():
    batch, _ = decode(ruview_update(0, 1, PERSON, source="simulated"))
    assert batch.rows.frames == ("ruview-simulated",)


def test_an_id_given_again_after_a_restart_is_not_joined_to_its_last_holder():
    rows = decode(ruview_update(0, 900, PERSON), ruview_update(2, 0, PERSON)).batch.rows
    assert rows.t_ns[rows.frame == LOST].tolist() == [at_ns(0) + 1]


def test_real_captures_give_their_people_or_say_that_they_have_none(shared):
    radio, sensing = (
        f.read_text().splitlines() for f in sorted(shared.glob("data/ruview/*.jsonl"))
    )
    assert {reject.reason for reject in decode(*radio).rejects} == {"no_positions"}
    batch, rejects = decode(*sensing, metres_per_pixel=0.01)
    assert (len(batch), rejects, batch.rows.t_ns[0]) == (8, [], 1780521222673000000)

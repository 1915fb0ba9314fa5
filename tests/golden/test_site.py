"""site-v1.hex holds each kind of record of `site` and `maps`, by topic. Never write it again."""

import io
from pathlib import Path

from PIL import Image

from pipeline import Observation, Store
from pipeline.events.topics import Topic
from pipeline.log.interface import Entry
from pipeline.queries.maps import floor_plan

LINES = Path(__file__).with_name("site-v1.hex").read_text().splitlines()


def test_its_transforms_and_maps_are_read(tmp_path):
    with Store(tmp_path) as store:
        entries = [Entry(Topic(t), 0, bytes.fromhex(v)) for t, v in map(str.split, LINES)]
        store._wiring.log.append(entries)
        store.write(Observation(track="tag", t_ns=0, x=4, y=1, frame="uwb"))
        answer = store.where("tag", 0, frame="map")
        assert (answer.x, answer.y, answer.error_m) == (11.5, 1, 0.2)
        assert [(each.name, each.points) for each in store.frames] == [("uwb->map", 2)]
        assert [plan.frame for plan in store.maps] == ["map"]
        plan, data = floor_plan(store._scope.view, "map")
        assert plan.affine == (0, 0.5, 0.5, 0, 0, 2)
        assert Image.open(io.BytesIO(data)).tobytes() == bytes(range(6))

"""annotations-v1.hex holds a link's two members and an image. Never write it again."""

import io
from pathlib import Path

from PIL import Image

from pipeline import Observation, Store
from pipeline.events.topics import Topic
from pipeline.log.interface import Entry

LINES = Path(__file__).with_name("annotations-v1.hex").read_text().splitlines()


def test_its_link_answers_and_its_image_keeps_its_id(tmp_path):
    with Store(tmp_path) as store:
        store._wiring.log.append([Entry(Topic.ANNOTATIONS, 0, bytes.fromhex(v)) for v in LINES])
        store.write([Observation(track=f"id/{n}", t_ns=n, x=n, y=0) for n in (1, 2)])
        assert [(link.name, link.members) for link in store.links()] == [
            ("alice", ("id/1", "id/2"))
        ]
        assert store.last_seen("alice").track == "id/2"
        jpeg = store.image("eef710ea31d795d0be8615804273ea1b")
        assert Image.open(io.BytesIO(jpeg)).size == (8, 4)

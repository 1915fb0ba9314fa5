"""store-release-2.zip is a store as release 0.2.0 left it, with its views and its answers.

It holds pruned, packed, raw and provisional rows, state, erasures, a retired key, rejects, zones,
rules, alerts, a webhook's place, a transform, a map, a label, captions, an image, a link, notes
with their decisions, reads and outcomes, and a token. The data is made up, and its private keys
were thrown away. Never write it again.
"""

import json
import shutil
import zipfile
from pathlib import Path

import pytest

from pipeline import Store
from tests.golden.test_store import assert_holds, lines

ARCHIVE = Path(__file__).with_name("store-release-2.zip")


@pytest.fixture(autouse=True, params=["views kept", "views deleted"])
def _unpacked(request, tmp_path, monkeypatch):
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    if request.param == "views deleted":
        shutil.rmtree(".trackseal/views")


def test_it_gives_the_same_answers_and_can_be_carried_on():
    for command, answer in json.loads(Path("answers.json").read_text()).items():
        assert answer
        try:
            assert_holds(lines(command), answer)
        except Exception as error:
            error.add_note(f"in trackseal {command}")
            raise
    lines("export --source --from 1700000100 -o found.csv")
    assert Path("found.csv").read_text() == Path("source.csv").read_text()
    with Store() as store:
        assert store.image(store.search("puddle")[0].images[0]) == Path("image.jpg").read_bytes()
    assert lines("plot -o site.svg") and "<image" in Path("site.svg").read_text()

    lines("flush")
    assert not lines("last-seen live")[0]["provisional"]
    assert lines("pack")[0]["segments"] > 0
    assert lines("inbox approve " + lines("inbox list")[0]["drafts"][0]["id"])[0]["changed"]
    lines("forget ada")
    assert lines("verify")[0]["passed"]
    assert lines("status")[0]["problems"] == []

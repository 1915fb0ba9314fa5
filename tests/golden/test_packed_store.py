"""store-v2.zip is a store with a log of version 2, and the answers and source that it gave.

It holds pruned, packed, raw and provisional rows, an erasure that kept some, and a loss. Its
private key was thrown away. Never write it again.
"""

import json
import zipfile
from pathlib import Path

import pytest

from pipeline import Store
from pipeline.events.topics import Topic
from pipeline.tracks import packed
from tests.golden.test_store import assert_holds, lines

ARCHIVE = Path(__file__).with_name("store-v2.zip")


@pytest.fixture(autouse=True)
def _unpacked(tmp_path, monkeypatch):
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)


def test_it_gives_the_same_answers_and_source_before_and_after_it_is_packed():
    for _ in range(2):
        for command, answer in json.loads(Path("answers.json").read_text()).items():
            assert_holds(lines(command), answer)
        lines("export --source --from 1700000100 -o found.csv")
        assert Path("found.csv").read_text() == Path("source.csv").read_text()
        lines("pack")


def test_todays_encoders_write_its_packed_records_and_packs():
    with Store() as store:
        log = store._wiring.log
        values = [record.value for record in log.scan(Topic.PACKED, 0) if record.value]
        packs = [record.value for record in log.scan(Topic.PACKS, 0)]
    assert len(values) == 5 and len(packs) == 7
    assert [packed.encode_packed(*packed.decode_packed(value)) for value in values] == values
    assert [packed.encode_pack(packed.decode_pack(value)) for value in packs] == packs

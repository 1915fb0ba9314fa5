from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from pipeline.events.errors import InputError
from pipeline.events.policy import Policy, PolicyRules
from pipeline.events.records import decode_record
from pipeline.events.rejects import Reject
from pipeline.events.rows import LOST, Batch, Rows
from pipeline.events.topics import Topic
from pipeline.ingest.masking import ZoneMask
from pipeline.ingest.privacy import Privacy, PrivacyZone
from pipeline.ingest.writer import BatchWriter
from pipeline.log.embedded import EmbeddedLog
from tests.support.live import logged, logged_rejects, walk

KEY = "0123456789abcdef0123"
STRIP = {"frame": "map", "box": (4, -1, 6, 1)}
SECOND = 10**9


@pytest.fixture
def log(tmp_path):
    return EmbeddedLog(tmp_path / "log.db", "test", 1)


def writer(log, rules=None, **privacy):
    return BatchWriter(
        log, (rules or PolicyRules()).for_track, "alice.csv", b"", Privacy(**privacy)
    )


def test_the_log_never_holds_a_real_id_or_a_hidden_position(log, tmp_path):
    secret = 5.123456789
    refused = Reject(reason="syntax", message="alice?", track="alice", text=f"alice {secret}")
    batch = Batch.concat([walk("alice", [1, secret, 9]), walk("alice", [secret], confidence=7)])
    written = writer(log, key=KEY, zones=[STRIP]).write(batch, [refused])
    name = Privacy(key=KEY).stored_name("alice")
    assert logged(log) == [(name, 0, 1), (name, SECOND, None), (name, 2 * SECOND, 9)]
    assert [(r.reason, r.track) for r in logged_rejects(log)] == [
        ("syntax", name),
        ("confidence", name),
    ]
    assert written.rejects[0] == refused
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert name.encode() in stored
    for leak in b"alice", b"5.1234", np.float64(secret).tobytes():
        assert leak not in stored


def test_a_pseudonym_depends_on_the_key_and_never_changes(tmp_path):
    (tmp_path / "key").write_text(f"{KEY}\r\n")
    assert Privacy(key_file=tmp_path / "key").stored_name("alice") == "ade14694d6e82782fceb3019"
    assert Privacy(key=KEY + "4").stored_name("alice") != "ade14694d6e82782fceb3019"


def test_only_matching_tracks_are_renamed_and_policies_follow_the_real_name(log):
    rules = PolicyRules(patterns={"people/alice": Policy(max_error_m=2)})
    batch = Batch.concat([walk("people/alice", [1]), walk("robot", [1])])
    writer(log, rules, key=KEY, pseudonyms=["people/*"]).write(batch)
    (record,) = (decode_record(found.value) for found in log.scan(Topic.OBSERVATIONS, 0))
    assert (record.tracks[0][:7], len(record.tracks[0]), record.tracks[1]) == (
        "people/",
        31,
        "robot",
    )
    assert [policy.max_error_m for policy in record.policies] == [2, 0.1]


def test_a_step_across_a_zone_is_broken_even_between_batches(log):
    masking = writer(log, zones=[STRIP])
    assert [masking.write(walk("a", [x], at)).accepted for at, x in enumerate([3, 7, 8])] == [1] * 3
    assert logged(log) == [("a", 0, 3), ("a", 1, None), ("a", SECOND, 7), ("a", 2 * SECOND, 8)]


def test_a_zone_holds_in_its_own_frame_or_with_none_in_all(log):
    writer(log, zones=[STRIP]).write(walk("a", [5], frame="L2"))
    writer(log, zones=[{"box": STRIP["box"]}]).write(walk("b", [5], frame="L2"))
    assert logged(log) == [("a", 0, 5), ("b", 0, None)]


@given(st.lists(st.tuples(st.integers(-2, 8), st.integers(-2, 8)), min_size=1), st.integers(1, 5))
def test_no_kept_step_meets_a_zone_however_the_rows_are_batched(points, size):
    corners = [(0, 0), (6, 0), (6, 2), (2, 2), (2, 6), (0, 6)]
    zone, shape = PrivacyZone(polygon=corners), shapely.Polygon(corners)
    whole = walk("a", [0] * len(points))
    whole = replace(whole, rows=replace(whole.rows, xyz=np.array([(*p, 0.0) for p in points])))
    mask = ZoneMask([zone])
    parts = [mask.apply(whole.take(slice(at, at + size))) for at in range(0, len(whole), size)]
    rows = Rows.concat([part.rows for part in parts])
    assert rows.t_ns.tolist() == ZoneMask([zone]).apply(whole).rows.t_ns.tolist()
    kept = [None if f == LOST else tuple(p[:2]) for f, p in zip(rows.frame, rows.xyz, strict=True)]
    assert [p for p in kept if p] == [p for p in points if not shape.intersects(shapely.Point(p))]
    for start, end in pairwise(kept):
        assert not (start and end and shape.intersects(shapely.LineString([start, end])))


@pytest.mark.parametrize(
    "settings",
    [
        {"pseudonyms": ["*"]},
        {"key": KEY, "key_file": "key"},
        {"zones": [{}]},
        {"zones": [{"box": (0, 0, 0, 1)}]},
        {"zones": [{"box": (0, 0, 1, float("nan"))}]},
        {"zone": [STRIP]},
    ],
)
def test_settings_that_would_protect_nothing_are_refused(settings):
    with pytest.raises(ValidationError):
        Privacy(**settings)


@pytest.mark.parametrize("settings", [{"key": "short"}, {"key_file": "/no/such/file"}])
def test_an_unusable_key_stops_the_writer_before_it_starts(log, settings):
    with pytest.raises(InputError, match="key"):
        writer(log, **settings)

"""The indexes are built only where they are needed, and answer as if they were whole."""

import shutil
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from pipeline import Policy, Store, VerificationError
from pipeline.api.admin import open_admin
from pipeline.api.settings import load_settings
from pipeline.kernels.regions import Region
from pipeline.views.search.phase_rows import rows_of_tile
from pipeline.views.search.tables import wordings
from pipeline.views.tracks import tiles
from tests.support.tracks import T0, S, flip_bit, legs

HOUR = 3600 * S
START = T0 - T0 % HOUR


def wandering(rng):
    """Drives, long stops, gaps of hours, markers and two frames, over a few days."""
    count = 150
    step_s = rng.choice([1, 20, 55, 1500, 3600, 30_000], count, p=[0.3, 0.3, 0.2, 0.12, 0.04, 0.04])
    xy = np.cumsum(rng.normal(0, 3, (count, 2)) * (rng.random((count, 1)) < 0.5), axis=0)
    data = pd.DataFrame({"t_ns": START + np.cumsum(step_s) * S, "x": xy[:, 0], "y": xy[:, 1]})
    data["frame"] = np.where(np.cumsum(rng.random(count) < 0.03) % 2, "roof", "map")
    data["lost"] = rng.random(count) < 0.03
    return data


def answers(store, start, end):
    period = {"start": start, "end": end}
    return (
        store.visits(box=(-8, -8, 8, 8), frame="map", **period),
        store.phases("r", **period),
        store.search("waited at a or b, out of sight", limit=1000, **period),
    )


@pytest.mark.parametrize("seed", range(12))
def test_any_period_is_answered_as_from_whole_indexes(tmp_path, seed, monkeypatch):
    # Left to decide, a departure would depend on steps that are hours beyond a tile's margin.
    monkeypatch.setenv("TRACKSEAL_FRAMES__IN_TURN", '["r"]')
    rng = np.random.default_rng(seed)
    data, policy = wandering(rng), Policy(max_gap_s=[60, 4000, 1e5][seed % 3], max_error_s=1e5)
    blocks = [data[a:b] for a, b in pairwise(range(0, 151, 30))]
    parts = [block[half::2] for block in blocks[1:3] for half in (0, 1)] + blocks[3:]

    def period():
        start = int(rng.integers(START, data.t_ns.max() + HOUR))
        return start, start + int(rng.choice([0, 60, 5000, 40_000])) * S

    with Store(tmp_path / "lazy") as store:
        for part in [blocks[0], *(parts[i] for i in rng.permutation(len(parts)))]:
            store.write(part, track="r", policy=policy)
            store.flush()
            x, y = data[["x", "y"]].iloc[rng.integers(len(data))]
            store.zones.add(rng.choice(["a", "b"]), box=(x - 4, y - 4, x + 4, y + 4), frame="map")
            shutil.rmtree(tmp_path / "whole", ignore_errors=True)
            shutil.copytree(
                tmp_path / "lazy", tmp_path / "whole", ignore=shutil.ignore_patterns("views")
            )
            with Store(tmp_path / "whole") as whole:
                everything = answers(whole, None, None)
                for asked in [period() for _ in range(4)]:
                    assert answers(store, *asked) == answers(whole, *asked)
            if rng.random() < 0.4:
                assert answers(store, None, None) == everything


def index_rows(store):
    """What the indexes hold, apart from ids and from how edges are grouped into boxes."""
    with store._wiring.tracks.database.connection() as db:
        rows = set(db.execute("SELECT kind, text FROM texts"))
        rows |= set(db.execute("SELECT frame, tile_ns, reach_ns, x0, y0, x1, y1 FROM places"))
        rows |= set(
            db.execute("SELECT frame, tile_ns, x0, y0, x1, y1 FROM tiles WHERE x0 NOT NULL")
        )
        for (tile_ns,) in db.execute("SELECT tile_ns FROM phases").fetchall():
            for row in rows_of_tile(db, "r", tile_ns):
                known = wordings(db, row.wording)
                texts = [known[id_].text for id_ in row.wording]
                rows |= set(zip(row.from_ns, row.to_ns, texts, strict=True))
    return rows


@pytest.mark.parametrize("seed", range(9))
def test_an_erasure_leaves_only_index_rows_that_a_rebuild_would_make(tmp_path, seed):
    rng = np.random.default_rng(seed)
    data, policy = wandering(rng), Policy(max_gap_s=[60, 4000, 1e5][seed % 3], max_error_s=1e5)
    blocks = [data[a:b] for a, b in pairwise(range(0, 151, 15))]
    # One segment reaches over others, and one comes after the indexes were built.
    late = blocks.pop(5)
    blocks.append(pd.concat([blocks.pop(1), blocks.pop(3)]))
    with Store(tmp_path / "lazy") as store:
        store.zones.add("a", box=(-4, -4, 4, 4), frame="map")
        for block in blocks:
            store.write(block, track="r", policy=policy)
            store.flush()
        answers(store, None, None)
        store.write(late, track="r", policy=policy)
        store.flush()
        for first in (90, 30, int(rng.integers(130))):
            start, end = data.t_ns[[first, first + 14]].tolist()
            store.forget("r", start=start, end=end)
            shutil.rmtree(tmp_path / "whole", ignore_errors=True)
            shutil.copytree(
                tmp_path / "lazy", tmp_path / "whole", ignore=shutil.ignore_patterns("views")
            )
            with Store(tmp_path / "whole") as whole:
                everything = answers(whole, None, None)
                # The rows that a forget keeps come back as a new segment, which outdates more.
                assert first not in (90, 30) or index_rows(store) <= index_rows(whole)
                for t_ns in (end, (start + end) // 2, start):
                    assert answers(store, t_ns, t_ns + S) == answers(whole, t_ns, t_ns + S)
                assert answers(store, None, None) == everything
                assert index_rows(store) == index_rows(whole)


@pytest.fixture
def store(tmp_path):
    """A robot that waits an hour in each of 24 places, 100 m apart."""
    with Store(tmp_path) as opened:
        for hour in range(24):
            stay = legs((600, 100 * hour, 0), (700, 100 * hour, 0), start_ns=START + hour * HOUR)
            opened.write(stay, track="r")
        opened.flush()
        yield opened


def built(store, index):
    store._wiring.tracks.sync_annotations()
    rows = store._wiring.tracks.database.query(f"SELECT tile_ns FROM tiles WHERE {index} = 1")
    return sorted((tile_ns - START) // HOUR for (tile_ns,) in rows)


def test_a_question_about_a_minute_indexes_only_the_hours_up_to_it(store):
    minute = {"start": START + 10 * HOUR + 620 * S, "end": START + 10 * HOUR + 680 * S}
    assert len(store.visits(near=(1000, 0, 1), **minute)) == 1
    assert len(store.search("waited", **minute)) == 1
    assert built(store, "places") == built(store, "phases") == [8, 9, 10]


def test_a_zones_edit_outdates_only_the_hours_that_come_near_it(store):
    store.search("waited")
    store.zones.add("far away", box=(0, 50, 9, 59))
    assert built(store, "phases") == list(range(24))
    store.zones.add("bay", box=(499, -1, 501, 1))
    assert set(range(24)) - set(built(store, "phases")) == {4, 5, 6}
    assert store.search("waited at bay")[0].position.x == 500
    store.zones.add("bay", box=(1999, -1, 2001, 1))
    assert [hit.position.x for hit in store.search("waited", zone="bay")] == [2000]


def test_a_new_segment_outdates_only_its_own_hour_and_the_last_observations(store):
    store.visits(near=(0, 0, 1))
    store.write(legs((0, 0, 0), (9, 0, 0), start_ns=START + 30 * HOUR + 600 * S), track="r")
    store.flush()
    assert built(store, "places") == list(range(23))


def test_only_the_zones_that_a_track_comes_near_are_read(store, monkeypatch):
    store.zones.add("on the way", box=(499, -1, 501, 1))
    store.zones.add("in its bounding box", box=(0, 490, 9, 499))
    store.zones.add("far away", box=(0, 5000, 9, 5009))
    store.write(legs((0, 2300, 0), (500, 2300, 500), start_ns=START + 24 * HOUR), track="r")
    store.flush()
    read, region_of = [], Region.of
    monkeypatch.setattr(Region, "of", lambda rings: read.append(rings[0][0]) or region_of(rings))
    assert store.search("waited on the way")[0].position.x == 500
    assert read == [[499, -1]]


def test_a_phase_keeps_the_zones_that_its_caption_has_no_room_for(tmp_path):
    with Store(tmp_path) as store:
        store.write(legs((0, 0, 0), (60, 60, 0), start_ns=START), track="r")
        store.flush()
        for place, name in enumerate("edcba", 1):
            store.zones.add(name, box=(10 * place, -1, 10 * place + 2, 1))
        store.zones.add("aside", box=(0, 5, 9, 9))
        (phase,) = store.phases("r")
        assert (phase.text, phase.zones) == ("r moved through e, d, c", tuple("edcba"))
        assert [len(store.search("moved", zone=zone)) for zone in ("e", "a", "aside")] == [1, 1, 0]


def test_a_label_outdates_no_tile(store):
    store.search("waited")
    store.label("r", "cart")
    assert built(store, "phases") == list(range(24))
    assert store.search("cart")[0].text.startswith("cart (r) ")


def test_a_visit_far_from_the_origin_is_not_lost_to_rounding(tmp_path):
    x = 500_000_001.0
    with Store(tmp_path) as store:
        store.write(legs((0, x, -x), (9, x, -x)), track="r")
        store.flush()
        assert len(store.visits(near=(x, -x, 0.01))) == 1


def test_the_indexes_take_a_few_bytes_for_each_phase(tmp_path):
    stops = [(10 * n, 5 * ((n + 1) // 2 % 2), 0) for n in range(360)]
    with Store(tmp_path) as store:
        store.status()
        store.search("waited")
        for number in range(20):
            store.write(legs(*stops, hz=1, noise_m=0.02, start_ns=START), track=f"r{number}")
        store.flush()
        database = store._wiring.tracks.database
        before = database.query("PRAGMA page_count")[0][0]
        store.visits(near=(0, 0, 1))
        phases = sum(len(store.phases(f"r{number}")) for number in range(20))
        assert phases > 5000
        assert (database.query("PRAGMA page_count")[0][0] - before) * 4096 < 8 * phases


@pytest.fixture
def hourly(tmp_path):
    """A robot that waits in another place each hour, for 12 hours and in 12 segments."""
    settings = load_settings(store=tmp_path, partitions=1)
    with open_admin(settings) as store:
        for hour in range(12):
            stay = legs((600, 100 * hour, 0), (700, 100 * hour, 0), start_ns=START + hour * HOUR)
            store.write(stay, track="r")
            store.flush()
    return settings


def during(hour, from_s=620, to_s=680):
    return {"start": START + hour * HOUR + from_s * S, "end": START + hour * HOUR + to_s * S}


def test_an_erasure_drops_only_the_hours_that_depend_on_it(hourly):
    with open_admin(hourly) as store:
        answers(store, None, None)
        store.forget("r", **during(6, 0, 3000))
        assert built(store, "places") == built(store, "phases") == [0, 1, 2, 3, 4, 9, 10, 11]


def test_an_erasure_deletes_the_captions_and_vectors_that_only_it_used(hourly, monkeypatch):
    monkeypatch.setattr(tiles, "drop_traces", lambda db: None)
    with open_admin(hourly) as store:
        store.zones.add("clinic", box=(599, -1, 601, 1))
        store.label("r", "nurse")
        assert store.search("clinic")
        store.annotate("r", "ill at the clinic", **during(6, 0, 1))
        assert store.search("ill")
        database = store._wiring.tracks.database
        with database.transaction() as db:
            db.execute("INSERT INTO vectors VALUES ('ill at the clinic', 'model', x'00')")
        store.forget("r", **during(6, 0, 3000))
        assert database.query("SELECT 1 FROM texts WHERE text LIKE '%clinic%'") == []
        assert database.query("SELECT 1 FROM vectors") == []
        store.forget("r")
        for table in ("texts", "captions", "phases", "places", "tiles"):
            assert database.query(f"SELECT * FROM {table}") == []


def damage(settings, hour):
    with open_admin(settings) as store:
        sql = "SELECT offset FROM segments ORDER BY from_ns"
        store.status()
        (offset,) = store._wiring.tracks.database.query(sql)[hour]
    flip_bit(settings.store, "segments", offset)


def test_a_damaged_segment_stops_only_the_visits_that_need_it(hourly):
    damage(hourly, 6)
    everywhere = {"box": (-1, -1, 1200, 1)}
    with open_admin(hourly) as store:
        for hour in (5, 7, 8):
            assert len(store.visits(**everywhere, **during(hour))) == 1
            assert len(store.visits(**everywhere, **during(hour, 0, 3000))) == 1
        assert store.visits(**everywhere, **during(6, 2000, 3000)) == []
        for period in (during(6), {}):
            with pytest.raises(VerificationError):
                store.visits(near=(5000, 0, 1), **period)


def test_with_no_index_a_visit_on_the_bridge_between_two_segments_is_still_found(tmp_path):
    settings = load_settings(store=tmp_path, partitions=1)
    with open_admin(settings) as store:
        for first_s in (600, 704, 808):
            stops = (first_s, first_s, 0), (first_s + 100, first_s + 100, 0)
            store.write(legs(*stops, start_ns=START), track="r")
            store.flush()
    damage(settings, 2)
    with open_admin(settings) as store:
        for period in ((701, 703), (690, 703), (701, 710)):
            assert len(store.visits(near=(702, 0, 0.5), **during(0, *period))) == 1
        with pytest.raises(VerificationError):
            store.visits(near=(806, 0, 0.5), **during(0, 805, 807))


def test_a_damaged_segment_stops_only_the_phases_near_it_and_no_indexing(hourly):
    damage(hourly, 6)
    with open_admin(hourly) as store:
        for _ in store.index_steps():
            pass
        assert built(store, "places") == built(store, "phases") == [0, 1, 2, 3, 4, 8, 9, 10, 11]
        for hour in (4, 8):
            assert len(store.phases("r", **during(hour))) == 1
            assert len(store.search("waited", **during(hour))) == 1
        # The gap that reaches into hour 8 starts in a tile that can't be built.
        for period in (during(6), during(8, 0, 60)):
            with pytest.raises(VerificationError):
                store.phases("r", **period)
            with pytest.raises(VerificationError):
                store.search("waited", **period)


def test_a_damaged_last_segment_stops_no_question_about_a_later_time(hourly):
    damage(hourly, 11)
    with open_admin(hourly) as store:
        assert answers(store, **during(13)) == ([], [], [])

"""The indexes are built only where they are needed, and answer as if they were whole."""

import shutil
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from pipeline import Policy, Store
from tests.support.tracks import T0, S, legs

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
def test_any_period_is_answered_as_from_whole_indexes(tmp_path, seed):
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
    rows = store._wiring.tracks.database.query(f"SELECT tile_ns FROM tiles WHERE {index}")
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

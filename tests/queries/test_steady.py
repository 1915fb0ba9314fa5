"""Steady runs answer for many live tracks at once, and exactly as their timelines do."""

import threading
import warnings
from collections import Counter
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from pipeline import Observation, Policy, Store
from pipeline.api.queries import Queries
from pipeline.events import limits
from pipeline.events.errors import TracksealError
from pipeline.events.topics import partition_of
from pipeline.queries import positions, visits
from pipeline.tracks import steady, windows
from pipeline.tracks.answers import Answer
from pipeline.tracks.from_columns import from_columns
from pipeline.views.tracks import state
from pipeline.views.tracks.reader import TrackReader
from tests.support.tracks import T0, S, flip_bit, walk

TRACKS = [f"r{number}" for number in range(8)]
ELL = [(-1, -1), (2, -1), (2, 0), (0, 0), (0, 2), (-1, 2)]
ODDITIES = ["late", "marker", "repeat", "frame", "gap", "extras", "silent", "policy"]


@contextmanager
def general_path():
    with (
        mock.patch.object(TrackReader, "steady_runs", return_value={}),
        mock.patch.object(positions, "state_at", state._read_state),
    ):
        yield


def outcome(ask):
    """As text, which tells 0.0 from -0.0."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            found = ask()
        except TracksealError as error:
            found = [error]
    return [*map(repr, found), *(str(warning.message) for warning in caught)]


def assert_as_general(ask):
    found = outcome(ask)
    with general_path():
        assert found == outcome(ask)


@pytest.fixture
def quick(monkeypatch):
    """Counts what the steady runs gave, by status."""
    counts = Counter()

    def counting(function):
        def call(*given):
            for item in function(*given):
                counts[getattr(item, "status", "visit")] += 1
                yield item

        return call

    monkeypatch.setattr(positions, "steady_answers", counting(steady.steady_answers))
    monkeypatch.setattr(visits, "steady_visits", counting(steady.steady_visits))
    return counts


def write_round(store, rng, from_ns, at):
    """Up to eight seconds of each track. Returns their stamps."""
    parts = []
    for number, track in enumerate(TRACKS):
        odd = rng.choice(ODDITIES) if rng.random() < 0.25 else None
        count = int(rng.integers(1, 16))
        t_ns = from_ns + np.sort(rng.choice(32, count, replace=False)) * (S // 4)
        steps = rng.normal(0, rng.choice([0, 0.02, 0.5]), (count, 3))
        xyz = (at[number] + steps.cumsum(axis=0)).clip(-2.5, 2.5).round(rng.choice([1, 9]))
        at[number] = xyz[-1]
        data = pd.DataFrame({"t_ns": t_ns, **dict(zip("xyz", xyz.T, strict=True))})
        data = data.assign(track=track, frame="site" if number == 7 else "map", lost=False)
        if number % 2 or odd == "extras":
            data["confidence"] = np.where(rng.random(count) < 0.2, np.nan, rng.random(count))
            data["cov_xx"] = rng.random(count) - 0.02
        row = int(rng.integers(count))
        if odd == "late":
            data.loc[row, "t_ns"] += int(rng.integers(-20 * S, 20 * S))
        elif odd == "marker":
            data.loc[row, "lost"] = True
        elif odd == "repeat":
            data.loc[row, "t_ns"] = t_ns[max(row - 1, 0)]
        elif odd == "frame":
            data.loc[row:, "frame"] = rng.choice(["odom", "site"])
        elif odd == "gap":
            data = data[(t_ns < from_ns + S) | (t_ns > from_ns + 6 * S)]
        if odd == "policy":
            store.write(data, policy=Policy(max_gap_s=1))
        elif odd == "extras":
            store.write(data)
        elif odd != "silent":
            parts.append(data)
    store.write(data := pd.concat(parts))
    reports = zip(rng.choice(TRACKS, 3), rng.choice(data.t_ns, 3).tolist(), strict=True)
    store.write(
        Observation(track=track, t_ns=t_ns, state={rng.choice(["a", "b"]): int(rng.integers(3))})
        for track, t_ns in reports
    )
    return data.t_ns.tolist()


def compare_questions(asker, rng, stamps):
    end_ns = max(stamps) + S
    times = [end_ns, int(rng.choice(stamps)), int(rng.integers(min(stamps) - 5 * S, end_ns))]
    for at_ns in times:
        given = {
            "frame": rng.choice([None, None, "map", "site", "odom"]),
            "track": [None, None, "r[0-4]", ["r1", "r2"]][rng.integers(4)],
        }
        assert_as_general(lambda at_ns=at_ns, given=given: asker.snapshot(at_ns, **given))
    for start in None, *times[1:]:
        given = [{"zone": "ell"}, {"zone": "box"}, {"near": (0, 0, 1), "frame": "site"}]
        given = given[rng.integers(3)] | {"within_m": rng.choice([0, 0.3]), "start": start}
        given |= {"end": start and start + int(rng.choice([0, S, 60 * S]))}
        given |= {"exact": rng.random() < 0.2}
        assert_as_general(lambda given=given: asker.visits(**given))
    assert_as_general(lambda: [asker.last_seen("r0", zone="box", before=end_ns)])


@pytest.mark.filterwarnings("ignore:.*were both present")
@pytest.mark.parametrize("seed", range(4))
def test_steady_runs_answer_as_timelines_do(seed, quick, monkeypatch, tmp_path):
    rng, at = np.random.default_rng(seed), np.zeros((len(TRACKS), 3))
    monkeypatch.setattr(limits, "WINDOW_ROWS", [24, 8192][seed % 2])
    monkeypatch.setattr(windows, "_LONG_ROWS", 8)
    monkeypatch.setattr(steady, "_ROWS_AT_ONCE", 40)
    monkeypatch.setattr(steady, "_LANES", 3)
    monkeypatch.setenv("TRACKSEAL_PARTITIONS", "2")
    with Store(tmp_path) as store:
        store.zones.add("ell", polygon=ELL, frame="map")
        store.zones.add("box", box=(-1, -1, 1, 1), frame="map")
        for turn in range(7):
            stamps = write_round(store, rng, T0 + turn * 8 * S, at)
            asker = store if rng.random() < 0.7 else Queries(store._wiring, ("r[0-5]", "pair"))
            compare_questions(asker, rng, stamps)
            if turn == 1:
                store.frames.add(
                    "site", to="map", rotate_degrees=30, shift_m=(0.5, 0), error_m=0.05
                )
            elif turn == 4:
                store.link(["r2", "r3"], name="pair")
            if rng.random() < 0.3:
                store.flush()
    assert quick.keys() == {"observed", "interpolated", "last_seen", "visit"}


@pytest.fixture
def folder(tmp_path):
    """A track with 20 s and its state sealed, and 20 s more that are not."""
    with Store(tmp_path) as store:
        data = walk(400)
        store.write(data[:200], track="r")
        store.write(Observation(track="r", t_ns=T0, state={"order": "a"}))
        store.flush()
        store.write(data[200:300], track="r")
        store.write(data[300:], track="r")
    return tmp_path


@pytest.mark.parametrize(
    ("topic", "offset"), [("segments", 0), ("observations", 3), ("observations", 4)]
)
def test_damage_beside_a_steady_run_shows_as_it_would_without_one(folder, topic, offset):
    with Store(folder) as store:
        assert not store.snapshot(T0 + 40 * S)[0].damage
    flip_bit(folder, topic, offset, partition_of("r", 8))
    with Store(folder) as store:
        assert store.snapshot(T0 + 30 * S - 1)[0].damage
        for at_ns in T0 + 25 * S, T0 + 40 * S:
            assert_as_general(lambda at_ns=at_ns: store.snapshot(at_ns))
            assert_as_general(lambda at_ns=at_ns: store.visits(near=(0, 0, 99), start=at_ns - S))


def test_the_kept_state_follows_another_process_and_is_not_the_callers_to_change(folder):
    with Store(folder) as store, Store(folder) as other:
        store.snapshot(T0 + 40 * S)[0].state.clear()
        assert store.snapshot(T0 + 40 * S)[0].state == {"order": "a"}
        other.write(Observation(track="r", t_ns=T0 + 30 * S, state={"order": "b"}))
        assert store.snapshot(T0 + 40 * S)[0].state == {"order": "b"}
        assert store.snapshot(T0 + 25 * S)[0].state == {"order": "a"}


def test_state_that_has_expired_is_not_kept(folder, monkeypatch):
    with Store(folder) as store:
        assert store.snapshot(T0 + 40 * S)[0].state == {"order": "a"}
        monkeypatch.setenv("TRACKSEAL_TRACK_RETENTION_DAYS", "0")
        with Store(folder) as other:
            assert other.prune().erased == 1
        (answer,) = store.snapshot(T0 + 40 * S)
        assert answer.provisional and answer.state == {}


def test_columns_make_what_the_class_would():
    given = {"track": "ab", "status": ["unknown"] * 2, "at_ns": [1, 2], "t_ns": [3, 4]}
    made = from_columns(Answer, 2, **given)
    assert made == [Answer("a", "unknown", 1, 3), Answer("b", "unknown", 2, 4)]
    assert made[0].state is not made[1].state
    with pytest.raises(TypeError, match="no field 'speed'"):
        from_columns(Answer, 2, **given, speed=[1, 2])
    with pytest.raises(TypeError, match="needs the column 'status'"):
        from_columns(Answer, 2, track="ab")


def test_questions_and_new_rows_can_come_at_once(tmp_path, quick):
    data, failures = walk(600), []

    def ask():
        try:
            while store.snapshot(T0 + 60 * S)[0].t_ns < data.t_ns.max():
                (visit,) = store.visits(near=(0, 0, 99))
                assert visit.enter_ns == T0
        except Exception as error:
            failures.append(error)

    with Store(tmp_path) as store:
        store.write(data[:10], track="r")
        threads = [threading.Thread(target=ask, daemon=True) for _ in range(3)]
        for thread in threads:
            thread.start()
        for start in range(10, 600, 10):
            store.write(data[start : start + 10], track="r")
        for thread in threads:
            thread.join()
    assert not failures
    assert quick["visit"]

"""Several threads write, replay, pack, prune, forget and rotate at once, against a plain model.

Each thread writes its own times of the shared tracks, and forgets only among those, so that the
outcome doesn't depend on the order in which the threads ran.
"""

import random
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import replay
from pipeline import InputError, NotFoundError, Policy, Store
from pipeline.upkeep.rotation import rotate_key
from tests.support.tracks import T0, S

THREADS, STEPS, TRACKS = 3, 25, ("a", "b")
EVERY_ROW = Policy(compress=False)  # so that the anchors are the rows, even once pruned


class Thread:
    def __init__(self, store, number, seed, folder):
        self.store, self.number, self.folder = store, number, folder
        self.chance = random.Random(f"{seed}/{number}")
        self.rows = set()
        self.next_s = number * 100_000

    def run(self):
        weights = {"write": 8, "forget": 5, "pack": 3, "flush": 2, "replay": 2, "ask": 3}
        weights |= {"prune": 0.7, "rotate": 0.5}
        for name in self.chance.choices(list(weights), list(weights.values()), k=STEPS):
            getattr(self, name)()
        return self.rows

    def write(self):
        seconds, track = range(self.next_s, self.next_s + 20), self.chance.choice(TRACKS)
        rows = {(track, T0 + s * S, float(s)) for s in seconds}
        self.store.write(table(rows), policy=EVERY_ROW)
        self.rows |= rows
        self.next_s += 20

    def replay(self):
        """Every thread may replay the same few files."""
        number = self.chance.randrange(2)
        replay.replay(self.store, self.folder / f"{number}.csv", compress=False)
        self.rows |= capture(number)

    def forget(self):
        track = self.chance.choice(TRACKS)
        start_s = self.chance.randint(self.number * 100_000, self.next_s)
        period = T0 + start_s * S, T0 + (start_s + self.chance.randint(0, 30)) * S
        try:
            self.store.forget(track, start=period[0], end=period[1])
        except NotFoundError:
            pass
        except InputError as error:
            assert "was pruned" in str(error)
            return
        self.rows -= {r for r in self.rows if r[0] == track and period[0] <= r[1] <= period[1]}

    def ask(self):
        if own := sorted(row for row in self.rows if row[0] in TRACKS):
            track, t_ns, x = self.chance.choice(own)
            answer = self.store.where(track, t_ns)
            assert (answer.status, answer.x) == ("observed", x)

    def pack(self):
        assert self.store.pack().left_out == []

    def flush(self):
        self.store.flush()

    def prune(self):
        assert self.store.prune(older_than_days=0).left_out == ()

    def rotate(self):
        rotate_key(self.store._wiring)


def capture(number):
    return {(f"c{number}", T0 + s * S, float(s)) for s in range(50)}


def table(rows):
    return pd.DataFrame(sorted(rows), columns=["track", "t_ns", "x"]).assign(y=0.0)


@pytest.mark.parametrize("seed", range(6))
def test_the_store_ends_as_the_model_says(tmp_path, monkeypatch, seed):
    monkeypatch.setenv("TRACKSEAL_PARTITIONS", "2")
    for number in range(2):
        table(capture(number)).to_csv(tmp_path / f"{number}.csv", index=False)
    with Store(tmp_path / "store") as first, Store(tmp_path / "store") as second:
        stores = [first, first, second]
        threads = [Thread(stores[n], n, seed, tmp_path) for n in range(THREADS)]
        with ThreadPoolExecutor(THREADS) as pool:
            wanted = sorted(set().union(*pool.map(Thread.run, threads)))
        first.flush()
        report = second.verify()
        assert report.passed, report.problems
        for rebuilt in (False, True):
            if rebuilt:
                second._wiring.tracks.rebuild()
            found = second.anchors()[["track", "t_ns", "x"]].itertuples(index=False, name=None)
            assert sorted(found) == wanted
        assert first.status().problems == ()

"""No line crosses a privacy zone, whoever wrote its two ends."""

import itertools
from unittest import mock

import pandas as pd
import pytest

import replay
from pipeline import Observation, Store, VerificationError
from pipeline.api import wiring
from pipeline.ingest.crossings import Crossings
from pipeline.kernels.degrees import projection
from tests.support.tracks import T0, S
from tests.support.web import Site

ZONE = "privacy.zones = [{box = [4, -1, 6, 1]}]\n"


def row(second, x, y=0.0):
    return Observation(track="r", t_ns=T0 + second * S, x=x, y=y)


def joined(store, track="r"):
    """The x of each stretch's ends, once all is signed."""
    store.flush()
    return [(stretch.points[0].x, stretch.points[-1].x) for stretch in store.path(track)]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "trackseal.toml").write_text(ZONE)
    return tmp_path


@pytest.mark.parametrize("sealed", [False, True])
@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_writes_in_any_order_and_across_restarts(folder, order, sealed):
    rows = [row(0, 2), row(1, 3), row(2, 7)]
    for index in order:
        with Store(folder) as store:
            store.write(rows[index])
            if sealed:
                store.flush()
    with Store(folder) as store:
        assert store.where("r", T0 + 3 * S // 2).x == 3
        assert not store.visits(box=(4, -1, 6, 1))


def test_pseudonyms_hide_no_neighbour(folder):
    (folder / "trackseal.toml").write_text(ZONE + 'privacy.key = "0123456789abcdef"')
    with Store(folder) as store:
        assert [store.write(each).accepted for each in (row(0, 3), row(1, 7))] == [1, 1]
        assert joined(store) == [(3, 3), (7, 7)]


def test_requests_and_another_process_take_turns(folder):
    with Site(folder) as site, Store(folder) as other:
        client = site.client()

        def post(observation):
            client.post("/v1/observations", json=observation.model_dump()).raise_for_status()

        post(row(0, 3))
        post(row(1, 7))
        post(row(2, 8))
        other.write([row(3, 8, 5), row(4, 2, 5)])  # round the zone
        post(row(5, 2))
        other.write(row(6, 9))
        post(row(7, 1))
        assert joined(site.store) == [(3, 3), (7, 2), (9, 9), (1, 1)]


@pytest.mark.parametrize(("first", "second"), [(row(0, 3), row(1, 7)), (row(1, 7), row(0, 3))])
def test_a_write_that_lands_between_the_look_and_the_append(folder, first, second):
    look, waiting = Crossings.markers, [second]

    def racing(self, batch):
        markers = look(self, batch)
        if waiting:
            other.write(waiting.pop())
        return markers

    with Store(folder) as store, Store(folder) as other:
        with mock.patch.object(Crossings, "markers", racing):
            store.write(first)
        assert joined(store) == [(3, 3), (7, 7)]


def test_a_lone_writer_asks_the_store_once_for_a_track(folder):
    with (
        mock.patch.object(wiring, "rows_around", wraps=wiring.rows_around) as asked,
        Store(folder) as store,
        store.writer() as writer,
    ):
        for second, x in enumerate([2, 3, 7, 8]):
            writer.write(row(second, x))
            writer.flush()
        assert (joined(store), asked.call_count) == ([(2, 3), (7, 8)], 1)


def test_a_store_that_cannot_be_read_breaks_the_track(folder):
    with Store(folder) as store:
        store.write(row(0, 3))
        with mock.patch.object(wiring, "rows_around", side_effect=VerificationError("Damaged.")):
            store.write(row(1, 7))
        assert joined(store) == [(3, 3), (7, 7)]


@pytest.mark.parametrize("step", [1, -1])
def test_two_captures_of_one_track(folder, step):
    tables = [
        pd.DataFrame({"t": [t, t + 1.0], "x": [x, x + 1], "y": 0}) for t, x in [(0, 2), (2, 7)]
    ]
    with Store(folder) as store:
        added = [replay.replay(store, table, track="r").added for table in tables[::step] * 2]
        assert (added, joined(store)) == ([2, 2, 0, 0], [(2, 3), (7, 8)])


def test_a_zone_holds_in_the_next_utm_zone(tmp_path):
    x, y = projection("EPSG:32632").transform(12.002, 48.1)
    zone = f'{{frame = "EPSG:32632", box = {[x - 9, y - 9, x + 9, y + 9]}}}'
    (tmp_path / "trackseal.toml").write_text(f"privacy.zones = [{zone}]")
    table = pd.DataFrame({"t": [0.0, 9.0, 18.0], "lat": 48.1, "lon": [12.003, 12.002, 12.001]})
    with Store(tmp_path) as store:
        replay.replay(store, table, track="r")
        assert store.observations().frame.tolist() == ["EPSG:32633"] * 2


def test_two_writers_on_kafka(folder, broker, namespace):
    where = {"broker": broker, "namespace": namespace}
    with Store(folder, **where) as store, Store(folder, **where) as other, store.writer() as writer:
        for second, x in (0, 3), (2, 2), (3, 1):
            writer.write(row(second, x))
            writer.flush()
            if not second:
                other.write(row(1, 7))
        ends = [(stretch.points[0].x, stretch.points[-1].x) for stretch in store.path("r")]
        assert ends == [(3, 3), (7, 7), (2, 1)]

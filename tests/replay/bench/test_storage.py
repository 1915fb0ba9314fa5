"""The storage benchmark, on fleets and histories that are too small to measure anything."""

from pipeline import Policy, Store
from replay.bench import storage


def test_a_row_a_request_stores_the_rows_that_a_second_a_request_does(tmp_path):
    fleet = storage.LiveFleet(robots=3, hertz=1, minutes=1)
    stored = []
    for rows_a_request in (1, 3):
        storage.write_live(tmp_path / str(rows_a_request), fleet, Policy(), rows_a_request)
        with Store(tmp_path / str(rows_a_request)) as store:
            stored.append(store.observations().drop(columns="receipt"))
    assert len(stored[0]) == 180 and stored[0].equals(stored[1])


def test_rounding_shrinks_a_packed_fleet_and_its_segments(monkeypatch):
    monkeypatch.setattr(storage, "_peer_bytes", lambda store: {})
    fleet = storage.LiveFleet(robots=4, hertz=10, minutes=5)
    sent, rounded = (storage.measure_size(fleet, p, 4000) for p in storage.POLICIES.values())
    assert rounded["packed"] < sent["packed"] < sent["unpacked"]
    assert rounded["segments"] < sent["segments"]


def test_a_history_has_the_segments_asked_for(tmp_path):
    storage.write_history(tmp_path, epochs=3)
    with Store(tmp_path) as store:
        assert store.status().segments == 150


def test_each_job_of_the_history_runs():
    jobs = list(storage.measure_history(100))
    assert len(jobs) == 5 and all(cpu_s > 0 and peak_mb > 0 for _, cpu_s, peak_mb in jobs)

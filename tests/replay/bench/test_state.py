"""The benchmark of state's size, on a fleet that is too small to measure anything."""

from pipeline import Policy
from replay.bench import state
from replay.bench.storage import LiveFleet


def test_the_fleet_changes_its_order_each_minute_and_its_state_takes_room():
    batches = state.decoded(LiveFleet(robots=10, hertz=1, minutes=10), uuids=True)
    reports = [report for batch in batches for report in batch.reports]
    assert len({r.values["order"] for r in reports if r.track == "acme/r0"}) == 10
    assert state.measure(batches, Policy(resolution_m=0.001))["bytes_added"] > 0

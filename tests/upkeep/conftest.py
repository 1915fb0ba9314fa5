import pytest

from pipeline import Store
from tests.support.fleet import fill


@pytest.fixture(params=["embedded", pytest.param("kafka", marks=pytest.mark.kafka)])
def open_store(request, tmp_path, monkeypatch):
    """Opens one store of one partition again and again. On Kafka, this process is its worker."""
    monkeypatch.setenv("TRACKSEAL_PARTITIONS", "1")
    place, opened = {}, []
    if request.param == "kafka":
        place = {name: request.getfixturevalue(name) for name in ("broker", "namespace")}

    def open_one(folder="store"):
        opened.append(store := Store(tmp_path / folder, **place))
        if place:
            host_agents(store, tmp_path / "agents.lock")
        return store

    yield open_one
    for store in opened:
        store.close()


def host_agents(store, lock):
    from pipeline.agents.hosting.runner import LocalAgents
    from pipeline.api.wiring import all_agents

    store._wiring.agents = LocalAgents(all_agents, store._wiring.environment, lock)


@pytest.fixture
def fleet(open_store):
    """Three epochs of the tracks a and b."""
    return fill(open_store())

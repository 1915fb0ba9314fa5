import pytest

from pipeline.api.store import Store


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "store") as opened:
        yield opened


@pytest.fixture
def arm(store):
    """A robot with no profile, which waits for an operator."""
    return store.memory("arm")


@pytest.fixture
def libero(store):
    return store.memory("libero")

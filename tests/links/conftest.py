import pytest

from pipeline import Store
from tests.support.tracks import legs

# One person walks along x at 1 m/s under three ids, which don't sort in order of time.
WALKS = {
    "ruview/9": [(0, 0, 0), (10, 10, 0)],
    "ruview/10": [(11, 11, 0), (20, 20, 0)],
    "ruview/2": [(23, 21, 0), (30, 28, 0)],
    "cart": [(0, 0, 9), (30, 30, 9)],
}


def fill(store):
    for track, stops in WALKS.items():
        store.write(legs(*stops), track=track)
    store.flush()
    store.zones.add("door", box=(8, -1, 13, 1))
    store.link("ruview/*", "alice")


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path) as opened:
        fill(opened)
        yield opened


@pytest.fixture(scope="session")
def linked(tmp_path_factory):
    """The same, for tests that change nothing."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRACKSEAL_EMBEDDING_MODEL", "none")
        opened = Store(tmp_path_factory.mktemp("linked"))
    with opened:
        fill(opened)
        yield opened

import pytest

from pipeline import Observation
from tests.support.web import START_S, Site, walk


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    """A cart passes the door, waits at the dock from second 20 to 60, and is not seen again."""
    with Site(tmp_path_factory.mktemp("store")) as opened:
        store = opened.store
        waiting = [
            Observation(track="cart", t_ns=(START_S + s) * 10**9, x=20, y=0) for s in range(21, 61)
        ]
        store.write(walk("cart", range(21)) + waiting + walk("visitor", range(30), y=9))
        store.flush()
        store.zones.add("door", box=(2, -1, 4, 1))
        store.zones.add("dock", box=(19, -1, 21, 1))
        yield opened

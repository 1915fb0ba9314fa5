import pytest

from tests.support.plans import write_nav2


@pytest.fixture
def nav2(tmp_path):
    return write_nav2(tmp_path)

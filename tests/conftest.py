import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.support.kafka"]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _no_outside_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith("TRACKSEAL_") and not name.startswith("TRACKSEAL_TEST_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("TRACKSEAL_EMBEDDING_MODEL", "none")


@pytest.fixture(scope="session")
def shared():
    """Real captures and outside cases, which are not part of the repository."""
    folder = Path(os.environ.get("TRACKSEAL_TEST_DATA", Path(__file__).parents[2] / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip("no real data: set TRACKSEAL_TEST_DATA to a folder with data/ and cases/")
    return folder


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks every imported module again


def pytest_sessionfinish(session):
    """With TRACKSEAL_TEST_NO_SKIPS set, as in CI, a skipped test fails the run."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("TRACKSEAL_TEST_NO_SKIPS") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nTests were skipped, and TRACKSEAL_TEST_NO_SKIPS forbids that.")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED

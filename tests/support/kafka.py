"""A real Apache Kafka for tests, and `trackseal worker` processes on it. A pytest plugin."""

import asyncio
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from infra.workers import Worker


@pytest.fixture(scope="session")
def broker():
    """The host:port of a broker that tests share. Never stop it: see `private_broker`."""
    from infra.broker import NoBrokerError, running_broker

    try:
        with running_broker() as address:
            yield address
    except NoBrokerError as error:
        pytest.skip(str(error))


@pytest.fixture
def namespace(broker):
    """A topic prefix of this test's own. Its topics are deleted afterwards."""
    name = new_namespace()
    yield name
    delete_namespace(broker, name)


@pytest.fixture
def private_broker(tmp_path):
    """A broker, not yet started, that this test may configure, kill and restart."""
    from infra.broker import NoBrokerError, new_broker

    try:
        own = new_broker(tmp_path / "broker")
    except NoBrokerError as error:
        pytest.skip(str(error))
    yield own
    own.stop()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Three brokers for one module's tests. A test that harms one must mend it."""
    from infra.broker import NoBrokerError
    from infra.cluster import Cluster

    try:
        with Cluster(tmp_path_factory.mktemp("cluster")) as running:
            yield running
    except NoBrokerError as error:
        pytest.skip(str(error))


@pytest.fixture
def start_worker(broker, namespace, tmp_path):
    """`start_worker(store, *flags, env={})` runs `trackseal worker` until the test ends."""
    started = []

    def start(store, *flags, env=None):
        output = tmp_path / f"worker-{len(started)}.out"
        started.append(Worker(broker, namespace, store, output, *flags, env=env))
        return started[-1]

    yield start
    for worker in started:
        worker.end()
        print(worker.output())


def eventually(condition, timeout_s=90):
    """The first true value of `condition()`. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout_s} s"
        time.sleep(0.05)
    return value


def new_namespace():
    return f"test-{uuid.uuid4().hex[:12]}"


def administer(broker, action):
    """The result of `await action(admin)`, on aiokafka's admin client."""
    from aiokafka.admin import AIOKafkaAdminClient

    async def run():
        admin = AIOKafkaAdminClient(bootstrap_servers=broker)
        try:
            await admin.start()
            return await action(admin)
        finally:
            await admin.close()

    # Its own thread, since a browser test leaves an event loop running in this one.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, run()).result()


def delete_namespace(broker, name):
    async def delete(admin):
        if topics := [topic for topic in await admin.list_topics() if topic.startswith(name)]:
            await admin.delete_topics(topics, timeout_ms=1)

    administer(broker, delete)

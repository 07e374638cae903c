import os

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

from tests.python import gpus, servers  # noqa: F401
from tests.spark.clusters import HAS_CONNECT_SERVER, Sessions


def pytest_collection_modifyitems(config, items):
    items.sort(key=lambda item: [x in item.fixturenames for x in ("dynamic_spark", "gpu_spark")])
    # PySpark 3.5 comes without the server.
    if absent := [
        item for item in items if "connect_url" in item.fixturenames and not HAS_CONNECT_SERVER
    ]:
        config.hook.pytest_deselected(items=absent)
        items[:] = [item for item in items if item not in absent]


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """pyarrow's client of a server. Executors inherit its variables, so it starts before them."""
    with servers.s3(tmp_path_factory.mktemp("s3")) as (_, variables, files):
        os.environ.update(variables)
        yield files


@pytest.fixture(scope="session")
def sessions(tmp_path_factory, s3):
    sessions = Sessions(tmp_path_factory.mktemp("spark"))
    yield sessions
    sessions.stop()


@pytest.fixture
def spark(sessions):
    """Two executors, with two slots each."""
    return sessions.of_kind("static")


@pytest.fixture
def dynamic_spark(sessions):
    return sessions.of_kind("dynamic")


@pytest.fixture
def gpu_spark(sessions):
    """One executor, whose two slots have the GPUs 2 and 5."""
    return sessions.of_kind("gpu")


@pytest.fixture
def connect_url(spark, sessions):
    return f"sc://127.0.0.1:{sessions.connect_port}"


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"

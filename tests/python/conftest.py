import uuid

import pytest

pytest.register_assert_rewrite("tests.python.support")

from tests.python import gpus, servers  # noqa: E402, F401
from tests.python.support import fit, make_table, write  # noqa: E402


@pytest.fixture(scope="session")
def table():
    return make_table(4000)


@pytest.fixture(scope="session")
def csv_path(table, tmp_path_factory):
    return write(table, tmp_path_factory.mktemp("data") / "table.csv")


@pytest.fixture(scope="session")
def model(table):
    return fit(table, num_trees=60, learning_rate=0.2)


@pytest.fixture(scope="session")
def model_path(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "model"
    model.save(path)
    return path


@pytest.fixture(scope="session")
def long_path(tmp_path_factory):
    """Enough rows for several tiles, and for a run to be caught in the middle."""
    return write(make_table(60_000, seed=1), tmp_path_factory.mktemp("data") / "long.csv")


@pytest.fixture(scope="session")
def redis_port(tmp_path_factory):
    with servers.redis(tmp_path_factory.mktemp("redis")) as (port, _):
        yield port


@pytest.fixture
def redis_uri(redis_port):
    return f"redis://127.0.0.1:{redis_port}/{uuid.uuid4().hex}"

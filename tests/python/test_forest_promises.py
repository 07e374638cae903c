"""Every way to grow a forest gives the same bits, stays in its memory, and survives a kill."""

import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.python.forest_tables import baskets, vectors, visits
from tests.python.support import (
    MIB,
    command_line,
    error_of,
    fingerprint,
    fit,
    needed_memory,
    resumed_step,
    started,
    train,
    wait_for_checkpoints,
)
from tests.python.test_memory import peak

# Each has a large category, sets and vectors too.
SAMPLED = {"sampling": "minimal_variance", "subsample": 0.3}
CASES = {
    "ranking": {"label": "grade", "group": "query", "weights": "w"},
    "quantile": {"label": "amount", "loss": "quantile", "quantile": 0.8, "monotone": "x:1"},
    "huber": {"label": "amount", "loss": "huber", "max_leaves": 20, "weights": "w"},
    "tweedie": {"label": "amount", "loss": "tweedie", "monotone": "x:-1"} | SAMPLED,
    "classes": {"label": "y", "class_weights": "balanced", "init_model": None},
    # Without sparse features the sample is copied.
    "copied": SAMPLED | {"label": "y", "weights": "w", "features": "x,user,query,amount"},
    "random": {"label": "y", "learner": "random-forest", "class_weights": "top:3", "max_items": 50},
}
# They take the same paths as one above.
SLOW_CASES = {
    "absolute": {"label": "amount", "loss": "absolute", "target_statistics": 300},
    "sampled ranking": SAMPLED | {"label": "grade", "group": "query"},
    "poisson": {"label": "grade", "loss": "poisson", "max_items": 20},
}
SHARED = {"features": "x,user,tags,vector", "num_trees": 4, "colsample_bynode": 0.8}


def mixed(rows, seed=0):
    random = np.random.default_rng(seed)
    table = visits(rows, seed, "multiclass")
    sets = baskets(rows, seed)
    grade = np.unique(table["y"], return_inverse=True)[1] + sets["y"]
    table |= {"tags": sets["tags"], "vector": vectors(rows, 300, 6, seed), "grade": grade}
    table |= {"amount": grade * random.gamma(2, 1, rows), "w": random.random(rows)}
    return pa.table(table | {"query": random.integers(0, rows // 25, rows)})


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("mixed"), mixed(30_000)
    pq.write_table(table, folder / "whole.parquet")
    (folder / "parts").mkdir()
    for index, (first, end) in enumerate([(0, 1), (1, 9001), (9001, 9300), (9300, 30_000)]):
        pq.write_table(table[first:end], folder / f"parts/{index}.parquet", row_group_size=7000)
    fit(mixed(3000, 1), features=["x", "user", "tags"], num_trees=2).save(folder / "first")
    return folder


@pytest.fixture(
    scope="module", params=[*CASES, *(pytest.param(x, marks=pytest.mark.slow) for x in SLOW_CASES)]
)
def options(request, files):
    case = (CASES | SLOW_CASES)[request.param]
    return SHARED | case | ({"init_model": files / "first"} if "init_model" in case else {})


def least_budget(data, output, options):
    """Some needs are known only once the columns have been sampled."""
    memory = 1
    for _ in range(5):
        result = train(data, output, memory=f"{memory}MiB", status=None, **options)
        if result.returncode == 0:
            return memory
        memory = needed_memory(error_of(result))
    raise AssertionError(result.stderr)


def test_resources_change_nothing(files, options, tmp_path):
    output = tmp_path / "m"
    train(files / "whole.parquet", output, threads=1, **options)
    expected = fingerprint(output)
    least_budget(files / "parts", output, options)
    assert fingerprint(output) == expected
    for simd, flags in [
        ("scalar", {"threads": 3, "cache": tmp_path / "cache"}),
        ("avx2", {"cache": tmp_path / "cache"}),
        ("avx512", {"workers": 3}),
    ]:
        process = {"env": os.environ | {"HEADRACE_SIMD": simd}}
        said = train(files / "parts", output, process=process, **options | flags).stderr
        assert fingerprint(output) == expected, flags
        assert ("Using the binned data" in said) == (simd == "avx2")


def test_a_killed_run_ends_with_the_same_model(files, options, tmp_path):
    data, output = files / "whole.parquet", tmp_path / "m"
    options = options | {"num_trees": 30}
    train(data, tmp_path / "unbroken", **options)
    line = command_line("train", data, output=output, checkpoint_interval=0, **options)
    for _ in range(2):
        with started(line) as process:
            assert wait_for_checkpoints(tmp_path / "m.checkpoint", process, count=3)
    assert resumed_step(train(data, output, **options).stderr) >= 4
    assert fingerprint(output) == fingerprint(tmp_path / "unbroken")


@pytest.fixture(scope="module", params=[4, pytest.param(60, marks=pytest.mark.slow)])
def long_table(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    for index in range(request.param):
        table = mixed(100_000, index)
        queries = pa.array(table["query"].to_numpy() + index * 10_000)
        table = table.drop_columns("query").append_column("query", queries)
        pq.write_table(table, folder / f"{index:02}.parquet")
    return folder


def test_the_least_budget_that_is_accepted_holds(long_table, options, tmp_path):
    options = options | {"num_trees": 1}
    output = tmp_path / "m"
    budget = least_budget(long_table, output, options) * MIB
    assert budget < 200 * MIB
    budget += MIB // 2  # What a process holds as it starts varies a little.
    assert peak("train", long_table, output=output, memory=budget, **options) < budget
    budget = max(budget, 96 * MIB)  # The bins of the metrics can take more than training does.
    assert peak("evaluate", output, long_table, memory=budget) < budget

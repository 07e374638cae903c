"""Options decide the model. Resources and the way the rows are stored do not."""

import os

import numpy as np
import pytest

from tests.python.support import (
    error_of,
    fingerprint,
    fit,
    make_table,
    needed_memory,
    run,
    take,
    train,
    write,
)

ROWS = 70_000
OPTIONS = {"num_trees": 8, "subsample": 0.7, "colsample_bytree": 0.8, "colsample_bynode": 0.8}


@pytest.fixture(scope="module", params=["binary", "multiclass", "regression"])
def case(request, tmp_path_factory):
    table = make_table(ROWS, seed=2, label=request.param)
    # More levels than there are bins, so that the choice among them is tested too.
    table["user"] = np.char.add("u", np.random.default_rng(0).zipf(1.3, ROWS).astype(str))
    path = write(table, tmp_path_factory.mktemp("same") / "table.parquet")
    return table, path, fingerprint(fit(table, **OPTIONS))


def trained(data, folder, **flags):
    train(data, folder / "m", **OPTIONS | flags)
    return fingerprint(folder / "m")


def test_options_change_the_trees(case):
    table, _, expected = case
    other = fit(table, **OPTIONS, seed=1)
    assert fingerprint(other) != expected
    assert other.evaluate(table) != fit(table, **OPTIONS).evaluate(table)


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_any_threads(case, tmp_path, threads):
    _, path, expected = case
    assert trained(path, tmp_path, threads=threads) == expected


def test_any_budget(case, tmp_path):
    _, path, expected = case
    least = needed_memory(error_of(train(path, tmp_path / "m", memory="1MiB", status=1, **OPTIONS)))
    for memory in (least, least + 16, 4096):
        assert trained(path, tmp_path, memory=f"{memory}MiB") == expected


def test_any_instruction_set(case, tmp_path):
    _, path, expected = case
    predictions = set()
    for simd in ("scalar", "avx2", "avx512"):
        process = {"env": os.environ | {"HEADRACE_SIMD": simd}}
        assert trained(path, tmp_path, process=process) == expected
        predictions.add(run("predict", tmp_path / "m", path, process=process).stdout)
    assert len(predictions) == 1


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("files", [1, 50])
def test_any_format_and_cut_into_files(case, tmp_path, suffix, files):
    table, _, expected = case
    cuts = np.sort(np.random.default_rng(0).choice(ROWS, files - 1, replace=False))
    for index, rows in enumerate(np.split(np.arange(ROWS), cuts)):
        write(take(table, rows), tmp_path / f"parts/{index:02}.{suffix}")
    assert trained(tmp_path / "parts", tmp_path) == expected


def test_any_order_of_columns(case):
    table, _, expected = case
    assert fingerprint(fit(dict(reversed(table.items())), **OPTIONS)) == expected

"""What each command prints and writes."""

import io
import json
import os
import re
import signal
import subprocess

import numpy as np
import pandas as pd
import pyarrow.csv
import pytest

import headrace as hr
from headrace._keywords import LEARNERS, TRAIN_RESOURCES
from tests.python.support import (
    command_line,
    error_of,
    fingerprint,
    fit,
    inspect,
    make_table,
    run,
    started,
    take,
    train,
    write,
)


def read_csv(source):
    return pyarrow.csv.read_csv(source).to_pandas()


def test_version_is_the_packages():
    assert run("--version").stdout == f"headrace {hr.__version__}\n"


def test_help_lists_every_command_and_option():
    overview = run("--help").stdout
    for command in ("train", "predict", "evaluate", "inspect", "report", "export", "ensemble"):
        assert f"  {command} " in overview
        text = run(command, "--help").stdout
        assert f"Usage: headrace {command}" in text
        assert max(map(len, text.splitlines())) <= 100
    text = run("train", "-h").stdout
    for name in [*LEARNERS["gbt"], *TRAIN_RESOURCES]:
        assert f"  --{name.replace('_', '-')} " in text


def test_train_gives_pythons_model_and_leaves_only_that(table, csv_path, tmp_path):
    options = {"num_trees": 7, "max_depth": 3, "learning_rate": 0.25, "l2": 3, "seed": 5}
    result = train(csv_path, tmp_path / "m", **options)
    assert fingerprint(tmp_path / "m") == fingerprint(fit(table, **options))
    assert [path.name for path in tmp_path.iterdir()] == ["m"]
    assert result.stdout == ""
    for word in [*table, "numerical", "categorical"]:
        assert re.search(rf"\b{word}\b", result.stderr, re.IGNORECASE)


def test_quiet_prints_nothing(csv_path, tmp_path):
    assert train(csv_path, tmp_path / "m", num_trees=2, quiet=True).stderr == ""


def test_lists_split_at_commas_repeat_and_escape(table, tmp_path):
    data = write({**table, "x,y": table["a"], "x": table["b"]}, tmp_path / "t.parquet")
    flags = ["--features", r"a,x\,y", "--features=c*", "--ignore", "count", "--label=y"]
    run("train", *flags, data, output=tmp_path / "m", num_trees=1)
    assert hr.Model.load(tmp_path / "m").features == ["a", "city", "x,y"]


def test_the_last_of_a_repeated_flag_counts(csv_path, tmp_path):
    run("train", csv_path, "--num-trees", 9, label="y", output=tmp_path / "m", num_trees=2)
    assert inspect(tmp_path / "m")["options"]["num_trees"] == 2


def test_data_and_validation_data_may_be_expanded_globs(table, tmp_path):
    parts = [write(take(table, slice(i, i + 1000)), tmp_path / f"{i}.csv") for i in (0, 1000)]
    held = [write(take(table, slice(i, i + 1000)), tmp_path / f"{i}.csv") for i in (2000, 3000)]
    run("train", *parts, "--validation-data", *held, label="y", output=tmp_path / "m", num_trees=20)
    expected = fit(take(table, slice(2000)), take(table, slice(2000, None)))
    assert hr.Model.load(tmp_path / "m").history == expected.history
    assert json.loads(run("evaluate", tmp_path / "m", *held, json=True).stdout)["rows"] == 2000
    assert json.loads(run("inspect", *parts, json=True).stdout)["rows"] == 2000


def test_a_path_may_start_with_a_dash(table, tmp_path):
    write(table, tmp_path / "-t.csv")
    assert "city" in run("inspect", "--", "-t.csv", process={"cwd": tmp_path}).stdout


@pytest.mark.parametrize("output", [None, "out.csv", "out.parquet"])
def test_predict_keeps_order_and_copies_columns(model, model_path, tmp_path, output):
    rows = make_table(50_000, seed=3) | {"id": np.arange(50_000) + 2**60}
    data = write(rows, tmp_path / "rows.parquet", row_group_size=3000)
    flags = {"output": tmp_path / output} if output else {}
    result = run("predict", model_path, data, keep="id,city", threads=3, **flags)
    if output:
        assert result.stdout == ""
        found = (read_csv if output == "out.csv" else pd.read_parquet)(tmp_path / output)
    else:
        found = read_csv(io.BytesIO(result.stdout.encode()))
    assert list(found) == ["id", "city", "prediction", "probability_0", "probability_1"]
    np.testing.assert_array_equal(found["id"], rows["id"])
    np.testing.assert_array_equal(found["city"], rows["city"])
    np.testing.assert_array_equal(found["prediction"], model.predict(rows))
    np.testing.assert_array_equal(found.iloc[:, 3:], model.predict_proba(rows))


def test_predict_for_regression_writes_one_column(tmp_path):
    rows = make_table(500, label="regression")
    model = fit(rows)
    model.save(tmp_path / "m")
    text = run("predict", tmp_path / "m", write(rows, tmp_path / "t.csv")).stdout
    found = read_csv(io.BytesIO(text.encode()))
    assert list(found) == ["prediction"]
    np.testing.assert_array_equal(found["prediction"], model.predict(rows))


def test_evaluate_prints_lines_or_json(model, model_path, table, csv_path):
    expected = model.evaluate(table)
    found = json.loads(run("evaluate", model_path, csv_path, json=True).stdout)
    assert found == expected
    assert isinstance(found["rows"], int)
    lines = dict(map(str.split, run("evaluate", model_path, csv_path).stdout.splitlines()))
    assert lines.pop("rows") == "4,000"
    assert lines == {name: f"{expected[name]:.6g}" for name in expected if name != "rows"}


def test_evaluate_takes_weights(model, model_path, table, csv_path):
    found = json.loads(run("evaluate", model_path, csv_path, json=True, weights="count").stdout)
    assert found == model.evaluate(table, weights="count") != model.evaluate(table)


def test_an_undefined_metric_is_null(model_path, table, tmp_path):
    data = write(take(table, table["y"] == 1), tmp_path / "ones.csv")
    assert json.loads(run("evaluate", model_path, data, json=True).stdout)["auc"] is None
    assert re.search(r"^auc +undefined$", run("evaluate", model_path, data).stdout, re.MULTILINE)


def test_inspect_describes_data(csv_path):
    found = inspect(csv_path)
    assert (found["kind"], found["rows"]) == ("data", 4000)
    types = ["float", "float", "float", "integer", "text", "boolean", "integer"]
    assert [column["type"] for column in found["columns"]] == types
    assert re.search(r"^  city +text$", run("inspect", csv_path).stdout, re.MULTILINE)


def test_inspect_describes_a_model(model, model_path):
    found = inspect(model_path)
    assert found == model.describe()
    assert (found["kind"], found["learner"], found["classes"]) == ("model", "gbt", ["0", "1"])
    text = run("inspect", model_path).stdout
    for line in (r"classes +0, 1", r"  city +categorical +\d+", r"  learning_rate +0\.2"):
        assert re.search(f"^{line}$", text, re.MULTILINE)


def test_inspect_describes_a_checkpoint(csv_path, tmp_path):
    train(csv_path, tmp_path / "m", num_trees=4, checkpoint=tmp_path / "c")
    found = inspect(tmp_path / "c")
    assert (found["kind"], found["step"], found["finished"]) == ("checkpoint", 4, True)


def test_inspect_escapes_control_characters(tmp_path):
    data = write({"red\x1b[31m\n": [1]}, tmp_path / "t.parquet")
    assert r"red\x1b[31m\n" in run("inspect", data).stdout
    assert inspect(data)["columns"][0]["name"] == "red\x1b[31m\n"


def test_predict_ends_quietly_when_its_reader_leaves(model_path, long_path):
    with started(command_line("predict", model_path, long_path, quiet=True)) as process:
        assert "prediction" in process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", -signal.SIGPIPE)


@pytest.mark.parametrize("command", ["predict", "evaluate", "inspect"])
def test_a_failed_write_to_stdout_is_an_error(model_path, csv_path, command):
    operands = [csv_path] if command == "inspect" else [model_path, csv_path]
    with open("/dev/full", "w") as full:
        assert "space" in error_of(run(command, *operands, status=1, process={"stdout": full}))
    closed = {"preexec_fn": lambda: os.close(1)}
    assert error_of(run(command, *operands, status=1, process=closed))


@pytest.mark.parametrize("how", ["closed", "reader left"])
def test_training_outlives_its_stderr(table, csv_path, tmp_path, how):
    line = command_line("train", csv_path, label="y", output=tmp_path / "m", num_trees=20)
    reader, writer = os.pipe()
    os.close(reader)
    close = (lambda: os.close(2)) if how == "closed" else None
    assert subprocess.run(line, stderr=writer, preexec_fn=close).returncode == 0
    os.close(writer)
    assert fingerprint(tmp_path / "m") == fingerprint(fit(table))

"""Exported models give our predictions in LightGBM and ONNX Runtime, or are refused by name."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

import headrace as hr
from tests.python.exported import (
    AWKWARD,
    KINDS,
    items_table,
    new_rows,
    outputs_of,
    rich_table,
    run_onnx,
    to_lightgbm,
    trained,
)
from tests.python.jobs import ENVIRONMENT
from tests.python.pages import blocks, write_clicks
from tests.python.support import MIB, error_of, fit, make_table, needed_memory, run
from tests.python.test_memory import peak

FORMATS = ["lightgbm", "onnx"]


def assert_close(theirs, ours):
    np.testing.assert_allclose(theirs, ours, rtol=0, atol=1e-5)


def assert_both_agree(model, rows, folder, by_reference=False):
    booster, matrix = to_lightgbm(model, rows, folder)
    assert_close(booster.predict(matrix, num_threads=1), outputs_of(model, rows))
    prediction, *probabilities = run_onnx(model, rows, folder, by_reference).values()
    if model.classes:
        ours = model.predict_proba(rows)
        assert_close(probabilities[0], ours)
        is_clear = np.diff(np.sort(ours)[:, -2:])[:, 0] > 1e-5
        expected = model.predict(rows)
        assert prediction[is_clear].tolist() == expected[is_clear].tolist()
        assert prediction.dtype == expected.dtype
    else:
        assert probabilities == []
        assert_close(prediction, model.predict(rows))


@pytest.mark.parametrize("kind", KINDS)
def test_every_learner_and_loss_agrees_with_gaps_and_unseen_categories(kind, tmp_path):
    model, rows = trained(kind)
    described = model.describe()
    assert described["learner"] != "gbt" or "statistics" in described["features"][-1]
    assert_both_agree(model, rows, tmp_path)


def test_onnxs_own_reference_agrees_too(tmp_path):
    model, rows = trained("multiclass")
    theirs = run_onnx(model, rows, tmp_path, by_reference=True)
    assert_close(theirs["probabilities"], model.predict_proba(rows))


def test_values_on_and_next_to_thresholds_go_the_same_way(tmp_path):
    random = np.random.default_rng(0)
    values = np.array([-np.inf, -1e308, -0.1, 0.1, 0.1 + 1e-12, 1 / 3, 2.0**53, np.inf, np.nan])
    chosen = random.integers(0, len(values), 900)
    model = fit({"x": values[chosen], "y": chosen * 4 % 9 / 2}, validation_ratio=0)
    assert len(set(model.predict({"x": values}))) == len(values)
    near = np.concatenate([values, np.nextafter(values, np.inf), np.nextafter(values, -np.inf)])
    # Python 3.10 gets no ONNX Runtime 1.24, and earlier ones misread one of these trees.
    assert_both_agree(model, {"x": near}, tmp_path, by_reference=sys.version_info < (3, 11))


def test_lists_and_vectors_agree(tmp_path):
    model = fit(items_table(2000))
    assert min(model.importances()[name] for name in ("tags[x y]", "vector[11]")) > 0
    assert_both_agree(model, items_table(300, 1), tmp_path)


def test_a_model_that_went_on_with_other_bins_agrees(tmp_path):
    trained("regression")[0].save(tmp_path / "first")
    model = fit(rich_table(2000, 5, "regression"), init_model=tmp_path / "first")
    assert_both_agree(model, new_rows(300), tmp_path)


def test_a_forest_too_large_for_one_onnx_node_agrees(tmp_path):
    random = np.random.default_rng(0)
    rows = {"x": random.random(5000), "z": random.random(5000), "y": random.integers(0, 25, 5000)}
    options = {"num_trees": 2, "max_depth": 40, "min_examples": 1, "task": "classification"}
    model = hr.RandomForest(label="y", **options).train(rows, quiet=True)
    assert_close(run_onnx(model, rows, tmp_path)["probabilities"], model.predict_proba(rows))
    nodes = onnx.load(tmp_path / "model.onnx").graph.node
    assert [node.op_type for node in nodes].count("TreeEnsemble") > 1


def test_a_file_larger_than_memory_is_written_in_the_budget_that_a_refusal_names(tmp_path):
    random = np.random.default_rng(0)
    rows = {"x": random.random(5000), "z": random.random(5000), "y": random.integers(0, 100, 5000)}
    options = {"num_trees": 12, "max_depth": 40, "min_examples": 1, "task": "classification"}
    hr.RandomForest(label="y", **options).train(rows, quiet=True).save(tmp_path / "model")
    words, flags = ("export", tmp_path / "model"), {"format": "onnx", "output": tmp_path / "out"}
    refusal = error_of(run(*words, **flags, memory="56MiB", threads=2, status=1))
    assert "largest tree" in refusal
    budget = needed_memory(refusal) * MIB
    assert peak(*words, **flags, memory=budget) <= budget < (tmp_path / "out").stat().st_size
    (tmp_path / "out").unlink()


@pytest.mark.parametrize("classes", [[3, 5, 9], [-0.5, 2.25]])
def test_a_model_without_splits_and_classes_that_are_numbers(classes, tmp_path):
    rows = {"x": np.arange(40.0), "c": ["p", "q"] * 20, "y": np.resize(classes + classes[:1], 40)}
    model = fit(rows, task="classification", min_examples=100)
    assert set(model.importances().values()) == {0}
    assert_both_agree(model, rows, tmp_path)


def test_awkward_names_and_values_survive(tmp_path):
    random = np.random.default_rng(0)
    picks = random.integers(0, len(AWKWARD), (len(AWKWARD), 1500))
    rows = {
        name: np.array(AWKWARD)[own] if i % 2 else own * 0.5
        for i, (name, own) in enumerate(zip(AWKWARD, picks, strict=True))
    }
    model = fit(rows | {"y": np.sin(picks).sum(axis=0)}, num_trees=40)
    assert min(model.importances().values()) > 0
    assert_both_agree(model, rows, tmp_path)
    assert list(run_onnx(model, rows, tmp_path)) == ["prediction_"]
    features = json.loads((tmp_path / "model.txt.json").read_bytes())["features"]
    names = {feature["column"]: feature["name"] for feature in features}
    booster, _ = to_lightgbm(model, rows, tmp_path)
    assert booster.dump_model()["feature_names"] == list(names.values())
    assert [names["a_b"], names["a b"], names["価格"]] == ["a_b", "a_b_2", "価格"]


def test_categories_are_found_as_python_spells_them(tmp_path):
    table = make_table(2000, label="regression")
    days = np.datetime64("2024-02-01") + table["count"] % 5
    table |= {"day": days, "y": table["y"] + table["count"] % 5}
    model = fit(table, categorical=["count", "flag", "day"], num_trees=40)
    assert min(model.importances()[name] for name in ("count", "flag", "day")) > 0
    spelt = {"count": table["count"] * 1.0, "day": [f"{day} 00:00:00" for day in days]}
    assert_both_agree(model, table | spelt, tmp_path)


def with_values(first, second, name="x"):
    return fit({name: [first, second] * 50, "y": [0, 1] * 50})


@pytest.mark.parametrize(
    ("make", "formats", "words"),
    [
        (lambda: with_values("v" * 300, "w"), FORMATS, "Column 'x' has a value of more than 256"),
        (lambda: with_values(b"\xff", b"w"), FORMATS, "Column 'x' has the value .* UTF-8"),
        (lambda: with_values(1e-40, 2e-40), ["lightgbm"], "'x' is split at .*e-40.*'onnx'"),
        (lambda: with_values(1, 2, name=""), ["onnx"], "A column has no name"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_and_the_old_file_stays(
    make, formats, words, tmp_path
):
    (tmp_path / "out").write_text("old")
    model = make()
    for format in formats:
        with pytest.raises(hr.OptionError, match=words):
            model.export(tmp_path / "out", format)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out": "old"}


@pytest.mark.parametrize("format", FORMATS)
def test_other_models_are_refused_by_name(format, table, model, tmp_path):
    workflow = hr.Workflow((["a"] >> hr.ops.Normalize()) + ["y"]).fit(table)
    others = {
        "holds a workflow": fit(workflow.transform(table)).with_workflow(workflow),
        "'wide-deep'": hr.WideAndDeep(label="y", epochs=1).train(table, quiet=True),
        "'ensemble'": hr.ensemble([model, model]),
    }
    for words, other in others.items():
        with pytest.raises(hr.OptionError, match=words):
            other.export(tmp_path / "out", format)
    assert list(tmp_path.iterdir()) == []


def test_the_command_writes_pythons_bytes_and_refuses_wrong_calls(model, model_path, tmp_path):
    for format in FORMATS:
        model.export(tmp_path / "python" / format, format)
        output = tmp_path / "command" / format
        assert run("export", model_path, format=format, output=output, memory="96MiB").stdout == ""
    ours, theirs = (
        {path.name: path.read_bytes() for path in (tmp_path / side).iterdir()}
        for side in ("python", "command")
    )
    assert ours == theirs
    assert sorted(ours) == ["lightgbm", "lightgbm.json", "onnx"]
    assert "needs --format" in error_of(run("export", model_path, output=output, status=2))
    assert "'onnx'" in error_of(run("export", model_path, format="onx", output=output, status=2))
    with pytest.raises(hr.OptionError, match="Did you mean 'onnx'"):
        model.export(output, "onx")
    with pytest.raises(hr.IoError, match="not a plain file"):
        model.export(tmp_path, "onnx")


def test_the_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_clicks(tmp_path)
    subprocess.run(["sh", "-ec", blocks("export.md", "sh")], env=ENVIRONMENT, check=True)
    exec(blocks("export.md", "python"), {})

"""Importances and SHAP values, against other tools and against their definitions."""

import itertools
import json
import math

import numpy as np
import pytest
import shap

import headrace as hr
from tests.python.exported import KINDS, items_table, to_lightgbm, trained
from tests.python.pages import blocks, write_clicks
from tests.python.support import MIB, fit, make_table, run, run_script, take, write


def assert_sums_to_the_prediction(model, rows, kind):
    values, base, _ = model.shap_values(rows)
    sums = values.sum(axis=1) + base
    if kind in ("poisson", "tweedie", "multiclass"):
        sums = np.exp(sums)
    if kind == "binary":
        sums = 1 / (1 + np.exp(-sums))
    if len(model.classes) > 2:
        sums, ours = sums / sums.sum(axis=1, keepdims=True), model.predict_proba(rows)
    else:
        ours = model.predict_proba(rows)[:, 1] if model.classes else model.predict(rows)
    np.testing.assert_allclose(sums, ours, rtol=0, atol=1e-5)


def assert_matches_the_package(model, rows, folder):
    booster, matrix = to_lightgbm(model, rows, folder)
    explainer = shap.TreeExplainer(booster)
    ours = model.shap_values(rows)
    np.testing.assert_allclose(ours.values, explainer.shap_values(matrix), rtol=0, atol=1e-9)
    np.testing.assert_allclose(ours.base, explainer.expected_value, rtol=0, atol=1e-9)
    return booster


@pytest.mark.filterwarnings("ignore:LightGBM binary classifier")
@pytest.mark.parametrize("kind", KINDS)
def test_shap_values_sum_to_the_prediction_and_match_the_packages(kind, tmp_path):
    model, rows = trained(kind)
    rows = take(rows, slice(70))
    assert model.shap_values(rows).features == model.features
    assert_sums_to_the_prediction(model, rows, kind)
    gains = assert_matches_the_package(model, rows, tmp_path).feature_importance("gain")
    expected = dict(zip(model.features, gains / gains.sum(), strict=True))
    assert model.importances() == pytest.approx(expected, abs=1e-6)


def test_items_are_players(tmp_path):
    model, rows = fit(items_table(2000)), items_table(50, 1)
    features = model.shap_values(rows).features
    assert {"tags[a]", "tags[x y]", "vector[0]"} < set(features) == set(model.importances())
    assert features.index("vector[2]") < features.index("vector[10]")
    assert_matches_the_package(model, rows, tmp_path)


def expected_value(node, row, known):
    """Follows `row` at the splits on `known` features, and the training rows at the others."""
    if "leaf_value" in node:
        return node["leaf_value"]
    children = node["left_child"], node["right_child"]
    if node["split_feature"] in known:
        value = row[node["split_feature"]]
        goes_left = node["default_left"] if math.isnan(value) else value <= node["threshold"]
        return expected_value(children[0 if goes_left else 1], row, known)
    counts = [child.get("leaf_count") or child["internal_count"] for child in children]
    return np.average([expected_value(child, row, known) for child in children], weights=counts)


def test_shap_values_are_shapleys_by_brute_force(tmp_path):
    table = make_table(500, label="regression")
    model = fit(table, features=["a", "b", "count", "flag"], num_trees=3, max_depth=5)
    rows = take(table, [0, 1, np.isnan(table["b"]).argmax()])
    booster, matrix = to_lightgbm(model, rows, tmp_path)
    trees = [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]
    expected = np.zeros(matrix.shape)
    for own, row in zip(expected, matrix, strict=True):
        worth = {
            frozenset(known): sum(expected_value(tree, row, known) for tree in trees)
            for size in range(5)
            for known in itertools.combinations(range(4), size)
        }
        for order, i in itertools.product(itertools.permutations(range(4)), range(4)):
            own[order[i]] += (worth[frozenset(order[: i + 1])] - worth[frozenset(order[:i])]) / 24
    np.testing.assert_allclose(model.shap_values(rows).values, expected, rtol=0, atol=1e-12)


def test_a_path_with_63_players_loses_no_digits(tmp_path):
    """Each column marks a few rows, so a tree peels them off one column after another."""
    marked = np.arange(1600) % 80
    rows = {f"x{i:02}": marked == i for i in range(80)}
    options = {"max_depth": 63, "num_trees": 2, "min_examples": 1, "colsample_bynode": 1}
    learner = hr.RandomForest(label="y", **options)
    model = learner.train(rows | {"y": (-1.0) ** marked * (1 + marked / 80)}, quiet=True)
    assert model.describe()["num_leaves"] == 2 * 64
    assert_sums_to_the_prediction(model, take(rows, slice(80)), "regression")


def test_resources_and_files_change_no_bit(model, tmp_path):
    table = make_table(5000, seed=2)
    for i, rows in enumerate(np.array_split(np.arange(5000), 7)):
        write(take(table, rows), tmp_path / f"{i}.parquet")
    small = {"threads": 1, "memory": "48MiB"}
    values = model.shap_values(table, threads=3).values
    np.testing.assert_array_equal(model.shap_values(tmp_path, **small).values, values)
    np.testing.assert_array_equal(model.shap_values(take(table, [4321])).values[0], values[4321])
    assert model.shap_values(take(table, slice(0))).values.shape == (0, 6)
    found = model.importances(table, sample_rows=1500, threads=3)
    assert model.importances(tmp_path, sample_rows=1500, **small) == found
    assert model.importances(table, sample_rows=1500, seed=1) != found


@pytest.mark.parametrize(
    ("kind", "metric"), [("binary", "auc"), ("forest regression", "mae"), ("ranking", "ndcg")]
)
def test_permutation_importance_is_what_evaluate_loses_on_a_shuffled_column(kind, metric):
    model, rows = trained(kind)
    random = np.random.default_rng(0)
    shuffled = [rows | {"a": random.permutation(rows["a"])} for _ in range(15)]
    mean = np.mean([model.evaluate(each)[metric] for each in shuffled])
    found = [model.importances(rows, metric=metric, seed=seed) for seed in range(15)]
    assert list(found[0].values()) == sorted(found[0].values(), reverse=True)
    loss = abs(mean - model.evaluate(rows)[metric])
    assert np.mean([each["a"] for each in found]) == pytest.approx(loss, rel=0.2)


def test_any_model_has_importances_by_permutation_and_only_forests_have_the_rest(table, model):
    network = hr.WideAndDeep(label="y", epochs=3).train(table, quiet=True)
    for other, learner in [(network, "wide-deep"), (hr.ensemble([network, model]), "ensemble")]:
        found = other.importances(table)
        assert sorted(found) == other.features
        assert found["a"] > 10 * abs(found["noise"])
        with pytest.raises(hr.OptionError, match=f"'{learner}'. Give data"):
            other.importances()
        with pytest.raises(hr.OptionError, match=f"SHAP values.*'{learner}'"):
            other.shap_values(table)


def test_lists_and_vectors_are_sampled_and_shuffled_whole():
    table = items_table(3000)
    model = fit(table, num_trees=60)
    random = np.random.default_rng(0)
    order = random.permutation(3000)
    found = model.importances(table, sample_rows=2000)
    for name, shuffled in [
        ("tags", [table["tags"][i] for i in order]),
        ("vector", table["vector"][order]),
    ]:
        loss = model.evaluate(table | {name: shuffled})["rmse"] - model.evaluate(table)["rmse"]
        assert found[name] == pytest.approx(loss, rel=0.15)


def test_behind_a_workflow_its_outputs_are_explained(table):
    workflow = hr.Workflow((["a", "b"] >> hr.ops.Rename(postfix="_new")) + ["y"]).fit(table)
    ready = workflow.transform(table)
    plain = fit(ready)
    model = plain.with_workflow(workflow)
    assert list(model.importances()) == ["a_new", "b_new"]
    assert model.importances(table) == plain.importances(ready)
    unlabelled = {"a": table["a"], "b": table["b"]}
    np.testing.assert_array_equal(model.shap_values(unlabelled)[0], plain.shap_values(ready)[0])


def test_wrong_calls_are_named(table, model):
    with pytest.raises(hr.OptionError, match="'rmse', which does not suit"):
        model.importances(table, metric="rmse")
    with pytest.raises(hr.OptionError, match="sample_rows"):
        model.importances(table, sample_rows=0)
    with pytest.raises(hr.OptionError, match="on data"):
        model.importances(seed=1)
    with pytest.raises(hr.DataError, match="no rows"):
        model.importances(take(table, slice(0)))
    with pytest.raises(hr.DataError, match="'y'"):
        model.importances({name: table[name] for name in model.features})
    with pytest.raises(hr.DataError, match="'city'"):
        model.shap_values({name: table[name] for name in table if name != "city"})


def test_inspect_prints_the_gains(model, model_path):
    printed = json.loads(run("inspect", model_path, importances=True, json=True).stdout)
    pairs = [(each["name"], each["gain"]) for each in printed["importances"]]
    assert pairs == list(model.importances().items())
    assert pairs[0][0] == "a"


def test_a_forest_larger_than_memory_is_explained_inside_it(tmp_path):
    random = np.random.default_rng(0)
    table = {"x": random.random(3000), "z": random.random(3000), "y": random.integers(0, 250, 3000)}
    options = {"num_trees": 40, "max_depth": 30, "min_examples": 1, "task": "classification"}
    hr.RandomForest(label="y", **options).train(table, quiet=True).save(tmp_path / "model")
    assert sum(path.stat().st_size for path in (tmp_path / "model").iterdir()) > 56 * MIB
    grown = run_script(
        """
        import re, sys
        import headrace as hr

        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10

        model, rows = hr.Model.load(sys.argv[1]), hr.Dataset(sys.argv[2])
        before = peak()
        model.importances(rows, memory="48MiB", threads=1, sample_rows=1000)
        model.shap_values(rows.head(1), memory="48MiB", threads=1)
        print(peak() - before)
        """,
        tmp_path / "model",
        write(table, tmp_path / "rows.parquet"),
    )
    assert int(grown.stdout) < 48 * MIB


def test_the_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_clicks(tmp_path)
    exec(blocks("explaining.md", "python"), {})
    assert "ROC" in (tmp_path / "report.html").read_text()

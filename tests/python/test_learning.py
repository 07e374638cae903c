"""The trees learn, the metrics are right, and validation does what it says."""

import os
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

import headrace as hr
from tests.python.support import fingerprint, fit, make_table, take

WHOLE = {"subsample": 1, "colsample_bytree": 1, "validation_ratio": 0}
EXACT = WHOLE | {"num_trees": 1, "max_depth": 1, "learning_rate": 1, "l2": 0, "min_examples": 1}


def held_out(label, weighted):
    rows = make_table(3000, seed=7, label=label)
    rows["w"] = np.random.default_rng(0).exponential(size=3000).round(1)
    return rows, rows["w"] if weighted else None, {"weights": "w"} if weighted else {}


@pytest.mark.parametrize("weighted", [False, True])
def test_binary_metrics_match_scikit_learn(model, weighted):
    rows, w, keywords = held_out("binary", weighted)
    y, p = rows["y"], model.predict_proba(rows)[:, 1]
    assert model.evaluate(rows, **keywords) == {
        "rows": 3000,
        "accuracy": pytest.approx(metrics.accuracy_score(y, model.predict(rows), sample_weight=w)),
        "log_loss": pytest.approx(metrics.log_loss(y, p, sample_weight=w)),
        "auc": pytest.approx(metrics.roc_auc_score(y, p, sample_weight=w), abs=1e-4),
        "pr_auc": pytest.approx(metrics.average_precision_score(y, p, sample_weight=w), abs=1e-4),
        "normalized_entropy": pytest.approx(1 - metrics.d2_log_loss_score(y, p, sample_weight=w)),
        "calibration": pytest.approx(np.average(p, weights=w) / np.average(y, weights=w)),
    }
    assert metrics.roc_auc_score(y, p) > 0.94


@pytest.mark.parametrize("weighted", [False, True])
def test_multiclass_metrics_match_scikit_learn(weighted):
    model = fit(make_table(4000, label="multiclass"), num_trees=40, learning_rate=0.2)
    rows, w, keywords = held_out("multiclass", weighted)
    y, p, predicted = rows["y"], model.predict_proba(rows), model.predict(rows)
    assert model.classes == ["low", "mid", "top"]
    np.testing.assert_allclose(p.sum(axis=1), 1)
    np.testing.assert_array_equal(predicted, np.array(model.classes)[p.argmax(axis=1)])
    assert model.evaluate(rows, **keywords) == {
        "rows": 3000,
        "accuracy": pytest.approx(metrics.accuracy_score(y, predicted, sample_weight=w)),
        "log_loss": pytest.approx(metrics.log_loss(y, p, sample_weight=w)),
    }
    assert np.mean(predicted == y) > 0.7 > 1.5 * np.mean(y == "top")


@pytest.mark.parametrize("weighted", [False, True])
def test_regression_metrics_match_scikit_learn(weighted):
    model = fit(make_table(4000, label="regression"))
    rows, w, keywords = held_out("regression", weighted)
    y, p = rows["y"], model.predict(rows)
    assert (model.task, model.classes) == ("regression", [])
    assert model.evaluate(rows, **keywords) == {
        "rows": 3000,
        "rmse": pytest.approx(metrics.root_mean_squared_error(y, p, sample_weight=w)),
        "mae": pytest.approx(metrics.mean_absolute_error(y, p, sample_weight=w)),
    }


def test_regression_is_as_good_as_scikit_learns():
    def matrix(rows):
        city = np.unique(rows["city"], return_inverse=True)[1]
        return np.column_stack([city, *(rows[n] for n in ("a", "b", "noise", "count", "flag"))])

    rows, test = make_table(8000, label="regression"), make_table(4000, 1, "regression")
    options = {"max_depth": 4, "learning_rate": 0.2}
    peer = HistGradientBoostingRegressor(max_iter=50, categorical_features=[0], **options)
    with threadpool_limits(1):
        theirs = peer.fit(matrix(rows), rows["y"]).predict(matrix(test))
    ours = fit(rows, num_trees=50, **options, **WHOLE).evaluate(test)["rmse"]
    assert ours < 1.02 * metrics.root_mean_squared_error(test["y"], theirs)


@pytest.mark.parametrize(("penalty", "leaf"), [({}, 1), ({"l2": 100}, 0.5), ({"l1": 25}, 0.75)])
def test_penalties_shrink_leaves_by_the_formula(penalty, leaf):
    rows = {"x": np.repeat([0.0, 1.0], 100), "y": np.repeat([-1.0, 1.0], 100)}
    model = fit(rows, task="regression", **EXACT | penalty)
    np.testing.assert_allclose(model.predict({"x": [0.0, 1.0]}), [-leaf, leaf], atol=1e-4)


def test_depth_counts_splits_and_leaves_hold_min_examples():
    rows = {"x": np.arange(200.0), "y": np.arange(200.0)}
    for options, leaves in [({"max_depth": 3}, 8), ({"max_depth": 8, "min_examples": 50}, 4)]:
        assert len(set(fit(rows, **EXACT | options).predict(rows))) == leaves


def test_weights_give_weighted_means():
    rows = {"x": np.tile([0.0, 1.0], 300), "y": np.tile([0.0, 10, 4, 20, 1e3, 1e3], 100)}
    rows["w"] = np.tile([3, 1, 1, 4, 0, 0], 100)
    model = fit(rows, task="regression", weights="w", **EXACT)
    assert model.features == ["x"]
    np.testing.assert_allclose(model.predict({"x": [0.0, 1.0]}), [1, 18], atol=0.05)


def test_weights_shift_probabilities():
    rows = {"x": np.zeros(400), "y": np.tile([0, 1], 200), "w": np.tile([1, 3], 200)}
    np.testing.assert_allclose(
        fit(rows, weights="w", **WHOLE).predict_proba(rows)[:, 1], 0.75, 1e-3
    )


def test_numbers_are_categories_only_if_named():
    code = np.arange(4000) % 40
    rows = {"code": code, "y": code % 2}
    assert fit(rows, **EXACT).evaluate(rows)["accuracy"] < 0.6
    model = fit(rows, categorical="c*", **EXACT)
    assert model.evaluate(rows)["accuracy"] == 1
    assert model.predict({"code": ["7", "8"]}).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("label", "metric", "best"),
    [
        ("binary", "log_loss", np.argmin),
        ("binary", "auc", np.argmax),
        ("binary", "pr_auc", np.argmax),
        ("multiclass", "accuracy", np.argmax),
        ("regression", "rmse", np.argmin),
        ("regression", "mae", np.argmin),
    ],
)
def test_early_stopping_keeps_the_best_round(label, metric, best):
    rows, validation = make_table(2000, label=label), make_table(1500, seed=1, label=label)
    options = {"num_trees": 500, "learning_rate": 0.4, "early_stopping_rounds": 7}
    model = fit(rows, validation, metric=metric, **options)
    history, described = model.history[metric], model.describe()
    kept = best(history) + 1
    assert len(history) == kept + 7 < 500
    assert described["num_trees"] == kept
    assert (described["metric"], described["best_value"]) == (metric, history[kept - 1])
    assert model.evaluate(validation)[metric] == pytest.approx(history[kept - 1], abs=1e-4)


def test_without_early_stopping_every_round_is_kept(table):
    model = fit(table, num_trees=60, learning_rate=1, early_stopping_rounds=0, validation_ratio=0.3)
    assert np.argmin(model.history["log_loss"]) < 30
    assert len(model.history["log_loss"]) == model.describe()["num_trees"] == 60


def test_no_validation_if_refused_or_the_table_is_tiny(table):
    for model in (fit(table, validation_ratio=0), fit(take(table, slice(40)))):
        assert (model.history, model.describe()["metric"]) == ({}, None)


def test_validation_by_time_holds_out_the_latest_rows():
    rows = make_table(5000, label="regression")
    days = np.random.default_rng(0).permutation(5000) // 50
    rows["day"] = np.datetime64("2020-01-01") + days
    rows["y"] += 1000 * (days >= 80)
    model = fit(rows, validation_time="day", validation_ratio=0.2, ignore="day")
    assert abs(model.predict(rows)).max() < 10
    assert min(model.history["rmse"]) == pytest.approx(1000, abs=2)


def test_validation_by_group_keeps_groups_whole():
    """The label is noise that each group repeats, so it leaks only if a group is parted."""
    random = np.random.default_rng(0)
    group = random.integers(0, 200, 8000)
    rows = {"x": group * 1.0, "group": group.astype(str), "y": random.normal(size=200)[group]}
    options = {"features": "x", "validation_ratio": 0.3, "learning_rate": 0.5, "num_trees": 50}
    assert min(fit(rows, **options).history["rmse"]) < 0.3
    assert min(fit(rows, validation_group="group", **options).history["rmse"]) > 0.7


def test_the_seed_decides_the_random_split(table):
    options = WHOLE | {"validation_ratio": 0.25, "num_trees": 2}
    first, again, other = (fit(table, seed=seed, **options) for seed in (1, 1, 2))
    assert fingerprint(first) == fingerprint(again)
    assert abs(first.history["log_loss"][0] - other.history["log_loss"][0]) > 1e-5


@pytest.mark.skipif("HEADRACE_TEST_DATA" not in os.environ, reason="HEADRACE_TEST_DATA is unset")
def test_defaults_on_adult():
    folder = Path(os.environ["HEADRACE_TEST_DATA"]) / "tabular/adult"
    model = hr.GradientBoostedTrees(label="income").train(folder / "adult_train.csv", quiet=True)
    assert model.evaluate(folder / "adult_test.csv")["auc"] >= 0.925

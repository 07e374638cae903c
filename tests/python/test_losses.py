"""The regression losses and class weights, against scikit-learn's metrics and plain arithmetic."""

import numpy as np
import pytest
from sklearn import metrics
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

import headrace as hr
from tests.python.support import fingerprint, fit, make_table

ONE_WHOLE_STEP = {
    "num_trees": 1,
    "learning_rate": 1,
    "subsample": 1,
    "colsample_bytree": 1,
    "validation_ratio": 0,
}


def amounts(rows, seed=0):
    """Counts times sizes, so many are 0 and some are large."""
    random = np.random.default_rng(seed)
    a, b = random.normal(size=(2, rows))
    counts = random.poisson(np.exp(0.8 * a + 0.5 * np.sin(2 * b)))
    return {"a": a, "b": b, "y": counts * random.gamma(4, 250, rows), "w": random.random(rows)}


def huber(y, predicted, sample_weight):
    size = np.abs(y - predicted)
    return np.average(np.where(size < 300, size**2 / 2, 300 * (size - 150)), weights=sample_weight)


@pytest.mark.parametrize(
    ("options", "name", "reference", "peer"),
    [
        ({"loss": "absolute"}, "mae", metrics.mean_absolute_error, {"loss": "absolute_error"}),
        ({"loss": "huber", "huber_delta": 300}, "huber", huber, {"loss": "absolute_error"}),
        (
            {"loss": "quantile", "quantile": 0.9},
            "quantile",
            lambda *a, **k: metrics.mean_pinball_loss(*a, alpha=0.9, **k),
            {"loss": "quantile", "quantile": 0.9},
        ),
        ({"loss": "poisson"}, "poisson", metrics.mean_poisson_deviance, {"loss": "poisson"}),
        (
            {"loss": "tweedie", "tweedie_power": 1.3},
            "tweedie",
            lambda *a, **k: metrics.mean_tweedie_deviance(*a, power=1.3, **k),
            {"loss": "poisson"},
        ),
    ],
)
def test_each_loss_is_measured_rightly_and_is_as_low_as_a_peers(options, name, reference, peer):
    table, test = amounts(12_000), amounts(12_000, seed=1)
    model = fit(table, ignore="w", num_trees=None, max_depth=4, **options)
    assert list(model.history) == [name]
    predicted, found = model.predict(test), model.evaluate(test, weights="w")
    assert found[name] == pytest.approx(reference(test["y"], predicted, sample_weight=test["w"]))
    assert found["rmse"] == pytest.approx(
        metrics.root_mean_squared_error(test["y"], predicted, sample_weight=test["w"])
    )
    other = HistGradientBoostingRegressor(**peer, max_depth=4, random_state=0)
    with threadpool_limits(1):
        other.fit(np.c_[table["a"], table["b"]], table["y"])
    theirs = other.predict(np.c_[test["a"], test["b"]])
    assert found[name] < 1.01 * reference(test["y"], theirs, sample_weight=test["w"])


@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.97])
def test_a_leaf_gets_the_weighted_quantile_of_its_rows(quantile):
    random = np.random.default_rng(0)
    x = random.integers(0, 2, 4001)
    table = {"x": x, "y": 1e3 * x + random.standard_cauchy(4001), "w": random.integers(1, 5, 4001)}
    model = fit(table, loss="quantile", quantile=quantile, weights="w", **ONE_WHOLE_STEP)
    expected = [
        np.quantile(table["y"][x == v], quantile, weights=table["w"][x == v], method="inverted_cdf")
        for v in (0, 1)
    ]
    np.testing.assert_allclose(model.predict({"x": [0, 1]}), expected, atol=3e-4)


def test_more_leaves_than_one_pass_serves_all_get_their_median():
    x = np.arange(30_000) % 900
    table = {"high": x // 30, "low": x % 30, "y": x * 7.0}
    options = ONE_WHOLE_STEP | {"num_trees": 12, "max_depth": 12}
    assert fit(table, loss="absolute", **options).evaluate(table)["mae"] < 1


@pytest.mark.parametrize("loss", ["absolute", "huber"])
def test_a_few_wild_labels_do_not_move_a_robust_loss(loss):
    table, test = (make_table(5000, seed, "regression") for seed in (0, 1))
    table["y"][::100] = 1e9
    assert fit(table, loss=loss, num_trees=150, learning_rate=0.1).evaluate(test)["rmse"] < 1.4


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_a_negative_amount_is_refused_with_its_row(loss):
    table = amounts(100)
    table["y"][41] = -2
    with pytest.raises(hr.DataError, match=r"row 42: label 'y' is -2, but must lie between 0"):
        fit(table, loss=loss)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "huber", "task": "classification"}, "for regression"),
        ({"loss": "huber", "group": "city"}, "the task is ranking"),
        ({"quantile": 0.9}, "only loss 'quantile' uses it"),
        ({"ndcg_truncation": 3}, "only ranking uses it"),
        ({"loss": "tweedie", "tweedie_power": 2}, "tweedie_power is 2"),
        ({"loss": "poisson", "metric": "quantile"}, "does not suit"),
        ({"class_weights": {2: 1}}, "names '2', but the classes of 'y' are '0', '1'"),
        ({"class_weights": {1: -1}}, "must be a number, 0 or more"),
        ({"class_weights": "balanced", "task": "regression"}, "the task for 'y' is regression"),
    ],
)
def test_options_that_do_not_go_together_are_refused(table, options, message):
    with pytest.raises(hr.OptionError, match=message):
        fit(table, **options)


@pytest.mark.parametrize(
    ("label", "class_weights"),
    [("binary", {True: 8, 0.0: 0.5}), ("multiclass", {"top": 8, "low": 0.5})],
)
def test_class_weights_are_row_weights(label, class_weights):
    table = make_table(3000, label=label)
    table["w"] = np.random.default_rng(0).integers(1, 3, 3000)
    both = table["w"] * [class_weights.get(y, 1) for y in table["y"].tolist()]
    by_class = fit(table, weights="w", class_weights=class_weights)
    assert fingerprint(by_class) == fingerprint(fit(table | {"w": both}, weights="w"))
    assert fingerprint(by_class) != fingerprint(fit(table, weights="w"))


def test_balanced_classes_start_from_equal_odds():
    table = {"x": np.zeros(900), "y": np.repeat(["a", "b", "c"], [800, 90, 10])}
    model = fit(table, class_weights="balanced", subsample=1)
    np.testing.assert_allclose(model.predict_proba({"x": [0]}), [[1 / 3] * 3], atol=0.01)

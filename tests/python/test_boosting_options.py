"""Monotone constraints, best-first growth, target statistics and init_model."""

import lightgbm
import numpy as np
import pytest

import headrace as hr
from tests.python.forest_tables import visits
from tests.python.support import fingerprint, fit, make_table, take

ALL_ROWS = {"subsample": 1, "colsample_bytree": 1, "validation_ratio": 0}


def scores_along(model, table, column):
    """Shaped [rows, steps]: each row's prediction as only that column rises."""
    steps = np.linspace(-4, 4, 120)
    rows = take(table, np.repeat(np.arange(150), len(steps))) | {column: np.tile(steps, 150)}
    found = model.predict_proba(rows)[:, 1] if model.classes else model.predict(rows)
    return found.reshape(150, -1)


@pytest.mark.parametrize(
    ("label", "options"),
    [
        ("binary", {}),
        ("regression", {"l1": 3, "max_leaves": 40}),
        ("regression", {"loss": "quantile", "quantile": 0.8}),
    ],
)
def test_predictions_keep_their_order(label, options):
    table, test = (make_table(4000, seed, label) for seed in (0, 1))
    options = options | {"num_trees": 60, "learning_rate": 0.2}
    free = fit(table, **options)
    model = fit(table, monotone={"a": 1, "b": -1, "noise": 0}, **options)
    for column, sign in (("a", 1), ("b", -1)):
        rises = sign * np.diff(scores_along(model, test, column))
        assert rises.min() >= 0 < rises.max()
        assert (sign * np.diff(scores_along(free, test, column))).min() < 0
    # The label does rise with a, so that constraint costs nothing.
    metric = next(iter(free.history))
    true_only = fit(table, monotone="a:1", **options)
    assert true_only.evaluate(test)[metric] < 1.02 * free.evaluate(test)[metric]


@pytest.mark.parametrize("direction", [1, -1])
def test_missing_values_are_free_of_the_constraint(direction):
    x = np.tile([np.nan, 1, 2, 3], 100)
    model = fit(
        {"x": x, "y": np.isnan(x) * 9.5}, monotone={"x": direction}, loss="squared", num_trees=150
    )
    np.testing.assert_allclose(model.predict({"x": [np.nan, 0, 99]}), [9.5, 0, 0], atol=0.05)


@pytest.mark.parametrize(
    ("label", "monotone", "message"),
    [
        ("binary", {"city": 1}, "'city', which holds categories"),
        ("binary", {"cuont": 1}, "Did you mean 'count'"),
        ("binary", {"a": 2}, "must be 1, -1 or 0"),
        ("multiclass", {"a": 1}, "more than two classes"),
    ],
)
def test_a_constraint_that_cannot_hold_is_refused(label, monotone, message):
    with pytest.raises(hr.OptionError, match=message):
        fit(make_table(300, label=label), monotone=monotone)


def test_best_first_trees_have_their_leaves_and_fit_as_lightgbms_do():
    random = np.random.default_rng(0)
    x = random.integers(0, 200, (20_000, 4))
    y = np.exp(x[:, 0] / 25) * np.sin(x[:, 1] / 30) + random.normal(size=len(x))
    table = {f"x{i}": x[:, i] for i in range(4)} | {"y": y}
    options = ALL_ROWS | {"num_trees": 1, "learning_rate": 1, "l2": 0, "min_examples": 20}
    model = fit(table, max_leaves=31, **options)
    assert model.describe()["num_leaves"] == 31
    parameters = {"objective": "l2", "learning_rate": 1, "verbosity": -1, "num_threads": 1}
    theirs = lightgbm.train(parameters, lightgbm.Dataset(x, y), 1).predict(x)
    rmse = model.evaluate(table)["rmse"]
    assert rmse == pytest.approx(np.sqrt(np.mean((theirs - y) ** 2)), rel=0.01)
    assert rmse < 0.9 * fit(table, max_depth=5, **options).evaluate(table)["rmse"]


@pytest.mark.parametrize("label", ["binary", "multiclass", "regression"])
def test_statistics_reach_the_values_that_have_no_bin(label):
    table, test = visits(40_000, label=label), visits(20_000, 1, label)
    options = {"num_trees": 40, "learning_rate": 0.2}
    model, plain = fit(table, **options), fit(table, target_statistics=0, **options)
    (metric,) = model.history
    assert model.evaluate(test)[metric] < 0.85 * plain.evaluate(test)[metric]
    described = {each["name"]: each for each in model.describe()["features"]}
    assert described["user"]["statistics"] == len(set(table["user"]))
    # The quick way for a few rows, which also meets a new value and none.
    rows = take(test, slice(3000))
    rows["user"] = np.array(["new", None, *rows["user"][2:]], object)
    predict = model.predict_proba if model.classes else model.predict
    np.testing.assert_array_equal(predict(take(rows, slice(50))), predict(rows)[:50])


def test_statistics_leak_no_label():
    random = np.random.default_rng(0)
    table = {"user": random.integers(0, 8000, 30_000).astype(str), "y": random.random(30_000) < 0.5}
    model = fit(table, num_trees=50, learning_rate=0.3, early_stopping_rounds=0)
    # With the labels in the means, trees would trust them, and be punished on the held-out rows.
    assert model.history["log_loss"][-1] < 0.715
    assert min(model.history["log_loss"]) > 0.69


@pytest.mark.parametrize("label", ["binary", "multiclass", "regression"])
def test_going_on_from_a_model_gives_that_of_a_longer_run(label, tmp_path):
    table = make_table(3000, label=label)
    fit(table, num_trees=7, validation_ratio=0).save(tmp_path / "first")
    second = fit(table, num_trees=5, validation_ratio=0, init_model=tmp_path / "first")
    whole = fit(table, num_trees=12, validation_ratio=0)
    assert second.describe()["num_trees"] == 12
    assert fingerprint(second) == fingerprint(whole)


def test_going_on_learns_new_values_and_keeps_the_loss_and_the_columns(tmp_path):
    first = {"x": np.arange(600) % 3, "code": np.arange(600) % 2, "id": np.arange(600)}
    first["y"] = 1 + first["x"] * 2.0
    options = {"num_trees": 40, "learning_rate": 0.5}
    fit(first, loss="poisson", categorical="code", ignore="id", **options).save(tmp_path / "m")
    second = first | {"x": first["x"] + 10, "code": first["code"] + 7}
    second["y"] = second["x"] * (second["code"] - 6.0)
    model = fit(second, init_model=tmp_path / "m", **options)
    np.testing.assert_allclose(model.predict(second), second["y"], rtol=0.02)
    described = model.describe()
    assert described["options"]["loss"] == "poisson"
    assert [(x["name"], x["role"]) for x in described["features"]] == [
        ("code", "categorical"),
        ("x", "numerical"),
    ]


def test_what_does_not_suit_the_first_model_is_refused(table, model_path):
    with pytest.raises(hr.OptionError, match="task is 'regression', but init_model has"):
        fit(table, init_model=model_path, loss="huber")
    with pytest.raises(hr.DataError, match="label 'y' is 2, but the classes are '0', '1'"):
        fit(table | {"y": table["y"] + 1}, init_model=model_path)
    with pytest.raises(hr.DataError, match="Column 'a' of the table holds another kind"):
        fit(table, init_model=model_path, categorical="a")


def test_a_checkpoint_is_tied_to_the_first_models_contents(table, model_path, tmp_path):
    def train(first):
        learner = hr.GradientBoostedTrees(label="y", num_trees=3, init_model=first)
        return learner.train(table, checkpoint=tmp_path / "c", quiet=True)

    hr.Model.load(model_path).save(tmp_path / "moved")
    assert fingerprint(train(model_path)) == fingerprint(train(tmp_path / "moved"))
    fit(table).save(tmp_path / "moved")
    with pytest.raises(hr.SnapshotError, match="init_model has changed"):
        train(tmp_path / "moved")


def test_the_losss_parameter_is_the_first_models(tmp_path):
    table = make_table(2000, label="regression")
    fit(table, loss="quantile", quantile=0.9).save(tmp_path / "m")
    model = fit(table, loss="quantile", init_model=tmp_path / "m", num_trees=100)
    assert np.mean(table["y"] <= model.predict(table)) == pytest.approx(0.9, abs=0.04)
    with pytest.raises(hr.OptionError, match=r"quantile is '0\.2', but init_model has '0\.9'"):
        fit(table, quantile=0.2, init_model=tmp_path / "m")

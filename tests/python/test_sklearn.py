"""The estimators keep scikit-learn's conventions, and train what the learners do."""

import inspect
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

import headrace as hr
from headrace._keywords import LEARNERS
from headrace.sklearn import (
    GradientBoostedTreesClassifier,
    GradientBoostedTreesRanker,
    GradientBoostedTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from tests.python.pages import blocks, write_clicks
from tests.python.support import fingerprint, make_table, run_script

ESTIMATORS = [
    GradientBoostedTreesClassifier,
    GradientBoostedTreesRanker,
    GradientBoostedTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
]
# scikit-learn's own forests and histogram boosting declare the same two.
EXPECTED_FAILURES = dict.fromkeys(
    [
        "check_sample_weight_equivalence_on_dense_data",
        "check_sample_weight_equivalence_on_sparse_data",
    ],
    "Sampling and min_examples count rows, so a weight of 2 is not a repeated row.",
)


def frame_and_labels(label="binary", rows=1500):
    frame = pd.DataFrame(make_table(rows, label=label))
    return frame, frame.pop("y")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_check_estimator_passes_with_the_defaults(kind):
    results = check_estimator(kind(), expected_failed_checks=EXPECTED_FAILURES)
    assert sum(result["status"] == "passed" for result in results) > 45
    check_dataframe_column_names_consistency(kind.__name__, kind(num_trees=3))


@pytest.mark.parametrize(
    ("kind", "learner", "label"),
    [
        (GradientBoostedTreesClassifier, hr.GradientBoostedTrees, "multiclass"),
        (GradientBoostedTreesRegressor, hr.GradientBoostedTrees, "regression"),
        (RandomForestClassifier, hr.RandomForest, "binary"),
        (RandomForestRegressor, hr.RandomForest, "regression"),
    ],
)
def test_a_frame_with_text_and_gaps_gives_the_learners_model(kind, learner, label):
    X, y = frame_and_labels(label)
    weights = np.arange(len(y)) % 3
    options = {"num_trees": 8, "max_depth": 4, "ignore": "noise"}
    estimator = kind(random_state=5, **options).fit(X, y, weights)
    own = learner(label="y", weights="weight", seed=5, **options)
    model = own.train(X.assign(y=y, weight=weights), quiet=True)
    assert fingerprint(estimator.model_) == fingerprint(model)
    assert list(estimator.feature_names_in_) == list(X)
    restored = pickle.loads(pickle.dumps(estimator))
    for rows in (X, pl.from_pandas(X), pa.table(X)):
        np.testing.assert_array_equal(restored.predict(rows), model.predict(X))
    other = clone(estimator).set_params(random_state=6).fit(X, y, weights)
    assert fingerprint(other.model_) != fingerprint(model)


def test_parameters_are_the_engines_options():
    parameters = GradientBoostedTreesRegressor().get_params()
    roles = {"label", "task", "weights", "group", "seed", "class_weights", "ndcg_truncation"}
    assert LEARNERS["gbt"].keys() - parameters.keys() == roles
    assert parameters["learning_rate"] == LEARNERS["gbt"]["learning_rate"]["default"]
    assert "learning_rate" not in inspect.signature(RandomForestClassifier).parameters
    with pytest.raises(hr.OptionError, match=r"no parameter n_estimators\. Did you mean num_trees"):
        RandomForestClassifier(n_estimators=5)
    with pytest.raises(hr.OptionError, match="Did you mean max_depth"):
        RandomForestClassifier().set_params(max_dept=5)
    with pytest.raises(hr.OptionError, match="max_depth"):
        RandomForestClassifier(max_depth=0).fit([[0], [1]], [0, 1])


def test_errors_are_both_headraces_and_scikit_learns():
    estimator = GradientBoostedTreesRegressor(num_trees=2)
    with pytest.raises(NotFittedError) as raised:
        estimator.predict([[1]])
    assert isinstance(raised.value, hr.Error)
    X, y = np.arange(60.0).reshape(30, 2), np.arange(30)
    with pytest.raises(hr.DataError, match=r"has 1 features, but .* is expecting 2"):
        estimator.fit(X, y).predict(X[:, :1])
    with pytest.raises(hr.OptionError, match=r"categorical holds 2, .* from 0 to 1"):
        estimator.set_params(categorical=[2]).fit(X, y)
    with pytest.raises(NotFittedError):
        estimator.predict(X)


def test_categories_of_numbers_are_categories_whatever_their_codes():
    shops = np.arange(600) % 20
    y = np.isin(shops, [1, 4, 9, 16])
    X = pd.DataFrame({"label": pd.Categorical(shops)})
    stumps = GradientBoostedTreesClassifier(num_trees=1, max_depth=1, learning_rate=1)
    assert stumps.fit(X, y).score(X, y) == 1
    recoded = pd.DataFrame({"label": pd.Categorical(shops, np.arange(20)[::-1])})
    assert stumps.score(recoded, y) == 1
    matrix = shops[:, None]
    assert stumps.fit(matrix, y).score(matrix, y) < 1
    assert stumps.set_params(categorical=0).fit(matrix, y).score(matrix, y) == 1


@pytest.mark.parametrize("classes", [["b", "", "é"], [7, -3, 2**40], [2.0, 1.0, 10.0]])
def test_classes_keep_their_values(classes):
    x = np.arange(300) % 3
    y = np.array(classes)[x]
    estimator = GradientBoostedTreesClassifier(num_trees=5).fit(x[:, None], y)
    assert estimator.classes_.tolist() == sorted(classes)
    np.testing.assert_array_equal(estimator.predict(x[:, None]), y)


def test_class_weight_multiplies_sample_weight():
    X, y = frame_and_labels()
    weights = 1 + np.arange(len(y)) % 2
    plain = GradientBoostedTreesClassifier(num_trees=5).fit(X, y, weights * np.where(y, 4, 1))
    weighted = GradientBoostedTreesClassifier(num_trees=5, class_weight={1: 4}).fit(X, y, weights)
    assert fingerprint(weighted.model_) == fingerprint(plain.model_)


def test_validation_rows_stop_training():
    X, y = frame_and_labels()
    estimator = GradientBoostedTreesClassifier(early_stopping_rounds=3)
    assert len(estimator.fit(X, y, X_val=X, y_val=1 - y).model_.history["log_loss"]) == 4


@pytest.mark.parametrize("kind", [GradientBoostedTreesRegressor, RandomForestRegressor])
def test_sparse_and_dense_input_agree_and_importances_follow_the_columns(kind):
    random = np.random.default_rng(0)
    X = random.normal(size=(800, 12)) * (random.random((800, 12)) < 0.3)
    y = 3 * X[:, 10] + X[:, 2]
    for rows in (X, scipy.sparse.csc_matrix(X)):
        estimator = kind(num_trees=60, colsample_bynode=1).fit(rows, y)
        assert estimator.score(rows, y) > 0.8
        sparse = scipy.sparse.csr_array(X)
        np.testing.assert_array_equal(estimator.predict(sparse), estimator.predict(X))
        assert np.argsort(-estimator.feature_importances_)[:2].tolist() == [10, 2]
        assert estimator.feature_importances_.sum() == pytest.approx(1)


def test_the_items_of_a_list_add_up_to_its_importance():
    tags = [["red"], ["blue", "a[1]"], [], ["a[1]"]] * 100
    X = pd.DataFrame({"noise": np.arange(400) % 3, "tags": tags})
    estimator = GradientBoostedTreesRegressor(num_trees=5, colsample_bytree=1, max_depth=2)
    assert estimator.fit(X, [0, 1, 2, 5] * 100).feature_importances_ == pytest.approx(
        [0, 1], abs=0.01
    )


def test_a_grid_search_over_a_pipeline_that_passes_text_through():
    X, y = frame_and_labels()
    scaled = make_column_transformer((StandardScaler(), ["a", "b"]), remainder="passthrough")
    pipeline = make_pipeline(scaled, GradientBoostedTreesClassifier(learning_rate=0.3))
    grid = {"gradientboostedtreesclassifier__num_trees": np.array([1, 30])}
    search = GridSearchCV(pipeline, grid, cv=2, scoring="roc_auc", error_score="raise").fit(X, y)
    assert search.best_index_ == 1
    assert search.best_score_ > 0.9


def test_the_ranker_learns_the_order_within_groups():
    random = np.random.default_rng(0)
    group, X = np.arange(1200) // 12, random.normal(size=(1200, 2))
    y = np.digitize(X[:, 0], [0, 1])
    ranker = GradientBoostedTreesRanker(num_trees=20).fit(X, y, group=group)
    assert ranker.score(X, y, group) > 0.97
    assert ranker.score(-X, y, group) < 0.5
    assert ranker.predict(X).shape == (1200,)
    with pytest.raises(hr.OptionError, match="score needs each row's group"):
        ranker.score(X, y)
    with pytest.raises(hr.OptionError, match="group_val"):
        ranker.fit(X, y, group=group, X_val=X, y_val=y)
    with pytest.warns(UserWarning, match="all rows are ranked as one"):
        ranker.fit(X, y)


def test_going_on_with_rows_that_lack_a_class_keeps_every_class(tmp_path):
    X, y = np.arange(900.0)[:, None], pd.Series(np.repeat(list("abc"), 300), name="kind")
    GradientBoostedTreesClassifier(num_trees=40).fit(X, y).model_.save(tmp_path / "m")
    second = GradientBoostedTreesClassifier(num_trees=2, init_model=tmp_path / "m")
    assert second.fit(X[300:], y[300:].to_numpy()).predict(X[::400]).tolist() == list("abc")


def test_monotone_takes_a_direction_for_each_column():
    X = np.random.default_rng(0).normal(size=(300, 2))
    fitted = GradientBoostedTreesRegressor(num_trees=2, monotone=[0, -1]).fit(X, X[:, 0])
    assert fitted.model_.describe()["options"]["monotone"] == ["x0:0", "x1:-1"]


def test_headrace_itself_does_not_import_scikit_learn():
    run_script("import sys, headrace; assert not {'sklearn', 'scipy'} & sys.modules.keys()")


def test_the_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_clicks(tmp_path)
    exec(blocks("scikit-learn.md", "python"), {})
    assert hr.Model.load("model").evaluate("test.csv")["auc"] > 0.8

"""LambdaMART, and NDCG as scikit-learn computes it."""

import lightgbm
import numpy as np
import pytest
from sklearn.metrics import ndcg_score

import headrace as hr
from tests.python.forest_tables import queries
from tests.python.support import fit, take


def reference_ndcg(table, scores, k=10):
    found, weights = [], []
    for query in np.unique(table["query"]):
        own = table["query"] == query
        gains = 2.0 ** table["y"][own] - 1
        if gains.any():
            found.append(ndcg_score([gains], [scores[own]], k=k) if len(gains) > 1 else 1)
            weights.append(table["w"][own].max() if "w" in table else 1)
    return np.average(found, weights=weights)


@pytest.mark.parametrize(("trees", "k"), [(1, 3), (20, 10)])
def test_ndcg_is_scikit_learns_with_ties_weights_and_scattered_groups(trees, k):
    model = fit(queries(3000), group="query", num_trees=trees, max_depth=2, ndcg_truncation=k)
    assert (model.task, model.classes) == ("ranking", [])
    assert "query" not in model.features
    test = queries(2000, seed=1)
    test["w"] = test["query"] % 3 + 1
    expected = reference_ndcg(test, model.predict(test), k)
    assert model.evaluate(test, weights="w") == {"rows": 2000, "ndcg": pytest.approx(expected)}


def test_validation_measures_what_evaluate_does():
    test = queries(2000, seed=1)
    model = fit(queries(3000), test, group="query", early_stopping_rounds=0)
    assert model.history["ndcg"][-1] == model.evaluate(test)["ndcg"]


def test_it_ranks_as_well_as_lightgbm_and_better_than_regression():
    table, test = queries(20_000), queries(8000, seed=1)
    options = {"num_trees": 60, "learning_rate": 0.1, "max_depth": 4, "validation_ratio": 0}
    ours = fit(table, group="query", **options)
    table = take(table, np.argsort(table["query"]))
    theirs = lightgbm.train(
        {"objective": "lambdarank", "max_depth": 4, "verbosity": -1, "num_threads": 1},
        lightgbm.Dataset(
            np.column_stack([table[name] for name in ours.features]),
            table["y"],
            group=np.unique_counts(table["query"]).counts,
        ),
        60,
    ).predict(np.column_stack([test[name] for name in ours.features]))
    regression = fit(table, task="regression", ignore="query", **options).predict(test)
    found = ours.evaluate(test)["ndcg"]
    assert found > reference_ndcg(test, theirs) - 0.005
    assert found > reference_ndcg(test, regression) + 0.01


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        (100, ["on 10% of the rows, in whole groups", "00 of 10,000 rows"]),
        (99, ["Validation: none"]),
    ],
)
def test_whole_groups_are_held_out_unless_they_are_few(capfd, groups, expected):
    table = queries(10_000) | {"query": np.arange(10_000) % groups}
    hr.GradientBoostedTrees(label="y", group="query", num_trees=2).train(table)
    said = capfd.readouterr().err
    assert [words for words in expected if words not in said] == []


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("query", np.nan, "row 8: group 'query' is missing"),
        ("y", -1, "row 8: label 'y' is -1, but must lie between 0 and 100 for ranking"),
    ],
)
def test_a_bad_row_is_named(column, value, message):
    table = queries(500)
    model = fit(table, group="query")
    table[column] = np.where(np.arange(500) == 7, value, table[column])
    with pytest.raises(hr.DataError, match=message):
        fit(table, group="query")
    with pytest.raises(hr.DataError, match=message):
        model.evaluate(table)


def test_the_largest_group_trains_and_a_larger_one_is_refused():
    table = queries(32_769) | {"query": np.zeros(32_769, int)}
    options = {"group": "query", "num_trees": 5, "validation_ratio": 0}
    model = fit(take(table, slice(1, None)), **options)
    assert model.evaluate(take(table, slice(1, None)))["ndcg"] > 0.6
    for call in (lambda: fit(table, **options), lambda: model.evaluate(table)):
        with pytest.raises(hr.DataError, match="More than 32,768 rows have the value of group"):
            call()


@pytest.mark.parametrize("learner", [hr.GradientBoostedTrees, hr.RandomForest, hr.WideAndDeep])
def test_ranking_without_a_group_is_refused(learner):
    with pytest.raises(hr.OptionError, match="learner 'gbt'"):
        learner(label="y", task="ranking")

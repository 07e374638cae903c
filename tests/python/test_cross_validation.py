"""Each fold is scored by a model of the others, which has seen none of its labels."""

import math

import numpy as np
import pytest

import headrace as hr
from tests.python.forest_tables import baskets, queries, visits
from tests.python.support import make_table, take

Boosted, Forest = hr.GradientBoostedTrees, hr.RandomForest


def cross_validate(data, learner=Boosted, folds=3, **options):
    return learner(**{"label": "y", "num_trees": 20, **options}).cross_validate(
        data, folds, quiet=True
    )


def folds_of(rows, folds=3):
    """The fold of each row of a large table, for the seed 0."""

    def mix(x):
        x = (x ^ x >> 30) * np.uint64(0xBF58476D1CE4E5B9)
        x = (x ^ x >> 27) * np.uint64(0x94D049BB133111EB)
        return x ^ x >> 31

    def combine(a, b):
        return mix(mix(a) + b + np.uint64(0x9E3779B97F4A7C15))

    key = combine(combine(np.zeros(1, np.uint64), 2), 1)
    return combine(key, np.arange(rows, dtype=np.uint64)) % folds


@pytest.mark.parametrize(
    ("learner", "label", "options"),
    [
        (Boosted, "binary", {"validation_ratio": 0, "subsample": 1, "weights": "count"}),
        (Boosted, "multiclass", {"validation_ratio": 0, "subsample": 1}),
        (Forest, "regression", {"without_replacement": True, "max_depth": 6}),
    ],
)
def test_a_fold_scores_as_after_train_and_evaluate(learner, label, options):
    table = make_table(4500, label=label)
    # With few values, a part of the table has the bins of the whole.
    table |= {name: table[name].round(1) for name in ("a", "b", "noise")}
    scores = cross_validate(table, learner, **options)
    for fold, found in enumerate(scores["folds"]):
        is_in = folds_of(4500) == fold
        model = learner(label="y", num_trees=20, **options).train(take(table, ~is_in), quiet=True)
        expected = model.evaluate(take(table, is_in), weights=options.get("weights"))
        assert found["rows"] == is_in.sum()
        assert found == pytest.approx(expected, rel=0.01)
    for name, mean in scores["mean"].items():
        assert mean == pytest.approx(np.mean([fold[name] for fold in scores["folds"]]))


@pytest.mark.parametrize(
    ("learner", "options"),
    [
        (Boosted, {"num_trees": 200, "learning_rate": 0.5, "early_stopping_rounds": 3}),
        (Boosted, {"class_weights": "balanced"}),
        (Boosted, {"sampling": "minimal_variance"}),
        (Forest, {"class_weights": "balanced"}),
    ],
)
def test_no_label_of_a_fold_reaches_its_model(learner, options):
    """If the model stays the same, flipping the fold's labels mirrors its scores exactly."""
    table = visits(6000)
    table["y"] &= table["x"] > 0
    flipped = table | {"y": table["y"] ^ (folds_of(6000) == 1)}
    before, after = (cross_validate(rows, learner, **options)["folds"] for rows in (table, flipped))
    assert before[1]["auc"] > 0.8
    assert after[1]["auc"] == pytest.approx(1 - before[1]["auc"], abs=1e-12)
    assert after[1]["accuracy"] == pytest.approx(1 - before[1]["accuracy"], abs=1e-12)
    assert after[0]["log_loss"] != before[0]["log_loss"]


def test_statistics_of_categories_and_sparse_items_serve_the_fold():
    table = visits(9000)
    with_them, without = (cross_validate(table, target_statistics=n) for n in (16384, 0))
    assert with_them["mean"]["auc"] > without["mean"]["auc"] + 0.05
    assert cross_validate(baskets(3000), learning_rate=0.3)["mean"]["auc"] > 0.85


@pytest.mark.parametrize("learner", [Boosted, Forest])
def test_whole_groups_share_a_fold_and_few_are_dealt_evenly(learner):
    sizes = [200, 300, 400, 500, 600]
    site = np.random.default_rng(0).permutation(np.repeat(np.arange(5), sizes))
    scores = cross_validate(make_table(2000) | {"site": site}, learner, 5, validation_group="site")
    assert sorted(fold["rows"] for fold in scores["folds"]) == sizes
    assert scores["mean"]["auc"] > 0.8
    assert [fold["rows"] for fold in cross_validate(make_table(12), learner)["folds"]] == [4] * 3


def test_ranking_scores_whole_queries():
    table = queries(6000)
    scores = cross_validate(table, group="query")
    model = Boosted(label="y", group="query", num_trees=20).train(table, quiet=True)
    expected = model.evaluate(queries(6000, seed=1))["ndcg"]
    assert scores["mean"]["ndcg"] == pytest.approx(expected, abs=0.02)
    assert sum(fold["rows"] for fold in scores["folds"]) == 6000
    few = queries(75)
    folds = cross_validate(few, folds=5, group="query")["folds"]
    assert sorted(fold["rows"] for fold in folds) == sorted(np.bincount(few["query"]))


def test_a_metric_that_a_fold_leaves_undefined_is_nan_and_cannot_judge_trials():
    table = {"x": np.arange(30.0), "y": np.arange(30) == 7}
    scores = cross_validate(table)
    assert math.isnan(scores["mean"]["auc"])
    assert scores["mean"]["accuracy"] == pytest.approx(29 / 30)
    with pytest.raises(hr.DataError, match=r"leave auc undefined.*Lower folds"):
        Boosted(label="y", metric="auc", num_trees=2).tune(table, quiet=True)


def test_a_checkpoint_keeps_the_folds(table, tmp_path, capsys):
    learner = Boosted(label="y", num_trees=5)
    first = learner.cross_validate(table, checkpoint=tmp_path)
    assert capsys.readouterr().err.count("Fold ") == 5
    assert learner.cross_validate(table, checkpoint=tmp_path) == first
    assert "Fold " not in capsys.readouterr().err
    with pytest.raises(hr.SnapshotError, match="folds was 5 and is now 6"):
        learner.cross_validate(table, 6, checkpoint=tmp_path)


def test_folds_that_cannot_be_made_are_refused(table):
    with pytest.raises(hr.OptionError, match="folds is 1, but must be at least 2"):
        cross_validate(table, folds=1)
    with pytest.raises(hr.OptionError, match="learned from later rows"):
        cross_validate(table, validation_time="a")
    with pytest.raises(hr.DataError, match=r"only 2 values of 'flag'\. Lower folds"):
        cross_validate(table, validation_group="flag")
    with pytest.raises(hr.OptionError, match="cannot be judged by folds"):
        hr.WideAndDeep(label="y").cross_validate(table)

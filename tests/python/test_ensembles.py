"""An ensemble gives the mean of its members, and is a model like any other."""

import pickle
import shutil
import subprocess

import numpy as np
import pytest

import headrace as hr
from headrace import ops
from tests.python.jobs import ENVIRONMENT
from tests.python.networks import fit_network, make_events
from tests.python.pages import blocks, write_clicks
from tests.python.support import (
    MIB,
    error_of,
    fingerprint,
    fit,
    inspect,
    make_table,
    needed_memory,
    run,
    run_script,
    take,
    write,
)
from tests.python.test_memory import peak

TEST = make_table(500, seed=9)


def parts(label):
    learners = [hr.GradientBoostedTrees, hr.RandomForest, hr.GradientBoostedTrees]
    return [
        learner(label="y", num_trees=8).train(make_table(600, seed, label), quiet=True)
        for seed, learner in enumerate(learners)
    ]


def answers(model, data, **resources):
    return (model.predict_proba if model.classes else model.predict)(data, **resources)


def assert_is_mean(model, members, data, weights=None):
    found = answers(model, data)
    expected = np.average([answers(each, data) for each in members], 0, weights)
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6)
    # A stated budget leads past the short way for a few rows.
    assert (answers(model, data, memory="256MiB") == found).all()


@pytest.mark.parametrize("label", ["binary", "multiclass", "regression"])
def test_an_ensemble_is_the_weighted_mean_wherever_it_is_kept(label, tmp_path):
    members, test = parts(label), make_table(500, 9, label)
    members[0].save(tmp_path / "first")
    model = hr.ensemble([tmp_path / "first", *members[1:]], np.array([1, 2, 5]))
    model.save(tmp_path / "first")
    for copy in (model, hr.Model.load(tmp_path / "first"), pickle.loads(pickle.dumps(model))):
        assert_is_mean(copy, members, test, [1, 2, 5])
        assert fingerprint(copy) == fingerprint(model)
    assert fingerprint(hr.ensemble(members)) != fingerprint(model)
    metrics, predicted = model.evaluate(test), model.predict(test)
    if model.classes:
        assert metrics["accuracy"] == pytest.approx(np.mean(predicted == test["y"]))
    else:
        assert metrics["mae"] == pytest.approx(np.abs(predicted - test["y"]).mean())


def test_members_may_differ_in_their_features_and_in_how_they_read_them():
    table = make_table(800)
    members = [
        fit(table, features=["count", "a"]),
        fit(table, features=["city", "count"], categorical=["count"]),
    ]
    model = hr.ensemble(members)
    assert model.features == ["a", "city", "count"]
    assert_is_mean(model, members, TEST)
    assert_is_mean(model, members, {name: TEST[name].tolist() for name in model.features})
    with pytest.raises(hr.DataError, match="no feature column 'city'"):
        model.predict({"a": [1], "count": [1]})


def test_large_labels_keep_their_digits():
    tables = [make_table(600, seed, "regression") for seed in range(2)]
    members = [fit(x | {"y": x["y"] + 1e9 + 100 * i}) for i, x in enumerate(tables)]
    expected = np.mean([each.predict(TEST) for each in members], 0)
    assert np.abs(hr.ensemble(members).predict(TEST) - expected).max() < 1e-5


def test_a_loss_is_kept_only_if_all_members_have_it():
    table = make_table(600) | {"y": np.arange(600) % 30}
    a, b, usual = (
        fit(table, seed=i, subsample=0.5, **x)
        for i, x in enumerate([{"loss": "poisson"}] * 2 + [{}])
    )
    for members, like in (([a, b], a), ([a, usual], usual)):
        model = hr.ensemble(members)
        assert_is_mean(model, members, TEST)
        assert model.evaluate(table).keys() == like.evaluate(table).keys()
    assert a.evaluate(table).keys() != usual.evaluate(table).keys()
    rankers = [fit(table, task="ranking", group=name) for name in ("city", "count")]
    assert hr.ensemble(rankers[:1] * 2).evaluate(table) == rankers[0].evaluate(table)
    with pytest.raises(hr.OptionError, match="Model 2 ranks within 'count', but"):
        hr.ensemble(rankers)


@pytest.mark.parametrize("classes", [["a", "b", "c"], [2, 10, 11], [-1, 0.5, 3]])
def test_a_part_may_lack_a_class(classes):
    table = make_table(900, label="multiclass")
    codes = np.unique(table["y"], return_inverse=True)[1]
    table["y"] = np.array(classes)[codes]
    lacking = [fit(take(table, codes != k), task="classification") for k in (1, 0)]
    model = hr.ensemble(lacking)
    assert model.classes == classes
    first, second = (np.insert(x.predict_proba(TEST), 1 - k, 0, 1) for k, x in enumerate(lacking))
    for resources in ({}, {"memory": "256MiB"}):
        found = model.predict_proba(TEST, **resources)
        np.testing.assert_allclose(found, (first + second) / 2, atol=1e-6)


def test_an_ensemble_of_ensembles_has_their_members():
    a, b, c = parts("binary")
    model = hr.ensemble([hr.ensemble([a, b], [1, 3]), c, a], [1, 1, 0])
    assert [each["weight"] for each in model.describe()["members"]] == [0.125, 0.375, 0.5]
    assert fingerprint(model) == fingerprint(hr.ensemble([a, b, c], [1, 3, 4]))


def test_networks_are_members_with_their_tables(tmp_path, redis_uri):
    events = [make_events(400, seed) for seed in range(3)]
    members = [fit(events[0]), *(fit_network(each, epochs=2) for each in events[:2])]
    hr.ensemble(members).save(tmp_path / "model")
    model = hr.Model.load(tmp_path / "model", memory="200MiB")
    assert_is_mean(model, members, events[2])
    assert len(model.tables["m3_embeddings"]) == len(members[2].tables["embeddings"])
    assert model.table_keys("site", ["x"]) == members[1].table_keys("site", ["x"])
    model.publish_tables(redis_uri)
    assert_is_mean(hr.Model.load(tmp_path / "model", tables=redis_uri), members, events[2])
    with pytest.raises(hr.ResourceError, match="each of the ensemble's 2 networks"):
        hr.Model.load(tmp_path / "model", memory="4MiB")


def test_members_share_one_workflow(tmp_path):
    tables = [make_table(600, seed) for seed in range(2)]
    graph = (["a"] >> ops.Normalize()) + ["city", "y"]
    own = [hr.Workflow(graph).fit(table, quiet=True) for table in tables]
    members = [fit(own[0].transform(table)).with_workflow(own[0]) for table in tables]
    hr.ensemble(members).save(tmp_path / "model")
    assert_is_mean(hr.Model.load(tmp_path / "model"), members, TEST)
    with pytest.raises(hr.OptionError, match=r"Model 2 has workflow \w+, but model 1 has workflow"):
        hr.ensemble([members[0], members[1].with_workflow(own[1])])
    with pytest.raises(hr.OptionError, match="Model 2 has no workflow, but model 1 has workflow"):
        hr.ensemble([members[0], fit(tables[1])])


def test_what_cannot_be_averaged_is_refused_by_name(model):
    others = {
        "Model 2 has label 'flag', but model 1 has label 'y'": fit(TEST, label="flag"),
        "Model 2 is for regression, but model 1 is for class": fit(TEST, task="regression"),
        "Model 2 has classes of type text": fit(make_table(200, label="multiclass")),
    }
    for words, other in others.items():
        with pytest.raises(hr.OptionError, match=words):
            hr.ensemble([model, other])
    for weights in ([], [1], [1, -1], [0, 0], [1, np.nan], [1, np.inf], ["1", "2"], 2):
        with pytest.raises(hr.OptionError, match="weight"):
            hr.ensemble([model, model], weights)
    for models in ([], "model", model):
        with pytest.raises(hr.OptionError, match="models"):
            hr.ensemble(models)


def test_the_command_makes_a_model_that_stands_alone(tmp_path):
    members = parts("multiclass")
    folders = [tmp_path / f"parts/{i}" for i in range(3)]
    for member, folder in zip(members, folders, strict=True):
        member.save(folder)
    output = tmp_path / "model"
    refused = run("ensemble", *folders, weights="1,2,x", output=output, status=2)
    assert "weights holds 'x'" in error_of(refused)
    run("ensemble", *folders, weights="1,2,0.5", output=output)
    shutil.rmtree(tmp_path / "parts")
    model = hr.ensemble(members, [1, 2, 0.5])
    assert inspect(output) == model.describe()


def test_sums_that_do_not_fit_the_budget_go_to_scratch(tmp_path):
    table = {"x": np.arange(1200.0), "y": np.arange(1200) // 20}
    members = [
        fit(take(table, rows), task="classification", num_trees=1)
        for rows in (slice(900), slice(300, None))
    ]
    model = hr.ensemble(members)
    model.save(tmp_path / "model")
    # One piece, with 110 MiB of sums.
    data = write(take(table, np.arange(240_000) % 1200), tmp_path / "rows.parquet")
    words = ("evaluate", tmp_path / "model", data)
    least = needed_memory(error_of(run(*words, memory="8MiB", threads=2, status=1)))
    assert peak(*words, memory=f"{least}MiB") <= least * MIB
    expected = model.evaluate(table) | {"rows": 240_000}
    assert model.evaluate(data, memory="80MiB", threads=2) == pytest.approx(expected)


def test_the_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_clicks(tmp_path)
    run_script(blocks("ensembles.md", "python"))
    subprocess.run(["sh", "-ec", blocks("ensembles.md", "sh")], env=ENVIRONMENT, check=True)
    assert hr.Model.load("both").evaluate("test.csv")["auc"] > 0.8

"""Keywords, errors and the model object."""

import pickle

import numpy as np
import pandas as pd
import pytest

import headrace as hr
from tests.python.support import fingerprint, fit, needed_memory


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_tree": 5}, "no option 'num_tree'. Did you mean 'num_trees'"),
        ({"max_depth": 0}, "max_depth is 0, but must be at least 1"),
        ({"max_depth": 2.5}, "whole number"),
        ({"max_depth": True}, "whole number"),
        ({"max_depth": "3"}, "whole number"),
        ({"seed": 2**70}, "seed is"),
        ({"l2": float("nan")}, "finite"),
        ({"l2": 10**400}, "finite"),
        ({"l2": object()}, "l2 is of type object"),
        ({"features": 1.5}, "list of names"),
        ({"task": "clustering"}, "'classification', 'regression'"),
        ({"threads": 2}, r"threads is a resource.*train\(\)"),
        ({"label": None}, "label"),
    ],
)
def test_a_bad_option_is_refused_at_once(options, message):
    with pytest.raises(hr.OptionError, match=message):
        hr.GradientBoostedTrees(**{"label": "y"} | options)


@pytest.mark.parametrize(
    ("resources", "message"),
    [
        ({"thread": 2}, "Did you mean 'threads'"),
        ({"memory": "plenty"}, "memory is 'plenty'"),
        ({"memory": -1}, "memory is"),
        ({"checkpoint": "a\0b"}, "NUL"),
        ({"checkpoint": True}, "checkpoint is true"),
        ({"num_trees": 3}, r"num_trees is an option.*GradientBoostedTrees\(\)"),
    ],
)
def test_a_bad_resource_is_refused(table, resources, message):
    with pytest.raises(hr.OptionError, match=message):
        hr.GradientBoostedTrees(label="y").train(table, **resources)


@pytest.mark.parametrize("name", ["weight", "thread"])
def test_evaluate_suggests_options_and_resources(table, model, name):
    with pytest.raises(hr.OptionError, match=f"Did you mean '{name}s'"):
        model.evaluate(table, **{name: "a"})


def test_keywords_take_pythons_spellings(table, tmp_path):
    learner = hr.GradientBoostedTrees(
        label=np.str_("y"),
        num_trees=np.int32(20),
        learning_rate=np.float32(0.25),
        features=pd.Index(["a", "city", "count"]),
        ignore="city",
        categorical={"count"},
        weights=None,
    )
    model = learner.train(table, memory=1 << 30, cache=tmp_path / "cache", quiet=np.True_)
    plain = {"features": ["a", "city", "count"], "ignore": ["city"], "categorical": ["count"]}
    assert fingerprint(model) == fingerprint(fit(table, learning_rate=0.25, **plain))
    assert model.features == ["a", "count"]
    assert list(tmp_path.iterdir()) == [tmp_path / "cache"]


def test_python_writes_nothing_unless_given_a_folder(table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit(table)
    assert not list(tmp_path.iterdir())


def test_a_learner_can_be_sent_to_another_process(table):
    learner = pickle.loads(pickle.dumps(hr.GradientBoostedTrees(label="y", num_trees=20)))
    assert isinstance(learner, hr.Learner)
    assert repr(learner) == "GradientBoostedTrees(label='y', num_trees=20)"
    assert fingerprint(learner.train(table, quiet=True)) == fingerprint(fit(table))


def test_errors_are_headraces_and_pythons(table, tmp_path):
    with pytest.raises(hr.IoError, match=r"absent\.csv") as caught:
        hr.Dataset(tmp_path / "absent.csv")
    assert isinstance(caught.value, OSError)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    with pytest.raises(hr.SnapshotError):
        hr.Model.load(tmp_path)
    learner = hr.GradientBoostedTrees(label="y", num_trees=1)
    with pytest.raises(hr.ResourceError) as caught:
        learner.train(table, memory=2_000_000)
    learner.train(table, memory=f"{needed_memory(str(caught.value))}MiB")
    assert issubclass(hr.OptionError, ValueError)
    assert all(issubclass(getattr(hr, name), hr.Error) for name in hr.__all__ if "Error" in name)


@pytest.mark.parametrize("path", ["", "a\0b", 3])
def test_what_is_no_path_is_refused(model, path):
    with pytest.raises(hr.OptionError, match="path"):
        model.save(path)


def test_a_loaded_model_is_the_saved_one(table, model, tmp_path):
    path = tmp_path / "not utf-8 \udcff"
    fit(table, num_trees=1).save(path)
    model.save(path)
    loaded = hr.Model.load(path)
    assert (loaded.describe(), loaded.history) == (model.describe(), model.history)
    assert (loaded.task, loaded.label, loaded.classes) == ("classification", "y", [0, 1])
    assert loaded.features == ["a", "b", "city", "count", "flag", "noise"]
    assert repr(loaded) == "<Model: classification of 'y' from 6 features>"
    np.testing.assert_array_equal(loaded.predict_proba(table), model.predict_proba(table))


def test_predict_to_file_writes_what_predict_returns(table, model, tmp_path):
    model.predict_to_file(table, tmp_path / "out.parquet", keep="city")
    found = pd.read_parquet(tmp_path / "out.parquet")
    assert list(found) == ["city", "prediction", "probability_0", "probability_1"]
    np.testing.assert_array_equal(found["prediction"], model.predict(table))


def test_a_row_gets_the_same_prediction_alone(table, model):
    together = model.predict_proba(table)
    for row in (0, 1, 3999):
        alone = model.predict_proba({name: [values[row]] for name, values in table.items()})
        np.testing.assert_array_equal(alone[0], together[row])


def test_regression_has_no_probabilities(table):
    with pytest.raises(hr.OptionError, match=r"predict\(\)"):
        fit(table, label="a").predict_proba(table)


def test_the_public_names_are_those_listed():
    names = {name for name in vars(hr) if not name.startswith("_")}
    assert names - {"keras", "sklearn", "torch"} == set(
        hr.__all__
    )  # Those are there once imported.

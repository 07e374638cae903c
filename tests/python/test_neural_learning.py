"""What a Wide&Deep model learns, alone and from one day to the next, and what it refuses."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

import headrace as hr
from tests.python.networks import fit_network, make_events
from tests.python.support import error_of, fingerprint, fit, inspect, make_table, run, train

PUBLIC = Path(os.environ.get("HEADRACE_TEST_DATA", ""))
needs_data = pytest.mark.skipif(
    "HEADRACE_TEST_DATA" not in os.environ, reason="HEADRACE_TEST_DATA is unset"
)


def roles(model):
    return {each["name"]: each["role"] for each in model.describe()["features"]}


@needs_data
def test_defaults_on_adult():
    model = hr.WideAndDeep(label="income").train(
        PUBLIC / "tabular/adult/adult_train.csv", quiet=True
    )
    assert model.evaluate(PUBLIC / "tabular/adult/adult_test.csv")["accuracy"] >= 0.85


@needs_data
def test_defaults_beat_the_biases_of_users_and_films_on_movietweetings():
    names = ["user_id", "movie_id", "rating", "timestamp"]
    path = PUBLIC / "movietweetings-100k/ratings.dat"
    ratings = pd.read_csv(path, sep="::", engine="python", names=names)
    known, test = ratings[ratings.index % 5 != 4], ratings[4::5]
    model = hr.WideAndDeep(label="rating", task="regression").train(known, quiet=True)
    assert model.evaluate(test)["rmse"] < 1.5541
    assert roc_auc_score(test["rating"] >= 8, model.predict(test)) > 0.8016


@pytest.mark.parametrize(
    ("label", "metric"),
    [("binary", "log_loss"), ("multiclass", "log_loss"), ("regression", "rmse")],
)
@pytest.mark.parametrize("rows", [400, 5000])
def test_defaults_come_near_the_trees(label, metric, rows):
    table, test = make_table(rows, label=label), make_table(3000, 1, label)
    network = hr.WideAndDeep(label="y").train(table, quiet=True)
    trees = fit(table, num_trees=None)
    assert network.evaluate(test)[metric] < 1.3 * trees.evaluate(test)[metric]


def test_columns_get_their_roles(capfd):
    data = make_events(2000).append_column("vector", pa.array([[0.5]] * 2000))
    model = fit_network(data, epochs=1)
    assert "'vector' is left out" in capfd.readouterr().err
    assert {name for name, role in roles(model).items() if role != "numerical"} == {
        "city",
        "site",
        "tags",
        "user_id",
    }
    chosen = roles(
        fit_network(data, epochs=1, numerical="user_id", categorical=["count", "vector"])
    )
    assert [chosen[name] for name in ("user_id", "count", "vector")] == [
        "numerical",
        "categorical",
        "list",
    ]


def test_doubtful_columns(capfd):
    random = np.random.default_rng(0)
    data = {"income": random.permutation(10**5)[:300], "empty": pa.nulls(300)}
    data |= {"shop_id": [*random.integers(50, size=299), np.nan], "y": data["income"] > 50_000}
    data["town"] = ["Oslo", "oslo", "Rome"] * 100
    model = hr.WideAndDeep(label="y").train(data, quiet=True)
    assert roles(model) == {"income": "numerical", "shop_id": "categorical", "town": "categorical"}
    said = capfd.readouterr().err
    assert "'income' is used as a number" in said
    assert "'empty' is left out" in said
    assert "'oslo'" in said


def test_a_day_of_one_label_does_not_spoil_the_next(tmp_path):
    fit_network(day(0) | {"y": np.zeros(600)}, task="regression").save(tmp_path / "model")
    model = fit_network(day(0), init_model=tmp_path / "model", epochs=30)
    assert model.evaluate(day(0))["rmse"] < 0.2


def test_a_cross_learns_what_neither_column_can_alone():
    random = np.random.default_rng(0)
    a, b = random.integers(20, size=(2, 8000))
    data = {"a:x": a.astype(str), "b": b.astype(str), "y": random.random((20, 20))[a, b] < 0.5}
    aucs = [
        fit_network(data, hidden_units=[], epochs=5, crosses=crosses).evaluate(data)["auc"]
        for crosses in ([], [("a:x", "b")])
    ]
    assert aucs[0] < 0.75 < 0.97 < aucs[1]


def test_extreme_numbers_stay_finite():
    table = make_table(2000)
    table["a"][:6] = [np.inf, -np.inf, 1e308, -1e308, 5e-324, np.nan]
    table |= {
        "same": np.ones(2000),
        "none": np.full(2000, np.nan),
        "rare": np.eye(1, 2000)[0] * 1e9,
    }
    model = fit_network(table)
    assert np.isfinite(model.predict_proba(table)).all()
    assert model.evaluate(table)["auc"] > 0.9


@pytest.mark.parametrize("given", [False, True])
def test_early_stopping_keeps_the_best_epoch_with_its_tables(given):
    data = make_events(2000).append_column("row_id", pa.array(range(2000)))
    held_out = make_events(500, 1).append_column("row_id", pa.array(range(500))) if given else None
    options = {"embedding_learning_rate": 0.3, "learning_rate": 0.01}
    model = fit_network(data, held_out, **options)
    losses = model.history["log_loss"]
    best = int(np.argmin(losses)) + 1
    assert len(losses) == best + 3
    shorter = fit_network(data, held_out, epochs=best, **options)
    assert (shorter.predict_proba(data) == model.predict_proba(data)).all()
    if given:
        assert model.evaluate(held_out)["log_loss"] == pytest.approx(min(losses), rel=1e-9)


def test_held_out_groups_get_no_rows():
    data = make_events(3000)
    model = fit_network(data, epochs=1, validation_group="user_id", features=["a", "user_id"])
    assert 240 < len(model.tables["embeddings"]) < 290


def day(first_id, rows=600):
    ids = first_id + np.arange(rows) % 100
    return {"user_id": ids, "x": np.arange(rows) / rows, "y": ids % 2}


def known(model, ids):
    return int(model.tables["embeddings"].contains(model.table_keys("user_id", ids)).sum())


def test_daily_training_admits_new_ids_and_expires_old_ones(tmp_path):
    folder, options = tmp_path / "model", {"epochs": 20, "max_age": 2}
    fit_network(day(0), **options).save(folder)
    kept = []
    for first_id in (100, 150, 300):
        model = hr.WideAndDeep(label="y", init_model=folder, **options).train(
            day(first_id), quiet=True
        )
        model.save(folder)
        kept.append([known(model, range(start, start + 50)) for start in range(0, 400, 50)])
        assert model.evaluate(day(first_id))["auc"] > 0.99
        if first_id == 100:
            assert model.evaluate(day(0))["auc"] > 0.99
    assert np.array(kept).tolist() == [
        [50, 50, 50, 50, 0, 0, 0, 0],
        [0, 0, 50, 50, 50, 0, 0, 0],
        [0, 0, 0, 50, 50, 0, 50, 50],
    ]
    assert inspect(folder)["num_trainings"] == 4


def test_counts_toward_admission_last_from_day_to_day(tmp_path):
    options = {"epochs": 1, "min_count": 10, "categorical": "user_id"}
    first = fit_network(day(0), **options)
    first.save(tmp_path / "model")
    second = fit_network(day(50), init_model=tmp_path / "model", **options)
    assert (known(first, range(150)), known(second, range(50, 100))) == (0, 50)
    assert len(second.tables["embeddings"]) == 50


def test_the_workflow_of_init_model_goes_along(tmp_path):
    def workflow():
        return hr.Workflow((["user_id"] >> hr.ops.Categorify()) + ["x", "y"])

    first = hr.WideAndDeep(label="y", epochs=20).train(day(0), workflow=workflow(), quiet=True)
    first.save(tmp_path / "model")
    learner = hr.WideAndDeep(label="y", init_model=tmp_path / "model", epochs=1)
    for given in (None, first.workflow):
        second = learner.train(day(51), workflow=given, quiet=True)
        assert second.describe()["workflow"] == first.describe()["workflow"]
        assert second.evaluate(day(0))["auc"] > 0.99
    with pytest.raises(hr.OptionError, match="not the one in init_model"):
        learner.train(day(51), workflow=workflow())


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({"embedding_dim": 6}, {}, "embedding_dim is 6, but init_model has 5"),
        ({"hidden_units": [3]}, {}, r"hidden_units is \[3\], but init_model has \[24,10\]"),
        ({"crosses": "x:user_id"}, {}, "crosses is .* but init_model has"),
        ({"label": "x"}, {}, "label is"),
        ({"task": "regression"}, {}, "task is"),
        ({}, {"y": np.arange(600) % 3}, "row 3: label 'y' is 2, but the classes are"),
        ({}, {"x": None}, "'x'"),
    ],
)
def test_what_does_not_fit_init_model_is_refused(tmp_path, options, change, message):
    fit_network(day(0), epochs=1).save(tmp_path / "model")
    data = {name: values for name, values in (day(0) | change).items() if values is not None}
    with pytest.raises((hr.OptionError, hr.DataError), match=message):
        fit_network(data, init_model=tmp_path / "model", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"crosses": "city:sit"}, "'sit' is not one of the features.*Did you mean 'site'"),
        ({"crosses": "city:tags"}, "'tags' holds lists"),
        ({"crosses": "city"}, "two or more different columns"),
        ({"numerical": "city"}, "holds categories"),
        ({"hidden_units": [8, 0]}, "An entry of hidden_units is 0"),
        ({"hidden_units": [8.5]}, "must be a whole number"),
        ({"hidden_units": "8"}, "a list of whole numbers"),
        ({"num_trees": 3}, "num_trees is an option of learner 'gbt'"),
        ({"init_model": 3}, "must be a path"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(hr.OptionError, match=message):
        fit_network(make_events(100), **options)


def test_the_commands(tmp_path, model_path):
    data, folder = tmp_path / "t.parquet", tmp_path / "m"
    pq.write_table(make_events(2000), data)
    flags = {"learner": "wide-deep", "hidden_units": "24,10", "embedding_dim": 5, "epochs": 2}
    said = train(data, folder, crosses="city:site", **flags).stderr
    assert "Categorical (4): 'city', 'site', 'tags', 'user_id'" in said
    model = fit_network(data, epochs=2, crosses=[("site", "city")])
    assert fingerprint(folder) == fingerprint(model)
    assert [(each["name"], each["dim"]) for each in inspect(folder)["tables"]] == [
        ("embeddings", 6),
        ("crosses", 1),
    ]
    run("predict", folder, data, output=tmp_path / "p.parquet")
    written = pq.read_table(tmp_path / "p.parquet")["probability_1"].to_numpy()
    assert (written == model.predict_proba(data)[:, 1]).all()
    assert "normalized_entropy" in run("evaluate", folder, data).stdout
    refused = run("train", data, label="y", output=folder, init_model=model_path, status=2, **flags)
    assert "was made by learner 'gbt'" in error_of(refused)

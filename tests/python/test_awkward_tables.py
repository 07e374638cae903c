"""Columns and labels that trip up other libraries."""

import io

import numpy as np
import pandas as pd
import pytest

import headrace as hr
from tests.python.support import fit, run, take, train, write

WHOLE = {"subsample": 1, "colsample_bytree": 1, "validation_ratio": 0, "learning_rate": 0.5}


@pytest.mark.parametrize("larger", [0, 1])
def test_an_unseen_category_follows_the_larger_child(larger):
    rows = {"c": ["a"] * 900 + ["b"] * 100, "y": [larger] * 900 + [1 - larger] * 100}
    p = fit(rows, **WHOLE).predict_proba({"c": ["new", "a", "b"]})[:, 1]
    assert p[0] == p[1] != p[2]


def test_an_unseen_category_follows_the_rare_ones():
    rows = {"c": ["a"] * 3000 + [f"rare {i}" for i in range(1000)], "y": [0] * 3000 + [1] * 1000}
    assert fit(rows, **WHOLE).predict({"c": ["new", "a"]}).tolist() == [1, 0]


def test_categoricals_go_by_value_not_code(table, model):
    frame = pd.DataFrame(table)
    levels = ["unused", *sorted(set(table["city"]), reverse=True)]
    frame["city"] = pd.Categorical(table["city"], categories=levels)
    np.testing.assert_array_equal(model.predict_proba(frame), model.predict_proba(table))


def test_columns_are_matched_by_name(table, model):
    shuffled = {"extra": table["a"] * 2} | dict(reversed(table.items()))
    del shuffled["y"]
    np.testing.assert_array_equal(model.predict_proba(shuffled), model.predict_proba(table))
    del shuffled["count"]
    with pytest.raises(hr.DataError, match="'count'"):
        model.predict(shuffled)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_any_name_survives_training_saving_and_loading(tmp_path, suffix):
    names = ['say "hi"', "a[0]", "{x: 1}", "a,b", "two\nlines", "価格", "a b", "a_b", "it's", "\\"]
    random = np.random.default_rng(0)
    rows = {name: random.normal(size=1000) for name in names}
    rows["ラベル, y"] = np.where(rows["a b"] > 0, 'up, "high"', "down\nlow")
    data = write(rows, tmp_path / f"t.{suffix}")
    train(data, tmp_path / "m", label="ラベル, y", num_trees=5, **WHOLE)
    model = hr.Model.load(tmp_path / "m")
    assert (model.features, model.label) == (sorted(names), "ラベル, y")
    assert model.evaluate(rows)["accuracy"] > 0.98
    found = pd.read_csv(io.StringIO(run("predict", tmp_path / "m", data, keep=r"a\,b").stdout))
    assert list(found) == ["a,b", "prediction", "probability_down\nlow", 'probability_up, "high"']
    assert found["prediction"].tolist() == model.predict(rows).tolist()


def test_infinities_are_ordered_at_the_ends():
    x = np.repeat([-np.inf, -1, 1, np.inf, np.nan], 100)
    model = fit({"x": x, "y": np.repeat([10.0, 20, 30, 40, 50], 100)}, task="regression", **WHOLE)
    found = model.predict({"x": [-np.inf, -1, 1, np.inf, np.nan]})
    np.testing.assert_allclose(found, [10, 20, 30, 40, 50], atol=0.01)
    finite = fit({"x": np.arange(100.0), "y": np.arange(100.0)}, **WHOLE)
    assert (
        finite.predict({"x": [-np.inf, np.inf]}).tolist() == finite.predict({"x": [0, 99]}).tolist()
    )


def test_constant_and_empty_columns_predict_the_prior():
    rows = {"same": np.ones(400), "nan": np.full(400, np.nan), "none": [None] * 400}
    rows |= {"word": ["w"] * 400, "y": np.arange(400) % 4 == 0}
    np.testing.assert_allclose(fit(rows, **WHOLE).predict_proba(rows)[:, 1], 0.25, atol=1e-3)


@pytest.mark.parametrize(
    "values", [[0.0, np.nan], ["word", None], [False, None], [7, None]], ids=str
)
def test_a_signal_in_missingness_alone_is_learned(values):
    model = fit({"x": values * 200, "y": ["present", "absent"] * 200}, **WHOLE)
    assert model.predict({"x": values}).tolist() == ["present", "absent"]
    assert model.predict({"x": [None]}).tolist() == ["absent"]


@pytest.mark.parametrize("side", [-1, 1])
def test_missing_values_learn_their_side(side):
    x = np.tile([-1, 1, np.nan], 100)
    rows = {"x": x, "y": np.nan_to_num(x, nan=side) > 0}
    assert (
        fit(rows, num_trees=1, max_depth=1, **WHOLE | {"learning_rate": 1}).evaluate(rows)[
            "accuracy"
        ]
        == 1
    )


def test_large_integers_and_timestamps_keep_their_digits():
    steps = np.arange(400) % 2
    for x in (2**40 + steps, np.datetime64("2024-01-01T00:00:00") + steps):
        assert fit({"x": x, "y": steps}, **WHOLE).predict({"x": x[:2]}).tolist() == [0, 1]
    ids = {"x": 2**62 + steps, "y": steps}
    assert fit(ids, categorical="x", **WHOLE).predict(take(ids, slice(2))).tolist() == [0, 1]


@pytest.mark.parametrize("majority", [0, 1])
@pytest.mark.parametrize(
    "classes", [[0, 1], [False, True], ["no", "yes"], [-1, 1], [9, 10], [0.5, 2.5]], ids=str
)
def test_classes_are_sorted_and_keep_their_type(classes, majority):
    index = np.where(np.arange(500) < 400, majority, 1 - majority)
    model = fit({"x": index, "y": np.array(classes)[index]}, **WHOLE)
    for found in (model.classes, model.predict({"x": [0, 1]}).tolist()):
        assert [(type(c), c) for c in found] == [(type(c), c) for c in classes]
    assert model.predict_proba({"x": [1]})[0, 1] > 0.9


@pytest.mark.parametrize("classes", [[3, 5, 9], [2, 10, 2**53], ["B", "a", "é"]], ids=str)
def test_any_three_classes_even_with_one_row(classes):
    index = np.array([2] + [1, 0] * 1000)
    rows = {"x": index, "y": np.array(classes)[index]}
    model = fit(rows, task="classification", validation_ratio=0.2, learning_rate=0.5)
    assert model.classes == classes
    assert model.predict({"x": [0, 1]}).tolist() == classes[:2]


def test_classes_past_the_digits_of_a_double_stay_apart():
    index = np.arange(400) % 2
    model = fit({"x": index, "y": 2**62 + index}, **WHOLE)
    assert model.classes == model.predict({"x": [0, 1]}).tolist() == [2**62, 2**62 + 1]


def test_many_distinct_whole_numbers_are_regression():
    assert fit({"x": np.arange(210), "y": np.arange(210) % 21}).task == "regression"


def test_a_class_that_training_never_saw_is_named(table, model):
    with pytest.raises(hr.DataError, match=r"row 1\b.*7"):
        model.evaluate(table | {"y": np.r_[7, table["y"][1:]]})


def test_no_rows_give_no_predictions(table, model):
    empty = take(table, slice(0))
    assert (model.predict(empty).shape, model.predict_proba(empty).shape) == ((0,), (0, 2))


@pytest.mark.parametrize("variant", ["ZüRICH", "Zürich.", "Zu\u0308rich", "\uff3aürich"])
def test_two_spellings_of_a_category_get_a_warning(variant, capsys):
    others = ["Zurich", "Zärich", "a", "A"]
    fit({"c": ["Zürich", *others] * 10, "y": [0, 1] * 25}, num_trees=1)
    assert "spelled differently" not in capsys.readouterr().err
    fit({"c": ["Zürich", variant] * 10, "y": [0, 1] * 10}, num_trees=1)
    assert "spelled differently" in capsys.readouterr().err


def test_a_no_break_space_in_a_category_gets_a_warning(capsys):
    fit({"c": ["New York", "New\u00a0York"] * 10, "y": [0, 1] * 10}, num_trees=1)
    assert "spelled differently" in capsys.readouterr().err


def test_padding_and_a_trailing_separator_change_nothing(tmp_path):
    rows = [("x", "c", "y")] + [(str(i), "ab"[i % 2], str(i % 3 % 2)) for i in range(60)]
    prints = set()
    for name, (separator, end) in enumerate([(",", ""), (" , ", ""), (",", ",")]):
        path = tmp_path / f"{name}.csv"
        path.write_text("".join(f"{separator.join(row)}{end}\n" for row in rows))
        prints.add(fit(path, num_trees=3).describe()["fingerprint"])
    assert len(prints) == 1


def test_dates_as_classes_keep_their_spelling():
    days = np.array(["2020-01-01", "2020-01-02"] * 50, "datetime64[D]")
    model = fit({"x": np.arange(100) % 2, "y": days})
    assert model.predict({"x": [1, 0]}).tolist() == ["2020-01-02", "2020-01-01"]

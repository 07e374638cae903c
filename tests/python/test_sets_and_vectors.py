"""Lists as sets, and vectors. The reference is the same table with a column for each item."""

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse

import headrace as hr
from tests.python.forest_tables import baskets
from tests.python.support import fit

EVERY_FEATURE = {"colsample_bytree": 1, "num_trees": 15, "learning_rate": 0.3}


def sparse_table(rows, seed):
    """Places with few values, so that they get the bins that columns would. Two are never 0."""
    random = np.random.default_rng(seed)
    values = random.choice([-2, 1, 3, np.nan], (rows, 1500))
    x = np.where(random.random((rows, 1500)) < 0.03, values, 0)
    x[:, :2] = random.integers(1, 5, (rows, 2))
    weights = np.random.default_rng(0).normal(size=1500) * (np.arange(1500) % 100 < 2)
    y = np.nan_to_num(x, nan=4) @ weights + random.normal(size=rows)
    y[::500] *= 300  # Beyond the range of the usual gradients.
    return x, y


@pytest.mark.parametrize(
    ("first", "options"),
    [(0, {}), (2, {"max_leaves": 12, "loss": "huber"}), (2, {"group": "query"})],
)
def test_a_sparse_matrix_gives_the_predictions_of_its_columns(first, options):
    predictions = []
    for as_matrix in (True, False):
        tables = []
        for x, y in (sparse_table(4000, 0), sparse_table(2500, 1)):
            columns = {f"x{i:04}": x[:, i] for i in range(first, 1500)}
            table = {"x": scipy.sparse.csr_array(x[:, first:])} if as_matrix else columns
            if "group" in options:
                table["query"], y = np.arange(len(y)) % 97, np.digitize(y, [-2, 0, 2])
            tables.append(table | {"y": y})
        model = fit(*tables, **EVERY_FEATURE | options, early_stopping_rounds=0, min_examples=40)
        predictions.append((model.predict(tables[1]), model.history))
    assert len(np.unique(predictions[0][0])) > 50
    np.testing.assert_array_equal(predictions[0][0], predictions[1][0])
    assert predictions[0][1] == predictions[1][1]


@pytest.mark.parametrize("learner", [hr.GradientBoostedTrees, hr.RandomForest])
def test_sets_are_learned_whatever_their_order_and_repeats(learner, tmp_path):
    table, test = baskets(6000), baskets(3000, seed=1)
    learner(label="y", num_trees=60).train(table, quiet=True).save(tmp_path / "m")
    model = hr.Model.load(tmp_path / "m")
    assert model.evaluate(test)["auc"] > 0.8
    assert model.describe()["features"][0]["role"] == "list"
    lists = test["tags"].to_pylist()
    changed = [[*reversed(tags or []), *(tags or [])[:1], "new", None] for tags in lists]
    expected = model.predict_proba(test)
    np.testing.assert_array_equal(model.predict_proba({"tags": pa.array(changed)}), expected)
    np.testing.assert_array_equal(model.predict_proba({"tags": lists[:40]}), expected[:40])


def test_lists_of_floats_are_vectors_and_take_constraints():
    x = np.random.default_rng(0).normal(size=(3000, 3))
    table = {"v": pa.array(list(x)), "y": x[:, 1] + np.sin(5 * x[:, 1])}
    model = fit(table, num_trees=100, learning_rate=0.2, monotone={"v[1]": 1})
    along = model.predict({"v": pa.array([[0.1, value, 0.1] for value in np.linspace(-2, 2, 50)])})
    assert np.diff(along).min() >= 0
    assert along[-1] - along[0] > 2


def test_only_the_most_frequent_items_are_kept_and_that_is_said(capfd):
    learner = hr.GradientBoostedTrees(label="y", num_trees=30, max_items=5)
    model = learner.train(baskets(3000))
    assert "more items than the 5 most frequent" in capfd.readouterr().err
    assert 0 < model.describe()["features"][0]["items"] <= 5


def test_lists_in_which_nothing_repeats_are_refused():
    with pytest.raises(hr.DataError, match="No item of the lists or vectors of the table occurs"):
        fit({"tags": pa.array([["a", "a"], ["b"], []]), "y": [0, 1, 0]})


@pytest.mark.parametrize("rows", [10, 3000])
@pytest.mark.parametrize("places", [39, 41])
def test_vectors_of_another_size_are_refused(rows, places):
    x = scipy.sparse.random_array((3000, 41), density=0.1, format="csr", rng=0)
    model = fit({"x": x[:, :40], "y": x[:, [0]].toarray()[:, 0]})
    with pytest.raises(
        hr.DataError, match=f"vector of {places} places, but those in training had 40"
    ):
        model.predict({"x": x[:rows, :places]})


def test_a_libsvm_file_may_end_at_any_place(tmp_path):
    x = np.random.default_rng(0).integers(0, 10, (3000, 4))  # A matrix, and so no set.
    model = fit({"features": x, "y": x[:, 1] + 0.5}, num_trees=150)
    (tmp_path / "rows.svm").write_text("0 0:3 1:7\n0 0:7\n")
    np.testing.assert_allclose(model.predict(tmp_path / "rows.svm"), [7.5, 0.5], atol=0.3)


def test_lists_that_have_become_text_are_refused():
    model = fit(baskets(2000))
    with pytest.raises(hr.DataError, match=r"Row 2 of the data: column 'tags' holds the text '\["):
        model.predict({"tags": ["tag 0", "['tag 0' 'tag 1']"]})

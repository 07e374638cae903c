"""A workflow inside a model, and on the command line."""

import io
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import headrace as hr
from headrace import ops
from tests.python.support import error_of, fingerprint, inspect, run, train
from tests.python.workflows import fingerprint_of, fitted, make_clicks, make_graph

TRAIN, TEST = make_clicks(6000), make_clicks(500, seed=1)
LEARNER = hr.GradientBoostedTrees(label="y", num_trees=15)


def features():
    return make_graph() - ["seen"]


@pytest.fixture(scope="module")
def served():
    return LEARNER.train(TRAIN, workflow=hr.Workflow(features()), quiet=True)


def test_a_model_gives_for_raw_rows_what_it_would_for_their_features(served, tmp_path):
    workflow = fitted(TRAIN, features())
    plain = LEARNER.train(workflow.transform(TRAIN), quiet=True)
    expected = plain.predict_proba(workflow.transform(TEST))
    roles = {each["name"]: each["role"] for each in plain.describe()["features"]}
    assert (roles["item"], roles["TE_item_y"]) == ("categorical", "numerical")
    served.save(tmp_path / "m")
    copies = [hr.Model.load(tmp_path / "m"), pickle.loads(pickle.dumps(served))]
    for model in (served, plain.with_workflow(workflow), *copies):
        assert model.features == ["item", "price", "user"]
        assert np.array_equal(model.predict_proba(TEST.select(model.features)), expected)
        assert fingerprint_of(model.workflow) == fingerprint_of(workflow)
        assert fingerprint(model) == fingerprint(served) != fingerprint(plain)
    assert served.evaluate(TEST) == plain.evaluate(workflow.transform(TEST))
    assert served.evaluate(TEST)["auc"] > 0.7


def test_one_row_gets_the_answer_that_it_gets_among_many(served):
    rows = TRAIN.select(served.features)
    expected = served.predict_proba(rows)
    gaps = [rows[name].to_pylist().index(None) for name in ("user", "price")]
    for i in (0, *gaps):
        assert np.array_equal(served.predict_proba(rows[i : i + 1].to_pydict()), expected[[i]])


def test_predict_answers_for_the_rows_that_training_left_out():
    graph = ["item", "price", "y"] >> ops.Dropna() >> ops.Filter(hr.col("y") + hr.col("row") > 99)
    model = LEARNER.train(TRAIN, workflow=hr.Workflow(graph), quiet=True)
    assert len(model.predict(TEST.select(["item", "price"]))) == len(TEST)
    assert model.evaluate(TEST)["rows"] == len(model.workflow.transform(TEST)) < 400


def test_predictions_that_do_not_line_up_are_warned_of(capfd):
    kept = ["item", "price", "y"] >> ops.Dropna()
    workflow = hr.Workflow(kept + (kept["price"] >> ops.DifferenceLag("item")))
    assert len(LEARNER.train(TRAIN, workflow=workflow, quiet=True).predict(TEST)) < len(TEST)
    assert "do not line up" in capfd.readouterr().err


def test_training_warns_when_rows_may_see_their_own_labels(capfd):
    workflow = fitted(TRAIN, features())
    other_prices = TRAIN.set_column(3, "price", pa.array(np.ones(len(TRAIN))))
    for rows, is_leaking in [(TRAIN, False), (other_prices, False), (TRAIN[1:], True)]:
        LEARNER.train(rows, workflow=workflow, quiet=True)
        assert ("leaves out no fold" in capfd.readouterr().err) == is_leaking


def test_a_workflow_that_lacks_a_feature_is_refused(served):
    with pytest.raises(hr.DataError, match="its workflow gives only 'item'"):
        served.with_workflow(fitted(TRAIN, ["item"] >> ops.Categorify()))
    with pytest.raises(hr.DataError, match=r"Add \+ \['y'\]"):
        LEARNER.train(TRAIN, workflow=hr.Workflow(["item"]))
    with pytest.raises(hr.DataError, match="no column 'price'"):
        served.predict(TEST.drop_columns("price"))


def test_a_model_with_a_function_takes_it_again(tmp_path):
    sign = ops.LambdaOp(np.sign, label="sign")
    model = LEARNER.train(TRAIN, workflow=hr.Workflow((["price"] >> sign) + "y"), quiet=True)
    with pytest.warns(UserWarning, match="'sign'"):
        model.save(tmp_path / "m")
    with pytest.raises(hr.OptionError, match="'sign'"):
        hr.Model.load(tmp_path / "m").predict(TEST)
    loaded = hr.Model.load(tmp_path / "m", functions={"sign": np.sign})
    assert np.array_equal(loaded.predict_proba(TEST), model.predict_proba(TEST))


def test_the_commands_transform_train_and_predict(served, tmp_path):
    pq.write_table(TRAIN, tmp_path / "train.parquet")
    pyarrow.csv.write_csv(TEST.drop_columns(["seen", "y"]), tmp_path / "test.csv")
    served.workflow.save(tmp_path / "w")
    data = tmp_path / "train.parquet"
    run("transform", tmp_path / "w", data, output=tmp_path / "out", output_files=3, workers=2)
    assert pq.read_table(tmp_path / "out") == pa.table(served.workflow.transform(TRAIN))
    refusal = run(
        "transform", tmp_path / "w", tmp_path / "test.csv", output=tmp_path / "no", status=1
    )
    assert "--remove-inputs" in error_of(refusal)
    run(
        "transform",
        tmp_path / "w",
        tmp_path / "test.csv",
        output=tmp_path / "no",
        remove_inputs="y",
    )
    assert pq.read_table(tmp_path / "no") == pa.table(served.workflow.transform(TEST)).drop_columns(
        "y"
    )

    train(data, tmp_path / "m", workflow=tmp_path / "w", num_trees=15, workers=2)
    assert fingerprint(tmp_path / "m") == fingerprint(served)
    assert inspect(tmp_path / "m")["workflow"]["fingerprint"] == fingerprint_of(served.workflow)
    for name in ("m", "w"):
        assert "TargetEncoding" in run("inspect", tmp_path / name).stdout
    output = run("predict", tmp_path / "m", tmp_path / "test.csv", keep="row,item").stdout
    found = pd.read_csv(io.StringIO(output))
    assert found["item"].tolist() == TEST["item"].to_pylist()
    np.testing.assert_allclose(found["probability_1"], served.predict_proba(TEST)[:, 1], rtol=1e-6)

"""Fitting a feature workflow on the executors, and applying it to a DataFrame."""

import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.linalg import Vectors

import headrace as hr
from headrace import ops
from headrace.spark import WorkflowTransformer, fit_workflow
from tests.python.workflows import fingerprint_of, fitted, make_clicks, make_graph

CLICKS = make_clicks(5000)


@pytest.fixture
def path(tmp_path):
    pq.write_table(CLICKS, tmp_path / "clicks.parquet", row_group_size=1000)
    return str(tmp_path / "clicks.parquet")


def test_a_frame_is_not_brought_to_the_driver_without_a_word(spark):
    frame = spark.range(5)
    if hasattr(frame, "__arrow_c_stream__"):
        with pytest.warns(UserWarning, match="all rows of a Spark DataFrame"):
            assert len(hr.Dataset(frame)) == 5
    else:
        with pytest.raises(hr.DataError, match="pass the files behind it"):
            hr.Dataset(frame)


def test_a_frame_gives_the_workflow_of_a_local_fit(spark, store, path):
    frame = spark.read.parquet(path).selectExpr("*", "map('a', 1) AS unused", "now() AS at")
    workflow = hr.Workflow(make_graph())
    assert fit_workflow(workflow, frame, num_proc=2, store=store, verbose=0) is workflow
    assert fingerprint_of(workflow) == fingerprint_of(fitted(CLICKS))
    assert not list(store.rglob("*.parquet"))
    for graph, message in [("usr", "Did you mean 'user'"), ("unused", "'unused'")]:
        with pytest.raises(hr.DataError, match=message):
            fit_workflow(hr.Workflow(graph >> ops.Categorify()), frame, num_proc=2, store=store)


def test_files_are_read_where_they_are_and_a_function_goes_along(spark, store, path):
    graph = ["item"] >> ops.LambdaOp(lambda item: item.str[-1]) >> ops.Categorify()
    workflow = fit_workflow(hr.Workflow(graph), path, num_proc=2, store=store, verbose=0)
    assert ops.get_embedding_sizes(workflow) == {"item": (13, 16)}
    assert pa.table(workflow.transform(path)) == pa.table(fitted(CLICKS, graph).transform(path))


def rows_of(frame):
    return [row.asDict() for row in frame.collect()]


def test_a_saved_transformer_gives_the_rows_of_the_workflow(spark, path, tmp_path):
    workflow = fitted(CLICKS, make_graph() >> ops.Dropna())
    frame = spark.read.parquet(path).selectExpr("map('a', 1) AS unused", "*")
    Pipeline(stages=[WorkflowTransformer(workflow=workflow)]).fit(frame).save(str(tmp_path / "p"))
    assert '"pickle"' not in next((tmp_path / "p").glob("stages/*/metadata/part*")).read_text()
    with pytest.warns(UserWarning, match="TargetEncoding leaves out no fold"):
        result = PipelineModel.load(str(tmp_path / "p")).transform(frame)
    expected = pa.table(workflow.transform(CLICKS, training=False))
    assert 0 < len(expected) < len(CLICKS)
    assert result.columns == expected.column_names
    assert rows_of(result) == expected.to_pylist()
    count = workflow.output_schema["item"].properties["cardinality"]
    assert result.schema["item"].metadata["ml_attr"]["num_vals"] == count
    assert not result.schema["price"].metadata
    rates = fitted(CLICKS, (["item"] >> ops.TargetEncoding("y")) + ["y"]).remove_inputs("y")
    assert WorkflowTransformer(workflow=rates).transform(frame.drop("y")).columns == ["TE_item_y"]


def test_a_transformer_keeps_types_and_functions_and_needs_no_idle_fit(spark, tmp_path):
    moment = datetime.datetime(2020, 1, 2, 3)
    vectors = [Vectors.dense(1, 2), None, Vectors.sparse(2, {1: 3})]
    frame = spark.createDataFrame([(200, moment, each) for each in vectors], ["a.b", "at", "v"])
    graph = (["a.*"] >> ops.LambdaOp(lambda x: x.astype("uint8"))) + ["at", "v"]
    WorkflowTransformer(workflow=hr.Workflow(graph)).save(str(tmp_path / "stage"))
    result = WorkflowTransformer.load(str(tmp_path / "stage")).transform(frame)
    assert result.dtypes == [("a.b", "smallint"), ("at", "timestamp"), ("v", "vector")]
    assert rows_of(result) == rows_of(frame)


@pytest.mark.parametrize(
    ("workflow", "words"),
    [
        (None, "must be an hr.Workflow"),
        (hr.Workflow(["id"] >> ops.Categorify()), "Call fit first"),
        (hr.Workflow(["idd"]), "Did you mean 'id'"),
        (hr.Workflow(["m"]), "'m' has type map"),
        (hr.Workflow(["id", "n"] >> ops.Groupby("id", aggs="sum")), "Groupby needs all rows"),
        (hr.Workflow(["n"] >> ops.DifferenceLag("id")), "DifferenceLag needs all rows"),
    ],
)
def test_a_transformer_refuses_before_any_task(spark, workflow, words):
    frame = spark.range(3).selectExpr("id", "id AS n", "map('a', 1) AS m")
    with pytest.raises(hr.Error, match=words):
        WorkflowTransformer(workflow=workflow).transform(frame)

"""Fitting a feature workflow on the executors."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import headrace as hr
from headrace import ops
from headrace.spark import fit_workflow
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
    frame = spark.read.parquet(path).selectExpr("*", "map('a', 1) AS unused")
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

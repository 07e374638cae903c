"""A client of Spark Connect, which has no SparkContext. Usage: URL WHAT FOLDER [STORE]"""

import io
import sys
from pathlib import Path

import pyarrow as pa
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.feature import VectorAssembler
from pyspark.sql import SparkSession

import headrace as hr
from headrace.spark import GradientBoostedTreesEstimator, WorkflowTransformer, run
from headrace.spark._shipping import map_in_arrow
from tests.python.support import fingerprint, fit
from tests.spark import work
from tests.spark.test_run import check_a_job


def tour(spark, folder):
    errors = io.StringIO()
    assert run(lambda: print("said", file=sys.stderr) or 7, num_proc=2, stderr=errors) == [7, 7]
    assert "[1]<stderr>:said" in errors.getvalue()
    check_a_job(folder, store=folder / "store", barrier=False)
    with pytest.raises(hr.OptionError, match="Pass store="):
        run(int, num_proc=2, barrier=False)
    with pytest.raises(hr.WorkerError, match=r"(?s)Rank 1 .*in fail_on_one.*KeyError"):
        run(work.fail_on_one, (folder,), num_proc=2)
    with pytest.raises(hr.ResourceError, match="num_proc is 5, but Spark has 4"):
        run(int, num_proc=5)

    # As a model would, it exceeds what a plan may hold.
    large = bytes(130 << 20)
    for _ in range(2):
        sizes = map_in_arrow(
            spark.range(1, numPartitions=1),
            lambda batches: (pa.record_batch({"size": [len(large)]}) for _ in batches),
            "size long",
        )
    assert sizes.first()[0] == len(large)

    frame = spark.read.parquet(str(folder / "rows.parquet"))
    trees = GradientBoostedTreesEstimator(
        label="y", num_trees=20, num_proc=2, store=folder / "store"
    )
    trees.setFeatures(["ab", "city"])
    assembler = VectorAssembler(inputCols=["a", "noise"], outputCol="ab")
    rows = frame.toPandas()
    workflow = hr.Workflow((["city"] >> hr.ops.Categorify()) + ["a", "noise", "y"]).fit(rows)
    stages = [WorkflowTransformer(workflow=workflow), assembler, trees]
    Pipeline(stages=stages).fit(frame).save(str(folder / "pipeline"))
    loaded = PipelineModel.load(str(folder / "pipeline"))
    rows = pa.table(workflow.transform(rows)).rename_columns(["city", "ab[0]", "ab[1]", "y"])
    local = fit(rows, features=["ab*", "city"], categorical=["city"])
    assert fingerprint(loaded.stages[2].getModel()) == fingerprint(local)
    found = [row.probability[1] for row in loaded.transform(frame).collect()]
    assert found == local.predict_proba(rows)[:, 1].tolist()


def train(spark, folder, store):
    frame = spark.read.parquet(str(folder / "rows.parquet"))
    trees = GradientBoostedTreesEstimator(label="y", num_trees=300, validation_ratio=0, num_proc=2)
    trees.setParams(store=store, run_id="r", checkpoint_interval=0)
    print(fingerprint(trees.fit(frame).getModel()))


def transform(spark, folder):
    pipeline = PipelineModel.load(str(folder / "pipeline"))
    for row in pipeline.transform(spark.read.parquet(str(folder / "rows.parquet"))).collect():
        print(repr(row.y__output))


if __name__ == "__main__":
    url, what, folder, *more = sys.argv[1:]
    session = SparkSession.builder.remote(url).getOrCreate()
    assert ".connect." in type(session).__module__
    {"tour": tour, "train": train, "transform": transform}[what](session, Path(folder), *more)

"""Take click logs through a workflow to a PyTorch model with dynamic embeddings, on Spark.

    spark-submit --master 'local-cluster[2,1,1024]' examples/clicks_on_spark.py --folder clicks

Kill an executor during the fit, and it ends with the same model. Needs torch, pandas and pyarrow.
"""

import argparse
from pathlib import Path
from typing import Any

import torch
from pyspark.ml import Pipeline
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.sql import DataFrame, SparkSession

import headrace as hr
from headrace import ops
from headrace.spark import WorkflowTransformer, fit_workflow
from headrace.spark.torch import TorchEstimator
from headrace.torch import DynamicEmbedding

WORKERS = 2


def make_clicks(spark: SparkSession, rows: int) -> DataFrame:
    """Invent a log in which clicks depend mostly on ids, which only embeddings can learn."""
    # A few ids are frequent, and most are rare. The draws depend on the number of partitions.
    draws = spark.range(rows, numPartitions=WORKERS).selectExpr(
        "floor(pow(10, 5 * rand(1))) as user",
        "floor(pow(10, 3 * rand(20))) as item",
        "exp(3 + randn(300)) as price",
    )
    logit = "1.5 * sin(user * 2.4) + 1.5 * cos(item * 2.4) - 0.3 * ln(price)"
    return draws.selectExpr(
        "xxhash64(user) as user",
        "concat('item-', item) as item",
        "if(rand(4000) < 0.1, null, price) as price",
        f"int(rand(50000) < 1 / (1 + exp(-({logit})))) as clicked",
    )


def make_workflow() -> hr.Workflow:
    items = ["item"] >> ops.Categorify(freq_threshold=2)
    prices = ["price"] >> ops.FillMedian() >> ops.LogOp() >> ops.Normalize(out_dtype="float32")
    # Users stay as they are, since a dynamic table needs no vocabulary.
    return hr.Workflow(items + prices + ["user", "clicked"])


class Clicks(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.users = DynamicEmbedding(8, sharded=True, min_count=2)
        self.items = DynamicEmbedding(8, sharded=True)
        self.top = torch.nn.Sequential(
            torch.nn.Linear(17, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1)
        )

    def forward(self, user: Any, item: Any, price: Any) -> Any:
        return self.top(torch.cat([self.users(user), self.items(item), price[:, None]], 1))


def make_estimator(folder: Path) -> TorchEstimator:
    torch.manual_seed(1)
    model = Clicks()
    return TorchEstimator(
        store=str(folder / "store"),
        num_proc=WORKERS,
        model=model,
        optimizer=torch.optim.Adam(model.parameters(), 0.005),
        loss=torch.nn.BCEWithLogitsLoss(),
        feature_cols=["user", "item", "price"],
        label_cols=["clicked"],
        batch_size=256,
        epochs=2,
        checkpoint_interval=1,
    )


def main(spark: SparkSession, path: str | None, folder: Path, rows: int) -> None:
    clicks = spark.read.parquet(path) if path else make_clicks(spark, rows)
    train, test = clicks.randomSplit([0.8, 0.2], seed=1)
    workflow = fit_workflow(make_workflow(), train, num_proc=WORKERS, store=str(folder / "store"))

    stages = [WorkflowTransformer(workflow=workflow), make_estimator(folder)]
    fitted = Pipeline(stages=stages).fit(train)
    fitted.stages[1].setOutputCols(["logit"])
    fitted.write().overwrite().save(str(folder / "model"))
    fitted.transform(test).write.parquet(str(folder / "scores"), mode="overwrite")
    evaluator = BinaryClassificationEvaluator(rawPredictionCol="logit", labelCol="clicked")
    print(f"Test AUC: {evaluator.evaluate(spark.read.parquet(str(folder / 'scores'))):.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", help="such logs (default: invented ones)")
    parser.add_argument("--rows", type=int, default=200_000, help="to invent (default: 200,000)")
    parser.add_argument("--folder", type=Path, required=True, help="that all executors share")
    args = parser.parse_args()
    with SparkSession.builder.getOrCreate() as session:
        # Executors have current folders of their own.
        main(session, args.path, args.folder.resolve(), args.rows)

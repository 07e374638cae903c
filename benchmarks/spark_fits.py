"""Fits one estimator in a Spark of its own: JSON job in, one line of JSON out."""

import contextlib
import json
import os
import sys
import threading
import time
from pathlib import Path
from typing import Any

import pyspark
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.feature import VectorAssembler
from pyspark.sql import SparkSession

from benchmarks import tools
from benchmarks.launcher import status_mib
from benchmarks.tables import LABEL


def new_estimator(tool: str, trees: int, store: str, memory: str | None) -> Any:
    if tool == "xgboost":
        from xgboost.spark import SparkXGBClassifier

        return SparkXGBClassifier(
            label_col=LABEL,
            num_workers=tools.THREADS,
            n_estimators=trees,
            tree_method="hist",
            max_depth=tools.MAX_DEPTH,
            learning_rate=tools.LEARNING_RATE,
            max_bin=tools.BINS,
            min_child_weight=tools.MIN_EXAMPLES / 4,
            reg_lambda=tools.L2,
        )
    if tool == "mllib":
        from pyspark.ml.classification import GBTClassifier

        return GBTClassifier(
            labelCol=LABEL,
            maxIter=trees,
            maxDepth=tools.MAX_DEPTH,
            stepSize=tools.LEARNING_RATE,
            maxBins=tools.BINS,
            minInstancesPerNode=tools.MIN_EXAMPLES,
        )
    from benchmarks.bench import HEADRACE_OPTIONS
    from headrace.spark import GradientBoostedTreesEstimator

    options = {name.replace("-", "_"): value for name, value in HEADRACE_OPTIONS.items()}
    estimator = GradientBoostedTreesEstimator(**options | {"num_trees": trees})
    return estimator.setParams(store=store, num_proc=tools.THREADS, memory=memory)


def watch_peaks(peaks: dict[str, float]) -> None:
    """Keep the largest peak among Headrace's workers, and among Spark's own Pythons."""
    while True:
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                command = (folder / "cmdline").read_bytes()
                for name, sign in (("worker", b"headrace._worker"), ("task", b"pyspark.daemon")):
                    if sign in command:
                        peak = status_mib(str(folder / "status"), "VmHWM")
                        peaks[name] = max(peaks.get(name, 0), peak)
        time.sleep(0.25)


def fit(
    tool: str, trees: int, data: str, test: str, store: str, as_vector: bool, memory: str | None
) -> dict[str, Any]:
    os.environ.update(
        SPARK_HOME=pyspark.__path__[0], SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable
    )
    spark = (
        SparkSession.builder.master(f"local-cluster[{tools.THREADS},1,5120]")
        .config("spark.executor.memory", "5g")
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .getOrCreate()
    )

    def read(folder: str) -> Any:
        frame = spark.read.parquet(f"file://{folder}")
        names = [name for name in frame.columns if name != LABEL]
        assembler = VectorAssembler(inputCols=names, outputCol="features")
        return assembler.transform(frame).select("features", LABEL) if as_vector else frame

    # So that no tool pays for starting the executors and their Pythons.
    new_estimator(tool, 2, store, memory).fit(read(test).sample(0.05, 0).repartition(tools.THREADS))
    peaks: dict[str, float] = {}
    threading.Thread(target=watch_peaks, args=(peaks,), daemon=True).start()
    estimator, rows = new_estimator(tool, trees, store, memory), read(data)
    start = time.perf_counter()
    model = estimator.fit(rows)
    result = {"seconds": time.perf_counter() - start, **peaks}
    result["auc"] = BinaryClassificationEvaluator(labelCol=LABEL, numBins=0).evaluate(
        model.transform(read(test))
    )
    spark.stop()
    return result


if __name__ == "__main__":
    print(json.dumps(fit(**json.loads(sys.argv[1]))))

"""Fits and applies estimators on a cluster: verify_estimators.py STORE [trees] [torch] [keras]

Without names, it takes the trees and each framework that is installed.
"""

import importlib.util
import sys
from typing import Any

from pyspark.ml.feature import VectorAssembler
from pyspark.sql import SparkSession

from headrace.spark.common.store import Store

NEURAL = {"feature_cols": ["features"], "label_cols": ["y"], "batch_size": 32, "epochs": 2}


def trees(rows: Any, **shared: Any) -> Any:
    from headrace.spark import GradientBoostedTreesEstimator

    return GradientBoostedTreesEstimator(label="y", **shared).fit(rows)


def with_torch(rows: Any, **shared: Any) -> Any:
    import torch

    from headrace.spark.torch import TorchEstimator

    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    estimator = TorchEstimator(model=model, optimizer=optimizer, loss=torch.nn.MSELoss())
    return estimator.setParams(**NEURAL, **shared).fit(rows).setOutputCols(["prediction"])


def with_keras(rows: Any, **shared: Any) -> Any:
    import keras

    from headrace.spark.keras import KerasEstimator

    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    estimator = KerasEstimator(model=model, optimizer=keras.optimizers.SGD(0.05), loss="mse")
    return estimator.setParams(**NEURAL, **shared).fit(rows).setOutputCols(["prediction"])


FITS = {"trees": trees, "torch": with_torch, "keras": with_keras}


def main() -> None:
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= FITS.keys():
        sys.exit(__doc__)
    names = sys.argv[2:] or [x for x in FITS if x == "trees" or importlib.util.find_spec(x)]
    store = Store.create(sys.argv[1], save_runs=False)
    spark = SparkSession.builder.appName("headrace-verify-estimators").getOrCreate()
    try:
        numbers = spark.range(4000).selectExpr("randn(1) as a", "randn(2) as b")
        rows = VectorAssembler(inputCols=["a", "b"], outputCol="features").transform(
            numbers.selectExpr("*", "2 * a - b as y")
        )
        for name in names:
            scored = FITS[name](rows, store=store, num_proc=2).transform(rows)
            error = scored.selectExpr("avg(abs(prediction - y))").first()[0]
            if not error < 0.2:
                sys.exit(f"The mean error of {name} is {error}, but should be below 0.2.")
            print(f"Verified {name}: the mean error is {error:.3f}.")
    finally:
        spark.stop()


if __name__ == "__main__":
    main()

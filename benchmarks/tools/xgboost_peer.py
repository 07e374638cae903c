"""XGBoost's `hist` method, on a QuantileDMatrix built straight from Arrow columns."""

import time
from pathlib import Path

import xgboost
from xgboost.callback import TrainingCallback

from benchmarks import tools
from benchmarks.tools import columns


class Forecast(TrainingCallback):  # type: ignore[misc]
    """Ends a run whose quickest tree, repeated, would take it beyond twice the limit."""

    def __init__(self, limit: float) -> None:
        super().__init__()
        self.limit = limit
        self.last = time.perf_counter()
        self.quickest = float("inf")

    def after_iteration(
        self, model: xgboost.Booster, epoch: int, evals_log: TrainingCallback.EvalsLog
    ) -> bool:
        now = time.perf_counter()
        self.quickest = min(self.quickest, now - self.last)
        self.last = now
        needed = self.quickest * tools.NUM_TREES
        if epoch > 0 and needed > 2 * self.limit:
            raise tools.TooSlowError(f"stopped at {epoch + 1} trees, on course for {needed:.0f} s")
        return False


class XgBoost:
    def __init__(self, tool: tools.Tool) -> None:
        self.tool = tool
        self.encoder = columns.Encoder(tool.top_values)

    def fit(self, data: Path, classes: int, limit: float) -> None:
        features, labels = columns.read(data)
        features = self.encoder.fit_transform(features)
        types = [
            "c" if name in self.encoder.vocabularies else "q" for name in features.schema.names
        ]
        matrix = xgboost.QuantileDMatrix(
            columns.to_csr(features) if columns.is_sparse(features) else features,
            labels,
            feature_types=None if columns.is_sparse(features) else types,
            enable_categorical=True,
            max_bin=tools.BINS,
            nthread=tools.THREADS,
        )
        del features
        objectives = {0: "reg:squarederror", 2: "binary:logistic"}
        parameters = {
            "objective": objectives.get(classes, "multi:softprob"),
            "num_class": classes if classes > 2 else 0,
            "tree_method": "hist",
            "grow_policy": "lossguide" if self.tool.max_leaves else "depthwise",
            "max_depth": 0 if self.tool.max_leaves else tools.MAX_DEPTH,
            "max_leaves": self.tool.max_leaves,
            "sampling_method": self.tool.sampling or "uniform",
            "subsample": self.tool.rate,
            "learning_rate": tools.LEARNING_RATE,
            "max_bin": tools.BINS,
            # XGBoost counts hessians and not rows. A logistic hessian is at most 1/4.
            "min_child_weight": tools.MIN_EXAMPLES * (0.25 if classes else 1),
            "reg_lambda": tools.L2,
            "nthread": tools.THREADS,
        }
        self.booster = xgboost.train(
            parameters, matrix, tools.NUM_TREES, callbacks=[Forecast(limit)]
        )

    def predictors(self, data: Path) -> tools.Predictors:
        table = self.encoder.transform(columns.read(data)[0])
        matrix = columns.to_matrix(table)
        predict = self.booster.inplace_predict
        if columns.is_sparse(table):
            return {"CSR matrix": lambda: predict(matrix, validate_features=False)}
        return {
            "float32 matrix": lambda: predict(matrix, validate_features=False),
            "Arrow numbers": lambda: predict(table, validate_features=False),
        }

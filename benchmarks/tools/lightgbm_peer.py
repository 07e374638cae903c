"""LightGBM, which bins Arrow columns without a copy."""

from pathlib import Path
from typing import Any

import lightgbm
import numpy as np

from benchmarks import tools
from benchmarks.tools import columns


class LightGbm:
    def __init__(self, tool: tools.Tool) -> None:
        self.tool = tool
        self.encoder = columns.Encoder(tool.top_values)

    def parameters(self, classes: int) -> dict[str, Any]:
        tool = self.tool
        sampling: dict[str, dict[str, Any]] = {
            "bagging": {"bagging_fraction": tool.rate, "bagging_freq": 1},
            "goss": {
                "data_sample_strategy": "goss",
                "top_rate": tool.rate / 2,
                "other_rate": tool.rate / 2,
            },
        }
        return sampling.get(tool.sampling, {}) | {
            "objective": {0: "regression", 2: "binary"}.get(classes, "multiclass"),
            "num_class": classes if classes > 2 else 1,
            "max_depth": -1 if tool.max_leaves else tools.MAX_DEPTH,
            "num_leaves": tool.max_leaves or 2**tools.MAX_DEPTH,
            "learning_rate": tools.LEARNING_RATE,
            "max_bin": tools.BINS,
            "min_data_in_leaf": tools.MIN_EXAMPLES,
            "lambda_l2": tools.L2,
            "use_quantized_grad": tool.quantized,
            "num_threads": tools.THREADS,
            "metric": "None",
            "verbosity": -1,
        }

    def dataset(self, data: Path, classes: int) -> lightgbm.Dataset:
        """The dataset drops its reference to the columns once they are binned."""
        features, labels = columns.read(data)
        features = self.encoder.fit_transform(features)
        return lightgbm.Dataset(
            columns.to_csr(features) if columns.is_sparse(features) else features,
            labels,
            categorical_feature=list(self.encoder.vocabularies),
            params=self.parameters(classes),
        )

    def store_bins(self, data: Path, classes: int) -> None:
        self.dataset(data, classes).save_binary(Path(self.tool.stored_bins) / "bins")

    def fit(self, data: Path, classes: int, limit: float) -> None:
        parameters = self.parameters(classes)
        if self.tool.stored_bins:
            dataset = lightgbm.Dataset(Path(self.tool.stored_bins) / "bins", params=parameters)
        else:
            dataset = self.dataset(data, classes)
        # By default the model is written to text and parsed again before `train` returns.
        self.booster = lightgbm.train(
            parameters, dataset, tools.NUM_TREES, keep_training_booster=True
        )

    def predictors(self, data: Path) -> tools.Predictors:
        matrix = columns.to_matrix(self.encoder.transform(columns.read(data)[0]))
        return {
            "float32 matrix": lambda: np.asarray(
                self.booster.predict(matrix, num_threads=tools.THREADS)
            )
        }

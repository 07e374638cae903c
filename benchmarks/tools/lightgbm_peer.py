"""LightGBM, which bins Arrow columns without a copy."""

from pathlib import Path

import lightgbm
import numpy as np

from benchmarks import tools
from benchmarks.tools import columns


class LightGbm:
    def __init__(self, tool: tools.Tool) -> None:
        self.quantized = tool.quantized
        self.encoder = columns.Encoder(tool.top_values)

    def fit(self, data: Path, regression: bool, limit: float) -> None:
        features, labels = columns.read(data)
        features = self.encoder.fit_transform(features)
        parameters = {
            "objective": "regression" if regression else "binary",
            "max_depth": tools.MAX_DEPTH,
            "num_leaves": 2**tools.MAX_DEPTH,
            "learning_rate": tools.LEARNING_RATE,
            "max_bin": tools.BINS,
            "min_data_in_leaf": tools.MIN_EXAMPLES,
            "lambda_l2": tools.L2,
            "use_quantized_grad": self.quantized,
            "num_threads": tools.THREADS,
            "metric": "None",
            "verbosity": -1,
        }
        dataset = lightgbm.Dataset(
            features, labels, categorical_feature=list(self.encoder.vocabularies), params=parameters
        )
        del features  # LightGBM drops its own reference once the columns are binned.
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

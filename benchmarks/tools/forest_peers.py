"""Grows and scores a peer's random forest in a process of its own: JSON in, a line of JSON out."""

import json
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.dataset  # Imported here, or `read_table` would import it while being timed.
import pyarrow.parquet as pq
from numpy.typing import NDArray

from benchmarks import tools
from benchmarks.launcher import status_mib
from benchmarks.tables import LABEL
from benchmarks.tools import columns

NUM_TREES = 24
MAX_DEPTH = 16
MIN_EXAMPLES = 5

Predict = Callable[[Path], NDArray[Any]]
Fit = Callable[[Path, bool], Predict]


def candidates(data: Path, regression: bool) -> int:
    """Return how many features a split chooses among, which is Headrace's default."""
    features = len(pq.read_schema(min(data.iterdir()))) - 1
    return features // 3 if regression else math.isqrt(features)


def load_scikit_learn() -> Fit:
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    def fit(data: Path, regression: bool) -> Predict:
        features, labels = columns.read(data)
        encoder = columns.Encoder(top_values=True)
        model = (RandomForestRegressor if regression else RandomForestClassifier)(
            NUM_TREES,
            max_depth=MAX_DEPTH,
            min_samples_leaf=MIN_EXAMPLES,
            max_features=candidates(data, regression),
            n_jobs=tools.THREADS,
            random_state=0,
        ).fit(columns.to_matrix(encoder.fit_transform(features)), labels)

        def predict(test: Path) -> Any:
            matrix = columns.to_matrix(encoder.transform(columns.read(test)[0]))
            return model.predict(matrix) if regression else model.predict_proba(matrix)[:, 1]

        return predict

    return fit


def load_ydf() -> Fit:
    import ydf

    from benchmarks.tools.ydf_peer import read

    def fit(data: Path, regression: bool) -> Predict:
        model = ydf.RandomForestLearner(
            label=LABEL,
            task=ydf.Task.REGRESSION if regression else ydf.Task.CLASSIFICATION,
            num_trees=NUM_TREES,
            max_depth=MAX_DEPTH + 1,  # YDF counts the root.
            min_examples=MIN_EXAMPLES,
            num_candidate_attributes=candidates(data, regression),
            winner_take_all=False,
            compute_oob_performances=False,
            discretize_numerical_columns=True,
            num_discretized_numerical_bins=tools.BINS,
            max_vocab_count=tools.TOP_VALUES,
            num_threads=tools.THREADS,
        ).train(read(data), verbose=0)
        return lambda test: model.predict(read(test), num_threads=tools.THREADS)

    return fit


def measure(library: str, data: str, test: str, regression: bool) -> dict[str, float]:
    fit = load_ydf() if library == "ydf" else load_scikit_learn()
    start = time.perf_counter()
    predict = fit(Path(data), regression)
    seconds = time.perf_counter() - start
    peak_mib = status_mib("/proc/self/status", "VmHWM")

    from sklearn.metrics import roc_auc_score, root_mean_squared_error

    labels = pq.read_table(test, columns=[LABEL])[LABEL].to_numpy()
    metric = root_mean_squared_error if regression else roc_auc_score
    score = float(metric(labels, predict(Path(test))))
    return {"seconds": seconds, "peak_mib": peak_mib, "score": score}


if __name__ == "__main__":
    pa.set_cpu_count(tools.THREADS)
    print(json.dumps(measure(**json.loads(sys.argv[1]))))

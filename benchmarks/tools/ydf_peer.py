"""YDF with discretized numerical columns. It reads no Parquet, so it is given NumPy arrays."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import ydf
from numpy.typing import NDArray

from benchmarks import tools
from benchmarks.tables import LABEL
from benchmarks.tools import columns


def to_array(chunks: pa.ChunkedArray) -> NDArray[Any]:
    """Text becomes fixed-width bytes, which YDF reads natively, with b"" for a missing value."""
    array: NDArray[Any]
    if pa.types.is_dictionary(chunks.type):
        column = chunks.combine_chunks()
        values = pa.concat_arrays([column.dictionary, pa.array([""])])
        indices = column.indices.fill_null(len(column.dictionary)).to_numpy()
        array = values.to_numpy(zero_copy_only=False).astype("S")[indices]
    else:
        array = chunks.cast(pa.float32(), safe=False).to_numpy()
    return array


def read(data: Path) -> dict[str, NDArray[Any]]:
    features, labels = columns.read(data)
    if columns.is_sparse(features):  # YDF has no sparse numbers.
        return {"features": columns.to_csr(features).astype("float32").toarray(), LABEL: labels}
    return {name: to_array(features[name]) for name in features.column_names} | {LABEL: labels}


class Ydf:
    def __init__(self, tool: tools.Tool) -> None:
        self.max_leaves = tool.max_leaves

    def fit(self, data: Path, classes: int, limit: float) -> None:
        growth: dict[str, Any] = {"max_depth": tools.MAX_DEPTH + 1}  # YDF counts the root.
        if self.max_leaves:
            growth = {
                "growing_strategy": "BEST_FIRST_GLOBAL",
                "max_depth": -1,
                "max_num_nodes": self.max_leaves,
            }
        learner = ydf.GradientBoostedTreesLearner(
            label=LABEL,
            task=ydf.Task.CLASSIFICATION if classes else ydf.Task.REGRESSION,
            num_trees=tools.NUM_TREES,
            shrinkage=tools.LEARNING_RATE,
            discretize_numerical_columns=True,
            num_discretized_numerical_bins=tools.BINS,
            # From 300 values up YDF tries random sets of categories, which is tens of times slower.
            max_vocab_count=tools.TOP_VALUES,
            min_examples=tools.MIN_EXAMPLES,
            l2_regularization=tools.L2,
            validation_ratio=0.0,
            early_stopping="NONE",
            num_threads=tools.THREADS,
            **growth,
        )
        self.model = learner.train(read(data), verbose=0)

    def predictors(self, data: Path) -> tools.Predictors:
        arrays = read(data)
        return {"NumPy columns": lambda: self.model.predict(arrays, num_threads=tools.THREADS)}

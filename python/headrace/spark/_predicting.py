"""The executors' side of ``transform`` for PyTorch and Keras."""

from __future__ import annotations

import os
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._errors import DataError
from . import _columns

# From the columns of a batch to the model's outputs.
Forward: TypeAlias = Callable[[dict[str, Any]], list[NDArray[Any]]]

# Wide vectors are made dense in smaller batches.
_MOST_ITEMS = 1 << 24

# Spark's Python serves one task after another, and loading a model takes longer than many do.
_latest: dict[bytes, Forward] = {}


@dataclass
class Recipe:
    # A function that returns the Forward.
    pickled: bytes
    digest: bytes
    variables: dict[str, str]
    loader_options: dict[str, Any]
    batch_size: int


def outputs_for(recipe: Recipe, table: Any) -> list[NDArray[Any]]:
    """Return each output as a matrix."""
    if recipe.digest not in _latest:
        _latest.clear()
        os.environ.update(recipe.variables)
        _latest[recipe.digest] = pickle.loads(recipe.pickled)()
    dense = [
        name for name in table.column_names if name not in recipe.loader_options.get("sparse", ())
    ]
    width = sum(map(_sparse_width, table.select(dense).columns))
    rows = max(min(recipe.batch_size, _MOST_ITEMS // max(width, 1)), 1)
    batches = _columns.read_table(table, recipe.loader_options, rows)
    parts = [_forward(_latest[recipe.digest], batch) for batch in batches]
    return [np.concatenate(each) for each in zip(*parts, strict=True)]


def _forward(forward: Forward, batch: dict[str, Any]) -> list[NDArray[Any]]:
    first = next(iter(batch.values()))
    rows = len(first.offsets) - 1 if isinstance(first, _columns.Sparse) else len(first)
    # A model that squeezes its outputs gives no axis for one row.
    return [each.reshape(1, -1) if rows == 1 else _to_matrix(each) for each in forward(batch)]


def _sparse_width(column: Any) -> int:
    import pyarrow as pa
    import pyarrow.compute as pc

    if not pa.types.is_struct(column.type):
        return 0
    return int(pc.max(pc.struct_field(column, "size")).as_py() or 0)


def _to_matrix(output: NDArray[Any]) -> NDArray[Any]:
    return output.reshape(len(output) if output.ndim else 1, -1)


def describe(outputs: Sequence[NDArray[Any]]) -> list[dict[str, Any]]:
    return [
        {"width": _to_matrix(each).shape[1], "is_integer": each.dtype.kind in "biu"}
        for each in outputs
    ]


class Predictor:
    def __init__(self, recipe: Recipe, kinds: list[str]) -> None:
        self._recipe, self._kinds = recipe, kinds

    def __call__(self, table: Any) -> list[Any]:
        import pyarrow as pa

        from . import _vectors

        columns = []
        for kind, matrix in zip(self._kinds, outputs_for(self._recipe, table), strict=False):
            if len(matrix) != table.num_rows or (kind != "vector" and matrix.shape[1] != 1):
                raise DataError(
                    f"The model gives an output shaped {matrix.shape} for {table.num_rows} rows, "
                    "which is not as in training. Its first axis must be the rows."
                )
            if kind == "vector":
                columns.append(_vectors.from_matrix(matrix))
            else:
                dtype = {"long": np.int64, "float": np.float32, "double": np.float64}[kind]
                columns.append(pa.array(matrix[:, 0].astype(dtype)))
        return columns

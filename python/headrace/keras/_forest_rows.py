"""Turns what Keras models take, batches of tensors, into the engine's columns."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import keras
import numpy as np
from numpy.typing import NDArray

from .. import _columns, _native
from .._dataset import Dataset
from .._errors import DataError

LABEL, WEIGHTS = "__LABEL", "__WEIGHTS"
# The key of a lone tensor.
_LONE = "data"
_ROWS_OF_A_SLICE = 16384
# Predictions have a column for every number up to the largest label.
_LARGEST_CLASS = 65535
_INFINITE_CARDINALITY = -1


@dataclass
class Lists:
    """A column with any number of items in each row."""

    items: NDArray[Any]
    lengths: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.lengths)


Columns: TypeAlias = "dict[str, NDArray[Any] | Lists]"
Batch: TypeAlias = tuple[Any, Any, Any]


def is_stream(x: Any) -> bool:
    is_data = isinstance(x, Mapping | list | tuple) or hasattr(x, "shape")
    return not is_data and isinstance(x, Iterable) and not isinstance(x, str | bytes | Dataset)


def batches(
    x: Any, y: Any = None, weights: Any = None, steps: int | None = None
) -> Iterator[Batch]:
    """Return the inputs, labels and weights of each batch of a dataset, or of slices of arrays."""
    if not is_stream(x):
        return _slices(x, y, weights)
    if y is not None or weights is not None:
        raise DataError("x is a dataset, so labels and weights must come in its batches.")
    tf = sys.modules.get("tensorflow")
    is_bounded = steps is not None or tf is None or not isinstance(x, tf.data.Dataset)
    if not is_bounded and x.cardinality() == _INFINITE_CARDINALITY:
        raise DataError("The dataset never ends, and a forest reads it once. Remove its repeat().")
    return map(unpack, itertools.islice(x, steps))


def unpack(batch: Any) -> Batch:
    # PyTorch's loaders make lists of tuples.
    parts = (*batch,) if isinstance(batch, tuple | list) else (batch,)
    if not 1 <= len(parts) <= 3:
        raise DataError(f"A batch has {len(parts)} parts, but must be (inputs, labels, weights).")
    inputs, labels, weights, *_ = *parts, None, None
    return inputs, labels, weights


def _slices(x: Any, y: Any, weights: Any) -> Iterator[Batch]:
    if x is None or isinstance(x, str | bytes | Dataset):
        raise DataError(
            f"x is {x!r}, but must be a dataset of batches, or arrays. Files go to "
            "hr.GradientBoostedTrees or hr.RandomForest."
        )
    if hasattr(x, "items"):
        x = {key: _sliceable(each) for key, each in x.items()}
    elif isinstance(x, list | tuple) and all(getattr(each, "ndim", 0) for each in x):
        x = [_sliceable(each) for each in x]
    else:
        x = _sliceable(x)
    whole = x, *(None if each is None else _sliceable(each) for each in (y, weights))
    sizes = {each.shape[0] if len(each.shape) else 0 for each in _leaves(whole)}
    if len(sizes) != 1:
        raise DataError(f"The arrays have {sorted(sizes)} rows, but must all have one number.")
    rows = sizes.pop()
    if rows <= _ROWS_OF_A_SLICE or any(hasattr(each, "dense_shape") for each in _leaves(whole)):
        yield whole  # type: ignore[misc]
        return
    for start in range(0, rows, _ROWS_OF_A_SLICE):
        part = slice(start, start + _ROWS_OF_A_SLICE)
        yield keras.tree.map_structure(
            lambda each, p=part: each if each is None else each[p], whole
        )


def _leaves(nested: Any) -> list[Any]:
    return [each for each in keras.tree.flatten(nested) if each is not None]


def _sliceable(values: Any) -> Any:
    return values if _is_composite(values) else to_array(values)


def _is_composite(tensor: Any) -> bool:
    return hasattr(tensor, "row_splits") or hasattr(tensor, "dense_shape")


def to_array(tensor: Any) -> NDArray[Any]:
    if hasattr(tensor, "detach"):
        tensor = tensor.detach().cpu()
    if hasattr(tensor, "toarray"):
        raise DataError("A SciPy sparse matrix is not a tensor. Use headrace.sklearn for it.")
    return np.asarray(tensor)


def by_key(inputs: Any) -> dict[str, Any]:
    if hasattr(inputs, "items"):
        return {str(key): each for key, each in inputs.items()}
    if isinstance(inputs, list | tuple):
        return {str(index): each for index, each in enumerate(inputs)}
    return {_LONE: inputs}


def take_apart(key: str, tensor: Any, is_set: bool) -> tuple[list[Any], Callable[..., Columns]]:
    """Return plain tensors, which can leave a graph, and what makes columns of their arrays."""
    if isinstance(tensor, Mapping):
        raise DataError(f"Input {key!r} is a dict, but must be a tensor. Flatten the inputs.")
    if hasattr(tensor, "row_splits"):
        if len(tensor.shape) != 2:
            raise _bad_shape(key, tensor.shape)
        return [tensor.values, tensor.row_splits], (
            lambda items, splits: {key: Lists(items, np.diff(splits))}
        )
    if hasattr(tensor, "dense_shape"):
        parts = [tensor.indices, tensor.values, tensor.dense_shape]
        return parts, lambda *arrays: _sparse_columns(key, is_set, *arrays)
    return [tensor], lambda array: _dense_columns(key, is_set, array)


def _bad_shape(key: str, shape: Any) -> DataError:
    advice = "Reshape it." if len(shape) else "Call batch() on the dataset."
    return DataError(
        f"{key!r} has shape {tuple(shape)}, but needs a value or a vector for each row. {advice}"
    )


def _dense_columns(key: str, is_set: bool, array: NDArray[Any]) -> Columns:
    if array.ndim not in (1, 2):
        raise _bad_shape(key, array.shape)
    # As in TF-DF, so that a model gives the same inside a graph, whose floats have 32 bits.
    if array.dtype.kind == "f" or array.dtype.name == "bfloat16":
        array = array.astype(np.float32, copy=False)
    if is_set and array.ndim == 2:
        return {key: Lists(array.ravel(), np.full(len(array), array.shape[1]))}
    return _unrolled(key, array)


def _unrolled(key: str, array: NDArray[Any]) -> Columns:
    if array.ndim == 1 or array.shape[1] == 1:
        return {key: array.reshape(len(array))}
    return {f"{key}.{index}": each for index, each in enumerate(np.ascontiguousarray(array.T))}


def _sparse_columns(key: str, is_set: bool, *arrays: NDArray[Any]) -> Columns:
    """What a sparse tensor leaves out is missing."""
    places, values, shape = arrays
    if len(shape) not in (1, 2):
        raise _bad_shape(key, shape.tolist())
    if is_set:
        order = np.argsort(places[:, 0], kind="stable")
        return {key: Lists(values[order], np.bincount(places[:, 0], minlength=shape[0]))}
    size = [shape[0], *np.maximum(shape[1:], 1)]
    dense = np.full(size, b"", object) if values.dtype == object else np.full(size, np.nan)
    dense[tuple(places.T)] = values.astype(np.float32) if values.dtype.kind == "f" else values
    return _unrolled(key, dense)


def one_for_each_row(role: str, tensor: Any) -> NDArray[Any]:
    if tensor is None:
        raise DataError(
            "The batches have no labels. Pass y, or give pd_dataframe_to_tf_dataset a label."
        )
    if isinstance(tensor, Mapping):
        raise DataError(f"The {role} are a dict, but a forest has one task. Train one for each.")
    array = to_array(tensor)
    if array.ndim == 0:
        raise _bad_shape(role, ())
    if array.size != len(array) or array.dtype.kind not in "biuf":
        raise DataError(
            f"The {role} are {array.dtype} of shape {array.shape}, but must be one number for each "
            "row. Number classes from 0, as pd_dataframe_to_tf_dataset does."
        )
    return array.reshape(len(array))


def class_numbers(labels: NDArray[Any], rows_before: int) -> NDArray[np.int64]:
    is_class = (labels >= 0) & (labels <= _LARGEST_CLASS) & (labels == np.floor(labels + 0.0))
    if not is_class.all():
        row = int(is_class.argmin())
        raise DataError(
            f"Row {rows_before + row + 1}: the label is {labels[row]}, but a class must be a whole "
            f"number from 0 to {_LARGEST_CLASS}. Number the classes, or set task=Task.REGRESSION."
        )
    return labels.astype(np.int64)


def size_of(columns: Columns) -> int:
    """Return about how many bytes they hold."""
    total = 0
    for column in columns.values():
        for array in vars(column).values() if isinstance(column, Lists) else [column]:
            total += array.nbytes + sys.getsizeof(array[:0])
            if array.dtype == object:
                total += sum(map(sys.getsizeof, array))
    return total


def merged(parts: Sequence[Columns]) -> Columns:
    columns = {name: column for part in parts for name, column in part.items()}
    if len(columns) < sum(map(len, parts)):
        twice = next(name for name in columns if sum(name in part for part in parts) > 1)
        raise DataError(f"Two inputs give a feature named {twice!r}. Rename one.")
    return columns


def joined(parts: Sequence[Columns]) -> Columns:
    columns: Columns = {}
    for name in parts[0]:
        each: list[Any] = [part[name] for part in parts]
        if isinstance(each[0], Lists):
            items, lengths = zip(*((lists.items, lists.lengths) for lists in each), strict=True)
            columns[name] = Lists(np.concatenate(items), np.concatenate(lengths))
        else:
            columns[name] = np.concatenate(each)
    return columns


def to_data(columns: Columns) -> Any:
    """Return what the engine takes. A plain dict is the fastest way to predict a few rows."""
    has_lists = any(isinstance(column, Lists) for column in columns.values())
    return _WithLists(columns) if has_lists else columns


class _WithLists:
    def __init__(self, columns: Columns) -> None:
        self._columns = columns

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        made = [self._column(name, column) for name, column in self._columns.items()]
        return _native.stream_of_columns(list(self._columns), made)

    @staticmethod
    def _column(name: str, column: NDArray[Any] | Lists) -> _native.Column:
        if not isinstance(column, Lists):
            return _columns._to_column(name, column)
        offsets = np.concatenate([[0], np.cumsum(column.lengths)]).astype(np.int64)
        present = np.packbits(np.ones(len(column), bool), bitorder="little")
        # Said outright, since a batch without any item would not show its type.
        is_text = column.items.dtype == object
        convert = _native.Column.from_text if is_text else _columns._to_column
        return convert(name, column.items).in_lists(len(column), present, offsets)

"""From what users pass to a table to the arrays that the engine takes."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._errors import DataError, OptionError

Combiner: TypeAlias = Literal["sum", "mean", "sqrtn"]
Keys: TypeAlias = NDArray[Any] | list[Any]
# The offsets, the weights and the number of the combiner.
Bags: TypeAlias = tuple[NDArray[np.int64], NDArray[np.float32] | None, int]
Shape: TypeAlias = tuple[int, ...]

_COMBINERS = ("sum", "mean", "sqrtn")


def as_key_array(keys: ArrayLike, are_strings: bool) -> NDArray[Any]:
    """Return integers in int64 or int32, or strings as objects."""
    if are_strings:
        # NumPy's own strings would lose the NULs at their ends.
        return np.asarray(keys, dtype=object)
    array = _as_array("keys", keys)
    if array.dtype == np.float64 and isinstance(keys, list | tuple):
        # NumPy makes floats of integers that lie on both sides of 2**63.
        exact = np.asarray(keys, dtype=object)
        if all(isinstance(key, int) and key >= 0 for key in exact.flat):
            array = exact.astype(np.uint64)
    if array.dtype in (np.int64, np.int32):
        return array
    if array.dtype == np.uint64:
        return array.view(np.int64)
    if array.dtype.kind in "iu" or array.size == 0:
        return array.astype(np.int64)
    advice = {
        "f": "Floats cannot tell large ids apart: keep them in int64, and fill any nulls.",
        "O": "Each must be an integer of at most 64 bits or, with key_dtype 'string', a string.",
    }.get(array.dtype.kind, "For strings, set key_dtype to 'string'.")
    raise DataError(f"The keys are of type {array.dtype}, but the table's are integers. {advice}")


def flatten(keys: NDArray[Any]) -> Keys:
    flat = keys.ravel()
    return list(flat) if flat.dtype == object else flat


def as_floats(name: str, values: ArrayLike, shape: Shape) -> NDArray[np.float32]:
    array = _as_array(name, values)
    if array.dtype.kind not in "fiubV":
        raise DataError(f"The {name} are of type {array.dtype}, but must be numbers.")
    if array.shape != shape and not (array.size == 0 and 0 in shape):
        raise DataError(f"The {name} have shape {array.shape}, but must have shape {shape}.")
    return np.require(array, np.float32, ["C", "A"])


def as_bags(
    keys: NDArray[Any], offsets: ArrayLike | None, weights: ArrayLike | None, combiner: str
) -> tuple[Bags, Shape]:
    """Return the bags and their shape. Without offsets, the keys' last axis makes them."""
    if combiner not in _COMBINERS:
        raise OptionError(f"combiner is {combiner!r}, but must be one of {_COMBINERS}.")
    if offsets is None:
        if keys.ndim < 2:
            raise DataError(
                "Flat keys need offsets. Without them, give a row of keys for each bag."
            )
        shape = keys.shape[:-1]
        starts = np.arange(np.prod(shape) + 1, dtype=np.int64) * keys.shape[-1]
    else:
        starts = _as_array("offsets", offsets)
        if keys.ndim != 1 or starts.ndim != 1 or starts.dtype.kind not in "iu" or not starts.size:
            raise DataError(
                f"With offsets, the keys and the offsets must be flat, and the offsets integers "
                f"from 0 on. They have shapes {keys.shape} and {starts.shape}, in {starts.dtype}."
            )
        shape = (starts.size - 1,)
    factors = None if weights is None else as_floats("weights", weights, keys.shape)
    return (np.ascontiguousarray(starts, np.int64), factors, _COMBINERS.index(combiner)), shape


def _as_array(name: str, values: ArrayLike) -> NDArray[Any]:
    try:
        return np.asarray(values)
    except ValueError as error:
        raise DataError(
            f"The {name} are no array: {error} For ragged keys, use lookup_pooled with offsets."
        ) from None

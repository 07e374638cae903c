"""From what users pass to a table to the arrays that the engine takes."""

from __future__ import annotations

import math
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._device import DeviceArray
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
    check_shape(name, array.shape, shape)
    return np.require(array, np.float32, ["C", "A"])


def check_shape(name: str, found: Shape, wanted: Shape) -> None:
    if found != wanted and not (0 in found and 0 in wanted):
        raise DataError(f"The {name} have shape {found}, but must have shape {wanted}.")


def combiner_number(combiner: str, name: str = "combiner") -> int:
    if combiner not in _COMBINERS:
        raise OptionError(f"{name} is {combiner!r}, but must be 'sum', 'mean' or 'sqrtn'.")
    return _COMBINERS.index(combiner)


def as_offsets(offsets: ArrayLike) -> NDArray[np.int64]:
    array = _as_array("offsets", offsets)
    if array.dtype.kind not in "iu":
        raise DataError(f"The offsets are of type {array.dtype}, but must be integers from 0 on.")
    return np.asarray(array, np.int64, "C")


def shape_of_bags(keys: Shape, offsets: Shape | None) -> Shape:
    """Without offsets, the keys' last axis makes the bags."""
    if offsets is None and len(keys) < 2:
        raise DataError("Flat keys need offsets. Without them, give a row of keys for each bag.")
    if offsets is None:
        return keys[:-1]
    if len(keys) != 1 or len(offsets) != 1 or offsets == (0,):
        raise DataError(
            f"With offsets, the keys and the offsets must be flat, and the offsets start with 0. "
            f"They have shapes {keys} and {offsets}."
        )
    return (offsets[0] - 1,)


def as_bags(
    keys: NDArray[Any], offsets: ArrayLike | None, weights: ArrayLike | None, combiner: str
) -> tuple[Bags, Shape]:
    """Return the bags and their shape."""
    number = combiner_number(combiner)
    starts = None if offsets is None else as_offsets(offsets)
    shape = shape_of_bags(keys.shape, None if starts is None else starts.shape)
    if starts is None:
        starts = np.arange(math.prod(shape) + 1, dtype=np.int64) * keys.shape[-1]
    factors = None if weights is None else as_floats("weights", weights, keys.shape)
    return (starts, factors, number), shape


def _as_array(name: str, values: ArrayLike) -> NDArray[Any]:
    if isinstance(values, DeviceArray) or getattr(values, "is_cuda", False):
        raise DataError(
            f"The {name} are on a GPU, but must be on the host for this call. Only a table with "
            "device='cuda' takes them there, to read and write rows."
        )
    try:
        return np.asarray(values)
    except ValueError as error:
        raise DataError(
            f"The {name} are no array: {error} For ragged keys, use lookup_pooled with offsets."
        ) from None

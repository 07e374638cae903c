"""Turns NumPy, pandas and SciPy arrays and lists into Arrow columns, without pyarrow."""

from __future__ import annotations

import datetime
import decimal
import math
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._errors import DataError
from ._native import Column, stream_of_columns

Mask: TypeAlias = "NDArray[np.bool_] | None"

# Arrow's format strings, by NumPy's kind and size, and by its unit of time.
_NUMBER_FORMATS = {
    **{"i1": "c", "i2": "s", "i4": "i", "i8": "l"},
    **{"u1": "C", "u2": "S", "u4": "I", "u8": "L"},
    **{"f4": "f", "f8": "g"},
}
_TIME_UNITS = {"s": "s", "ms": "m", "us": "u", "ns": "n"}

_BOOLEANS = (bool, np.bool_)
_INTEGERS = (int, np.integer)
_FLOATS = (float, np.floating)
_NUMBERS = (*_BOOLEANS, *_INTEGERS, *_FLOATS, decimal.Decimal)
_TEXT = (str, bytes)
_TIMES = (datetime.date, np.datetime64)
# By name, so that pandas need not be imported.
_MISSING = {"NoneType", "NAType", "NaTType", "MaskedConstant"}
_NAMED_BY_TEXT = {"Interval", "Period", "UUID"}


def to_stream(columns: Iterable[tuple[object, object]]) -> object:
    """Return an Arrow stream capsule of pairs of a name and a column's values."""
    named = [(str(name), values) for name, values in columns]
    return stream_of_columns(
        [name for name, _ in named], [_to_column(name, values) for name, values in named]
    )


def is_sparse(values: object) -> bool:
    """Return whether this is one of SciPy's sparse matrices or arrays."""
    sparse = sys.modules.get("scipy.sparse")
    return bool(sparse and sparse.issparse(values))


def _to_column(name: str, values: Any) -> Column:
    if isinstance(values, np.ndarray):
        return _from_array(name, values)
    if is_sparse(values):
        return _from_sparse(name, values)
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(
        values, pandas.Series | pandas.Index | pandas.api.extensions.ExtensionArray
    ):
        return _from_pandas(name, pandas.Series(values, copy=False))
    if hasattr(values, "combine_chunks"):
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    if hasattr(values, "__arrow_c_array__"):
        return Column.from_capsules(*values.__arrow_c_array__())
    polars = sys.modules.get("polars")
    if polars and isinstance(values, polars.Series) and values.null_count():
        return _from_objects(name, values.to_list())  # NumPy would round large integers.
    if hasattr(values, "__array__"):
        return _from_array(name, np.asarray(values))
    if isinstance(values, Sequence) and not isinstance(values, _TEXT):
        return _from_objects(name, values)
    raise DataError(
        f"Column {name!r} is of type {type(values).__name__}, but must be an array or a list, "
        "with a value for each row."
    )


def _from_pandas(name: str, series: Any) -> Column:
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return _from_array(name, series.to_numpy())
    if dtype.name == "category":
        codes = series.array.codes
        if len(dtype.categories) == 0:
            return _from_objects(name, [None] * len(codes))
        return _numbers(codes, codes < 0).decoded_by(_to_column(name, dtype.categories))
    if str(getattr(dtype, "storage", "")).startswith("pyarrow"):
        return _to_column(name, series.array.__arrow_array__())
    if getattr(dtype, "tz", None) is not None:
        return _times(series.dt.tz_convert(None).to_numpy(), None, zone="UTC")
    if hasattr(dtype, "numpy_dtype") and dtype.kind in "biuf":
        filled = series.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return _numbers(filled, series.isna().to_numpy())
    return _from_array(name, np.asarray(series))


def _from_array(name: str, array: NDArray[Any]) -> Column:
    if array.ndim == 2:
        return _from_array(name, array.reshape(-1)).in_rows(*array.shape)
    if array.ndim != 1:
        raise DataError(
            f"Column {name!r} has shape {array.shape}, but must have one dimension, or two for "
            "a list in each row. Reshape it."
        )
    missing = None
    if hasattr(array, "mask"):
        array, missing = np.asarray(array), np.ma.getmaskarray(array)
    kind = array.dtype.kind
    if kind in "biuf":
        return _numbers(array, missing)
    if kind in "Mm":
        return _times(array, missing)
    if kind not in "OSUT":
        return _unsupported(len(array))
    if missing is not None:
        return _from_objects(name, np.where(missing, np.array(None), array.astype(object)))
    return Column.from_text(name, array) if kind in "SU" else _from_objects(name, array)


def _from_sparse(name: str, matrix: Any) -> Column:
    if matrix.ndim != 2 or matrix.shape[1] >= 2**31 or matrix.dtype.kind not in "biuf":
        raise DataError(
            f"Column {name!r} is a sparse array of {matrix.dtype} with shape {matrix.shape}, but "
            "must hold real numbers in rows and fewer than 2**31 columns. Reshape or convert it."
        )
    rows = matrix.tocsr()
    column = _vectors(rows)  # First, since it checks the offsets that SciPy would trust.
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
        column = _vectors(rows)
    return column


def _vectors(rows: Any) -> Column:
    # The engine widens values batch by batch, and allows for them to double.
    values = rows.data if rows.data.itemsize >= 4 else rows.data.astype(np.float32)
    indices, offsets = _numbers(rows.indices, None), _numbers(rows.indptr, None)
    return _numbers(values, None).in_vectors(indices, offsets, rows.shape[1])


def _column(arrow_format: str, values: NDArray[Any], rows: int, missing: Mask) -> Column:
    valid = None
    if missing is not None and missing.any():
        valid = np.packbits(~missing, bitorder="little")
    # Copies only what is strided, unaligned or in the other byte order.
    plain = np.require(values, values.dtype.newbyteorder("="), ["C", "A"])
    return Column.from_buffers(arrow_format, rows, [valid, plain])


def _numbers(array: NDArray[Any], missing: Mask) -> Column:
    if array.dtype.kind == "b":
        return _column("b", np.packbits(array, bitorder="little"), len(array), missing)
    if array.dtype.kind == "f" and array.itemsize not in (4, 8):
        array = array.astype(np.float32 if array.itemsize < 4 else np.float64)
    arrow_format = _NUMBER_FORMATS[f"{array.dtype.kind}{array.itemsize}"]
    return _column(arrow_format, array, len(array), missing)


def _times(array: NDArray[Any], missing: Mask, zone: str = "") -> Column:
    missing = np.isnat(array) if missing is None else missing | np.isnat(array)
    kind, unit = array.dtype.kind, np.datetime_data(array.dtype)[0]
    if kind == "M" and unit in ("Y", "M", "W", "D"):
        return _column("tdD", array.astype("M8[D]").astype(np.int32), len(array), missing)
    if unit not in _TIME_UNITS:
        unit = "ns" if unit in ("ps", "fs", "as") else "s"
    ticks = array.astype(f"{kind}8[{unit}]", copy=False).view(np.int64)
    arrow_format = f"ts{_TIME_UNITS[unit]}:{zone}" if kind == "M" else f"tD{_TIME_UNITS[unit]}"
    return _column(arrow_format, ticks, len(array), missing)


def _unsupported(rows: int) -> Column:
    """Return an empty struct, which the engine names only if the column is needed."""
    return Column.from_buffers("+s", rows, [None])


def _from_objects(name: str, values: Sequence[Any] | NDArray[Any]) -> Column:
    types = set(map(type, values))
    absent = {kind for kind in types if kind.__name__ in _MISSING}
    types -= absent
    floats = {kind for kind in types if issubclass(kind, _FLOATS)}
    # Among anything but floats, NaN only marks a gap.
    if floats and floats != types and all(v != v for v in values if type(v) in floats):
        absent, types = absent | floats, types - floats

    def all_are(*bases: type) -> bool:
        return all(issubclass(kind, bases) for kind in types)

    if not types:
        return Column.from_buffers("n", len(values), [None])
    if all_are(*_TEXT):
        return Column.from_text(name, values)
    missing = np.fromiter((type(v) in absent for v in values), bool, len(values))
    if all_are(list, tuple, np.ndarray):
        return _lists(name, values, missing)
    if all_are(*_NUMBERS):
        filled = [0 if gap else v for v, gap in zip(values, missing, strict=True)]
        if all_are(*_BOOLEANS):
            return _numbers(np.array(filled, bool), missing)
        if not all_are(*_BOOLEANS, *_INTEGERS):
            return _numbers(np.array(filled, np.float64), missing)
        low, high = int(min(filled)), int(max(filled))
        for dtype in (np.int64, np.uint64):
            if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
                return _numbers(np.array(filled, dtype), missing)
    present = [None if gap else v for v, gap in zip(values, missing, strict=True)]
    if all_are(*_TIMES):
        return _times(np.array([_in_utc(v) for v in present], "M8"), missing)
    # What is left is a mixture, or integers past 64 bits. A CSV file would hold those as text.
    scalars = (*_TEXT, *_NUMBERS, *_TIMES)
    if all(issubclass(kind, scalars) or kind.__name__ in _NAMED_BY_TEXT for kind in types):
        return Column.from_text(name, map(_as_text, present))
    return _unsupported(len(values))


def _lists(name: str, values: Iterable[Any], missing: NDArray[np.bool_]) -> Column:
    rows = [() if gap else v for v, gap in zip(values, missing, strict=True)]
    filled = [row for row in rows if getattr(row, "ndim", 1) != 1 or len(row) > 0]
    if any(getattr(row, "ndim", 1) != 1 for row in filled):
        return _unsupported(len(rows))
    offsets = np.zeros(len(rows) + 1, np.int64)
    np.cumsum([len(row) for row in rows], out=offsets[1:])
    dtypes = {getattr(row, "dtype", None) for row in filled}
    if len(dtypes) == 1 and isinstance(filled[0], np.ndarray):
        items = _from_array(name, np.concatenate(filled))
    else:
        items = _from_objects(name, [item for row in filled for item in row])
    return items.in_lists(len(rows), np.packbits(~missing, bitorder="little"), offsets)


def _in_utc(time: Any) -> Any:
    if getattr(time, "tzinfo", None) is None:
        return time
    return time.astimezone(datetime.timezone.utc).replace(tzinfo=None)


def _as_text(value: object) -> str | bytes | None:
    if value is None or isinstance(value, _TEXT):
        return value
    if isinstance(value, _BOOLEANS):
        return "true" if value else "false"
    if isinstance(value, _FLOATS):
        return None if math.isnan(value) else str(value).removesuffix(".0")
    return str(value)

"""Tables, on disk or in memory."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from . import _columns, _native
from ._errors import DataError
from ._keywords import Path, to_path


class _ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


class _ArrowBatch(Protocol):
    def __arrow_c_array__(self, requested_schema: Any = None) -> tuple[object, object]: ...


class _Frame(Protocol):
    def items(self) -> Any: ...


Data: TypeAlias = Path | Sequence[Path] | _ArrowStream | _ArrowBatch | _Frame

_PATH_TYPES = (str, bytes, os.PathLike)


class Dataset:
    """A table that is read in bounded pieces, as often as needed.

    Wherever a ``Dataset`` goes, so does anything that its constructor takes.

    Args:
        data: A Parquet or CSV file, a folder or a glob, or a list of them; a pandas, Polars or
            Arrow table; or a dict of arrays or lists. Files are listed now and read later, in name
            order. Plain numeric and Arrow columns are not copied, so leave them unchanged while
            the dataset is in use.

    Raises:
        IoError: If a path names no file.
        DataError: If ``data`` is no table, or its columns differ in length.
    """

    __module__ = "headrace"

    def __init__(self, data: Data) -> None:
        self._native: _native.Dataset
        self._origin: str
        if isinstance(data, Dataset):
            self._native, self._origin = data._native, data._origin
        elif (paths := _paths_in(data)) is not None:
            self._native = _native.Dataset.open_paths(paths)
            self._origin = repr(paths[0] if len(paths) == 1 else paths)
        else:
            self._native = _native.Dataset.open_stream(_to_stream(data))
            self._origin = f"<{type(data).__name__}>"

    def __len__(self) -> int:
        """Count the rows. Parquet answers from its footers; CSV is scanned once."""
        return self._native.num_rows()

    @property
    def schema(self) -> dict[str, str]:
        """Each column's type: boolean, integer, float, text, date, timestamp, null, unsupported."""
        return self._native.schema()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Stream all rows, in order and in their own types, to any Arrow consumer."""
        return self._native.to_stream()

    def __arrow_c_schema__(self) -> object:
        return _native.schema_of_stream(self._native.to_stream())

    def __repr__(self) -> str:
        return f"Dataset({self._origin})"


def _paths_in(data: object) -> list[str] | None:
    if isinstance(data, _PATH_TYPES):
        return [to_path(data)]
    if isinstance(data, list | tuple) and all(isinstance(item, _PATH_TYPES) for item in data):
        return [to_path(item) for item in data]
    return None


def _to_stream(data: Any) -> object:
    # pandas' own Arrow export needs pyarrow, and would turn the index into a column.
    pandas = sys.modules.get("pandas")
    if isinstance(data, Mapping) or (pandas and isinstance(data, pandas.DataFrame)):
        return _columns.to_stream(data.items())
    if isinstance(data, np.ndarray) and data.dtype.names:
        return _columns.to_stream((name, data[name]) for name in data.dtype.names)
    if hasattr(data, "__arrow_c_stream__"):
        return data.__arrow_c_stream__()
    if hasattr(data, "__arrow_c_array__"):
        return _native.stream_of_batch(*data.__arrow_c_array__())
    advice = (
        "Call its collect() first, or pass the files behind it."
        if hasattr(data, "collect")
        else "Pass paths, a pandas, Polars or Arrow table, or a dict from column names to arrays."
    )
    raise DataError(f"The data is of type {type(data).__name__}, which is no table. {advice}")

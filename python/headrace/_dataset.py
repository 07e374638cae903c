"""Tables, on disk or in memory."""

from __future__ import annotations

import enum
import json
import numbers
import os
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

from . import _columns, _native
from ._errors import DataError, OptionError
from ._expression import Expression
from ._keywords import (
    READ,
    RESOURCES,
    WRITE,
    Path,
    convert,
    drop_without_effect,
    to_count,
    to_names,
    to_path,
)
from ._launch import run_as_one, starts_workers
from ._options import ReadOptions, Resources, WriteKeywords

if TYPE_CHECKING:
    from typing_extensions import Unpack


class _ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


class _ArrowBatch(Protocol):
    def __arrow_c_array__(self, requested_schema: Any = None) -> tuple[object, object]: ...


class _Frame(Protocol):
    def items(self) -> Any: ...


class _Sparse(Protocol):
    def tocsr(self) -> Any: ...


Data: TypeAlias = Path | Sequence[Path] | _ArrowStream | _ArrowBatch | _Frame | _Sparse

_PATH_TYPES = (str, bytes, os.PathLike)
_MERLINS_TUNING = (
    "engine",
    "cpu",
    "npartitions",
    "part_size",
    "part_mem_fraction",
    "row_groups_per_part",
)
_MERLINS_WRITING = ("cats", "conts", "labels", "num_threads", "method")


class Dataset:
    """A table that is read in bounded pieces, as often as needed.

    Wherever a ``Dataset`` goes, so does anything that its constructor takes.

    Args:
        data: A Parquet, CSV or LibSVM file, a folder or a glob, local or by URI, or a list of
            them; a pandas, Polars or Arrow table; a dict of arrays, lists or SciPy sparse
            matrices; or one such matrix, which is the column ``features``. Files are listed now
            and read later, in name order. Plain numeric and Arrow columns and CSR matrices are
            not copied, so leave them unchanged while the dataset is in use.
        **options: How to read files, where the guess that ``describe`` shows is not wanted.

    Raises:
        IoError: If a path names no file.
        DataError: If ``data`` is no table, or its columns differ in length.
    """

    __module__ = "headrace"

    def __init__(self, data: Data, **options: Unpack[ReadOptions]) -> None:
        self._native: _native.Dataset
        self._text: str
        # How to make it again in another process.
        self._recipe: tuple[Any, ...]
        given = dict(options)
        drop_without_effect(given, _MERLINS_TUNING)
        stated = {
            name: value
            for name, value in convert(given, READ).items()
            if value is not None or name not in READ
        }
        if (paths := _paths_in(data)) is not None:
            self._native = _native.Dataset.open_paths(paths, stated)
            shown = "".join(f", {name}={value!r}" for name, value in stated.items())
            self._text = f"Dataset({paths[0] if len(paths) == 1 else paths!r}{shown})"
            self._recipe = (_reopen, (paths, stated))
        elif stated:
            raise OptionError(
                f"{min(stated)} is for reading files, but the data is a {type(data).__name__}."
            )
        elif isinstance(data, Dataset):
            self._native, self._text, self._recipe = data._native, data._text, data._recipe
        else:
            self._native = _native.Dataset.open_stream(_to_stream(data))
            self._text = f"Dataset(<{type(data).__name__}>)"
            self._recipe = (Dataset, (data,))

    __init__.__doc__ = ReadOptions.__doc__

    def __len__(self) -> int:
        """Count the rows. Parquet answers from its footers; CSV and a filter take one pass."""
        return self._native.num_rows()

    @property
    def schema(self) -> dict[str, str]:
        """Each column's type.

        That is boolean, integer, float, text, date, timestamp, null, list, vector or unsupported.
        """
        return self._native.schema()

    def describe(self, **resources: Unpack[Resources]) -> dict[str, Any]:
        """Return what ``headrace inspect --json`` prints: rows, columns and how files are read."""
        described: dict[str, Any] = json.loads(self._native.describe(convert(resources, RESOURCES)))
        return described

    def select(self, *columns: str | Iterable[str]) -> Dataset:
        """Return a view of these columns, by names or patterns with ``*`` and ``?``."""
        names = [name for each in columns for name in to_names("columns", each)]
        return self._view(self._native.select(names), "select", names)

    def filter(self, condition: Expression) -> Dataset:
        """Return a view of the rows where ``condition`` is true, such as ``col("age") >= 18``."""
        if not isinstance(condition, Expression):
            raise OptionError(
                f"The condition is of type {type(condition).__name__}, but must be made with "
                'hr.col, as in hr.col("age") >= 18.'
            )
        return self._view(self._native.filter(condition._native), "filter", condition)

    def head(self, rows: int = 5) -> Dataset:
        """Return a view of the first rows."""
        return self._view(self._native.head(to_count("rows", rows)), "head", rows)

    def sample(self, fraction: float, seed: int = 0) -> Dataset:
        """Return a view of that share of the rows, chosen at random and in their own order."""
        part = self._native.sample(_fractions([fraction])[0], to_count("seed", seed))
        return self._view(part, "sample", fraction, seed)

    def split(self, fractions: float | Iterable[float], seed: int = 0) -> tuple[Dataset, ...]:
        """Divide the rows at random: a view for each fraction, and one for the rest if any is left.

        Example:
            >>> train, test = data.split(0.8)
        """
        shares = _fractions(fractions if isinstance(fractions, Iterable) else [fractions])
        parts = self._native.split(shares, to_count("seed", seed))
        views = tuple(self._view(part, "split", shares, seed) for part in parts)
        for index, view in enumerate(views):
            view._text += f"[{index}]"
            view._recipe = (_part, (self, shares, seed, index))
        return views

    def to_parquet(self, output_path: Path, **keywords: Unpack[WriteKeywords]) -> None:
        """Write a folder of Parquet files, which appears whole or not at all.

        It replaces an earlier output. After a crash the same call goes on from the last file.

        Args:
            output_path: The folder.
            **keywords: ``output_files``, ``shuffle`` with ``seed``, ``partition_on`` and
                ``row_group_size``, the resources, and ``workers``.

        Raises:
            IoError: If the folder holds something else.
        """
        given = dict(keywords)
        if count := given.pop("out_files_per_proc", None):
            given.setdefault("output_files", count)
        drop_without_effect(given, _MERLINS_WRITING)
        if isinstance(given.get("shuffle"), enum.Enum):
            given["shuffle"] = True
        arguments = (self, to_path(output_path), convert(given, WRITE))
        if starts_workers(arguments[2]):
            run_as_one(_write, arguments, given["workers"])
        else:
            _write(*arguments)

    def _view(self, native: _native.Dataset, method: str, *arguments: object) -> Dataset:
        view = Dataset(self)
        view._native = native
        view._text += f".{method}({', '.join(map(repr, arguments))})"
        view._recipe = (getattr(Dataset, method), (self, *arguments))
        return view

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Stream all rows, in order and in their own types, to any Arrow consumer."""
        return self._native.to_stream()

    def __arrow_c_schema__(self) -> object:
        return _native.schema_of_stream(self._native.to_stream())

    def __repr__(self) -> str:
        return self._text


def _write(data: Dataset, path: str, keywords: dict[str, object]) -> None:
    data._native.to_parquet(path, keywords)


def _reopen(paths: list[str], options: Any) -> Dataset:
    return Dataset(paths, **options)


def _part(data: Dataset, shares: list[float], seed: int, index: int) -> Dataset:
    return data.split(shares, seed)[index]


def _fractions(values: Iterable[object]) -> list[float]:
    fractions = []
    for value in values:
        if not isinstance(value, numbers.Real):
            raise OptionError(f"A fraction is {value!r}, but must be a number from 0 to 1.")
        fractions.append(float(value))
    return fractions


def _paths_in(data: object) -> list[str] | None:
    if isinstance(data, _PATH_TYPES):
        return [to_path(data)]
    if isinstance(data, list | tuple) and all(isinstance(item, _PATH_TYPES) for item in data):
        return [to_path(item) for item in data]
    return None


def _to_stream(data: Any) -> object:
    if _columns.is_sparse(data):
        return _columns.to_stream([("features", data)])
    # pandas' own Arrow export needs pyarrow, and would turn the index into a column.
    pandas = sys.modules.get("pandas")
    if isinstance(data, Mapping) or (pandas and isinstance(data, pandas.DataFrame)):
        return _columns.to_stream(data.items())
    if isinstance(data, np.ndarray) and data.dtype.names:
        return _columns.to_stream((name, data[name]) for name in data.dtype.names)
    if hasattr(data, "__arrow_c_stream__"):
        if type(data).__module__.startswith("pyspark.sql."):
            warnings.warn(
                "This brings all rows of a Spark DataFrame into this process's memory. For a large "
                "one, use headrace.spark, or write it as Parquet and pass the path.",
                stacklevel=3,
            )
        return data.__arrow_c_stream__()
    if hasattr(data, "__arrow_c_array__"):
        return _native.stream_of_batch(*data.__arrow_c_array__())
    advice = (
        "Call its collect() first, or pass the files behind it."
        if hasattr(data, "collect")
        else "Pass paths, a pandas, Polars or Arrow table, or a dict from column names to arrays."
    )
    raise DataError(f"The data is of type {type(data).__name__}, which is no table. {advice}")

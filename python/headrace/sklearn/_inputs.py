"""Turns scikit-learn's ``X`` into named columns."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from sklearn.utils.validation import check_array, validate_data

from .._errors import DataError, Error

# The name that `Dataset` gives a sparse matrix.
VECTOR = "features"
_DENSE_CELLS = 1 << 22


class _DataTypeError(DataError, TypeError):
    """scikit-learn's callers expect a TypeError for a value of the wrong type."""


@contextlib.contextmanager
def own_errors() -> Iterator[None]:
    """Make what scikit-learn's validation raises an ``hr.Error`` too."""
    try:
        yield
    except Error:
        raise
    except TypeError as error:
        raise _DataTypeError(*error.args) from error
    except ValueError as error:
        raise DataError(*error.args) from error


def check_features(estimator: Any, X: Any, *, reset: bool) -> Any:
    """Return a frame, a matrix or a CSR matrix, and record or compare its names and width."""
    with own_errors():
        if _is_frame(X):
            if 0 in X.shape:
                raise DataError(f"X has shape {X.shape}, but needs a row and a column at least.")
        else:
            if isinstance(X, list | tuple) and np.asarray(X).dtype.kind in "SU":
                X = np.array(X, object)  # NumPy would turn the numbers beside text into text.
            X = check_array(
                X,
                accept_sparse="csr",
                dtype=None,
                order="F",
                ensure_all_finite=False,
                estimator=estimator,
                input_name="X",
            )
        return validate_data(estimator, X, reset=reset, skip_check_array=True)


@dataclass(frozen=True)
class Layout:
    """The columns that ``fit`` saw. Later input is matched to them by position."""

    names: list[str]
    is_sparse: bool

    @classmethod
    def of(cls, estimator: Any, X: Any) -> Layout:
        names = getattr(estimator, "feature_names_in_", None)
        if scipy.sparse.issparse(X):
            return cls([f"{VECTOR}[{index}]" for index in range(X.shape[1])], True)
        if names is None:
            return cls([f"x{index}" for index in range(X.shape[1])], False)
        if len(set(names)) < len(names):
            twice = next(name for name in names if list(names).count(name) > 1)
            raise DataError(f"X has more than one column named {twice!r}. Rename one.")
        return cls(list(names), False)

    def columns(self, X: Any) -> dict[str, Any]:
        with own_errors():
            if self.is_sparse:
                dense = not scipy.sparse.issparse(X)
                return {VECTOR: scipy.sparse.csr_array(np.asarray(X, float) if dense else X)}
            if scipy.sparse.issparse(X):
                X = X.toarray(order="F")
            values = _series(X) if _is_frame(X) else map(_array_column, X.T)
            return dict(zip(self.names, values, strict=True))

    def pieces(self, X: Any) -> Iterator[dict[str, Any]]:
        """As ``columns``, but a sparse matrix that has to become dense does so piece by piece."""
        if self.is_sparse or not scipy.sparse.issparse(X):
            yield self.columns(X)
            return
        rows = max(1, _DENSE_CELLS // X.shape[1])
        for start in range(0, X.shape[0], rows):
            yield self.columns(X[start : start + rows])

    def unused_name(self, wanted: object, fallback: str, *others: str) -> str:
        name = wanted if isinstance(wanted, str) and wanted else fallback
        while name in self.names or name in (VECTOR, *others):
            name += "_"
        return name


def numbered_categories(columns: dict[str, Any]) -> list[str]:
    """Return pandas' categoricals of numbers, which the engine would take as numbers."""
    return [
        name
        for name, values in columns.items()
        if hasattr(getattr(values, "dtype", None), "categories")
        and getattr(getattr(values.dtype.categories, "dtype", None), "kind", "O") in "iuf"
    ]


def _is_frame(X: Any) -> bool:
    return hasattr(X, "columns") and hasattr(X, "shape")


def _series(frame: Any) -> list[Any]:
    if hasattr(frame, "iloc"):
        return [series for _, series in frame.items()]
    return list(frame.get_columns() if hasattr(frame, "get_columns") else frame.columns)


def _array_column(values: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.kind != "O" or any(isinstance(each, str | bytes) for each in values):
        return values
    try:
        return values.astype(np.float64)
    except TypeError:
        # pandas' NA is no number, but the engine knows it.
        np.array([each for each in values if type(each).__name__ != "NAType"], np.float64)
        return values

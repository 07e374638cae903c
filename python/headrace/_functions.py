"""The user's functions, as the engine calls them. They answer with text where they would raise."""

from __future__ import annotations

import importlib.util
import inspect
import json
import traceback
from collections.abc import Callable
from typing import Any

from ._errors import OptionError
from ._keywords import to_plain

# A frame's index starts here, so that one which a function has numbered anew is told apart.
_FIRST_ROW = 1 << 40


def name_of(function: object) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def takes_frame(function: Callable[..., Any]) -> bool:
    """Whether it needs a second argument."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return False
    kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    return sum(each.kind in kinds and each.default is each.empty for each in parameters) > 1


def _failure(function: object, error: Exception) -> str:
    place = traceback.extract_tb(error.__traceback__)[-1]
    return (
        f"The function {name_of(function)!r} raised {type(error).__name__} "
        f"({place.filename}, line {place.lineno}): {error}"
    )


class _Stream:
    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._capsule


def _nullable(kind: Any) -> Any:
    """NumPy's integers would become floats in only those batches that have a null."""
    import pandas as pd
    import pyarrow as pa

    if pa.types.is_integer(kind):
        return pd.api.types.pandas_dtype(str(kind).replace("uint", "UInt").replace("int", "Int"))
    return pd.BooleanDtype() if pa.types.is_boolean(kind) else None


def _mask(function: Callable[..., Any], frame: Any) -> Any:
    frame.index += _FIRST_ROW
    result = function(frame)
    if getattr(result, "ndim", 1) == 1:
        return result
    if not result.index.isin(frame.index).all():
        raise ValueError("it must keep the index of the rows, or give a mask")
    return frame.index.isin(result.index)


def for_batches(function: object) -> Callable[[object, int | None], object]:
    """Return what takes and gives Arrow streams. Without a column it is for Filter."""
    if not callable(function):
        raise OptionError(f"A function is needed, but this is of type {type(function).__name__}.")
    for package in ("pandas", "pyarrow"):
        if importlib.util.find_spec(package) is None:
            raise OptionError(
                f"A function in a workflow needs {package}. Install it, or use hr.col."
            )
    with_frame = takes_frame(function)

    def call(capsule: object, column: int | None) -> object:
        import pyarrow as pa

        try:
            frame = pa.table(_Stream(capsule)).to_pandas(types_mapper=_nullable, use_threads=False)
            if column is None:
                result = _mask(function, frame)
            else:
                result = function(frame.iloc[:, column], *[frame] * with_frame)
            values = pa.array(result, from_pandas=True)
            return pa.table({"result": values}).__arrow_c_stream__()
        except Exception as error:
            return _failure(function, error)

    return call


def for_names(function: Callable[[str], object]) -> Callable[[str], bytes | str]:
    """Return what gives the answer for a column as JSON."""

    def call(column: str) -> bytes | str:
        try:
            return json.dumps(to_plain("its answer", function(column))).encode()
        except Exception as error:
            return _failure(function, error)

    return call

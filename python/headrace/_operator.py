"""Turns the arguments of an operator into what the engine takes, by their declared types."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from . import _functions, _native
from ._dataset import Dataset
from ._errors import OptionError
from ._expression import Expression
from ._graph import ColumnSelector, Graph, Step, to_graph
from ._keywords import OPS, drop_without_effect, to_names, to_plain
from ._schema import parts_of

_NVTABULARS_TUNING = (
    "cache",
    "cardinality_memory_limit",
    "cat_cache",
    "kind_ext",
    "on_device",
    "on_host",
    "out_path",
    "search_sorted",
    "split_every",
    "split_out",
    "tree_width",
)
_NVTABULARS_ABSENT = {
    "start_index": "Ids have the layout that NVTabular has had since 23.06.",
    "na_sentinel": "A missing value always has id 1.",
    "drop_folds": "The folds are not given as a column.",
}


class Operator(Step):
    """Base of the operators. One holds only its arguments, so it can stand in many places."""

    __module__ = "headrace.ops"

    def __init__(self, name: str, arguments: Mapping[str, Any], borrowed: dict[str, Any]) -> None:
        self._name = name
        self._options: dict[str, Any] = {}
        self._attached: dict[str, Expression | Dataset | Graph] = {}
        self._function: Callable[..., Any] | None = None
        self._by_column: Callable[[str], Any] | None = None
        if borrowed.get("drop_folds", True):
            borrowed.pop("drop_folds", None)
        for key in borrowed.keys() & _NVTABULARS_ABSENT.keys():
            raise OptionError(f"{name}: {key} is not supported. {_NVTABULARS_ABSENT[key]}")
        drop_without_effect(borrowed, _NVTABULARS_TUNING, stacklevel=4)
        # An unknown name goes on without its value, for the engine to suggest the nearest.
        self._options |= dict.fromkeys(borrowed)
        for key, value in arguments.items():
            if value is not None:
                self._take(key, OPS[name][key]["type"], value)
        self._after(to_graph([]))

    def _take(self, key: str, declared: str, value: Any) -> None:
        if declared == "expressions" or (declared == "condition" and not callable(value)):
            self._take_expressions(value if declared == "expressions" else {key: value})
        elif declared in ("function", "condition"):
            self._function = value
            if declared == "function" and callable(value):
                self._options["takes_frame"] = _functions.takes_frame(value)
        elif callable(value) and declared in ("renaming", "list[float] by column"):
            self._by_column = value
        elif declared == "table":
            self._take_table(key, value)
        elif declared == "tables":
            if not isinstance(value, Mapping):
                raise OptionError(f"{self._name}: {key} must be a dict by the names of columns.")
            for column, table in value.items():
                self._attached[f"{key}:{column}"] = _to_vocabulary(table)
        elif declared == "columns" and _is_graph(value):
            self._attached[key] = to_graph(value)
        else:
            self._options[key] = _convert(key, declared, value)

    def _take_expressions(self, expressions: Mapping[str, object]) -> None:
        for name, each in expressions.items():
            if not isinstance(each, Expression):
                raise OptionError(
                    f"{self._name}: {name} is of type {type(each).__name__}, but must be made "
                    'with hr.col, as in hr.col("a") > 0.'
                )
            self._attached[name] = each

    def _take_table(self, key: str, value: Any) -> None:
        if hasattr(value, "tocoo") and key.endswith("_features"):
            entries = value.tocoo()
            self._options[key.replace("_features", "_rows")] = int(value.shape[0])
            value = {"id": entries.row, "feature": entries.col, "value": entries.data}
        self._attached[key] = Dataset(value)

    def _after(self, graph: Graph) -> _native.Graph:
        function, by_column = self._function, self._by_column
        return graph._native.apply(
            self._name,
            json.dumps(self._options),
            {name: each._native for name, each in self._attached.items()},
            None if function is None else _functions.for_batches(function),
            self._function_name(),
            by_column and _functions.for_names(by_column),
        )

    def _function_name(self) -> str:
        return str(self._options.get("label") or _functions.name_of(self._function))

    def __rshift__(self, step: object) -> Graph:
        return to_graph(self)

    def __repr__(self) -> str:
        table = OPS[self._name]
        given = {k: v for k, v in self._options.items() if k in table and v != table[k]["default"]}
        shown = ", ".join(f"{name}={value!r}" for name, value in (given | self._attached).items())
        return f"{self._name}({shown})"


def _is_graph(value: object) -> bool:
    parts = value if isinstance(value, list | tuple) else [value]
    return any(isinstance(each, Graph | ColumnSelector) for each in parts)


def _to_vocabulary(table: Any) -> Dataset:
    is_values = isinstance(table, list | tuple | range | np.ndarray) or hasattr(table, "dtype")
    if is_values or (hasattr(table, "type") and not hasattr(table, "columns")):
        return Dataset({"value": list(table) if isinstance(table, range | tuple) else table})
    return Dataset(table)


def _dtype_name(value: Any) -> str:
    if value is str or (isinstance(value, str) and value in ("str", "string")):
        return "string"
    try:
        return str(np.dtype(value).name)
    except TypeError:
        return str(value).removeprefix("torch.")


def _convert(key: str, declared: str, value: Any) -> Any:
    if declared.endswith(" by column") and isinstance(value, Mapping):
        each = declared.removesuffix(" by column")
        return {str(column): _convert(key, each, item) for column, item in value.items()}
    if declared == "dtype":
        return _dtype_name(value)
    if key == "tags":
        return [part for tag in to_names(key, value) for part in parts_of(tag)]
    if key == "aggs":
        aggs = value if isinstance(value, list | tuple) else [value]
        return [getattr(agg, "__name__", agg) for agg in aggs]
    if declared.startswith("list[str]") or declared == "columns":
        return to_names(key, value)
    plain = to_plain(key, os.fspath(value) if isinstance(value, os.PathLike) else value)
    if declared.startswith("int") and isinstance(plain, float) and plain.is_integer():
        return int(plain)
    return [plain] if declared == "list[int]" and not isinstance(plain, list) else plain

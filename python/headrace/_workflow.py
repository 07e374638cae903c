"""Feature workflows."""

from __future__ import annotations

import copy
import json
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from . import _functions, _job, _native, _packing
from ._dataset import Data, Dataset
from ._errors import OptionError
from ._graph import Columns, Graph, to_graph
from ._keywords import (
    RESOURCES,
    TRAIN_RESOURCES,
    Path,
    convert,
    drop_without_effect,
    to_names,
    to_path,
)
from ._launch import run_as_one, starts_workers
from ._operator import Operator
from ._options import Resources, TrainResources
from ._schema import ColumnSchema, Schema

if TYPE_CHECKING:
    from typing_extensions import Unpack

Functions: TypeAlias = Mapping[str, Callable[..., Any]]
Sizes: TypeAlias = dict[str, tuple[int, int]]


class Workflow:
    """A graph of operators that learns from one table, and then transforms any.

    Args:
        output_node: The columns to give, such as ``(["city"] >> ops.Categorify()) + ["label"]``.
        client: NVTabular's Dask client. It has no effect.

    Example:
        >>> hr.Workflow(graph).fit("train/").transform("test/").to_parquet("ready/")
    """

    __module__ = "headrace"

    def __init__(self, output_node: Columns, client: object = None) -> None:
        drop_without_effect({"client": client}, ["client"])
        self._graph: Graph | None = to_graph(output_node)
        self._native = _native.Workflow(self._graph._native)
        self._removed: list[str] = []
        self._functions = _functions_in(self._graph, self._native.functions())

    @classmethod
    def _of(cls, native: _native.Workflow, functions: Functions | None) -> Workflow:
        self = cls.__new__(cls)
        self._graph, self._removed, self._functions = None, [], dict(functions or {})
        calls = {name: _functions.for_batches(each) for name, each in self._functions.items()}
        self._native = native.with_functions(calls) if calls else native
        return self

    @classmethod
    def load(cls, path: Path, functions: Functions | None = None) -> Workflow:
        """Read a folder that ``save`` wrote.

        Args:
            path: The folder.
            functions: The Python functions that the workflow calls, by name.

        Raises:
            SnapshotError: If the folder holds no intact workflow.
        """
        return cls._of(_native.Workflow.load(to_path(path)), functions)

    def save(self, path: Path) -> None:
        """Write a folder. A crash or an error leaves the workflow that was there, or this one."""
        self._native.save(to_path(path))
        self._warn_of_functions()

    def _warn_of_functions(self) -> None:
        if names := self._native.functions():
            shown = ", ".join(f"{name!r}: ..." for name in names)
            warnings.warn(
                "The workflow calls Python functions, which are not saved. Give them again, as in "
                f"load(path, functions={{{shown}}}), or use expressions.",
                stacklevel=3,
            )

    def fit(self, data: Data, **resources: Unpack[TrainResources]) -> Workflow:
        """Learn from ``data``, and return this workflow. The same rows give the same result.

        Args:
            data: A ``Dataset``, or anything that one can be made from.
            **resources: As for training: ``threads``, ``memory``, ``workers``, and a ``checkpoint``
                folder, from which the same call goes on after a crash.

        Raises:
            DataError: For a missing column, a wrong type, or two columns with one name.
            ResourceError: If ``memory`` is too small. The message gives a figure that would do.
        """
        converted = convert(resources, TRAIN_RESOURCES)
        if not starts_workers(converted):
            self._native = self._native.fit(Dataset(data)._native, converted, False)
            return self
        arguments = (self._unfitted(), Dataset(data), converted)
        return self._adopt(run_as_one(fit_for_first, arguments, converted["workers"]))

    def fit_schema(self, data: Data) -> Workflow:
        """Check the names and types alone, and return this workflow."""
        self._native = self._native.fit_schema(Dataset(data)._native)
        return self

    def transform(
        self, data: Data, training: bool | None = None, **resources: Unpack[Resources]
    ) -> Dataset:
        """Return a view of ``data`` whose columns are computed when they are read.

        Args:
            data: A ``Dataset``, or anything that one can be made from.
            training: Whether TargetEncoding leaves out each row's fold. By default it does for the
                rows of ``fit``.
            **resources: For the pass that finds the types of a CSV file. Whatever reads the result
                has resources of its own.
        """
        rows = Dataset(data)
        flag = None if training is None else bool(training)
        view = Dataset(rows)
        view._native = self._native.transform(rows._native, flag, convert(resources, RESOURCES))
        view._text = f"Workflow.transform({rows!r})"
        view._recipe = (Workflow.transform, (copy.copy(self), rows, flag))
        return view

    def fit_transform(self, data: Data, **resources: Unpack[TrainResources]) -> Dataset:
        """``fit``, and then ``transform`` the same rows."""
        rows = Dataset(data)
        return self.fit(rows, **resources).transform(rows, training=True)

    def remove_inputs(self, names: str | Iterable[str]) -> Workflow:
        """Drop the outputs that need these columns of the data, and return this workflow."""
        removed = to_names("names", names)
        self._native = self._native.without_inputs(removed)
        self._removed = [*self._removed, *removed]
        return self

    def clear_stats(self) -> None:
        """Forget what ``fit`` has learned."""
        self._native = self._native.without_statistics()

    def describe(self) -> dict[str, Any]:
        """Return what ``headrace inspect --json`` prints."""
        return dict(json.loads(self._native.describe()))

    @property
    def output_schema(self) -> Schema:
        """The columns that ``transform`` gives."""
        return Schema(
            ColumnSchema(c["name"], c["type"], c["is_list"], frozenset(c["tags"]), c["properties"])
            for c in self._described("columns")
        )

    @property
    def input_columns(self) -> list[str]:
        """The columns that ``transform`` reads."""
        return self._described("inputs")

    def _described(self, key: str) -> list[Any]:
        described = self.describe()
        if described["columns"] is None:
            raise OptionError("The workflow has not met any data. Call fit or fit_schema first.")
        return list(described[key])

    def _unfitted(self) -> Workflow:
        bare = copy.copy(self)
        bare.clear_stats()
        return bare

    def _adopt(self, files: dict[str, bytes] | None) -> Workflow:
        """Take over what ``fit_for_first`` has given."""
        self._native = _from_files(files or {}, self._functions)._native
        return self

    def __copy__(self) -> Workflow:
        other = type(self).__new__(type(self))
        other.__dict__.update(self.__dict__)
        return other

    def __reduce__(self) -> tuple[Any, ...]:
        """Unlike ``save``, a pickle holds the functions too, as pickle holds any."""
        if self._graph is not None and not self._native.is_fitted():
            return _from_graph, (self._graph, self._removed)
        return _from_files, (_packing.files_of(self._native.save), self._functions)

    def __repr__(self) -> str:
        described = self.describe()
        names = ", ".join(dict.fromkeys(described["operators"])) or "no operators"
        return f"<Workflow: {names}; {'fitted' if described['fitted'] else 'not fitted'}>"


def fit_for_first(
    workflow: Workflow, rows: Dataset, resources: dict[str, object], whole_process: bool = False
) -> dict[str, bytes] | None:
    """Fit in a worker. Rank 0 returns the files of the result."""
    fitted = workflow._native.fit(rows._native, resources, whole_process)
    return _packing.files_of(fitted.save) if _job.place()[0] == 0 else None


def get_embedding_sizes(source: Workflow | Schema) -> Sizes | tuple[Sizes, Sizes]:
    """Return ``{column: (cardinality, width)}`` for the columns of ids of a fitted workflow.

    If some are lists, the result is two such dicts, and the second has those.
    """
    if isinstance(source, Workflow) and not source._native.is_fitted():
        raise OptionError("The workflow has not counted its categories. Call fit first.")
    plain: Sizes = {}
    lists: Sizes = {}
    for column in source.output_schema if isinstance(source, Workflow) else source:
        if sizes := column.properties.get("embedding_sizes"):
            found = lists if column.is_list else plain
            found[column.name] = (sizes["cardinality"], sizes["dimension"])
    return (plain, lists) if lists else plain


def _from_graph(graph: Graph, removed: list[str]) -> Workflow:
    return Workflow(graph).remove_inputs(removed)


def _from_files(files: dict[str, bytes], functions: Functions) -> Workflow:
    with _packing.unpacked(files) as folder:
        return Workflow.load(folder, functions)


def _functions_in(graph: Graph, names: list[str]) -> dict[str, Callable[..., Any]]:
    """``names`` are in the engine's order, in which a step comes after all that it needs."""
    found: list[Callable[..., Any]] = []
    seen: set[int] = set()

    def visit(part: object) -> None:
        if isinstance(part, Operator):
            for _, attached in sorted(part._attached.items(), key=lambda item: item[0]):
                visit(attached)
            found.extend([] if part._function is None else [part._function])
        elif isinstance(part, Graph) and id(part) not in seen:
            seen.add(id(part))
            for each in part._recipe[1]:
                visit(each)

    if names:
        visit(graph)
    return dict(zip(names, found, strict=True))

"""The graph of a workflow, as NVTabular writes it: ``columns >> operator``, ``+`` and ``-``."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from . import _native
from ._errors import OptionError
from ._keywords import to_names
from ._schema import parts_of

Names: TypeAlias = str | Iterable[str | Iterable[str]]
Columns: TypeAlias = "Graph | ColumnSelector | Names | Iterable[Graph]"


class Graph:
    """Some columns, and how they come about. ``["a", "b"] >> hr.ops.LogOp()`` is one."""

    __module__ = "headrace"

    def __init__(self, native: _native.Graph, *recipe: Any) -> None:
        self._native = native
        # How to make it again in another process.
        self._recipe = recipe

    def __rshift__(self, step: Step | Callable[..., Any]) -> Graph:
        if isinstance(step, type) and issubclass(step, Step):
            step = step()
        if not isinstance(step, Step):
            from .ops import LambdaOp

            step = LambdaOp(step)
        return Graph(step._after(self), operator.rshift, (self, step))

    def __add__(self, other: Columns) -> Graph:
        added = to_graph(other)
        # A long sum stays one level deep, since pickle goes down by recursion.
        parts = self._recipe[1] if self._recipe[0] is _sum else (self,)
        return Graph(self._native.plus(added._native), _sum, (*parts, added))

    def __radd__(self, other: Columns) -> Graph:
        return self if other == 0 else to_graph(other) + self  # type: ignore[comparison-overlap]

    def __sub__(self, other: Columns) -> Graph:
        if isinstance(other, Graph | ColumnSelector):
            less = other if isinstance(other, Graph) else self >> other
            return Graph(self._native.minus(less._native), operator.sub, (self, less))
        names = [name for group in _groups(other) for name in group]
        return Graph(self._native.without(names), operator.sub, (self, names))

    def __rsub__(self, other: Columns) -> Graph:
        return to_graph(other) - self

    def __getitem__(self, names: Names) -> Graph:
        return self >> ColumnSelector(names)

    # Otherwise Python would iterate through __getitem__ for ever.
    __iter__ = None

    def __reduce__(self) -> tuple[Any, ...]:
        return self._recipe

    def __repr__(self) -> str:
        make, parts = self._recipe
        if make is to_graph:
            return repr([group if len(group) > 1 else group[0] for group in parts[0]])
        sign = {operator.rshift: " >> ", operator.sub: " - ", _sum: " + "}[make]
        return f"({sign.join(map(repr, parts))})"


class _StepType(type):
    def __rrshift__(cls, columns: Columns) -> Graph:
        return to_graph(columns) >> cls


class Step(metaclass=_StepType):
    """What may stand on the right of ``>>``."""

    def _after(self, graph: Graph) -> _native.Graph:
        raise NotImplementedError

    def __rrshift__(self, columns: Columns) -> Graph:
        return to_graph(columns) >> self


class ColumnSelector(Step):
    """Columns by names, by groups of names, or by any of some tags."""

    __module__ = "headrace"

    def __init__(
        self,
        names: Names | None = None,
        subgroups: Iterable[ColumnSelector] | None = None,
        tags: str | Iterable[str] | None = None,
    ) -> None:
        self._groups = _groups(names or [])
        self._groups += [each.names for each in subgroups or []]
        self.tags = to_names("tags", tags or [])

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for group in self._groups for name in group))

    def _after(self, graph: Graph) -> _native.Graph:
        chosen = graph._native.select(self._groups, [t for t in self.tags if parts_of(t) == [t]])
        for first, *others in map(parts_of, self.tags):
            if others:
                chosen = chosen.plus(graph._native.select([], [first]).select([], others))
        return chosen

    def __rshift__(self, step: Step | Callable[..., Any]) -> Graph:
        return to_graph(self) >> step

    def __add__(self, other: Columns) -> Graph:
        return to_graph(self) + other

    def __radd__(self, other: Columns) -> Graph:
        return to_graph(other) + self

    def __repr__(self) -> str:
        return f"ColumnSelector({self._groups}, tags={self.tags})"


def to_graph(columns: Any) -> Graph:
    if isinstance(columns, Graph):
        return columns
    if isinstance(columns, ColumnSelector):
        return to_graph("*") >> columns if columns.tags else to_graph(columns._groups)
    if isinstance(columns, list | tuple) and any(isinstance(each, Graph) for each in columns):
        return _sum(*(each if isinstance(each, Graph) else to_graph([each]) for each in columns))
    groups = _groups(columns)
    return Graph(_native.Graph.of_groups(groups), to_graph, (groups,))


def _sum(*parts: Graph) -> Graph:
    return functools.reduce(operator.add, parts)


def _groups(columns: Any) -> list[list[str]]:
    if isinstance(columns, str):
        return [[columns]]
    if isinstance(columns, Step):
        raise OptionError(f"{columns!r} needs columns before it, as in ['a', 'b'] >> {columns!r}.")
    if not isinstance(columns, Iterable):
        raise OptionError(f"Columns are named by text or by lists, but this is {columns!r}.")
    ordered = sorted(columns, key=str) if isinstance(columns, set | frozenset) else columns
    return [names for each in ordered if (names := to_names("A group of columns", each))]

"""A table's calls with arrays that are on its GPU."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from . import _native
from ._device import Lender, Lent, gpu_of, is_torch
from ._table_arrays import (
    Shape,
    as_floats,
    as_key_array,
    as_offsets,
    check_shape,
    combiner_number,
    shape_of_bags,
)

# The offsets, the weights and the combiner, as users give them.
Pooling: TypeAlias = tuple[Any, Any, str]
_Bags: TypeAlias = tuple[_native.DeviceView, _native.DeviceView | None, int]


class DeviceCall:
    """One call. Arguments that are on the host are sent along. It gives PyTorch its own tensors."""

    def __init__(self, table: _native.Table, index: int, dim: int, is_for_torch: bool) -> None:
        if is_for_torch:
            from ._device_torch import TorchLender
        self._lender = TorchLender(index) if is_for_torch else Lender(index)
        self._table, self._dim = table.on_stream(self._lender.stream), dim

    @classmethod
    def for_arrays(
        cls, table: _native.Table, index: int, dim: int, arrays: Iterable[Any]
    ) -> DeviceCall | None:
        """None, if all are on the host."""
        there = [each for each in arrays if gpu_of(each) is not None]
        return cls(table, index, dim, any(map(is_torch, there))) if there else None

    def lookup(self, keys: Any, pooling: Pooling | None = None) -> Any:
        lent = self._keys(keys)
        bags, shape = self._bags(lent, pooling)
        rows, room = self._empty((*shape, self._dim), "float32")
        if bags is None:
            self._run(self._table.lookup, lent.view, room)
        else:
            self._run(self._table.lookup_pooled, lent.view, bags, room)
        return rows

    def contains(self, keys: Any) -> Any:
        lent = self._keys(keys)
        found, room = self._empty(lent.shape, "bool")
        self._run(self._table.contains, lent.view, room)
        return found

    def upsert(self, keys: Any, rows: Any) -> None:
        self._run(self._table.upsert, *self._with_rows(keys, "rows", rows)[:2])

    def accum(self, keys: Any, deltas: Any) -> None:
        self._run(self._table.accum, *self._with_rows(keys, "deltas", deltas)[:2])

    def apply_gradients(self, lookups: Iterable[tuple[Any, Any, Pooling | None]]) -> None:
        lent = [self._with_rows(keys, "gradients", *rest) for keys, *rest in lookups]
        self._run(self._table.apply_gradients, lent)

    def remove(self, keys: Any) -> None:
        self._run(self._table.remove, self._keys(keys).view)

    def _run(self, call: Any, *arguments: Any) -> None:
        try:
            call(*arguments)
        finally:
            self._lender.finish()

    def _empty(self, shape: Shape, dtype: str) -> tuple[Any, _native.DeviceView]:
        array = self._lender.empty(shape, dtype)
        return array, self._lender.lend("results", array, dtype).view

    def _keys(self, keys: Any) -> Lent:
        if gpu_of(keys) is None:
            keys = as_key_array(keys, False).astype(np.int64)
        return self._lender.lend("keys", keys, "int64")

    def _floats(self, name: str, values: Any, shape: Shape) -> _native.DeviceView:
        if gpu_of(values) is None:
            values = as_floats(name, values, shape)
        lent = self._lender.lend(name, values, "float32")
        check_shape(name, lent.shape, shape)
        return lent.view

    def _bags(self, keys: Lent, pooling: Pooling | None) -> tuple[_Bags | None, Shape]:
        if pooling is None:
            return None, keys.shape
        offsets, weights, combiner = pooling
        number = combiner_number(combiner)
        if offsets is None:
            shape = shape_of_bags(keys.shape, None)
            offsets = np.arange(math.prod(shape) + 1, dtype=np.int64) * keys.shape[-1]
            starts = self._lender.lend("offsets", offsets, "int64")
        else:
            offsets = as_offsets(offsets) if gpu_of(offsets) is None else offsets
            starts = self._lender.lend("offsets", offsets, "int64")
            shape = shape_of_bags(keys.shape, starts.shape)
        factors = None if weights is None else self._floats("weights", weights, keys.shape)
        return (starts.view, factors, number), shape

    def _with_rows(
        self, keys: Any, name: str, rows: Any, pooling: Pooling | None = None
    ) -> tuple[_native.DeviceView, _native.DeviceView, _Bags | None]:
        lent = self._keys(keys)
        bags, shape = self._bags(lent, pooling)
        return lent.view, self._floats(name, rows, (*shape, self._dim)), bags

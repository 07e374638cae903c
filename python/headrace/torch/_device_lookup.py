"""A layer's use of a table that is on a GPU. Its keys, rows and gradients all stay there."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from .. import _device_torch
from .._errors import DataError
from .._layer import share_of_step, warn_if_idle
from .._table import EmbeddingTable
from .._table_arrays import as_key_array, as_offsets, check_shape, shape_of_bags
from .._table_device import DeviceCall, Pooling


def _call_on(table: EmbeddingTable) -> DeviceCall:
    assert table._gpu is not None
    return DeviceCall(table._native, table._gpu, table.dim, is_for_torch=True)


def place_of(table: EmbeddingTable) -> torch.device | None:
    return None if table._gpu is None else _device_torch.place_of(table._gpu)


class DeviceLookup:
    """As ``Lookup``."""

    def __init__(
        self,
        table: EmbeddingTable,
        keys: Any,
        padding_key: Any = None,
        combiner: str | None = None,
        offsets: Any = None,
        weights: Any = None,
    ) -> None:
        warn_if_idle(table)
        self._table, self._is_flat = table, False
        if not isinstance(keys, torch.Tensor):
            keys = as_key_array(keys, False)
        elif keys.numel() == 0:
            keys = keys.long()
        if offsets is not None and not isinstance(offsets, torch.Tensor):
            offsets = as_offsets(offsets)
        self.keys, offsets, weights = map(self._copy, (keys, offsets, weights))
        self.pooling: Pooling | None = None if combiner is None else (offsets, weights, combiner)
        self._shape = shape = tuple(self.keys.shape)
        if combiner is not None:
            self._shape = shape_of_bags(shape, None if offsets is None else tuple(offsets.shape))
        if padding_key is not None:
            self._drop(padding_key)

    def _copy(self, values: Any) -> Any:
        """A framework may use its buffers again."""
        if values is None:
            return None
        if isinstance(values, np.ndarray):
            values = values.copy()  # PyTorch takes no negative strides.
        return torch.as_tensor(values).detach().to(place_of(self._table), copy=True)

    def _drop(self, padding_key: int) -> None:
        # Without pooling, each key is a bag, and an empty bag gives zeros.
        offsets, weights, combiner = self.pooling or (None, None, "sum")
        if weights is not None:
            check_shape("weights", tuple(weights.shape), tuple(self.keys.shape))
        if offsets is None:
            offsets = torch.arange(math.prod(self._shape) + 1, device=self.keys.device)
            offsets *= self.keys.shape[-1] if self.pooling else 1
        elif offsets.is_floating_point() or offsets.dtype == torch.bool:
            raise DataError(f"The offsets are of type {offsets.dtype}, but must be integers.")
        # An index out of range would end every use of the GPU in this process.
        elif bool(((offsets < 0) | (offsets > len(self.keys))).any()):
            raise DataError(f"offsets must lie from 0 to the number of keys, {len(self.keys)}.")
        keys = self.keys.flatten()
        kept = keys.long() != padding_key
        counts = torch.nn.functional.pad(kept.cumsum(0), (1, 0))
        self.keys = keys[kept]
        weights = None if weights is None else weights.flatten()[kept]
        self.pooling, self._is_flat = (counts[offsets.long()], weights, combiner), True

    def rows(self) -> torch.Tensor:
        rows = _call_on(self._table).lookup(self.keys, self.pooling)
        # Autograd forbids changing a view in place, and this is none.
        return rows.resize_(*self._shape, self._table.dim)

    def shaped(self, gradient: torch.Tensor) -> torch.Tensor:
        return gradient.reshape(-1, self._table.dim) if self._is_flat else gradient


def take_device_step(
    table: EmbeddingTable,
    gradients: Iterable[tuple[DeviceLookup, torch.Tensor]],
    scale: float,
    divisor: int | None,
) -> None:
    """As ``take_step``."""
    scale = share_of_step(table, scale, divisor)
    lookups = [
        (lookup.keys, lookup.shaped(values if scale == 1 else values * scale), lookup.pooling)
        for lookup, values in gradients
    ]
    if lookups or (table._is_sharded and table.learning_rate is not None):
        _call_on(table).apply_gradients(lookups)

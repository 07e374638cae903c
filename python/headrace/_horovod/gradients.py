"""How gradients are combined, for every optimizer and tape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._errors import OptionError
from .._keywords import to_count
from . import basics, calls
from .basics import Op
from .calls import Array, Kind


class GradientRule:
    """The settings that they share."""

    def __init__(
        self, compression: Any, op: Op, predivide: float, sparse_as_dense: bool, passes: int = 1
    ) -> None:
        self.compression = compression or basics.Compression.none
        self.op = calls.choose_op(op)
        self.predivide = float(predivide)
        self.sparse_as_dense = sparse_as_dense
        self.set_passes(passes)
        if self.op not in (Op.Average, Op.Sum):
            raise OptionError(f"op is {self.op.name}, but gradients take Average or Sum.")
        if self.predivide != 1 and (self.op is not Op.Average or not self.predivide > 0):
            raise OptionError("gradient_predivide_factor must be above 0, and needs op=Average.")

    def set_passes(self, passes: int) -> None:
        if to_count("backward_passes_per_step", passes) == 0:
            raise OptionError("backward_passes_per_step is 0, but must be at least 1.")
        self.passes = int(passes)

    @property
    def divisor(self) -> int:
        return basics.size() if self.op is Op.Average else 1

    def combine(
        self, name: str, dense: Sequence[Array], slices: Sequence[Array] = ()
    ) -> list[Array]:
        """Return both in one list. ``slices`` are indices and values in turn, to be gathered."""
        gathering = calls.Handles(
            calls.trade(Kind.ALLGATHER, array, f"{name}, sparse part {index}")
            for index, array in enumerate(slices)
        )
        reduced = calls.allreduce(dense, name, self.op, 1 / self.predivide, self.predivide)
        gathered = [array for array, _ in gathering.wait()]
        for values in gathered[1::2]:
            calls.scale(values, 1 / self.divisor)
        return reduced + gathered


class Accumulator:
    """Holds gradients back until a step is due, so that only their sum is sent."""

    def __init__(self, rule: GradientRule, factor: float) -> None:
        self._rule, self._factor = rule, factor
        self._sums: list[Array] = []

    def add(self, name: str, calls_made: int, dense: Sequence[Array]) -> list[Array]:
        """Return zeros or, on the last pass of a step, the combined sums times the factor."""
        if calls_made % self._rule.passes == 0 or not self._sums:
            self._sums = [np.zeros(each.shape, _wide(each.dtype)) for each in dense]
        for total, each in zip(self._sums, dense, strict=True):
            total += each
        if (calls_made + 1) % self._rule.passes != 0:
            return [np.zeros_like(each) for each in dense]
        sums = [
            calls.scale(total, self._factor).astype(each.dtype, copy=False)
            for total, each in zip(self._sums, dense, strict=True)
        ]
        self._sums = []
        return self._rule.combine(name, sums)


def _wide(dtype: np.dtype[Any]) -> type[np.floating[Any]]:
    return np.float64 if dtype == np.float64 else np.float32

"""A tape whose gradients are those of all ranks."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from .._horovod.basics import Compression, Op, check_others, size
from .._horovod.calls import Array
from .._horovod.gradients import GradientRule
from ._collectives import any_rows_of, on_host, spec_of

Combine = Callable[..., Sequence[Array]]


def combine(
    gradients: Sequence[Any], rule: GradientRule, function: Combine, *more: Any
) -> list[Any]:
    """Return what ``function(dense, slices, *more)`` makes of them. None stays None."""
    dense, sparse = {}, {}
    for index, each in enumerate(gradients):
        if isinstance(each, tf.IndexedSlices) and not rule.sparse_as_dense:
            sparse[index] = each
        elif each is not None:
            dense[index] = rule.compression.compress(tf.convert_to_tensor(each))
    tensors = [tensor for tensor, _ in dense.values()]
    slices = [part for each in sparse.values() for part in (each.indices, each.values)]
    results = list(gradients)
    if not tensors and not slices:
        return results
    middle, end = len(tensors), len(tensors) + len(slices)
    combined = iter(
        on_host(
            lambda *arrays: function(arrays[:middle], arrays[middle:end], *arrays[end:]),
            [*tensors, *slices, *more],
            [*map(spec_of, tensors), *map(any_rows_of, slices)],
        )
    )
    for index, (_, how) in dense.items():
        results[index] = rule.compression.decompress(next(combined), how)
    for index, each in sparse.items():
        indices, values = next(combined), next(combined)
        results[index] = tf.IndexedSlices(values, indices, each.dense_shape)
    return results


class _Tape:
    """Is the tape in all but ``gradient``."""

    def __init__(self, tape: tf.GradientTape, rule: GradientRule) -> None:
        self._plain, self._rule = tape, rule

    def __getattr__(self, name: str) -> Any:
        return getattr(self._plain, name)

    def __enter__(self) -> _Tape:
        self._plain.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._plain.__exit__(*error)

    def gradient(self, target: Any, sources: Any, *args: Any, **keywords: Any) -> Any:
        own = self._plain.gradient(target, sources, *args, **keywords)
        if size() == 1:
            return own
        rule = self._rule
        if (layers := sys.modules.get("headrace.keras._embedding")) is not None:
            layers.share_tables(tf.nest.flatten(sources), rule.divisor, lambda: 1.0)
        combined = combine(tf.nest.flatten(own), rule, lambda *x: rule.combine("gradients", *x))
        return tf.nest.pack_sequence_as(own, combined)


def DistributedGradientTape(
    gradtape: tf.GradientTape,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Any = Compression.none,
    sparse_as_dense: bool = False,
    op: Op = Op.Average,
    gradient_predivide_factor: float = 1.0,
    **others: Any,
) -> Any:
    """Return a tape whose ``gradient`` combines those of all ranks, in one call."""
    check_others({"device_dense": device_dense, "device_sparse": device_sparse, **others})
    return _Tape(
        gradtape, GradientRule(compression, op, gradient_predivide_factor, sparse_as_dense)
    )

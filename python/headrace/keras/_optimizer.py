"""An optimizer whose step uses the gradients of all ranks."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import keras

from .._errors import OptionError
from .._horovod.basics import Compression, Op, check_others, size
from .._horovod.calls import Array
from .._horovod.gradients import Accumulator, GradientRule
from .._keywords import Path
from ._embedding import share_tables
from ._host import in_order_on_jax


class _Exchange:
    """Stands in front of an optimizer's two ways to take a step.

    The optimizer keeps its class, so a saved model loads without Headrace.
    """

    def __init__(self, optimizer: Any, rule: GradientRule, factor: float) -> None:
        self._optimizer, self._rule = optimizer, rule
        self._accumulator = Accumulator(rule, factor) if rule.passes > 1 else None
        self._is_inside = False
        # This rank's rows over the mean of all ranks', for those who know it.
        self.share = 1.0

    def apply(self, grads: Any, trainable_variables: Any = None) -> Any:
        own = self._optimizer
        given = None if trainable_variables is None else list(trainable_variables)
        if not self._is_inside:
            grads = self._combine(list(grads), given, own._iterations)
        return type(own).apply(own, grads, given)

    def stateless_apply(
        self, optimizer_variables: Any, grads: Any, trainable_variables: Any
    ) -> Any:
        own = self._optimizer
        own._check_super_called()
        if own.built:
            counter = next(i for i, each in enumerate(own.variables) if each is own._iterations)
            grads = self._combine(list(grads), None, optimizer_variables[counter])
        self._is_inside = True  # Most optimizers go on to apply, and a few do not.
        try:
            return type(own).stateless_apply(own, optimizer_variables, grads, trainable_variables)
        finally:
            self._is_inside = False

    def _combine(self, gradients: list[Any], variables: Any, counter: Any) -> list[Any]:
        if size() == 1 and self._accumulator is None:
            return gradients
        if size() > 1:
            known = getattr(self._optimizer, "_trainable_variables", ())
            share_tables(
                known if variables is None else variables, self._rule.divisor, lambda: self.share
            )
        calls_made = keras.ops.convert_to_tensor(counter)
        if keras.backend.backend() == "tensorflow":
            from ..tensorflow._tape import combine

            return combine(gradients, self._rule, self._on_host, calls_made)
        compression = self._rule.compression
        packed = {i: compression.compress(x) for i, x in enumerate(gradients) if x is not None}
        tensors = [tensor for tensor, _ in packed.values()]
        if keras.backend.backend() == "jax":
            combined = in_order_on_jax(
                lambda *arrays: self._on_host(arrays[:-1], (), arrays[-1]), tensors, calls_made
            )
        else:
            arrays = [keras.ops.convert_to_numpy(each) for each in tensors]
            combined = [
                keras.ops.convert_to_tensor(each)
                for each in self._on_host(arrays, (), int(calls_made))
            ]
        for (index, (_, how)), each in zip(packed.items(), combined, strict=True):
            gradients[index] = compression.decompress(each, how)
        return gradients

    def _on_host(self, dense: Sequence[Array], slices: Sequence[Array], made: Any) -> list[Array]:
        if (share := self.share) != 1:
            dense = [(each * share).astype(each.dtype) for each in dense]
            slices = [(x * share).astype(x.dtype) if i % 2 else x for i, x in enumerate(slices)]
        if self._accumulator is None:
            return self._rule.combine("gradients", dense, slices)
        return self._accumulator.add("gradients", int(made), dense)


def DistributedOptimizer(
    optimizer: Any,
    name: str | None = None,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Any = Compression.none,
    sparse_as_dense: bool = False,
    gradient_predivide_factor: float = 1.0,
    op: Op = Op.Average,
    backward_passes_per_step: int = 1,
    average_aggregated_gradients: bool = False,
    **others: Any,
) -> Any:
    """Make the optimizer combine the ranks' gradients before each step, and return it.

    Args:
        optimizer: Any of Keras. It keeps its class and its state.
        name: Has no effect.
        device_dense: Has no effect.
        device_sparse: Has no effect.
        compression: ``Compression.fp16`` halves what is sent.
        sparse_as_dense: Make TensorFlow's ``IndexedSlices`` dense.
        gradient_predivide_factor: Divide by it before sending, and multiply afterwards.
        op: ``Average`` or ``Sum``.
        backward_passes_per_step: How many gradients add up before any is sent.
        average_aggregated_gradients: Divide their sum by that number.
        **others: Horovod's ``process_set`` is refused, and its tuning has no effect.
    """
    check_others({"device_dense": device_dense, "device_sparse": device_sparse, **others})
    if not isinstance(optimizer, keras.optimizers.Optimizer) or "apply" in vars(optimizer):
        raise OptionError("optimizer must be one of Keras 3 that is not distributed yet.")
    passes = backward_passes_per_step
    rule = GradientRule(
        compression, op, gradient_predivide_factor, sparse_as_dense or passes != 1, passes
    )
    scales = isinstance(optimizer, keras.optimizers.LossScaleOptimizer)
    # Keras would wrap it from outside, and then one rank could skip a step that the others take.
    if not scales and keras.config.dtype_policy().name == "mixed_float16":
        optimizer, scales = keras.optimizers.LossScaleOptimizer(optimizer), True
    if passes > 1:
        if scales or optimizer.gradient_accumulation_steps not in (None, passes):
            raise OptionError(
                "backward_passes_per_step works neither with a scaled loss nor with "
                "gradient_accumulation_steps. Use only the latter."
            )
        if optimizer.built and optimizer.gradient_accumulation_steps is None:
            raise OptionError("backward_passes_per_step needs an optimizer that is not built yet.")
        # Keras then holds back its step, and divides by this number.
        optimizer.gradient_accumulation_steps = passes
    exchange = _Exchange(optimizer, rule, 1 if average_aggregated_gradients else passes)
    optimizer.apply, optimizer.stateless_apply = exchange.apply, exchange.stateless_apply
    return optimizer


def load_model(
    filepath: Path,
    custom_optimizers: Iterable[type] | None = None,
    custom_objects: Mapping[str, Any] | None = None,
    compression: Any = Compression.none,
    **others: Any,
) -> Any:
    """As Keras's, and make the model's optimizer a ``DistributedOptimizer``."""
    check_others(others)
    known = {each.__name__: each for each in custom_optimizers or ()} | dict(custom_objects or {})
    model = keras.models.load_model(filepath, custom_objects=known)
    if getattr(model, "optimizer", None) is not None:
        model.optimizer = DistributedOptimizer(model.optimizer, compression=compression)
    return model

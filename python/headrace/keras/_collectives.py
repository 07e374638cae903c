"""Collective calls on the tensors of whichever back end Keras has, or on numbers and arrays."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import keras
import numpy as np

from .._errors import OptionError
from .._horovod import calls
from .._horovod.basics import Compression, Op, check_others
from .._horovod.calls import Kind
from ._host import in_order_on_jax


def _adapter() -> Any:
    """Return the module with the back end's own calls. JAX has none."""
    if keras.backend.backend() == "tensorflow":
        from ..tensorflow import _collectives as of_tensorflow

        return of_tensorflow
    if keras.backend.backend() == "torch":
        from ..torch import _collectives as of_torch

        return of_torch
    return None


def _to_tensor(value: Any) -> Any:
    """Keras itself would make a float64 narrower, and on JAX an int64."""
    if isinstance(value, keras.Variable):
        return value.value
    if keras.ops.is_tensor(value) or keras.backend.backend() == "tensorflow":
        return value
    if keras.backend.backend() != "torch":
        return np.asarray(value)
    import torch

    return torch.as_tensor(np.asarray(value))


def _keeping_shape(function: Any, tensor: Any) -> Any:
    if isinstance(tensor, np.ndarray):
        return function(tensor)[0]
    return in_order_on_jax(function, [tensor])[0]


def allreduce(
    value: Any,
    name: str | None = None,
    average: bool | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    op: Op | None = None,
    compression: Any = Compression.none,
) -> Any:
    """Return the ranks' values combined by ``op``, which is ``Average`` by default."""
    chosen, tensor = calls.choose_op(op, average), _to_tensor(value)
    if adapter := _adapter():
        scales = {"prescale_factor": prescale_factor, "postscale_factor": postscale_factor}
        return adapter.allreduce(tensor, name=name, compression=compression, op=chosen, **scales)
    packed, how = compression.compress(tensor)
    reduced = _keeping_shape(
        lambda *x: calls.allreduce(x, name, chosen, prescale_factor, postscale_factor), packed
    )
    return compression.decompress(reduced, how)


def broadcast(value: Any, root_rank: int, name: str | None = None) -> Any:
    """Return the root's value."""
    if adapter := _adapter():
        return adapter.broadcast(_to_tensor(value), root_rank, name)
    return _keeping_shape(lambda *x: calls.broadcast(x, root_rank, name), _to_tensor(value))


def allgather(value: Any, name: str | None = None) -> Any:
    """Return the ranks' values joined along the first axis. On JAX, only outside ``jit``."""
    if adapter := _adapter():
        return adapter.allgather(_to_tensor(value), name)
    return calls.trade(Kind.ALLGATHER, np.asarray(value), name).wait()[0]


def reducescatter(value: Any, name: str | None = None, op: Op = Op.Average) -> Any:
    """Return this rank's rows of what ``allreduce`` would. On JAX, only outside ``jit``."""
    if adapter := _adapter():
        return adapter.reducescatter(_to_tensor(value), name=name, op=op)
    return calls.reducescatter(np.asarray(value), name, calls.choose_op(op))


def broadcast_variables(variables: Iterable[Any], root_rank: int, **others: Any) -> None:
    """Give every rank the root's values of the variables."""
    check_others(others)
    if keras.backend.backend() == "tensorflow":
        _adapter().broadcast_variables(variables, root_rank)
        return
    given = list(variables)
    arrays = calls.broadcast([keras.ops.convert_to_numpy(x) for x in given], root_rank, "variables")
    for variable, array in zip(given, arrays, strict=True):
        variable.assign(array)


def broadcast_global_variables(root_rank: int) -> None:
    """Refused, as by Horovod outside TensorFlow 1."""
    raise OptionError(
        "There are no global variables since TensorFlow 2. Use "
        "callbacks.BroadcastGlobalVariablesCallback, or broadcast_variables(model.weights, 0)."
    )

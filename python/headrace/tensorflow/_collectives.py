"""Collective calls as TensorFlow operations. A graph makes them in the order of its code."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .._errors import OptionError
from .._horovod import basics, calls
from .._horovod.basics import Compression, Op, check_others
from .._horovod.calls import Array, Kind, part_name


def on_host(
    function: Callable[..., Sequence[Array]], inputs: Sequence[Any], specs: Sequence[tf.TensorSpec]
) -> list[Any]:
    """Return the results of ``function``, which runs each time that the graph does."""
    if tf.executing_eagerly():  # Errors then keep their types.
        results = function(*(np.asarray(each) for each in inputs))
        return [tf.convert_to_tensor(each) for each in results]
    results = tf.numpy_function(function, list(inputs), [spec.dtype for spec in specs])
    return [tf.ensure_shape(each, spec.shape) for each, spec in zip(results, specs, strict=True)]


def spec_of(tensor: Any) -> tf.TensorSpec:
    return tf.TensorSpec(tensor.shape, tensor.dtype)


def any_rows_of(tensor: Any) -> tf.TensorSpec:
    shape = tf.TensorShape([None]).concatenate(tensor.shape[1:]) if tensor.shape.rank else None
    return tf.TensorSpec(shape, tensor.dtype)


def _with_gradient(forward: Callable[..., Any], backward: Callable[..., Any], *given: Any) -> Any:
    def both(*tensors: Any) -> Any:
        return forward(*tensors), lambda *upstream: backward(*map(tf.convert_to_tensor, upstream))

    return tf.custom_gradient(both)(*given)


def grouped_allreduce(
    tensors: Iterable[Any],
    average: bool | None = None,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Any = Compression.none,
    op: Op | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    name: str | None = None,
    **others: Any,
) -> list[Any]:
    """As ``allreduce``, on several tensors in one call."""
    check_others({"device_dense": device_dense, "device_sparse": device_sparse, **others})
    chosen, scales = calls.choose_op(op, average), (prescale_factor, postscale_factor)

    def reduce(label: str | None, given: Sequence[Any]) -> list[Any]:
        specs = [spec_of(each) for each in given]
        return on_host(lambda *x: calls.allreduce(x, label, chosen, *scales), given, specs)

    def backward(*gradients: Any) -> list[Any]:
        calls.check_differentiable(chosen)
        return reduce(part_name(name, "gradient"), gradients)

    results = list(tensors)
    packed = {}
    for index, each in enumerate(results):
        if isinstance(each, tf.IndexedSlices):
            results[index] = _reduce_slices(each, part_name(name, index), chosen, *scales)
        else:
            packed[index] = compression.compress(tf.convert_to_tensor(each))
    if packed:
        dense = [tensor for tensor, _ in packed.values()]
        reduced = _with_gradient(lambda *given: reduce(name, given), backward, *dense)
        for (index, (_, how)), each in zip(packed.items(), tf.nest.flatten(reduced), strict=True):
            results[index] = compression.decompress(each, how)
    return results


def _reduce_slices(
    slices: tf.IndexedSlices, name: str | None, op: Op, prescale: float, postscale: float
) -> tf.IndexedSlices:
    if op not in (Op.Average, Op.Sum):
        raise OptionError(f"op is {op.name}, but IndexedSlices take Average or Sum.")
    factor = prescale * postscale / (basics.size() if op is Op.Average else 1)
    values = allgather(slices.values, part_name(name, "values"))
    indices = allgather(slices.indices, part_name(name, "indices"))
    return tf.IndexedSlices(values if factor == 1 else values * factor, indices, slices.dense_shape)


def allreduce(tensor: Any, *args: Any, **keywords: Any) -> Any:
    """Return the ranks' tensors combined by ``op``, which is ``Average`` by default.

    It takes the arguments of ``grouped_allreduce``.
    """
    return grouped_allreduce([tensor], *args, **keywords)[0]


def _trade(kind: Kind, tensor: Any, name: str | None, *splits: Any) -> list[Any]:
    def function(array: Array, *counts: Array) -> list[Array]:
        rows, came = calls.trade(kind, array, name, splits=counts[0] if counts else ()).wait()
        return [rows, came.astype(np.int32)]

    specs = [any_rows_of(tensor), tf.TensorSpec([basics.size()], tf.int32)]
    return on_host(function, [tensor, *splits], specs)


def allgather(tensor: Any, name: str | None = None, **others: Any) -> Any:
    """Return the ranks' tensors joined along the first axis, in which they may differ."""
    check_others(others)

    def both(given: Any) -> Any:
        rows, counts = _trade(Kind.ALLGATHER, given, name)

        def backward(gradient: Any) -> Any:
            mean = allreduce(tf.convert_to_tensor(gradient), name=part_name(name, "gradient"))
            return tf.split(mean, counts, num=basics.size())[basics.rank()]

        return rows, backward

    return tf.custom_gradient(both)(tf.convert_to_tensor(tensor))


def grouped_allgather(tensors: Iterable[Any], name: str | None = None, **others: Any) -> list[Any]:
    return [allgather(each, part_name(name, i), **others) for i, each in enumerate(tensors)]


def _broadcast(tensors: Sequence[Any], root_rank: int, name: str | None) -> list[Any]:
    specs = [spec_of(each) for each in tensors]
    return on_host(lambda *arrays: calls.broadcast(arrays, root_rank, name), tensors, specs)


def broadcast(tensor: Any, root_rank: int, name: str | None = None, **others: Any) -> Any:
    """Return the root's tensor."""
    check_others(others)

    def backward(gradient: Any) -> Any:
        mean = allreduce(gradient, name=part_name(name, "gradient"))
        return mean if basics.rank() == root_rank else tf.zeros_like(mean)

    return _with_gradient(
        lambda given: _broadcast([given], root_rank, name)[0],
        backward,
        tf.convert_to_tensor(tensor),
    )


def broadcast_(
    variables: Iterable[Any], root_rank: int, name: str | None = None, **others: Any
) -> list[Any]:
    """Give every rank the root's values of the variables, and return those."""
    check_others(others)
    given = list(variables)
    if given:
        values = _broadcast([tf.convert_to_tensor(each) for each in given], root_rank, name)
        for variable, value in zip(given, values, strict=True):
            variable.assign(value)
    return given


def broadcast_variables(variables: Iterable[Any], root_rank: int, **others: Any) -> None:
    """Give every rank the root's values of the variables."""
    broadcast_(variables, root_rank, "variables", **others)


def broadcast_object_fn(root_rank: int = 0, **keywords: Any) -> Callable[[Any], Any]:
    return lambda obj: calls.broadcast_object(obj, root_rank, **keywords)


def alltoall(tensor: Any, splits: Any = None, name: str | None = None, **others: Any) -> Any:
    """Send each rank its rows: equal shares, or ``splits``. With those, also return the others'."""
    check_others(others)
    counts = [] if splits is None else [tf.convert_to_tensor(splits)]

    def both(given: Any) -> Any:
        rows, came = _trade(Kind.ALLTOALL, given, name, *counts)

        def backward(gradient: Any, unused: Any) -> Any:
            return alltoall(gradient, came, part_name(name, "gradient"))[0]

        return (rows, came), backward

    rows, came = tf.custom_gradient(both)(tf.convert_to_tensor(tensor))
    return rows if splits is None else (rows, came)


def reducescatter(
    tensor: Any,
    device_dense: str = "",
    compression: Any = Compression.none,
    op: Op = Op.Average,
    name: str | None = None,
    *,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    **others: Any,
) -> Any:
    """Return this rank's rows of what ``allreduce`` would. The first ranks get any extra rows."""
    check_others({"device_dense": device_dense, **others})
    chosen, scales = calls.choose_op(op), (prescale_factor, postscale_factor)

    def forward(given: Any) -> Any:
        specs = [any_rows_of(given)]
        return on_host(lambda x: [calls.reducescatter(x, name, chosen, *scales)], [given], specs)[0]

    def backward(gradient: Any) -> Any:
        calls.check_differentiable(chosen)
        factor = prescale_factor * postscale_factor / (basics.size() if op is Op.Average else 1)
        return allgather(gradient * factor, part_name(name, "gradient"))

    packed, how = compression.compress(tf.convert_to_tensor(tensor))
    return compression.decompress(_with_gradient(forward, backward, packed), how)


def grouped_reducescatter(tensors: Iterable[Any], *args: Any, **keywords: Any) -> list[Any]:
    return [reducescatter(each, *args, **keywords) for each in tensors]


def join() -> Any:
    """Say that this rank has run out of data, and wait until all have. Return the last to do so."""
    return on_host(lambda: [np.array(calls.join(), np.int32)], [], [tf.TensorSpec([], tf.int32)])[0]


def _as_operation(number: Callable[[], int]) -> Callable[..., Any]:
    return lambda name=None: tf.constant(number(), name=name)


rank_op, size_op = _as_operation(basics.rank), _as_operation(basics.size)
local_rank_op, local_size_op = _as_operation(basics.local_rank), _as_operation(basics.local_size)

"""What differs between the back ends: their integers, and calling NumPy from within a graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras.src.backend.common.symbolic_scope import in_symbolic_scope

Function = Callable[..., Any]
Shape = Sequence[int | None]


def keeps_64_bits() -> bool:
    if keras.backend.backend() == "jax":
        import jax

        if jax.config.jax_enable_x64:
            return True
    if hasattr(keras.config, "x64_mode"):
        return bool(keras.config.x64_mode() != "off")
    return bool(keras.backend.backend() != "jax")


def _on_jax(function: Function, results: Any, tensors: Sequence[Any], in_order: bool) -> Any:
    from jax.experimental import io_callback

    def with_arrays(*arrays: Any) -> Any:
        return function(*map(np.asarray, arrays))

    return io_callback(with_arrays, results, *tensors, ordered=in_order)


def in_order_on_jax(function: Function, tensors: Sequence[Any], *more: Any) -> list[Any]:
    """Return ``function(*tensors, *more)``, a list that is shaped like ``tensors``."""
    import jax

    results = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in tensors]
    return list(_on_jax(function, results, [*tensors, *more], in_order=True))


def on_host(function: Function, shape: Shape, *tensors: Any, in_order: bool = False) -> Any:
    """Return the float32 result of ``function``, which runs each time that the graph does.

    Calls that all ranks make together must be ``in_order``.
    """
    backend = keras.backend.backend()
    if backend == "tensorflow":
        import tensorflow as tf

        return tf.ensure_shape(tf.numpy_function(function, tensors, tf.float32), shape)
    if backend == "jax":
        import jax

        return _on_jax(function, jax.ShapeDtypeStruct(tuple(shape), np.float32), tensors, in_order)
    # To learn the shapes, Keras runs a torch model on made-up values.
    if in_symbolic_scope():
        return keras.ops.zeros(shape, "float32")
    return keras.ops.convert_to_tensor(function(*map(keras.ops.convert_to_numpy, tensors)))


def with_gradient(forward: Function, backward: Function, anchor: Any, *tensors: Any) -> Any:
    """Return ``forward(anchor, *tensors)``. The anchor's gradient is ``backward(g, *tensors)``."""
    backend = keras.backend.backend()
    if backend == "tensorflow":
        import tensorflow as tf

        def in_tensorflow(own: Any) -> Any:
            return forward(own, *tensors), lambda g: backward(tf.convert_to_tensor(g), *tensors)

        return tf.custom_gradient(in_tensorflow)(tf.convert_to_tensor(anchor))
    if backend == "jax":
        import jax

        in_jax = jax.custom_vjp(forward)
        in_jax.defvjp(
            lambda own, *rest: (forward(own, *rest), rest),
            lambda rest, g: (backward(g, *rest), *[None] * len(rest)),
        )
        return in_jax(anchor, *tensors)

    def in_torch(own: Any) -> Any:
        return forward(own, *tensors), lambda *_, upstream: backward(upstream, *tensors)

    return keras.ops.custom_gradient(in_torch)(anchor)

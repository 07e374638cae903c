"""From a batch's columns to what a model takes."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np

from ..._errors import DataError, OptionError
from ...keras._host import keeps_64_bits
from ...keras._loader import refuse_to_truncate
from .._columns import Sparse, reshaped


def declared(model: keras.Model, side: str) -> list[Any] | None:
    """Return the symbolic ``inputs`` or ``outputs``, which a subclass does not have."""
    try:
        return list(getattr(model, side))
    except (AttributeError, ValueError):
        return None


def keys_of(model: keras.Model, side: str) -> list[str]:
    """Return those of a dict of several ``inputs`` or ``outputs``, in Keras's order."""
    structure = getattr(model, f"_{side}_struct", None)
    return sorted(structure) if isinstance(structure, dict) and len(structure) > 1 else []


def _by_keys(model: keras.Model, side: str, option: str, names: Sequence[str]) -> list[str]:
    keys = keys_of(model, side)
    if keys and keys != sorted(names):
        raise OptionError(
            f"The model's {side} are a dict, which has no order, and its keys {keys} are not the "
            f"{option} {list(names)}. Name the columns as the keys, or make the {side} a list."
        )
    return keys


class Inputs:
    def __init__(
        self, model: keras.Model, names: Sequence[str], continuous: Sequence[str] | None
    ) -> None:
        self._model, self._continuous = model, continuous or ()
        inputs = declared(model, "inputs")
        if inputs is not None and len(inputs) != len(names):
            raise OptionError(
                f"feature_cols has {len(names)} columns, but the model has {len(inputs)} inputs. "
                "Give one for each, and join several with a VectorAssembler."
            )
        self._specs = inputs or [None] * len(names)
        self._structure = getattr(model, "_inputs_struct", None)
        own = _by_keys(model, "inputs", "feature_cols", names) or [x.name for x in inputs or ()]
        # Columns go by their places, unless they have the very names of the inputs.
        self.names = list(own if sorted(own) == sorted(names) else names)

    def loader_options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return them with what the model's inputs ask for: text as it is, and sparse vectors."""
        pairs = [
            (name, spec)
            for name, spec in zip(self.names, self._specs, strict=True)
            if spec is not None
        ]
        added = {
            "dtypes": [f"{name}:bytes" for name, spec in pairs if spec.dtype == "string"],
            "sparse": [name for name, spec in pairs if spec.sparse],
        }
        return {
            **given,
            **{
                key: list(dict.fromkeys([*given.get(key, ()), *more]))
                for key, more in added.items()
                if more
            },
        }

    def __call__(self, columns: Mapping[str, Any]) -> Any:
        if missing := [name for name in self.names if name not in columns]:
            raise DataError(f"A batch has {list(columns)}, but lacks the feature {missing[0]!r}.")
        pairs = zip(self.names, self._specs, strict=True)
        inputs = [self._convert(name, columns[name], spec) for name, spec in pairs]
        if self._structure is not None:
            return keras.tree.pack_sequence_as(self._structure, inputs)
        return inputs[0] if len(inputs) == 1 else tuple(inputs)

    def _convert(self, name: str, column: Any, spec: Any) -> Any:
        if isinstance(column, Sparse):
            return _to_sparse(name, column, spec)
        array = np.asarray(column)
        if spec is not None:
            array = reshaped(name, array, spec.shape, np.reshape)
        if array.dtype == object:
            return keras.ops.convert_to_tensor(array, "string")
        is_id = array.dtype.kind in "iu" and name not in self._continuous
        wanted = (
            spec.dtype if spec is not None else array.dtype.name if is_id else keras.config.floatx()
        )
        if wanted == "bfloat16":
            wanted = "float32"
        converted = array.astype(wanted, copy=False)
        if is_id and converted is not array and (converted.astype(array.dtype) != array).any():
            raise DataError(
                f"Column {name!r} holds ids that its input of type {wanted} would not tell apart. "
                "Give the Input dtype='int64' or, if they are quantities, name the column in "
                "continuous_cols. Text comes as hashes in int64."
            )
        if not keeps_64_bits() and keras.backend.backend() != "tensorflow":
            refuse_to_truncate(converted, f"Column {name!r}")
        return converted

    def forward(self, labels: Sequence[str], columns: Mapping[str, Any]) -> list[Any]:
        return self.predict(labels, self(columns))

    def predict(self, labels: Sequence[str], inputs: Any) -> list[Any]:
        """Return the outputs in the order of the labels."""
        found = self._model.predict_on_batch(inputs)
        is_named = isinstance(found, dict) and sorted(found) == sorted(labels)
        outputs = keras.tree.flatten([found[name] for name in labels] if is_named else found)
        return [np.asarray(x, None if x.dtype.kind in "biuf" else np.float32) for x in outputs]


def _to_sparse(name: str, column: Sparse, spec: Any) -> Any:
    if spec is None or len(spec.shape) != 2 or spec.shape[1] is None:
        raise OptionError(f"{name!r} is sparse, so it needs a keras.Input((width,), sparse=True).")
    if column.indices.max(initial=0) >= spec.shape[1]:
        raise DataError(f"Column {name!r} is wider than its input, {spec.shape}.")
    places, values = column.places().T, column.values.astype(spec.dtype)
    shape = (len(column.offsets) - 1, spec.shape[1])
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        return tf.SparseTensor(places, values, shape)
    if keras.backend.backend() == "jax":
        from jax.experimental.sparse import BCOO

        return BCOO((values, places), shape=shape)
    raise OptionError("Keras takes sparse inputs only on TensorFlow and JAX.")


class Labels:
    def __init__(
        self, model: keras.Model, names: Sequence[str], shapes: Sequence[Sequence[int]] | None
    ) -> None:
        outputs = declared(model, "outputs")
        if outputs is not None and len(outputs) != len(names):
            raise OptionError(
                f"label_cols has {len(names)} columns, but the model has {len(outputs)} outputs. "
                "Give one for each."
            )
        self._shapes = dict(zip(names, shapes or (), strict=False))
        self._structure = getattr(model, "_outputs_struct", None)
        self.names = _by_keys(model, "outputs", "label_cols", names) or list(names)
        self._specs = dict(zip(self.names, outputs or [None] * len(names), strict=True))

    def __call__(self, columns: Mapping[str, Any]) -> Any:
        labels = [self._convert(name, np.asarray(columns[name])) for name in self.names]
        if self._structure is not None:
            return keras.tree.pack_sequence_as(self._structure, labels)
        return labels[0] if len(labels) == 1 else tuple(labels)

    def _convert(self, name: str, label: Any) -> Any:
        if label.dtype.kind in "fb":
            label = label.astype(keras.config.floatx())
        if name in self._shapes:
            return reshaped(name, label, self._shapes[name], np.reshape)
        shape = None if self._specs[name] is None else self._specs[name].shape[1:]
        is_alike = shape is not None and None not in shape and np.prod(shape) == label[0].size
        return label.reshape(len(label), *shape) if is_alike else label  # type: ignore[misc]


def make_forward(labels: Sequence[str], *arguments: Any) -> Any:
    return functools.partial(Inputs(*arguments).forward, labels)

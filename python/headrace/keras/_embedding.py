"""A layer whose rows are in an EmbeddingTable."""

from __future__ import annotations

import itertools
import re
import warnings
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import keras
import numpy as np
from keras.src.backend.common.symbolic_scope import in_symbolic_scope

from .. import _job
from .._errors import OptionError, SnapshotError
from .._layer import (
    Lookup,
    check_is_common,
    check_mark,
    checked_padding,
    mark_of,
    name_after,
    name_of,
    naming,
    table_for,
    take_step,
)
from .._table import EmbeddingTable, to_keywords
from .._table_arrays import Combiner, combiner_number
from .._table_checkpoint import TableCheckpoint
from ._host import keeps_64_bits, on_host, with_gradient

_WAY_OUT = "Save the model as a .keras file, or with headrace.keras.Checkpoint."
_KERAS_ARGUMENTS = ("name", "dtype", "trainable", "activity_regularizer")


class _Steps(keras.constraints.Constraint):  # type: ignore[misc]
    """Gathers a table's gradients. As a constraint, it is called once after each optimizer step."""

    def __init__(self, table: EmbeddingTable) -> None:
        self.table = table
        self.divisor: int | None = None
        self.share: Callable[[], float] = lambda: 1
        self._waiting: list[tuple[int, Lookup, Any]] = []

    def receive(self, number: int, lookup: Lookup, gradient: Any) -> Any:
        self._waiting.append((number, lookup, np.array(gradient, np.float32)))
        return np.zeros(1, np.float32)

    def __call__(self, anchor: Any) -> Any:
        tensor = keras.ops.convert_to_tensor(anchor)
        return on_host(self._step, (1,), tensor, in_order=self.table._is_sharded)

    def _step(self, anchor: Any) -> Any:
        # A graph delivers them in any order, and sums depend on it.
        waiting, self._waiting = sorted(self._waiting, key=lambda each: each[0]), []
        with naming(self.table):
            take_step(self.table, [each[1:] for each in waiting], self.share(), self.divisor)
        return np.full(1, bool(waiting or anchor[0]), np.float32)


def share_tables(variables: Iterable[Any], divisor: int, share: Callable[[], float]) -> None:
    """Prepare the tables among these for steps that several workers take together."""
    for variable in variables:
        if isinstance(steps := getattr(variable, "constraint", None), _Steps):
            check_is_common(steps.table, learns=True)
            steps.divisor, steps.share = divisor, share


@keras.saving.register_keras_serializable("headrace", "Table")
class _Table(keras.layers.Layer):  # type: ignore[misc]
    """What Keras sees of a table: one for all layers that share it, so that it is saved once.

    Lookups read its one weight and steps write it, which keeps them in order. It is 0 until the
    table has rows, and so shows when weights have been copied without them.
    """

    def __init__(self, table: EmbeddingTable) -> None:
        super().__init__(dtype="float32")
        self.table = table
        self.supports_jit = False
        self._numbers = itertools.count()
        self._steps = _Steps(table)
        learns = table.learning_rate is not None
        start = "ones" if len(table) else "zeros"
        self.anchor = self.add_weight(
            (1,), start, name="anchor", trainable=learns, constraint=self._steps, autocast=False
        )
        self.built = True
        _TABLES[id(table)] = self

    def look_up(self, make: Callable[..., Lookup], shape: Any, *tensors: Any) -> Any:
        number, steps, table = next(self._numbers), self._steps, self.table

        def rows(anchor: Any, *arrays: Any) -> Any:
            if anchor[0] and not table._is_shared and mark_of(table) == [0, 0]:
                raise SnapshotError(
                    f"{name_of(table)} is empty: the model has trained weights, but they came "
                    f"without its table. {_WAY_OUT}"
                )
            with naming(table):
                return make(*arrays).rows()

        def forward(anchor: Any, *inputs: Any) -> Any:
            return on_host(rows, shape, anchor, *inputs, in_order=table._is_sharded)

        def receive(gradient: Any, *arrays: Any) -> Any:
            return steps.receive(number, make(*arrays), gradient)

        def backward(gradient: Any, *inputs: Any) -> Any:
            return on_host(receive, (1,), gradient, *inputs)

        return with_gradient(forward, backward, keras.ops.convert_to_tensor(self.anchor), *tensors)

    def save_own_variables(self, store: Any) -> None:
        keras.ops.convert_to_numpy(self.anchor)  # Waits for the last step.
        store["mark"] = np.array(mark_of(self.table))
        # Keras calls save_assets next, if the format has any.
        self._note: Callable[[str], None] = lambda name: store.__setitem__(name, np.array(1))

    def load_own_variables(self, store: Any) -> None:
        mark = np.array(store["mark"]).tolist()
        if "has_rows" not in store.keys():  # noqa: SIM118
            check_mark(self.table, mark, _WAY_OUT)
        self.anchor.assign([float(any(mark))])

    def save_assets(self, folder: str) -> None:
        if self.table._is_sharded and _job.place()[1] > 1:
            raise OptionError(
                "No one worker has all rows of a sharded table. Save with "
                "headrace.keras.Checkpoint, which a single process can restore and then export."
            )
        if not self.table._is_shared:
            self.table.save(folder)
            self._note("has_rows")

    def load_assets(self, folder: str | None) -> None:
        if not self.table._is_shared and (
            folder is None or TableCheckpoint(folder, {"table": self.table}).restore() is None
        ):
            raise SnapshotError(
                "The saved model lacks the rows of a table. Restore it from a copy."
            )

    def get_config(self) -> dict[str, Any]:
        if self.table._is_shared:
            return {"backend": re.sub("//.*@", "//", self.table._resources["backend"])}
        own = {"options": self.table._options(), "memory": self.table._resources.get("memory")}
        return own | ({"sharded": True} if self.table._is_sharded else {})

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> _Table:
        if "backend" in config:
            return cls(EmbeddingTable.load(config["backend"]))
        options = to_keywords(config["options"])
        return cls(
            EmbeddingTable(**options, memory=config["memory"], sharded=config.get("sharded"))
        )


_TABLES: weakref.WeakValueDictionary[int, _Table] = weakref.WeakValueDictionary()


@keras.saving.register_keras_serializable("headrace")
class DynamicEmbedding(keras.layers.Layer):  # type: ignore[misc]
    """Like ``Embedding``, for any ids and with no number of them fixed in advance.

    Each step of the model's optimizer also takes a step of the table's own.

    Args:
        dim: Values in each row.
        table: An ``EmbeddingTable`` to use in place of a new one. Layers may share it.
        combiner: Pools the keys along their last axis, or by the ``offsets`` of a call.
        padding_key: A key that gives zeros, counts in no bag and never gets a row.
        **options: Those of a layer, and of a new table. Its ``optimizer`` is Adagrad by default,
            and with ``sharded=True`` the job's workers share it.
    """

    __module__ = "headrace.keras"

    def __init__(
        self,
        dim: int | None = None,
        *,
        table: EmbeddingTable | None = None,
        combiner: Combiner | None = None,
        padding_key: int | str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**{key: options.pop(key) for key in _KERAS_ARGUMENTS if key in options})
        if combiner is not None:
            combiner_number(combiner)
        if self.compute_dtype == "float16":
            raise OptionError(
                "With float16, Keras scales the loss, and the table would not know by how much. "
                "Use mixed_bfloat16."
            )
        table = table_for(dim, table, options)
        name_after(table, f"layer {self.name!r}")
        self.combiner, self.padding_key = combiner, checked_padding(table, padding_key)
        self.supports_jit = False
        self.autocast = False
        shared = _TABLES.get(id(table))
        self._rows = shared or _Table(table)
        if not shared or (self.trainable and table.learning_rate is not None):
            self._rows.trainable = self.trainable and table.learning_rate is not None
        self.built = True

    @property
    def table(self) -> EmbeddingTable:
        return self._rows.table

    def call(self, inputs: Any, offsets: Any = None, weights: Any = None) -> Any:
        table, padding_key, combiner = self.table, self.padding_key, self.combiner
        pooling = {"offsets": offsets, "weights": weights}
        given = {name: tensor for name, tensor in pooling.items() if tensor is not None}
        names = tuple(given)

        def make(keys: Any, *more: Any) -> Lookup:
            return Lookup(table, keys, padding_key, combiner, **dict(zip(names, more, strict=True)))

        shape = self.compute_output_spec(inputs, offsets, weights).shape
        rows = self._rows.look_up(make, shape, inputs, *given.values())
        if not self.trainable:
            rows = keras.ops.stop_gradient(rows)
        return keras.ops.cast(rows, self.compute_dtype)

    def compute_output_spec(self, inputs: Any, offsets: Any = None, weights: Any = None) -> Any:
        if self.combiner is None and (offsets is not None or weights is not None):
            raise OptionError("offsets and weights are for pooling. Give the layer a combiner.")
        # Keras builds a subclassed model that it loads by calling it on floats.
        if "float" in keras.backend.standardize_dtype(inputs.dtype) and not in_symbolic_scope():
            raise OptionError(
                "The keys are floats, which cannot tell large ids apart. Give their keras.Input "
                "the dtype 'int64'."
            )
        is_declared = isinstance(inputs, keras.KerasTensor) and inputs.dtype in ("int64", "uint64")
        if is_declared and keras.backend.backend() != "tensorflow" and not keeps_64_bits():
            warnings.warn(
                "Keras will cut these keys to 32 bits, so larger ids would share rows. Set "
                "KERAS_X64_MODE=explicit_x64 or, if they fit, give their Input the dtype 'int32'.",
                stacklevel=1,
            )
        if offsets is None:
            shape = self.compute_output_shape(tuple(inputs.shape))
        else:
            shape = (offsets.shape[0] and offsets.shape[0] - 1, self.table.dim)
        return keras.KerasTensor(shape, self.compute_dtype)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return (*(input_shape[:-1] if self.combiner else input_shape), self.table.dim)

    def get_config(self) -> dict[str, Any]:
        own = {key: value for key, value in super().get_config().items() if key in _KERAS_ARGUMENTS}
        # Keras marks a first use only on seeing a second, by when it has copied this config.
        rows = keras.saving.serialize_keras_object(self._rows)
        rows["shared_object_id"] = id(self._rows)
        return own | {"table": rows, "combiner": self.combiner, "padding_key": self.padding_key}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> DynamicEmbedding:
        rows = keras.saving.deserialize_keras_object(config["table"])
        return cls(**config | {"table": rows.table})

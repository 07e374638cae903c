"""A model, its optimizer and its tables in one commit, after each epoch."""

from __future__ import annotations

import io
from typing import Any

import keras
import numpy as np

from .._errors import OptionError, SnapshotError
from .._keywords import Path
from .._table_checkpoint import TableCheckpoint
from ._embedding import _Table

_LABEL = "keras"


class Checkpoint(keras.callbacks.Callback):  # type: ignore[misc]
    """Saves the weights, the optimizer and all tables after each epoch. Tables are streamed.

    Args:
        path: A folder or a URI.
        keep: How many of the newest saves stay.

    Example:
        >>> checkpoint = Checkpoint("run")
        >>> done = checkpoint.restore(model)
        >>> model.fit(data, epochs=9, initial_epoch=done, callbacks=[checkpoint])
    """

    __module__ = "headrace.keras"

    def __init__(self, path: Path, *, keep: int = 2) -> None:
        super().__init__()
        self._path, self._keep = path, keep
        self._tables: TableCheckpoint | None = None

    def restore(self, model: keras.Model, generation: int | None = None) -> int:
        """Take a built model back to a save, and return the epochs done: 0 if there is no save."""
        if not model.built:
            raise OptionError("The model is not built. Call it on a batch before you restore it.")
        extras = self._open(model).restore(generation)
        if extras is None:
            return 0
        if _LABEL not in extras:
            raise SnapshotError("The save has tables but no Keras model. Use TableCheckpoint.")
        saved = np.load(io.BytesIO(extras[_LABEL]))
        if (optimizer := getattr(model, "optimizer", None)) is not None and not optimizer.built:
            optimizer.build(model.trainable_variables)
        for group, variables in _variables(model).items():
            count = sum(name.startswith(group) for name in saved.files)
            values = [saved[f"{group}{index}"] for index in range(count)]
            if [value.shape for value in values] != [tuple(each.shape) for each in variables]:
                raise SnapshotError(
                    f"{str(self._path)!r} holds another {group}, with other variables or shapes. "
                    "Build and compile the model as it was, or name another folder."
                )
            for variable, value in zip(variables, values, strict=True):
                variable.assign(value)
        return int(saved["epochs"])

    def on_train_begin(self, logs: Any = None) -> None:
        self._tables = None

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        # Reading the variables also waits for the last step.
        arrays: dict[str, Any] = {
            f"{group}{index}": _to_numpy(variable)
            for group, variables in _variables(self.model).items()
            for index, variable in enumerate(variables)
        }
        np.savez(file := io.BytesIO(), epochs=epoch + 1, **arrays)
        self._tables = self._tables or self._open(self.model)
        self._tables.save({_LABEL: file.getvalue()})

    def on_train_end(self, logs: Any = None) -> None:
        self._tables = None

    def _open(self, model: keras.Model) -> TableCheckpoint:
        # By their order, since Keras numbers the names of layers across all models of a process.
        tables = [layer.table for layer in model._flatten_layers() if isinstance(layer, _Table)]
        own = {f"table_{i}": table for i, table in enumerate(tables) if not table._is_shared}
        return TableCheckpoint(self._path, own, keep=self._keep)


def _variables(model: keras.Model) -> dict[str, list[Any]]:
    groups = {"model": list(model.variables)}
    if getattr(model, "optimizer", None) is not None:
        groups["optimizer"] = list(model.optimizer.variables)
    return groups


def _to_numpy(variable: Any) -> Any:
    array = keras.ops.convert_to_numpy(variable)
    return array if array.dtype.kind in "biuf" else array.astype(np.float32)

"""A model, its optimizer and its tables in one commit, after each epoch."""

from __future__ import annotations

import io
from typing import Any

import keras
import numpy as np

from .. import _job
from .._errors import OptionError, SnapshotError
from .._keywords import Path
from .._table_checkpoint import TableCheckpoint
from ._variables import assign, build_optimizer, random_state, set_random_state, tables_in, to_numpy

_LABEL = "keras"


class Checkpoint(keras.callbacks.Callback):  # type: ignore[misc]
    """Saves the weights, the optimizer and all tables after each epoch. Tables are streamed.

    With sharded tables, every worker needs it. Without, give it to one.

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
        tables = self._open(model)
        extras = tables.restore(generation)
        if extras is None:
            return 0
        if _LABEL not in extras:
            raise SnapshotError("The save has tables but no Keras model. Use TableCheckpoint.")
        saved = np.load(io.BytesIO(extras[_LABEL]))
        build_optimizer(model, getattr(model, "optimizer", None))
        seeds = random_state(model)
        for group, variables in _variables(model).items():
            count = sum(name.startswith(group) for name in saved.files)
            values = [saved[f"{group}{index}"] for index in range(count)]
            assign(variables, values, f"{str(self._path)!r} holds another {group}")
        if tables._is_sharded:
            set_random_state(model, _job.own_part(extras) or seeds)
        return int(saved["epochs"])

    def on_train_begin(self, logs: Any = None) -> None:
        self._tables = None

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        # Reading the variables also waits for the last step.
        arrays: dict[str, Any] = {
            f"{group}{index}": to_numpy(variable)
            for group, variables in _variables(self.model).items()
            for index, variable in enumerate(variables)
        }
        np.savez(file := io.BytesIO(), epochs=epoch + 1, **arrays)
        self._tables = self._tables or self._open(self.model)
        own = _job.by_rank(random_state(self.model)) if self._tables._is_sharded else {}
        self._tables.save({_LABEL: file.getvalue(), **own})

    def on_train_end(self, logs: Any = None) -> None:
        self._tables = None

    def _open(self, model: keras.Model) -> TableCheckpoint:
        return TableCheckpoint(self._path, tables_in(model), keep=self._keep)


def _variables(model: keras.Model) -> dict[str, list[Any]]:
    groups = {"model": list(model.variables)}
    if getattr(model, "optimizer", None) is not None:
        groups["optimizer"] = list(model.optimizer.variables)
    return groups

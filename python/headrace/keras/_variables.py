"""Reading and setting what a model holds."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from .._errors import SnapshotError
from .._table import EmbeddingTable
from ._embedding import _Table


def build_optimizer(model: keras.Model, optimizer: Any) -> None:
    if optimizer is not None and not optimizer.built:
        optimizer.build(model.trainable_variables)


def tables_in(model: keras.Model) -> dict[str, EmbeddingTable]:
    """Return those that are not in Redis."""
    # By their order, since Keras numbers the names of layers across all models of a process.
    tables = [layer.table for layer in model._flatten_layers() if isinstance(layer, _Table)]
    return {f"table_{i}": table for i, table in enumerate(tables) if not table._is_shared}


def to_numpy(variable: Any) -> Any:
    array = np.asarray(keras.ops.convert_to_numpy(variable))
    return array if array.dtype.kind in "biuf" else array.astype(np.float32)


def assign(variables: Sequence[Any], values: Sequence[Any], what: str) -> None:
    if [value.shape for value in values] != [tuple(each.shape) for each in variables]:
        raise SnapshotError(
            f"{what}, with other variables or shapes. Build and compile the model as it was, or "
            "name another folder."
        )
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


class Variables:
    """A list of them, as a value of an elastic state."""

    def __init__(self, what: str, variables: Sequence[Any]) -> None:
        self._what, self._variables = what, variables

    def state_dict(self) -> list[Any]:
        return [to_numpy(each) for each in self._variables]

    def load_state_dict(self, values: Sequence[Any]) -> None:
        assign(self._variables, values, f"The commit has other {self._what}")


def _seeds(model: keras.Model) -> list[Any]:
    others = {id(each) for each in [*model.weights, *model.metrics_variables]}
    return [each for each in model.variables if id(each) not in others]


def random_state(model: keras.Model) -> bytes:
    of_torch = {}
    if keras.backend.backend() == "torch":  # Its Dropout has no seed of its own.
        import torch

        of_torch["torch"] = torch.get_rng_state().numpy()
    np.savez(file := io.BytesIO(), *map(to_numpy, _seeds(model)), **of_torch)
    return file.getvalue()


def set_random_state(model: keras.Model, state: bytes) -> None:
    arrays = dict(np.load(io.BytesIO(state)))
    of_torch = arrays.pop("torch", None)
    assign(_seeds(model), list(arrays.values()), "The save has another model")
    if of_torch is not None and keras.backend.backend() == "torch":
        import torch

        torch.set_rng_state(torch.from_numpy(of_torch))

"""Training that goes on from its last commit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import keras

from .._errors import OptionError
from .._horovod.elastic import ObjectState, State, run
from .._table import EmbeddingTable
from ._variables import (
    assign,
    build_optimizer,
    random_state,
    set_random_state,
    tables_in,
    to_numpy,
)

__all__ = [
    "CommitStateCallback",
    "KerasState",
    "ObjectState",
    "State",
    "TensorFlowKerasState",
    "UpdateBatchStateCallback",
    "UpdateEpochStateCallback",
    "run",
]


class Variables:
    """A list of them, as a value of a state."""

    def __init__(self, what: str, variables: Sequence[Any]) -> None:
        self._what, self._variables = what, variables

    def state_dict(self) -> list[Any]:
        return [to_numpy(each) for each in self._variables]

    def load_state_dict(self, values: Sequence[Any]) -> None:
        assign(self._variables, values, f"The commit has other {self._what}")


class KerasState(ObjectState):
    """An ``ObjectState`` with a built model, its optimizer, its tables and each rank's seeds."""

    def __init__(
        self, model: keras.Model, optimizer: Any = None, backend: None = None, **values: Any
    ) -> None:
        if not model.built:
            raise OptionError("The model is not built. Call it on a batch first.")
        optimizer = getattr(model, "optimizer", None) if optimizer is None else optimizer
        build_optimizer(model, optimizer)
        self.model, self.optimizer = model, optimizer
        super().__init__(
            _weights=Variables("weights", model.weights),
            _slots=Variables("optimizer slots", [] if optimizer is None else optimizer.variables),
            **values,
        )

    def _dump(self) -> bytes:
        self._fetch_variables()
        return super()._dump()

    def _load(self, saved: bytes) -> None:
        self._fetch_variables()
        super()._load(saved)

    def _fetch_variables(self) -> None:
        """During ``fit``, JAX keeps their values elsewhere."""
        if hasattr(self.model, "jax_state_sync"):
            self.model.jax_state_sync()

    def _tables(self) -> dict[str, EmbeddingTable]:
        return tables_in(self.model)

    def _dump_own(self) -> bytes:
        return random_state(self.model)

    def _load_own(self, own: bytes) -> None:
        set_random_state(self.model, own)


TensorFlowKerasState = KerasState


class CommitStateCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """Commits after each epoch, and every so many batches. Put it after the two that update."""

    def __init__(self, state: State, batches_per_commit: int = 1) -> None:
        super().__init__()
        self.state, self.batches_per_commit = state, batches_per_commit
        self._batches = 0

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._batches += 1
        if self._batches >= self.batches_per_commit:
            self._batches = 0
            self.state.commit()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.state.commit()


class UpdateBatchStateCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """Keeps the number of the epoch's latest batch in ``state.batch``."""

    def __init__(self, state: Any) -> None:
        super().__init__()
        self.state = state

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.state.batch = batch

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.state.batch = 0


class UpdateEpochStateCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """Counts the finished epochs in ``state.epoch``."""

    def __init__(self, state: Any) -> None:
        super().__init__()
        self.state = state

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.state.epoch += 1

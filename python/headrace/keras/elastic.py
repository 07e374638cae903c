"""Training that goes on from its last commit."""

from __future__ import annotations

import inspect
import math
import traceback
from typing import Any

import keras
from keras.src.trainers.epoch_iterator import EpochIterator

from .._errors import OptionError
from .._horovod.elastic import ObjectState, State, run
from .._table import EmbeddingTable
from ._loader import Loader
from ._variables import (
    Variables,
    build_optimizer,
    random_state,
    set_random_state,
    tables_in,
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
    """Commits after each epoch, and every so many batches. Put it after the two that update.

    It also tells the state's ``Loader`` how far training is, since Keras reads ahead.
    """

    def __init__(self, state: State, batches_per_commit: int = 1) -> None:
        super().__init__()
        self.state, self.batches_per_commit = state, batches_per_commit
        self._in_epoch = self._since_commit = 0

    def on_train_begin(self, logs: Any = None) -> None:
        self._loaders = [each for each in vars(self.state).values() if isinstance(each, Loader)]
        for loader in self._loaders:
            loader._count_trained(0)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._in_epoch = 0

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        done, self._in_epoch = batch + 1 - self._in_epoch, batch + 1
        for loader in self._loaders:
            loader._count_trained(done)
        self._since_commit += done
        # An epoch with nothing left could not be resumed, and its own commit follows.
        is_last = batch + 1 >= (self.params.get("steps") or math.inf)
        if self._since_commit >= self.batches_per_commit and not is_last:
            self._commit()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._commit()

    def on_train_end(self, logs: Any = None) -> None:
        for loader in self._loaders:
            loader._stop_counting()

    def _commit(self) -> None:
        self._since_commit = 0
        self.state.commit()


class UpdateBatchStateCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """Counts the epoch's finished batches in ``state.batch``, and shortens a resumed epoch."""

    def __init__(self, state: Any) -> None:
        super().__init__()
        self.state = state

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._before, steps = self.state.batch, self.params.get("steps") or 0
        self._shortened = _epochs_of_fit() if 0 < self._before < steps else None
        if self._shortened is not None:
            self._lengths = self._shortened.steps_per_epoch, steps
            self._shortened.steps_per_epoch = self.params["steps"] = steps - self._before

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.state.batch = self._before + batch + 1

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.state.batch = 0
        if self._shortened is not None:
            self._shortened.steps_per_epoch, self.params["steps"] = self._lengths


def _epochs_of_fit() -> Any:
    """Keras gives a callback no way to shorten an epoch, so it takes what counts the steps."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        for value in frame.f_locals.values() if frame.f_code.co_name == "fit" else ():
            if isinstance(value, EpochIterator):
                return value
    raise OptionError("This Keras cannot resume within an epoch. Commit only after whole epochs.")


class UpdateEpochStateCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """Counts the finished epochs in ``state.epoch``."""

    def __init__(self, state: Any) -> None:
        super().__init__()
        self.state = state

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.state.epoch += 1

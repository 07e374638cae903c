"""Horovod's callbacks for ``fit``."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from .._errors import OptionError
from .._horovod.basics import check_others, rank, size
from .._horovod.calls import allgather_object
from ._collectives import broadcast_variables
from ._variables import build_optimizer

__all__ = [
    "BestModelCheckpoint",
    "BroadcastGlobalVariablesCallback",
    "LearningRateScheduleCallback",
    "LearningRateWarmupCallback",
    "MetricAverageCallback",
]


class BroadcastGlobalVariablesCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """Gives every rank the root's weights and optimizer, once.

    That is before the first step if the model is built by then, and otherwise after it.
    """

    def __init__(self, root_rank: int, device: str = "", **others: Any) -> None:
        super().__init__()
        check_others({"device": device, **others})
        self.root_rank = root_rank
        self.broadcast_done = False

    def on_train_begin(self, logs: Any = None) -> None:
        # One rank may have loaded or called its model, and the others not.
        if not self.broadcast_done and all(allgather_object(bool(self.model.built), "built")):
            self._broadcast()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if not self.broadcast_done:
            self._broadcast()

    def _broadcast(self) -> None:
        model = self.model
        build_optimizer(model, model.optimizer)
        # Not the model's seeds: each rank is to drop out other values.
        broadcast_variables([*model.weights, *model.optimizer.variables], self.root_rank)
        self.broadcast_done = True


class MetricAverageCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """Averages each epoch's logs over the ranks. Put it before callbacks that decide by them."""

    def __init__(self, device: str = "") -> None:
        super().__init__()
        check_others({"device": device})

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        arrays = {
            name: keras.ops.convert_to_numpy(value) if keras.ops.is_tensor(value) else value
            for name, value in (logs or {}).items()
        }
        own = {name: x for name, x in arrays.items() if np.asarray(x).dtype.kind in "biuf"}
        every = allgather_object(own, "metrics")
        for name in dict.fromkeys(name for each in every for name in each):
            mean = np.mean([each[name] for each in every if name in each], 0, np.float64)
            if logs is not None:
                logs[name] = float(mean) if mean.ndim == 0 else mean


class LearningRateScheduleCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """Sets the learning rate to ``initial_lr * multiplier(epoch)``, and logs it as ``lr``.

    Args:
        initial_lr: The rate to multiply.
        multiplier: A number, or a function of the epoch.
        start_epoch: The first epoch in which it acts.
        end_epoch: The first in which it no longer does.
        staircase: Change the rate once an epoch. Otherwise each batch does, with a fraction.
        momentum_correction: Scale the optimizer's velocity along with the rate.
        steps_per_epoch: For those fractions, if Keras does not know it.
    """

    def __init__(
        self,
        initial_lr: float,
        multiplier: float | Callable[[float], float],
        start_epoch: int = 0,
        end_epoch: int | None = None,
        staircase: bool = True,
        momentum_correction: bool = True,
        steps_per_epoch: int | None = None,
    ) -> None:
        super().__init__()
        if initial_lr is None:
            raise OptionError("initial_lr is None, but must be the rate to multiply.")
        self.initial_lr, self.start_epoch, self.end_epoch = initial_lr, start_epoch, end_epoch
        self.multiplier = multiplier if callable(multiplier) else lambda epoch: multiplier
        self.staircase = staircase or not callable(multiplier)
        self.momentum_correction, self.steps_per_epoch = momentum_correction, steps_per_epoch
        self._epoch = 0

    def on_train_begin(self, logs: Any = None) -> None:
        self._steps = self.steps_per_epoch or self.params.get("steps")
        if not self.staircase and not self._steps:
            raise OptionError(
                f"Keras does not know how long an epoch is. Give {type(self).__name__} "
                "steps_per_epoch."
            )

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        has_ended = self.end_epoch is not None and self._epoch >= self.end_epoch
        if self._epoch < self.start_epoch or has_ended or (self.staircase and batch > 0):
            return
        epoch = self._epoch if self.staircase else self._epoch + batch / self._steps
        optimizer = self.model.optimizer
        old, new = self._rate(), self.initial_lr * self.multiplier(epoch)
        optimizer.learning_rate = new
        if not self.momentum_correction or old == 0 or np.float32(new) == old:
            return
        # The velocities of SGD and RMSprop have the old rate in them.
        inner = getattr(optimizer, "inner_optimizer", optimizer)
        if isinstance(inner, keras.optimizers.SGD | keras.optimizers.RMSprop) and inner.momentum:
            for velocity in getattr(inner, "momentums", None) or getattr(inner, "_momentums", ()):
                velocity.assign(velocity * (new / old))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if logs is not None:
            logs["lr"] = self._rate()

    def _rate(self) -> float:
        return float(keras.ops.convert_to_numpy(self.model.optimizer.learning_rate))


class LearningRateWarmupCallback(LearningRateScheduleCallback):
    """Raises the learning rate evenly from ``initial_lr / size()`` to ``initial_lr``."""

    def __init__(
        self,
        initial_lr: float,
        warmup_epochs: int = 5,
        momentum_correction: bool = True,
        steps_per_epoch: int | None = None,
        verbose: int = 0,
    ) -> None:
        def multiplier(epoch: float) -> float:
            # Counted to the end of the batch, so that the last one has the whole rate.
            done = (epoch + 1 / self._steps) / warmup_epochs
            return float(1 + done * (size() - 1)) / size()

        super().__init__(
            initial_lr, multiplier, 0, warmup_epochs, False, momentum_correction, steps_per_epoch
        )
        self.verbose = verbose

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if epoch + 1 == self.end_epoch:  # With steps_per_execution, no batch has set it.
            self.model.optimizer.learning_rate = self.initial_lr
        super().on_epoch_end(epoch, logs)
        if epoch + 1 == self.end_epoch and self.verbose and rank() == 0:
            print(f"\nEpoch {epoch + 1}: the learning rate has warmed up to {self._rate():g}.")


class BestModelCheckpoint(keras.callbacks.ModelCheckpoint):  # type: ignore[misc]
    """Saves the best model so far to ``filepath``, which may also be set later."""

    def __init__(
        self,
        monitor: str = "val_loss",
        verbose: int = 0,
        save_weights_only: bool = False,
        mode: str = "auto",
        save_freq: str | int = "epoch",
        filepath: str | None = None,
    ) -> None:
        stand_in = "best.weights.h5" if save_weights_only else "best.keras"
        super().__init__(
            filepath or stand_in, monitor, verbose, True, save_weights_only, mode, save_freq
        )
        self.filepath = filepath

    def on_train_begin(self, logs: Any = None) -> None:
        if self.filepath is None:
            raise OptionError("BestModelCheckpoint has nowhere to save. Set its filepath.")
        super().on_train_begin(logs)

"""Batches for ``fit``, ``evaluate`` and ``predict``."""

from __future__ import annotations

import inspect
import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from types import FrameType
from typing import Any

import keras
import numpy as np

from .._adapter import Adapter, name_columns
from .._dataset import Data
from .._errors import DataError, OptionError
from .._keywords import to_count, to_names
from ._host import keeps_64_bits

# Keras takes up to this many batches to learn their shapes, and then starts again.
_MOST_LOOKED_AT = 4
# Far more than Keras reads ahead.
_POSITIONS_KEPT = 4096


class Loader(Adapter, keras.utils.PyDataset):  # type: ignore[misc]
    """``headrace.Loader`` as a ``PyDataset``. It decides the order, so ``loader[i]`` ignores ``i``.

    Args:
        dataset: A ``headrace.Dataset``, or anything that one can be made from.
        batch_size: Rows of a batch on each rank.
        weights: A column to give as the sample weights.
        **options: Those of ``headrace.Loader``, or of Merlin's loader. ``transform`` gets NumPy
            arrays, and returns what Keras takes.
    """

    __module__ = "headrace.keras"
    _batches: Iterator[Any]
    _taken: int
    _trained: int | None = None  # Of those, if a callback counts them.
    _was_counted: bool
    _has_begun_epoch: bool
    _positions: deque[tuple[int, int]]
    # While batches are counted: Keras's generator for the present pass, and its latest batch.
    _reader: FrameType | None = None
    _latest: Any = None

    def __init__(
        self,
        dataset: Data,
        batch_size: int | None = None,
        shuffle: bool = False,
        *,
        weights: str | None = None,
        **options: Any,
    ) -> None:
        self._labels = to_names("label", options.get("label") or ())
        if weights is not None and not self._labels:
            raise OptionError("weights is set, but label is not. Name the column to predict.")
        if weights is not None:
            # As a label, it is left out of patterns and may hold no null.
            options["label"] = [*self._labels, weights]
        if str(options.get("device", "cpu")) not in ("cpu", "None"):
            raise OptionError(
                f"device is {options['device']!r}, but Keras takes its batches on the CPU, and "
                "moves them itself. Leave it unset."
            )
        keras.utils.PyDataset.__init__(self)
        Adapter.__init__(self, dataset, batch_size, {"shuffle": shuffle, **options})
        self._weights = weights
        self._lock = threading.RLock()
        self._begin_at(self._loader._position())

    def __getitem__(self, index: int) -> Any:
        if not 0 <= index < len(self):
            raise IndexError(f"There is no batch {index}: an epoch has {len(self)}.")
        with self._lock:
            if self._latest is not None and self._is_given_up(sys._getframe(1)):
                return self._latest
            if self._was_counted and self._has_begun_epoch:
                self._begin_pass()
            self._was_counted = self._has_begun_epoch = False
            # After a resume, an epoch of Keras ends within the next one of the loader.
            while (batch := next(self._batches, None)) is None:
                self._batches = self._loader._iterate(adapt=self._set_weights_aside)
            self._taken += 1
            self._positions.append(self._loader._position())
            batch = self._for_keras(batch)
            self._latest = None if self._reader is None else batch
            return batch

    def _is_given_up(self, caller: FrameType) -> bool:
        """TensorFlow may still read ahead for an old pass, and must not take the new one's rows."""
        reader = self._reader
        return reader is not None and caller is not reader and caller.f_code is reader.f_code

    def __iter__(self) -> Iterator[Any]:
        self._begin_pass()
        return (self[index] for index in range(len(self)))

    # Keras has no call for a new pass. An epoch may go on with the last one, as it does with
    # steps_per_epoch, and only a new pass asks for the number of batches too.
    @property
    def num_batches(self) -> int:
        caller = sys._getframe(1)
        with self._lock:
            self._was_counted = True
            if self._trained is not None and caller.f_code.co_flags & inspect.CO_GENERATOR:
                self._reader = caller
                self._begin_pass()
        return len(self)

    def on_epoch_begin(self) -> None:
        self._has_begun_epoch = True

    def _begin_pass(self) -> None:
        """Leave a pass that Keras has given up, so that the next one has every row."""
        with self._lock:
            epoch, _ = position = self._loader._position()
            if self._trained is not None:
                position = self._position_after(self._trained)
            elif self._taken < len(self) and self._taken <= _MOST_LOOKED_AT:
                position = self._positions[0]
            elif self._taken % len(self) != 0:
                position = (epoch + (position[1] > 0), 0)
            self._begin_at(position)

    @property
    def epoch(self) -> int:
        """The epoch of the next batch, counted from 0."""
        return self._loader.epoch

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass that epoch, as with ``initial_epoch``."""
        with self._lock:
            self._loader.set_epoch(epoch)
            self._begin_at(self._loader._position())

    def state_dict(self, batches: int | None = None) -> dict[str, Any]:
        """Return the place of the next batch.

        Args:
            batches: How many of this epoch have been trained on, since Keras reads ahead. In a
                callback's ``on_train_batch_end``, that is ``batch + 1``. With
                ``steps_per_epoch``, add those of the earlier epochs.
        """
        with self._lock:
            done = self._trained if batches is None else to_count("batches", batches)
            epoch, rows = self._position_after(self._taken if done is None else done)
            return self._loader.state_dict() | {"epoch": epoch, "position": rows}

    def _position_after(self, batches: int) -> tuple[int, int]:
        behind = self._taken - batches
        if batches != self._trained:
            behind %= len(self)
        if not 0 <= behind < len(self._positions):
            raise OptionError(
                f"batches is {batches}, but Keras has taken {self._taken} of this epoch."
            )
        return self._positions[-1 - behind]

    def _count_trained(self, batches: int) -> None:
        """From now on, states and new passes begin after the batches that are counted here."""
        with self._lock:
            self._trained = min((self._trained or 0) + batches, self._taken)

    def _stop_counting(self) -> None:
        with self._lock:
            self._begin_pass()
            self._trained = self._reader = self._latest = None

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from there. The ranks and the batch size may differ."""
        with self._lock:
            self._loader.load_state_dict(state)
            self._begin_at(self._loader._position())

    def peek(self) -> Any:
        """Return the next batch without using it up."""
        with self._lock:
            self._batches = iter(())
            return self._for_keras(self._peek(self._set_weights_aside))

    def stop(self) -> None:
        with self._lock:
            self._begin_at(self._loader._position())

    def _begin_at(self, position: tuple[int, int]) -> None:
        with self._lock:
            self._loader._seek(*position)
            self._batches = iter(())
            self._taken = 0
            self._trained = None if self._trained is None else 0
            self._was_counted = self._has_begun_epoch = False
            self._positions = deque([position], _POSITIONS_KEPT)

    def _set_weights_aside(self, features: dict[str, Any], labels: Any) -> tuple[Any, Any]:
        if self._weights is None:
            return features, labels
        if not isinstance(labels, dict):
            self._latest_weights = labels
            return features, labels
        self._latest_weights = labels[self._weights]
        if self._weights not in self._labels:
            del labels[self._weights]
        return features, labels if len(labels) > 1 else next(iter(labels.values()))

    def _for_keras(self, batch: Any) -> Any:
        if not keeps_64_bits():
            refuse_to_truncate(batch, "A batch")
        if not isinstance(batch, tuple) or len(batch) != 2:
            return batch
        if batch[1] is None:
            return batch[:1]
        return batch if self._weights is None else (*batch, self._latest_weights)


class KerasSequenceLoader(Loader):
    """``Loader`` with the arguments of NVTabular's class of this name."""

    __module__ = "headrace.keras"

    def __init__(
        self,
        paths_or_dataset: Data,
        batch_size: int,
        label_names: Iterable[str] | None = None,
        feature_columns: None = None,
        cat_names: Iterable[str] | None = None,
        cont_names: Iterable[str] | None = None,
        engine: str | None = None,
        shuffle: bool = True,
        **options: Any,
    ) -> None:
        options |= {"feature_columns": feature_columns, "engine": engine}
        super().__init__(
            paths_or_dataset,
            batch_size,
            shuffle,
            **name_columns(cat_names, cont_names, label_names, options),
        )


class KerasSequenceValidater(keras.callbacks.Callback):  # type: ignore[misc]
    """Adds the metrics on ``dataloader`` to each epoch's logs, as ``validation_data`` does."""

    __module__ = "headrace.keras"

    def __init__(self, dataloader: Loader) -> None:
        super().__init__()
        self.dataloader = dataloader

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        metrics = self.model.evaluate(self.dataloader, verbose=0, return_dict=True)
        if logs is not None:
            logs.update({f"val_{name}": value for name, value in metrics.items()})


def refuse_to_truncate(value: Any, name: str) -> None:
    """Keras and JAX would drop the upper half of such integers without a word."""
    if isinstance(value, Mapping):
        for key, each in value.items():
            refuse_to_truncate(each, f"Column {key!r}")
    elif isinstance(value, tuple | list):
        for each in value:
            refuse_to_truncate(each, name)
    elif isinstance(value, np.ndarray) and value.dtype in (np.int64, np.uint64) and value.size:
        limits = np.iinfo(np.int32 if value.dtype == np.int64 else np.uint32)
        if value.min() < limits.min or value.max() > limits.max:
            raise DataError(
                f"{name} holds integers of more than 32 bits, which Keras would cut short. Set "
                "KERAS_X64_MODE=explicit_x64 (JAX_ENABLE_X64=1 for an older Keras), reduce them "
                "in transform or, for text, ask for int32 in dtypes."
            )

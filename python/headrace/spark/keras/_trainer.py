"""Keras's part of the workers' loop.

It takes the steps itself and calls the callbacks as ``fit`` would, since ``fit`` reads ahead and
cannot begin within an epoch.
"""

from __future__ import annotations

import contextlib
import os
import pathlib
from collections.abc import Iterable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import keras
import numpy as np

from ... import keras as hvd
from ..._errors import DataError
from ..._horovod import basics, calls
from ..._table import EmbeddingTable
from ...keras._variables import assign, random_state, set_random_state, tables_in, to_numpy
from .. import _predicting
from .._training import Trainer
from ._inputs import Inputs, Labels
from ._pickling import lambdas_named


def compile_model(params: SimpleNamespace, wrap: Any = lambda optimizer: optimizer) -> None:
    """What the estimator does not set stays as the model was compiled."""
    model = params.model
    optimizer = (
        model.optimizer if params.optimizer is None else keras.optimizers.get(params.optimizer)
    )
    with lambdas_named(model) as lambdas:
        config = model.get_compile_config() or {}
    known = params.known_objects | lambdas
    config = keras.saving.deserialize_keras_object(config, known, safe_mode=False)
    given = {name: getattr(params, name) for name in ("loss", "loss_weights", "metrics")}
    config |= {name: value for name, value in given.items() if value not in (None, [])}
    model.compile(**config | {"optimizer": wrap(optimizer), "steps_per_execution": 1})


def rate_of(optimizer: Any) -> float | None:
    """None for a schedule, which cannot be scaled."""
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    return (
        float(to_numpy(inner.learning_rate))
        if isinstance(inner._learning_rate, keras.Variable)
        else None
    )


def load_state(model: keras.Model, state: Mapping[str, Any]) -> None:
    assign(model.weights, state["weights"], "The run's checkpoint is of another model")
    assign(model.optimizer.variables, state["slots"], "The run's checkpoint has another optimizer")


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, bool | int | float | np.number | np.ndarray)


class KerasTrainer(Trainer):
    def __init__(self, params: SimpleNamespace, local_folder: str) -> None:
        super().__init__(params, local_folder)
        keras.config.set_floatx(params.floatx)
        self._model = model = params.model
        self._inputs = Inputs(model, params.feature_cols, params.continuous_cols)
        self._labels = Labels(model, params.label_cols, params.label_shapes)
        self._sample: Any = None
        self._logs: dict[str, Any] = {}
        self._best_path = ""
        self._users = list(params.callbacks)
        compile_model(params, self._distribute)

    @staticmethod
    def seed(seed: int) -> None:
        keras.utils.set_random_seed(seed)

    @property
    def stops_early(self) -> bool:  # type: ignore[override]
        return bool(self._model.stop_training)

    def _distribute(self, optimizer: Any) -> Any:
        if (rate := rate_of(optimizer)) is not None:
            optimizer.learning_rate = rate * basics.size()
        return hvd.DistributedOptimizer(
            optimizer,
            compression=self.params.gradient_compression,
            backward_passes_per_step=self.params.backward_passes_per_step,
            average_aggregated_gradients=True,
        )

    def module_keywords(self) -> dict[str, Any]:
        size = self.params.tensorflow_dataset_prefetch_buffer_size
        return {"make_dataset": self._make_dataset, "tensorflow_dataset_prefetch_buffer_size": size}

    def _make_dataset(self, batches: Iterable[Any], *_: object, **__: object) -> Iterable[Any]:
        """Shape each of the batches, which are dicts of columns, for the model."""
        shape = self._shape

        class Shaped:
            def __iter__(self) -> Iterator[Any]:
                return map(shape, batches)

        return Shaped()

    def _shape(self, columns: Mapping[str, Any]) -> tuple[Any, ...]:
        pair = self._inputs(columns), self._labels(columns)
        if not (name := self.params.sample_weight_col):
            return pair
        return *pair, np.asarray(columns[name], keras.config.floatx()).ravel()

    def _unpack(self, batch: Any) -> tuple[Any, Any, Any]:
        if isinstance(batch, Mapping):
            batch = self._shape(batch)
        if not isinstance(batch, tuple | list) or not 1 <= len(batch) <= 3:
            raise DataError(
                f"The data module gives a {type(batch).__name__}, but a batch is (inputs, labels), "
                "(inputs, labels, weights) or a dict of columns."
            )
        inputs, labels, weights = keras.utils.unpack_x_y_sample_weight(tuple(batch))
        if isinstance(inputs, Mapping) and inputs.keys() >= set(self._inputs.names):
            if all(isinstance(each, np.ndarray) for each in inputs.values()):
                inputs = self._inputs(inputs)
            if isinstance(labels, list):
                labels = self._labels(dict(zip(self.params.label_cols, labels, strict=True)))
        return inputs, labels, weights

    def build(self, batch: Any) -> None:
        model = self._model
        inputs, labels, weights = self._unpack(batch)
        if not all(layer.built for layer in model._flatten_layers()):
            self._sample = keras.tree.map_structure(lambda each: np.asarray(each)[:1], inputs)
            model(self._sample)
        if not model.optimizer.built:
            model.optimizer.build(model.trainable_variables)
        hvd.broadcast_variables([*model.weights, *model.optimizer.variables], 0)
        # Makes the metrics' variables.
        model.test_on_batch(inputs, labels, weights)
        model.reset_metrics()
        self._reset_metrics = model.reset_metrics
        # Each batch would begin them anew.
        object.__setattr__(model, "reset_metrics", lambda: None)

    def tables(self) -> dict[str, EmbeddingTable]:
        return tables_in(self._model)

    def begin(self, steps: int, is_resumed: bool) -> None:
        model, is_first = self._model, basics.rank() == 0
        boards = [each for each in self._users if isinstance(each, keras.callbacks.TensorBoard)]
        for board in boards:
            board.log_dir = os.path.join(self.local_folder, "logs")
        for each in self._users:
            if isinstance(each, hvd.callbacks.LearningRateScheduleCallback):
                each.initial_lr = rate_of(model.optimizer) or each.initial_lr
            if isinstance(each, keras.callbacks.CSVLogger):
                each.append |= is_resumed
        if (best := self.params.checkpoint_callback) is not None:
            name = "best.weights.h5" if getattr(best, "save_weights_only", False) else "best.keras"
            self._best_path = best.filepath = os.path.join(self.local_folder, name)
            self._users.append(best)
        # Those that write files run on rank 0 alone.
        writers = (
            keras.callbacks.TensorBoard,
            keras.callbacks.ModelCheckpoint,
            keras.callbacks.CSVLogger,
        )
        active = [x for x in self._users if is_first or not (x is best or isinstance(x, writers))]
        self._callbacks = keras.callbacks.CallbackList(
            active, model=model, epochs=self.params.epochs, steps=steps, verbose=0
        )
        # Or a callback's wish to stop could come a step late, and on some ranks only.
        self._callbacks._async_train = self._callbacks._async_test = False
        model.stop_training = False
        self._callbacks.on_train_begin()

    def state(self) -> Any:
        model, best = self._model, pathlib.Path(self._best_path)
        return {
            "weights": [to_numpy(each) for each in model.weights],
            "slots": [to_numpy(each) for each in model.optimizer.variables],
            "workers": basics.size(),
            "sample": self._sample,
            # Such as how long early stopping has waited, and its best weights.
            "callbacks": [
                {
                    name: value
                    for name, value in vars(each).items()
                    if name[0] != "_" and _is_plain(value)
                }
                for each in self._users
            ],
            "best": best.read_bytes() if best.is_file() else None,
        }

    def load(self, state: Any, goes_on: bool) -> None:
        rate = rate_of(self._model.optimizer)
        load_state(self._model, state)
        if not goes_on:
            if rate is not None:
                self._model.optimizer.learning_rate = rate
            return
        for callback, saved in zip(self._users, state["callbacks"], strict=False):
            if not isinstance(callback, keras.callbacks.CSVLogger):  # Its state is its file.
                vars(callback).update(saved)
        if state["best"] is not None and self._best_path:
            pathlib.Path(self._best_path).write_bytes(state["best"])

    def own_state(self) -> Any:
        return random_state(self._model), self._metric_values()

    def load_own(self, state: Any) -> None:
        set_random_state(self._model, state[0])
        assign(self._model.metrics_variables, state[1], "The run's checkpoint has other metrics")

    def _metric_values(self) -> list[Any]:
        return [to_numpy(each).copy() for each in self._model.metrics_variables]

    @contextlib.contextmanager
    def _counted(self, share: float) -> Iterator[None]:
        """A stand-in row is to leave no mark on the metrics."""
        before = None if share else self._metric_values()
        yield
        if before is not None:
            assign(self._model.metrics_variables, before, "The metrics have changed")

    def begin_epoch(self, epoch: int, is_resumed: bool) -> None:
        rate = rate_of(self._model.optimizer)
        if not is_resumed:
            self._reset_metrics()
        self._callbacks.on_epoch_begin(epoch)
        if is_resumed and rate is not None:  # A scheduler has had its turn in this epoch.
            self._model.optimizer.learning_rate = rate
        self._set_mode(True)

    def _set_mode(self, is_training: bool) -> None:
        if keras.backend.backend() == "torch":
            self._model.train(is_training)

    def train(self, batch: Any, step: int, share: float, rows: int) -> float:
        self._callbacks.on_train_batch_begin(step)
        self._model.optimizer.apply.__self__.share = share
        with self._counted(share):
            self._logs = self._model.train_on_batch(*self._unpack(batch), return_dict=True)
        self._callbacks.on_train_batch_end(step, self._logs)
        return float(self._logs.get("loss", 0.0))

    def can_commit(self, steps: int) -> bool:
        passes = self.params.backward_passes_per_step
        return bool(passes == 1 or int(to_numpy(self._model.optimizer._iterations)) % passes == 0)

    def end_epoch(self, epoch: int, validation: Iterator[tuple[Any, float, int]] | None) -> Any:
        model = self._model
        logs = self._take_metrics(self._logs)
        # Such as batch normalization's, which each rank has learned from its own rows.
        hvd.broadcast_variables(model.non_trainable_weights, 0)
        if validation is not None:
            self._set_mode(False)
            self._callbacks.on_test_begin()
            for step, (batch, share, _) in enumerate(validation):
                self._callbacks.on_test_batch_begin(step)
                with self._counted(share):
                    latest = model.test_on_batch(*self._unpack(batch), return_dict=True)
                self._callbacks.on_test_batch_end(step, latest)
            found = self._take_metrics(latest)
            self._callbacks.on_test_end(found)
            logs |= {f"val_{name}": value for name, value in found.items()}
        self._callbacks.on_epoch_end(epoch, logs)
        self._logs = logs
        return {name: np.asarray(value).tolist() for name, value in logs.items()}

    def _take_metrics(self, latest: dict[str, Any]) -> dict[str, Any]:
        """Metrics are sums, so adding up the ranks' gives those of all rows, even an AUC."""
        model = self._model
        if values := self._metric_values():
            sums = calls.allreduce(values, "metrics", basics.Op.Sum, 1, 1)
            assign(model.metrics_variables, sums, "The metrics have changed")
        logs = dict(model.get_metrics_result())
        self._reset_metrics()
        # What a train_step of the user's own reports beside them.
        own = {name: value for name, value in latest.items() if name not in logs}
        every = calls.allgather_object(own, "logs")
        return logs | {name: np.mean([each[name] for each in every], 0).tolist() for name in own}

    def finish(self, batch: Any) -> list[dict[str, Any]]:
        model = self._model
        model.optimizer.finalize_variable_values(model.trainable_weights)
        self._callbacks.on_train_end(self._logs)
        if basics.rank() == 0 and os.path.isfile(self._best_path):
            model.load_weights(self._best_path)
        self._set_mode(False)
        return _predicting.describe(
            self._inputs.predict(self.params.label_cols, self._unpack(batch)[0])
        )

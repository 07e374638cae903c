"""A trained forest as a Keras model: calling, evaluating and saving it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from .._errors import DataError, OptionError, SnapshotError
from .._keywords import Path, to_path
from .._model import Model
from . import _forest_rows as rows
from ._forest_inspector import Inspector
from ._forest_rows import Columns, merged
from ._forest_settings import Settings
from ._forest_staging import Stage
from ._host import on_host
from .core import FeatureSemantic, Task

_FILE = "forest:"
_STEPS = ("preprocessing", "postprocessing")
_LEAST_PROBABILITY = 1e-7


class InferenceModel(keras.Model):  # type: ignore[misc]
    """All of a forest's Keras model but ``fit``."""

    def __init__(
        self, settings: Settings, name: str | None, preprocessing: Any, postprocessing: Any
    ) -> None:
        super().__init__(name=name, autocast=False)
        self._settings = settings
        self._preprocessing, self._postprocessing = preprocessing, postprocessing
        self._forest: Model | None = None
        # Only TensorFlow has tensors of text, so arrays must reach `call` as they are.
        self._convert_input_args = False
        self._allow_non_tensor_positional_args = True
        self.supports_jit = False
        self.built = True

    @property
    def forest(self) -> Model:
        """The ``hr.Model`` inside, to explain, export or serve without Keras."""
        if self._forest is None:
            raise OptionError(
                f"Model {self.name!r} is not trained. Call fit or load_weights first."
            )
        return self._forest

    @property
    def task(self) -> Task:
        return self._settings.task

    def make_inspector(self) -> Inspector:
        """Return what tells the number of trees, the importances and the logs of training."""
        return Inspector(self.forest)

    def summary(
        self, *layout: Any, print_fn: Callable[[str], object] | None = None, **more_layout: Any
    ) -> None:
        """Print the task, the size, what training measured, and the features by importance."""
        lines = [f'Model: "{self.name}"', f"Task: {self.task.name}"]
        if self._forest is None:
            lines.append("Not trained")
        else:
            inspector = self.make_inspector()
            lines += [
                f"Type: {inspector.model_type()}",
                f"Number of trees: {inspector.num_trees()}",
            ]
            if (measured := inspector.evaluation()) is not None:
                lines += [
                    f"Held-out {name}: {value:.5g}" for name, value in measured.to_dict().items()
                ]
            gains = inspector.variable_importances()["SUM_SCORE"]
            lines.append(f"Input features ({len(gains)}), with their share of the gain:")
            lines += [f"  {share:6.1%}  {feature.name}" for feature, share in gains]
        for line in lines:
            (print_fn or print)(line)

    def _inputs_of(self, x: Any) -> dict[str, Any]:
        """Return the tensors that the forest may use, by key."""
        if self._preprocessing is not None:
            if keras.backend.backend() != "tensorflow":
                x = keras.tree.map_structure(_out_of_tensorflow, x)
            x = self._preprocessing(x)
        inputs, settings = rows.by_key(x), self._settings
        if not settings.values["exclude_non_specified_features"]:
            return inputs
        return {key: inputs[key] for key in inputs if key in (*settings.usages, settings.group)}

    def _take_apart(self, key: str, tensor: Any) -> tuple[list[Any], Callable[..., Columns]]:
        semantic = getattr(self._settings.usages.get(key), "semantic", None)
        return rows.take_apart(key, tensor, semantic == FeatureSemantic.CATEGORICAL_SET)

    def _columns_by_key(self, x: Any) -> dict[str, Columns]:
        parts = {key: self._take_apart(key, each) for key, each in self._inputs_of(x).items()}
        return {key: join(*map(rows.to_array, each)) for key, (each, join) in parts.items()}

    def _width(self) -> int:
        if self._forest is None or self.task != Task.CLASSIFICATION:
            return 1
        classes = max(2, int(self._forest.classes[-1]) + 1)
        single = self._settings.values["predict_single_probability_for_binary_classification"]
        return 1 if classes == 2 and single else classes

    def _scores(self, columns: Columns) -> NDArray[np.float32]:
        forest, data, resources = self.forest, rows.to_data(columns), self._settings.resources()
        if self.task != Task.CLASSIFICATION:
            return forest.predict(data, **resources).astype(np.float32)[:, None]
        probabilities = forest.predict_proba(data, **resources)
        # Keras's metrics take a label for the number of a column, whichever labels training saw.
        width = self._width()
        scores = np.zeros((len(probabilities), max(2, width)), np.float32)
        scores[:, forest.classes] = probabilities
        return np.ascontiguousarray(scores[:, -width:])

    def _finished(self, scores: Any) -> Any:
        if self._postprocessing is None:
            return scores
        return self._postprocessing(keras.ops.convert_to_tensor(scores))

    def call(self, inputs: Any, training: bool = False) -> Any:
        """Predict a batch, in a graph too. No gradient passes."""
        parts = [self._take_apart(key, each) for key, each in self._inputs_of(inputs).items()]
        flat = [tensor for tensors, _ in parts for tensor in tensors]
        in_graph = [index for index, each in enumerate(flat) if keras.ops.is_tensor(each)]

        def score(*arrays: Any) -> NDArray[np.float32]:
            given = dict(zip(in_graph, arrays, strict=True))
            values = (rows.to_array(given.get(index, each)) for index, each in enumerate(flat))
            return self._scores(merged([join(*[next(values) for _ in own]) for own, join in parts]))

        if not in_graph or _is_eager_tensorflow():
            scores = keras.ops.convert_to_tensor(score(*(flat[index] for index in in_graph)))
        else:
            tensors = [keras.ops.stop_gradient(flat[index]) for index in in_graph]
            count = tensors[0].shape[0] if keras.backend.backend() != "tensorflow" else None
            scores = on_host(score, (count, self._width()), *tensors)
        return self._finished(scores)

    def compute_output_spec(self, inputs: Any, training: bool = False) -> Any:
        count = keras.tree.flatten(inputs)[0].shape[0]
        scores = keras.KerasTensor((count, self._width()), "float32")
        return scores if self._postprocessing is None else self._postprocessing(scores)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return self.compute_output_spec(keras.KerasTensor((None,))).shape

    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Sequence[Any] | None = None,
    ) -> Any:
        """Return float32 predictions: a column for each of over two classes, or else one."""
        hooks = keras.callbacks.CallbackList(callbacks, model=self)
        hooks.on_predict_begin()
        outputs = []
        for index, (inputs, _, _) in enumerate(rows.batches(x, steps=steps)):
            hooks.on_predict_batch_begin(index)
            outputs.append(self.predict_on_batch(inputs))
            hooks.on_predict_batch_end(index, {"outputs": outputs[-1]})
        hooks.on_predict_end()
        if not outputs:
            return np.zeros((0, self._width()), np.float32)
        return keras.tree.map_structure(lambda *each: np.concatenate(each), *outputs)

    def predict_on_batch(self, x: Any) -> Any:
        scores = self._scores(merged(list(self._columns_by_key(x).values())))
        return keras.tree.map_structure(rows.to_array, self._finished(scores))

    def compile(self, metrics: Any = None, weighted_metrics: Any = None, **others: Any) -> None:
        """Choose what ``evaluate`` measures. A ``loss`` changes only that, and not training."""
        others = {"optimizer": None, **others, "jit_compile": False}
        super().compile(metrics=metrics, weighted_metrics=weighted_metrics, **others)

    def compile_from_config(self, config: Mapping[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Sequence[Any] | None = None,
        return_dict: bool = False,
    ) -> Any:
        """Return the loss and the compiled metrics.

        Unless one is compiled, the loss is the log loss, the mean squared error, or minus the NDCG.
        """
        if not self.compiled:
            self.compile()
        self.reset_metrics()
        hooks = keras.callbacks.CallbackList(callbacks, model=self)
        hooks.on_test_begin()
        measured = self._measured(rows.batches(x, y, sample_weight, steps), hooks)
        if self.task == Task.RANKING and self.loss is None:
            # A group may span batches.
            with Stage(resources := self._settings.resources()) as stage:
                data = stage.keep(measured, "test")
                weights = rows.WEIGHTS if rows.WEIGHTS in data.schema else None
                loss = -self.forest.evaluate(data, weights=weights, **resources)["ndcg"]
            self._loss_tracker.update_state(loss)
        elif not sum(1 for _ in measured):
            raise DataError("The test data has no rows. An iterator can be read only once.")
        results = self.get_metrics_result()
        logs = {name: _plain(results[name]) for name in self._in_compiled_order(results)}
        hooks.on_test_end(logs)
        if verbose:
            print(" - ".join(f"{name}: {np.round(value, 4)}" for name, value in logs.items()))
        return logs if return_dict else list(logs.values()) if len(logs) > 1 else logs["loss"]

    def _in_compiled_order(self, results: dict[str, Any]) -> list[str]:
        """Return the names with the loss first, which some versions of Keras sort instead."""
        names: list[str] = []
        for metric in self.metrics:
            result = metric.result()
            names += result if isinstance(result, dict) else [metric.name]
        return [name for name in dict.fromkeys([*names, *results]) if name in results]

    def _measured(self, batches: Iterator[rows.Batch], hooks: Any) -> Iterator[Columns]:
        """Update the metrics with each batch, and pass its columns on."""
        count = 0
        for index, (x, y, weights) in enumerate(batches):
            hooks.on_test_batch_begin(index)
            columns = merged(list(self._columns_by_key(x).values()))
            labels, scores = rows.one_for_each_row("labels", y), self._scores(columns)
            if self.task == Task.CLASSIFICATION:
                labels = rows.class_numbers(labels, count)
            count += len(labels)
            if weights is not None:
                weights = rows.one_for_each_row("weights", weights).astype(np.float32)
            truth = keras.ops.convert_to_tensor(labels.astype(np.float32))
            outputs = self._finished(keras.ops.convert_to_tensor(scores))
            if self.loss is not None:
                loss = self.compute_loss(x, truth, outputs, weights, training=False)
                self._loss_tracker.update_state(loss, len(labels))
            elif self.task != Task.RANKING:
                self._loss_tracker.update_state(self._losses_of(labels, scores), weights)
            hooks.on_test_batch_end(index, self.compute_metrics(x, truth, outputs, weights))
            own = {rows.LABEL: labels, rows.WEIGHTS: weights}
            yield columns | {name: each for name, each in own.items() if each is not None}

    def _losses_of(self, labels: NDArray[Any], scores: NDArray[Any]) -> NDArray[Any]:
        if self.task == Task.REGRESSION:
            return np.asarray((scores[:, 0] - labels) ** 2, np.float32)
        if scores.shape[1] == 1:
            scores = np.hstack([1 - scores, scores])
        own = np.where(labels[:, None] == np.arange(scores.shape[1]), scores, 0).sum(axis=1)
        return np.asarray(-np.log(np.maximum(own, _LEAST_PROBABILITY)), np.float32)

    def get_config(self) -> dict[str, Any]:
        serialize = keras.saving.serialize_keras_object
        steps = {name: serialize(getattr(self, f"_{name}")) for name in _STEPS}
        return {"name": self.name, **self._settings.given, **steps}

    @classmethod
    def from_config(cls, config: Mapping[str, Any], custom_objects: Any = None) -> Any:
        deserialize = keras.saving.deserialize_keras_object
        steps = {name: deserialize(config.get(name), custom_objects) for name in _STEPS}
        return cls(**{**config, **steps})

    def save_own_variables(self, store: Any) -> None:
        """The forest's files go among the weights, so that a file of only those has it too."""
        if self._forest is not None:
            for name, content in self._forest._to_files().items():
                store[_FILE + name] = np.frombuffer(content, np.uint8)

    def load_own_variables(self, store: Any) -> None:
        keys = [key for key in list(store.keys()) if key.startswith(_FILE)]
        files = {key.removeprefix(_FILE): np.asarray(store[key]).tobytes() for key in keys}
        if not files:
            if self._forest is not None:
                raise SnapshotError("The weights hold no forest. Save them after fit.")
            return
        forest = Model._from_files(files)
        if forest.task != self.task.name.lower():
            raise SnapshotError(
                f"The weights are of a forest for {forest.task}, but this model's task is "
                f"{self.task.name}. Make it with the arguments of the one that was saved."
            )
        self._forest = forest

    def get_weights(self) -> list[Any]:
        """The last item is the forest, so that ``EarlyStopping`` can restore the best."""
        return [*super().get_weights(), np.array(self._forest, object)]

    def set_weights(self, weights: Sequence[Any]) -> None:
        forest = np.asarray(weights[-1]).flat[0] if len(weights) else ()
        if not isinstance(forest, Model | None):
            raise OptionError("The weights hold no forest. Pass what get_weights has returned.")
        super().set_weights(weights[:-1])
        self._forest = forest

    def save(self, filepath: Path, overwrite: bool = True, **others: Any) -> None:
        """Write a ``.keras`` file, whole or not at all. Any other name becomes a folder."""
        path = to_path(filepath)
        if path.endswith((".h5", ".hdf5")):
            raise OptionError(
                f"{path!r} names Keras's old format, which holds no forest. Use .keras."
            )
        others.setdefault("zipped", path.endswith(".keras"))
        is_file = overwrite and others["zipped"] is not False
        _write(super().save, path, is_file, overwrite=overwrite, **others)

    def save_weights(self, filepath: Path, overwrite: bool = True, **others: Any) -> None:
        """Write a ``.weights.h5`` file, whole or not at all."""
        is_file = overwrite and not any(others.values())
        _write(super().save_weights, to_path(filepath), is_file, overwrite=overwrite, **others)

    def export(self, *arguments: Any, **keywords: Any) -> None:
        raise OptionError(
            "A SavedModel cannot hold a forest. Serve model.forest, or export that to ONNX."
        )


def _write(save: Callable[..., None], path: str, at_once: bool, **keywords: Any) -> None:
    """Keras writes in place, so a kill during a checkpoint would cost the one before."""
    if not at_once or "://" in path:
        save(path, **keywords)
        return
    folder, name = os.path.split(path)
    save(partial := os.path.join(folder, f".partial-{name}"), **keywords)
    with open(partial, "rb") as file:
        os.fsync(file.fileno())
    os.replace(partial, path)


def _is_eager_tensorflow() -> bool:
    if keras.backend.backend() != "tensorflow":
        return False
    import tensorflow as tf

    return bool(tf.executing_eagerly())


def _out_of_tensorflow(tensor: Any) -> Any:
    return np.asarray(tensor) if type(tensor).__name__ == "EagerTensor" else tensor


def _plain(value: Any) -> Any:
    array = rows.to_array(value)
    return array if array.ndim else float(array)

"""TensorFlow Decision Forests' Keras models, trained by the engine."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import keras
import numpy as np

from .. import _native
from .._dataset import Dataset
from .._errors import DataError, OptionError
from .._keywords import drop_without_effect
from .._learners import Learner
from . import _forest_epochs
from . import _forest_rows as rows
from ._forest_base import InferenceModel
from ._forest_rows import LABEL, WEIGHTS, Batch, Columns, merged
from ._forest_settings import Settings
from ._forest_staging import Stage
from .core import FeatureSemantic, FeatureUsage, Task

# Keras's arguments for gradient descent, which TF-DF passed over too.
_FIT_WITHOUT_EFFECT = (
    "batch_size",
    "initial_epoch",
    "shuffle",
    "validation_batch_size",
    "validation_freq",
    "validation_split",
)


class CoreModel(InferenceModel):
    """Base of the forests' Keras models.

    Args:
        task: What to predict. Classes are numbered from 0.
        features: How to use some inputs. The others are used as their type suggests.
        exclude_non_specified_features: Use only ``features``.
        preprocessing: A layer or a function that is applied to the inputs.
        postprocessing: One that is applied to the predictions.
        name: Keras's name for the model.
        **arguments: TF-DF's hyperparameters with its defaults, its arguments for resuming, and the
            engine's ``memory``, ``scratch`` and ``discard_checkpoint``.

    Raises:
        OptionError: For an argument that would change the result and is not supported.
    """

    _LEARNER: ClassVar[str]

    def __init__(
        self,
        task: Task | str = Task.CLASSIFICATION,
        features: Sequence[FeatureUsage] | None = None,
        exclude_non_specified_features: bool = False,
        preprocessing: Any = None,
        postprocessing: Any = None,
        *,
        name: str | None = None,
        **arguments: Any,
    ) -> None:
        arguments |= {"task": task, "features": features}
        arguments["exclude_non_specified_features"] = exclude_non_specified_features
        super().__init__(Settings(self._LEARNER, arguments), name, preprocessing, postprocessing)
        self.num_training_examples: int | None = None
        self.num_validation_examples: int | None = None

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        callbacks: Sequence[Any] | None = None,
        verbose: Any = None,
        validation_steps: int | None = None,
        validation_data: Any = None,
        sample_weight: Any = None,
        steps_per_epoch: int | None = None,
        class_weight: Mapping[int, float] | None = None,
        *,
        epochs: int | None = None,
        **others: Any,
    ) -> keras.callbacks.History:
        """Train a new forest. A dataset is read once, and waits on scratch and not in memory.

        Args:
            x: A ``tf.data`` dataset or another iterable of ``(inputs, labels)`` or ``(inputs,
                labels, weights)`` batches; or inputs: an array, or a list, dict or frame of them.
            y: The labels, if ``x`` is only inputs.
            callbacks: Keras's. To them each tree, or round of boosting, is a batch.
            verbose: 0 prints only warnings. By default, the model's.
            validation_steps: The most batches to take of ``validation_data``.
            validation_data: A dataset or ``(x, y)``, for the logs and for early stopping.
            sample_weight: The weights, if ``x`` is only inputs.
            steps_per_epoch: The most batches to take of ``x``.
            class_weight: Multiplies the weights of the rows of each class.
            epochs: Equal parts to divide the trees into. It does not change the forest. By default
                there is one or, with callbacks, one ends at 500 trees and at each doubling.

        Raises:
            SnapshotError: If the checkpoint is of other options or rows, or of another order.
        """
        drop_without_effect(others, _FIT_WITHOUT_EFFECT)
        if others:
            raise OptionError(f"fit has no argument {min(others)}. Remove it.")
        _refuse_job()
        if (task := getattr(x, "_headrace_task", self.task)) != self.task:
            raise OptionError(
                f"The dataset was made for Task.{task.name}, but the model's task is "
                f"Task.{self.task.name}. Give pd_dataframe_to_tf_dataset and the model one task."
            )
        if not self.compiled:
            self.compile()
        callbacks = keras.tree.flatten(getattr(callbacks, "callbacks", callbacks) or [])
        schedule = _forest_epochs.Schedule(self._settings.values["num_trees"], epochs, callbacks)
        with Stage(self._settings.resources()) as stage:
            run = _Run(self, verbose, validation_data, validation_steps)
            if schedule.has_legs:
                run.resources.setdefault("checkpoint", f"{stage.folder}/checkpoint")
            run.read(stage, rows.batches(x, y, sample_weight, steps_per_epoch), class_weight)
            return _forest_epochs.run(self, schedule, callbacks, run.grow, run.measure)

    def train_on_batch(self, *arguments: Any, **keywords: Any) -> None:
        raise OptionError("A forest learns from all its rows at once. Call fit.")


def _refuse_job() -> None:
    if _native.job_size() > 1:
        raise OptionError(
            "A Keras forest trains in one process, but this is a worker of a job. Give files to "
            "hr.GradientBoostedTrees or hr.RandomForest, which share them among the workers."
        )


class _Run:
    """One call of ``fit``."""

    def __init__(self, model: CoreModel, verbose: Any, validation: Any, steps: int | None) -> None:
        self._model, self._settings = model, model._settings
        self._verbose = self._settings.values["verbose"] if verbose is None else verbose
        self.resources = self._settings.resources() | self._settings.checkpointing()
        self.resources["quiet"] = not self._verbose
        self._validation: tuple[Any, Any, Any] | None = None
        if validation is not None:
            self._validation = rows.unpack(validation)
        self._validation_steps = steps
        # The names of the columns that each input gives.
        self._names: dict[str, list[str]] = {}
        self._options: dict[str, Any] = {}
        self._data: list[Dataset] = []

    def read(self, stage: Stage, training: Iterator[Batch], class_weight: Any) -> None:
        streams = {"training": training}
        if self._validation is not None and self._settings.learner == "gbt":
            streams["validation"] = rows.batches(*self._validation, self._validation_steps)
        firsts = {role: list(itertools.islice(stream, 1)) for role, stream in streams.items()}
        weighted = any(batch[2] is not None for first in firsts.values() for batch in first)
        for role, stream in streams.items():
            batches = itertools.chain(firsts[role], stream)
            self._data.append(stage.keep(self._columns(batches, role, weighted), role))
        model, sizes = self._model, [len(each) for each in self._data]
        model.num_training_examples, model.num_validation_examples = [*sizes, None][:2]
        features = sum(map(len, self._names.values())) - (self._settings.group is not None)
        self._options = self._settings.options(max(features, 1), sizes[0]) | self._roles()
        self._options |= {"weights": WEIGHTS if weighted else None, "class_weights": class_weight}
        if "validation" in streams:
            del self._options["validation_ratio"]

    def _columns(self, batches: Iterator[Batch], role: str, weighted: bool) -> Iterator[Columns]:
        count = 0
        for index, (x, y, weights) in enumerate(batches):
            labels = rows.one_for_each_row("labels", y)
            if self._settings.task == Task.CLASSIFICATION:
                labels = rows.class_numbers(labels, count)
            own: Columns = {LABEL: labels}
            if weighted or weights is not None:
                given = np.ones(len(labels)) if weights is None else weights
                own[WEIGHTS] = rows.one_for_each_row("weights", given).astype(np.float64)
            inputs = self._model._columns_by_key(x)
            columns = merged([*inputs.values(), own])
            if not self._names:
                self._names = {key: list(each) for key, each in inputs.items()}
                self._check_keys()
            expected = {LABEL, *[WEIGHTS] * weighted}.union(*self._names.values())
            uneven = {name for name, column in columns.items() if len(column) != len(labels)}
            if odd := (columns.keys() ^ expected) | uneven:
                raise DataError(
                    f"Batch {index + 1} of the {role} data differs in {min(odd)!r}. Each batch "
                    "needs the inputs of the first, in their widths and with a row for each label."
                )
            count += len(labels)
            yield columns

    def _check_keys(self) -> None:
        for key in (*self._settings.usages, self._settings.group):
            if key is not None and key not in self._names:
                raise DataError(
                    f"features or ranking_group names {key!r}, but the inputs are only "
                    f"{list(self._names)}."
                )

    def _roles(self) -> dict[str, Any]:
        used = [
            (name, each) for key, each in self._settings.usages.items() for name in self._names[key]
        ]
        roles: dict[str, Any] = {
            "categorical": [
                name for name, each in used if each.semantic == FeatureSemantic.CATEGORICAL
            ]
        }
        if monotone := {name: each.monotonic.value for name, each in used if each.monotonic}:
            roles["monotone"] = monotone
        return roles

    def grow(self, trees: int) -> bool:
        learner = Learner(self._settings.learner, self._options | {"num_trees": trees})
        forest = self._model._forest = learner.train(*self._data, **self.resources)
        # The next leg goes on from this one, and has nothing new to say about the data.
        self.resources |= {"discard_checkpoint": None, "quiet": self._verbose != 2}
        rounds = [len(curve) for curve in forest.history.values()]
        return self._settings.learner != "gbt" or not rounds or rounds[0] >= trees

    def measure(self, ends_epoch: bool) -> dict[str, float]:
        inspector = self._model.make_inspector()
        evaluation = inspector.evaluation()
        own = {} if evaluation is None else evaluation.to_dict()
        logs = {"num_trees": inspector.num_trees(), **(own if self._validation is None else {})}
        if self._validation is not None:
            x, y, weights = self._validation
            is_spent = isinstance(x, Iterator) and len(self._data) > 1
            if ends_epoch and not is_spent:
                own = self._model.evaluate(
                    x, y, None, 0, weights, self._validation_steps, return_dict=True
                )
                if isinstance(x, Iterator):
                    self._validation = None
        logs |= {f"val_{name}": value for name, value in own.items()}
        if ends_epoch and self._verbose:
            print(" - ".join(f"{name}: {np.round(value, 4)}" for name, value in logs.items()))
        return logs


@keras.saving.register_keras_serializable("headrace")
class GradientBoostedTreesModel(CoreModel):
    """``hr.GradientBoostedTrees`` with the arguments and defaults of TF-DF's model of this name.

    Example:
        >>> model = GradientBoostedTreesModel(num_trees=1000, temp_directory="run")
        >>> model.fit(dataset)  # After a crash, the same call goes on.
    """

    __module__ = "headrace.keras"
    _LEARNER = "gbt"


@keras.saving.register_keras_serializable("headrace")
class RandomForestModel(CoreModel):
    """``hr.RandomForest`` with the arguments and defaults of TF-DF's model of this name."""

    __module__ = "headrace.keras"
    _LEARNER = "random-forest"

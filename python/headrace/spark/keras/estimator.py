"""``KerasEstimator`` and its model."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, ClassVar

import keras
import numpy as np

from ..._errors import OptionError
from ..._keywords import to_names
from ..._table import EmbeddingTable
from ...keras._variables import tables_in
from .._estimator import Fit
from .._neural import NeuralEstimator, NeuralFit, NeuralModel
from .._stage import Declared
from ._inputs import Inputs, Labels, keys_of, make_forward
from ._pickling import known_objects
from ._trainer import KerasTrainer, compile_model, load_state, rate_of
from .datamodule import LoaderDataModule

__all__ = ["KerasEstimator", "KerasModel"]

_CUSTOM = Declared("Classes and functions by name, where they are not found by themselves.", {})


def _variables() -> dict[str, str]:
    """Return those that make the executors' Keras like the driver's."""
    names = ("KERAS_X64_MODE", "JAX_ENABLE_X64", "TF_CPP_MIN_LOG_LEVEL")
    kept = {name: os.environ[name] for name in names if name in os.environ}
    return kept | {"KERAS_BACKEND": keras.backend.backend()}


class KerasEstimator(NeuralEstimator):
    """Trains a model of Keras 3 on a DataFrame. ``explainParams()`` lists the keywords."""

    _DECLARED: ClassVar[Mapping[str, Declared]] = {
        "custom_objects": _CUSTOM,
        "data_module": Declared("The class that gives the batches.", LoaderDataModule),
        "checkpoint_callback": Declared("A ModelCheckpoint. What it saves last is returned."),
        "backend_env": Declared("Variables for the workers.", {}),
        "tensorflow_dataset_prefetch_buffer_size": Declared("Goes to a user's own data module.", 0),
    }

    def _plan(self) -> Fit:
        values = self._checked_values()
        model = values["model"]
        if not isinstance(model, keras.Model):
            raise OptionError(f"model is a {type(model).__name__}, but must be a keras.Model.")
        optimizer = (
            getattr(model, "optimizer", None)
            if values["optimizer"] is None
            else values["optimizer"]
        )
        if optimizer is None:
            raise OptionError("optimizer is not set, and the model is not compiled. Give one.")
        if optimizer is getattr(model, "optimizer", None):
            values["optimizer"] = None  # It comes with the model, and keeps its state.
        optimizer = keras.optimizers.get(optimizer)
        inputs = Inputs(model, values["feature_cols"], None)
        labels = values["label_cols"]
        Labels(model, labels, values["label_shapes"])
        # Keras would match a list to the sorted keys.
        for name in ("loss", "loss_weights", "metrics") if keys_of(model, "outputs") else ():
            if isinstance(values[name], list | tuple) and len(values[name]) == len(labels):
                values[name] = dict(zip(labels, values[name], strict=True))
        values["loader_options"] = inputs.loader_options(values["loader_options"])
        values["known_objects"] = known_objects(model) | values["custom_objects"]
        values["floatx"] = keras.config.floatx()
        settings = {key: x for key, x in optimizer.get_config().items() if np.isscalar(x)}
        fit = _KerasFit(self, values, settings | {"name": type(optimizer).__name__})
        fit.variables = {**_variables(), **fit.variables, **values["backend_env"]}
        return fit


class _KerasFit(NeuralFit):
    kind = "keras"
    trainer = KerasTrainer

    def make_model(
        self,
        values: dict[str, Any],
        restore: Callable[[dict[str, EmbeddingTable]], Any],
        history: list[Any],
    ) -> NeuralModel:
        model = values["model"]
        state = restore(tables_in(model))
        if state["sample"] is not None:
            model(state["sample"])
        compile_model(SimpleNamespace(**values))
        if (passes := values["backward_passes_per_step"]) > 1:
            model.optimizer.gradient_accumulation_steps = passes
        if not model.optimizer.built:
            model.optimizer.build(model.trainable_variables)
        load_state(model, state)
        if (rate := rate_of(model.optimizer)) is not None:
            model.optimizer.learning_rate = rate / state["workers"]
        names = dict.fromkeys(name for entry in history for name in entry)
        by_name = {name: [entry[name] for entry in history if name in entry] for name in names}
        return KerasModel(model=model, history=by_name, custom_objects=values["custom_objects"])


class KerasModel(NeuralModel):
    """What ``KerasEstimator.fit`` returns. ``transform`` adds its outputs to a DataFrame."""

    _DECLARED: ClassVar[Mapping[str, Declared]] = {"custom_objects": _CUSTOM}

    def _inputs(self) -> tuple[Any, ...]:
        features = to_names("feature_columns", self._value("feature_columns"))
        return self._value("model"), features, self._value("continuous_cols")

    def _loader_options(self) -> dict[str, Any]:
        return Inputs(*self._inputs()).loader_options(super()._loader_options())

    def _predictor(self) -> tuple[Any, dict[str, str]]:
        labels = to_names("label_columns", self._value("label_columns") or ())
        return functools.partial(make_forward, labels, *self._inputs()), _variables()

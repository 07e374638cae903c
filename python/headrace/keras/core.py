"""What describes a forest to its Keras model, under TensorFlow Decision Forests' names."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._errors import DataError, OptionError
from .._keywords import Path, drop_without_effect, to_path

__all__ = [
    "AdvancedArguments",
    "FeatureSemantic",
    "FeatureUsage",
    "Monotonic",
    "Task",
    "YggdrasilDeploymentConfig",
    "pd_dataframe_to_tf_dataset",
]

_OF_VOCABULARIES = (
    "max_vocab_count",
    "min_vocab_frequency",
    "num_discretized_numerical_bins",
    "override_global_imputation_value",
)
_ADVANCED_WITHOUT_EFFECT = (
    "allow_slow_inference",
    "disable_categorical_integer_offset_correction",
    "fail_on_non_keras_compatible_feature_name",
    "force_ydf_port",
    "infer_prediction_signature",
    "metadata_framework",
    "metadata_owner",
    "node_format",
    "populate_history_with_yggdrasil_logs",
)
_DEPLOYMENT_WITHOUT_EFFECT = ("log_directory", "max_kept_snapshots", "num_io_threads")
_SEPARATORS = str.maketrans(dict.fromkeys(" \t?%,", "_"))


class Task(enum.IntEnum):
    """What a model predicts."""

    CLASSIFICATION = 1
    REGRESSION = 2
    RANKING = 3


class FeatureSemantic(enum.Enum):
    """How a feature is read. Every number is binned, so the three kinds of them are one."""

    NUMERICAL = 1
    CATEGORICAL = 2
    CATEGORICAL_SET = 4
    BOOLEAN = 5
    DISCRETIZED_NUMERICAL = 6


class Monotonic(enum.Enum):
    """The only way that predictions may go as a feature rises."""

    INCREASING = 1
    DECREASING = -1


def _member(kind: type[enum.Enum], name: str, value: object) -> Any:
    """Return the member of ``kind`` that ``value`` is, names or has the number of."""
    try:
        return kind[value] if isinstance(value, str) else kind(value)
    except (KeyError, ValueError):
        choices = ", ".join(f"{kind.__name__}.{each.name}" for each in kind)
        raise OptionError(f"{name} is {value!r}, but must be one of {choices}.") from None


def _refuse_others(owner: str, others: dict[str, Any], takes: str) -> None:
    if stated := [name for name, value in others.items() if value is not None]:
        raise OptionError(f"{owner} does not support {stated[0]}. It takes {takes}.")


class FeatureUsage:
    """How to use one input.

    Args:
        name: Its key in the dict of inputs.
        semantic: By default text is categorical, a ragged tensor is a set, and the rest numerical.
        monotonic: 1, -1 or a ``Monotonic``, for boosted trees.
    """

    def __init__(
        self,
        name: str,
        semantic: FeatureSemantic | str | None = None,
        *,
        monotonic: Monotonic | int | str | None = None,
        **others: Any,
    ) -> None:
        for argument in _OF_VOCABULARIES:
            if others.pop(argument, None) is not None:
                raise OptionError(
                    f"{argument} of feature {name!r} is not supported, since Headrace chooses "
                    "bins and categories itself. Remove it."
                )
        _refuse_others("FeatureUsage", others, "name, semantic and monotonic")
        self.name = str(name)
        self.semantic: FeatureSemantic | None = None
        if semantic is not None:
            self.semantic = _member(FeatureSemantic, "semantic", semantic)
        self.monotonic: Monotonic | None = None
        if monotonic:
            self.monotonic = _member(Monotonic, "monotonic", monotonic)

    def _to_json(self) -> dict[str, Any]:
        return {name: getattr(value, "name", value) for name, value in vars(self).items()}


@dataclass(init=False, slots=True)
class YggdrasilDeploymentConfig:
    """The resources of training. Each is also an argument of the models, which goes first."""

    cache_path: str | None
    try_resume_training: bool | None
    resume_training_snapshot_interval_seconds: float | None
    num_threads: int | None

    def __init__(
        self,
        *,
        cache_path: Path | None = None,
        try_resume_training: bool | None = None,
        resume_training_snapshot_interval_seconds: float | None = None,
        num_threads: int | None = None,
        **others: Any,
    ) -> None:
        drop_without_effect(others, _DEPLOYMENT_WITHOUT_EFFECT)
        _refuse_others("YggdrasilDeploymentConfig", others, ", ".join(self.__dataclass_fields__))
        self.cache_path = to_path(cache_path) if cache_path else None
        self.try_resume_training = try_resume_training
        self.resume_training_snapshot_interval_seconds = resume_training_snapshot_interval_seconds
        self.num_threads = num_threads


@dataclass(init=False, slots=True)
class AdvancedArguments:
    """Settings for ``advanced_arguments``.

    Args:
        yggdrasil_deployment_config: Where and how often to checkpoint.
        predict_single_probability_for_binary_classification: If false, two classes get two
            columns of predictions.
    """

    yggdrasil_deployment_config: YggdrasilDeploymentConfig
    predict_single_probability_for_binary_classification: bool

    def __init__(
        self,
        *,
        yggdrasil_deployment_config: YggdrasilDeploymentConfig | None = None,
        predict_single_probability_for_binary_classification: bool = True,
        **others: Any,
    ) -> None:
        drop_without_effect(others, _ADVANCED_WITHOUT_EFFECT)
        _refuse_others("AdvancedArguments", others, " and ".join(self.__dataclass_fields__))
        self.yggdrasil_deployment_config = (
            yggdrasil_deployment_config or YggdrasilDeploymentConfig()
        )
        self.predict_single_probability_for_binary_classification = (
            predict_single_probability_for_binary_classification
        )


def pd_dataframe_to_tf_dataset(
    dataframe: Any,
    label: str | None = None,
    task: Task = Task.CLASSIFICATION,
    max_num_classes: int = 100,
    in_place: bool = False,
    fix_feature_names: bool = True,
    weight: str | None = None,
    batch_size: int | None = 1000,
) -> Any:
    """Return a ``tf.data`` dataset of a pandas frame's features, labels and weights.

    Args:
        dataframe: The rows. Missing text becomes empty, and a missing number NaN.
        label: The column to predict. Classes of text become their places in this frame's sorted
            classes, so every frame must have them all.
        task: That of the model.
        max_num_classes: More classes than this are taken for a wrong ``task``.
        in_place: Has no effect, since the frame is never changed.
        fix_feature_names: Put underscores for spaces, tabs, commas, ``?`` and ``%`` in names.
        weight: The column of row weights.
        batch_size: Rows in a batch, or None for single rows.
    """
    import tensorflow as tf

    task = _member(Task, "task", task)
    for role, name in (("label", label), ("weight", weight)):
        if name is not None and name not in dataframe.columns:
            raise DataError(
                f"{role} is {name!r}, but the frame has only {list(dataframe.columns)}."
            )
    if weight is not None and label is None:
        raise OptionError("weight is set without a label. Set label too.")
    features: dict[str, Any] = {}
    for name, series in dataframe.items():
        if name not in (label, weight):
            key = str(name).translate(_SEPARATORS).lstrip("_") if fix_feature_names else str(name)
            while key in features or key == "self":
                key += "_"
            features[key] = _tensor_values(series)
    rows: Any = features
    if label is not None:
        labels = _tensor_values(dataframe[label])
        if task == Task.CLASSIFICATION:
            labels = _numbered_classes(dataframe[label], labels, max_num_classes)
        weights = [] if weight is None else [_tensor_values(dataframe[weight])]
        rows = (features, labels, *weights)
    dataset = tf.data.Dataset.from_tensor_slices(rows)
    dataset = dataset if batch_size is None else dataset.batch(batch_size)
    dataset._headrace_task = task
    return dataset


def _tensor_values(series: Any) -> Any:
    if series.dtype.name == "category":
        series = series.astype(object)
    series = series.infer_objects()
    if series.dtype.kind in "Mm":
        raise DataError(
            f"Column {series.name!r} holds times, which a tensor cannot. Turn them into numbers."
        )
    if series.dtype.kind in "biuf":
        if series.hasnans:
            return series.to_numpy(np.float64, na_value=np.nan)
        return series.to_numpy(getattr(series.dtype, "numpy_dtype", series.dtype))
    values = series.to_numpy(object, na_value="")
    return np.array(
        [each if isinstance(each, str | bytes) else str(each) for each in values], object
    )


def _numbered_classes(series: Any, labels: Any, most: int) -> Any:
    if series.hasnans:
        row = series.isna().to_numpy().argmax() + 1
        raise DataError(f"Row {row}: label {series.name!r} is missing. Drop such rows.")
    classes, places = np.unique(labels, return_inverse=True)
    if len(classes) > most:
        raise DataError(
            f"Label {series.name!r} has {len(classes)} classes, but max_num_classes is {most}. "
            "Raise that, or set task to Task.REGRESSION."
        )
    return places if labels.dtype == object else labels

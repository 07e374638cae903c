"""What the estimators and models for PyTorch and Keras share, under Horovod's names."""

from __future__ import annotations

import functools
import hashlib
import json
import numbers
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from pyspark.ml import Model
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import types

from .._errors import DataError, OptionError, SnapshotError
from .._keywords import drop_without_effect, to_count, to_names
from .._table import EmbeddingTable
from .._table_checkpoint import TableCheckpoint
from . import _columns, _frames, _pickling, _predicting, _shipping, _training
from ._estimator import Fit, SparkEstimator
from ._record import Run
from ._stage import Declared, Stage
from ._staging import Request, Staged
from .common.datamodule import LoaderModule
from .common.store import Store

if TYPE_CHECKING:
    from typing_extensions import Self

_FOR_MODULES = "Goes to a user's own data module, and has no effect otherwise."
_WITHOUT_EFFECT = ("partitions_per_process", "shuffle_buffer_size", "compress_sparse_cols")
_ONLY_FOR_MODULES = (
    "train_reader_num_workers",
    "val_reader_num_workers",
    "reader_pool_type",
    "inmemory_cache_all",
    "tensorflow_dataset_prefetch_buffer_size",
)
_DRIVERS_OWN = ("store", "backend")
# Those that must stay as they were, for a run to go on.
_BINDING = (
    *("feature_cols", "label_cols", "sample_weight_col", "categorical_cols", "continuous_cols"),
    *("input_shapes", "label_shapes", "loader_options", "data_module", "transformation_fn"),
    *("batch_size", "shuffle", "random_seed", "train_steps_per_epoch", "backward_passes_per_step"),
    *("loss", "loss_constructors", "loss_weights", "train_minibatch_fn", "gradient_compression"),
)


class NeuralEstimator(SparkEstimator):
    _DECLARED: ClassVar[Mapping[str, Declared]] = {
        "model": Declared("The model to train. It is left as it is. Required."),
        "optimizer": Declared("Its learning rate is multiplied by the number of workers."),
        "loss": Declared("One loss, or one for each label."),
        "loss_weights": Declared("A factor for each label's loss."),
        "metrics": Declared("What to measure beside the loss.", []),
        "callbacks": Declared("Keras's callbacks, which run on every worker.", []),
        "feature_cols": Declared("A column for each input of the model. Required."),
        "label_cols": Declared("A column for each output of the model. Required."),
        "label_shapes": Declared("A shape for each label. By default, that of its output."),
        "sample_weight_col": Declared("A column of row weights."),
        "categorical_cols": Declared("The ids, for NVTabularDataModule."),
        "continuous_cols": Declared("Columns that come as floats, even if they are integers."),
        "validation": Declared("A share of the rows, or a column that is true or above 0 in them."),
        "batch_size": Declared("Rows of a step on each worker.", 32),
        "val_batch_size": Declared("The same for validation. By default, batch_size."),
        "epochs": Declared("Passes over the rows.", 1),
        "train_steps_per_epoch": Declared("By default, as many as give each row once."),
        "validation_steps_per_epoch": Declared("Likewise."),
        "backward_passes_per_step": Declared("How many batches make one step.", 1),
        "gradient_compression": Declared("Compression.fp16 halves what is sent."),
        "shuffle": Declared("Give the rows in a new order each epoch.", True),
        "random_seed": Declared("For the order, the validation share and the framework. Or 0."),
        "data_module": Declared("The class that gives the batches. By default LoaderDataModule."),
        "loader_options": Declared("Options of headrace.Loader, such as pad, sparse and dtypes."),
        "transformation_fn": Declared("Takes and returns each row as a dict, in training only."),
        "transformation_edit_fields": Declared("Not needed: the rows show their own columns."),
        "transformation_removed_fields": Declared("Likewise."),
        "use_gpu": Declared("False hides the GPUs from the workers.", True),
        "mp_start_method": Declared("The workers' start method for multiprocessing."),
        "train_reader_num_workers": Declared(_FOR_MODULES, 2, "TrainReaderNumWorker"),
        "val_reader_num_workers": Declared(_FOR_MODULES, 2, "ValReaderNumWorker"),
        "reader_pool_type": Declared(_FOR_MODULES, "thread"),
        "inmemory_cache_all": Declared(_FOR_MODULES, False, "InMemoryCacheAll"),
        "partitions_per_process": Declared("Has no effect.", 10),
        "shuffle_buffer_size": Declared("Has no effect.", None, "ShufflingBufferSize"),
        "compress_sparse_cols": Declared("Has no effect: vectors are staged as they are.", False),
    }

    def fitMultiple(self, dataset: Any, paramMaps: Sequence[Mapping[Any, Any]]) -> Any:
        shared = [each for each in paramMaps if self.getParam("run_id") not in each]
        if self._value("run_id") and len(shared) > 1:
            raise OptionError(
                "With one run_id, each candidate would start from the weights of the one before. "
                "Leave run_id unset for tuning."
            )
        return super().fitMultiple(dataset, paramMaps)

    def _checked_values(self) -> dict[str, Any]:
        values = {each.name: self._value(each.name) for each in self.params}
        for name in ("model", "feature_cols", "label_cols"):
            if values[name] is None or values[name] == []:
                raise OptionError(
                    f"{name} is not set. {self.getParam(name).doc}".removesuffix(" Required.")
                )
        for name in ("feature_cols", "label_cols", "categorical_cols", "continuous_cols"):
            values[name] = None if values[name] is None else to_names(name, values[name])
        values["val_batch_size"] = values["val_batch_size"] or values["batch_size"]
        counts = ("batch_size", "val_batch_size", "epochs", "backward_passes_per_step")
        for name in (*counts, "train_steps_per_epoch", "validation_steps_per_epoch"):
            if values[name] is not None:
                values[name] = to_count(name, values[name])
            if values[name] == 0:
                raise OptionError(f"{name} is 0, but must be at least 1.")
        values["random_seed"] = to_count("random_seed", values["random_seed"] or 0)
        values["shuffle"] = bool(values["shuffle"])
        values["loader_options"] = _columns.check_loader_options(values["loader_options"])
        check_count(values, "label_shapes", "label_cols")
        module = values["data_module"]
        if not isinstance(module, type) or not hasattr(module, "train_data"):
            raise OptionError(f"data_module is {module!r}, but must be a subclass of DataModule.")
        idle = (*_WITHOUT_EFFECT, *(_ONLY_FOR_MODULES if issubclass(module, LoaderModule) else ()))
        given = self._set_values()
        defaults = {param.name: value for param, value in self._defaultParamMap.items()}
        drop_without_effect(
            {x: given[x] for x in idle if given.get(x, defaults.get(x)) != defaults.get(x)}, idle
        )
        return {name: value for name, value in values.items() if name not in _DRIVERS_OWN}


def check_count(values: Mapping[str, Any], name: str, columns: str) -> None:
    given = values[name]
    if isinstance(given, list | tuple) and len(given) != len(values[columns]):
        raise OptionError(
            f"{name} has {len(given)} entries, but {columns} has {len(values[columns])}. Give one "
            "for each."
        )


def _outline(value: Any) -> Any:
    """Return it for JSON. Code counts by its name, so that a run can go on once it is mended."""
    if isinstance(value, Mapping):
        return {str(key): _outline(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_outline, value))
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, numbers.Real):
        return repr(float(value))
    return getattr(value, "__name__", type(value).__name__)


class NeuralFit(Fit):
    depends_on_workers = True
    trainer: ClassVar[type[_training.Trainer]]

    def __init__(
        self, estimator: NeuralEstimator, values: dict[str, Any], optimizer: Mapping[str, Any]
    ) -> None:
        """``optimizer`` has its name and its settings."""
        self._estimator, self._values = estimator, values
        self._pickled = _pickling.dumps(values, values.get("custom_objects"))
        self._label_types: list[str] = []
        self.options = {name: _outline(values.get(name)) for name in _BINDING}
        self.options |= {f"the optimizer's {key}": _outline(x) for key, x in optimizer.items()}
        self.variables = {} if values["use_gpu"] else {"CUDA_VISIBLE_DEVICES": "-1"}

    def request(self, frame: Any) -> Request:
        values = self._values
        # A user's module may read what ours cannot.
        is_own = issubclass(values["data_module"], LoaderModule)
        find = _frames.usable_field if is_own else _frames.find_field
        fields: dict[str, Any] = {}
        for role in ("feature_cols", "label_cols", "categorical_cols", "continuous_cols"):
            fields |= {name: find(frame, name, role) for name in values[role] or ()}
        if name := values["sample_weight_col"]:
            fields[name] = find(frame, name, "sample_weight_col")
        self._label_types = [fields[name].dataType.simpleString() for name in values["label_cols"]]
        if is_own and not values["transformation_fn"] and "string" in self._label_types:
            name = values["label_cols"][self._label_types.index("string")]
            raise DataError(f"Label {name!r} is text. Number it, as with a StringIndexer.")
        return Request(list(fields), values["validation"], values["random_seed"])

    def work(self, run: Run, rows: Staged, resources: dict[str, Any]) -> Callable[[], Any]:
        logs = Store._of(self._estimator._value("store")).get_logs_path(run.id)
        seed = self._values["random_seed"]
        job = _training.Job(
            self.trainer, self._pickled, seed, rows, resources, run.checkpoint, run.token, logs
        )
        # The workers join before they import a framework, which takes long.
        return functools.partial(_training.train, pickle.dumps(job))

    def finish(self, run: Run, rows: Staged, result: Any) -> Any:
        values = pickle.loads(self._pickled)

        def restore(tables: dict[str, EmbeddingTable]) -> Any:
            extras = TableCheckpoint(run.checkpoint, tables).restore()
            if extras is None:
                raise SnapshotError(f"The driver finds no checkpoint in {run.checkpoint!r}.")
            return pickle.loads(extras[_training.STATE])

        model = self.make_model(values, restore, result["history"])
        model.setParams(feature_columns=values["feature_cols"], label_columns=values["label_cols"])
        names = [*values["feature_cols"], *values["label_cols"], values["sample_weight_col"]]
        options = _columns.for_columns(values["loader_options"], values["feature_cols"], names)
        model.setParams(loader_options=options, continuous_cols=values["continuous_cols"])
        model._facts = {"outputs": result["outputs"], "label_types": self._label_types}
        return model

    def make_model(
        self,
        values: dict[str, Any],
        restore: Callable[[dict[str, EmbeddingTable]], Any],
        history: list[Any],
    ) -> NeuralModel:
        """``values`` are copies. ``restore`` fills the tables, and returns the trainer's state."""
        raise NotImplementedError


class NeuralModel(Stage, Model):  # type: ignore[misc]
    _DECLARED: ClassVar[Mapping[str, Declared]] = {
        "model": Declared("The trained model."),
        "history": Declared("The metrics after each epoch."),
        "run_id": Declared("The run that has made it."),
        "feature_columns": Declared("A column for each input of the model."),
        "label_columns": Declared("The columns that it has learned.", None, "LabelColoumns"),
        "outputCols": Declared("A name for each output. By default, its label and __output."),
        "continuous_cols": Declared("Columns that come as floats, even if they are integers."),
        "loader_options": Declared("Options of headrace.Loader, as in training."),
        "batch_size": Declared("The most rows that the model gets at a time.", 1024),
    }

    def setParams(self, **params: Any) -> Self:
        if "model" in params:
            self._facts = {key: value for key, value in self._facts.items() if key != "outputs"}
        return super().setParams(**params)

    def setOutputCols(self, value: str | Iterable[str]) -> Self:
        return self.setParams(outputCols=to_names("outputCols", value))

    def getOutputCols(self) -> list[str]:
        labels = to_names("label_columns", self._value("label_columns") or ())
        return to_names("outputCols", self._value("outputCols") or [f"{x}__output" for x in labels])

    def transform(self, df: Any = None, params: Any = None, *, dataset: Any = None) -> Any:
        """Return the DataFrame with a column more for each output."""
        return super().transform(dataset if df is None else df, params)

    def _predictor(self) -> tuple[Callable[[], _predicting.Forward], dict[str, str]]:
        """Return what makes the forward pass on an executor, and variables to set before."""
        raise NotImplementedError

    def _loader_options(self) -> dict[str, Any]:
        return _columns.check_loader_options(self._value("loader_options"))

    def _transform(self, frame: Any) -> Any:
        features = to_names("feature_columns", self._value("feature_columns") or ())
        if self._value("model") is None or not features:
            raise OptionError("model and feature_columns must be set, as fit leaves them.")
        make_forward, variables = self._predictor()
        pickled = _pickling.dumps(make_forward, self._set_values().get("custom_objects"))
        recipe = _predicting.Recipe(
            pickled,
            hashlib.sha256(pickled).digest(),
            variables,
            self._loader_options(),
            to_count("batch_size", self._value("batch_size")),
        )
        found, names = (
            self._facts.get("outputs") or _probe(frame, features, recipe),
            self.getOutputCols(),
        )
        if not 0 < len(names) <= len(found):
            raise OptionError(f"outputCols has {len(names)} names, for {len(found)} outputs.")
        label_types = dict(enumerate(self._facts.get("label_types", ())))
        kinds = [_kind_of(found[index], label_types.get(index)) for index in range(len(names))]
        spark_types = [
            VectorUDT() if kind == "vector" else types._parse_datatype_json_value(kind)
            for kind in kinds
        ]
        predictor = functools.partial(_predicting.Predictor, recipe, kinds)
        return _frames.with_predictions(
            frame,
            list(dict.fromkeys(features)),
            list(map(types.StructField, names, spark_types)),
            predictor,
        )


def _kind_of(output: Mapping[str, Any], label_type: str | None) -> str:
    """An integer label does not round the output, which may be a probability."""
    if output["width"] != 1 or label_type == "vector":
        return "vector"
    return "long" if output["is_integer"] else "float" if label_type == "float" else "double"


def _probe(frame: Any, features: list[str], recipe: _predicting.Recipe) -> list[dict[str, Any]]:
    """Describe the outputs of a model that no fit has made, by running it on one row."""
    names = list(dict.fromkeys(features))
    columns = [
        _frames.column_named(_frames.usable_field(frame, x, "a feature").name) for x in names
    ]

    def describe(batches: Iterator[Any]) -> Iterator[Any]:
        import pyarrow as pa

        for batch in batches:
            outputs = _predicting.outputs_for(recipe, pa.Table.from_arrays(batch.columns, names))
            yield pa.record_batch(
                [pa.array([json.dumps(_predicting.describe(outputs))])], ["found"]
            )

    first = frame.select(columns).toDF(*(f"c{i}" for i in range(len(names)))).limit(1)
    with _shipping.own_errors_restored():
        rows = _shipping.map_in_arrow(first, describe, "found string").collect()
    if not rows:
        raise DataError("The DataFrame has no row from which to learn the model's outputs.")
    return list(json.loads(rows[0][0]))

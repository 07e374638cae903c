"""An estimator and a model for each learner of the engine, made from its option table."""

from __future__ import annotations

import functools
import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from pyspark.ml import Model as SparkModel
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import types

from .. import _native
from .._errors import DataError, OptionError
from .._keywords import CATALOG, LEARNERS, convert, to_names
from .._model import Model
from . import _files, _frames, _learning
from ._cluster import Cluster
from ._estimator import Fit, SparkEstimator
from ._record import Run
from ._stage import Declared, Stage
from ._staging import Request, Staged
from ._vectors import item_name

_OUTPUTS = {
    "prediction_col": Declared("Gets the value, or the likeliest class.", "prediction"),
    "probability_col": Declared("Gets a vector, with one for each class.", "probability"),
    "raw_prediction_col": Declared("Gets the logarithms of that vector.", "rawPrediction"),
}
_TAKE_VECTORS = ("gbt", "random-forest")
_ITEM = re.compile(r"(.*)\[([^\[]*)\]", re.DOTALL)


class LearnerModel(Stage, SparkModel):  # type: ignore[misc]
    _DECLARED: ClassVar[Mapping[str, Declared]] = {
        "model": Declared("The headrace.Model."),
        "run_id": Declared("The run that has made it."),
        **_OUTPUTS,
    }

    def getHistory(self) -> dict[str, list[float]]:
        return self._model().history

    def _model(self) -> Model:
        if not isinstance(model := self._value("model"), Model):
            raise OptionError(f"model is {model!r}, but must be a headrace.Model.")
        return model

    def _transform(self, frame: Any) -> Any:
        model = self._model()
        inputs, widths, taken_out = self._find_inputs(frame)
        label_type = _learning.prediction_type(model)
        kinds = [types._parse_datatype_json_value(label_type), VectorUDT(), VectorUDT()]
        names = [self._value(name) for name in _OUTPUTS][: 3 if model.classes else 1]
        threads = Cluster(frame.sparkSession).task_cpus
        marks = self._facts.get("label", {}) if model.classes else {}
        places = _learning.class_places(model, marks.get("num_vals") or len(marks.get("vals", ())))
        predictor = functools.partial(
            _learning.Predictor, model, widths, taken_out, names, places, threads
        )
        metadata = [{"ml_attr": marks | {"name": names[0]}} if marks else {}, {}, {}]
        fields = map(types.StructField, names, kinds, [True] * 3, metadata)
        outputs = [field for field in fields if field.name]
        return _frames.with_predictions(frame, inputs, outputs, predictor)

    def _find_inputs(
        self, frame: Any
    ) -> tuple[list[str], dict[str, int | None], dict[str, list[int]]]:
        """Return the columns to send, those to spread, and the items to take out of vectors."""
        model = self._model()
        roles = {x["name"]: x["role"] for x in model.describe()["features"]}
        inputs: dict[str, None] = {}
        widths: dict[str, int | None] = {}
        taken_out: dict[str, list[int]] = {}
        for feature in model.features:
            item = None if feature in frame.columns else _ITEM.fullmatch(feature)
            inputs[item[1] if item else feature] = None
            if item and roles.get(item[1]) == "vector":
                taken_out.setdefault(item[1], []).append(int(item[2]))
            elif item:
                widths[item[1]] = self._facts.get("widths", {}).get(item[1])
        for name in inputs:
            kind = _frames.find_field(frame, name, "a feature").dataType
            was_wide = name in widths or roles.get(name) == "vector"
            if name in taken_out and not isinstance(kind, VectorUDT):
                was = "a vector"
            elif roles.get(name) != "list" and _frames.is_wide(kind) != was_wide:
                was = "a vector or an array" if was_wide else "one value"
            else:
                continue
            raise DataError(f"Column {name!r} has type {kind.simpleString()}, but was {was}.")
        return list(inputs), widths, taken_out

    def _to_parts(self, values: dict[str, Any]) -> dict[str, bytes]:
        return self._model()._to_files() if values else {}

    def _from_parts(self, parts: dict[str, bytes]) -> dict[str, Any]:
        return {"model": Model._from_files(parts)} if parts else {}


class LearnerEstimator(SparkEstimator):
    _DECLARED: ClassVar[Mapping[str, Declared]] = {
        "validation": Declared("A column that is true, or above 0, in the rows for validation."),
        **_OUTPUTS,
    }
    _LEARNER: ClassVar[str]
    _MODEL: ClassVar[type[LearnerModel]]

    def _options(self) -> dict[str, Any]:
        given = self._set_values()
        return {name: given[name] for name in LEARNERS[self._LEARNER] if name in given}

    def _plan(self) -> Fit:
        return _LearnerFit(self)

    def _to_parts(self, values: dict[str, Any]) -> dict[str, bytes]:
        if values:
            name = min(values)
            raise OptionError(
                f"{name} is {values[name]!r}, which cannot be saved. Use plain values."
            )
        return {}

    def _set_values(self) -> dict[str, Any]:
        values = super()._set_values()
        table = LEARNERS[self._LEARNER]
        return values | convert({name: values[name] for name in table if name in values}, table)


class _LearnerFit(Fit):
    def __init__(self, estimator: LearnerEstimator) -> None:
        self.kind = estimator._LEARNER
        self._estimator = estimator
        self._options = estimator._options()
        # What a StringIndexer has said of it.
        self._label: dict[str, Any] = {}
        _native.check_learner(self.kind, self._options)
        if not isinstance(validation := estimator._value("validation"), str | None):
            raise OptionError(
                f"validation is {validation!r}, but must name a column. For a share of the rows, "
                "set validation_ratio."
            )

    def request(self, frame: Any) -> Request:
        """Also rewrites the options, for the columns as they will be staged."""
        options, validation = self._options, self._estimator._value("validation")
        roles = {name: options[name] for name in _ROLES if options.get(name)}
        for role, name in roles.items():
            field = _frames.usable_field(frame, name, role)
            if _frames.is_wide(field.dataType):
                raise DataError(f"Column {name!r} holds several values, but {role} needs one.")
            if role == "label" and _attributes(field).get("type") == "nominal":
                options.setdefault("task", "classification")
                self._label = _attributes(field)
        fields = self._choose_features(frame, {*roles.values(), validation})
        wide = [field.name for field in fields if self._spreads(frame, field)]
        names = [field.name for field in fields]
        nominal = {field.name: _nominal_places(field) for field in fields}
        taken_out = {name: each for name, each in nominal.items() if each and name not in wide}

        def as_staged(option: str) -> list[str]:
            entries = to_names(option, options.get(option, ()))
            items = [each for each in entries if _base_of(each) in wide]
            found = _matching(frame, [each for each in entries if each not in items], option)
            return items + [item_name(x, "*") if x in wide else x for x in found if x in names]

        options["features"] = as_staged("features") or [
            item_name(name, "*") if name in wide else name for name in names
        ]
        options["features"] += _item_names(taken_out)
        for option in {"ignore", "numerical"} & LEARNERS[self.kind].keys():
            options[option] = as_staged(option)
        indexed = [field.name for field in fields if _attributes(field).get("type") == "nominal"]
        options["categorical"] = as_staged("categorical") + indexed + _item_names(nominal)
        columns = list(dict.fromkeys([*names, *roles.values()]))
        return Request(columns, validation, spread=wide, taken_out=taken_out)

    def _spreads(self, frame: Any, field: Any) -> bool:
        """Whether each item is a column, and not one of a list of ids or of a sparse vector."""
        kind = field.dataType
        if not _frames.is_wide(kind):
            return False
        lists = [each for each in self._options.values() if isinstance(each, list)]
        if any(str(entry).startswith(f"{field.name}[") for each in lists for entry in each):
            return True
        if isinstance(kind, types.ArrayType):
            ids = types.StringType | types.BinaryType | types.IntegralType
            return not isinstance(kind.elementType, ids)
        if self.kind not in _TAKE_VECTORS:
            return True
        categorical = to_names("categorical", self._options.get("categorical", ()))
        is_categories = any(_matches(entry, field.name) for entry in categorical)
        return is_categories or not _frames.holds_sparse_vectors(frame, field.name)

    def _choose_features(self, frame: Any, others: set[str]) -> list[Any]:
        wanted = to_names("features", self._options.get("features", ()))
        kinds = {field.name: field.dataType for field in frame.schema.fields}
        if not wanted and isinstance(kinds.get("features"), VectorUDT):
            wanted = ["features"]

        def whole(entry: str) -> str:
            return _base_of(entry) if entry not in kinds and _base_of(entry) in kinds else entry

        left_out = to_names("ignore", self._options.get("ignore", ()))
        ignored = _matching(frame, [each for each in left_out if whole(each) == each], "ignore")
        wanted = list(map(whole, wanted))
        fields = []
        for name in _matching(frame, wanted or ["*"], "features"):
            if name in ignored or (name in others and name not in wanted):
                continue
            if name in wanted or _frames.is_usable(kinds[name]):
                fields.append(_frames.usable_field(frame, name, "a feature"))
            else:
                message = f"Column {name!r} is left out, since its type cannot be a feature."
                warnings.warn(message, stacklevel=2)
        if not fields:
            raise DataError(f"None of the columns {frame.columns[:20]} is left to learn from.")
        return fields

    def work(self, run: Run, rows: Staged, resources: dict[str, Any]) -> Callable[[], Any]:
        is_settled = self.kind in _TAKE_VECTORS or self._options.get("features")
        if rows.train.files is None and not is_settled:
            self._refuse_vectors(rows.train.open().schema)
        resources = resources | {"checkpoint": run.engine_checkpoint()}
        return functools.partial(_learning.train, self.kind, self._options, rows, resources)

    def _refuse_vectors(self, schema: Mapping[str, str]) -> None:
        ignored = to_names("ignore", self._options.get("ignore", ()))
        for name, kind in schema.items():
            if kind == "vector" and not any(_matches(x, name) for x in ignored):
                raise DataError(
                    f"Column {name!r} is a vector, which only fit can give a network. Pass "
                    "the files to it as a DataFrame, or name the column in ignore."
                )

    def finish(self, run: Run, rows: Staged, result: Any) -> Any:
        result.save(_files.join(run.folder, "model"))
        run.discard_checkpoint()
        outputs = {name: self._estimator._value(name) for name in _OUTPUTS}
        model = self._estimator._MODEL(model=result, **outputs)
        model._facts = {"widths": rows.widths, "label": self._label}
        return model


# The options that name one column.
_ROLES = ("label", "weights", "group", "validation_time", "validation_group")


def _base_of(entry: str) -> str:
    item = _ITEM.fullmatch(entry)
    return item[1] if item else ""


def _matches(entry: str, name: str) -> bool:
    pattern = re.escape(entry).replace(r"\*", ".*").replace(r"\?", ".")
    return bool(re.fullmatch(pattern, name, re.DOTALL))


def _matching(frame: Any, entries: list[str], option: str) -> list[str]:
    """As in the engine, a column's exact name is never a pattern."""
    found: list[str] = []
    for entry in entries:
        names = [name for name in frame.columns if _matches(entry, name)]
        if entry in frame.columns or not names:
            names = [_frames.find_field(frame, entry, option).name]
        found += names
    return list(dict.fromkeys(found))


def _attributes(field: Any) -> dict[str, Any]:
    return dict(field.metadata.get("ml_attr", {}))


def _nominal_places(field: Any) -> list[int]:
    """Return the items of an assembled vector that a ``StringIndexer`` has marked as categories."""
    return [item["idx"] for item in _attributes(field).get("attrs", {}).get("nominal", [])]


def _item_names(places: dict[str, list[int]]) -> list[str]:
    return [item_name(name, place) for name, each in places.items() for place in each]


def _make_classes(learner: dict[str, Any]) -> list[type]:
    name, shared = learner["class_name"], {"__module__": "headrace.spark"}
    documents = {"__doc__": f"A model of ``{name}Estimator``, for ``transform``."}
    model = type(f"{name}Model", (LearnerModel,), shared | documents)
    declared = {
        option["name"]: Declared(
            option["help"], option["default"] if option["default"] != "" else None
        )
        for option in learner["options"]
    }
    members = {"_DECLARED": declared, "_LEARNER": learner["name"], "_MODEL": model}
    members["__doc__"] = f"{learner['help']} It takes the options of ``headrace.{name}``."
    return [
        type(f"{name}Estimator", (LearnerEstimator,), shared | members),
        model,
    ]


CLASSES = {each.__name__: each for one in CATALOG["learners"] for each in _make_classes(one)}

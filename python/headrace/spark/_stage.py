"""Base of the estimators and models: their parameters, and how a ``Pipeline`` saves them."""

from __future__ import annotations

import copy
import difflib
import json
import os
import pickle
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from pyspark.ml.param import Param, Params
from pyspark.ml.util import DefaultParamsReader, MLReadable, MLReader, MLWritable, MLWriter

from .. import _native
from .._errors import OptionError, SnapshotError
from . import _files, _pickling
from .common.store import Store

if TYPE_CHECKING:
    from typing_extensions import Self

FORMAT_VERSION = 1

PICKLE = "pickle"
_ROW_BYTES = 1 << 20
# For hints, where the names are not alike.
_FROM_MLLIB = {
    "maxIter": "num_trees",
    "stepSize": "learning_rate",
    "minInstancesPerNode": "min_examples",
    "validationIndicatorCol": "validation",
}


@dataclass(frozen=True)
class Declared:
    help: str
    default: Any = None
    # What follows get and set, where that is not the name in camel case.
    accessor: str = ""


class Stage(Params, MLWritable, MLReadable):  # type: ignore[misc]
    """Each entry of a subclass's ``_DECLARED`` becomes a ``Param``, a keyword and two accessors."""

    _DECLARED: ClassVar[Mapping[str, Declared]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name, declared in vars(cls).get("_DECLARED", {}).items():
            setattr(cls, name, Param(Params._dummy(), name, declared.help))
            camel = "".join(word.capitalize() for word in name.split("_"))
            for accessor in filter(None, {camel, declared.accessor}):
                for method in _accessors(name, accessor, declared.help):
                    if method.__name__ not in vars(cls):
                        setattr(cls, method.__name__, method)

    def __init__(self, **params: Any) -> None:
        super().__init__()
        # What is no parameter, as plain values. It is saved.
        self._facts: dict[str, Any] = {}
        for base in reversed(type(self).__mro__):
            declared = vars(base).get("_DECLARED", {})
            self._setDefault(**{name: copy.copy(each.default) for name, each in declared.items()})
        self.setParams(**params)

    def setParams(self, **params: Any) -> Self:
        """Set any of the constructor's keywords. None stands for the default."""
        for name in params:
            if not self.hasParam(name):
                own = [each.name for each in self.params]
                near = difflib.get_close_matches(_FROM_MLLIB.get(name, name), own, 1)
                advice = f" Did you mean {near[0]!r}?" if near else ""
                raise OptionError(f"{type(self).__name__} has no parameter {name!r}.{advice}")
        self._set(**params)
        return self

    def _value(self, name: str) -> Any:
        value = self.getOrDefault(name)
        return self._defaultParamMap[self.getParam(name)] if value is None else value

    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> MLReader:
        return _Reader(cls)

    def _set_values(self) -> dict[str, Any]:
        values = {param.name: value for param, value in self._paramMap.items()}
        return {
            name: os.fspath(value) if isinstance(value, os.PathLike) else value
            for name, value in values.items()
            if value is not None
        }

    def _to_parts(self, values: dict[str, Any]) -> dict[str, bytes]:
        """Store the values that JSON cannot hold."""
        return {PICKLE: _pickling.dumps(values, values.get("custom_objects"))} if values else {}

    def _from_parts(self, parts: dict[str, bytes]) -> dict[str, Any]:
        return dict(pickle.loads(parts[PICKLE])) if parts else {}


def _accessors(name: str, accessor: str, help: str) -> list[Callable[..., Any]]:
    def get(self: Stage) -> Any:
        return self._value(name)

    def set(self: Stage, value: Any) -> Stage:
        return self.setParams(**{name: value})

    for method in (get, set):
        method.__qualname__ = method.__name__ = method.__name__ + accessor
        method.__doc__ = help
    return [get, set]


def _is_plain(value: object) -> bool:
    if isinstance(value, dict):
        return all(type(key) is str and _is_plain(each) for key, each in value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str)


class _Writer(MLWriter):  # type: ignore[misc]
    """Through DataFrames, so that a path means what it does for Spark's own stages."""

    def __init__(self, stage: Stage) -> None:
        super().__init__()
        self._stage = stage

    def save(self, path: str) -> None:
        stage, session = self._stage, self.sparkSession
        values = stage._set_values()
        values.pop("backend", None)  # It belongs to one cluster, and may hold open files.
        store = values.pop("store") if isinstance(values.get("store"), Store) else None
        plain = {name: value for name, value in values.items() if _is_plain(value)}
        # Before anything is overwritten, since it may fail.
        parts = stage._to_parts({name: values[name] for name in values.keys() - plain.keys()})
        metadata = {
            "class": f"{type(stage).__module__}.{type(stage).__name__}",
            "timestamp": int(time.time() * 1000),
            "sparkVersion": session.version,
            "uid": stage.uid,
            "paramMap": plain,
            "defaultParamMap": {},
            "headrace": {
                "format_version": FORMAT_VERSION,
                "release": _native.version,
                "store": store and store._arguments(),
                "facts": stage._facts,
                "parts": {name: len(content) for name, content in parts.items()},
            },
        }
        rows = [
            (name, start, content[start : start + _ROW_BYTES])
            for name, content in parts.items()
            for start in range(0, len(content), _ROW_BYTES)
        ]
        # The parts are the folder's own files, so that Spark's mode holds for all of it.
        frame = session.createDataFrame(rows, "part string, start long, content binary")
        mode = "overwrite" if self.shouldOverwrite else "error"
        frame.coalesce(1).write.mode(mode).parquet(str(path))
        text = session.createDataFrame([(json.dumps(metadata),)], "value string")
        text.coalesce(1).write.text(_files.join(str(path), "metadata"))


class _Reader(MLReader):  # type: ignore[misc]
    def __init__(self, kind: type[Stage]) -> None:
        super().__init__()
        self._kind = kind

    def load(self, path: str) -> Stage:
        path, session = str(path), self.sparkSession
        found = session.read.text(_files.join(path, "metadata")).first()
        metadata = DefaultParamsReader._parseMetaData(found[0])
        own = metadata.get("headrace")
        if own is None or metadata["class"].rpartition(".")[2] != self._kind.__name__:
            raise SnapshotError(
                f"{path!r} holds a {metadata['class']}, and no {self._kind.__name__}. Load it with "
                "that class."
            )
        if own["format_version"] > FORMAT_VERSION:
            raise SnapshotError(f"{path!r} is from Headrace {own['release']}. Upgrade to read it.")
        stage = self._kind()
        stage._resetUid(metadata["uid"])
        stage._set(
            **metadata["paramMap"], **stage._from_parts(self._read_parts(path, own["parts"]))
        )
        if own["store"]:
            stage._set(store=Store.create(**own["store"]))
        stage._facts = own["facts"]
        return stage

    def _read_parts(self, path: str, sizes: dict[str, int]) -> dict[str, bytes]:
        if not sizes:
            return {}
        reader = self.sparkSession.read.schema("part string, start long, content binary")
        rows = sorted(reader.option("pathGlobFilter", "*.parquet").parquet(path).collect())
        parts = {name: b"".join(row[2] for row in rows if row[0] == name) for name in sizes}
        if {name: len(content) for name, content in parts.items()} != sizes:
            raise SnapshotError(f"{path!r} lacks some of its Parquet. Restore it from a copy.")
        return parts

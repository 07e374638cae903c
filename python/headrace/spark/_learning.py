"""The executors' side of the engine's learners and workflows. It imports nothing of Spark."""

from __future__ import annotations

import os
import pickle
from typing import Any

import numpy as np

from .. import _job
from .._learners import _for_first, _train
from .._model import Model
from .._worker import SPARK_TASK
from .._workflow import fit_for_first
from ._record import wait_until_free
from ._staging import Staged

# As in Spark's own classifiers.
_MOST_UNINDEXED = 100


def _take_checkpoint(resources: dict[str, Any]) -> bool:
    """Return whether the budget is for the whole process, as a container's limit is."""
    if _job.place()[0] == 0:
        wait_until_free(resources["checkpoint"])
    return SPARK_TASK in os.environ


def train(name: str, options: dict[str, Any], rows: Staged, resources: dict[str, Any]) -> Any:
    whole_process = _take_checkpoint(resources)
    data, held_out = rows.train.open(), rows.validation and rows.validation.open()
    return _for_first(_train, name, options, None, data, held_out, resources, whole_process)


def fit_workflow(task: bytes, resources: dict[str, Any]) -> Any:
    workflow, data = pickle.loads(task)
    return fit_for_first(workflow, data, resources, _take_checkpoint(resources))


def prediction_type(model: Model) -> str:
    """Spark's evaluators want a double, so numbers are that wherever it holds them."""
    classes = model.classes
    if classes and isinstance(classes[0], bool | str):
        return "boolean" if isinstance(classes[0], bool) else "string"
    return "long" if any(type(each) is int and abs(each) > 2**53 for each in classes) else "double"


def class_places(model: Model, indexed: int) -> tuple[list[int], int]:
    """Return each class's place in a vector, and the vector's length.

    Spark ML takes a label for its place, also when a fold lacks some of the ``indexed`` ones.
    """
    classes = model.classes
    numbers = range(indexed or _MOST_UNINDEXED)
    if classes and all(type(each) in (int, float) and each in numbers for each in classes):
        return [int(each) for each in classes], indexed or int(max(classes)) + 1
    return list(range(len(classes))), len(classes)


class Predictor:
    """Gives the prediction, the probabilities and their logarithms: those that have ``names``."""

    def __init__(
        self,
        model: Model,
        widths: dict[str, int | None],
        taken_out: dict[str, list[int]],
        names: list[str],
        places: tuple[list[int], int],
        threads: int,
    ) -> None:
        self._model, self._widths, self._names, self._threads = model, widths, names, threads
        self._places, self._length = places
        self._taken_out = taken_out
        # For a batch of nothing but null vectors.
        self._items = [name for name in model.features if name.rpartition("[")[0] in widths]

    def __call__(self, table: Any) -> list[Any]:
        import pyarrow as pa

        from . import _vectors

        model = self._model
        parts = []
        for piece in _vectors.spread(_vectors.take_out(table, self._taken_out), self._widths):
            for name in self._items if None in self._widths.values() else ():
                if self._widths[name.rpartition("[")[0]] is None:
                    piece = piece.append_column(name, pa.nulls(piece.num_rows, pa.float64()))
            parts.append(model._predict(piece, {"threads": self._threads, "quiet": True}))
        values, likeliest = map(np.concatenate, zip(*parts, strict=True))
        if not model.classes:
            return [pa.array(values)] if self._names[0] else []
        kind = {"long": "int64"}.get(name := prediction_type(model), name)
        classes = pa.array(model.classes).cast(pa.type_for_alias(kind))
        probabilities = np.zeros((len(likeliest), self._length))
        probabilities[:, self._places] = values.reshape(len(likeliest), -1)
        logarithms = np.log(np.maximum(probabilities, np.finfo(np.float64).tiny))
        outputs = [classes.take(likeliest), *map(_vectors.from_matrix, (probabilities, logarithms))]
        return [each for name, each in zip(self._names, outputs, strict=True) if name]

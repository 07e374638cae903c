"""Fits a feature workflow on the executors."""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa
from pyspark.sql import types
from pyspark.sql.pandas.types import to_arrow_type

from .._dataset import Dataset
from .._errors import OptionError
from .._workflow import Workflow
from . import _frames, _learning, _pickling
from ._estimator import Fit, SparkEstimator
from ._record import Run
from ._staging import Request, Staged


def fit_workflow(workflow: Workflow, data: Any, **params: Any) -> Workflow:
    """Fit ``workflow`` on Spark's executors, and return it.

    Args:
        workflow: It ends up as its own ``fit`` would leave it, given the same rows.
        data: A DataFrame, which is staged in the store; or paths, or a ``Dataset`` of paths, that
            the executors can read.
        **params: As for the estimators: ``store``, ``num_proc``, ``run_id``, ``memory`` and so on.
    """
    check_workflow(workflow)
    is_frame = hasattr(data, "mapInArrow")
    if not is_frame and not isinstance(data, Dataset | str | os.PathLike | list):
        raise OptionError(f"data is a {type(data).__name__}, but must be a DataFrame or paths.")
    fit = _WorkflowFit(workflow._unfitted(), None if is_frame else Dataset(data))
    files, _ = SparkEstimator(**params)._run_fit(fit, data if is_frame else None, fit.use_files)
    return workflow._adopt(files)


def check_workflow(workflow: object) -> Workflow:
    if not isinstance(workflow, Workflow):
        raise OptionError(f"workflow is {workflow!r}, but must be an hr.Workflow.")
    return workflow


def without_rows(frame: Any) -> Any:
    """Return an Arrow table of its columns, against which a workflow can be checked."""

    def arrow_type(kind: Any) -> Any:
        if not _frames.is_usable(kind):
            return pa.struct({kind.typeName(): pa.null()})
        if isinstance(kind, types.ArrayType):
            return pa.list_(arrow_type(kind.elementType))
        # Some releases of PySpark need a zone for this one, and others take none.
        is_timestamp = isinstance(kind, types.TimestampType)
        return pa.timestamp("us", "UTC") if is_timestamp else to_arrow_type(kind)

    return pa.schema({each.name: arrow_type(each.dataType) for each in frame.schema}).empty_table()


def bound_to(workflow: Workflow, frame: Any) -> dict[str, Any]:
    """Describe the workflow as it would be for the frame's columns."""
    return copy.copy(workflow).fit_schema(without_rows(frame)).describe()


def inputs_in(described: Mapping[str, Any], frame: Any) -> list[str]:
    """In the frame's order, which is that of the columns of a pattern."""
    names = [name for name in frame.columns if name in described["fit_inputs"]]
    return [_frames.usable_field(frame, name, "the workflow").name for name in names]


class _WorkflowFit(Fit):
    kind = "workflow"

    def __init__(self, workflow: Workflow, files: Dataset | None) -> None:
        self._workflow, self._files = workflow, files
        self.options = {"the workflow": workflow.describe()["fingerprint"]}

    def request(self, frame: Any) -> Request:
        return Request(inputs_in(bound_to(self._workflow, frame), frame))

    def use_files(self, run: Run, options: Mapping[str, Any], workers: int) -> Staged:
        assert self._files is not None
        return run.use_data(len(self._files), options, workers)

    def work(self, run: Run, rows: Staged, resources: dict[str, Any]) -> Callable[[], Any]:
        data = rows.train.open() if self._files is None else self._files
        task = _pickling.dumps((self._workflow, data))
        resources = resources | {"checkpoint": run.engine_checkpoint()}
        return functools.partial(_learning.fit_workflow, task, resources)

    def finish(self, run: Run, rows: Staged, result: Any) -> Any:
        run.discard_checkpoint()
        return result

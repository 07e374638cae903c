"""Fits a feature workflow on the executors."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Callable, Mapping
from typing import Any

from .._dataset import Dataset
from .._errors import OptionError
from .._workflow import Workflow
from . import _files, _frames, _learning, _pickling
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
    if not isinstance(workflow, Workflow):
        raise OptionError(f"workflow is {workflow!r}, but must be an hr.Workflow.")
    is_frame = hasattr(data, "mapInArrow")
    if not is_frame and not isinstance(data, Dataset | str | os.PathLike | list):
        raise OptionError(f"data is a {type(data).__name__}, but must be a DataFrame or paths.")
    fit = _WorkflowFit(workflow._unfitted(), None if is_frame else Dataset(data))
    files, _ = SparkEstimator(**params)._run_fit(fit, data if is_frame else None, fit.use_files)
    return workflow._adopt(files)


def _without_rows(frame: Any) -> Any:
    import pyarrow as pa
    from pyspark.ml.linalg import VectorUDT
    from pyspark.sql.pandas.types import to_arrow_type

    def arrow_type(kind: Any) -> Any:
        if not _frames.is_usable(kind):
            return pa.struct({kind.typeName(): pa.null()})
        return pa.list_(pa.float64()) if isinstance(kind, VectorUDT) else to_arrow_type(kind)

    return pa.schema({each.name: arrow_type(each.dataType) for each in frame.schema}).empty_table()


class _WorkflowFit(Fit):
    kind = "workflow"

    def __init__(self, workflow: Workflow, files: Dataset | None) -> None:
        self._workflow, self._files = workflow, files
        self.options = {"the workflow": workflow.describe()["fingerprint"]}

    def request(self, frame: Any) -> Request:
        checked = self._workflow._native.fit_schema(Dataset(_without_rows(frame))._native)
        needed = json.loads(checked.describe())["fit_inputs"]
        # In the frame's order, which is that of the columns of a pattern.
        names = [name for name in frame.columns if name in needed]
        return Request([_frames.usable_field(frame, name, "the workflow").name for name in names])

    def use_files(self, run: Run, options: Mapping[str, Any], workers: int) -> Staged:
        assert self._files is not None
        return run.use_data(len(self._files), options, workers)

    def work(self, run: Run, rows: Staged, resources: dict[str, Any]) -> Callable[[], Any]:
        if not run.has_progress():
            _files.remove_folder(run.checkpoint)
        data = rows.train.open() if self._files is None else self._files
        task = _pickling.dumps((self._workflow, data))
        resources = resources | {"checkpoint": run.checkpoint}
        return functools.partial(_learning.fit_workflow, task, resources)

    def finish(self, run: Run, rows: Staged, result: Any) -> Any:
        run.discard_checkpoint()
        return result

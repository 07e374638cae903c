"""Headrace on Spark: ``run``, feature workflows, and an estimator and a model for each learner."""

from __future__ import annotations

from typing import Any

from .._keywords import CATALOG
from ._run import run

_GENERATED = [
    learner["class_name"] + kind
    for learner in CATALOG["learners"]
    for kind in ("Estimator", "Model")
]

__all__ = ["WorkflowTransformer", "fit_workflow", "run"]
__all__ += _GENERATED


def __getattr__(name: str) -> Any:
    # Only now, so that a worker does not spend a second and its memory on importing Spark.
    if name in _GENERATED:
        from ._learners import CLASSES

        return CLASSES[name]
    if name == "fit_workflow":
        from ._workflow import fit_workflow

        return fit_workflow
    if name == "WorkflowTransformer":
        from ._transformer import WorkflowTransformer

        return WorkflowTransformer
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

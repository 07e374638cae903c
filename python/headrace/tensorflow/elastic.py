"""Training that goes on from its last commit."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .._horovod.elastic import ObjectState, State, run
from ..keras._variables import Variables
from ..keras.elastic import TensorFlowKerasState

__all__ = ["ObjectState", "State", "TensorFlowKerasState", "TensorFlowState", "run"]


class TensorFlowState(ObjectState):
    """An ``ObjectState`` with a list of variables."""

    def __init__(self, variables: Iterable[Any] = (), **values: Any) -> None:
        self.variables = list(variables)
        super().__init__(_variables=Variables("variables", self.variables), **values)

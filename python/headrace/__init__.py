"""Train tabular models on data that does not fit in memory.

Example:
    >>> import headrace as hr
    >>> model = hr.GradientBoostedTrees(label="label").train("clicks/", memory="1GiB")
    >>> model.evaluate("test/")["auc"]
"""

from . import _native, io, ops, optimizers
from ._dataset import Dataset
from ._device import DeviceArray
from ._ensemble import ensemble
from ._errors import (
    DataError,
    Error,
    IoError,
    OptionError,
    ResourceError,
    SnapshotError,
    WorkerError,
)
from ._expression import Expression, col
from ._graph import ColumnSelector, Graph
from ._launch import run
from ._learners import GradientBoostedTrees, Learner, RandomForest, WideAndDeep
from ._loader import Loader
from ._model import Model
from ._schema import Tags
from ._table import EmbeddingTable
from ._table_checkpoint import TableCheckpoint
from ._tuning import Tuning
from ._workflow import Workflow

__version__: str = _native.version

__all__ = [
    "ColumnSelector",
    "DataError",
    "Dataset",
    "DeviceArray",
    "EmbeddingTable",
    "Error",
    "Expression",
    "GradientBoostedTrees",
    "Graph",
    "IoError",
    "Learner",
    "Loader",
    "Model",
    "OptionError",
    "RandomForest",
    "ResourceError",
    "SnapshotError",
    "TableCheckpoint",
    "Tags",
    "Tuning",
    "WideAndDeep",
    "WorkerError",
    "Workflow",
    "col",
    "ensemble",
    "io",
    "ops",
    "optimizers",
    "run",
]

"""Train tabular models on data that does not fit in memory.

Example:
    >>> import headrace as hr
    >>> model = hr.GradientBoostedTrees(label="label").train("clicks/", memory="1GiB")
    >>> model.evaluate("test/")["auc"]
"""

from . import _native
from ._dataset import Dataset
from ._errors import DataError, Error, IoError, OptionError, ResourceError, SnapshotError
from ._expression import Expression, col
from ._learners import GradientBoostedTrees, Learner
from ._loader import Loader
from ._model import Model

__version__: str = _native.version

__all__ = [
    "DataError",
    "Dataset",
    "Error",
    "Expression",
    "GradientBoostedTrees",
    "IoError",
    "Learner",
    "Loader",
    "Model",
    "OptionError",
    "ResourceError",
    "SnapshotError",
    "col",
]

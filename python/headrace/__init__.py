"""Train tabular models on data that does not fit in memory.

Example:
    >>> import headrace as hr
    >>> model = hr.GradientBoostedTrees(label="label").train("clicks/", memory="1GiB")
    >>> model.evaluate("test/")["auc"]
"""

from . import _native
from ._dataset import Dataset
from ._errors import DataError, Error, IoError, OptionError, ResourceError, SnapshotError
from ._learners import GradientBoostedTrees, Learner
from ._model import Model

__version__: str = _native.version

__all__ = [
    "DataError",
    "Dataset",
    "Error",
    "GradientBoostedTrees",
    "IoError",
    "Learner",
    "Model",
    "OptionError",
    "ResourceError",
    "SnapshotError",
]

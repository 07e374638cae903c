"""Headrace for Keras 3, on any of its back ends: loaders, embeddings, forests, Horovod's API."""

from .._horovod import basics as _basics
from .._horovod.basics import *  # noqa: F403
from .._horovod.calls import allgather_object, barrier, broadcast_object, join
from . import callbacks, core, elastic
from ._checkpoint import Checkpoint
from ._collectives import (
    allgather,
    allreduce,
    broadcast,
    broadcast_global_variables,
    broadcast_variables,
    reducescatter,
)
from ._embedding import DynamicEmbedding
from ._forests import CoreModel, GradientBoostedTreesModel, RandomForestModel
from ._loader import KerasSequenceLoader, KerasSequenceValidater, Loader
from ._optimizer import DistributedOptimizer, load_model
from .core import (
    AdvancedArguments,
    FeatureSemantic,
    FeatureUsage,
    Monotonic,
    Task,
    pd_dataframe_to_tf_dataset,
)

__all__ = [
    "AdvancedArguments",
    "Checkpoint",
    "CoreModel",
    "DistributedOptimizer",
    "DynamicEmbedding",
    "FeatureSemantic",
    "FeatureUsage",
    "GradientBoostedTreesModel",
    "KerasSequenceLoader",
    "KerasSequenceValidater",
    "Loader",
    "Monotonic",
    "RandomForestModel",
    "Task",
    "allgather",
    "allgather_object",
    "allreduce",
    "barrier",
    "broadcast",
    "broadcast_global_variables",
    "broadcast_object",
    "broadcast_variables",
    "callbacks",
    "core",
    "elastic",
    "join",
    "load_model",
    "pd_dataframe_to_tf_dataset",
    "reducescatter",
]
__all__ += _basics.__all__

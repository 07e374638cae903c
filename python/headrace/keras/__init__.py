"""Headrace for Keras 3, on any of its back ends: loaders, embedding layers and Horovod's API."""

from .._horovod import basics as _basics
from .._horovod.basics import *  # noqa: F403
from .._horovod.calls import allgather_object, barrier, broadcast_object, join
from . import callbacks, elastic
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
from ._loader import KerasSequenceLoader, KerasSequenceValidater, Loader
from ._optimizer import DistributedOptimizer, load_model

__all__ = [
    "Checkpoint",
    "DistributedOptimizer",
    "DynamicEmbedding",
    "KerasSequenceLoader",
    "KerasSequenceValidater",
    "Loader",
    "allgather",
    "allgather_object",
    "allreduce",
    "barrier",
    "broadcast",
    "broadcast_global_variables",
    "broadcast_object",
    "broadcast_variables",
    "callbacks",
    "elastic",
    "join",
    "load_model",
    "reducescatter",
]
__all__ += _basics.__all__

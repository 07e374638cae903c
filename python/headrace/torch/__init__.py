"""Headrace for PyTorch: loaders, embedding layers and Horovod's API."""

from .._horovod import basics as _basics
from .._horovod.basics import *  # noqa: F403
from .._horovod.calls import allgather_object, barrier, broadcast_object, join
from . import elastic
from ._batch_norm import SyncBatchNorm
from ._calls import (
    allgather_async,
    allreduce_async,
    allreduce_async_,
    alltoall_async,
    broadcast_async,
    broadcast_async_,
    grouped_allgather_async,
    grouped_allreduce_async,
    grouped_allreduce_async_,
    grouped_reducescatter_async,
    poll,
    reducescatter_async,
    sparse_allreduce_async,
    synchronize,
)
from ._checkpoint import Checkpoint
from ._collectives import (
    allgather,
    allreduce,
    allreduce_,
    alltoall,
    broadcast,
    broadcast_,
    broadcast_optimizer_state,
    broadcast_parameters,
    grouped_allgather,
    grouped_allreduce,
    grouped_allreduce_,
    grouped_reducescatter,
    reducescatter,
)
from ._embedding import DynamicEmbedding, DynamicEmbeddingBag
from ._loader import DLDataLoader, Loader, TorchAsyncItr
from ._optimizer import DistributedOptimizer

__all__ = [
    "Checkpoint",
    "DLDataLoader",
    "DistributedOptimizer",
    "DynamicEmbedding",
    "DynamicEmbeddingBag",
    "Loader",
    "SyncBatchNorm",
    "TorchAsyncItr",
    "allgather",
    "allgather_async",
    "allgather_object",
    "allreduce",
    "allreduce_",
    "allreduce_async",
    "allreduce_async_",
    "alltoall",
    "alltoall_async",
    "barrier",
    "broadcast",
    "broadcast_",
    "broadcast_async",
    "broadcast_async_",
    "broadcast_object",
    "broadcast_optimizer_state",
    "broadcast_parameters",
    "elastic",
    "grouped_allgather",
    "grouped_allgather_async",
    "grouped_allreduce",
    "grouped_allreduce_",
    "grouped_allreduce_async",
    "grouped_allreduce_async_",
    "grouped_reducescatter",
    "grouped_reducescatter_async",
    "join",
    "poll",
    "reducescatter",
    "reducescatter_async",
    "sparse_allreduce_async",
    "synchronize",
]
__all__ += _basics.__all__

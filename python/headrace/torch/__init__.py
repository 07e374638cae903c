"""Headrace for PyTorch."""

from ._checkpoint import Checkpoint
from ._embedding import DynamicEmbedding, DynamicEmbeddingBag
from ._loader import DLDataLoader, Loader, TorchAsyncItr

__all__ = [
    "Checkpoint",
    "DLDataLoader",
    "DynamicEmbedding",
    "DynamicEmbeddingBag",
    "Loader",
    "TorchAsyncItr",
]

"""Headrace for Keras 3, on any of its back ends."""

from ._checkpoint import Checkpoint
from ._embedding import DynamicEmbedding
from ._loader import KerasSequenceLoader, KerasSequenceValidater, Loader

__all__ = [
    "Checkpoint",
    "DynamicEmbedding",
    "KerasSequenceLoader",
    "KerasSequenceValidater",
    "Loader",
]

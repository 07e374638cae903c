"""Headrace for Keras 3, which must be installed, on its TensorFlow, torch or JAX back end."""

from ._loader import KerasSequenceLoader, KerasSequenceValidater, Loader

__all__ = ["KerasSequenceLoader", "KerasSequenceValidater", "Loader"]

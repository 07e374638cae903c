"""Headrace for PyTorch, which must be installed."""

from ._loader import DLDataLoader, Loader, TorchAsyncItr

__all__ = ["DLDataLoader", "Loader", "TorchAsyncItr"]

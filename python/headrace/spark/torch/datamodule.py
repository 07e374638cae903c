"""Data modules for ``TorchEstimator``. All of them run on ``headrace.Loader``."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ... import _native
from ..common.datamodule import DataModule, LoaderModule, NVTabularModule
from ._gpu import assigned_gpu

__all__ = ["DataModule", "LoaderDataModule", "NVTabularDataModule", "PetastormDataModule"]


def _to_tensor(column: Any) -> Any:
    """Text and sparse vectors stay as they are."""
    is_plain = isinstance(column, np.ndarray) and column.dtype != object
    return torch.from_numpy(column) if is_plain else column


class LoaderDataModule(LoaderModule):
    """The default. A batch is a dict with a tensor for each column."""

    short_name = "headrace"

    def _to_batch(self, columns: dict[str, Any]) -> Any:
        return {name: _to_tensor(each) for name, each in columns.items()}


class PetastormDataModule(LoaderDataModule):
    """The same, since those are the batches of Petastorm's loader."""

    short_name = "petastorm"


class NVTabularDataModule(NVTabularModule):
    """A batch is ``(features, label)``, or has a dict of labels. Any weights are a feature.

    If Spark has assigned the task a GPU, the loader delivers the batches there.
    """

    def _place(self, options: Mapping[str, Any]) -> dict[str, Any]:
        # These three are put together on the host.
        has_text = any(each.endswith(":bytes") for each in options.get("dtypes") or ())
        if self.transform_fn is not None or options.get("sparse") or has_text:
            return {}
        gpu = assigned_gpu()
        return {} if gpu is None or not _native.has_cuda_plugin() else {"device": f"cuda:{gpu}"}

    def _to_batch(self, columns: dict[str, Any]) -> Any:
        features, labels, weights = self._split(columns)
        if weights is not None:
            features[str(self.sample_weight_col)] = weights
        tensors = dict(zip(self.label_cols, map(_to_tensor, labels), strict=True))
        label = tensors if len(tensors) > 1 else tensors[self.label_cols[0]]
        return {name: _to_tensor(each) for name, each in features.items()}, label

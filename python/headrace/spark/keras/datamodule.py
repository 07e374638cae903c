"""Data modules for ``KerasEstimator``. All of them run on ``headrace.Loader``."""

from __future__ import annotations

from typing import Any

from ..common.datamodule import DataModule, LoaderModule, NVTabularModule

__all__ = ["DataModule", "LoaderDataModule", "NVTabularDataModule", "PetastormDataModule"]


class LoaderDataModule(LoaderModule):
    """The default. A batch is ``(inputs, labels)`` or, with weights, has those too.

    It is shaped for the model by the estimator's ``make_dataset``. Without that, a batch is a dict
    with an array for each column.
    """

    short_name = "headrace"

    def __init__(self, *args: Any, make_dataset: Any = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.make_dataset = make_dataset

    def _to_batch(self, columns: dict[str, Any]) -> Any:
        return columns if self.make_dataset is None else next(iter(self.make_dataset([columns])))


class PetastormDataModule(LoaderDataModule):
    """The same, since those are the batches that Horovod made of Petastorm's."""

    short_name = "petastorm"


class NVTabularDataModule(NVTabularModule):
    """A batch is ``(features, label)``, and then any weights. Several labels are a list."""

    def _to_batch(self, columns: dict[str, Any]) -> Any:
        features, labels, weights = self._split(columns)
        batch = features, labels if len(labels) > 1 else labels[0]
        return batch if weights is None else (*batch, weights)

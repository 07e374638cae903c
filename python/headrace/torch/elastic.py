"""Training that goes on from its last commit."""

from __future__ import annotations

import random
from collections.abc import Iterator, Mapping, Sized
from typing import Any

import torch

from .._horovod.basics import rank, size
from .._horovod.elastic import ObjectState, State, run
from .._table import EmbeddingTable
from ._checkpoint import random_state, set_random_state, tables_in

__all__ = ["ElasticSampler", "ObjectState", "State", "TorchState", "run"]


class TorchState(ObjectState):
    """An ``ObjectState`` that also stores its modules' tables, and each rank's random state."""

    def __init__(self, model: Any = None, optimizer: Any = None, **values: Any) -> None:
        super().__init__(model=model, optimizer=optimizer, **values)

    def _tables(self) -> dict[str, EmbeddingTable]:
        values = {name: getattr(self, name) for name in self._names}
        modules = {name: each for name, each in values.items() if isinstance(each, torch.nn.Module)}
        return tables_in(modules)

    def _dump_own(self) -> bytes:
        return random_state()

    def _load_own(self, own: bytes) -> None:
        set_random_state(own)


class ElasticSampler(torch.utils.data.Sampler):  # type: ignore[misc]
    """Gives each rank its share of the rows that this epoch has left. Put it in the ``TorchState``.

    To make the shares equal, it repeats a few rows. ``headrace.torch.Loader`` repeats none.
    """

    def __init__(self, dataset: Sized, shuffle: bool = True, seed: int = 0) -> None:
        self.dataset, self.shuffle, self.seed = dataset, shuffle, seed
        self.epoch = 0
        self.processed_num = 0
        self.reset()

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of that epoch. Call it at the end of the last one, before a commit."""
        self.load_state_dict({"epoch": epoch, "processed_num": 0})

    def record_batch(self, batch_idx: int, batch_size: int) -> None:
        """Note that every rank has trained on that many more rows."""
        self.processed_num += batch_size * size()

    def state_dict(self) -> dict[str, int]:
        return {"epoch": self.epoch, "processed_num": self.processed_num}

    def load_state_dict(self, state_dict: Mapping[str, int]) -> None:
        self.epoch, self.processed_num = state_dict["epoch"], state_dict["processed_num"]
        self.reset()

    def reset(self) -> None:
        """Make the next pass begin after the rows that are recorded."""
        self._start = min(self.processed_num, len(self.dataset))

    def __len__(self) -> int:
        return -((self._start - len(self.dataset)) // size())

    def __iter__(self) -> Iterator[int]:
        order = list(range(len(self.dataset)))
        if self.shuffle:
            random.Random(self.seed + self.epoch).shuffle(order)
        left = order[self._start :]
        return (left[(step * size() + rank()) % len(left)] for step in range(len(self)))

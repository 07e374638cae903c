"""Batches as tensors, in the training process or in a DataLoader's workers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from .._adapter import Adapter, name_columns
from .._dataset import Data
from .._device_torch import as_tensor
from .._errors import OptionError

_MOST_WORKERS = 256
_EPOCH, _ROWS, _STATE = range(3)
_AT_HOME, _BEGUN, _FINISHED = range(3)


class Loader(Adapter, IterableDataset):  # type: ignore[misc]
    """``headrace.Loader`` as an ``IterableDataset`` of tensors, which share the engine's memory.

    Iterate it directly: it has threads of its own. It also works in a
    ``DataLoader(loader, batch_size=None, num_workers=n)``, whose workers take turns.

    Args:
        dataset: A ``headrace.Dataset``, or anything that one can be made from.
        batch_size: Rows of a batch on each rank.
        **options: Those of ``headrace.Loader``, or of Merlin's loader. ``transform`` gets tensors.
    """

    __module__ = "headrace.torch"

    def __init__(
        self, dataset: Data, batch_size: int | None = None, shuffle: bool = False, **options: Any
    ) -> None:
        Adapter.__init__(self, dataset, batch_size, {"shuffle": shuffle, **options})
        # Workers get copies of this object, so where each begins next is kept in shared memory.
        # Of n workers, number i writes every n-th row from i on, so n may change between epochs.
        self._next = torch.zeros((_MOST_WORKERS, 3), dtype=torch.int64).share_memory_()

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        if worker is None:
            self._come_home()
            batches = self._loader._iterate(adapt=_to_tensors)
            self._publish(self._loader.epoch + 1, 0)
            return batches
        if self._loader._is_on_gpu:
            raise OptionError(
                "device is cuda, which a DataLoader's workers cannot use. Iterate the loader "
                "directly, or set num_workers to 0."
            )
        if worker.num_workers > _MOST_WORKERS:
            raise OptionError(
                f"num_workers is {worker.num_workers}, but must be at most {_MOST_WORKERS}."
            )
        own = self._next.numpy()[worker.id :: worker.num_workers]
        epoch, rows = int(own[0, _EPOCH]), int(own[0, _ROWS])
        own[:] = (epoch + 1, 0, _BEGUN)
        self._loader._seek(epoch, rows)
        return _until_finished(
            self._loader._iterate(worker.id, worker.num_workers, _to_tensors), own
        )

    @property
    def epoch(self) -> int:
        """The epoch of the next batch or, once workers have begun one, the epoch after that."""
        return int(self._next[0, _EPOCH]) if self._is_away() else self._loader.epoch

    @property
    def workers(self) -> int:
        return self._loader.workers

    @property
    def global_rows(self) -> int:
        """The rows that all ranks together had in the latest step, for weighting a loss."""
        if self._is_away() and get_worker_info() is None:
            raise OptionError(
                "global_rows is known only to the DataLoader's workers. Iterate the loader "
                "directly, or set num_workers to 0."
            )
        return self._loader.global_rows

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of that epoch, unless a state that was just loaded lies within it."""
        if self._is_away():
            self._loader._restored_epoch = None
        self._loader.set_epoch(epoch)
        self._publish(*self._loader._position())

    def state_dict(self) -> dict[str, Any]:
        """Return the place of the next batch. With a DataLoader's workers, only between epochs."""
        if get_worker_info() is not None or _BEGUN in self._next.numpy()[:, _STATE]:
            raise OptionError(
                "Only the DataLoader knows which of its workers' batches have been used. To save "
                "within an epoch, iterate the loader directly, or set num_workers to 0."
            )
        self._come_home()
        return self._loader.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration go on from there. The ranks and the batch size may differ."""
        self._loader.load_state_dict(state)
        self._publish(*self._loader._position())

    def peek(self) -> Any:
        """Return the next batch without using it up. That ends the current iteration."""
        self._come_home()
        return self._peek(_to_tensors)

    def _is_away(self) -> bool:
        return bool(self._next[0, _STATE] != _AT_HOME)

    def _come_home(self) -> None:
        if self._is_away():
            self.set_epoch(self.epoch)

    def _publish(self, epoch: int, rows: int) -> None:
        self._next.numpy()[:] = (epoch, rows, _AT_HOME)


class TorchAsyncItr(Loader):
    """``Loader`` with the arguments of NVTabular's class of this name."""

    __module__ = "headrace.torch"

    def __init__(
        self,
        dataset: Data,
        cats: Iterable[str] | None = None,
        conts: Iterable[str] | None = None,
        labels: Iterable[str] | None = None,
        batch_size: int = 1,
        shuffle: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(dataset, batch_size, shuffle, **name_columns(cats, conts, labels, options))


class DLDataLoader(DataLoader):  # type: ignore[misc]
    """A ``DataLoader`` that leaves batching to the loader, as NVTabular's scripts use it."""

    __module__ = "headrace.torch"

    def __init__(self, dataset: Loader, batch_size: None = None, **options: Any) -> None:
        super().__init__(dataset, batch_size=batch_size, **options)


def _to_tensors(features: dict[str, Any], labels: Any) -> tuple[dict[str, Any], Any]:
    def convert(arrays: dict[str, Any]) -> dict[str, Any]:
        return {name: as_tensor(array) for name, array in arrays.items()}

    if labels is not None:
        labels = convert(labels) if isinstance(labels, dict) else as_tensor(labels)
    return convert(features), labels


def _until_finished(batches: Iterator[Any], own: Any) -> Iterator[Any]:
    yield from batches
    own[:, _STATE] = _FINISHED

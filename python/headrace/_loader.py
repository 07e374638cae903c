"""Batches of arrays for a training loop."""

from __future__ import annotations

import atexit
import json
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from . import _job, _native
from ._dataset import Data, Dataset
from ._device import DeviceArray
from ._errors import OptionError
from ._keywords import LOADER, LOADER_RESOURCES, READ, convert, to_count
from ._options import LoaderOptions

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

Transform: TypeAlias = Callable[[dict[str, Any], Any], Any]

_LOADERS: weakref.WeakSet[Loader] = weakref.WeakSet()


class Loader:
    """Gives ``(features, labels)``: a dict of arrays, and an array, a dict of several or None.

    Each iteration is one epoch. Every rank takes ``len(loader)`` steps, and together they have each
    row once. Batches are prepared in the background, and are the caller's to keep and change.
    With ``device="cuda"``, each array is a ``DeviceArray``.

    Args:
        data: A ``Dataset``, or anything that one can be made from.
        batch_size: Rows of a batch on each rank.
        transform: Called with the features and labels of each batch, as that is taken. The loader
            gives what it returns.
        **options: What to load and in which order, and resources such as ``memory``.

    Example:
        >>> loader = Loader("clicks/", batch_size=8192, label="label", shuffle=True, seed=1)
        >>> for features, labels in loader: ...
    """

    __module__ = "headrace"

    def __init__(
        self,
        data: Data,
        batch_size: int | None = None,
        *,
        transform: Transform | None = None,
        **options: Unpack[LoaderOptions],
    ) -> None:
        if transform is not None and not callable(transform):
            raise OptionError(
                f"transform is {transform!r}, but must be a function of (features, labels)."
            )
        given = convert({"batch_size": batch_size, **options}, LOADER | LOADER_RESOURCES)
        if misplaced := sorted(given.keys() & READ.keys()):
            raise OptionError(
                f"{misplaced[0]} is for reading. Pass hr.Dataset(path, {misplaced[0]}=...) as the "
                "data."
            )
        self._follows_job = given.get("rank") is None and given.get("workers") is None
        if self._follows_job:
            given |= _place_in_torch()
        asks = self._follows_job and given.get("shuffle") and _job.can_ask_others()
        if asks:  # With seeds of their own, the ranks would repeat some rows and lose others.
            given["seed"] = _from_each_rank(given.get("seed"))[0]
        self._data = Dataset(data)
        self._given = given
        self._transform = transform
        self._open()
        if asks and len(set(_from_each_rank(self._native.state()))) > 1:
            raise OptionError(
                "The workers' loaders have different rows or shuffle options. Each takes its share "
                "of one table, so give each the whole. For rows that are this worker's alone, set "
                "rank=0 and workers=1."
            )

    __init__.__doc__ = LoaderOptions.__doc__

    def _open(self) -> None:
        resources = {name: value for name, value in self._given.items() if name in LOADER_RESOURCES}
        options = {name: value for name, value in self._given.items() if name not in resources}
        self._native = _native.Loader(self._data._native, options, resources)
        self._given |= {"rank": self._native.rank(), "workers": self._native.workers()}
        self._lock = threading.RLock()
        self._iteration = 0
        self._global_rows = 0
        self._restored_epoch: int | None = None
        _LOADERS.add(self)

    def __len__(self) -> int:
        """The steps of a whole epoch, the same on every rank. No row is read for it."""
        return self._native.size()

    def __iter__(self) -> Iterator[Any]:
        """Begin an epoch, or go on from a loaded state. That ends any earlier iteration."""
        return self._iterate()

    def _iterate(self, part: int = 0, parts: int = 1, adapt: Transform | None = None) -> _Epoch:
        if self._follows_job and _place_in_torch().get("workers", self.workers) != self.workers:
            raise OptionError(
                "The loader was made before torch.distributed began, so it would give every rank "
                "all rows. Make it after init_process_group, or set rank and workers."
            )
        with self._lock:
            self._iteration += 1
            self._restored_epoch = None
            self._native.start(part, parts)
            return _Epoch(self, self._iteration, adapt)

    @property
    def batch_size(self) -> int:
        given = self._given["batch_size"]
        return given if isinstance(given, int) else int(LOADER["batch_size"]["default"])

    @property
    def rank(self) -> int:
        return self._native.rank()

    @property
    def workers(self) -> int:
        return self._native.workers()

    @property
    def epoch(self) -> int:
        """The epoch of the next batch, counted from 0."""
        return self._position()[0]

    @property
    def global_rows(self) -> int:
        """The rows that all ranks together had in the latest step, for weighting a loss."""
        return self._global_rows

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of that epoch, unless a state that was just loaded lies within it."""
        if to_count("epoch", epoch) != self._restored_epoch:
            self._restored_epoch = None
            self._seek(int(epoch), 0)

    def state_dict(self) -> dict[str, Any]:
        """Return the place of the next batch: a few plain values, the same on every rank."""
        with self._lock:
            state: dict[str, Any] = json.loads(self._native.state())
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration go on from there. The ranks and the batch size may differ.

        Raises:
            DataError: If the state belongs to another table.
            OptionError: If it belongs to another seed or another way of shuffling.
        """
        if not isinstance(state, Mapping):
            raise OptionError(f"The state is of type {type(state).__name__}, but must be a dict.")
        # A checkpoint may have turned the numbers into arrays or tensors.
        text = json.dumps(dict(state), default=lambda value: value.item())
        with self._lock:
            self._native.restore(text)
            self._restored_epoch = self.epoch
            self._iteration += 1

    def close(self) -> None:
        """End the current iteration and its threads. Dropping the iterator does that too."""
        with self._lock:
            self._iteration += 1
            self._native.stop()

    @property
    def _is_on_gpu(self) -> bool:
        return str(self._given.get("device")).startswith("cuda")

    def _position(self) -> tuple[int, int]:
        with self._lock:
            return self._native.position()

    def _seek(self, epoch: int, rows: int) -> None:
        with self._lock:
            self._native.seek(epoch, rows)
            self._iteration += 1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __getstate__(self) -> tuple[Any, ...]:
        return self._data, self._given, self._transform, self._position()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._data, self._given, self._transform, position = state
        self._follows_job = False
        self._open()
        self._seek(*position)

    def __repr__(self) -> str:
        options = "".join(
            f", {name}={value!r}" for name, value in self._given.items() if value is not None
        )
        return f"Loader({self._data!r}{options})"


class _Epoch:
    def __init__(self, loader: Loader, iteration: int, adapt: Transform | None) -> None:
        self._loader = loader
        self._iteration = iteration
        self._adapt = adapt
        self._ended = False

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._ended:
            raise StopIteration
        loader = self._loader
        with loader._lock:
            if loader._iteration != self._iteration:
                raise OptionError(
                    "This iteration has ended, since its loader was closed, moved or iterated "
                    "anew. For two passes at once, make two loaders."
                )
            batch = loader._native.next()
        if batch is None:
            self._ended = True
            raise StopIteration
        features, named, loader._global_rows = batch
        if loader._is_on_gpu:
            features, named = _to_device_arrays(features), _to_device_arrays(named)
        labels: Any = named if len(named) > 1 else next(iter(named.values()), None)
        if self._adapt is not None:
            features, labels = self._adapt(features, labels)
        return (
            (features, labels) if loader._transform is None else loader._transform(features, labels)
        )

    def __del__(self) -> None:
        with self._loader._lock:
            if self._loader._iteration == self._iteration:
                self._loader._native.stop()


def _to_device_arrays(parts: Mapping[str, Any]) -> dict[str, Any]:
    return {name: DeviceArray(*each) for name, each in parts.items()}


def _place_in_torch() -> dict[str, object]:
    """A process group that was started by hand leaves nothing in the environment."""
    group = sys.modules.get("torch.distributed")
    if group is None or not group.is_available() or not group.is_initialized():
        return {}
    return {"rank": group.get_rank(), "workers": group.get_world_size()}


def _from_each_rank(own: object) -> list[Any]:
    return [json.loads(each) for each in _job.allgather(json.dumps(own).encode(), "for a loader")]


def _renew_locks() -> None:
    for loader in _LOADERS:
        loader._lock = threading.RLock()


@atexit.register
def _stop_all() -> None:
    """Threads must not outlive the libraries that they use."""
    for loader in list(_LOADERS):
        loader.close()


os.register_at_fork(after_in_child=_renew_locks)

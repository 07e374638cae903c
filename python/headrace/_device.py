"""Arrays on a GPU, which come and go by DLPack."""

from __future__ import annotations

import math
import sys
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._errors import DataError

# DLPack's numbers.
_CUDA = 2
_NO_STREAM, DEFAULT_STREAM, _THREAD_STREAM = -1, 1, 2
_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4}
_TYPES = {"bool": (6, 8)} | {
    f"{kind}{bits}": (code, bits) for kind, code in _CODES.items() for bits in (8, 16, 32, 64)
}
_NAMES = {pair: name for name, pair in _TYPES.items()}


class DeviceArray:
    """An array in a GPU's memory, for ``from_dlpack`` of PyTorch, JAX or CuPy.

    It is complete, whichever stream reads it. Its memory is used again only after the work of the
    streams that have taken it, which must outlive it.
    """

    __module__ = "headrace"

    def __init__(self, memory: _native.DeviceMemory, shape: tuple[int, ...], dtype: str) -> None:
        self._memory = memory
        self.shape = shape
        self.dtype = dtype

    @property
    def device(self) -> str:
        return f"cuda:{self._memory.index}"

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A DeviceArray of one value has no length.")
        return self.shape[0]

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __array__(self, *arguments: object, **options: object) -> NoReturn:
        raise TypeError("A DeviceArray is on a GPU. For a copy on the host, call its numpy().")

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CUDA, self._memory.index

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        if stream != _NO_STREAM:
            # It may be dropped on another thread. The default stream waits for every thread's own.
            self._memory.use_on(stream if stream and stream != _THREAD_STREAM else DEFAULT_STREAM)
        return self._memory.exporter(self.shape, *_TYPES[self.dtype]).__dlpack__(**options)

    def numpy(self) -> NDArray[Any]:
        """Return a copy on the host."""
        copy = np.empty(self.shape, self.dtype)
        view = _native.DeviceView(self.__dlpack__(stream=_NO_STREAM))
        view.fetch(DEFAULT_STREAM, copy.reshape(-1).view(np.uint8))
        return copy

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype!r}, device={self.device!r})"


def to_device(array: NDArray[Any], index: int) -> DeviceArray:
    plain = array.ravel().view(np.uint8)
    memory = _native.DeviceMemory.allocate(index, plain.size, plain)
    return DeviceArray(memory, array.shape, array.dtype.name)


def is_torch(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def gpu_of(value: Any) -> int | None:
    """Return the number of the GPU that an array is on, if any."""
    if is_torch(value):
        from . import _device_torch

        return _device_torch.gpu_of(value)
    kind, index = value.__dlpack_device__() if hasattr(value, "__dlpack_device__") else (0, 0)
    return index if kind == _CUDA else None


class Lent(NamedTuple):
    """An array for the engine."""

    view: _native.DeviceView
    shape: tuple[int, ...]


class Lender:
    """Takes one call's arrays to the engine, in the default stream's order.

    It cannot tell when their owner will use their memory again, so the call has to ``finish``.
    """

    def __init__(self, index: int) -> None:
        self.index = index
        self.stream = DEFAULT_STREAM

    def lend(self, name: str, array: Any, dtype: str) -> Lent:
        """``array`` is on a GPU, or a NumPy array of that type."""
        if isinstance(array, np.ndarray):
            array = to_device(array, self.index)
        if (found := gpu_of(array)) != self.index:
            raise DataError(
                f"The {name} are on cuda:{found}, but the table is on cuda:{self.index}. Move them."
            )
        view = _native.DeviceView(self._capsule(array, dtype))
        shape, code, bits, *_, is_row_major = view.describe()
        if (own := _NAMES.get((code, bits), "unknown")) != dtype:
            raise DataError(f"The {name} are of type {own}, but on a GPU must be {dtype}.")
        if not is_row_major:
            raise DataError(f"The {name} are not contiguous in row-major order. Copy them first.")
        return Lent(view, shape)

    def _capsule(self, array: Any, dtype: str) -> Any:
        if is_torch(array):
            array = array.detach()
        # The owner makes that stream wait for its own.
        return array.__dlpack__(stream=self.stream)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        return DeviceArray(_native.DeviceMemory.allocate(self.index, size, None), shape, dtype)

    def finish(self) -> None:
        _native.synchronize_stream(self.index, self.stream)

"""PyTorch's tensors on a GPU. Without one, the tests replace the first five functions."""

from __future__ import annotations

from typing import Any

import torch

from ._device import DEFAULT_STREAM, DeviceArray, Lender, is_torch


def gpu_of(tensor: torch.Tensor) -> int | None:
    # PyTorch calls AMD's GPUs cuda too.
    return tensor.device.index if tensor.is_cuda and torch.version.hip is None else None


def place_of(index: int) -> torch.device:
    return torch.device("cuda", index)


def current_stream(index: int) -> int:
    return int(torch.cuda.current_stream(index).cuda_stream) or DEFAULT_STREAM


def to_capsule(tensor: torch.Tensor) -> Any:
    """Unlike ``__dlpack__``, it takes a tensor of any GPU, and orders no streams."""
    return torch.utils.dlpack.to_dlpack(tensor)


def to_tensor(array: DeviceArray) -> torch.Tensor:
    """Without a copy, for the current stream."""
    return torch.from_dlpack(array)


def as_tensor(array: Any) -> torch.Tensor:
    """Likewise, for an array of a loader on the host or on a GPU."""
    return to_tensor(array) if isinstance(array, DeviceArray) else torch.from_numpy(array)


class TorchLender(Lender):
    """In the order of PyTorch's current stream, as its own kernels are. So nothing has to wait."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.stream = current_stream(index)
        self._has_foreign = False

    def _capsule(self, array: Any, dtype: str) -> Any:
        if not is_torch(array):
            self._has_foreign |= not isinstance(array, DeviceArray)
            return super()._capsule(array, dtype)
        # Floats stay what they are among keys, to be refused.
        fits = dtype != "int64" or not (array.is_floating_point() or array.dtype == torch.bool)
        wanted = getattr(torch, dtype) if fits and not array.is_complex() else array.dtype
        return to_capsule(array.detach().to(wanted).contiguous())

    def empty(self, shape: tuple[int, ...], dtype: str) -> torch.Tensor:
        return torch.empty(shape, dtype=getattr(torch, dtype), device=place_of(self.index))

    def finish(self) -> None:
        if self._has_foreign:
            super().finish()

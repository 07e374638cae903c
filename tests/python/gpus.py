"""The GPU for tests: an emulated one or, with HEADRACE_TEST_GPU set, a real one.

The emulated one runs the real kernels on threads. Importing this module chooses it.
"""

import contextlib
import ctypes
import os
from pathlib import Path

import numpy as np
import pytest

import headrace as hr
from headrace._device import to_device

IS_REAL = "HEADRACE_TEST_GPU" in os.environ
LIBRARIES = Path(hr._native.__file__).parent / "lib"
if not IS_REAL:
    os.environ.setdefault("HEADRACE_CUDA_PLUGIN", str(LIBRARIES / "libheadrace_emulated_cuda.so"))
only_emulated = pytest.mark.skipif(IS_REAL, reason="It makes the emulated GPU fail.")

_CPU, _CUDA = 1, 2
_EAGER_STREAM = 3


def gpu_for(rank):
    """Workers share a real one, if there are too few."""
    if not IS_REAL:
        return rank
    import torch

    return rank % torch.cuda.device_count()


def has_nccl(workers):
    return gpu_for(workers - 1) == workers - 1


class DeviceCaller:
    """A table on a GPU, whose arguments are put there first, and its results brought back."""

    def __init__(self, table):
        self._table = table

    def __len__(self):
        return len(self._table)

    def __getattr__(self, name):
        found = getattr(self._table, name)
        if not name.startswith(("lookup", "contains", "upsert", "accum", "apply", "remove")):
            return found

        def call(keys, *arguments, **keywords):
            moved = {key: self._moved(value, np.float32) for key, value in keywords.items()}
            types = [np.int64, np.float32] if "pooled" in name else [np.float32]
            result = found(
                self._moved(keys, np.int64), *map(self._moved, arguments, types), **moved
            )
            return result.numpy() if isinstance(result, hr.DeviceArray) else result

        return call

    def _moved(self, value, dtype):
        """What is no array of such numbers stays, for the table to refuse."""
        with contextlib.suppress(ValueError):
            array = np.asarray(value)
            if np.can_cast(array.dtype, dtype, "same_kind") or array.shape == (0,):
                return to_device(array.astype(dtype), int(self._table.device[5:]))
        return value


def _relabelled(capsule, kind, index):
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    (ctypes.c_int32 * 2).from_address(tensor + 8)[:] = kind, index
    return capsule


@contextlib.contextmanager
def torch_on_gpu(index=0):
    """Give the place for tensors. Without a real GPU, all of the CPU's pass for its tensors."""
    import torch

    from headrace import _device_torch

    if IS_REAL:
        with torch.cuda.device(index):
            yield torch.device("cuda", index)
        return
    stand_ins = {
        "gpu_of": lambda tensor: index,
        "place_of": lambda index: torch.device("cpu"),
        "current_stream": lambda index: _EAGER_STREAM,
        "to_capsule": lambda tensor: _relabelled(torch.to_dlpack(tensor), _CUDA, index),
        "to_tensor": lambda array: torch.from_dlpack(
            _relabelled(array.__dlpack__(stream=_EAGER_STREAM), _CPU, 0)
        ),
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, function in stand_ins.items():
            patch.setattr(_device_torch, name, function)
        yield torch.device("cpu")

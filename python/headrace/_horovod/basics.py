"""The names that every one of Horovod's modules has."""

from __future__ import annotations

import enum
import json
import os
from typing import Any, NoReturn

from .. import _native
from .._errors import OptionError, WorkerError
from .._keywords import Path, drop_without_effect, to_path

__all__ = [
    "Adasum",
    "Average",
    "Compression",
    "HorovodInternalError",
    "HostsUpdatedInterrupt",
    "Max",
    "Min",
    "ProcessSet",
    "Product",
    "Sum",
    "add_process_set",
    "bytes_sent",
    "ccl_built",
    "cross_rank",
    "cross_size",
    "cuda_built",
    "ddl_built",
    "global_process_set",
    "gloo_built",
    "gloo_enabled",
    "init",
    "is_homogeneous",
    "is_initialized",
    "local_rank",
    "local_size",
    "mpi_built",
    "mpi_enabled",
    "mpi_threads_supported",
    "nccl_built",
    "rank",
    "remove_process_set",
    "rocm_built",
    "shutdown",
    "size",
    "start_timeline",
    "stop_timeline",
]

HorovodInternalError = WorkerError


class HostsUpdatedInterrupt(RuntimeError):
    """Never raised, since a job keeps its workers."""


class Op(enum.Enum):
    """How the ranks' values are combined."""

    Average = "average"
    Sum = "sum"
    Min = "min"
    Max = "max"
    Product = "product"
    Adasum = "adasum"


Average, Sum, Min, Max, Product, Adasum = Op


class Compressor:
    """Leaves tensors as they are. Any object with these two methods is a compression."""

    @staticmethod
    def compress(tensor: Any) -> tuple[Any, Any]:
        return tensor, None

    @staticmethod
    def decompress(tensor: Any, context: Any) -> Any:
        return tensor


class _Halves(Compressor):
    @staticmethod
    def compress(tensor: Any) -> tuple[Any, Any]:
        name = str(getattr(tensor.dtype, "name", tensor.dtype)).removeprefix("torch.")
        if name not in ("float32", "float64"):
            return tensor, None
        half = tensor.half() if hasattr(tensor, "half") else _cast(tensor, "float16")
        return half, tensor.dtype

    @staticmethod
    def decompress(tensor: Any, context: Any) -> Any:
        return tensor if context is None else _cast(tensor, context)


def _cast(tensor: Any, dtype: Any) -> Any:
    if hasattr(tensor, "half"):
        return tensor.to(dtype)
    if not hasattr(tensor.dtype, "as_numpy_dtype"):
        return tensor.astype(dtype)
    import tensorflow as tf

    return tf.cast(tensor, dtype)


class Compression:
    """``fp16`` sends floats as halves. The engine adds those in float32, and rounds once."""

    none = Compressor
    fp16 = _Halves


_job: _native.Job | None = None


def job() -> _native.Job:
    if _job is None:
        raise OptionError("Horovod's API has not been started. Call hvd.init() first.")
    return _job


def ProcessSet(*args: object) -> NoReturn:
    raise OptionError("Process sets are not supported. Every call is made by all workers.")


add_process_set = remove_process_set = ProcessSet
global_process_set = None


def check_others(others: dict[str, Any]) -> None:
    """Deal with the keywords that only tuned Horovod, and those that are not supported."""
    given = {name: value for name, value in others.items() if value not in (None, "", False)}
    drop_without_effect(given, _WITHOUT_EFFECT)
    if "process_set" in given or "process_sets" in given:
        ProcessSet()
    if unknown := given.keys() | (others.keys() - {*_WITHOUT_EFFECT, *_ABSENT}):
        raise OptionError(f"{min(unknown)} is not supported here. Remove it.")


_WITHOUT_EFFECT = (
    "device",
    "device_dense",
    "device_sparse",
    "groups",
    "ignore_name_scope",
    "inplace",
    "legacy_opts",
    "mark_cycles",
    "num_groups",
    "scale_local_gradients",
    "use_locking",
)
_ABSENT = ("comm", "local_variables", "process_set", "process_sets", "session")


def init(comm: None = None, process_sets: None = None) -> None:
    """Join the job that has started this process, or be a job of one. Waits for all workers."""
    global _job
    check_others({"comm": comm, "process_sets": process_sets or None})
    if _job is not None:
        return
    _job = _native.join_job()
    path = option("timeline_filename") or os.environ.get("HOROVOD_TIMELINE")
    if path and path != "DYNAMIC":
        start_timeline(path)


def shutdown() -> None:
    """Leave the job, as the end of the process does."""
    global _job
    _job = None
    _native.leave_job("")


def option(name: str) -> Any:
    return json.loads(job().options())[name]


def is_initialized() -> bool:
    return _job is not None


def rank() -> int:
    return job().topology()[0]


def size() -> int:
    return job().topology()[1]


def local_rank() -> int:
    """The rank among the workers of this host."""
    return job().topology()[2]


def local_size() -> int:
    return job().topology()[3]


def cross_rank() -> int:
    """The rank among the workers that have this local rank."""
    return job().topology()[4]


def cross_size() -> int:
    return job().topology()[5]


def is_homogeneous() -> bool:
    """Whether every host has as many workers."""
    return job().topology()[6]


def bytes_sent() -> int:
    """What this worker has sent to the others so far, for learners and tables too."""
    return job().bytes_sent()


def start_timeline(file_path: Path, mark_cycles: bool = False) -> None:
    """Have rank 0 write a Chrome trace of its calls."""
    check_others({"mark_cycles": mark_cycles})
    if rank() == 0:
        job().start_timeline(to_path(file_path))


def stop_timeline() -> None:
    job().stop_timeline()


def mpi_enabled() -> bool:
    return bool(option("transport") == "mpi")


def gloo_enabled() -> bool:
    return not mpi_enabled()


def mpi_threads_supported() -> bool:
    """Whether the program may call MPI beside Headrace."""
    return mpi_enabled()


def mpi_built() -> bool:
    return _native.has_mpi_plugin()


def gloo_built() -> bool:
    return True


def cuda_built() -> bool:
    return _native.has_cuda_plugin()


def nccl_built() -> bool:
    """NCCL itself is loaded at the first call on a GPU."""
    return cuda_built()


def _is_absent() -> bool:
    return False


ddl_built = ccl_built = rocm_built = _is_absent

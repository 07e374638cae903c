"""Collective calls on tensors that run in the background. They record no gradients."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from .. import _device_torch, _native
from .._device import DeviceArray
from .._errors import DataError, OptionError, ResourceError
from .._horovod.basics import Op, check_others, size
from .._horovod.calls import Buffer, Handle, Handles, Kind, Result, choose_op, part_name

AnyHandle: TypeAlias = Handle | Handles


# The engine serves one GPU in each worker: the first that it meets.
_met: list[int] = []


@functools.cache
def _is_served(index: int) -> bool:
    if _met or not _native.has_cuda_plugin():
        return _met == [index]
    try:
        _native.open_gpu(index)
    except ResourceError as error:
        warnings.warn(f"Tensors on cuda:{index} go through the host. {error}", stacklevel=1)
        return False
    _met.append(index)
    return True


def _lend(tensors: Sequence[Tensor]) -> tuple[list[Tensor], int]:
    """Return them as the engine needs them, which for most shares their memory, and their stream.

    That is 0 if they are on the host, or have been copied there.
    """
    gpus = {_device_torch.gpu_of(_checked(tensor)) for tensor in tensors}
    if len(gpus) == 1 and (index := gpus.pop()) is not None and _is_served(index):
        return [each.detach().contiguous() for each in tensors], _device_torch.current_stream(index)
    return [each.detach().cpu().contiguous() for each in tensors], 0


def _checked(tensor: Tensor) -> Tensor:
    if not isinstance(tensor, Tensor) or tensor.layout != torch.strided or tensor.is_complex():
        raise DataError(
            "Collective calls take dense tensors of real numbers. Use sparse_allreduce_async, "
            "torch.view_as_real or, for other objects, broadcast_object and allgather_object."
        )
    return tensor


def _to_buffer(lent: Tensor, stream: int) -> Buffer:
    name = str(lent.dtype).removeprefix("torch.")
    if stream:
        return Buffer(_native.DeviceView(_device_torch.to_capsule(lent)), name)
    return Buffer((lent.view(torch.int16) if name == "bfloat16" else lent).numpy(), name)


def _scaled(tensor: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return tensor
    return tensor.mul_(factor) if tensor.is_floating_point() else tensor.copy_(tensor * factor)


def _copy_of(tensor: Tensor) -> Tensor:
    return _checked(tensor).detach().clone(memory_format=torch.contiguous_format)


def in_place(
    kind: Kind,
    tensors: Sequence[Tensor],
    name: object,
    prescale: float = 1,
    postscale: float = 1,
    pick: Callable[[list[Tensor]], Any] = list,
    **settings: Any,
) -> Handle:
    given = list(tensors)
    lent, stream = _lend(given)
    buffers = [_to_buffer(_scaled(each, prescale), stream) for each in lent]

    def finish(result: Result) -> Any:
        for tensor, own in zip(given, lent, strict=True):
            if _scaled(own, postscale).data_ptr() != tensor.data_ptr():
                tensor.detach().copy_(own)
        return pick(given)

    return Handle(kind, name, buffers, finish, stream=stream, **settings)


def trade(
    kind: Kind,
    tensor: Tensor,
    name: object,
    pick: Callable[[Tensor, Tensor], Any] = lambda rows, splits: rows,
    **settings: Any,
) -> Handle:
    """``pick`` gets the new tensor, and how many of its rows came from each rank."""

    def finish(result: Result) -> Any:
        if isinstance(result.array, DeviceArray):
            rows = _device_torch.to_tensor(result.array)
        else:
            rows = torch.from_numpy(result.array).view(tensor.dtype).to(tensor.device)
        return pick(rows, torch.from_numpy(result.splits).int())

    (lent,), stream = _lend([tensor])
    return Handle(kind, name, [_to_buffer(lent, stream)], finish, stream=stream, **settings)


def _first(tensors: list[Tensor]) -> Tensor:
    return tensors[0]


def allreduce_async_(
    tensor: Tensor,
    average: bool | None = None,
    name: str | None = None,
    op: Op | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    **others: Any,
) -> Handle:
    """Begin an ``allreduce`` in place. Leave the tensor alone until ``synchronize``."""
    check_others(others)
    chosen = choose_op(op, average)
    return in_place(
        Kind.ALLREDUCE, [tensor], name, prescale_factor, postscale_factor, _first, op=chosen
    )


def allreduce_async(tensor: Tensor, *args: Any, **keywords: Any) -> Handle:
    """As ``allreduce_async_``, on a copy."""
    return allreduce_async_(_copy_of(tensor), *args, **keywords)


def grouped_allreduce_async_(
    tensors: Sequence[Tensor],
    average: bool | None = None,
    name: str | None = None,
    op: Op | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    **others: Any,
) -> Handle:
    """As ``allreduce_async_``, on several tensors in one call."""
    check_others(others)
    chosen = choose_op(op, average)
    return in_place(Kind.ALLREDUCE, tensors, name, prescale_factor, postscale_factor, op=chosen)


def grouped_allreduce_async(tensors: Sequence[Tensor], *args: Any, **keywords: Any) -> Handle:
    """As ``grouped_allreduce_async_``, on copies."""
    return grouped_allreduce_async_([_copy_of(each) for each in tensors], *args, **keywords)


def sparse_allreduce_async(tensor: Tensor, name: str, op: Op, **others: Any) -> Handles:
    """Begin to sum or average a sparse tensor. Call the handle for the result."""
    check_others(others)
    if choose_op(op) not in (Op.Average, Op.Sum):
        raise OptionError(f"op is {op.name}, but sparse tensors take Average or Sum.")

    def finish(parts: list[Tensor]) -> Tensor:
        values = parts[1] if op is Op.Sum else parts[1] / size()
        return torch.sparse_coo_tensor(parts[0].T, values, tensor.shape, check_invariants=False)

    parts = {"indices": tensor._indices().T, "values": tensor._values()}
    return Handles(
        (trade(Kind.ALLGATHER, each, part_name(name, part)) for part, each in parts.items()), finish
    )


def allgather_async(tensor: Tensor, name: str | None = None, **others: Any) -> Handle:
    check_others(others)
    return trade(Kind.ALLGATHER, tensor, name)


def grouped_allgather_async(
    tensors: Sequence[Tensor], name: str | None = None, **others: Any
) -> Handles:
    return Handles(
        allgather_async(each, part_name(name, i), **others) for i, each in enumerate(tensors)
    )


def broadcast_async_(
    tensor: Tensor, root_rank: int, name: str | None = None, **others: Any
) -> Handle:
    check_others(others)
    return in_place(Kind.BROADCAST, [tensor], name, pick=_first, root=root_rank)


def broadcast_async(tensor: Tensor, *args: Any, **keywords: Any) -> Handle:
    return broadcast_async_(_copy_of(tensor), *args, **keywords)


def alltoall_async(
    tensor: Tensor, splits: Any = None, name: str | None = None, **others: Any
) -> Handle:
    check_others(others)
    if splits is None:
        return trade(Kind.ALLTOALL, tensor, name)
    return trade(Kind.ALLTOALL, tensor, name, lambda *both: both, splits=splits)


def reducescatter_async(
    tensor: Tensor,
    name: str | None = None,
    op: Op = Op.Average,
    process_set: None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> Handle:
    check_others({"process_set": process_set})
    scaled = tensor if prescale_factor == 1 else _scaled(_copy_of(tensor), prescale_factor)

    def pick(rows: Tensor, splits: Tensor) -> Tensor:
        return _scaled(rows, postscale_factor)

    return trade(Kind.REDUCESCATTER, scaled, name, pick, op=choose_op(op))


def grouped_reducescatter_async(
    tensors: Sequence[Tensor], name: str | None = None, *args: Any, **keywords: Any
) -> Handles:
    return Handles(
        reducescatter_async(each, part_name(name, i), *args, **keywords)
        for i, each in enumerate(tensors)
    )


def poll(handle: AnyHandle) -> bool:
    """Return whether ``synchronize`` would return at once."""
    return handle.is_done()


def synchronize(handle: AnyHandle) -> Any:
    """Wait for a call, and return its result."""
    return handle.wait()

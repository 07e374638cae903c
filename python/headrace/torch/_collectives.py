"""Collective calls that wait for their results. Those that give new tensors are differentiable."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .._errors import OptionError
from .._horovod.basics import Compression, Op, check_others, rank, size
from .._horovod.calls import (
    Handles,
    Kind,
    broadcast_object,
    check_differentiable,
    choose_op,
    part_name,
)
from . import _calls


class _Collective(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, forward: Any, backward: Any, *tensors: Tensor) -> tuple[Tensor, ...]:
        context.backward_call = backward
        return tuple(forward(*tensors))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *context.backward_call(*gradients)


def _with_gradient(
    forward: Callable[[Tensor], Tensor], backward: Callable[[Tensor], Tensor], tensor: Tensor
) -> Tensor:
    return _Collective.apply(lambda x: [forward(x)], lambda x: [backward(x)], tensor)[0]


def grouped_allreduce(
    tensors: Sequence[Tensor],
    average: bool | None = None,
    name: str | None = None,
    compression: Any = Compression.none,
    op: Op | None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
    **others: Any,
) -> list[Tensor]:
    """As ``allreduce``, on several tensors in one call."""
    check_others(others)
    chosen = choose_op(op, average)
    settings: dict[str, Any] = {
        "op": chosen,
        "prescale_factor": prescale_factor,
        "postscale_factor": postscale_factor,
    }

    def forward(*given: Tensor) -> Any:
        return _calls.grouped_allreduce_async(given, name=name, **settings).wait()

    def backward(*gradients: Tensor) -> Any:
        check_differentiable(chosen)
        return grouped_allreduce(gradients, name=part_name(name, "gradient"), **settings)

    packed = [compression.compress(tensor) for tensor in tensors]
    results = _Collective.apply(forward, backward, *(tensor for tensor, _ in packed))
    return [compression.decompress(x, how) for x, (_, how) in zip(results, packed, strict=True)]


def allreduce(tensor: Tensor, *args: Any, **keywords: Any) -> Tensor:
    """Return the ranks' tensors combined by ``op``, which is ``Average`` by default.

    It takes the arguments of ``grouped_allreduce``.
    """
    return grouped_allreduce([tensor], *args, **keywords)[0]


def allreduce_(tensor: Tensor, *args: Any, **keywords: Any) -> Tensor:
    return _calls.allreduce_async_(tensor, *args, **keywords).wait()


def grouped_allreduce_(tensors: Sequence[Tensor], *args: Any, **keywords: Any) -> list[Tensor]:
    return list(_calls.grouped_allreduce_async_(tensors, *args, **keywords).wait())


def allgather(tensor: Tensor, name: str | None = None, **others: Any) -> Tensor:
    """Return the ranks' tensors joined along the first axis, in which they may differ."""
    check_others(others)
    counts: list[int] = []

    def pick(rows: Tensor, splits: Tensor) -> Tensor:
        counts.extend(splits.tolist())
        return rows

    def backward(gradient: Tensor) -> Tensor:
        return allreduce(gradient, name=part_name(name, "gradient")).split(counts)[rank()]

    return _with_gradient(
        lambda x: _calls.trade(Kind.ALLGATHER, x, name, pick).wait(), backward, tensor
    )


def grouped_allgather(
    tensors: Sequence[Tensor], name: str | None = None, **others: Any
) -> list[Tensor]:
    return [allgather(each, part_name(name, i), **others) for i, each in enumerate(tensors)]


def broadcast(tensor: Tensor, root_rank: int, name: str | None = None, **others: Any) -> Tensor:
    """Return the root's tensor."""

    def backward(gradient: Tensor) -> Tensor:
        return allreduce(gradient, name=part_name(name, "gradient")) * (rank() == root_rank)

    return _with_gradient(
        lambda x: _calls.broadcast_async(x, root_rank, name, **others).wait(), backward, tensor
    )


def broadcast_(tensor: Tensor, *args: Any, **keywords: Any) -> Tensor:
    return _calls.broadcast_async_(tensor, *args, **keywords).wait()


def alltoall(tensor: Tensor, splits: Any = None, name: str | None = None, **others: Any) -> Any:
    """Send each rank its rows: equal shares, or ``splits``. With those, also return the others'."""
    check_others(others)
    received: list[Tensor] = []

    def forward(given: Tensor) -> Tensor:
        counts = () if splits is None else splits
        rows, came = _calls.trade(Kind.ALLTOALL, given, name, lambda *x: x, splits=counts).wait()
        received.append(came)
        return rows

    rows = _with_gradient(
        forward, lambda x: alltoall(x, received[0], part_name(name, "gradient"))[0], tensor
    )
    return rows if splits is None else (rows, received[0])


def reducescatter(
    tensor: Tensor,
    name: str | None = None,
    compression: Any = Compression.none,
    op: Op = Op.Average,
    process_set: None = None,
    prescale_factor: float = 1.0,
    postscale_factor: float = 1.0,
) -> Tensor:
    """Return this rank's rows of what ``allreduce`` would. The first ranks get any extra rows."""

    def forward(given: Tensor) -> Tensor:
        return _calls.reducescatter_async(
            given, name, op, process_set, prescale_factor, postscale_factor
        ).wait()

    def backward(gradient: Tensor) -> Tensor:
        check_differentiable(op)
        factor = prescale_factor * postscale_factor / (size() if op is Op.Average else 1)
        return allgather(gradient * factor, part_name(name, "gradient"))

    packed, how = compression.compress(tensor)
    return compression.decompress(_with_gradient(forward, backward, packed), how)


def grouped_reducescatter(
    tensors: Sequence[Tensor], name: str | None = None, *args: Any, **keywords: Any
) -> list[Tensor]:
    return [reducescatter(x, part_name(name, i), *args, **keywords) for i, x in enumerate(tensors)]


def broadcast_parameters(params: Mapping[str, Any] | Iterable[Any], root_rank: int) -> None:
    """Give every rank the root's values of a ``state_dict()`` or of ``named_parameters()``."""
    items = params.items() if isinstance(params, Mapping) else params
    named = [each if isinstance(each, tuple) else (None, each) for each in items]
    Handles(
        _calls.broadcast_async_(torch.view_as_real(x) if x.is_complex() else x, root_rank, name)
        for name, x in named
        if isinstance(x, Tensor)
    ).wait()


def broadcast_optimizer_state(
    optimizer: torch.optim.Optimizer, root_rank: int, model: object = None
) -> None:
    """Give every rank the root's settings and state, even if only the root has any state yet."""
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise OptionError(f"optimizer is a {type(optimizer).__name__}, but must be an Optimizer.")
    is_root = rank() == root_rank
    state = broadcast_object(optimizer.state_dict() if is_root else None, root_rank, "optimizer")
    if not is_root:
        optimizer.load_state_dict(state)

"""Sends gradients in groups, each as soon as the backward pass has finished it."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .._errors import OptionError
from .._horovod.calls import Handle, Handles, Kind
from .._horovod.gradients import GradientRule
from ._calls import in_place, sparse_allreduce_async

# Each costs a round of messages, and the last one cannot overlap anything.
_BUCKET_BYTES = 4 << 20


class Bucket:
    """Parameters whose gradients are combined in one call, where they lie."""

    def __init__(self, name: str, named: Mapping[Tensor, str], rule: GradientRule) -> None:
        self._name, self._named, self._rule = name, dict(named), rule
        self._passes = dict.fromkeys(named, 0)
        self._missing = len(named)
        self._handle: Handle | Handles | None = None
        self._packed: list[tuple[Tensor, Any]] = []
        self._versions: list[int] = []
        self._streams: set[Any] = set()  # Those of a GPU that have written its gradients.
        note = weakref.WeakMethod(self._note_gradient)

        def hook(parameter: Tensor) -> None:
            if (method := note()) is not None:
                method(parameter)

        hooks = [each.register_post_accumulate_grad_hook(hook) for each in named]
        weakref.finalize(self, lambda: [each.remove() for each in hooks])

    @property
    def has_gradients(self) -> bool:
        return any(self._passes.values())

    @property
    def is_due(self) -> bool:
        """Whether any parameter has had all of a step's passes."""
        return self._missing < len(self._named)

    def _note_gradient(self, parameter: Tensor) -> None:
        if self._passes[parameter] >= self._rule.passes:
            raise OptionError(
                f"{self._named[parameter]} has had more than {self._rule.passes} gradients since "
                f"the last step(), synchronize() or zero_grad() of {self._name.partition(':')[0]}. "
                "To accumulate them, raise backward_passes_per_step. If that optimizer is no "
                "longer used, delete it and its scheduler."
            )
        if parameter.is_cuda:
            self._streams.add(torch.cuda.current_stream(parameter.device))
        self._passes[parameter] += 1
        self._missing -= self._passes[parameter] == self._rule.passes
        if self._missing == 0:
            self.begin()

    def begin(self) -> None:
        if self._handle is None:
            while self._streams:
                stream = self._streams.pop()
                torch.cuda.current_stream(stream.device).wait_stream(stream)
            with torch.no_grad():
                self._handle = self._send()
            self._versions = self._versions_now()

    def _versions_now(self) -> list[int]:
        return [-1 if each.grad is None else each.grad._version for each in self._named]

    def finish(self, is_wanted: bool) -> None:
        assert self._handle is not None
        is_touched = self._versions_now() != self._versions
        try:
            with torch.no_grad():
                result = self._handle.wait()
                if is_wanted and is_touched:
                    raise OptionError(
                        f"The gradients of {self._name} were changed while they were being sent. "
                        "Call optimizer.synchronize() before you clip or scale them."
                    )
                if is_wanted:
                    self._receive(result)
        finally:
            self.forget()

    def forget(self) -> None:
        self._handle, self._packed = None, []
        self._passes = dict.fromkeys(self._named, 0)
        self._missing = len(self._named)

    def _send(self) -> Handle | Handles:
        rule = self._rule
        self._packed = [rule.compression.compress(_dense_gradient(each)) for each in self._named]
        tensors = [tensor for tensor, _ in self._packed]
        # A parameter that no rank has used keeps its None, so that the optimizer leaves it alone.
        used = torch.tensor([each.grad is not None for each in self._named], dtype=tensors[0].dtype)
        used = used.to(tensors[0].device, non_blocking=True)
        scales = 1 / rule.predivide, rule.predivide
        tensors.append(used * rule.predivide)
        return in_place(Kind.ALLREDUCE, tensors, self._name, *scales, op=rule.op)

    def _receive(self, result: Any) -> None:
        used = result[-1].tolist()
        for parameter, (tensor, how), is_used in zip(self._named, self._packed, used, strict=True):
            if not is_used:
                continue
            values = self._rule.compression.decompress(tensor, how)
            if parameter.is_complex():
                values = torch.view_as_complex(values)
            if parameter.grad is None or parameter.grad.is_sparse:
                parameter.grad = values
            elif values.data_ptr() != parameter.grad.data_ptr():
                parameter.grad.copy_(values)


def _dense_gradient(parameter: Tensor) -> Tensor:
    gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
    gradient = gradient.to_dense() if gradient.is_sparse else gradient
    return torch.view_as_real(gradient) if gradient.is_complex() else gradient


class SparseBucket(Bucket):
    """One parameter, whose gradient has a few of its rows."""

    def _send(self) -> Handles:
        (parameter,) = self._named
        gradient = parameter.grad
        if gradient is None:
            indices, values = torch.zeros((1, 0), dtype=torch.int64), parameter.detach()[:0]
            gradient = torch.sparse_coo_tensor(
                indices, values, parameter.shape, device=parameter.device, check_invariants=False
            )
        sparse = gradient if gradient.is_sparse else gradient.to_sparse(1)
        return sparse_allreduce_async(sparse, self._name, self._rule.op)

    def _receive(self, result: Any) -> None:
        (parameter,) = self._named
        if result._nnz() > 0:
            parameter.grad = result


def make_buckets(prefix: str, named: Mapping[Tensor, str], rule: GradientRule) -> list[Bucket]:
    """Every rank calls it, once it has gradients: only those show which ones are sparse."""
    parameters = list(reversed(list(named)))
    sparse = torch.tensor([_is_sparse(each) for each in parameters], dtype=torch.float32)
    in_place(Kind.ALLREDUCE, [sparse], f"{prefix}: parameters").wait()

    def bucket(kind: type[Bucket], group: Sequence[Tensor]) -> Bucket:
        span = named[group[0]] if len(group) == 1 else f"{named[group[-1]]} to {named[group[0]]}"
        return kind(f"{prefix}: {span}", {each: named[each] for each in group}, rule)

    buckets: list[Bucket] = []
    group: list[Tensor] = []
    filled = 0
    for parameter, is_sparse in zip(parameters, sparse.tolist(), strict=True):
        if is_sparse and not rule.sparse_as_dense:
            buckets.append(bucket(SparseBucket, [parameter]))
            continue
        group.append(parameter)
        filled += parameter.numel() * parameter.element_size()
        if filled >= _BUCKET_BYTES:
            buckets.append(bucket(Bucket, group))
            group, filled = [], 0
    return [*buckets, bucket(Bucket, group)] if group else buckets


def _is_sparse(parameter: Tensor) -> bool:
    return parameter.grad is not None and bool(parameter.grad.is_sparse)

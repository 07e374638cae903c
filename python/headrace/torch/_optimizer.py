"""An optimizer whose step uses the gradients of all ranks."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from .._errors import OptionError
from .._horovod.basics import Compression, Op, check_others, size
from .._horovod.calls import AFTER_JOIN, Kind
from .._horovod.gradients import GradientRule
from .._layer import check_is_common
from ._buckets import Bucket, make_buckets
from ._calls import in_place
from ._collectives import allreduce
from ._embedding import _trainers_of

_NUMBERS = itertools.count()


class _Exchange:
    """Combines the gradients of one optimizer."""

    def __init__(self, names: dict[Tensor, str], rule: GradientRule) -> None:
        self.rule = rule
        self.is_skipped = False
        self._name = f"optimizer {next(_NUMBERS)}"
        self._names = names
        self._buckets: list[Bucket] = []
        self._known: set[int] = set()
        self._is_combined = False
        AFTER_JOIN.add(self)

    def start_anew(self) -> None:
        """A rank that had joined may have missed the making of the buckets."""
        self._buckets, self._known = [], set()

    def combine(self, optimizer: torch.optim.Optimizer, is_wanted: bool = True) -> None:
        self._is_combined = True
        if size() == 1:
            return
        trainers = _trainers_of(optimizer)
        for trainer in trainers:
            check_is_common(trainer.table, trainer.anchor.requires_grad)
            trainer.divisor = self.rule.divisor
        anchors = [each.anchor for each in trainers if each.anchor.requires_grad]
        self._known |= {id(each.anchor) for each in trainers}
        self._add_buckets(optimizer)
        for bucket in self._buckets:
            bucket.begin()
        if anchors:
            self._share_overflow(anchors)
        for bucket in self._buckets:
            bucket.finish(is_wanted)

    def combine_unless_done(self, optimizer: torch.optim.Optimizer) -> None:
        has_news = any(bucket.has_gradients for bucket in self._buckets)
        if not self.is_skipped and (has_news or not self._is_combined):
            self.combine(optimizer)

    def prepare_step(self, optimizer: torch.optim.Optimizer) -> None:
        self.combine_unless_done(optimizer)
        self._is_combined = False

    def discard(self, optimizer: torch.optim.Optimizer) -> None:
        """What some ranks have begun to send, all must finish."""
        if any(bucket.is_due for bucket in self._buckets):
            self.combine(optimizer, is_wanted=False)
        for bucket in self._buckets:
            bucket.forget()
        self._is_combined = False

    def _add_buckets(self, optimizer: torch.optim.Optimizer) -> None:
        parameters = (each for group in optimizer.param_groups for each in group["params"])
        new = {
            each: self._names.get(each, f"parameter {index}")
            for index, each in enumerate(parameters)
            if each.requires_grad and id(each) not in self._known
        }
        if new:
            self._buckets += make_buckets(self._name, new, self.rule)
            self._known.update(map(id, new))

    def _share_overflow(self, anchors: list[Tensor]) -> None:
        """If a table's gradients are not finite on one rank, all must skip the step."""
        sums = torch.tensor([0.0 if each.grad is None else float(each.grad) for each in anchors])
        in_place(Kind.ALLREDUCE, [sums], f"{self._name}: tables").wait()
        for anchor, total in zip(anchors, sums.tolist(), strict=True):
            if not math.isfinite(total):
                anchor.grad = torch.full_like(anchor, math.nan)


class _Distributed(torch.optim.Optimizer):  # type: ignore[misc]
    _exchange: _Exchange

    def synchronize(self) -> None:
        """Wait until the gradients are combined. Call it before you clip or unscale them."""
        self._exchange.combine(self)

    @contextlib.contextmanager
    def skip_synchronize(self) -> Iterator[None]:
        """Within it, ``step`` takes the gradients as they are."""
        self._exchange.is_skipped = True
        try:
            yield
        finally:
            self._exchange.is_skipped = False

    @property
    def backward_passes_per_step(self) -> int:
        return self._exchange.rule.passes

    def set_backward_passes_per_step(self, passes: int) -> None:
        self._exchange.rule.set_passes(passes)

    def step(self, closure: Callable[[], Any] | None = None, **keywords: Any) -> Any:
        self._opt_called = True  # Schedulers look for it.
        if closure is None:
            self._exchange.prepare_step(self)
            return super().step(**keywords)

        def combined() -> Any:
            loss = closure()
            self._exchange.prepare_step(self)
            if not isinstance(self, torch.optim.LBFGS):
                return loss
            # Its search must take the same turns on every rank.
            return allreduce(torch.as_tensor(loss).detach(), op=self._exchange.rule.op)

        return super().step(combined, **keywords)

    # The base class's step runs the hooks, and a scheduler has nothing to add.
    step.hooked = step._wrapped_by_lr_sched = True  # type: ignore[attr-defined]

    @property
    def _step_supports_amp_scaling(self) -> bool:
        """A ``GradScaler`` asks just before it unscales, which nothing else would notice."""
        if sys._getframe(1).f_globals["__name__"].endswith(".grad_scaler"):
            self._exchange.combine_unless_done(self)
        return bool(self.__dict__.get("_step_supports_amp_scaling"))

    @_step_supports_amp_scaling.setter
    def _step_supports_amp_scaling(self, value: bool) -> None:
        self.__dict__["_step_supports_amp_scaling"] = value

    def zero_grad(self, *args: Any, **keywords: Any) -> None:
        self._exchange.discard(self)
        super().zero_grad(*args, **keywords)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is a plain optimizer."""
        return object.__new__, (type(self).__bases__[1],), self.__getstate__()


@functools.cache
def _distributed(plain: type) -> type:
    return type(plain.__name__, (_Distributed, plain), {})


def DistributedOptimizer(
    optimizer: torch.optim.Optimizer,
    named_parameters: Iterable[tuple[str, Tensor]] | None = None,
    compression: Any = Compression.none,
    backward_passes_per_step: int = 1,
    op: Op = Op.Average,
    gradient_predivide_factor: float = 1.0,
    num_groups: int = 0,
    groups: object = None,
    sparse_as_dense: bool = False,
    **others: Any,
) -> Any:
    """Make the optimizer combine the ranks' gradients before each step, and return it.

    They are sent while the backward pass goes on, so call ``synchronize()`` before you touch them.

    Args:
        optimizer: Any. It keeps its state and its schedulers.
        named_parameters: For errors and the timeline.
        compression: ``Compression.fp16`` halves what is sent.
        backward_passes_per_step: How many gradients add up before any is sent.
        op: ``Average`` or ``Sum``.
        gradient_predivide_factor: Divide by it before sending, and multiply afterwards.
        num_groups: Has no effect.
        groups: Has no effect.
        sparse_as_dense: Make sparse gradients dense.
        **others: Horovod's ``process_set`` is refused.
    """
    check_others({"num_groups": num_groups, "groups": groups, **others})
    if not isinstance(optimizer, torch.optim.Optimizer) or isinstance(optimizer, _Distributed):
        raise OptionError("optimizer must be a torch.optim.Optimizer that is not distributed yet.")
    pairs = list(named_parameters or ())
    if not all(isinstance(each, tuple) and len(each) == 2 for each in pairs):
        raise OptionError("named_parameters must be pairs, as model.named_parameters() gives.")
    names = {parameter: str(name) for name, parameter in pairs}
    if len(set(names.values())) < len(names):
        raise OptionError("named_parameters gives two parameters one name. Make the names differ.")
    rule = GradientRule(
        compression, op, gradient_predivide_factor, sparse_as_dense, backward_passes_per_step
    )
    # A scheduler's wrapper would call the plain class's step.
    optimizer.__dict__.pop("step", None)
    optimizer.__class__ = _distributed(type(optimizer))  # type: ignore[arg-type]
    optimizer._exchange = _Exchange(names, rule)
    return optimizer

"""Layers whose rows are in an EmbeddingTable."""

from __future__ import annotations

import math
import sys
import warnings
import weakref
from typing import Any

import numpy as np
import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from .._errors import OptionError
from .._layer import (
    Lookup,
    check_mark,
    checked_padding,
    mark_of,
    name_after,
    name_of,
    naming,
    table_for,
    take_step,
)
from .._table import EmbeddingTable
from .._table_arrays import Combiner, combiner_number
from ._device_lookup import DeviceLookup, place_of, take_device_step

# Too small to count in the norm of the gradients, and exact in every type of float.
_UNIT = 2.0**-14
_MOST_STEPS_MISSED = 100


class _Trainer:
    """Makes a table follow an ordinary optimizer, through one parameter that stands in for it.

    That is always 0, and each lookup gives it the gradient ``_UNIT``. So what has become of its
    gradient by the time of a step tells what is to become of the table's: it may have been zeroed,
    clipped or unscaled. If the table's is not finite, nor is this, so a ``GradScaler`` sees it.
    """

    def __init__(self, table: EmbeddingTable, anchor: Any) -> None:
        self.table = table
        learns = table.learning_rate is not None
        if anchor is None:
            anchor = torch.nn.Parameter(torch.zeros(1, device=place_of(table)), learns)
        self.anchor = anchor
        self.arriving: list[tuple[Any, Any]] = []
        self.waiting: list[tuple[Any, Any]] = []
        self.steps_missed = 0
        self.divisor: int | None = None
        if learns:
            receive = weakref.WeakMethod(self._receive)
            is_thawed = self.anchor.requires_grad
            self.anchor.requires_grad_().register_hook(lambda _: (method := receive()) and method())
            self.anchor.requires_grad_(is_thawed)

    def _receive(self) -> None:
        if not self._gradient():
            self.waiting, self.steps_missed = [], 0
        self.waiting += self.arriving
        self.arriving = []

    def _gradient(self) -> float:
        return 0.0 if self.anchor.grad is None else float(self.anchor.grad)

    def step(self) -> None:
        waiting, self.waiting, self.steps_missed = self.waiting, [], 0
        scale = self._gradient() / (len(waiting) * _UNIT) if waiting else 0
        if not math.isfinite(scale):
            warnings.warn(
                f"{name_of(self.table)} has gradients that are not finite, and skips this step.",
                stacklevel=1,
            )
        has_gradients = math.isfinite(scale) and scale != 0
        step = take_step if self.table._gpu is None else take_device_step
        with naming(self.table):
            step(self.table, waiting if has_gradients else [], scale, self.divisor)
        self.anchor.grad = None

    def __reduce__(self) -> tuple[Any, ...]:
        # With the anchor, which an optimizer in the same pickle holds too.
        return _trainer_for, (self.table, self.anchor)


_TRAINERS: weakref.WeakValueDictionary[int, _Trainer] = weakref.WeakValueDictionary()


def _trainer_for(table: EmbeddingTable, anchor: Any = None) -> _Trainer:
    return _TRAINERS.get(id(table)) or _TRAINERS.setdefault(id(table), _Trainer(table, anchor))


def _trainers_of(optimizer: torch.optim.Optimizer) -> list[_Trainer]:
    if not _TRAINERS:
        return []
    # In the optimizer's order, which is the same on every rank.
    by_anchor = {id(trainer.anchor): trainer for trainer in list(_TRAINERS.values())}
    owned = (id(each) for group in optimizer.param_groups for each in group["params"])
    return [by_anchor.pop(key) for key in owned if key in by_anchor]


def _steps_late(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> bool:
    # A closure has yet to compute the gradients, and a fused optimizer has yet to unscale them.
    has_closure = any(map(callable, [*args[1:], *kwargs.values()]))
    return has_closure or getattr(optimizer, "found_inf", None) is not None


def _before_step(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
    if not _steps_late(optimizer, args, kwargs):
        for trainer in _trainers_of(optimizer):
            trainer.step()


def _after_step(optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
    for trainer in _trainers_of(optimizer):
        if not getattr(optimizer, "found_inf", False):
            if _steps_late(optimizer, args, kwargs):
                trainer.step()
            trainer.anchor.data.zero_()
    for trainer in list(_TRAINERS.values()):
        trainer.steps_missed += bool(trainer.waiting)
        if trainer.steps_missed > _MOST_STEPS_MISSED:
            trainer.waiting, trainer.steps_missed = [], 0
            raise OptionError(
                f"{name_of(trainer.table)} gets gradients, but no optimizer steps it. Give the "
                "layer's parameters() to one, or freeze it with requires_grad_(False)."
            )


register_optimizer_step_pre_hook(_before_step)
register_optimizer_step_post_hook(_after_step)


class _Rows(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, anchor: torch.Tensor, trainer: _Trainer, lookup: Any) -> Any:
        context.use = trainer, lookup
        if isinstance(lookup, DeviceLookup):
            return lookup.rows().to(anchor.dtype)
        return torch.from_numpy(lookup.rows()).to(anchor.device, anchor.dtype)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> Any:
        trainer, lookup = context.use
        if isinstance(lookup, DeviceLookup):
            trainer.arriving.append((lookup, gradient.detach().float()))
            finite = torch.where(gradient.isfinite().all(), _UNIT, math.nan)
            return finite.reshape(1).to(trainer.anchor), None, None
        values = gradient.detach().to("cpu", torch.float32).numpy()
        trainer.arriving.append((lookup, values))
        unit = _UNIT if np.isfinite(values).all() else math.nan
        return torch.full_like(trainer.anchor, unit), None, None


class _Layer(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, table: EmbeddingTable, padding_key: int | str | None) -> None:
        super().__init__()
        self.padding_key = checked_padding(table, padding_key)
        name_after(table, _origin_of(self))
        self._trainer = _trainer_for(table)
        self.anchor = self._trainer.anchor

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.anchor = self._trainer.anchor.requires_grad_(self.anchor.requires_grad)

    @property
    def table(self) -> EmbeddingTable:
        return self._trainer.table

    def _look_up(self, keys: Any, *pooling: Any) -> torch.Tensor:
        if self.anchor is not self._trainer.anchor and self.anchor.requires_grad:
            raise OptionError(
                "The layer's parameter was replaced, so its table would not learn. Load weights "
                "without assign=True, and keep the layer out of wrappers that shard parameters."
            )
        # After an initializer has moved it, a penalty on the weights would add to its gradient.
        self.anchor.data.zero_()
        lookup: Lookup | DeviceLookup
        with naming(self.table):
            if self.table._gpu is None:
                keys, *on_host = map(_on_host, (keys, *pooling))
                lookup = Lookup(self.table, keys, self.padding_key, *on_host)
            else:
                lookup = DeviceLookup(self.table, keys, self.padding_key, *pooling)
            return _Rows.apply(self.anchor, self._trainer, lookup)

    def get_extra_state(self) -> torch.Tensor:
        return torch.tensor(mark_of(self.table))

    def set_extra_state(self, state: torch.Tensor) -> None:
        check_mark(self.table, state.tolist(), "Save the model with headrace.torch.Checkpoint.")

    def extra_repr(self) -> str:
        return f"dim={self.table.dim}"


class DynamicEmbedding(_Layer):
    """Like ``nn.Embedding``, for any ids and with no number of them fixed in advance.

    Give its ``parameters()`` to an ordinary optimizer. Each step of that one then also takes a step
    of the table's own.

    Args:
        dim: Values in each row.
        table: An ``EmbeddingTable`` to use in place of a new one. Layers may share it.
        padding_key: A key that gives zeros and never gets a row.
        **options: Those of a new table. Its ``optimizer`` is Adagrad by default, and with
            ``sharded=True`` the job's workers share it.
    """

    __module__ = "headrace.torch"

    def __init__(
        self,
        dim: int | None = None,
        *,
        table: EmbeddingTable | None = None,
        padding_key: int | str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(table_for(dim, table, options), padding_key)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, input: Any) -> torch.Tensor:
        """Return the rows of a tensor of integers, or of an array or a list of strings."""
        return self._look_up(input)


class DynamicEmbeddingBag(_Layer):
    """Like ``nn.EmbeddingBag``, and otherwise as ``DynamicEmbedding``.

    Args:
        dim: Values in each row.
        mode: How a bag's rows are combined.
        include_last_offset: Whether the offsets end with the number of keys, as the loader's do.
        table: An ``EmbeddingTable`` to use in place of a new one.
        padding_key: A key that does not count.
        **options: Those of a new table.
    """

    __module__ = "headrace.torch"

    def __init__(
        self,
        dim: int | None = None,
        *,
        mode: Combiner = "mean",
        include_last_offset: bool = False,
        table: EmbeddingTable | None = None,
        padding_key: int | str | None = None,
        **options: Any,
    ) -> None:
        combiner_number(mode, "mode")
        super().__init__(table_for(dim, table, options), padding_key)
        self.mode = mode
        self.include_last_offset = include_last_offset

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(
        self, input: Any, offsets: Any = None, per_sample_weights: Any = None
    ) -> torch.Tensor:
        """Return a row for each bag: for each offset or, without those, each row of ``input``."""
        if getattr(per_sample_weights, "requires_grad", False) and torch.is_grad_enabled():
            raise OptionError(
                "per_sample_weights get no gradient here. Detach them or, to learn them, weigh "
                "the rows of a DynamicEmbedding."
            )
        if offsets is not None and not self.include_last_offset:
            offsets = _with_end(offsets, len(input)) if len(offsets) else [0]
        return self._look_up(input, self.mode, offsets, per_sample_weights)


def _origin_of(layer: _Layer) -> str:
    """A module does not know its name in a model, so errors tell where it was made."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_globals is globals():
        frame = frame.f_back
    return f"the {type(layer).__name__} made at {frame.f_code.co_filename}:{frame.f_lineno}"


def _with_end(offsets: Any, end: int) -> Any:
    if isinstance(offsets, torch.Tensor) and offsets.ndim == 1:
        return torch.nn.functional.pad(offsets, (0, 1), value=end)
    return np.append(_on_host(offsets), end)


def _on_host(values: Any) -> Any:
    if not isinstance(values, torch.Tensor):
        return values
    values = values.detach().cpu()
    return (values.float() if values.dtype == torch.bfloat16 else values).numpy()

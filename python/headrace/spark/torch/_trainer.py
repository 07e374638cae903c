"""PyTorch's part of the workers' loop."""

from __future__ import annotations

import inspect
import random
from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from ... import torch as hvd
from ..._errors import DataError, OptionError, SnapshotError
from ..._horovod import basics, calls
from ..._table import EmbeddingTable
from ...torch._checkpoint import random_state, set_random_state, tables_in
from .. import _predicting
from .._training import Trainer
from ._gpu import move_to_assigned_gpu, on_host
from ._inputs import Inputs, as_list


def scale_rates(optimizer: torch.optim.Optimizer, times: int, by: int = 1) -> None:
    for group in optimizer.param_groups if times != by else ():
        if group.get("lr") is not None:
            group["lr"] = group["lr"] * times / by


def load_state(model: torch.nn.Module, optimizer: Any, state: Mapping[str, Any]) -> None:
    try:
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
    except (RuntimeError, ValueError) as error:
        raise SnapshotError(
            f"The run's checkpoint is of another model or optimizer. Use another run_id, or set "
            f"discard_checkpoint. {error}"
        ) from error


class TorchTrainer(Trainer):
    def __init__(self, params: SimpleNamespace, local_folder: str) -> None:
        super().__init__(params, local_folder)
        self._model, labels = params.model, len(params.label_cols)
        self._gpu = move_to_assigned_gpu(params.model, params.optimizer)
        self._inputs = Inputs(
            params.model, params.feature_cols, params.input_shapes, params.continuous_cols
        )
        self._loss_weights = params.loss_weights or [1 / labels] * labels
        losses = as_list(
            params.loss or [make(**vars(params)) for make in as_list(params.loss_constructors)]
        )
        self._losses = losses * labels if len(losses) == 1 else losses
        for loss in self._losses:
            if isinstance(loss, torch.nn.Module):
                loss.to(self._inputs.place)
        groups = map(as_list, params.metrics)
        self._metrics = [group * labels if len(group) == 1 else group for group in groups]
        # The weight of the rows so far, and the loss and the metrics times that.
        self._sums = np.zeros(2 + len(self._metrics) * labels)
        self._share = 1.0
        self._has_gradients = False

    @staticmethod
    def seed(seed: int) -> None:
        random.seed(seed)
        np.random.seed(seed)
        torch.manual_seed(seed)

    def foreign_steps(self, batches: float) -> int:
        return max(int(batches), 1)

    def build(self, batch: Any) -> None:
        model, params = self._model, self.params
        if any(map(torch.nn.parameter.is_lazy, model.parameters())):
            self._inputs.forward(self._split(batch)[0])
        hvd.broadcast_parameters(dict(model.named_parameters()), 0)
        scale_rates(params.optimizer, basics.size())
        self._optimizer = hvd.DistributedOptimizer(
            params.optimizer,
            model.named_parameters(),
            params.gradient_compression,
            params.backward_passes_per_step,
        )
        self._optimizer.register_step_post_hook(lambda *_: setattr(self, "_has_gradients", False))

    def tables(self) -> dict[str, EmbeddingTable]:
        return tables_in({"": self._model})

    def state(self) -> Any:
        states = {"model": self._model.state_dict(), "optimizer": self._optimizer.state_dict()}
        return (states if self._gpu is None else on_host(states)) | {"workers": basics.size()}

    def load(self, state: Any, goes_on: bool) -> None:
        rates = [group.get("lr") for group in self._optimizer.param_groups]
        load_state(self._model, self._optimizer, state)
        for group, rate in zip(self._optimizer.param_groups, rates, strict=True):
            if not goes_on and rate is not None:
                group["lr"] = rate

    def own_state(self) -> Any:
        return random_state(), np.random.get_state(), random.getstate(), self._sums

    def load_own(self, state: Any) -> None:
        set_random_state(bytes(state[0]))
        np.random.set_state(state[1])
        random.setstate(state[2])
        self._sums = state[3]

    def begin_epoch(self, epoch: int, is_resumed: bool) -> None:
        self._model.train()
        if not is_resumed:
            self._sums = np.zeros_like(self._sums)

    def train(self, batch: Any, step: int, share: float, rows: int) -> float:
        columns, labels, weights = self._split(batch)
        inputs, passes = self._inputs(columns), self.params.backward_passes_per_step
        self._share = share
        try:
            outputs, loss = (self.params.train_minibatch_fn or self._take_step)(
                *(self._model, self._optimizer, self._match, self._loss_to_learn_from),
                *(inputs, labels, weights, passes, step),
            )
        except RuntimeError as error:
            self._inputs.explain(error, inputs)
            raise
        whole = float(loss.detach()) / share if share else 0.0
        self._add(whole, *self._match(outputs, labels), share * rows)
        return float(self._sums[1] / self._sums[0]) if self._sums[0] else 0.0

    def _take_step(self, model: Any, optimizer: Any, match: Any, loss_of: Any, *rest: Any) -> Any:
        inputs, labels, weights, passes, step = rest
        if step % passes == 0:
            optimizer.zero_grad()
        outputs, labels = match(model(*inputs), labels)
        loss = loss_of(outputs, labels, weights)
        (loss / passes).backward()
        if (step + 1) % passes == 0:
            optimizer.step()
        return outputs, loss

    def can_commit(self, steps: int) -> bool:
        return not self._has_gradients

    def end_epoch(self, epoch: int, validation: Iterator[tuple[Any, float, int]] | None) -> Any:
        if self._has_gradients:
            self._optimizer.step()
        self._optimizer.zero_grad()
        # Such as batch normalization's, which each rank has learned from its own rows.
        hvd.broadcast_parameters(dict(self._model.named_buffers()), 0)
        entry = {"epoch": epoch, "train": self._take_means()}
        if validation is None:
            return entry
        self._model.eval()
        with torch.no_grad():
            for batch, share, rows in validation:
                columns, labels, weights = self._split(batch)
                outputs, labels = self._match(self._model(*self._inputs(columns)), labels)
                self._add(
                    float(self._loss(outputs, labels, weights)), outputs, labels, share * rows
                )
        return entry | {"validation": self._take_means()}

    def finish(self, batch: Any) -> list[dict[str, Any]]:
        columns, labels, _ = self._split(batch)
        outputs = self._inputs.forward(columns)
        if len(labels[0]) == 1:  # A model may squeeze that axis away.
            outputs = [each.reshape(1, -1) for each in outputs]
        return _predicting.describe(outputs)

    def _split(self, batch: Any) -> tuple[Mapping[str, Any], list[Any], Any]:
        """Return the columns, the labels and any weights."""
        names = self.params.label_cols
        is_pair = isinstance(batch, tuple | list) and len(batch) == 2
        columns, given = batch if is_pair else (batch, batch)
        if not isinstance(columns, Mapping):
            raise DataError(
                f"The data module gives a {type(batch).__name__}, but a batch is a dict of columns "
                "or a pair of such a dict and the label."
            )
        wanted = [self.params.sample_weight_col] if self.params.sample_weight_col else []
        missing = [name for name in wanted if name not in columns]
        if isinstance(given, Mapping):
            missing += [name for name in names if name not in given]
        if missing:
            raise DataError(f"A batch has {list(columns)}, but lacks the column {missing[0]!r}.")
        found = [given[name] for name in names] if isinstance(given, Mapping) else as_list(given)
        labels = [torch.as_tensor(each, device=self._inputs.place) for each in found]
        if len(labels) == 1 < len(names):
            labels = list(labels[0].reshape(len(labels[0]), len(names), -1).unbind(1))
        kind = self._inputs.place, self._inputs.float_type
        weights = [torch.as_tensor(columns[x]).to(*kind).flatten() for x in wanted]
        return columns, labels, weights[0] if weights else None

    def _match(self, outputs: Any, labels: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """Give each label the shape and the type of its output, unless it is a class's number."""
        outputs = as_list(outputs)
        if len(outputs) < len(labels):
            raise OptionError(f"label_cols has {len(labels)} columns, for {len(outputs)} outputs.")
        matched = []
        for index, (output, label) in enumerate(zip(outputs, labels, strict=False)):
            is_alike = output.numel() == label.numel()
            if is_alike or label.is_floating_point():
                label = label.to(
                    output.dtype if output.is_floating_point() else self._inputs.float_type
                )
            else:
                label = label.long()
            if self.params.label_shapes:
                label = label.reshape(self.params.label_shapes[index])
            elif is_alike:
                label = label.reshape(output.shape)
            elif label.ndim == 2 and label.shape[1] == 1:
                label = label[:, 0]
            matched.append(label)
        return outputs, matched

    def _loss(self, outputs: Sequence[Any], labels: Sequence[Any], weights: Any) -> Any:
        total = 0
        for output, label, loss, factor in zip(
            outputs, labels, self._losses, self._loss_weights, strict=False
        ):
            if weights is None:
                total = total + loss(output, label) * factor
            else:
                by_row = _unreduced(loss, output, label).reshape(len(weights), -1).mean(1)
                total = total + (by_row * weights).mean() * factor
        return total

    def _loss_to_learn_from(self, outputs: Any, labels: Any, weights: Any) -> Any:
        """With the share, the workers' mean gradient is that of all their rows."""
        self._has_gradients = True
        loss = self._loss(outputs, labels, weights)
        return loss if self._share == 1 else loss * self._share

    def _add(
        self, loss: float, outputs: Sequence[Any], labels: Sequence[Any], weight: float
    ) -> None:
        if not weight:
            return
        with torch.no_grad():
            values = [
                float(metric(output.detach(), label))
                for group in self._metrics
                for metric, output, label in zip(group, outputs, labels, strict=False)
            ]
        self._sums = self._sums + weight * np.array([1, loss, *values])

    def _take_means(self) -> dict[str, Any]:
        (sums,) = calls.allreduce([self._sums], "metrics", basics.Op.Sum, 1, 1)
        self._sums = np.zeros_like(sums)
        loss, *values = (sums[1:] / sums[0]).tolist()
        names = self.params.label_cols
        groups = [
            {
                f"group_{group}_{name}": values[group * len(names) + i]
                for i, name in enumerate(names)
            }
            for group in range(len(self._metrics))
        ]
        return {"loss": loss, "all_metrics": groups}


def _unreduced(loss: Any, output: Any, label: Any) -> Any:
    if isinstance(loss, torch.nn.Module) and hasattr(loss, "reduction"):
        loss.reduction = "none"
        return loss(output, label)
    try:
        return loss(output, label, reduction="none")
    except TypeError as error:
        if "reduction" in str(error) and "reduction" not in inspect.signature(loss).parameters:
            raise OptionError(
                "With sample_weight_col, the loss must take reduction='none' and give each row's."
            ) from error
        raise

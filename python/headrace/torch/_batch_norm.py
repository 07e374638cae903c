"""Batch normalization over the global batch."""

from __future__ import annotations

import torch
from torch import Tensor

from .._errors import DataError
from .._horovod.basics import Sum, size
from ._collectives import allreduce


class SyncBatchNorm(torch.nn.modules.batchnorm._BatchNorm):  # type: ignore[misc]
    """As ``BatchNorm1d``, ``2d`` and ``3d``. In training it uses the rows of all ranks."""

    __module__ = "headrace.torch"

    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() < 2:
            raise DataError(f"The input has {input.dim()} axes, but needs rows and channels.")

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or size() == 1:
            return super().forward(input)
        self._check_input_dim(input)
        axes, shape = [0, *range(2, input.dim())], [1, -1, *[1] * (input.dim() - 2)]
        values = input.to(torch.promote_types(input.dtype, torch.float32))
        own = values.new_tensor([values.numel() // values.shape[1]], dtype=torch.float64)
        sums = allreduce(torch.cat([values.sum(axes).double(), own]), op=Sum)
        count = float(sums[-1].detach())
        if count < 2:
            raise DataError("Training needs more than one value for each channel, over all ranks.")
        mean = (sums[:-1] / count).to(values.dtype)
        centered = values - mean.view(shape)
        variance = allreduce(centered.square().sum(axes), op=Sum) / count
        if self.track_running_stats:
            self._track(mean.detach(), variance.detach() * (count / (count - 1)))
        output = centered * (variance + self.eps).rsqrt().view(shape)
        if self.weight is not None:
            output = output * self.weight.view(shape)
        return (output if self.bias is None else output + self.bias.view(shape)).to(input.dtype)

    def _track(self, mean: Tensor, variance: Tensor) -> None:
        self.num_batches_tracked.add_(1)
        share = 1 / int(self.num_batches_tracked) if self.momentum is None else self.momentum
        self.running_mean.lerp_(mean.to(self.running_mean.dtype), share)
        self.running_var.lerp_(variance.to(self.running_var.dtype), share)

"""Small fits of TorchEstimator, and the same in plain PyTorch."""

import copy
import os

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from headrace.spark.torch import TorchEstimator, TorchModel
from tests.python.gpus import torch_on_gpu
from tests.python.support import write
from tests.spark.backends import InProcess


class OnItsGpu(torch.nn.Sequential):
    """Once a worker has unpickled it, tensors there pass for those of the task's GPU."""

    def __setstate__(self, state):
        super().__setstate__(state)
        if "HEADRACE_SPARK_TASK" in os.environ:
            from headrace.spark.torch._gpu import assigned_gpu

            if (gpu := assigned_gpu()) is not None:
                OnItsGpu.emulation = torch_on_gpu(gpu)
                OnItsGpu.emulation.__enter__()


def rows_of(count, seed=0):
    x = np.random.default_rng(seed).normal(size=(count, 3))
    return {"x": x.tolist(), "y": x @ [1, -2, 0.5] + 1}


def network(*middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 8), *middle, nn.Tanh(), nn.Linear(8, 1))


def estimator(store, model, rate=0.05, **params):
    given = {"feature_cols": ["x"], "label_cols": ["y"], "loss": nn.MSELoss(), "verbose": 0}
    given["optimizer"] = torch.optim.SGD(model.parameters(), rate, momentum=0.5)
    if "num_proc" not in params:
        given["backend"] = InProcess()
    return TorchEstimator(store=store, model=model, **given | params)


def put(store, rows, name="0", kind="train"):
    return write(rows, store / f"intermediate_{kind}_data/{name}.parquet")


def weights_of(model):
    model = model.getModel() if isinstance(model, TorchModel) else model
    return torch.cat([each.flatten().double() for each in model.state_dict().values()])


def by_hand(model, rows, sizes, rate, epochs=1):
    """Return the trained copy, and each epoch's loss."""
    model = copy.deepcopy(model)
    optimizer = torch.optim.SGD(model.parameters(), rate, momentum=0.5)
    x, y = (torch.tensor(rows[name], dtype=torch.float32).split(sizes) for name in "xy")
    losses = [0.0] * epochs
    for epoch in range(epochs):
        for inputs, labels in zip(x, y, strict=True):
            optimizer.zero_grad()
            (loss := functional.mse_loss(model(inputs)[:, 0], labels)).backward()
            optimizer.step()
            losses[epoch] += loss.item() * len(labels) / sum(sizes)
    return model, losses

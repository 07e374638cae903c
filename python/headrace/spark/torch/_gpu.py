"""The GPU that Spark has assigned to a worker."""

from __future__ import annotations

import copy
import os
from typing import Any

import torch

from ... import _device_torch
from ..._errors import ResourceError
from ..task import get_available_devices


def assigned_gpu() -> int | None:
    """None also if ``use_gpu`` has hidden it."""
    addresses = get_available_devices()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if not addresses or visible == "-1":
        return None
    # CUDA counts only those that it sees. Some clusters show each executor only its own.
    if visible is not None and addresses[0] in visible.split(","):
        return visible.split(",").index(addresses[0])
    if not addresses[0].isdecimal():
        raise ResourceError(
            f"Spark has assigned the GPU {addresses[0]!r}, which CUDA_VISIBLE_DEVICES does not "
            "list. Have the discovery script give numbers, or set use_gpu to False."
        )
    return int(addresses[0])


def move_to_assigned_gpu(model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> int | None:
    if (gpu := assigned_gpu()) is None:
        return None
    place = _device_torch.place_of(gpu)
    if place.type == "cuda":
        if gpu >= torch.cuda.device_count():
            raise ResourceError(
                f"Spark has assigned GPU {gpu}, but PyTorch finds {torch.cuda.device_count()}. "
                "Install its build for CUDA and a driver, or set use_gpu to False."
            )
        torch.cuda.set_device(place)
    model.to(place)
    # Loading moves the state to where each parameter is.
    optimizer.load_state_dict(optimizer.state_dict())
    return gpu


def on_host(state: Any) -> Any:
    """Return a copy that a driver without a GPU can load."""
    if isinstance(state, torch.Tensor):
        return state.cpu()
    if isinstance(state, dict):
        moved = copy.copy(state)  # A module's has its versions in an attribute.
        moved.update((key, on_host(value)) for key, value in state.items())
        return moved
    return [on_host(each) for each in state] if isinstance(state, list) else state

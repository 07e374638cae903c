"""What a worker can ask about the task that has started it."""

from __future__ import annotations

import json
import os

from .._worker import SPARK_TASK

__all__ = ["get_available_devices"]


def get_available_devices() -> list[str]:
    """Return the addresses of the GPUs that Spark has assigned to this worker."""
    return list(json.loads(os.environ.get(SPARK_TASK, "{}")).get("gpus", []))

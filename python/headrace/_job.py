"""This process's part in a job of several workers."""

from __future__ import annotations

import atexit
import os
import sys
import traceback
from collections.abc import Mapping

from . import _native


def place() -> tuple[int, int]:
    """Return the rank and the number of workers. The first call waits for all of them."""
    return (_native.current_job() or _native.join_job()).topology()[:2]


def allgather(own: bytes, purpose: str) -> list[bytes]:
    """Return each rank's bytes. ``purpose`` names the call in errors, as in "for a seed"."""
    return (_native.current_job() or _native.join_job()).allgather(own, purpose)


def can_ask_others() -> bool:
    """Whether all workers can be relied on to join, which those of other launchers may never do."""
    if _native.job_size() == 1:
        return False
    if _native.current_job() is not None:
        return True
    processes = sys.modules.get("multiprocessing")
    is_child = processes is not None and processes.parent_process() is not None
    return bool(os.environ.get("HEADRACE_LAUNCHER")) and not is_child


def by_rank(own: bytes) -> dict[str, bytes]:
    """Return extras for a checkpoint, with what each rank has of its own."""
    parts = allgather(own, "for a checkpoint")
    return {f"rank {rank} of {len(parts)}": part for rank, part in enumerate(parts)}


def own_part(extras: Mapping[str, bytes]) -> bytes | None:
    """Return this rank's of them, unless they are from another number of workers."""
    rank, workers = place()
    return extras.get(f"rank {rank} of {workers}")


def summarize(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error)).strip()


@atexit.register
def _leave() -> None:
    error = getattr(sys, "last_value", None)
    _native.leave_job("" if error is None else summarize(error))

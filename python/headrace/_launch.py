"""Runs a function on several workers. The parts that run in those are in ``_worker``."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from . import _native, _worker
from ._errors import OptionError
from ._keywords import LAUNCH, convert, drop_without_effect
from ._options import LaunchOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T")

_RENAMED = {
    "np": "num_proc",
    "network_interfaces": "network_interface",
    "reset_limit": "max_restarts",
}
_ELASTIC = ("min_num_proc", "max_num_proc", "min_np", "max_np", "host_discovery_script", "slots")


def run(
    fn: Callable[..., T],
    args: Iterable[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    num_proc: int | None = None,
    *,
    env: Mapping[str, str] | None = None,
    executable: str | None = None,
    **options: Unpack[LaunchOptions],
) -> list[T]:
    """Call ``fn(*args, **kwargs)`` in each worker of a new job, and return the results by rank.

    The function, its arguments and its results are pickled. With cloudpickle installed, it may be a
    lambda or come from a notebook.

    Args:
        fn: What each worker runs.
        args: Its arguments.
        kwargs: Its keywords.
        num_proc: The number of workers. By default, one for each slot of ``hosts``, or 1.
        env: Variables for the workers, on top of this process's.
        executable: The workers' Python. By default, this one.
        **options: The flags of ``headrace run``, such as ``hosts`` and ``max_restarts``.

    Raises:
        WorkerError: If a worker fails. It has that worker's traceback, and its error as the cause.
    """
    given = _translate({"num_proc": num_proc, **options})
    if not given.keys() & {"num_proc", "hosts", "hostfile"}:
        given["num_proc"] = 1
    variables = {str(name): str(value) for name, value in (env or {}).items()}
    task = _worker.pack(fn, tuple(args), dict(kwargs or {}))
    return _launch(task, convert(given, LAUNCH), variables, executable, as_one=False)


def starts_workers(resources: Mapping[str, object]) -> bool:
    """Whether a call has to start the workers that it asks for."""
    workers = resources.get("workers")
    return isinstance(workers, int) and workers > 1 and _native.job_size() == 1


def run_as_one(fn: Callable[..., T], args: tuple[Any, ...], workers: object) -> T:
    """Like a plain call: only rank 0 is heard, and Headrace's errors keep their types."""
    task = _worker.pack(fn, args, {}, is_own=True)
    with _worker.own_errors_unwrapped():
        results: list[T] = _launch(task, {"num_proc": workers}, {}, None, as_one=True)
    return results[0]


def _translate(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return our keywords for those that may be ``horovod.run``'s."""
    given = {_RENAMED.get(key, key): value for key, value in keywords.items() if value is not None}
    drop_without_effect(given, ["disable_cache"])
    for name in _ELASTIC:
        if name in given:
            raise OptionError(
                f"{name} is not supported, since the number of workers is fixed. Use max_restarts, "
                "and to change the number, run the job again with the same checkpoint."
            )
    for transport in ("gloo", "mpi"):
        if given.pop(f"use_{transport}", False):
            given["transport"] = transport
    if isinstance(given.get("hosts"), str):
        given["hosts"] = given["hosts"].split(",")
    if "verbose" in given:
        given["verbose"] = bool(given["verbose"])
    return given


def _launch(
    task: bytes,
    options: dict[str, object],
    variables: dict[str, str],
    executable: str | None,
    as_one: bool,
) -> list[Any]:
    if _worker.is_importing_main:
        raise OptionError(
            "A worker imports the main script to find its function, and that has started workers "
            "again. Put the call under `if __name__ == '__main__':`, or install cloudpickle."
        )
    # Otherwise this process's output would come after the workers'.
    for stream in (sys.stdout, sys.stderr):
        if stream is not None:
            stream.flush()
    command = [os.fspath(executable or sys.executable), "-c", _worker.PROGRAM]
    return _worker.Outcome(*_native.launch(options, command, variables, task, as_one)).values()

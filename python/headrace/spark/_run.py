"""Runs a function on Spark's executors, as the workers of one job."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from typing import IO, Any, TypeVar

from .. import _native, _worker
from .._errors import OptionError
from .._keywords import LAUNCH, Path, convert, drop_without_effect, to_count, to_names
from . import _files, _shipping
from ._cluster import Cluster, active_session
from ._launch import Launch
from .common.store import Store

T = TypeVar("T")

_JOB_OPTIONS = ("timeout", "stall_timeout", "timeline_filename", "checkpoint")


def run(
    fn: Callable[..., T],
    args: Iterable[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    num_proc: int | None = None,
    start_timeout: float | None = None,
    use_mpi: bool | None = None,
    use_gloo: bool | None = None,
    extra_mpi_args: str | None = None,
    env: Mapping[str, str] | None = None,
    stdout: IO[str] | None = None,
    stderr: IO[str] | None = None,
    verbose: int = 1,
    nics: str | Iterable[str] | None = None,
    prefix_output_with_timestamp: bool = False,
    executable: str | None = None,
    *,
    store: Store | Path | None = None,
    barrier: bool | None = None,
    max_restarts: int = 0,
    **options: Any,
) -> list[T]:
    """Call ``fn(*args, **kwargs)`` in each worker of a job on Spark. Return the results by rank.

    Args:
        fn: What each worker runs. It, its arguments and its results are pickled.
        args: Its arguments.
        kwargs: Its keywords.
        num_proc: The number of workers, each in a task. By default, Spark's parallelism.
        start_timeout: The seconds to wait for slots, and for workers to join. By default 600.
        use_mpi: Has no effect: the data travels over Gloo.
        use_gloo: Has no effect.
        extra_mpi_args: Has no effect.
        env: Variables for the workers, on top of their executors'.
        stdout: Gets the workers' output. By default, this process's.
        stderr: Likewise for their errors and progress.
        verbose: From 2 on, say how the job is started.
        nics: The network interface for the workers. By default, that which leads to the driver.
        prefix_output_with_timestamp: Put the time before each line.
        executable: The workers' Python. By default, that of the executors.
        store: Where the tasks meet and leave their output, in place of a port of the driver.
        barrier: Whether to use barrier mode. By default, unless allocation is dynamic.
        max_restarts: How often to start all workers again after one is lost.
        **options: ``timeout``, ``stall_timeout``, ``timeline_filename`` and ``checkpoint``, as for
            ``headrace run``.

    Raises:
        ResourceError: If Spark has too few slots.
        WorkerError: If a worker fails. It has that worker's traceback, and its error as the cause.
    """
    mpi = {"use_mpi": use_mpi or None, "extra_mpi_args": extra_mpi_args or None}
    drop_without_effect(mpi, list(mpi))
    task = _worker.pack_with(_shipping.dumps, fn, tuple(args), dict(kwargs or {}))
    launch = plan_launch(
        Cluster(active_session()),
        task,
        num_proc,
        start_timeout=start_timeout,
        env=env,
        stdout=stdout,
        stderr=stderr,
        verbose=verbose,
        nics=nics,
        prefix_output_with_timestamp=prefix_output_with_timestamp,
        executable=executable,
        store=store,
        barrier=barrier,
        max_restarts=max_restarts,
        **options,
    )
    return launch.run()


def plan_launch(cluster: Cluster, task: bytes, num_proc: int | None, **given: Any) -> Launch:
    """``given`` are the other keywords of ``run``."""
    given = {name: value for name, value in given.items() if value is not None}
    given.pop("use_gloo", None)
    drop_without_effect(given, ["use_mpi", "extra_mpi_args"])
    workers = cluster.default_workers() if num_proc is None else to_count("num_proc", num_proc)
    interfaces = to_names("nics", given.pop("nics", ()))
    if len(interfaces) > 1:
        raise OptionError(f"nics is {interfaces}, but must name one interface.")
    timeout = given.pop("start_timeout", None) or _timeout_from_environment()
    names = (*_JOB_OPTIONS, "prefix_output_with_timestamp")
    options = {name: given.pop(name) for name in names if name in given}
    options |= {"num_proc": workers, "start_timeout": timeout, "transport": "gloo"}
    if interfaces:
        options["network_interface"] = interfaces[0]
    store = given.pop("store", None)
    launch = Launch(
        cluster,
        workers,
        task,
        convert(options, LAUNCH),
        timeout,
        bool(given.pop("barrier", not cluster.is_dynamic)),
        {str(name): str(value) for name, value in given.pop("env", {}).items()},
        os.fspath(given.pop("executable", "")) or None,
        (given.pop("stdout", None), given.pop("stderr", None)),
        None if store is None else _files.join(Store._of(store).prefix_path, "jobs"),
        to_count("max_restarts", given.pop("max_restarts", 0)),
    )
    if given.pop("verbose", 0) > 1:
        kind = "barrier" if launch.is_barrier else "ordinary"
        launch.say(f"Starting {workers} workers in {kind} tasks.")
    if given:
        raise OptionError(f"{min(given)} is no argument of headrace.spark.run.")
    _native.check_launch(launch.options)
    cluster.check_slots(workers)
    return launch


def _timeout_from_environment() -> float:
    text = os.environ.get("HOROVOD_SPARK_START_TIMEOUT") or "600"
    try:
        return float(text)
    except ValueError:
        raise OptionError(
            f"HOROVOD_SPARK_START_TIMEOUT is {text!r}, but must be seconds."
        ) from None

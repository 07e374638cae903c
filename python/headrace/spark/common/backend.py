"""What runs an estimator's workers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .._cluster import Cluster, active_session
from .._run import run

__all__ = ["Backend", "SparkBackend"]


class Backend:
    """Base for other ways to run them than on the DataFrame's own cluster."""

    def run(
        self,
        fn: Callable[..., Any],
        args: Iterable[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        env: Mapping[str, str] | None = None,
    ) -> list[Any]:
        """Call ``fn`` in each worker of one job, and return the results by rank."""
        raise NotImplementedError

    def num_processes(self) -> int:
        raise NotImplementedError


class SparkBackend(Backend):
    """Runs them with ``headrace.spark.run``, and takes its keywords."""

    def __init__(
        self, num_proc: int | None = None, env: Mapping[str, str] | None = None, **kwargs: Any
    ) -> None:
        self._num_proc, self._env, self._keywords = num_proc, dict(env or {}), kwargs

    def run(
        self,
        fn: Callable[..., Any],
        args: Iterable[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        env: Mapping[str, str] | None = None,
    ) -> list[Any]:
        variables = self._env | dict(env or {})
        return run(fn, args, kwargs, self._num_proc, env=variables, **self._keywords)

    def num_processes(self) -> int:
        return self._num_proc or Cluster(active_session()).default_workers()

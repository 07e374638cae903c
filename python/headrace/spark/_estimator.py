"""What every estimator does: stage the rows, run the workers until they finish, and clean up."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from pyspark.ml import Estimator

from .. import _worker
from .._errors import OptionError
from .._keywords import TRAIN_RESOURCES, convert, to_count
from ._cluster import Cluster, active_session
from ._launch import Launch
from ._record import Run
from ._run import plan_launch
from ._stage import Declared, Stage
from ._staging import Request, Staged
from .common.backend import Backend, SparkBackend
from .common.store import Store

FindRows = Callable[[Run, Mapping[str, Any], int], Staged]


class Fit:
    """One call of ``fit``, as its estimator's kind needs it."""

    kind: str
    # Those that a checkpoint belongs to, beside the rows.
    options: Mapping[str, Any] = {}
    variables: Mapping[str, str] = {}
    # Whether the checkpoint fits only the number of workers that made it.
    depends_on_workers = False

    def request(self, frame: Any) -> Request:
        raise NotImplementedError

    def work(self, run: Run, rows: Staged, resources: dict[str, Any]) -> Callable[[], Any]:
        """Return what each worker calls. Plain pickling must take it."""
        raise NotImplementedError

    def finish(self, run: Run, rows: Staged, result: Any) -> Any:
        """Return the model. ``result`` is rank 0's."""
        raise NotImplementedError


class SparkEstimator(Stage, Estimator):  # type: ignore[misc]
    _DECLARED: ClassVar[Mapping[str, Declared]] = {
        "store": Declared("A Store, or its path. Required."),
        "num_proc": Declared("The number of workers. By default, Spark's default parallelism."),
        "backend": Declared("A Backend, in place of num_proc."),
        "run_id": Declared("Names the run. The same id goes on from an unfinished one."),
        "discard_checkpoint": Declared("Start anew, dropping what the run's folder holds.", False),
        "checkpoint_interval": Declared("Seconds between checkpoints. By default 30, or more."),
        "max_restarts": Declared("How often to relaunch with no new checkpoint in between.", 3),
        "threads": Declared("Threads of each worker's engine. By default, spark.task.cpus."),
        "memory": Declared("The memory budget of each worker's engine, such as 2GiB."),
        "scratch": Declared("A folder on each executor for what does not fit in memory."),
        "verbose": Declared("0 prints only warnings and errors.", 1),
    }

    def fit(self, df: Any = None, params: Any = None, *, dataset: Any = None) -> Any:
        """Return a model of the DataFrame, or one for each of a list of ``params``."""
        return super().fit(dataset if df is None else df, params)

    def fit_on_parquet(self, params: Any = None, dataset_idx: object = None) -> Any:
        """Like ``fit``, for the rows at the store's ``get_train_data_path(dataset_idx)``.

        Those at ``get_val_data_path(dataset_idx)``, if any, are for validation. All of them stay.
        """
        estimator: SparkEstimator = self.copy(params) if params else self
        validates = bool(estimator._value("validation"))

        def use_parquet(run: Run, options: Mapping[str, Any], workers: int) -> Staged:
            return run.use_parquet(dataset_idx, validates, options, workers)

        model, run_id = estimator._run_fit(estimator._plan(), None, use_parquet)
        return model.setParams(run_id=run_id)

    def _fit(self, frame: Any) -> Any:
        if not hasattr(frame, "mapInArrow"):
            raise OptionError(f"fit takes a Spark DataFrame, but this is {type(frame).__name__}.")
        model, run_id = self._run_fit(self._plan(), frame, None)
        return model.setParams(run_id=run_id)

    def _plan(self) -> Fit:
        raise NotImplementedError

    def _run_fit(self, fit: Fit, frame: Any, find_rows: FindRows | None) -> tuple[Any, str]:
        """Return the result and the run's id. Without a frame, ``find_rows`` gives the rows."""
        store = Store._of(self._value("store"))
        request = None if frame is None else fit.request(frame)
        backend = self._backend()
        is_own = type(backend) is SparkBackend
        cluster = (
            Cluster(active_session() if frame is None else frame.sparkSession) if is_own else None
        )
        resources = self._resources(cluster)
        with Run(store, self._value("run_id"), fit.kind, resources["quiet"]) as run:
            if self._value("discard_checkpoint"):
                run.discard_checkpoint()
            launch = self._launch(backend, cluster, fit, run) if cluster else None
            workers = launch.workers if launch else backend.num_processes()
            options = {**fit.options, **({"num_proc": workers} if fit.depends_on_workers else {})}
            if request is None:
                assert find_rows is not None
                rows = find_rows(run, options, workers)
            else:
                rows = run.stage(frame, request, options, workers)
            work = fit.work(run, rows, resources)
            with _worker.own_errors_unwrapped():
                if launch is None:
                    results = backend.run(work, args=(), kwargs={}, env=dict(fit.variables))
                else:
                    launch.task = _worker.pack_with(pickle.dumps, work, (), {})
                    results = launch.run()
            return fit.finish(run, rows, results[0]), run.id

    def _backend(self) -> Any:
        backend, workers = self._value("backend"), self._value("num_proc")
        if backend is None:
            return SparkBackend(workers)
        if workers is not None:
            raise OptionError("backend and num_proc are both set. Give the number to the backend.")
        if not isinstance(backend, Backend):
            raise OptionError(f"backend is {backend!r}, but must be a Backend.")
        return backend

    def _resources(self, cluster: Cluster | None) -> dict[str, Any]:
        names = ("threads", "memory", "scratch", "checkpoint_interval")
        given = convert({name: self._value(name) for name in names}, TRAIN_RESOURCES)
        if cluster is not None:
            given["threads"] = given["threads"] or cluster.task_cpus
            given["memory"] = given["memory"] or cluster.worker_memory()
        return given | {"quiet": not self._value("verbose")}

    def _launch(self, backend: SparkBackend, cluster: Cluster, fit: Fit, run: Run) -> Launch:
        """Refuses too few slots before any row is staged."""
        workers = backend._num_proc
        if workers is None and fit.depends_on_workers:
            workers = run.earlier_workers
        restarts = to_count("max_restarts", self._value("max_restarts"))
        keywords = {"max_restarts": restarts, **backend._keywords}
        launch = plan_launch(
            cluster, b"", workers, env={**fit.variables, **backend._env}, **keywords
        )
        launch.folder, launch.progress = run.jobs, run.commits
        return launch

"""The workers' loop for PyTorch and Keras: steps, validation and commits that resume exactly."""

from __future__ import annotations

import dataclasses
import itertools
import json
import math
import os
import pickle
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from .. import _job
from .._errors import SnapshotError
from .._horovod import basics, calls
from .._table import EmbeddingTable
from .._table_checkpoint import TableCheckpoint
from . import _files
from ._record import wait_until_free
from ._source import Source
from ._staging import Staged
from .common.datamodule import LoaderModule

STATE, PROGRESS = "pickle", "progress"

_SECONDS_BETWEEN_LINES = 10
_DEFAULT_INTERVAL = 30
# By default a large model is saved less often, so that saving takes at most 2% of the time.
_WORK_PER_SAVING = 50


class Trainer:
    """A framework's part of the loop. Every rank makes every call."""

    stops_early = False

    def __init__(self, params: SimpleNamespace, local_folder: str) -> None:
        self.params, self.local_folder = params, local_folder

    @staticmethod
    def seed(seed: int) -> None:
        """It is called before the model is unpickled."""
        raise NotImplementedError

    def module_keywords(self) -> dict[str, Any]:
        return {}

    def foreign_steps(self, batches: float) -> int:
        """Round an epoch's steps for a user's own module."""
        return math.ceil(batches)

    def build(self, batch: Any) -> None:
        """Make all variables exist, and be those of rank 0."""
        raise NotImplementedError

    def tables(self) -> dict[str, EmbeddingTable]:
        raise NotImplementedError

    def state(self) -> Any:
        """Return what all ranks have alike."""
        raise NotImplementedError

    def load(self, state: Any, goes_on: bool) -> None:
        """Unless the same fit ``goes_on``, only the weights and the optimizer count."""
        raise NotImplementedError

    def own_state(self) -> Any:
        """Return this rank's random state, and its sums for the epoch's metrics."""
        raise NotImplementedError

    def load_own(self, state: Any) -> None:
        raise NotImplementedError

    def begin(self, steps: int, is_resumed: bool) -> None:
        pass

    def begin_epoch(self, epoch: int, is_resumed: bool) -> None:
        raise NotImplementedError

    def train(self, batch: Any, step: int, share: float, rows: int) -> float:
        """Take a step, and return a loss to show. See ``Batches`` for ``share`` and ``rows``."""
        raise NotImplementedError

    def can_commit(self, steps: int) -> bool:
        return True

    def end_epoch(self, epoch: int, validation: Iterator[tuple[Any, float, int]] | None) -> Any:
        """Return the epoch's entry for the history."""
        raise NotImplementedError

    def finish(self, batch: Any) -> list[dict[str, Any]]:
        """Leave the model as it is to be returned, and describe its outputs for the batch."""
        raise NotImplementedError


@dataclass
class Job:
    trainer: type[Trainer]
    # The estimator's parameters, with the model.
    pickled: bytes
    seed: int
    rows: Staged
    resources: dict[str, Any]
    checkpoint: str
    token: str
    logs: str | None


def train(pickled_job: bytes) -> Any:
    basics.init()
    job: Job = pickle.loads(pickled_job)
    job.trainer.seed((job.seed + basics.rank()) % 2**32)
    params = SimpleNamespace(**pickle.loads(job.pickled))
    job.pickled = b""
    if params.mp_start_method:
        import multiprocessing

        multiprocessing.set_start_method(params.mp_start_method, force=True)
    with tempfile.TemporaryDirectory(
        prefix="headrace-", dir=os.getenv("HEADRACE_SCRATCH")
    ) as folder:
        return _Loop(job, params, job.trainer(params, folder)).run()


@dataclass
class _Progress:
    token: str
    epoch: int = 0
    step: int = 0
    has_stopped: bool = False
    history: list[Any] = dataclasses.field(default_factory=list)


class _Loop:
    def __init__(self, job: Job, params: SimpleNamespace, trainer: Trainer) -> None:
        self._job, self._params, self._trainer = job, params, trainer
        self._is_first = basics.rank() == 0
        self._progress = _Progress(job.token)
        self._steps = params.train_steps_per_epoch or self._count_steps(True)
        self._validation_steps = params.validation_steps_per_epoch or self._count_steps(False)
        self._saving_seconds = 0.0
        self._has_diverged = False
        self._last_commit = self._last_line = time.monotonic()

    def _count_steps(self, is_training: bool) -> int:
        params, rows = (
            self._params,
            self._job.rows.train if is_training else self._job.rows.validation,
        )
        size: int = params.batch_size if is_training else params.val_batch_size
        batches = (rows.count if rows else 0) / (size * basics.size())
        if not is_training or issubclass(params.data_module, LoaderModule):
            return math.ceil(batches)
        return self._trainer.foreign_steps(batches)

    def run(self) -> Any:
        trainer, progress = self._trainer, self._progress
        with self._make_module() as module:
            self._source = Source(module.train_data(), "train_data")
            has_held_out = self._job.rows.validation is not None
            held_out = Source(module.val_data(), "val_data") if has_held_out else None
            sample = self._source.peek()
            trainer.build(sample)
            self._store = TableCheckpoint(self._job.checkpoint, trainer.tables())
            progress = self._progress = self._resume() or progress
            while progress.epoch < self._params.epochs and not progress.has_stopped:
                self._run_epoch(held_out)
            outputs = trainer.finish(sample)
            self._commit()
        self._store.close()
        return {"history": progress.history, "outputs": outputs} if self._is_first else None

    def _make_module(self) -> Any:
        params, rows = self._params, self._job.rows
        weights = [params.sample_weight_col] if params.sample_weight_col else []
        keywords = {
            "train_dir": rows.train.folder,
            "val_dir": rows.validation and rows.validation.folder,
            "num_train_epochs": params.epochs,
            "has_val": rows.validation is not None,
            "train_batch_size": params.batch_size,
            "val_batch_size": params.val_batch_size,
            "shuffle": params.shuffle,
            "transform_fn": params.transformation_fn,
            "inmemory_cache_all": params.inmemory_cache_all,
            "cur_shard": basics.rank(),
            "shard_count": basics.size(),
            "schema_fields": [*params.feature_cols, *params.label_cols, *weights],
            "storage_options": None,
            "steps_per_epoch_train": self._steps,
            "steps_per_epoch_val": self._validation_steps if rows.validation else None,
            "verbose": params.verbose if self._is_first else 0,
            "label_cols": params.label_cols,
            "categorical_cols": params.categorical_cols,
            "continuous_cols": params.continuous_cols,
            "random_seed": self._job.seed,
            "reader_pool_type": params.reader_pool_type,
            "train_reader_worker_count": params.train_reader_num_workers,
            "val_reader_worker_count": params.val_reader_num_workers,
            **self._trainer.module_keywords(),
        }
        if issubclass(params.data_module, LoaderModule):
            keywords |= {
                "sample_weight_col": params.sample_weight_col,
                "loader_options": params.loader_options | self._loader_resources(),
                "datasets": (rows.train.open(), rows.validation and rows.validation.open()),
            }
        return params.data_module(**keywords)

    def _loader_resources(self) -> dict[str, Any]:
        return {name: self._job.resources[name] for name in ("threads", "memory", "scratch")}

    def _resume(self) -> _Progress | None:
        if self._is_first:
            wait_until_free(self._job.checkpoint)
        calls.barrier()
        found = self._store.restore() if self._is_first or self._trainer.tables() else None
        extras: Mapping[str, bytes] | None = calls.broadcast_object(found, 0, "commit")
        progress = _Progress(**json.loads(extras[PROGRESS])) if extras else _Progress("")
        goes_on = progress.token == self._job.token
        self._trainer.begin(self._steps, goes_on)
        if extras is None:
            return None
        self._trainer.load(pickle.loads(extras[STATE]), goes_on)
        if not goes_on:
            self._warn(
                "The run_id is that of a finished run, so this fit starts from its weights and "
                "optimizer. To start anew, set discard_checkpoint."
            )
            return None
        if progress.epoch + (progress.step > 0) > self._params.epochs:
            raise SnapshotError(
                f"The run is past epoch {self._params.epochs} already. Raise epochs, use another "
                "run_id, or set discard_checkpoint."
            )
        own, position = pickle.loads(_job.own_part(extras) or b"")
        self._source.go_to(progress.epoch * self._steps + progress.step, position)
        self._trainer.load_own(own)
        self._say(f"Resuming at step {progress.step + 1:,} of epoch {progress.epoch + 1}.")
        return progress

    def _run_epoch(self, held_out: Source | None) -> None:
        trainer, progress = self._trainer, self._progress
        title = f"Epoch {progress.epoch + 1} of {self._params.epochs}"
        trainer.begin_epoch(progress.epoch, progress.step > 0)
        while progress.step < self._steps and not progress.has_stopped:
            batch, share, rows = self._source.take()
            loss = trainer.train(batch, progress.step, share, rows)
            progress.step += 1
            if not math.isfinite(loss) and not self._has_diverged:
                self._has_diverged = True
                self._warn(
                    f"The loss is {loss} at step {progress.step:,} of epoch {progress.epoch + 1}. "
                    "A null among floats comes as NaN: fill it, as with loader_options="
                    "{'fill_value': 0}. Otherwise, lower the learning rate."
                )
            is_due = self._agree()
            is_within = progress.step < self._steps and not progress.has_stopped
            if is_due and is_within and trainer.can_commit(progress.step):
                self._commit()
            if time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
                self._say(f"{title}: step {progress.step:,} of {self._steps:,}, loss {loss:.5g}")
        batches = held_out.next_pass(progress.epoch, self._validation_steps) if held_out else None
        progress.history.append(trainer.end_epoch(progress.epoch, batches))
        progress.epoch, progress.step = progress.epoch + 1, 0
        self._agree()
        self._say(f"{title}: {_describe(progress.history[-1])}")
        self._commit()

    def _agree(self) -> bool:
        """Stop if any rank wants to, and return whether a commit is due."""
        interval = self._job.resources["checkpoint_interval"]
        if interval is None:
            interval = max(_DEFAULT_INTERVAL, _WORK_PER_SAVING * self._saving_seconds)
        is_due = time.monotonic() - self._last_commit >= interval
        wishes = _job.allgather(bytes([is_due, self._trainer.stops_early]), "after a step")
        self._progress.has_stopped |= any(each[1] for each in wishes)
        return bool(wishes[0][0])

    def _commit(self) -> None:
        began = time.monotonic()
        own = _job.by_rank(pickle.dumps((self._trainer.own_state(), self._source.state())))
        if self._is_first or self._store._is_sharded:
            progress = json.dumps(dataclasses.asdict(self._progress)).encode()
            state = pickle.dumps(self._trainer.state()) if self._is_first else b""
            self._store.save({PROGRESS: progress, STATE: state, **own})
        if self._is_first and self._job.logs and self._progress.step == 0:
            history = json.dumps(self._progress.history).encode()
            _files.write(_files.join(self._job.logs, "history.json"), history)
            if os.path.isdir(logs := os.path.join(self._trainer.local_folder, "logs")):
                _files.upload(logs, self._job.logs)
        self._last_commit = time.monotonic()
        self._saving_seconds = self._last_commit - began

    def _say(self, line: str) -> None:
        self._last_line = time.monotonic()
        if self._is_first and self._params.verbose:
            print(line, file=sys.stderr, flush=True)

    def _warn(self, line: str) -> None:
        if self._is_first:
            print(f"Warning: {line}", file=sys.stderr, flush=True)


def _describe(entry: Any, prefix: str = "") -> str:
    """Return the numbers in a history's entry, however they are nested."""
    if isinstance(entry, float):
        return f"{prefix} {entry:.5g}"
    if isinstance(entry, Mapping):
        names = [prefix if name == "all_metrics" else f"{prefix} {name}".strip() for name in entry]
        parts = map(_describe, entry.values(), names)
    else:
        groups = (
            [each for each in entry if isinstance(each, Mapping)] if type(entry) is list else []
        )
        parts = map(_describe, groups, itertools.repeat(prefix))
    return ", ".join(filter(None, parts))

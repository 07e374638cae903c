"""Where an estimator's workers get their batches."""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from ... import _job, _native
from ..._dataset import Dataset
from ..._errors import OptionError
from .._batches import Batches

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = ["DataModule"]


class DataModule(abc.ABC):
    """Base of the data modules. Each worker makes one, and enters it around the whole fit.

    Args:
        train_dir: A folder of Parquet, with the rows of all workers.
        val_dir: Likewise, if ``has_val``.
        num_train_epochs: The estimator's ``epochs``.
        has_val: Whether there are rows for validation.
        train_batch_size: Rows of a batch on this worker.
        val_batch_size: Likewise.
        shuffle: Whether to shuffle the rows for training.
        transform_fn: The estimator's ``transformation_fn``.
        inmemory_cache_all: The estimator's.
        cur_shard: This worker's rank.
        shard_count: The number of workers.
        schema_fields: The features, the labels and the weights.
        storage_options: None.
        steps_per_epoch_train: How many batches each epoch takes.
        steps_per_epoch_val: Likewise.
        verbose: The estimator's, on rank 0.
        **kwargs: More for the modules that want them, such as ``label_cols`` and ``random_seed``.
    """

    short_name: ClassVar[str | None] = None

    def __init__(
        self,
        train_dir: str,
        val_dir: str,
        num_train_epochs: int = 1,
        has_val: bool = True,
        train_batch_size: int = 32,
        val_batch_size: int = 32,
        shuffle: bool = True,
        transform_fn: Callable[[dict[str, Any]], Any] | None = None,
        inmemory_cache_all: bool = False,
        cur_shard: int = 0,
        shard_count: int = 1,
        schema_fields: Sequence[str] | None = None,
        storage_options: Mapping[str, Any] | None = None,
        steps_per_epoch_train: int = 1,
        steps_per_epoch_val: int | None = 1,
        verbose: int = True,
        **kwargs: Any,
    ) -> None:
        self.train_dir, self.val_dir, self.has_val = train_dir, val_dir, has_val
        self.num_train_epochs, self.shuffle = num_train_epochs, shuffle
        self.train_batch_size, self.val_batch_size = train_batch_size, val_batch_size
        self.transform_fn, self.inmemory_cache_all = transform_fn, inmemory_cache_all
        self.cur_shard, self.shard_count = cur_shard, shard_count
        self.schema_fields, self.storage_options = schema_fields, storage_options
        self.steps_per_epoch_train = steps_per_epoch_train
        self.steps_per_epoch_val = steps_per_epoch_val
        self.verbose = verbose

    def __enter__(self) -> Self:
        return self

    def __exit__(self, type: object, value: object, traceback: object) -> None:  # noqa: B027
        pass

    @abc.abstractmethod
    def train_data(self) -> Any:
        """Return this worker's batches. If they run out, they are iterated again."""

    @abc.abstractmethod
    def val_data(self) -> Any:
        """Likewise, for validation."""


class LoaderModule(DataModule):
    """Base of the modules that run on ``headrace.Loader``. They differ in their batches' shape."""

    def __init__(
        self,
        *args: Any,
        label_cols: Sequence[str] | None = None,
        categorical_cols: Sequence[str] | None = None,
        continuous_cols: Sequence[str] | None = None,
        sample_weight_col: str | None = None,
        random_seed: int | None = None,
        loader_options: Mapping[str, Any] | None = None,
        datasets: tuple[Dataset, Dataset | None] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.label_cols = list(label_cols or ())
        self.categorical_cols = list(categorical_cols or ())
        self.continuous_cols = list(continuous_cols or ())
        self.sample_weight_col, self.random_seed = sample_weight_col, random_seed
        self.loader_options = dict(loader_options or {})
        self._datasets = datasets or (None, None)
        self._opened: list[Batches] = []

    def train_data(self) -> Batches:
        seed = str(self.random_seed or 0).encode()
        if self.shard_count > 1 and self.shard_count == _native.job_size():
            # With seeds of their own, the workers would repeat some rows and lose others.
            seed = _job.allgather(seed, "for a data module's seed")[0]
        options = {"batch_size": self.train_batch_size, "shuffle": self.shuffle, "seed": int(seed)}
        return self._open(self._datasets[0], self.train_dir, options)

    def val_data(self) -> Batches | None:
        if not self.has_val:
            return None
        return self._open(self._datasets[1], self.val_dir, {"batch_size": self.val_batch_size})

    def _open(self, data: Dataset | None, folder: str, options: dict[str, Any]) -> Batches:
        data = Dataset(folder) if data is None else data
        names = list(dict.fromkeys(self._column_names() or data.schema))
        labels = [name for name in (*self.label_cols, self.sample_weight_col) if name in names]
        options |= {"rank": self.cur_shard, "workers": self.shard_count, **self.loader_options}
        options |= self._place(options)
        if self.transform_fn is not None:
            labels = []  # It may be what turns them into numbers.
        self._opened.append(
            Batches(
                data, names, list(dict.fromkeys(labels)), options, self.transform_fn, self._to_batch
            )
        )
        return self._opened[-1]

    def _place(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return the loader's options for where its batches go."""
        return {}

    def _column_names(self) -> Sequence[str]:
        return self.schema_fields or ()

    @abc.abstractmethod
    def _to_batch(self, columns: dict[str, Any]) -> Any:
        pass

    def __exit__(self, type: object, value: object, traceback: object) -> None:
        while self._opened:
            self._opened.pop().close()


class NVTabularModule(LoaderModule):
    """Base of those with NVTabular's batches: features by name, each a matrix, and labels."""

    short_name = "nvtabular"

    def _column_names(self) -> Sequence[str]:
        features = [*self.categorical_cols, *self.continuous_cols]
        if not features:
            raise OptionError("NVTabularDataModule needs categorical_cols or continuous_cols.")
        weights = [self.sample_weight_col] if self.sample_weight_col else []
        return [*features, *self.label_cols, *weights]

    def _split(self, columns: dict[str, Any]) -> tuple[dict[str, Any], list[Any], Any]:
        """Return the features, the labels and any weights."""
        matrices = {
            name: each[:, None] if getattr(each, "ndim", 0) == 1 else each
            for name, each in columns.items()
        }
        features = {name: matrices[name] for name in self.categorical_cols + self.continuous_cols}
        labels = [matrices[name] for name in self.label_cols]
        return features, labels, columns.get(self.sample_weight_col or "")

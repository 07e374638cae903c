"""Where an estimator's workers get their batches."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from ... import _job, _native
from ..._dataset import Dataset
from ..._errors import OptionError
from .. import _columns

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


class Batches:
    """A loader's epochs, one after another without end.

    After each batch, ``share`` is its rows over the mean of all workers', and ``rows`` has theirs
    together. A worker that has none gets a stand-in row with a share of 0.
    """

    def __init__(
        self,
        data: Dataset,
        names: Sequence[str],
        labels: Sequence[str],
        options: Mapping[str, Any],
        row_function: Callable[[dict[str, Any]], Any] | None,
        to_batch: Callable[[dict[str, Any]], Any],
    ) -> None:
        self.share, self.rows = 1.0, 0
        self._data, self._names, self._labels, self._to_batch = data, names, labels, to_batch
        self._as_text = options.get("dtypes", ())
        self._rowwise = row_function and _columns.RowTransform(row_function, data, names)
        self._options = self._rowwise.options(options) if self._rowwise else options
        self._loader = _columns.open_loader(data, names, labels, self._options)
        self._first_step = 0

    def __len__(self) -> int:
        """The steps in which the workers together get each row once."""
        return len(self._loader)

    def start_at(self, step: int) -> None:
        """Make iterations begin after that many batches, counted over all epochs."""
        self._first_step = step

    def __iter__(self) -> Iterator[Any]:
        loader = self._loader
        epoch, step = divmod(self._first_step, len(loader))
        # Only the last two batches of an epoch may be short.
        whole = max(min(step, len(loader) - 2), 0)
        loader._seek(epoch, whole * loader.batch_size * loader.workers)
        skipped = step - whole
        while True:
            for batch in loader:
                if (skipped := skipped - 1) >= 0:
                    continue
                self.rows = loader.global_rows
                self.share = _rows_in(batch, self._names[0]) * loader.workers / self.rows
                yield self._finish(batch if self.share else self._stand_in())

    def _finish(self, batch: dict[str, Any]) -> Any:
        if self._loader._is_on_gpu:
            from ..._device_torch import as_tensor

            batch = {name: as_tensor(each) for name, each in batch.items()}
        if self._rowwise:
            return self._to_batch(self._rowwise(batch, lambda x: f"{x}:bytes" in self._as_text))
        return self._to_batch(_columns.assemble(batch, self._names))

    def _stand_in(self) -> dict[str, Any]:
        """Frameworks fail on no rows, and the other workers wait for this one's step."""
        options = {**self._options, "batch_size": 2, "shuffle": False, "rank": 0, "workers": 1}
        with _columns.open_loader(self._data.head(2), self._names, self._labels, options) as loader:
            return dict(next(iter(loader)))

    def close(self) -> None:
        self._loader.close()


def _rows_in(batch: Mapping[str, Any], name: str) -> int:
    return len(batch[name]) if name in batch else len(batch[f"{name}__offsets"]) - 1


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

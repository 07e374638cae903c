"""What Headrace's own data modules give a worker."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from .._dataset import Dataset
from . import _columns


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
            from .._device_torch import as_tensor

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

"""Columns as a framework takes them, one array each, the same in training and in ``transform``."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._dataset import Dataset
from .._errors import DataError, OptionError
from .._keywords import LOADER, convert
from .._loader import Loader

# Those of the loader's options that the estimators leave to their users.
_FORMS = ("dtypes", "fill_value", "fill_values", "pad", "pad_value", "sparse")
_ORDERS = ("shuffle_buffer", "shuffle_pool", "shuffle_lanes")


class Sparse(NamedTuple):
    """Vectors whose row i has ``values`` at ``indices``, from ``offsets[i]`` to the next."""

    values: NDArray[Any]
    indices: NDArray[np.int64]
    offsets: NDArray[np.int64]

    def places(self) -> NDArray[np.int64]:
        """Shaped (2, values): their rows and their columns."""
        rows = np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))
        return np.stack([rows, self.indices])


def check_loader_options(options: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return them as plain values."""
    if unknown := sorted((options or {}).keys() - {*_FORMS, *_ORDERS}):
        raise OptionError(
            f"loader_options has {unknown[0]!r}, but takes only {', '.join((*_FORMS, *_ORDERS))}."
        )
    return convert(options or {}, LOADER)


def for_columns(options: Mapping[str, Any], names: Sequence[str], all_names: Sequence[str]) -> Any:
    """Return the options without their entries for the other columns, such as the labels."""
    others = set(all_names) - set(names)
    kept = {}
    for name, value in options.items():
        if isinstance(value, list):
            value = [x for x in value if x not in others and x.rpartition(":")[0] not in others]
        kept[name] = value
    return kept


def open_loader(
    data: Dataset, names: Sequence[str], labels: Sequence[str], options: Mapping[str, Any]
) -> Loader:
    """Return one whose batches are dicts of all ``names``, still as the engine gives them."""

    def merge(features: dict[str, Any], found: Any) -> dict[str, Any]:
        if found is None:
            return features
        return features | (found if isinstance(found, dict) else {labels[0]: found})

    # As labels, they may hold no null.
    features = [name for name in names if name not in labels] or list(names)
    given: Any = {"features": features, "label": list(labels), "masks": False, "quiet": True}
    return Loader(data, transform=merge, **(given | dict(options)))


def read_table(table: Any, options: Mapping[str, Any], rows: int) -> Iterator[dict[str, Any]]:
    """Yield the rows of an Arrow table, that many at a time."""
    given = {**options, "batch_size": rows, "rank": 0, "workers": 1, "threads": 1}
    with open_loader(Dataset(table), table.column_names, (), given) as loader:
        for batch in loader:
            yield assemble(batch, table.column_names)


def assemble(batch: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    return {name: _column(batch, name) for name in names}


def _column(batch: Mapping[str, Any], name: str) -> Any:
    if name in batch:
        return batch[name]
    values, offsets = batch[f"{name}__values"], batch[f"{name}__offsets"]
    if (indices := batch.get(f"{name}__indices")) is not None:
        return Sparse(values, indices, offsets)
    if values.dtype == np.uint8:  # Spark has no such number, so it is text.
        return _to_bytes(values, offsets)
    lengths = offsets[1:] - offsets[:-1]  # These may be tensors on a GPU.
    least, most = (int(lengths.min()), int(lengths.max())) if len(lengths) else (0, 0)
    if least != most:
        raise DataError(
            f"Column {name!r} has {least} items in one row and {most} in another. "
            f"Give it one length, as in loader_options={{'pad': {{{name!r}: {most}}}}}."
        )
    return values.reshape(len(lengths), most)


def _to_bytes(values: NDArray[np.uint8], offsets: NDArray[np.int64]) -> NDArray[np.object_]:
    import pyarrow as pa

    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(values)]
    texts = pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)
    return np.asarray(texts.to_numpy(zero_copy_only=False))


class RowTransform:
    """Applies a function of one row, as Petastorm did. Text reaches it as text."""

    def __init__(
        self, function: Callable[[dict[str, Any]], Any], data: Dataset, names: Sequence[str]
    ) -> None:
        import pyarrow as pa

        self._function, self._names = function, names
        types = {field.name: field.type for field in pa.schema(data.select(names))}
        self._strings = {name for name in names if pa.types.is_string(types[name])}
        self._texts = [name for name in names if data.schema[name] == "text"]

    def options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return the loader's, for the rows before the function."""
        dtypes = [*given.get("dtypes", ()), *(f"{name}:bytes" for name in self._texts)]
        return {**given, "dtypes": dtypes}

    def __call__(
        self, batch: Mapping[str, Any], keeps_text: Callable[[str], bool]
    ) -> dict[str, Any]:
        import pyarrow as pa

        columns = [self._rows_of(batch, name) for name in self._names]
        given = (dict(zip(self._names, row, strict=True)) for row in zip(*columns, strict=True))
        rows = [self._function(row) for row in given]
        if not isinstance(rows[0], Mapping):
            raise OptionError("transformation_fn must return the row, as a dict.")
        result: dict[str, Any] = {}
        for name in rows[0]:
            values = [row[name] for row in rows]
            if not isinstance(values[0], str | bytes):
                result[name] = np.stack(values)
                continue
            options = {"dtypes": {name: "bytes"}} if keeps_text(name) else {}
            result |= next(read_table(pa.table({name: values}), options, len(rows)))
        return result

    def _rows_of(self, batch: Mapping[str, Any], name: str) -> Sequence[Any]:
        if name in self._strings:
            return [each.decode() for each in _column(batch, name)]
        if name in batch or name in self._texts:
            return list(_column(batch, name))
        if f"{name}__indices" in batch:
            raise OptionError(f"transformation_fn needs {name!r} dense. Take it out of sparse.")
        return np.split(batch[f"{name}__values"], batch[f"{name}__offsets"][1:-1])


def reshaped(
    name: str, array: Any, shape: Sequence[int | None], reshape: Callable[..., Any]
) -> Any:
    """``shape`` is that of a batch. Its first size is ignored, and one other may be unknown."""
    sizes = [-1 if size is None else size for size in shape[1:]]
    width = int(np.prod(array.shape[1:], dtype=np.int64))
    known = abs(int(np.prod(sizes, dtype=np.int64)))
    if sizes.count(-1) > 1:
        return array
    if width != known and not (-1 in sizes and width % known == 0):
        raise DataError(
            f"Column {name!r} has {width:,} value{'s' * (width != 1)} in a row, which does not fit "
            f"the shape {tuple(shape)}. Check the order of the columns, and the model's shapes."
        )
    return reshape(array, (array.shape[0], *sizes))

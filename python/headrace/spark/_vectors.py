"""Between Spark's vectors in Arrow and NumPy's matrices, a batch at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from .._errors import DataError

MOST_ITEMS = 10_000

_DENSE = 1
_PIECE_ITEMS = 1 << 22
_INDICES, _VALUES = (
    pa.list_(pa.field("element", kind, nullable=False)) for kind in (pa.int32(), pa.float64())
)
_FIELDS = [
    pa.field("type", pa.int8(), nullable=False),
    pa.field("size", pa.int32()),
    pa.field("indices", _INDICES),
    pa.field("values", _VALUES),
]


def item_name(column: str, index: object) -> str:
    return f"{column}[{index}]"


def is_vector(kind: Any) -> bool:
    return pa.types.is_struct(kind) and [x.name for x in kind] == [x.name for x in _FIELDS]


def spread(table: Any, widths: dict[str, int | None]) -> Iterator[Any]:
    """Yield the table in pieces, with a column for each item of those that ``widths`` names.

    It fills in the widths that are None, once a row shows them. Until then those have no items.
    """
    wide = {name: table[name].combine_chunks() for name in widths}
    for name, column in wide.items():
        widths[name] = _width_of(name, column, widths[name])
    plain = table.drop_columns(list(wide))
    step = max(_PIECE_ITEMS // (1 + sum(width or 0 for width in widths.values())), 1)
    for start in range(0, table.num_rows, step):
        columns = dict(zip(plain.column_names, plain.slice(start, step).columns, strict=True))
        for name, column in wide.items():
            columns |= _to_items(name, column.slice(start, step), widths[name] or 0)
        yield pa.table(columns or {"": pa.nulls(min(step, table.num_rows - start))})


def take_out(table: Any, chosen: dict[str, list[int]]) -> Any:
    """Return the table with a column for each of those items, which are 0 in their vectors."""
    for name, wanted in chosen.items():
        column = table[name].combine_chunks()
        rows, places, numbers = _entries(column)
        is_taken = np.isin(places, wanted)
        taken = np.flatnonzero(is_taken)
        for place in wanted:
            item = np.where(_numbers(column.is_null()), np.nan, 0)
            own = taken[places[taken] == place]
            item[rows[own]] = numbers[own]
            table = table.append_column(item_name(name, place), pa.array(item))
        offsets = pa.array(np.searchsorted(rows, np.arange(len(column) + 1)), pa.int32())
        values = pa.ListArray.from_arrays(offsets, np.where(is_taken, 0, numbers), _VALUES)
        parts = [*map(column.field, ("type", "size", "indices")), values]
        rest = pa.StructArray.from_arrays(parts, fields=_FIELDS, mask=column.is_null())
        table = table.set_column(table.column_names.index(name), name, rest)
    return table


def _width_of(name: str, column: Any, expected: int | None = None) -> int | None:
    """Return the one length of a column's vectors or arrays, or ``expected`` if all are null."""
    column = column.drop_null() if column.null_count else column
    if pa.types.is_struct(column.type):
        is_dense = _numbers(column.field("type")) == _DENSE
        lengths = np.diff(_numbers(column.field("values").offsets))
        lengths = np.where(is_dense, lengths, _numbers(column.field("size").fill_null(0)))
    else:
        lengths = np.diff(_numbers(column.offsets))
    if not len(lengths):
        return expected
    found = {int(lengths.min()), int(lengths.max()), *([] if expected is None else [expected])}
    check_one_width(name, found)
    return found.pop()


def check_one_width(name: str, widths: set[int]) -> None:
    if len(widths) > 1:
        raise DataError(
            f"Column {name!r} has {min(widths):,} items in one row and {max(widths):,} in another, "
            "but each item is a feature. Give every row as many as training has."
        )
    if widths and max(widths) > MOST_ITEMS:
        raise DataError(
            f"Column {name!r} has {max(widths):,} items, but at most {MOST_ITEMS:,} can each be a "
            "column. Pass the columns that it was made of: text needs no encoding. Forests also "
            "take a vector of any size, if no option names its items."
        )


def _to_items(name: str, column: Any, width: int) -> dict[str, Any]:
    """Return a column for each item. Those of a null are missing, and a sparse row's gaps are 0."""
    if pa.types.is_struct(column.type):
        items = [pa.array(each) for each in _to_matrix(column, width)]
    else:
        starts = _numbers(column.offsets)[:-1]
        nulls = _numbers(column.is_null()) if column.null_count else None
        items = [column.values.take(pa.array(starts + i, mask=nulls)) for i in range(width)]
    return {item_name(name, index): each for index, each in enumerate(items)}


def _to_matrix(column: Any, width: int) -> NDArray[np.float64]:
    """Shaped (width, rows)."""
    kinds, _, _, values = column.flatten()
    kinds = _numbers(kinds.fill_null(-1))
    if (kinds == _DENSE).all():
        return np.ascontiguousarray(_numbers(values.flatten()).reshape(len(column), width).T)
    rows, places, numbers = _entries(column)
    matrix = np.zeros((width, len(column)))
    matrix[places, rows] = numbers
    matrix[:, kinds < 0] = np.nan
    return matrix


def _entries(column: Any) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Return the row, the place and the value of each number that the vectors hold."""
    kinds, _, indices, values = column.flatten()
    is_sparse = _numbers(kinds.fill_null(_DENSE)) != _DENSE
    numbers = _numbers(values.flatten())
    counts = _numbers(values.value_lengths().fill_null(0))
    rows = np.repeat(np.arange(len(column)), counts)
    places = np.arange(len(numbers)) - np.repeat(np.cumsum(counts) - counts, counts)
    places[is_sparse[rows]] = _numbers(indices.filter(pa.array(is_sparse)).flatten())
    return rows, places, numbers


def from_matrix(matrix: NDArray[Any]) -> Any:
    """Return a dense vector for each row."""
    rows, width = matrix.shape
    offsets = pa.array(np.arange(rows + 1) * width, pa.int32())
    numbers = pa.array(matrix.astype(np.float64, copy=False).ravel())
    parts = [
        pa.array(np.full(rows, _DENSE, np.int8)),
        pa.nulls(rows, pa.int32()),
        pa.nulls(rows, _INDICES),
        pa.ListArray.from_arrays(offsets, numbers, _VALUES),
    ]
    return pa.StructArray.from_arrays(parts, fields=_FIELDS)


def restore_vectors(batch: Any, places: list[int]) -> list[Any]:
    """Return the columns of a batch from ``for_arrow``, with vectors as Spark has them."""
    columns = list(batch.columns)
    for place in places:
        vectors = columns[place]
        kinds, sizes, indices, values = (vectors.field(each.name) for each in _FIELDS)
        kinds = kinds.fill_null(_DENSE)
        is_dense = pa.array(_numbers(kinds) == _DENSE)
        offsets = pa.array(_numbers(indices.offsets))
        indices = pa.ListArray.from_arrays(offsets, indices.values, _INDICES, mask=is_dense)
        columns[place] = pa.StructArray.from_arrays(
            [kinds, sizes, indices, values.cast(_VALUES)], fields=_FIELDS, mask=vectors.is_null()
        )
    return columns


def _numbers(array: Any) -> NDArray[Any]:
    numbers: NDArray[Any] = array.to_numpy(zero_copy_only=False)
    return numbers

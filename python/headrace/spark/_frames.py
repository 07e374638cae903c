"""A DataFrame's columns: finding them, and adding predictions beside them."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import functions, types

from .._errors import DataError, OptionError
from . import _shipping
from ._vectors import MOST_ITEMS, restore_vectors

_ROWS_LOOKED_AT = 1000
_SCALARS = (
    types.NumericType,
    types.BooleanType,
    types.StringType,
    types.BinaryType,
    types.DateType,
    types.TimestampType,
    types.TimestampNTZType,
    types.NullType,
)


def is_wide(kind: Any) -> bool:
    """Whether it is a vector, or an array of plain values."""
    is_array = isinstance(kind, types.ArrayType) and isinstance(kind.elementType, _SCALARS)
    return is_array or isinstance(kind, VectorUDT)


def is_usable(kind: Any) -> bool:
    return isinstance(kind, _SCALARS) or is_wide(kind)


def check_frame(frame: Any) -> None:
    if not hasattr(frame, "mapInArrow"):
        raise DataError(f"The data is a {type(frame).__name__}, but must be a Spark DataFrame.")


def find_field(frame: Any, name: str, role: str) -> Any:
    check_frame(frame)
    fields = [field for field in frame.schema.fields if field.name == name]
    if len(fields) > 1:
        raise DataError(f"The DataFrame has {len(fields)} columns named {name!r}. Drop or rename.")
    if not fields:
        near = difflib.get_close_matches(name, frame.columns, 1)
        advice = f"Did you mean {near[0]!r}?" if near else f"It has {frame.columns[:20]}."
        raise DataError(f"The DataFrame has no column {name!r} for {role}. {advice}")
    return fields[0]


def usable_field(frame: Any, name: str, role: str) -> Any:
    field = find_field(frame, name, role)
    if not is_usable(field.dataType):
        raise DataError(
            f"Column {name!r} has type {field.dataType.simpleString()}, which cannot be used for "
            f"{role}. Flatten it to numbers, text, an array of those or a vector."
        )
    return field


def column_named(name: str) -> Any:
    """A dot in the name is no path into a struct."""
    return functions.col("`" + name.replace("`", "``") + "`")


def holds_sparse_vectors(frame: Any, name: str) -> bool:
    """Whether most of the first vectors are sparse, or one is too long to be made dense.

    Spark's assembler picks the smaller form row by row, so a few sparse ones say nothing.
    """
    parts = functions.unwrap_udt(column_named(name))
    # Only a sparse vector has a size.
    first = frame.where(column_named(name).isNotNull()).select(parts["size"]).head(_ROWS_LOOKED_AT)
    sizes = [size for (size,) in first if size is not None]
    return 2 * len(sizes) > len(first) or max(sizes, default=0) > MOST_ITEMS


def for_arrow(frame: Any) -> tuple[Any, list[int]]:
    """Return the frame for ``mapInArrow``, and the places that ``restore_vectors`` must mend.

    The columns are renamed by their places, since some may share a name, or have one that Spark
    would parse. Dense vectors get empty indices in place of nulls: for each row, Spark 4 walks back
    over all null lists of its batch, which makes sending them four times as slow.
    """
    fields = frame.schema.fields
    vectors = [place for place, field in enumerate(fields) if isinstance(field.dataType, VectorUDT)]
    names = _stand_ins(len(fields))
    columns = [functions.col(name) for name in names]
    for place in vectors:
        parts = functions.unwrap_udt(columns[place])
        indices = functions.coalesce(parts["indices"], functions.array().cast("array<int>"))
        columns[place] = parts.withField("indices", indices).alias(names[place])
    return frame.toDF(*names).select(columns), vectors


def _stand_ins(count: int) -> list[str]:
    return [f"c{place}" for place in range(count)]


def map_to_fields(
    sent: Any, work: Callable[[Iterable[Any]], Iterator[list[Any]]], fields: Sequence[Any]
) -> Any:
    """``work`` takes a task's batches, and gives lists with an Arrow array for each field."""
    names = _stand_ins(len(fields))
    schema = types.StructType(
        [
            types.StructField(name, field.dataType, field.nullable, field.metadata)
            for name, field in zip(names, fields, strict=True)
        ]
    )

    def to_batches(batches: Iterable[Any]) -> Iterator[Any]:
        return (pa.record_batch(columns, names) for columns in work(batches))

    return _shipping.map_in_arrow(sent, to_batches, schema).toDF(*(each.name for each in fields))


def with_predictions(
    frame: Any,
    inputs: Sequence[str],
    outputs: Sequence[Any],
    make_predictor: Callable[[], Callable[[Any], Sequence[Any]]],
) -> Any:
    """Add the ``outputs``, which are fields.

    ``make_predictor`` is called in each task. What it returns takes an Arrow table of ``inputs``,
    and gives an Arrow array for each output.
    """
    for name in inputs:
        usable_field(frame, name, "a feature")
    fields = [*frame.schema.fields, *outputs]
    for name in (each.name for each in outputs):
        # To Spark, names that differ only in case are the same.
        if [each.name.lower() for each in fields].count(name.lower()) > 1:
            raise OptionError(f"There would be two columns named {name!r}. Name the output anew.")
    places = {name: frame.columns.index(name) for name in inputs}
    sent, vectors = for_arrow(frame)
    work = functools.partial(_predict, places, vectors, make_predictor)
    return map_to_fields(sent, work, fields)


def _predict(
    places: dict[str, int],
    vectors: list[int],
    make_predictor: Callable[[], Callable[[Any], Sequence[Any]]],
    batches: Iterable[Any],
) -> Iterator[list[Any]]:
    predictor = functools.cache(make_predictor)
    for batch in batches:
        if batch.num_rows:
            columns = restore_vectors(batch, vectors)
            given = pa.table({name: columns[place] for name, place in places.items()})
            yield [*columns, *predictor()(given)]

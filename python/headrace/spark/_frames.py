"""A DataFrame's columns: finding them, and adding predictions beside them."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from pyspark.ml.linalg import VectorUDT
from pyspark.sql import functions, types

from .._errors import DataError, OptionError
from . import _shipping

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


def find_field(frame: Any, name: str, role: str) -> Any:
    if not hasattr(frame, "mapInArrow"):
        raise DataError(f"The data is a {type(frame).__name__}, but must be a Spark DataFrame.")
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


def with_predictions(
    frame: Any,
    inputs: Sequence[str],
    outputs: Sequence[tuple[str, Any]],
    make_predictor: Callable[[], Callable[[Any], Sequence[Any]]],
) -> Any:
    """Add the ``outputs``, each a name and a type.

    ``make_predictor`` is called in each task. What it returns takes an Arrow table of ``inputs``,
    and gives an Arrow array for each output.
    """
    for name in inputs:
        usable_field(frame, name, "a feature")
    names = [name for name, _ in outputs]
    for name in names:
        if name in frame.columns or names.count(name) > 1:
            raise OptionError(f"There would be two columns named {name!r}. Name the output anew.")
    fields = [*frame.schema.fields, *(types.StructField(name, kind) for name, kind in outputs)]
    # By their places, since other columns may share a name, or have one that Spark would parse.
    stand_ins = [f"c{index}" for index in range(len(fields))]
    schema = types.StructType(
        [
            types.StructField(name, field.dataType, field.nullable, field.metadata)
            for name, field in zip(stand_ins, fields, strict=True)
        ]
    )
    places = {name: frame.columns.index(name) for name in inputs}
    work = _shipping.shipped(functools.partial(_predict, places, stand_ins, make_predictor))
    predicted = frame.toDF(*stand_ins[: len(frame.columns)]).mapInArrow(work, schema)
    return predicted.toDF(*(field.name for field in fields))


def _predict(
    places: dict[str, int],
    names: list[str],
    make_predictor: Callable[[], Callable[[Any], Sequence[Any]]],
    batches: Iterable[Any],
) -> Iterator[Any]:
    import pyarrow as pa

    predictor = functools.cache(make_predictor)
    for batch in batches:
        if batch.num_rows:
            given = pa.table({name: batch.column(place) for name, place in places.items()})
            yield pa.record_batch([*batch.columns, *predictor()(given)], names)

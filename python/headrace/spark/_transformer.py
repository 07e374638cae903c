"""Applies a feature workflow to a DataFrame."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar

import pyarrow as pa
from pyspark.ml import Transformer
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import types
from pyspark.sql.pandas.types import from_arrow_type

from .. import _packing
from .._errors import OptionError
from .._workflow import Workflow
from . import _frames, _vectors
from ._stage import PICKLE, Declared, Stage
from ._workflow import bound_to, check_workflow, inputs_in, without_rows

_NEED_ALL_ROWS = ("Groupby", "DifferenceLag")
_WAY_OUT = "write the workflow's own transform with to_parquet, in headrace.spark.run."
# Those that Spark lacks become what it reads them as from Parquet.
_WIDER = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
}


class WorkflowTransformer(Stage, Transformer):  # type: ignore[misc]
    """Gives the rows and columns of ``workflow.transform(rows, training=False)`` as a DataFrame.

    Example:
        >>> WorkflowTransformer(workflow=hr.Workflow.load("workflow")).transform(clicks)
    """

    __module__ = "headrace.spark"

    _DECLARED: ClassVar[Mapping[str, Declared]] = {
        "workflow": Declared("The fitted headrace.Workflow. Required.")
    }

    def _workflow(self) -> Workflow:
        return check_workflow(self._value("workflow"))

    def _transform(self, frame: Any) -> Any:
        workflow = self._workflow()
        _frames.check_frame(frame)
        found = pa.schema(workflow.transform(without_rows(frame), training=False))
        described = workflow.describe()
        if described["columns"] is None:  # One that learns nothing needs no fit.
            described = bound_to(workflow, frame)
        _check_operators(described, frame)

        columns = {each["name"]: each for each in described["columns"]}
        schema = pa.schema({each.name: _for_spark(each.type) for each in found})
        fields = [_field(each, columns[each.name]) for each in schema]
        inputs = inputs_in(described, frame)
        sent, vectors = _frames.for_arrow(frame.select(list(map(_frames.column_named, inputs))))
        work = functools.partial(_apply, workflow, inputs, vectors, schema)
        return _frames.map_to_fields(sent, work, fields)

    def _to_parts(self, values: dict[str, Any]) -> dict[str, bytes]:
        if not values or self._workflow().describe()["functions"]:
            return super()._to_parts(values)
        return _packing.files_of(self._workflow().save)

    def _from_parts(self, parts: dict[str, bytes]) -> dict[str, Any]:
        if not parts or PICKLE in parts:
            return super()._from_parts(parts)
        with _packing.unpacked(parts) as folder:
            return {"workflow": Workflow.load(folder)}


def _check_operators(described: Mapping[str, Any], frame: Any) -> None:
    for name in _NEED_ALL_ROWS:
        if name in described["operators"]:
            raise OptionError(
                f"The workflow's {name} needs all rows at once, but Spark hands over a batch at a "
                f"time. Do that step in Spark, or {_WAY_OUT}"
            )
    # The label is among what only `fit` reads, unless it is an output too.
    only_fitted = set(described["fit_inputs"]) - set(described["inputs"])
    has_labels = not only_fitted or not only_fitted.isdisjoint(frame.columns)
    if "TargetEncoding" in described["operators"] and has_labels:
        warnings.warn(
            "On a DataFrame, TargetEncoding leaves out no fold, so a row that the workflow was "
            f"fitted on sees its own label. To train on such rows, {_WAY_OUT}",
            stacklevel=4,
        )


def _for_spark(kind: Any) -> Any:
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(_for_spark(kind.value_type))
    if pa.types.is_dictionary(kind):
        return _for_spark(kind.value_type)
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    plain = {pa.large_string(): pa.string(), pa.large_binary(): pa.binary()}
    return (_WIDER | plain).get(kind, kind)


def _field(field: Any, column: Mapping[str, Any]) -> Any:
    """Categories are marked as by a ``StringIndexer``, which is how later stages know them."""
    if _vectors.is_vector(field.type):
        return types.StructField(field.name, VectorUDT())
    marks: dict[str, Any] = {"type": "nominal", "name": field.name}
    if count := column["properties"].get("cardinality"):
        marks["num_vals"] = count
    is_category = "categorical" in column["tags"] and pa.types.is_integer(field.type)
    kind = from_arrow_type(field.type, prefer_timestamp_ntz=True)
    return types.StructField(field.name, kind, True, {"ml_attr": marks} if is_category else {})


def _apply(
    workflow: Workflow, inputs: list[str], vectors: list[int], schema: Any, batches: Iterable[Any]
) -> Iterator[list[Any]]:
    given_vectors = [place for place, each in enumerate(schema) if _vectors.is_vector(each.type)]
    for batch in batches:
        if batch.num_rows:
            rows = pa.table(_vectors.restore_vectors(batch, vectors), inputs)
            result = pa.table(workflow.transform(rows, training=False))
            for each in result.cast(schema).to_batches():
                yield _vectors.restore_vectors(each, given_vectors)

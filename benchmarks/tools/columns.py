"""Parquet to the numbers that the peers need, by the fastest path that was found for each."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from benchmarks.tables import LABEL
from benchmarks.tools import THREADS, TOP_VALUES


def read(data: Path) -> tuple[pa.Table, NDArray[Any]]:
    """Return the features and labels. Text keeps Parquet's dictionaries, which saves hashing it."""
    schema = pq.read_schema(min(data.iterdir()))
    text = [field.name for field in schema if field.type == pa.string()]
    table = pq.read_table(data, read_dictionary=text, memory_map=True, pre_buffer=False)
    return table.drop_columns(LABEL), table[LABEL].to_numpy()


def is_sparse(table: pa.Table) -> bool:
    return bool(pa.types.is_struct(table.schema.types[0]))


def to_csr(table: pa.Table) -> csr_matrix:
    """Return the table's one column of sparse vectors."""
    _, sizes, indices, values = table.column(0).combine_chunks().flatten()
    parts = (values.values.to_numpy(), indices.values.to_numpy(), indices.offsets.to_numpy())
    return csr_matrix(parts, shape=(len(table), sizes[0].as_py()))


def to_matrix(table: pa.Table) -> NDArray[np.float32] | csr_matrix:
    """Return row-major float32, with NaN for nulls. Sparse vectors stay sparse."""
    if is_sparse(table):
        return to_csr(table)
    floats = pa.schema([(name, pa.float32()) for name in table.column_names])
    batches = table.cast(floats, safe=False).to_batches(8192)
    return np.concatenate([batch.to_tensor(null_to_nan=True).to_numpy() for batch in batches])


class Encoder:
    """Replaces text with integer codes. Nulls stay null.

    With `top_values`, all but a column's most frequent values share one code, as do unseen ones.
    Without it, unseen values become null.
    """

    def __init__(self, top_values: bool) -> None:
        self.top_values = top_values
        self.vocabularies: dict[str, pa.Array] = {}

    def fit_transform(self, table: pa.Table) -> pa.Table:
        text = [field.name for field in table.schema if pa.types.is_dictionary(field.type)]
        with ThreadPoolExecutor(THREADS) as pool:
            codes = list(pool.map(self._fit_column, text, table.select(text).columns))
        return _replace(table, dict(zip(text, codes, strict=True)))

    def transform(self, table: pa.Table) -> pa.Table:
        codes = {}
        for name, vocabulary in self.vocabularies.items():
            column = table[name].combine_chunks()
            known = pc.index_in(column.dictionary, value_set=vocabulary)
            if self.top_values:
                known = known.fill_null(len(vocabulary))
            codes[name] = known.take(column.indices)
        return _replace(table, codes)

    def _fit_column(self, name: str, chunks: pa.ChunkedArray) -> pa.Array:
        column = chunks.combine_chunks()
        if not self.top_values or len(column.dictionary) <= TOP_VALUES:
            self.vocabularies[name] = column.dictionary
            return column.indices
        counts = np.bincount(column.indices.drop_null(), minlength=len(column.dictionary))
        top = np.argpartition(-counts, TOP_VALUES)[:TOP_VALUES]
        codes = np.full(len(counts), TOP_VALUES, np.int32)
        codes[top] = np.arange(TOP_VALUES)
        self.vocabularies[name] = column.dictionary.take(top)
        return pa.array(codes).take(column.indices)


def _replace(table: pa.Table, columns: dict[str, pa.Array]) -> pa.Table:
    return pa.table({name: columns.get(name, table[name]) for name in table.column_names})

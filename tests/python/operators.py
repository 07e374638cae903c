"""Awkward tables for the operators of a workflow, and ways to compare what they give."""

import datetime
import math
import tempfile
import warnings
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xxhash

import headrace as hr

WORDS = ["oslo", "Lima", "Århus", "東京", "a🙂b", "x y", "a word of more than sixteen bytes "]
EPOCH = datetime.datetime(1970, 1, 1)

# Each kind of column has a type and its i-th value. The first values are the most frequent.
KINDS = {
    "int8": (pa.int8(), lambda i: (i * 37) % 256 - 128),
    "uint8": (pa.uint8(), lambda i: 255 - (i * 37) % 256),
    "int16": (pa.int16(), lambda i: (-1) ** i * i * i),
    "int32": (pa.int32(), lambda i: i),
    "int64": (pa.int64(), lambda i: (-1) ** i * (3 ** (i % 39) + i)),
    "uint64": (pa.uint64(), lambda i: 2**64 - 1 - i * 2**56 - i if i % 2 else i),
    "float32": (pa.float32(), lambda i: (-1) ** i * (i * 1.5 + 0.25)),
    "float64": (pa.float64(), lambda i: math.sin(i + 1) * 10 ** (i % 4)),
    "bool": (pa.bool_(), lambda i: i % 3 == 0),
    "text": (pa.string(), lambda i: WORDS[i % len(WORDS)] + str(i)),
    "large_text": (pa.large_string(), lambda i: f"{WORDS[i % len(WORDS)]}{-i}"),
    "date": (pa.date32(), lambda i: EPOCH.date() + datetime.timedelta((-1) ** i * i * 397)),
    "timestamp": (pa.timestamp("ms"), lambda i: EPOCH + datetime.timedelta(i, 0, 0, i * 61_125)),
    "null": (pa.null(), lambda i: None),
}
INTEGERS = ["int8", "uint8", "int16", "int32", "int64", "uint64"]
NUMBERS = [*INTEGERS, "float32", "float64"]
KEYS = [*NUMBERS, "bool", "text", "large_text", "date"]

# The rows and the share of missing values, for `fit` and then for the later table.
CASES = {
    "plain": ((300, 0.15), (200, 0.15)),
    "full": ((257, 0.0), (65, 0.0)),
    "sparse": ((20, 0.6), (70, 0.6)),
    "one row": ((1, 0.0), (30, 0.2)),
    "empty fit": ((0, 0.0), (30, 0.2)),
    "missing in fit": ((20, 1.0), (30, 0.2)),
    "missing later": ((60, 0.1), (9, 1.0)),
}
every_case = pytest.mark.parametrize("case", CASES)


def make_column(kind, rows, random, missing=0.15, distinct=40):
    """Draw from one of `KINDS`, or lists of it for a name such as `int8_list`."""
    if kind.endswith("_list"):
        item = kind.removesuffix("_list")
        offsets = np.cumsum([0, *random.integers(0, 6, rows)])
        flat = make_column(item, offsets[-1], random, missing, distinct)
        absent = pa.array(random.random(rows) < missing / 2, pa.bool_())
        return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), flat, mask=absent)
    dtype, value = KINDS[kind]
    gap = math.nan if pa.types.is_floating(dtype) else "" if "text" in kind else None
    numbers = (random.random(rows) ** 2 * distinct).astype(int).tolist()
    drawn = [
        value(i) if chance >= missing else gap if chance < missing / 2 else None
        for i, chance in zip(numbers, random.random(rows), strict=True)
    ]
    return pa.array(drawn, dtype)


def make_tables(case, kinds=(), distinct=40, **named):
    """Return a table to fit, and a later one that also has unseen values."""
    random = np.random.default_rng(list(CASES).index(case))
    named = {kind: kind for kind in kinds} | named
    return [
        pa.table({name: make_column(kind, rows, random, gaps, top) for name, kind in named.items()})
        for (rows, gaps), top in zip(CASES[case], [distinct, distinct * 3 // 2], strict=True)
    ]


def scatter(table):
    """Return the same rows as slices of longer arrays, with each column cut in other places."""
    random = np.random.default_rng(len(table))
    columns = {}
    for name in table.column_names:
        whole = table[name].combine_chunks()
        longer = pa.concat_arrays([whole[-3:], whole, whole[:3]])
        cuts = [0, *sorted(random.integers(0, len(whole) + 1, 3)), len(whole)]
        chunks = [longer.slice(len(whole[-3:]) + a, b - a) for a, b in pairwise(cuts)]
        columns[name] = pa.chunked_array(chunks, whole.type)
    return pa.table(columns)


def is_list(dtype):
    return isinstance(dtype, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def item_type(dtype):
    return dtype.value_type if is_list(dtype) else dtype


def clean(value):
    if isinstance(value, list):
        return [clean(item) for item in value]
    return None if value == "" or value != value else value


def values(column):
    """Return a column's rows, with None for whatever is missing."""
    return clean(column.to_pylist())


def items(column):
    """Return the values of a column, or of its lists, that are not missing."""
    rows = values(column)
    if is_list(column.type):
        rows = [item for row in rows for item in row or []]
    return [value for value in rows if value is not None]


def each(column, function, dtype, missing=None):
    """Map a column, or its lists, item by item."""

    def one(value):
        return missing if value is None else function(value)

    if not is_list(column.type):
        return pa.array(map(one, values(column)), dtype)
    rows = [None if row is None else list(map(one, row)) for row in values(column)]
    return pa.array(rows, pa.list_(dtype))


def as_number(value):
    if isinstance(value, datetime.date):
        return pd.Timestamp(value).timestamp()
    return math.nan if value is None else float(value)


def numbers(column):
    return pd.Series([as_number(value) for value in values(column)], dtype="float64")


def from_numbers(series, dtype):
    return pa.array(np.asarray(series, "float64"), from_pandas=True).cast(dtype, safe=False)


def spell(value):
    """Return the text by which a key is compared and hashed."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)


def keys(table, names):
    """Return each row's key as one text, in which a missing part is a part like any other."""
    rows = zip(*(values(table[name]) for name in names), strict=True)
    return pd.Series(["|".join(map(spell, row)) for row in rows], dtype=object)


def hashed(*parts):
    result = 0
    for part in parts:
        result = xxhash.xxh3_64_intdigest(spell(part).encode(), seed=result)
    return result


def to_polars(table):
    columns = {name: pa.array(values(table[name]), table[name].type) for name in table.column_names}
    return pl.from_arrow(pa.table(columns))


def layout_free(dtype):
    """Arrow has several layouts for text and for lists, and none of them is promised."""
    if is_list(dtype):
        return pa.list_(layout_free(dtype.value_type))
    return pa.string() if dtype in (pa.large_string(), pa.string_view()) else dtype


def matches(found, wanted, tolerance):
    """A wanted null must be null. A wanted NaN or empty text may be missing in any way."""
    if isinstance(wanted, list) and isinstance(found, list):
        return len(found) == len(wanted) and all(
            matches(a, b, tolerance) for a, b in zip(found, wanted, strict=True)
        )
    if wanted is not None and clean(wanted) is None:
        return clean(found) is None
    if isinstance(wanted, float) and isinstance(found, float):
        return math.isclose(found, wanted, rel_tol=tolerance, abs_tol=tolerance / 100)
    return found == wanted


def expect(found, wanted, rounded=False, ordered=True):
    """Compare names, types and values. With `rounded`, the last digits of a float may differ."""
    if isinstance(wanted, pa.Table):
        wanted = dict(zip(wanted.column_names, wanted.columns, strict=True))
    arrange = list if ordered else sorted
    assert arrange(found.column_names) == arrange(wanted), (found.column_names, list(wanted))
    for name, column in wanted.items():
        dtype = layout_free(column.type)
        assert layout_free(found[name].type) == dtype, f"{name}: {found[name].type} for {dtype}"
        assert len(found) == len(column), f"{name}: {len(found)} rows for {len(column)}"
        tolerance = rounded * (1e-6 if item_type(dtype) == pa.float32() else 1e-11)
        for row, (a, b) in enumerate(zip(found[name].to_pylist(), column.to_pylist(), strict=True)):
            assert matches(a, b, tolerance), f"{name}, row {row}: {a!r} for {b!r}"


def describe(schema):
    columns = [schema[name] for name in schema.column_names]
    return [(c.name, c.dtype, c.is_list, set(c.tags), c.properties) for c in columns]


class Fitted:
    """A fitted workflow that holds every `transform` to what all workflows promise."""

    def __init__(self, graph, table, functions=None):
        self.workflow = hr.Workflow(graph).fit(scatter(table), quiet=True)
        self.schema = self.workflow.output_schema
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
            if functions:
                warnings.simplefilter("ignore")
            self.workflow.save(Path(folder) / "workflow")
            self.loaded = hr.Workflow.load(Path(folder) / "workflow", functions=functions)
        assert describe(self.loaded.output_schema) == describe(self.schema)

    def transform(self, table, **options):
        result = self.workflow.transform(scatter(table), **options)
        found = pa.table(result)
        found.validate(full=True)
        assert len(result) == len(found)
        assert found.column_names == self.schema.column_names
        for field in found.schema:
            assert self.schema[field.name].is_list == is_list(field.type), field
        expect(pa.table(self.loaded.transform(table, **options)), found)
        expect(pa.table(self.workflow.transform(table.slice(0, 0))), found.slice(0, 0))
        return found

    def expect_ids(self, name, cardinality):
        width = min(max(round(1.6 * cardinality**0.56), 16), 512)
        column = self.schema[name]
        found = column.properties
        assert "categorical" in column.tags, column
        assert "continuous" not in column.tags, column
        assert found["cardinality"] == cardinality, column
        assert (found["domain"]["min"], found["domain"]["max"]) == (0, cardinality - 1), column
        assert found["embedding_sizes"] == {"cardinality": cardinality, "dimension": width}, column

    def expect_measures(self):
        for name in self.schema.column_names:
            assert "continuous" in self.schema[name].tags, self.schema[name]
            assert "categorical" not in self.schema[name].tags, self.schema[name]


def check(graph, tables, reference, functions=None, **comparison):
    """Fit on the first table, and expect each table to give `reference(table)`."""
    fitted = Fitted(graph, tables[0], functions)
    for table in tables:
        expect(fitted.transform(table), reference(table), **comparison)
    return fitted
